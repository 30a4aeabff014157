"""Truncated binomial distributions, used to compute stopping boundaries."""

import math

import numpy as np
from scipy import special

from .dtypes import Floats

# Boundaries use this fraction of alpha. The remainder covers truncated tails and rounding error.
USABLE_ALPHA_FRACTION = 1 - 1e-6


class TruncatedBinomial:
    """Binomial distributions of up to `max_draws` trials, without tails below `tail_mass`."""

    def __init__(self, max_draws: int, tail_mass: float) -> None:
        self._log_factorials = special.gammaln(np.arange(1.0, max_draws + 2))
        self._tail_exponent = -math.log(tail_mass)

    def compute_support(self, draws: int, p: float) -> tuple[int, int]:
        """Return the half-open range of counts between the tails, by Bernstein's inequality."""
        mean, exponent = draws * p, self._tail_exponent
        half_width = math.sqrt(2 * mean * (1 - p) * exponent) + 2 * exponent / 3
        return max(math.floor(mean - half_width), 0), min(math.ceil(mean + half_width), draws) + 1

    def compute_pmf(self, draws: int, p: float, start: int, stop: int) -> Floats:
        """Return the probability of each count in `range(start, stop)`."""
        logs = self._log_factorials
        log_coefficients = (
            logs[draws] - logs[start:stop] - logs[draws - stop + 1 : draws - start + 1][::-1]
        )
        log_odds = math.log(p / (1 - p))
        log_pmf = log_coefficients + np.arange(start, stop) * log_odds + draws * math.log1p(-p)
        return np.asarray(np.exp(log_pmf))
