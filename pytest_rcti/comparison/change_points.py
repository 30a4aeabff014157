"""The lasting steps of a history's costs and scores. It needs the `history` extra."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from .history import ChangePoint, Conditions, PairHistory
from .metrics import COST, TRAINING, Metric
from .steps import can_hold_step, find_steps

MIN_RATIO_STEP = 0.03
# Relative to the score's median, or to _MIN_SCORE_SCALE if that is larger.
MIN_SCORE_STEP = 0.02

_MIN_SCORE_SCALE = 0.1
# The nominal probabilities of a false step in a whole history. Each is divided among its series.
_RATIO_ALPHA, _SCORE_ALPHA = 0.035, 0.01


class _Series(NamedTuple):
    test: str
    metric: Metric
    revision_indices: list[int]
    values: list[float]  # logarithms for a ratio, whose noise is multiplicative
    min_step: float


def find_change_points(pairs: Iterable[PairHistory]) -> list[ChangePoint]:
    """Return the lasting steps of all `pairs`, in order of revision."""
    all_series = [
        series
        for pair in pairs
        for series in _split_into_series(pair)
        if can_hold_step(series.values, series.min_step)
    ]
    ratio_count = sum(series.metric.is_ratio for series in all_series)
    change_points: list[ChangePoint] = []
    for series in all_series:
        if series.metric.is_ratio:
            alpha = _RATIO_ALPHA / ratio_count
        else:
            alpha = _SCORE_ALPHA / (len(all_series) - ratio_count)
        change_points += _search_series(series, alpha)
    return _merge_duplicates(change_points)


def _split_into_series(pair: PairHistory) -> Iterator[_Series]:
    """Yield one series for each score, and one for each ratio under each set of conditions.

    The total cost is omitted: it depends on the volume, and one part can hide a step in the other.
    """
    samples: dict[tuple[Metric, Conditions | None], dict[int, list[float]]]
    samples = defaultdict(lambda: defaultdict(list))
    for point in pair.points:
        for metric, value in point.values.items():
            if not metric.is_ratio:
                samples[metric, None][point.revision_index].append(value)
            elif metric != COST and value > 0:
                conditions = point.conditions
                if metric == TRAINING:
                    conditions = conditions._replace(is_sequential=False)
                samples[metric, conditions][point.revision_index].append(math.log(value))
    for (metric, _), values_by_revision in samples.items():
        values = list(map(median, values_by_revision.values()))
        if metric.is_ratio:
            min_step = math.log1p(MIN_RATIO_STEP)
        else:
            min_step = MIN_SCORE_STEP * max(abs(median(values)), _MIN_SCORE_SCALE)
        yield _Series(pair.test, metric, list(values_by_revision), values, min_step)


def _search_series(series: _Series, alpha: float) -> Iterator[ChangePoint]:
    for index, before, after in find_steps(series.values, series.min_step, alpha):
        if series.metric.is_ratio:
            before, after = math.exp(before), math.exp(after)
        previous_index, revision_index = series.revision_indices[index - 1 : index + 1]
        yield ChangePoint(series.test, series.metric, revision_index, previous_index, before, after)


def _merge_duplicates(change_points: Sequence[ChangePoint]) -> list[ChangePoint]:
    """Merge a step that was found under several conditions, intersecting its revision ranges."""
    merged: list[ChangePoint] = []
    latest_indices: dict[tuple[str, Metric, bool], int] = {}
    for step in sorted(change_points, key=lambda step: step.revision_index):
        key = step.test, step.metric, step.after > step.before
        index = latest_indices.get(key)
        if index is not None and step.previous_index < merged[index].revision_index:
            previous_index = max(step.previous_index, merged[index].previous_index)
            merged[index] = merged[index]._replace(previous_index=previous_index)
        else:
            latest_indices[key] = len(merged)
            merged.append(step)
    return merged
