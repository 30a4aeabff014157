"""The interface that distinguishes predictors: when to stop sampling, and what to certify."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .dtypes import Counts, Floats


@dataclass(frozen=True)
class VoteCounts:
    """Sums over the draws of several images. A score is a vote or a softmax output."""

    draws: Counts
    # Shape: (image, [scores, squared scores, logits], class). Softmax scores append the votes.
    totals: Floats
    initial_scores: Floats  # The scores of the rule's initial draws only.

    @property
    def scores(self) -> Floats:
        return self.totals[:, 0]

    @property
    def squares(self) -> Floats:
        return self.totals[:, 1]

    @property
    def logits(self) -> Floats:
        return self.totals[:, 2]

    @property
    def votes(self) -> Floats:
        return self.totals[:, 3] if self.totals.shape[1] > 3 else self.scores

    @property
    def opposing_votes(self) -> Counts:
        """The number of votes for classes other than the top class."""
        return np.asarray(self.draws - self.scores.max(axis=1).astype(np.int64))

    def __getitem__(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.draws[mask], self.totals[mask], self.initial_scores[mask])


@dataclass(frozen=True)
class StoppingRule:
    """A predictor's sampling schedule and its certificates."""

    initial_draws: int
    count_next_draws: Callable[[VoteCounts], Counts]  # Returns 0 for a finished image.
    compute_certificates: Callable[[VoteCounts], tuple[Counts, Floats]]  # Labels and radii.
    uses_softmax: bool = False


@dataclass(frozen=True)
class RadiusConverter:
    """Converts radii conservatively between input space and feature space."""

    sensitivity: float
    rounding_tolerance: float

    def to_feature_space(self, radius: float) -> float:
        return radius * self.sensitivity + self.rounding_tolerance

    def to_input_space(self, radii: Floats) -> Floats:
        return np.maximum(radii - self.rounding_tolerance, 0) / self.sensitivity
