"""The plan of a run: which tests are paired, and an order in which baselines run first."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..errors import InputError
from ..models import Limits
from .markers import InterleaveMode, Marker
from .resolver import BaselineResolver

_MAX_REPORTED_ERRORS = 10


class RepeatGroup(NamedTuple):
    """The tests that differ only in the `repeat_over` parameter."""

    parameter: str
    tests: tuple[str, ...]  # The gates are evaluated on the last one.


@dataclass
class Plan:
    """The pairs, limits, repeats and interleave modes of a run, each keyed by node id."""

    baselines: dict[str, str] = field(default_factory=dict)
    limits: dict[str, Limits] = field(default_factory=dict)
    repeats: dict[str, RepeatGroup] = field(default_factory=dict)
    interleave_modes: dict[str, InterleaveMode] = field(default_factory=dict)

    @cached_property
    def dependents(self) -> dict[str, list[str]]:
        """For each baseline, the tests that are compared with it."""
        dependents = defaultdict(list)
        for nodeid, baseline in self.baselines.items():
            dependents[baseline].append(nodeid)
        return dict(dependents)

    @cached_property
    def connected_groups(self) -> dict[str, str]:
        """For each paired test, a key shared by all tests that must run in the same process."""
        neighbours = defaultdict(list)
        for nodeid in self.baselines:
            for dependency in self._get_dependencies(nodeid):
                neighbours[nodeid].append(dependency)
                neighbours[dependency].append(nodeid)
        groups: dict[str, str] = {}
        for root in neighbours:
            stack = [root]
            while stack:
                if (nodeid := stack.pop()) not in groups:
                    groups[nodeid] = root
                    stack += neighbours[nodeid]
        return groups

    @cached_property
    def pooled_tests(self) -> set[str]:
        """The repeats, and their baselines if those are repeated over the same parameter."""
        pooled = set(self.repeats)
        for group in self._list_repeat_groups():
            baselines = {self.baselines[nodeid] for nodeid in group.tests}
            if len(baselines) > 1:
                pooled |= baselines
        return pooled

    @cached_property
    def _previous_repeats(self) -> dict[str, str]:
        return {
            nodeid: previous
            for group in self._list_repeat_groups()
            for previous, nodeid in pairwise(group.tests)
        }

    def get_interleave_mode(self, nodeid: str) -> InterleaveMode:
        """Return the mode in this test's marker, or SNAPSHOT if it has no marker.

        A baseline does not inherit the mode of its dependents.
        """
        return self.interleave_modes.get(nodeid, InterleaveMode.SNAPSHOT)

    def has_comparison(self, nodeid: str) -> bool:
        """Return True if the test has a baseline and is not followed by another repeat."""
        is_last = nodeid not in self.repeats or self.repeats[nodeid].tests[-1] == nodeid
        return nodeid in self.baselines and is_last

    def sort_tests(self, nodeids: Iterable[str]) -> list[str]:
        """Return `nodeids` and their dependencies, with dependencies first.

        A repeat directly follows its baseline.

        Raises:
            InputError: If the baselines form a cycle.
        """
        ordered: dict[str, None] = {}
        # The last repeat of each group is always included, because it evaluates the gates.
        stack = [*nodeids, *filter(self.has_comparison, self.repeats)][::-1]
        while stack:
            path = {stack.pop(): None}
            while path:
                nodeid = next(reversed(path))
                pending = (
                    other for other in self._get_dependencies(nodeid) if other not in ordered
                )
                dependency = next(pending, None)
                if dependency in path:
                    cycle = [*list(path)[list(path).index(dependency) :], dependency]
                    raise InputError(f"the baselines form a cycle: {' -> '.join(cycle)}")
                if dependency:
                    path[dependency] = None
                    continue
                del path[nodeid]
                if nodeid not in ordered:
                    ordered[nodeid] = None
                    dependents = self.dependents.get(nodeid, ())
                    if repeats := [other for other in dependents if other in self.repeats]:
                        stack += [*path, *repeats[::-1]]
                        path = {}
        return list(ordered)

    def _get_dependencies(self, nodeid: str) -> list[str]:
        return list(filter(None, (self._previous_repeats.get(nodeid), self.baselines.get(nodeid))))

    def _list_repeat_groups(self) -> list[RepeatGroup]:
        return [group for nodeid, group in self.repeats.items() if nodeid == group.tests[-1]]


def build_plan(
    selected: Iterable[str], resolver: BaselineResolver, get_marker: Callable[[str], Marker | None]
) -> Plan:
    """Pair the selected tests and, transitively, their baselines and repeats.

    Args:
        selected: The node ids of the selected tests.
        resolver: Finds baselines and repeats.
        get_marker: Returns a test's parsed marker, or None if it has none.

    Raises:
        InputError: With one line for each invalid marker, up to ten, or if there is a cycle.
    """
    plan = Plan()
    errors: list[str] = []
    stack, visited = list(selected)[::-1], set()
    while stack and len(errors) < _MAX_REPORTED_ERRORS:
        nodeid = stack.pop()
        if nodeid not in visited:
            visited.add(nodeid)
            try:
                if marker := get_marker(nodeid):
                    stack += _add_test(plan, resolver, nodeid, marker)
            except InputError as error:
                errors.append(f"{nodeid}: {error}")
    errors = errors or [
        f"{nodeid}: repeat_over includes this test, but it has no baseline. Mark every repeat"
        for nodeid in plan.repeats
        if nodeid not in plan.baselines
    ]
    if errors:
        raise InputError("\n".join(errors[:_MAX_REPORTED_ERRORS]))
    plan.sort_tests(plan.baselines)  # Detects cycles.
    return plan


def _add_test(plan: Plan, resolver: BaselineResolver, nodeid: str, marker: Marker) -> list[str]:
    """Add one marked test to `plan`, and return the tests that it depends on."""
    if nodeid not in resolver.items:
        raise InputError("the test has the rcti marker, but no `rcti` or `benchmark` argument")
    item = resolver.items[nodeid]
    plan.limits[nodeid] = marker.limits
    plan.interleave_modes[nodeid] = marker.interleave
    if marker.baseline is None:
        return []
    baseline = resolver.find_baseline(item, marker.baseline, marker.params).nodeid
    if baseline == nodeid and marker.params:
        # This is the undefended case of a sweep over defences, so no score limit applies.
        plan.limits[nodeid] = Limits(max_joules=marker.limits.max_joules)
        return []
    plan.baselines[nodeid] = baseline
    repeats: tuple[str, ...] = ()
    if marker.repeat_over and nodeid not in plan.repeats:
        repeats = tuple(repeat.nodeid for repeat in resolver.find_repeats(item, marker.repeat_over))
        plan.repeats |= dict.fromkeys(repeats, RepeatGroup(marker.repeat_over, repeats))
    if not plan.has_comparison(nodeid):
        plan.limits[nodeid] = Limits()
    return [*repeats, baseline]
