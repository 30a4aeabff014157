"""Projected gradient ascent with a cosine step size, which drops each row at its first success."""

import math
from dataclasses import dataclass

import torch

from .classifier import Classifier
from .losses import compute_logit_scales, compute_relative_logits
from .threat import Region

# The first step, as a multiple of epsilon, crosses the whole ball.
_STEP_SIZE = 2.0

_APPROACH_STEP_COUNT = 8
# Averages a randomized model's noise over the steps. It weakens attacks on other models.
_NOISE_MOMENTUM = 0.8
# A smaller margin, as a fraction of the logits' spread, could change sign in another batch.
_MIN_SUCCESS_MARGIN = 1e-4


@dataclass(frozen=True)
class Candidates:
    """The result of an attack, with one row per run.

    Attributes:
        points: The input with the largest margin.
        margins: Its margin.
        target_margins: The largest margin that the run's target class reached.
        has_gradient: Whether any step had a nonzero gradient.
    """

    points: torch.Tensor
    margins: torch.Tensor
    target_margins: torch.Tensor
    has_gradient: torch.Tensor


def find_successes(logits: torch.Tensor, margins: torch.Tensor) -> torch.Tensor:
    """Return whether each margin is positive by more than rounding error."""
    return margins > _MIN_SUCCESS_MARGIN * compute_logit_scales(logits)


def approach_region(
    classifier: Classifier,
    region: Region,
    labels: torch.Tensor,
    targets: torch.Tensor,
    generator: torch.Generator,
) -> torch.Tensor:
    """Return a starting point in `region`, from an ascent in balls that shrink towards it.

    A model that thresholds its inputs, as l-infinity training on MNIST produces, has no gradient
    for most pixels near the image. The gradients of distant points include those pixels.
    """
    first_radius = max(region.diameter / 2, 2 * region.epsilon)
    points = region.resize(first_radius).sample_points(generator)
    for remaining in reversed(range(_APPROACH_STEP_COUNT)):
        factor = (first_radius / region.epsilon) ** (remaining / _APPROACH_STEP_COUNT)
        _, gradients = classifier.compute_gradients(points, labels, targets)
        ball = region.resize(factor * region.epsilon) if remaining else region
        points = ball.take_step(points, gradients, _STEP_SIZE)
    return points


def run_pgd(
    classifier: Classifier,
    region: Region,
    points: torch.Tensor,
    labels: torch.Tensor,
    targets: torch.Tensor,
    step_count: int,
) -> Candidates:
    """Maximize each row's objective within `region`, starting from `points`."""
    margins = points.new_full((len(points),), -torch.inf)
    best = Candidates(
        points.clone(), margins, margins.clone(), torch.zeros_like(margins, dtype=torch.bool)
    )
    rows = torch.arange(len(points), device=points.device)
    lacks_gradient, momentum = True, points.new_zeros(())
    for step in range(step_count):
        logits, gradients = classifier.compute_gradients(points, labels, targets)
        if lacks_gradient:
            best.has_gradient[rows] |= gradients.flatten(1).any(dim=1)
            lacks_gradient = not best.has_gradient[rows].all()
        if classifier.is_randomized:
            # Only the last point is recorded: the largest margin of all steps would select a draw.
            gradients = momentum = gradients.add_(momentum, alpha=_NOISE_MOMENTUM)
        else:
            is_success = _update_candidates(best, rows, points, logits, labels, targets)
            (remaining,) = (~is_success).nonzero(as_tuple=True)
            if not len(remaining):
                return best
            if len(remaining) < len(rows):
                region = region.select_rows(remaining)
                rows, points, labels, targets, gradients = (
                    values.index_select(0, remaining)
                    for values in (rows, points, labels, targets, gradients)
                )
        size = _STEP_SIZE * (1 + math.cos(math.pi * step / step_count)) / 2
        points = region.take_step(points, gradients, size)
    logits = classifier.estimate_logits(points)
    _update_candidates(best, rows, points, logits, labels, targets)
    return best


def _update_candidates(
    best: Candidates,
    rows: torch.Tensor,
    points: torch.Tensor,
    logits: torch.Tensor,
    labels: torch.Tensor,
    targets: torch.Tensor,
) -> torch.Tensor:
    """Record the points that improve on `best`, and return whether each is a success."""
    relative = compute_relative_logits(logits, labels).to(points.dtype)
    margins = relative.amax(dim=1)
    target_margins = relative.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    best.target_margins[rows] = best.target_margins[rows].fmax(target_margins)
    (improved,) = (margins > best.margins[rows]).nonzero(as_tuple=True)
    best.margins[rows[improved]] = margins[improved]
    best.points.index_copy_(0, rows[improved], points.index_select(0, improved))
    return find_successes(logits, margins)
