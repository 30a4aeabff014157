"""Sequential certification of one radius or a list of radii, with early stopping."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import special

from .dtypes import Counts, Floats
from .images import Images
from .multi_radius_boundaries import StoppingBoundary, compute_stopping_boundaries
from .prediction import Prediction
from .runner import RunOptions, run_prediction
from .single_radius_boundary import compute_boundary, compute_min_draws
from .smoothed import Smoothed, get_gaussian_sigma
from .stopping_rule import RadiusConverter, StoppingRule, VoteCounts
from .validation import MAX_DRAWS, validate_count, validate_probability, validate_radii

# One radius with alpha above this value is a quick check. Other requests match CERTIFY's accuracy.
_QUICK_CHECK_MIN_ALPHA = 0.01
# The default max_draws is at least this multiple of the draws that a unanimous image needs.
_MAX_DRAWS_MULTIPLIER = 5
# Early stopping uses part of alpha, so matching CERTIFY's 100,000 draws requires a higher limit.
_DEFAULT_MAX_DRAWS = 200_000
# Up to this max_draws, one radius needs fewer draws with a point for every opposing vote count.
_DENSE_BOUNDARY_MAX_DRAWS = 20_000
# Continuing to max_draws requires this success probability, and to fewer draws proportionally less.
# With this value, images with uniformly distributed margins are certified as often as by CERTIFY.
_MIN_SUCCESS_PROBABILITY = 0.75
# This many draws suffice to abandon most images long before a large radius' first boundary point.
_MAX_INITIAL_DRAWS = 100
# If the next boundary point is too expensive, the draw count may grow by this factor instead.
# Otherwise one early opposing vote would stop an image below its true radius.
_FALLBACK_GROWTH_FACTOR = 4


def sequential_predict(
    model: Smoothed,
    images: Images,
    *,
    radius: float | Iterable[float],
    alpha: float = 0.05,
    max_draws: int | None = None,
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Prediction:
    """Certify each image at the largest listed radius that its votes prove, with early stopping.

    Args:
        model: A model with Gaussian noise.
        images: A tensor, a NumPy array, or an iterable of batches such as a DataLoader.
        radius: One radius, or up to 100, in the units of `images`.
        alpha: The maximum probability of a false certificate, for each image. It covers early
            stopping, class selection and all listed radii together.
        max_draws: The maximum number of draws for one image. Defaults by `radius` and `alpha`.
        generator: The noise source, on the model's device. Defaults to torch's global generator.
        batch_size: The maximum number of draws in one forward pass. Defaults by device and size.
        progress: Whether a run longer than five seconds shows a progress bar.
        checkpoint: A file to which the run is saved after each round, and from which it resumes.

    Returns:
        One entry per image. An uncertified image has radius 0 and the class with the highest
        mean logit.

    Raises:
        TypeError: If `model` or `images` has an unsupported type.
        ValueError: If an argument is out of range, `max_draws` cannot certify the largest radius,
            the model or images cannot be certified, or `checkpoint` belongs to another run.
        OSError: If `checkpoint` cannot be written, or another run has it open.
    """
    sigma = get_gaussian_sigma(model, "sequential_predict")
    radii = validate_radii(radius)
    alpha = validate_probability("alpha", alpha)
    if max_draws is not None:
        max_draws = validate_count("max_draws", max_draws)
    build_rule = partial(build_sequential_rule, radii, sigma, alpha, max_draws)
    settings = {
        "predictor": "sequential_predict",
        "radius": radii,
        "alpha": alpha,
        "max_draws": max_draws,
    }
    options = RunOptions(generator, batch_size, progress, checkpoint)
    return replace(run_prediction(model, images, build_rule, settings, options), listed_radii=radii)


def build_sequential_rule(
    radii: Sequence[float],
    sigma: float,
    alpha: float,
    max_draws: int | None,
    converter: RadiusConverter,
) -> StoppingRule:
    """Build the stopping rule for the increasing `radii`."""
    # A class with a probability above the threshold is robust at the radius (Cohen et al. 2019).
    thresholds = tuple(
        float(special.ndtr(converter.to_feature_space(radius) / sigma)) for radius in radii
    )
    limit = max_draws or MAX_DRAWS
    unreachable_error = ValueError(
        f"{limit:,} draws cannot certify radius {radii[-1]:g} at alpha={alpha:g}, with sigma="
        f"{sigma:g} and sensitivity {converter.sensitivity:.3g}; lower the radius"
        + (", or raise max_draws" if max_draws else "")
    )
    if (
        thresholds[-1] ** limit > alpha
        or (min_draws := compute_min_draws(thresholds[-1], alpha)) > limit
    ):
        raise unreachable_error
    is_quick_check = len(radii) == 1 and alpha > _QUICK_CHECK_MIN_ALPHA and max_draws is None
    max_draws = max_draws or min(
        max(_MAX_DRAWS_MULTIPLIER * min_draws, 0 if is_quick_check else _DEFAULT_MAX_DRAWS), limit
    )
    boundaries: Sequence[StoppingBoundary]
    is_dense = is_quick_check or (len(radii) == 1 and max_draws <= _DENSE_BOUNDARY_MAX_DRAWS)
    if is_dense:
        draws = compute_boundary(thresholds[0], alpha, max_draws)
        boundaries = [StoppingBoundary(draws, np.arange(len(draws)))]
        # A higher max_draws lowers the success probability that justifies further draws.
        min_probability = min_draws / (2 * max_draws)
        count_next_draws = partial(_count_single_radius_draws, boundaries[0], min_probability)
    else:
        boundaries = compute_stopping_boundaries(thresholds, alpha, max_draws)
        count_next_draws = partial(_count_multi_radius_draws, boundaries, max_draws)
    if not all(len(boundary.draws) for boundary in boundaries):
        raise unreachable_error
    initial_draws = int(boundaries[0].draws[0])
    return StoppingRule(
        initial_draws if is_dense else min(initial_draws, _MAX_INITIAL_DRAWS),
        count_next_draws,
        partial(_compute_certificates, boundaries, radii),
    )


# Stopping for futility cannot make a certificate false, so the next two functions are heuristics.


def _count_single_radius_draws(
    boundary: StoppingBoundary, min_probability: float, counts: VoteCounts
) -> Counts:
    """Return the draws up to the first point that could certify the top class, or 0 to stop."""
    draws, opposing = counts.draws, counts.opposing_votes
    # The posterior probability that opposing votes are rare enough to pass the last point.
    max_fraction = _compute_max_opposing_fraction(boundary, draws, opposing)
    probability = special.betainc(opposing + 1, draws - opposing + 1, max_fraction)
    return np.where(probability > min_probability, boundary.get_target_draws(opposing) - draws, 0)


def _count_multi_radius_draws(
    boundaries: Sequence[StoppingBoundary], max_draws: int, counts: VoteCounts
) -> Counts:
    """Return the draws towards the next radius' first reachable point, or 0 to stop."""
    next_draws = np.zeros_like(counts.draws)
    opposing_votes, passed_count = counts.opposing_votes, _count_passed(boundaries, counts)
    for radius_index in np.unique(passed_count[passed_count < len(boundaries)]).tolist():
        boundary, mask = boundaries[radius_index], passed_count == radius_index
        draws, opposing = counts.draws[mask], opposing_votes[mask]
        # The probability of passing the last point. Down-weighting the observed votes widens the
        # posterior by the variance of the remaining draws.
        remaining_draws = np.maximum(boundary.draws[-1] - draws, 1)
        weight = remaining_draws / (remaining_draws + draws)
        probability = special.betainc(
            weight * opposing + 0.5,
            weight * (draws - opposing) + 0.5,
            _compute_max_opposing_fraction(boundary, draws, opposing),
        )
        draw_budget = max_draws * probability / _MIN_SUCCESS_PROBABILITY
        targets = [boundary.get_target_draws(opposing), _FALLBACK_GROWTH_FACTOR * draws]
        is_within_budget = [target < draw_budget for target in targets]
        next_draws[mask] = np.select(is_within_budget, targets, draws) - draws
    return next_draws


def _compute_max_opposing_fraction(
    boundary: StoppingBoundary, draws: Counts, opposing_votes: Counts
) -> Floats:
    """Return the fraction of remaining votes that may oppose a class that passes the last point."""
    allowed_votes = boundary.max_opposing_votes[-1] + 0.5 - opposing_votes
    return np.asarray(np.clip(allowed_votes / np.maximum(boundary.draws[-1] - draws, 1), 0, 1))


def _count_passed(boundaries: Sequence[StoppingBoundary], counts: VoteCounts) -> Counts:
    """Return how many consecutive boundaries the top class passes, starting at the first."""
    opposing_votes = counts.opposing_votes
    passed = [boundary.is_passed(counts.draws, opposing_votes) for boundary in boundaries]
    return np.asarray(np.logical_and.accumulate(passed).sum(axis=0))


def _compute_certificates(
    boundaries: Sequence[StoppingBoundary], radii: Sequence[float], counts: VoteCounts
) -> tuple[Counts, Floats]:
    passed_count = _count_passed(boundaries, counts)
    label = np.where(passed_count > 0, counts.scores.argmax(axis=1), counts.logits.argmax(axis=1))
    return label, np.array([0.0, *radii])[passed_count]
