"""The ratio of two targets' energies per call, from their interleaved samples."""

import math
from collections.abc import Sequence
from itertools import batched
from statistics import fmean, median
from typing import NamedTuple

from ..comparison.statistics import (
    Estimate,
    compute_half_width,
    compute_standard_error,
    compute_t_quantile,
)

# The samples that one process takes. They share its bias, so they are not independent.
BLOCK_SIZE = 4

_TRIMMED_FRACTION = 0.25
_MIN_BLOCK_COUNT = 4
# A rule that stops when the interval is narrow selects narrow ones. This restores the coverage.
_STOPPING_ALLOWANCE = 1.25
# The 95% limit of the bias that all forks of one snapshot share, which no sampling reduces.
_SNAPSHOT_BIAS = 0.02

# A smaller difference between the two estimates is not worth the noise of the sums.
_MAX_TRIMMING_BIAS = 0.03
# A machine's noise does not make one sample cost this many times the median...
_SPIKE_FACTOR = 3
# ...nor move the sums by this many half-widths of the trimmed mean.
_MAX_NOISE_HALF_WIDTHS = 10


class SampledRatio(NamedTuple):
    estimate: Estimate
    sampling_error: float  # the relative half-width that more samples would reduce
    is_trimmed: bool


class _LogEstimate(NamedTuple):
    ratio: float
    influences: Sequence[float]  # Their mean is the error of the ratio's logarithm.
    effective_count: int


def estimate_sampled_ratio(robust: Sequence[float], baseline: Sequence[float]) -> SampledRatio:
    """Estimate the ratio of the means of paired samples, each in joules per call.

    The trimmed mean of the log ratios ignores pairs in which the machine changed, but it would also
    ignore a target's rare expensive calls. So the ratio of sums is used where the two disagree.
    """
    trimmed, summed = _estimate_trimmed(robust, baseline), _estimate_summed(robust, baseline)
    has_spike = any(max(side) > _SPIKE_FACTOR * median(side) for side in (robust, baseline))
    is_trimmed = not _is_trimming_biased(trimmed, summed, has_spike)
    ratio, influences, effective_count = trimmed if is_trimmed else summed
    half_width = _compute_half_width(influences, effective_count)
    # A meter that reads the same in every sample has no bias either.
    factor = math.exp(half_width and math.hypot(half_width, _SNAPSHOT_BIAS))
    estimate = Estimate(ratio, ratio / factor, ratio * factor)
    return SampledRatio(estimate, math.expm1(half_width), is_trimmed)


def _is_trimming_biased(trimmed: _LogEstimate, summed: _LogEstimate, has_spike: bool) -> bool:
    difference = abs(math.log(summed.ratio / trimmed.ratio))
    half_width = _compute_half_width(trimmed.influences, trimmed.effective_count)
    if difference > _MAX_NOISE_HALF_WIDTHS * half_width + 1e-12:
        return True
    influences = [a - b for a, b in zip(summed.influences, trimmed.influences, strict=True)]
    is_significant = difference > _compute_half_width(influences, trimmed.effective_count)
    is_sum_precise = _compute_half_width(summed.influences, summed.effective_count) <= half_width
    return difference > _MAX_TRIMMING_BIAS and (has_spike or is_significant or is_sum_precise)


def _estimate_trimmed(robust: Sequence[float], baseline: Sequence[float]) -> _LogEstimate:
    """Tukey and McLaughlin's estimate, whose error comes from the winsorized values."""
    ratios = [top / bottom for top, bottom in zip(robust, baseline, strict=True)]
    center = median(ratios)  # Keeps the result exact where all ratios are equal.
    logs = [math.log(ratio / center) for ratio in ratios]
    trimmed_count = int(_TRIMMED_FRACTION * len(logs))
    kept = sorted(logs)[trimmed_count : len(logs) - trimmed_count]
    influences = [min(max(log, kept[0]), kept[-1]) * len(logs) / len(kept) for log in logs]
    return _LogEstimate(center * math.exp(fmean(kept)), influences, len(kept))


def _estimate_summed(robust: Sequence[float], baseline: Sequence[float]) -> _LogEstimate:
    """The ratio of the two means, whose error comes from the delta method."""
    robust_mean, baseline_mean = fmean(robust), fmean(baseline)
    influences = [
        top / robust_mean - bottom / baseline_mean
        for top, bottom in zip(robust, baseline, strict=True)
    ]
    return _LogEstimate(robust_mean / baseline_mean, influences, len(influences))


def _compute_half_width(influences: Sequence[float], effective_count: int) -> float:
    """Return the wider of the intervals that treat samples, or else blocks, as independent."""
    half_width = compute_t_quantile(effective_count - 1) * compute_standard_error(influences)
    if len(influences) >= _MIN_BLOCK_COUNT * BLOCK_SIZE:
        means = [fmean(block) for block in batched(influences, BLOCK_SIZE)]
        half_width = max(half_width, compute_half_width(means))
    # Rounding leaves a trace where every sample is the same.
    return min(round(_STOPPING_ALLOWANCE * half_width, 9), 100)
