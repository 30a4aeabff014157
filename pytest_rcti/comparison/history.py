"""Each pair's metrics by commit, collected from many runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from ..errors import InputError
from ..models import Comparison, Environment, Run
from .metrics import Metric, extract_metrics


class Revision(NamedTuple):
    """A commit with all its runs, or one run that recorded no commit."""

    commit: str | None
    time: datetime | None  # of its first run, in UTC
    paths: tuple[str, ...]  # in order of time


class Conditions(NamedTuple):
    """What must be equal for two cost ratios of a test to belong to one series."""

    baseline: str
    meter: str
    measured: bool
    cpu: str
    gpus: tuple[str, ...]
    gpu_method: str | None
    wait_policy: str | None  # None unless the meter uses CPU time
    is_sequential: bool  # of serving; False without a metered call


class Point(NamedTuple):
    """A pair's median values over the runs of one revision under equal conditions."""

    revision_index: int
    conditions: Conditions
    volume: float | None
    run_count: int
    values: dict[Metric, float]


class PairHistory(NamedTuple):
    """A robust test's points, in order of revision."""

    test: str
    repeats: tuple[str, ...]  # the node ids that its latest point covers
    points: list[Point]

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that any point has, with the ratios first."""
        metrics = dict.fromkeys(metric for point in self.points for metric in point.values)
        return sorted(metrics, key=lambda metric: not metric.is_ratio)


class ChangePoint(NamedTuple):
    """A lasting step of one metric, after `previous_index` and no later than `revision_index`."""

    test: str
    metric: Metric
    revision_index: int
    previous_index: int
    before: float
    after: float


@dataclass(frozen=True)
class History:
    """The revisions in order of time, and the pairs and change points that index them."""

    revisions: Sequence[Revision]
    pairs: Sequence[PairHistory]
    untimed_paths: Sequence[str]  # runs that recorded no time
    incomplete_paths: Sequence[str]
    change_points: Sequence[ChangePoint] = ()


class _Observation(NamedTuple):
    test: str
    repeats: tuple[str, ...]
    conditions: Conditions
    volume: float | None
    values: dict[Metric, float]


class _RunSummary(NamedTuple):
    path: str
    commit: str | None
    time: datetime | None
    is_incomplete: bool
    observations: list[_Observation]


def build_history(runs: Iterable[tuple[str, Run]]) -> History:
    """Order runs by time, and group them by commit and by pair.

    Args:
        runs: Each run with its path. Runs of equal time keep this order, and runs without a
            time come first. No run is retained, so a generator keeps the memory small.

    Returns:
        A history without change points.

    Raises:
        InputError: A run's time is not in ISO 8601 format.
    """
    summaries = sorted(
        (_summarize_run(path, run) for path, run in runs),
        key=lambda summary: summary.time or datetime.min.replace(tzinfo=UTC),
    )
    groups: dict[str | int, list[_RunSummary]] = defaultdict(list)
    for index, summary in enumerate(summaries):
        groups[summary.commit or index].append(summary)
    revisions = [
        Revision(group[0].commit, group[0].time, tuple(summary.path for summary in group))
        for group in groups.values()
    ]
    return History(
        revisions,
        _build_pair_histories(groups.values()),
        untimed_paths=[summary.path for summary in summaries if summary.time is None],
        incomplete_paths=[summary.path for summary in summaries if summary.is_incomplete],
    )


def _summarize_run(path: str, run: Run) -> _RunSummary:
    environments = {measurement.test: measurement.setup for measurement in run.measurements}
    observations = []
    for test, comparisons in run.group_comparisons().items():
        if compared := [comparison for comparison in comparisons if comparison.compared]:
            first = compared[0]
            conditions = _get_conditions(first, environments[test])
            repeats = first.profiles[0].tests
            values = extract_metrics(compared)
            observations.append(_Observation(test, repeats, conditions, first.volume, values))
    time = _parse_time(run.time, path) if run.time else None
    return _RunSummary(path, run.commit or None, time, run.complete is False, observations)


def _parse_time(text: str, path: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f'cannot order {path}: its "time" is {text!r}, expected ISO 8601 such as '
            "2026-03-01T12:00:00+00:00. Correct the value, or omit the file"
        ) from error


def _get_conditions(comparison: Comparison, environment: Environment) -> Conditions:
    return Conditions(
        comparison.baseline,
        environment.meter,
        environment.measured,
        environment.cpu,
        tuple(sorted(environment.gpus)),
        environment.gpu_method,
        environment.wait_policy if environment.uses_cpu_time else None,
        is_sequential=comparison.joules is not None and not comparison.in_turns,
    )


def _build_pair_histories(groups: Iterable[list[_RunSummary]]) -> list[PairHistory]:
    points: dict[str, list[Point]] = defaultdict(list)
    repeats = {}
    for revision_index, group in enumerate(groups):
        samples = defaultdict(list)
        for summary in group:
            for observation in summary.observations:
                key = observation.test, observation.conditions, observation.volume
                samples[key].append(observation.values)
                repeats[observation.test] = observation.repeats
        for (test, conditions, volume), values in samples.items():
            medians = _compute_medians(values)
            points[test].append(Point(revision_index, conditions, volume, len(values), medians))
    return [PairHistory(test, repeats[test], points[test]) for test in sorted(points)]


def _compute_medians(samples: Sequence[dict[Metric, float]]) -> dict[Metric, float]:
    if len(samples) == 1:
        return samples[0]
    metrics = dict.fromkeys(metric for sample in samples for metric in sample)
    return {
        metric: median(sample[metric] for sample in samples if metric in sample)
        for metric in metrics
    }
