"""Keeping the time spent on interleaving out of a test's time limits."""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from ..meters.clocks import get_wall_seconds

_TIMER = pytest.StashKey[tuple[Any, float]]()  # pytest-timeout's settings, and their start time
_MIN_REMAINING_SECONDS = 0.01


class TimeoutPlugin:
    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        if not settings.func_only:  # That timer has ended before interleaving starts.
            item.stash[_TIMER] = settings, get_wall_seconds()


@contextmanager
def extend_timeout(item: pytest.Item, max_seconds: float) -> Iterator[None]:
    """Give the block `max_seconds` of its own, and then resume the test's timer."""
    if item.config.pluginmanager.has_plugin("faulthandler") and float(
        item.config.getini("faulthandler_timeout")
    ):
        faulthandler.cancel_dump_traceback_later()  # pytest offers no way to resume this one.
    if _TIMER not in item.stash:
        yield
        return
    settings, start = item.stash[_TIMER]
    remaining = max(settings.timeout - (get_wall_seconds() - start), _MIN_REMAINING_SECONDS)

    def restart_timer(timeout: float) -> None:
        item.ihook.pytest_timeout_cancel_timer(item=item)
        item.ihook.pytest_timeout_set_timer(item=item, settings=settings._replace(timeout=timeout))

    restart_timer(settings.timeout + max_seconds)
    try:
        yield
    finally:
        restart_timer(remaining)
