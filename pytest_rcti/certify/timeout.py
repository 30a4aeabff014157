"""A timeout for code that has none of its own, such as torch.compile."""

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable

_RETRY_SECONDS = 0.05


class _Interrupt(BaseException):
    """Passes through `except Exception` handlers, as KeyboardInterrupt does."""


def call_with_timeout(function: Callable[[], object], seconds: float) -> None:
    """Call `function` in this thread, and raise TimeoutError if it runs longer than `seconds`.

    Unlike SIGALRM, this works in any thread, on Windows, and together with pytest-timeout. A
    blocking system call or an import that is in progress finishes first.
    """
    thread_id, finished, lock = threading.get_ident(), threading.Event(), threading.Lock()
    outer_import_depth = _get_import_depth(thread_id)

    def interrupt_after_timeout() -> None:
        delay = min(seconds, threading.TIMEOUT_MAX)
        while not finished.wait(delay):
            delay = _RETRY_SECONDS
            with lock:
                # An interrupted import could leave torch's operator registries inconsistent.
                if not finished.is_set() and _get_import_depth(thread_id) == outer_import_depth:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread_id), ctypes.py_object(_Interrupt)
                    )
                    return

    watchdog = threading.Thread(target=interrupt_after_timeout, daemon=True)
    try:
        try:
            watchdog.start()
            function()
        finally:
            with lock:
                finished.set()
            watchdog.join()
    except _Interrupt:
        raise TimeoutError(f"exceeded {seconds:g} s") from None


def _get_import_depth(thread_id: int) -> int:
    frames = traceback.walk_stack(sys._current_frames()[thread_id])
    return sum(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)
