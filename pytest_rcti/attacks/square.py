"""A gradient-free attack: random search over square patches, after Andriushchenko et al. 2020."""

import math
from contextlib import nullcontext

import torch

from .classifier import Classifier
from .losses import compute_margins
from .pgd import find_successes
from .seeding import draw_seed, seed_global_generators
from .threat import LinfRegion, Region

# The patch's fraction of the image's area decays geometrically between these values.
_FIRST_AREA_FRACTION = 0.3
_LAST_AREA_FRACTION = 0.005
_L2_STEP_SIZE = 0.5


def run_square(
    classifier: Classifier,
    region: Region,
    points: torch.Tensor,
    labels: torch.Tensor,
    query_count: int,
    generator: torch.Generator,
) -> torch.Tensor:
    """Return each row's point of largest margin after `query_count` queries from `points`."""
    noise_seed = draw_seed(generator)

    def query_logits(inputs: torch.Tensor) -> torch.Tensor:
        # Fresh noise would hide a patch's effect, so every query repeats the same draw.
        is_randomized = classifier.is_randomized
        with seed_global_generators(noise_seed, inputs.device) if is_randomized else nullcontext():
            return classifier.compute_logits(inputs)

    points = points.clone()
    margins = compute_margins(query_logits(points), labels)
    is_finished = torch.zeros_like(margins, dtype=torch.bool)
    step_size = 2 if isinstance(region, LinfRegion) else _L2_STEP_SIZE
    decay = _LAST_AREA_FRACTION / _FIRST_AREA_FRACTION
    for query in range(query_count):
        area_fraction = _FIRST_AREA_FRACTION * decay ** (query / query_count)
        patches = sample_patches(points, area_fraction, generator)
        proposals = region.take_step(points, patches, step_size)
        logits = query_logits(proposals)
        proposed_margins = compute_margins(logits, labels)
        # Accepting ties lets the search cross the plateaus of a quantized model.
        (accepted,) = ((proposed_margins >= margins) & ~is_finished).nonzero(as_tuple=True)
        points[accepted], margins[accepted] = proposals[accepted], proposed_margins[accepted]
        if not classifier.is_randomized:
            is_finished |= find_successes(logits, proposed_margins)
    return points


def sample_patches(
    points: torch.Tensor, area_fraction: float, generator: torch.Generator
) -> torch.Tensor:
    """Return zeros with one patch per row, whose value is 1 or -1 in each channel.

    Axis 1 holds the channels, unless it is the only axis of an example.
    """
    options = {"generator": generator, "device": points.device}
    axes = range(min(2, points.ndim - 1), points.ndim)
    sign_shape = [1 if axis in axes else length for axis, length in enumerate(points.shape)]
    patches = (2 * torch.randint(2, sign_shape, **options) - 1).to(points.dtype)  # type: ignore[call-overload]
    for axis in axes:
        length = points.shape[axis]
        side = math.ceil(length * area_fraction ** (1 / len(axes)))
        starts = torch.randint(length - side + 1, (len(points), 1), **options)  # type: ignore[call-overload]
        offsets = torch.arange(length, device=points.device) - starts
        shape = [len(points)] + [length if index == axis else 1 for index in range(1, points.ndim)]
        patches = patches * ((offsets >= 0) & (offsets < side)).view(shape)
    return patches  # type: ignore[no-any-return]
