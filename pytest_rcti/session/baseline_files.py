"""Collect a baseline's file when the run's arguments do not select it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

from ..errors import InputError


class BaselineFileCollector:
    """Collects modules on demand, without collecting any node twice."""

    def __init__(self) -> None:
        self._nodes_by_path: dict[Path, pytest.Collector] = {}  # Directories and modules.
        self._child_collectors: dict[pytest.Collector, list[pytest.Collector]] = {}

    def record_children(
        self, collector: pytest.Collector, children: list[pytest.Item | pytest.Collector]
    ) -> None:
        """Record that `collector` has been collected and produced `children`."""
        if children:
            self._child_collectors[collector] = [
                child for child in children if isinstance(child, pytest.Collector)
            ]
        for node in (collector, *children):
            if isinstance(node, pytest.Directory | pytest.Module):
                self._nodes_by_path[node.path] = node

    def collect_file(self, item: pytest.Item, relative_path: str) -> tuple[str, list[pytest.Item]]:
        """Collect the module at `relative_path` from the directory of `item`.

        Returns:
            The module's node id, and its tests that had not been collected before.

        Raises:
            InputError: If the file is missing, is ignored by pytest, or fails to import.
        """
        path = Path(os.path.normpath(item.path.parent / relative_path))
        if not path.is_file():
            raise InputError(
                f"the baseline's file {relative_path!r} does not exist in {item.path.parent}"
            )
        for directory in path.parents[::-1]:
            node = self._nodes_by_path.get(directory)
            if node and node not in self._child_collectors and path not in self._nodes_by_path:
                node.ihook.pytest_make_collect_report(collector=node)
        module = self._nodes_by_path.get(path)
        if module is None:
            raise InputError(
                f"pytest does not collect the baseline's file {relative_path!r}: "
                "check python_files and the ignore settings"
            )
        try:
            return module.nodeid, list(self._collect_new_items([module]))
        except (pytest.skip.Exception, module.CollectError) as error:
            raise InputError(
                f"the baseline's file {relative_path!r} cannot be collected: {error}"
            ) from None

    def _collect_new_items(
        self, nodes: Iterable[pytest.Item | pytest.Collector]
    ) -> Iterator[pytest.Item]:
        for node in nodes:
            if isinstance(node, pytest.Item):
                yield node
            elif node in self._child_collectors:
                yield from self._collect_new_items(self._child_collectors[node])
            else:
                # Bypasses the hook, in which --lf would skip a file that has no failed test.
                children = list(node.collect())
                self.record_children(node, children)
                yield from self._collect_new_items(children)
