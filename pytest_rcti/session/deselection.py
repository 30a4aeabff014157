"""Tell deliberate deselection, by an option or a plugin, from deselection by a conftest."""

import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import pytest
from pluggy import HookImpl


class DeselectionTracker:
    """Collects in `deliberately_deselected` the tests that no `conftest.py` deselected.

    `pytest_deselected` does not identify its caller, so each implementation of
    `pytest_collection_modifyitems` is wrapped to record which one is running.
    """

    def __init__(self) -> None:
        self.deliberately_deselected: set[str] = set()
        self._is_in_conftest = False

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        for hook in manager.hook.pytest_collection_modifyitems.get_hookimpls():
            if hook.plugin is plugin:
                hook.function = self._wrap_hook(hook)  # type: ignore[misc]

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        if not self._is_in_conftest:
            self.deliberately_deselected.update(item.nodeid for item in items)

    def _wrap_hook(self, hook: HookImpl) -> Callable[..., Any]:
        function: Callable[..., Any] = hook.function
        paths = hook.plugin_name, inspect.getfile(function)
        is_conftest = any(Path(path).name == "conftest.py" for path in paths)
        if not (hook.wrapper or hook.hookwrapper):
            return self._enter_hook(is_conftest)(function)

        @wraps(function)
        def run_hook_wrapper(*args: object, **kwargs: object) -> Generator[Any, Any, Any]:
            with self._enter_hook(is_conftest):
                return (yield from function(*args, **kwargs))

        return run_hook_wrapper

    @contextmanager
    def _enter_hook(self, is_conftest: bool) -> Iterator[None]:
        previous, self._is_in_conftest = self._is_in_conftest, is_conftest
        try:
            yield
        finally:
            self._is_in_conftest = previous
