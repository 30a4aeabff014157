"""Checks that the attacks could use the model's gradients."""

import math

import torch

from .classifier import Classifier
from .errors import GradientMaskingError
from .losses import UNTARGETED
from .search import Search
from .threat import Bounds, create_region

_UNBOUNDED_EXAMPLE_COUNT = 32
_UNBOUNDED_STEP_COUNT = 12
_UNBOUNDED_STEP_SIZE = 0.125
_UNBOUNDED_RUN_COUNT = 5
_MAX_ZERO_GRADIENT_FRACTION = 0.005
_MAX_GRADIENT_FREE_FRACTION = 0.1
# In a small sample, a few successes of the gradient-free attack are no evidence.
_MAX_GRADIENT_FREE_COUNT = 2


def check_unbounded_attack(
    classifier: Classifier,
    images: torch.Tensor,
    labels: torch.Tensor,
    bounds: Bounds,
    generator: torch.Generator,
) -> None:
    """Raise GradientMaskingError unless PGD without an epsilon breaks a sample of `images`."""
    images, labels = images[:_UNBOUNDED_EXAMPLE_COUNT], labels[:_UNBOUNDED_EXAMPLE_COUNT]
    region = create_region(images, math.inf, bounds[1] - bounds[0], bounds)
    points = images
    for _ in range(_UNBOUNDED_RUN_COUNT):
        targets = torch.full_like(labels, UNTARGETED)
        # Only a run's last point counts, because a random start is often an error by chance.
        for _ in range(_UNBOUNDED_STEP_COUNT):
            _, gradients = classifier.compute_gradients(points, labels, targets)
            points = region.take_step(points, gradients, _UNBOUNDED_STEP_SIZE)
        (survivors,) = (classifier.predict_labels(points) == labels).nonzero(as_tuple=True)
        if not len(survivors):
            return
        region, labels = region.select_rows(survivors), labels[survivors]
        points = torch.empty_like(region.images).uniform_(*bounds, generator=generator)
    raise GradientMaskingError(
        f"an unbounded attack left {len(labels)} of {len(images)} examples correct, expected 0, "
        "so the model has misleading gradients or ignores its input"
    )


def check_zero_gradients(search: Search) -> None:
    """Raise GradientMaskingError if examples survived only because their gradient was zero."""
    count = int((~search.has_gradient & ~search.is_broken).sum())
    if count > _MAX_ZERO_GRADIENT_FRACTION * len(search.labels):
        raise GradientMaskingError(
            f"at epsilon={search.region.epsilon:g}, the gradient was zero or NaN at every step for "
            f"{count} of {len(search.labels)} examples, expected at most "
            f"{_MAX_ZERO_GRADIENT_FRACTION:.1%}"
        )


def check_gradient_free_successes(search: Search, success_count: int) -> None:
    """Raise GradientMaskingError if the gradient-free attack broke many of PGD's survivors."""
    max_count = max(_MAX_GRADIENT_FREE_COUNT, _MAX_GRADIENT_FREE_FRACTION * len(search.labels))
    if success_count > max_count:
        raise GradientMaskingError(
            f"at epsilon={search.region.epsilon:g}, a gradient-free attack broke {success_count} "
            f"of {len(search.labels)} examples on which the gradient attacks failed, expected at "
            f"most {_MAX_GRADIENT_FREE_FRACTION:.0%}"
        )
