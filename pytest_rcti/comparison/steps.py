"""Detection of lasting steps in a noisy series. It needs the `history` extra."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from ruptures import KernelCPD
from scipy.special import stdtrit

# A level that holds for fewer values is an outlier, and not a step.
MIN_SEGMENT_LENGTH = 3

_OUTLIER_DEVIATIONS = 3.5
# The median absolute difference of two independent standard normal values.
_MEDIAN_ABSOLUTE_DIFFERENCE = 0.954
# PELT's penalty in noise variances. It is low, because the t-test decides.
_CANDIDATE_PENALTY = 10
# The t-test's null hypothesis allows this fraction of `min_step`, because removing outliers makes
# the variance slightly too small.
_MARGIN = 0.1

type _Array = NDArray[np.float64]


class Step(NamedTuple):
    """The index of the first value of a new level, and the mean levels on both sides."""

    first_index: int
    before: float
    after: float


def can_hold_step(values: Sequence[float], min_step: float) -> bool:
    """Return True if `values` is long enough for two levels, and spans at least `min_step`."""
    return len(values) >= 2 * MIN_SEGMENT_LENGTH and max(values) - min(values) >= min_step


def find_steps(values: Sequence[float], min_step: float, alpha: float) -> list[Step]:
    """Return the lasting steps of `values`, in order.

    Outliers are removed, PELT proposes steps, and a t-test keeps the significant ones.

    Args:
        values: Levels with independent noise of one unknown variance.
        min_step: The smallest difference between two levels that is reported. It is positive.
        alpha: The nominal probability of a false step anywhere in the series.
    """
    if not can_hold_step(values, min_step):
        return []
    series = np.asarray(values, dtype=np.float64)
    # The floor serves exact series, such as the scores of a seeded model.
    noise = max(
        float(np.median(np.abs(np.diff(series)))) / _MEDIAN_ABSOLUTE_DIFFERENCE, min_step / 10
    )
    residuals = np.abs(series - _compute_running_median(series))
    indices = np.flatnonzero(residuals <= max(_OUTLIER_DEVIATIONS * noise, min_step))
    inliers = series[indices]
    if len(inliers) < 2 * MIN_SEGMENT_LENGTH:
        return []
    detector = KernelCPD(kernel="linear", min_size=MIN_SEGMENT_LENGTH)
    ends = detector.fit_predict((inliers - inliers.mean()) / noise, pen=_CANDIDATE_PENALTY)
    bounds = _prune_bounds(inliers, [0, *map(int, ends)], min_step, alpha)
    levels = [float(inliers[start:end].mean()) for start, end in pairwise(bounds)]
    positions = [0, *map(int, indices[bounds[1:-1]]), len(series)]
    steps = []
    for index, (before, after) in enumerate(pairwise(levels), start=1):
        start, end = positions[index - 1], positions[index + 1]
        positions[index] = start + _locate_step(series[start:end], before, after, noise)
        steps.append(Step(positions[index], before, after))
    return steps


def _locate_step(series: _Array, before: float, after: float, noise: float) -> int:
    """Return the best split between two known levels, with a loss that is capped for outliers.

    It uses every value, because an outlier beside a step can get its neighbour removed too.
    """
    max_loss = (_OUTLIER_DEVIATIONS * noise) ** 2
    before_losses, after_losses = (
        np.minimum((series - level) ** 2, max_loss) for level in (before, after)
    )
    losses = np.cumsum(before_losses - after_losses)[MIN_SEGMENT_LENGTH - 1 : -MIN_SEGMENT_LENGTH]
    # The last minimum, so that the new level begins with a value that fits it.
    return MIN_SEGMENT_LENGTH + int(np.flatnonzero(losses == losses.min())[-1])


def _compute_running_median(series: _Array) -> _Array:
    """The window preserves a level of MIN_SEGMENT_LENGTH values and removes a shorter one."""
    radius = MIN_SEGMENT_LENGTH - 1
    medians = np.median(sliding_window_view(series, 2 * radius + 1), axis=1)
    return np.pad(medians, radius, mode="edge")


def _prune_bounds(series: _Array, bounds: list[int], min_step: float, alpha: float) -> list[int]:
    """Remove the weakest inner bound until every step is significant and at least `min_step`."""
    centered = series - series.mean()
    sums, total_squares = np.concatenate(([0], np.cumsum(centered))), centered @ centered
    index_count = len(series) - 2 * MIN_SEGMENT_LENGTH + 1
    while len(bounds) > 2:
        # Bonferroni's correction for both directions and every index, or every pair of indices.
        tail_probability = alpha / 2 / index_count ** min(len(bounds) - 2, 2)
        lengths = np.diff(bounds)
        means = np.diff(sums[bounds]) / lengths
        degrees_of_freedom = len(series) - len(lengths)
        variance = max(total_squares - lengths @ means**2, 0) / degrees_of_freedom
        sizes = np.abs(np.diff(means))
        scales = np.sqrt(1 / lengths[:-1] + 1 / lengths[1:])
        threshold = -stdtrit(degrees_of_freedom, tail_probability) * variance**0.5
        is_rejected = (sizes < min_step) | (sizes - _MARGIN * min_step < threshold * scales)
        if not is_rejected.any():
            break
        del bounds[1 + int(np.argmin(np.where(is_rejected, sizes / scales, np.inf)))]
        _refine_bounds(sums, bounds)
    return bounds


def _refine_bounds(sums: _Array, bounds: list[int]) -> None:
    """Move each inner bound to the least-squares split between its two neighbours."""
    for index in range(1, len(bounds) - 1):
        start, end = bounds[index - 1], bounds[index + 1]
        splits = np.arange(start + MIN_SEGMENT_LENGTH, end - MIN_SEGMENT_LENGTH + 1)
        left, right = sums[splits] - sums[start], sums[end] - sums[splits]
        bounds[index] = int(
            splits[np.argmax(left**2 / (splits - start) + right**2 / (end - splits))]
        )
