"""Clocks that keep running while a test mocks the `time` module."""

import time
from functools import partial

# freezegun replaces module attributes that are `time` functions, but not partials of them.
get_wall_seconds = partial(time.perf_counter)
get_process_seconds = partial(time.process_time)
get_thread_seconds = partial(time.thread_time)
