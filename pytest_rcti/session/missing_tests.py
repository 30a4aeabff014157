"""Determine at collection time which tests of a reference will not be measured, and why."""

import fnmatch
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from ..gates.missing import MissingReason, belongs_to_node
from .collection import CollectionPlugin
from .deselection import DeselectionTracker


@dataclass
class MissingTests:
    """The reason for each missing node id, and the modules that were skipped at import."""

    reasons: dict[str, MissingReason] = field(default_factory=dict)
    skipped_modules: list[str] = field(default_factory=list)


class MissingTestTracker:
    """Fills `missing_tests` with the `referenced_tests` that are missing but not deselected."""

    def __init__(
        self,
        collection: CollectionPlugin,
        deselection: DeselectionTracker,
        referenced_tests: Iterable[str],
    ) -> None:
        self.missing_tests = MissingTests()
        self._collection = collection
        self._deselection = deselection
        self._referenced_tests = referenced_tests
        self._children: dict[str, set[str]] = {}  # by module or class
        self._failed_collectors: list[str] = []

    # Innermost, so that it sees the tests before --lf and node id arguments filter them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        # --lf reports no children for a file without a failed test, and does not import it.
        is_complete = report.result or not collector.config.getoption("lf", False)
        if report.skipped:
            self.missing_tests.skipped_modules.append(collector.nodeid)
        elif report.failed:
            self._failed_collectors.append(collector.nodeid)
        elif is_complete and isinstance(collector, pytest.Module | pytest.Class):
            self._children[collector.nodeid] = {node.nodeid for node in report.result}
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = {item.nodeid: item for item in session.items}
        selection = _SelectionFilter(session.config)
        for nodeid in self._referenced_tests:
            if nodeid in selected:
                if not self._collection.is_measured(selected[nodeid]):
                    self.missing_tests.reasons[nodeid] = MissingReason.UNMEASURED
                continue
            is_deselected = nodeid in self._deselection.deliberately_deselected
            is_expected = not is_deselected and selection.includes_test(nodeid, self._children)
            if is_expected and (reason := self._classify_missing_test(nodeid, session.config)):
                self.missing_tests.reasons[nodeid] = reason

    def _classify_missing_test(self, nodeid: str, config: pytest.Config) -> MissingReason | None:
        if any(belongs_to_node(nodeid, node) for node in self._failed_collectors):
            return None  # pytest reports that error itself.
        if self._is_deleted(nodeid, config.rootpath):
            return MissingReason.DELETED
        if any(belongs_to_node(nodeid, node) for node in self.missing_tests.skipped_modules):
            return MissingReason.MODULE_SKIPPED
        return None if config.getoption("lf", False) else MissingReason.HIDDEN

    def _is_deleted(self, nodeid: str, root: Path) -> bool:
        prefix, bracket, parameters = nodeid.partition("[")
        path, *names = prefix.split("::")
        if not names:
            return False
        names[-1] += bracket + parameters
        parent = path
        for name in names:
            child = f"{parent}::{name}"
            if parent not in self._children:
                return not (root / path).exists()
            if child not in self._children[parent]:
                return True
            parent = child
        return False


class _SelectionFilter:
    """The run's path and node id arguments, minus --ignore, --ignore-glob and --deselect."""

    def __init__(self, config: pytest.Config) -> None:
        self._root, invocation_directory = config.rootpath, config.invocation_params.dir
        self._targets: dict[Path, list[str]] = {}
        for argument in config.args:
            path, separator, names = argument.partition("::")
            self._targets.setdefault((invocation_directory / path).resolve(), []).append(
                separator + names
            )
        self._invocation_directory = invocation_directory.resolve()
        self._uses_default_paths = config.args_source != pytest.Config.ArgsSource.ARGS
        self._uses_pyargs = config.getoption("pyargs")
        self._ignored_paths = {
            (invocation_directory / entry).resolve() for entry in config.getoption("ignore") or ()
        }
        self._ignored_globs = [
            str(invocation_directory / entry) for entry in config.getoption("ignore_glob") or ()
        ]
        self._deselected_prefixes = tuple(config.getoption("deselect") or ())

    def includes_test(self, nodeid: str, collected_nodes: Iterable[str]) -> bool:
        file = nodeid.partition("::")[0]
        path = (self._root / file).resolve()
        ancestors = (path, *path.parents)
        if nodeid.startswith(self._deselected_prefixes) or self._ignored_paths.intersection(
            ancestors
        ):
            return False
        if any(
            fnmatch.fnmatch(str(entry), pattern)
            for pattern in self._ignored_globs
            for entry in ancestors
        ):
            return False
        if (
            self._uses_default_paths
            and not path.exists()
            and self._invocation_directory in ancestors
        ):
            return True  # pytest drops a testpaths entry that no longer exists.
        nodes = (file + names for entry in ancestors for names in self._targets.get(entry, ()))
        return any(belongs_to_node(nodeid, node) for node in nodes) or (
            self._uses_pyargs and file in collected_nodes
        )
