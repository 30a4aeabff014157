"""CERTIFY (Cohen et al. 2019): select a class from few draws, then bound its probability."""

import os

import numpy as np
import torch
from scipy import special

from .bounds import compute_clopper_pearson_lower
from .dtypes import Counts, Floats
from .images import Images
from .prediction import Prediction
from .runner import RunOptions, run_prediction
from .smoothed import Smoothed, get_gaussian_sigma
from .stopping_rule import RadiusConverter, StoppingRule, VoteCounts
from .validation import validate_count, validate_probability


def cohen_predict(
    model: Smoothed,
    images: Images,
    *,
    draws: int = 100_000,
    selection_draws: int = 100,
    alpha: float = 0.001,
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Prediction:
    """Certify each image at the largest radius that a fixed number of votes proves.

    Args:
        model: A model with Gaussian noise.
        images: A tensor, a NumPy array, or an iterable of batches such as a DataLoader.
        draws: The number of votes that bound the selected class's probability.
        selection_draws: The number of separate votes that select the class.
        alpha: The maximum probability of a false certificate, for each image.
        generator: The noise source, on the model's device. Defaults to torch's global generator.
        batch_size: The maximum number of draws in one forward pass. Defaults by device and size.
        progress: Whether a run longer than five seconds shows a progress bar.
        checkpoint: A file to which the run is saved after each round, and from which it resumes.

    Returns:
        One entry per image. Where CERTIFY abstains, the radius is 0 and the label is the class
        with the most votes.

    Raises:
        TypeError: If `model` or `images` has an unsupported type.
        ValueError: If an argument is out of range, the model or images cannot be certified, or
            `checkpoint` belongs to another run.
        OSError: If `checkpoint` cannot be written, or another run has it open.
    """
    sigma = get_gaussian_sigma(model, "cohen_predict")
    draws = validate_count("draws", draws)
    selection_draws = validate_count("selection_draws", selection_draws)
    alpha = validate_probability("alpha", alpha)

    def count_next_draws(counts: VoteCounts) -> Counts:
        return selection_draws + draws - counts.draws

    def build_rule(converter: RadiusConverter) -> StoppingRule:
        def compute_certificates(counts: VoteCounts) -> tuple[Counts, Floats]:
            selected = counts.initial_scores.argmax(axis=1)
            votes = (counts.scores - counts.initial_scores)[np.arange(len(selected)), selected]
            lower = compute_clopper_pearson_lower(votes, draws, alpha)
            radius = converter.to_input_space(sigma * special.ndtri(lower))
            return np.where(radius > 0, selected, counts.scores.argmax(axis=1)), radius

        return StoppingRule(selection_draws, count_next_draws, compute_certificates)

    settings = {
        "predictor": "cohen_predict",
        "draws": draws,
        "selection_draws": selection_draws,
        "alpha": alpha,
    }
    options = RunOptions(generator, batch_size, progress, checkpoint)
    return run_prediction(model, images, build_rule, settings, options)
