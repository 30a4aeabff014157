"""PixelDP: a certified radius from confidence bounds over a fixed number of noise samples."""

import os
from functools import partial

import numpy as np
import torch

from .bounds import BOUND_FUNCTIONS, BoundFunction
from .dtypes import Counts, Floats
from .images import Images
from .noise import Noise
from .prediction import Prediction
from .runner import RunOptions, run_prediction
from .smoothed import Smoothed
from .stopping_rule import RadiusConverter, StoppingRule, VoteCounts
from .validation import validate_count, validate_probability


def pixeldp_predict(
    model: Smoothed,
    images: Images,
    *,
    draws: int = 300,
    bound: str = "hoeffding",
    alpha: float = 0.05,
    scores: str = "votes",
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Prediction:
    """Certify the class with the highest expected score, by differential privacy.

    Args:
        model: A model with Gaussian or Laplace noise.
        images: A tensor, a NumPy array, or an iterable of batches such as a DataLoader.
        draws: The number of noisy forward passes for each image.
        bound: "hoeffding", "bernstein" or "clopper-pearson". The last requires votes.
        alpha: The maximum probability of a false certificate, for each image.
        scores: What is averaged: "votes" (the one-hot top class) or "softmax" (probabilities).
        generator: The noise source, on the model's device. Defaults to torch's global generator.
        batch_size: The maximum number of draws in one forward pass. Defaults by device and size.
        progress: Whether a run longer than five seconds shows a progress bar.
        checkpoint: A file to which the run is saved after each round, and from which it resumes.

    Returns:
        One entry per image, with the largest radius that the bounds prove.

    Raises:
        TypeError: If `model` or `images` has an unsupported type.
        ValueError: If an argument is out of range, the model or images cannot be certified, or
            `checkpoint` belongs to another run.
        OSError: If `checkpoint` cannot be written, or another run has it open.
    """
    if bound not in BOUND_FUNCTIONS:
        raise ValueError(f"bound must be one of {', '.join(BOUND_FUNCTIONS)}, got {bound!r}")
    if scores not in ("votes", "softmax"):
        raise ValueError(f"scores must be 'votes' or 'softmax', got {scores!r}")
    if (bound, scores) == ("clopper-pearson", "softmax"):
        raise ValueError(
            "bound='clopper-pearson' is valid for votes only, got scores='softmax'; "
            "use scores='votes' or bound='bernstein'"
        )
    draws = validate_count("draws", draws, minimum=2 if bound == "bernstein" else 1)
    alpha = validate_probability("alpha", alpha)

    def build_rule(converter: RadiusConverter) -> StoppingRule:
        return StoppingRule(
            draws,
            lambda counts: np.zeros_like(counts.draws),
            partial(compute_dp_certificates, model.noise, converter, BOUND_FUNCTIONS[bound], alpha),
            uses_softmax=scores == "softmax",
        )

    settings = {
        "predictor": "pixeldp_predict",
        "draws": draws,
        "bound": bound,
        "alpha": alpha,
        "scores": scores,
    }
    options = RunOptions(generator, batch_size, progress, checkpoint)
    return run_prediction(model, images, build_rule, settings, options)


def compute_dp_certificates(
    noise: Noise,
    converter: RadiusConverter,
    compute_bounds: BoundFunction,
    alpha: float,
    counts: VoteCounts,
) -> tuple[Counts, Floats]:
    """Return each image's top class, and its radius in input space."""
    class_count = counts.scores.shape[1]
    draws = counts.draws[:, None].astype(np.float64)
    lower, upper = compute_bounds(counts.scores, counts.squares, draws, alpha / (2 * class_count))
    label = counts.scores.argmax(axis=1)
    top_index = np.arange(len(label)), label
    upper[top_index] = 0
    radius = noise.compute_dp_radius(lower[top_index], upper.max(axis=1))
    return label, converter.to_input_space(radius)
