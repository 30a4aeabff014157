"""Confidence bounds on each class's expected score, from a fixed number of draws."""

from collections.abc import Callable

import numpy as np
from scipy import special

from .dtypes import Floats

type Interval = tuple[Floats, Floats]
# (sums, sums of squares, draws, error probability of each one-sided bound) -> (lower, upper)
type BoundFunction = Callable[[Floats, Floats, Floats, float], Interval]


def compute_hoeffding_width(draws: Floats | int, alpha: float) -> Floats:
    """Return the distance from the sample mean to Hoeffding's one-sided bound."""
    return np.asarray(np.sqrt(np.log(1 / alpha) / (2 * draws)))


def compute_hoeffding(sums: Floats, squares: Floats, draws: Floats, alpha: float) -> Interval:
    """Return Hoeffding's bounds."""
    return _clip_interval(sums / draws, compute_hoeffding_width(draws, alpha))


def compute_bernstein(sums: Floats, squares: Floats, draws: Floats, alpha: float) -> Interval:
    """Return Maurer and Pontil's empirical Bernstein bounds."""
    variance = np.maximum(squares - sums**2 / draws, 0) / (draws - 1)
    log_term = np.log(2 / alpha)
    half_width = np.sqrt(2 * variance * log_term / draws) + 7 * log_term / (3 * (draws - 1))
    return _clip_interval(sums / draws, half_width)


def compute_clopper_pearson(
    votes: Floats, squares: Floats, draws: Floats, alpha: float
) -> Interval:
    """Return the exact binomial bounds."""
    lower = compute_clopper_pearson_lower(votes, draws, alpha)
    return lower, 1 - compute_clopper_pearson_lower(draws - votes, draws, alpha)


def compute_clopper_pearson_lower(votes: Floats, draws: Floats | int, alpha: float) -> Floats:
    """Return the exact binomial lower bound."""
    quantile = special.betaincinv(np.maximum(votes, 1), draws - votes + 1, alpha)
    return np.asarray(np.where(votes > 0, quantile, 0))


def _clip_interval(mean: Floats, half_width: Floats) -> Interval:
    return np.maximum(mean - half_width, 0), np.minimum(mean + half_width, 1)


BOUND_FUNCTIONS: dict[str, BoundFunction] = {
    "hoeffding": compute_hoeffding,
    "bernstein": compute_bernstein,
    "clopper-pearson": compute_clopper_pearson,
}
