"""FAST_DP_PREDICT (Anand 2021, Algorithm 1): few draws, plus one repeat if a class is rare."""

import os
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy import special

from .bounds import compute_hoeffding, compute_hoeffding_width
from .dtypes import Counts, Floats
from .images import Images
from .pixeldp import compute_dp_certificates
from .prediction import Prediction
from .runner import RunOptions, run_prediction
from .smoothed import Smoothed
from .stopping_rule import RadiusConverter, StoppingRule, VoteCounts
from .validation import validate_count, validate_probability

# The normal approximation conventionally requires this many votes for and against a class.
_MIN_VOTES = 5


@dataclass(frozen=True)
class FastPrediction(Prediction):
    """A `Prediction` with repeat statistics.

    Attributes:
        repeat_draws: For each image, the number of draws after the initial ones.
    """

    repeat_draws: torch.Tensor

    @property
    def repeat_rate(self) -> float:
        """The fraction of images that needed a repeat."""
        return int(self.repeat_draws.count_nonzero()) / max(len(self.repeat_draws), 1)

    @property
    def mean_repeat(self) -> float:
        """The mean of `repeat_draws` over the images that needed a repeat."""
        return int(self.repeat_draws.sum()) / max(int(self.repeat_draws.count_nonzero()), 1)

    @property
    def max_repeat(self) -> int:
        """The maximum of `repeat_draws`."""
        return int(self.repeat_draws.max()) if len(self.repeat_draws) else 0


torch.serialization.add_safe_globals([FastPrediction])


def fast_dp_predict(
    model: Smoothed,
    images: Images,
    *,
    draws: int = 30,
    threshold: float = 0.01,
    alpha: float = 0.05,
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> FastPrediction:
    """Certify each image from few votes, with additional draws if a class has fewer than five.

    Args:
        model: A model with Gaussian or Laplace noise.
        images: A tensor, a NumPy array, or an iterable of batches such as a DataLoader.
        draws: The initial number of votes.
        threshold: A vote frequency must exceed this value to cause additional draws.
        alpha: The maximum probability of a false certificate, for each image.
        generator: The noise source, on the model's device. Defaults to torch's global generator.
        batch_size: The maximum number of draws in one forward pass. Defaults by device and size.
        progress: Whether a run longer than five seconds shows a progress bar.
        checkpoint: A file to which the run is saved after each round, and from which it resumes.

    Returns:
        One entry per image, with repeat statistics.

    Raises:
        TypeError: If `model` or `images` has an unsupported type.
        ValueError: If an argument is out of range, the model or images cannot be certified, or
            `checkpoint` belongs to another run.
        OSError: If `checkpoint` cannot be written, or another run has it open.
    """
    draws = validate_count("draws", draws)
    alpha = validate_probability("alpha", alpha)
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold must be at least 0 and below 1, got {threshold!r}")
    rare_counts = [
        votes for votes in range(1, min(_MIN_VOTES, draws + 1)) if votes / draws > threshold
    ]
    total_by_votes = np.full(_MIN_VOTES + 1, draws, np.int64)
    total_by_votes[rare_counts] = [-(-_MIN_VOTES * draws // votes) for votes in rare_counts]

    def count_next_draws(counts: VoteCounts) -> Counts:
        votes = np.hstack([counts.scores, counts.draws[:, None] - counts.scores])
        total = total_by_votes[np.minimum(votes, _MIN_VOTES).astype(np.int64)].max(axis=1)
        return np.asarray(np.where(counts.draws == draws, total - draws, 0))

    def build_rule(converter: RadiusConverter) -> StoppingRule:
        def compute_certificates(counts: VoteCounts) -> tuple[Counts, Floats]:
            totals = frozenset(total_by_votes.tolist())
            level = compute_adjusted_alpha(totals, counts.scores.shape[1], alpha)
            return compute_dp_certificates(model.noise, converter, compute_hoeffding, level, counts)

        return StoppingRule(draws, count_next_draws, compute_certificates)

    settings = {
        "predictor": "fast_dp_predict",
        "draws": draws,
        "threshold": float(threshold),
        "alpha": alpha,
    }
    options = RunOptions(generator, batch_size, progress, checkpoint)
    result = run_prediction(model, images, build_rule, settings, options)
    return FastPrediction(**vars(result), repeat_draws=result.draws - draws)


@lru_cache
def compute_adjusted_alpha(totals: frozenset[int], class_count: int, alpha: float) -> float:
    """Return the level at which Hoeffding's bounds keep `alpha` for a data-dependent draw count.

    The result is `alpha` itself if the bounds are conservative enough to cover all `totals`
    simultaneously, as they are at the default settings. See docs/proofs.md.
    """
    event_count = class_count + 2 if class_count > 2 else 2

    def compute_union_bound(level: float) -> float:
        bound_alpha = level / (2 * class_count)
        return event_count * sum(_compute_max_error(draws, bound_alpha) for draws in totals)

    level = alpha
    while compute_union_bound(level) > alpha:
        level *= 0.9
    return level


def _compute_max_error(draws: int, alpha: float) -> float:
    """Return the exact worst-case probability that Hoeffding's lower bound is too high."""
    votes = np.arange(1, draws + 1)
    lower = np.maximum(votes / draws - compute_hoeffding_width(draws, alpha), 0)
    return float(special.betainc(votes, draws - votes + 1, lower).max())
