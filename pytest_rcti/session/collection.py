"""Pair the collected tests, reselect the baselines that they need, and run those first."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import TypeGuard

import pytest

from ..errors import InputError
from ..pairing.markers import Marker, parse_marker
from ..pairing.plan import Plan, build_plan
from ..pairing.resolver import BaselineResolver, BenchmarkItem
from .baseline_files import BaselineFileCollector
from .configuration import convert_input_errors


class CollectionPlugin:
    """The collection hooks. `plan` is final after `pytest_collection_modifyitems`."""

    def __init__(self) -> None:
        self.plan = Plan()
        self._file_collector = BaselineFileCollector()
        self._benchmarks: dict[str, pytest.Item] = {}
        self._reselected: list[pytest.Item] = []

    def is_measured(self, item: pytest.Item) -> bool:
        """Return True if `item` is marked, is paired, or uses the `rcti` fixture."""
        is_planned = item.nodeid in self.plan.limits or item.nodeid in self.plan.connected_groups
        return is_planned or "rcti" in getattr(item, "fixturenames", ())

    # Innermost, so that it sees the tests before --lf and node id arguments filter them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._file_collector.record_children(collector, report.result)
        self._benchmarks |= {node.nodeid: node for node in report.result if _is_benchmark(node)}
        return report

    # Outermost, so that its selection and order are final.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        unlisted = self._find_unlisted_dependencies(items)
        items += unlisted.values()  # Other plugins may need to mark them, for example as skipped.
        yield
        selected = [item for item in items if item.nodeid not in unlisted]
        with convert_input_errors():
            self.plan = self._build_plan(selected)
        items[:] = self._sort_items(selected)
        self._correct_deselected_count(config)

    def pytest_report_collectionfinish(self) -> list[str]:
        return [
            f"rcti: also running {item.nodeid}, "
            f"needed as a {'baseline' if item.nodeid in self.plan.dependents else 'repeat'}"
            for item in self._reselected
        ]

    def _find_unlisted_dependencies(self, items: Sequence[pytest.Item]) -> dict[str, pytest.Item]:
        listed = {item.nodeid for item in items}
        # An invalid marker is an error only if its test is still selected afterwards.
        with suppress(InputError):
            if self._benchmarks.keys() - listed or any(map(_has_qualified_baseline, items)):
                required = self._build_plan(items).connected_groups
                return {
                    nodeid: self._benchmarks[nodeid] for nodeid in required if nodeid not in listed
                }
        return {}

    def _build_plan(self, items: Sequence[pytest.Item]) -> Plan:
        known_items = self._benchmarks | {item.nodeid: item for item in items}

        def collect_file(nodeid: str, path: str) -> tuple[str, list[BenchmarkItem]]:
            module_nodeid, nodes = self._file_collector.collect_file(known_items[nodeid], path)
            new_items = {node.nodeid: node for node in nodes if _is_benchmark(node)}
            self._benchmarks.update(new_items)
            known_items.update(new_items)
            return module_nodeid, [_convert_item(item) for item in new_items.values()]

        benchmarks = (_convert_item(item) for item in known_items.values() if _is_benchmark(item))
        return build_plan(
            (item.nodeid for item in items),
            BaselineResolver(benchmarks, collect_file),
            lambda nodeid: _merge_markers(known_items[nodeid]),
        )

    def _sort_items(self, selected: Sequence[pytest.Item]) -> list[pytest.Item]:
        # A list for each node id, because --keep-duplicates can select a test twice.
        by_nodeid: dict[str, list[pytest.Item]] = {}
        for item in selected:
            by_nodeid.setdefault(item.nodeid, []).append(item)
        order = self.plan.sort_tests(by_nodeid)
        self._reselected = [self._benchmarks[nodeid] for nodeid in order if nodeid not in by_nodeid]
        by_nodeid |= {item.nodeid: [item] for item in self._reselected}
        return [item for nodeid in order for item in by_nodeid[nodeid]]

    def _correct_deselected_count(self, config: pytest.Config) -> None:
        stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
        if self._reselected and "deselected" in stats:
            nodeids = {item.nodeid for item in self._reselected}
            stats["deselected"] = [
                item for item in stats["deselected"] if item.nodeid not in nodeids
            ]
            if not stats["deselected"]:
                del stats["deselected"]


def _is_benchmark(node: object) -> TypeGuard[pytest.Function]:
    return isinstance(node, pytest.Function) and "benchmark" in node.fixturenames


def _has_qualified_baseline(item: pytest.Item) -> bool:
    return any("::" in str(mark.kwargs.get("baseline")) for mark in item.iter_markers("rcti"))


def _convert_item(item: pytest.Function) -> BenchmarkItem:
    scopes = tuple(
        node.nodeid
        for node in item.iter_parents()
        if isinstance(node, pytest.Class | pytest.Module)
    )
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return BenchmarkItem(item.nodeid, item.originalname, scopes, params)


def _merge_markers(item: pytest.Item) -> Marker | None:
    """Merge the markers of the test, its parameter set, class and module. The closest wins."""
    marks = list(item.iter_markers("rcti"))
    if not marks:
        return None
    keywords = {name: value for mark in marks[::-1] for name, value in mark.kwargs.items()}
    return parse_marker([argument for mark in marks for argument in mark.args], keywords)
