"""Group a run's comparisons by robust/baseline pair."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..models import Comparison, Measurement, Parameter, Run
from .names import NodeName, build_common_name, make_sort_key


@dataclass(frozen=True)
class Pair:
    """A robust test and its baseline, with one comparison for each score."""

    comparisons: list[Comparison]  # The first is for the primary score, which the ranking shows.
    compared: list[Comparison]  # The comparisons that have values.
    name: NodeName
    baseline_name: NodeName
    params: Mapping[str, Parameter]  # Without the `repeat_over` parameter.
    baseline_params: Mapping[str, Parameter]
    failed: bool
    baseline_failed: bool
    regressed_scores: Collection[str | None]  # The scores that failed against the reference.

    @property
    def needs_detail(self) -> bool:
        """Whether its detail table is shown even without -v, because a gate failed."""
        return bool(self.compared) and (self.failed or self.baseline_failed)


def group_by_pair(run: Run) -> list[Pair]:
    """Return the pairs of `run`, sorted by name with parameters in numeric order."""
    measurements = {measurement.test: measurement for measurement in run.measurements}
    failed_tests = {measurement.test for measurement in run.measurements if measurement.failures}
    repeat_parameters = {
        comparison.repeat_over for comparison in run.comparisons if comparison.repeat_over
    }
    pairs = []
    for nodeid, comparisons in run.group_comparisons().items():
        compared = [comparison for comparison in comparisons if comparison.compared]
        first = (compared or comparisons)[0]
        tests = first.profile.tests if first.profile else (nodeid,)
        baselines = first.baseline_profile.tests if first.baseline_profile else (first.baseline,)
        regressions = {
            comparison.score: comparison.drift.failed for comparison in compared if comparison.drift
        }
        params, baseline_params = (
            _get_fixed_params(measurements.get(test), first.repeat_over, repeat_parameters)
            for test in (nodeid, first.baseline)
        )
        pairs.append(
            Pair(
                comparisons,
                compared,
                name=build_common_name(tests),
                baseline_name=build_common_name(baselines),
                params=params,
                baseline_params=baseline_params,
                failed=any(regressions.values()) or not failed_tests.isdisjoint(tests),
                baseline_failed=not failed_tests.isdisjoint(baselines),
                regressed_scores={name for name, parts in regressions.items() if "score" in parts},
            )
        )
    return sorted(pairs, key=lambda pair: make_sort_key(pair.comparisons[0].test, pair.params))


def _get_fixed_params(
    measurement: Measurement | None, repeat_over: str | None, repeat_parameters: Collection[str]
) -> Mapping[str, Parameter]:
    """Return the parameters that are the same in all repeats of a test."""
    if measurement is None:
        return {}
    if not (repeat_over or measurement.pooled):
        return measurement.params
    # A comparison without values may lack `repeat_over`, so those of the whole run are used.
    varying = {repeat_over} if repeat_over else repeat_parameters or measurement.params
    return {name: value for name, value in measurement.params.items() if name not in varying}
