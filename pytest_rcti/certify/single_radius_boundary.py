"""The stopping boundary that proves a class probability above p0, at any stopping time.

docs/proofs.md shows that the probability of a false certificate is at most f(p0) + f(1 - p0),
where f(p) is the probability that a class of probability p ever reaches the boundary. This module
computes that sum exactly and keeps it at most alpha.
"""

import math
from functools import lru_cache

import numpy as np

from .binomials import USABLE_ALPHA_FRACTION, TruncatedBinomial
from .dtypes import Counts, Floats

# Paths with a probability below this fraction of alpha are truncated.
_TAIL_FRACTION = 1e-15
# If opposing votes are very rare, the stride is the draw count with this many of them on average.
_OPPOSING_VOTES_PER_STRIDE = 0.001


def compute_min_draws(p0: float, alpha: float) -> int:
    """Return the number of unanimous votes that proves a class probability above `p0`."""
    draws = max(1, math.floor(math.log(alpha) / math.log(p0)))
    while p0**draws + (1 - p0) ** draws > alpha * USABLE_ALPHA_FRACTION:
        draws += 1
    return draws


@lru_cache(maxsize=64)
def compute_boundary(p0: float, alpha: float, max_draws: int) -> Counts:
    """Return an array whose entry m is the draw count that certifies with m opposing votes."""

    def compute_opposing_pmf(draws: int) -> Floats:
        binomial = TruncatedBinomial(draws, _TAIL_FRACTION * alpha)
        return binomial.compute_pmf(draws, 1 - p0, 0, binomial.compute_support(draws, 1 - p0)[1])

    min_draws = compute_min_draws(p0, alpha)
    odds = (1 - p0) / p0
    boundary_draws: list[int] = []
    spent_alpha = 0.0
    # For an uncertified class of probability p0: the probability of each opposing vote count,
    # starting at len(boundary_draws).
    pending_pmf = compute_opposing_pmf(min_draws)
    stride = max(int(_OPPOSING_VOTES_PER_STRIDE / (1 - p0)), 1)
    stride_pmf = compute_opposing_pmf(stride)
    for draws in range(min_draws, max_draws + 1, stride):
        vote_margin = draws - 2 * len(boundary_draws)
        if _is_worst_case_at_p0(draws, vote_margin, p0):
            # The likelihood ratio of these paths under probability 1 - p0 is odds**vote_margin.
            error_probability = pending_pmf[0] * (1 + odds**vote_margin)
            fraction = _compute_spending_fraction(draws, min_draws, max_draws)
            if spent_alpha + error_probability <= alpha * USABLE_ALPHA_FRACTION * fraction:
                spent_alpha += error_probability
                boundary_draws.append(draws)
                pending_pmf = pending_pmf[1:]
        pending_pmf = np.convolve(pending_pmf, stride_pmf)
        while len(pending_pmf) > 1 and pending_pmf[-1] < _TAIL_FRACTION * alpha:
            pending_pmf = pending_pmf[:-1]
    boundary = np.array(boundary_draws, np.int64)
    boundary.flags.writeable = False
    return boundary


def _is_worst_case_at_p0(draws: int, vote_margin: int, p0: float) -> bool:
    """Return True if this outcome's probability does not rise as p moves from `p0` to 1/2."""
    bias = 2 * p0 - 1
    return vote_margin == draws or (
        vote_margin > 0 and vote_margin * math.tanh(vote_margin * math.atanh(bias)) >= draws * bias
    )


def _compute_spending_fraction(draws: int, min_draws: int, max_draws: int) -> float:
    """Allocate half of alpha at `min_draws`, and the remainder uniformly in log(draws)."""
    if max_draws <= min_draws:
        return 1.0
    return (1 + max(math.log(draws / min_draws), 0) / math.log(max_draws / min_draws)) / 2
