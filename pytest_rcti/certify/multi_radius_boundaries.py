"""Stopping boundaries that certify a list of radii with one shared alpha.

docs/proofs.md derives each boundary's error level. This module computes the error probabilities
exactly.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .binomials import USABLE_ALPHA_FRACTION, TruncatedBinomial
from .dtypes import Counts, Floats

# The ratio between the opposing votes that consecutive boundary points allow.
_GROWTH_FACTOR = 1.15
# At a fraction s of max_draws, a boundary has used at most s to this power of its error level.
_SPENDING_EXPONENT = 0.7
# Tails with a probability below this fraction of alpha are truncated.
_TAIL_FRACTION = 1e-11


@dataclass(frozen=True)
class StoppingBoundary:
    """Point i requires at least `draws[i]` draws and at most `max_opposing_votes[i]` opposing."""

    draws: Counts
    max_opposing_votes: Counts

    def get_target_draws(self, opposing_votes: Counts) -> Counts:
        """Return the draws of the first point that allows `opposing_votes`, or of the last."""
        return self.draws.take(self.max_opposing_votes.searchsorted(opposing_votes), mode="clip")

    def is_passed(self, draws: Counts, opposing_votes: Counts) -> NDArray[np.bool_]:
        """Return whether each pair of counts passes any point."""
        is_reachable = opposing_votes <= self.max_opposing_votes[-1]
        return np.asarray(is_reachable & (draws >= self.get_target_draws(opposing_votes)))


@lru_cache(maxsize=64)
def compute_stopping_boundaries(
    thresholds: tuple[float, ...], alpha: float, max_draws: int
) -> tuple[StoppingBoundary, ...]:
    """Return one boundary per increasing probability threshold, empty if it is unreachable."""
    binomial = TruncatedBinomial(max_draws, _TAIL_FRACTION * alpha)
    level = alpha * USABLE_ALPHA_FRACTION
    tie = _CountDistribution(0.5, binomial)
    boundaries = [
        _build_boundary([_CountDistribution(thresholds[0], binomial), tie], level, max_draws)
    ]
    for previous_threshold, threshold in pairwise(thresholds):
        # The other classes total less than 1 - previous_threshold, and need the first boundary.
        other_class_error = 2 * (1 - previous_threshold) * tie.pass_probability
        distribution = _CountDistribution(threshold, binomial)
        boundaries.append(_build_boundary([distribution], level - other_class_error, max_draws))
    return tuple(boundaries)


class _CountDistribution:
    """The exact distribution of the opposing votes of a class that has passed no point yet."""

    def __init__(self, probability: float, binomial: TruncatedBinomial) -> None:
        self._opposing_probability = 1 - probability
        self._binomial = binomial
        self.draws = 0
        self.pass_probability = 0.0
        self._offset = 0  # The opposing vote count of the first entry of `_pmf`.
        self._pmf: Floats = np.ones(1)
        self._cdf: Floats = np.ones(1)

    def compute_pass_probability(self, draws: int, max_opposing_votes: int) -> float:
        """Return the cumulative pass probability if this point were added."""
        added_draws, max_index = draws - self.draws, max_opposing_votes - self._offset
        start, stop = self._binomial.compute_support(added_draws, self._opposing_probability)
        stop = min(stop, max_index + 1)
        if start >= stop:
            return self.pass_probability
        added_pmf = self._binomial.compute_pmf(added_draws, self._opposing_probability, start, stop)
        cdf = self._cdf.take(np.arange(max_index - start, max_index - stop, -1), mode="clip")
        return self.pass_probability + float(added_pmf @ cdf)

    def add_point(self, draws: int, max_opposing_votes: int) -> None:
        """Advance to `draws`, and remove the paths that pass this point."""
        self.pass_probability = self.compute_pass_probability(draws, max_opposing_votes)
        added_draws, p = draws - self.draws, self._opposing_probability
        start, stop = self._binomial.compute_support(added_draws, p)
        pmf = np.convolve(self._pmf, self._binomial.compute_pmf(added_draws, p, start, stop))
        offset = self._offset + start
        low, high = self._binomial.compute_support(draws, p)
        self.draws, self._offset = draws, max(offset, low, max_opposing_votes + 1)
        pmf = pmf[self._offset - offset : max(high - offset, 0)]
        self._pmf = pmf if len(pmf) else np.zeros(1)
        self._cdf = self._pmf.cumsum()


def _build_boundary(
    distributions: list[_CountDistribution], level: float, max_draws: int
) -> StoppingBoundary:
    """Add points while the sum of the pass probabilities is at most `level`."""

    def is_within_level(draws: int, opposing_votes: int, use_full_level: bool) -> bool:
        fraction = 1 if use_full_level else (draws / max_draws) ** _SPENDING_EXPONENT
        return level * fraction >= sum(
            distribution.compute_pass_probability(draws, opposing_votes)
            for distribution in distributions
        )

    def find_min_draws(opposing_votes: int, use_full_level: bool) -> int:
        """Return a value above `max_draws` if no draw count is within the level."""
        start = max(distributions[0].draws, 2 * opposing_votes) + 1
        return start + bisect_left(
            range(start, max_draws + 1),
            True,
            key=lambda draws: is_within_level(draws, opposing_votes, use_full_level),
        )

    points: list[tuple[int, int]] = []
    opposing_votes, is_last = 0, False
    while not is_last:
        draws = find_min_draws(opposing_votes, use_full_level=False)
        if is_last := draws * math.sqrt(_GROWTH_FACTOR) > max_draws:
            candidates = range(points[-1][1] + 1 if points else 0, (max_draws + 1) // 2)
            valid_count = bisect_left(
                candidates, True, key=lambda votes: not is_within_level(max_draws, votes, True)
            )
            if not valid_count:
                break
            opposing_votes = candidates[valid_count - 1]
            draws = find_min_draws(opposing_votes, use_full_level=True)
        points.append((draws, opposing_votes))
        for distribution in distributions:
            distribution.add_point(draws, opposing_votes)
        opposing_votes = max(opposing_votes + 1, int(opposing_votes * _GROWTH_FACTOR))
    columns = np.array(points, np.int64).reshape(-1, 2).T.copy()
    columns.flags.writeable = False
    return StoppingBoundary(*columns)
