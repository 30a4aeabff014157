"""The adapter for pytest-xdist. tests/test_contracts.py pins the internals that it uses.

Each connected group of pairs runs on one worker, and a shared meter measures one test at a time.
"""

import shutil
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import pytest

from ..errors import InputError
from ..gates.missing import MissingReason
from ..measurement.context import MeterContext
from .benchmark_adapter import silence_xdist_warning
from .collection import CollectionPlugin
from .missing_tests import MissingTests

_MISSING_TESTS_KEY = "rcti_missing_tests"
_GROUP_PREFIX = "rcti-group"


def is_worker(config: pytest.Config) -> bool:
    """Return True in an xdist worker process."""
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    """Return True if this process distributes tests to xdist workers."""
    distributed = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(distributed) and not config.getoption("collectonly")


class ControllerPlugin:
    """Schedules pairs on workers, and receives the workers' missing tests.

    Raises:
        InputError: If pytest-xdist is older than 3.9, or with `--dist=each`.
    """

    def __init__(self, config: pytest.Config) -> None:
        from packaging.version import Version

        if Version(installed := version("pytest-xdist")) < Version("3.9"):
            raise InputError(
                f"measuring on workers needs pytest-xdist 3.9 or newer, found {installed}: "
                "upgrade it, or add -n0"
            )
        if config.option.dist == "each":
            raise InputError("--dist=each measures every test several times: use --dist=load")
        self.missing_tests = MissingTests()
        self._run_ids: set[str] = set()

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["rcti_dist"] = node.config.option.dist
        self._run_ids.add(node.workerinput["testrunuid"])

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(
        self, config: pytest.Config, log: Any
    ) -> Generator[None, Any, Any]:
        """Replace the scheduler when the first collection arrives, if that contains pairs."""
        scheduler = yield
        add_collection = scheduler.add_node_collection

        def add_first_collection(node: Any, nodeids: Sequence[str], groups: Any = None) -> None:
            del scheduler.add_node_collection
            if not any(_GROUP_PREFIX in group for group in groups or () if group):
                add_collection(node, nodeids, groups)
                return
            pair_scheduler = _create_pair_scheduler(config, log)
            for worker_node in scheduler.nodes:
                pair_scheduler.add_node(worker_node)
            config.pluginmanager.getplugin("dsession").sched = pair_scheduler
            pair_scheduler.add_node_collection(node, nodeids, groups)
            if terminal := config.pluginmanager.get_plugin("terminalreporter"):
                terminal.write_line(
                    f"rcti: group scheduling replaces xdist's {type(scheduler).__name__}, "
                    "to keep each pair on one worker"
                )

        scheduler.add_node_collection = add_first_collection
        return scheduler

    def pytest_testnodedown(self, node: Any) -> None:
        if output := getattr(node, "workeroutput", {}).get(_MISSING_TESTS_KEY):
            reasons, self.missing_tests.skipped_modules = output
            self.missing_tests.reasons = {
                nodeid: MissingReason(value) for nodeid, value in reasons.items()
            }

    def pytest_unconfigure(self) -> None:
        from .worker_locks import get_lock_directory

        for run_id in self._run_ids:
            shutil.rmtree(get_lock_directory(run_id), ignore_errors=True)


class WorkerPlugin:
    """Groups paired tests for the scheduler, and locks the meter around each test."""

    def __init__(
        self,
        config: pytest.Config,
        collection: CollectionPlugin,
        meter_context: MeterContext,
        missing_tests: MissingTests,
    ) -> None:
        self._config: Any = config
        self._collection = collection
        self._meter_context = meter_context
        self._locks: Any = None
        self._missing_tests = missing_tests

    def pytest_sessionfinish(self) -> None:
        # execnet serializes only built-in types.
        reasons = {nodeid: reason.value for nodeid, reason in self._missing_tests.reasons.items()}
        skipped_modules = self._missing_tests.skipped_modules
        self._config.workeroutput[_MISSING_TESTS_KEY] = reasons, skipped_modules

    # Before xdist's implementation, which sends the tests' groups to the controller.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        if any(map(self._collection.is_measured, session.items)):
            from .worker_locks import WorkerLocks

            silence_xdist_warning(self._config)
            worker_input = self._config.workerinput
            resources = self._meter_context.meter.exclusive_resources
            self._locks = WorkerLocks(
                worker_input["testrunuid"], worker_input["workerid"], resources or ["cpu"]
            )
        if self._collection.plan.connected_groups:
            self._config.option.loadgroup = True
            self._assign_groups(session.items)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        is_measured = self._collection.is_measured(item)
        with self._locks.acquire(is_measured) if self._locks else nullcontext():
            return (yield)

    def _assign_groups(self, items: Sequence[pytest.Item]) -> None:
        """Merge pairs, `--dist` scopes and `xdist_group` marks into groups, by union-find."""
        connected_groups = self._collection.plan.connected_groups
        dist_mode = self._config.workerinput["rcti_dist"]
        parents: dict[str, str] = {}

        def find_root(key: str) -> str:
            while (parent := parents.setdefault(key, key)) != key:
                parents[key], key = parents[parent], parent
            return key

        keys = {
            item: _get_group_keys(item, connected_groups.get(item.nodeid), dist_mode)
            for item in items
        }
        for first_key, *other_keys in filter(None, keys.values()):
            for other_key in other_keys:
                parents[find_root(other_key)] = find_root(first_key)
        groups: dict[str, list[pytest.Item]] = {}
        for item, item_keys in keys.items():
            if item_keys:
                groups.setdefault(find_root(item_keys[0]), []).append(item)
        for index, group in enumerate(groups.values()):
            # xdist joins a test's group names, so each member needs all of them.
            user_groups = {name for item in group for name in _get_user_groups(item)}
            for name in (f"{_GROUP_PREFIX}{index}", *user_groups):
                for item in group:
                    item.add_marker(pytest.mark.xdist_group(name))


def _get_group_keys(item: pytest.Item, connected_group: str | None, dist_mode: str) -> list[str]:
    keys = [f"pairs {connected_group}"] if connected_group else []
    if dist_mode in ("loadfile", "loadscope"):
        keys.append(item.nodeid.partition("::")[0])
    return keys + [f"group {name}" for name in _get_user_groups(item)]


def _get_user_groups(item: pytest.Item) -> list[str]:
    marks = item.iter_markers("xdist_group")
    return [
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    ]


def _create_pair_scheduler(config: pytest.Config, log: Any) -> Any:
    from xdist.scheduler import LoadGroupScheduling

    class PairScheduling(LoadGroupScheduling):  # type: ignore[misc]
        """xdist's grouping scheduler, with the default scheduler's handling of crashes."""

        def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
            super().mark_test_complete(node, item_index, duration)
            # xdist scans these after every test, which takes quadratic time if they remain.
            work_units = self.assigned_work[node]
            for scope in [scope for scope, tests in work_units.items() if all(tests.values())]:
                del work_units[scope]

        def remove_node(self, node: Any) -> str | None:
            """Report the crashed test by its original node id, and do not rerun it."""
            units = self.assigned_work[node].items()
            pending = [
                (scope, unit, test)
                for scope, unit in units
                for test, is_complete in unit.items()
                if not is_complete
            ]
            crashed_nodeid = None
            if pending:
                scope, unit, test = pending[0]
                unit[test], crashed_nodeid = True, test.removesuffix(f"@{scope}")
            super().remove_node(node)
            return crashed_nodeid

    return PairScheduling(config, log)
