"""95% confidence intervals for means, differences and ratios."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from ..models import Interval

# A finite substitute for infinity. No product or ratio of two such values overflows.
MAX_FINITE_VALUE = 1e100

_Z = NormalDist().inv_cdf(0.975)
_T_QUANTILES = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764, 5: 2.5706, 6: 2.4469}


class Estimate(NamedTuple):
    """A value and the bounds of its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_interval(
        cls, value: float, interval: Interval | None, offset: float = 0
    ) -> "Estimate":
        """Convert a stored value, which is exact if `interval` is None, and add `offset`."""
        low, high = interval or (value, value)
        return cls(value + offset, low + offset, math.inf if high is None else high + offset)

    @classmethod
    def from_half_width(cls, value: float, half_width: float) -> "Estimate":
        """Return a symmetric interval for a quantity that cannot be negative."""
        return cls(value, max(value - half_width, 0), value + half_width)

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        """Return an estimate without uncertainty."""
        return cls(value, value, value)

    @property
    def bounds(self) -> tuple[float, float]:
        """The two bounds, with MAX_FINITE_VALUE in place of infinity."""
        return self.low, min(self.high, MAX_FINITE_VALUE)

    def scale(self, factor: float) -> "Estimate":
        """Multiply by a positive `factor`."""
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def shift(self, offset: float) -> "Estimate":
        """Add `offset` to the value and both bounds."""
        return Estimate(self.value + offset, self.low + offset, self.high + offset)

    def widen(self, below: float, above: float) -> "Estimate":
        """Add an independent random error, in quadrature."""
        value = self.value
        low, high = math.hypot(value - self.low, below), math.hypot(self.high - value, above)
        return Estimate(value, value - low, value + high)

    def widen_by_factor(self, factor: float) -> "Estimate":
        """Add a systematic error of up to `factor` in either direction to a positive quantity."""
        return Estimate(self.value, self.low / factor, self.high * factor)

    def clamp(self, minimum: float, maximum: float = math.inf) -> "Estimate":
        """Restrict the bounds to the possible range of the quantity."""
        return Estimate(self.value, max(self.low, minimum), min(self.high, maximum))

    def to_interval(self, offset: float = 0) -> Interval:
        """Return the bounds plus `offset` in stored form."""
        return self.low + offset, self.high + offset if math.isfinite(self.high) else None


def compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return Student's 97.5% quantile, from a short table or the Cornish-Fisher series."""
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return _T_QUANTILES.get(degrees_of_freedom) or sum(
        term / degrees_of_freedom**power for power, term in enumerate(terms)
    )


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Return the mean of two or more non-negative values, with Student's interval."""
    return Estimate.from_half_width(fmean(values), compute_half_width(values))


def compute_half_width(values: Sequence[float]) -> float:
    """Return the half-width of Student's interval for the mean of two or more values."""
    return compute_t_quantile(len(values) - 1) * compute_standard_error(values)


def compute_standard_error(values: Sequence[float]) -> float:
    """Return the standard error of the mean of two or more values."""
    mean, count = fmean(values), len(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(count * (count - 1))


def estimate_outcome_mean(outcomes: Sequence[float]) -> Estimate:
    """Return the mean of per-example outcomes.

    Binary outcomes get Wilson's interval, which has a width even when all agree. Others get
    Student's.
    """
    if not are_binary(outcomes):
        return estimate_mean(outcomes)
    fraction, prior_weight = fmean(outcomes), _Z**2 / len(outcomes)
    width = math.sqrt(prior_weight * (fraction * (1 - fraction) + prior_weight / 4))
    center = fraction + prior_weight / 2
    low, high = ((center + sign * width) / (1 + prior_weight) for sign in (-1, 1))
    return Estimate(fraction, min(max(low, 0), fraction), max(min(high, 1), fraction))


def compute_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the correlation of two tests' outcomes on the same examples."""
    first_mean, second_mean = fmean(first), fmean(second)
    first_deviations = [outcome - first_mean for outcome in first]
    second_deviations = [outcome - second_mean for outcome in second]
    norm = math.hypot(*first_deviations) * math.hypot(*second_deviations)
    product = math.sumprod(first_deviations, second_deviations)
    if product > 0 and are_binary(first) and are_binary(second):
        # Newcombe's correction: a sample with no disagreement does not prove that there is none.
        product = max(product - 0.5, 0)
    return product / norm if 0 < norm < math.inf else 0.0


def estimate_ratio(numerator: Estimate, denominator: Estimate, correlation: float = 0) -> Estimate:
    """Return a ratio with Donner and Zou's MOVER interval. `denominator` must be above 0."""
    value = numerator.value / denominator.value
    low = _compute_lower_ratio_bound(numerator, denominator, correlation)
    inverse_low = _compute_lower_ratio_bound(denominator, numerator, correlation)
    high = 1 / inverse_low if inverse_low else math.inf
    return Estimate(value, min(low, value), max(high, value))


def estimate_difference(first: Estimate, second: Estimate, correlation: float = 0) -> Estimate:
    """Return `first` minus `second`, with the MOVER interval."""

    def combine_errors(first_error: float, second_error: float) -> float:
        covariance = correlation * first_error * second_error
        return math.sqrt(max(first_error**2 + second_error**2 - 2 * covariance, 0))

    value = first.value - second.value
    below = combine_errors(first.value - first.low, second.high - second.value)
    above = combine_errors(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of estimates with a common error, such as scores on the same examples."""
    return Estimate(*map(fmean, zip(*estimates, strict=True)))


def estimate_paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """Return the ratio of two means over the same repeats, by the delta method on its logarithm."""
    numerator_mean, denominator_mean = fmean(numerators), fmean(denominators)
    ratio = Estimate.exact(numerator_mean / denominator_mean)
    if len(numerators) < 2 or not numerator_mean:
        return ratio
    residuals = [
        numerator / numerator_mean - denominator / denominator_mean
        for numerator, denominator in zip(numerators, denominators, strict=True)
    ]
    return ratio.widen_by_factor(math.exp(min(compute_half_width(residuals), 100)))


def are_binary(outcomes: Sequence[float]) -> bool:
    """Return True if every outcome is 0 or 1."""
    return set(outcomes) <= {0, 1}


def _compute_lower_ratio_bound(
    numerator: Estimate, denominator: Estimate, correlation: float
) -> float:
    """Return the R at which numerator − R × denominator is just significantly above 0."""
    if numerator.low <= 0 or denominator.high in (0, math.inf):
        return 0.0
    numerator_error = 1 - numerator.low / numerator.value
    denominator_error = 1 - denominator.value / denominator.high
    # The coefficients of MOVER's quadratic equation, in units of the returned scale.
    quadratic = (1 - denominator_error) ** 2 - denominator_error**2
    half_linear = 1 - denominator_error - correlation * numerator_error * denominator_error
    constant = 1 - numerator_error**2
    root = math.sqrt(max(half_linear**2 - constant * quadratic, 0))
    scale = numerator.value / denominator.high
    return scale * constant / (half_linear + root) if constant else 0.0
