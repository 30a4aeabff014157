"""Running an action in a forked child before other libraries' at-fork handlers.

Python runs those handlers in the order of their registration, so the plugin imports this module
before any conftest. They then run inside the snapshot's sandbox.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# By thread, so that a concurrent fork in another thread is unaffected.
_pending_actions: dict[int, Callable[[], None]] = {}


@contextmanager
def run_first_in_child(action: Callable[[], None]) -> Iterator[None]:
    """Run `action` in the child of a fork that this thread makes inside the block."""
    _pending_actions[threading.get_ident()] = action
    try:
        yield
    finally:
        _pending_actions.pop(threading.get_ident(), None)


def _run_pending_action() -> None:
    if action := _pending_actions.pop(threading.get_ident(), None):
        action()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_pending_action)
