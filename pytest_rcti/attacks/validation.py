"""Validation of the threat model, and of the data against it."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import torch

from ..certify.validation import validate_positive
from .threat import Bounds, compute_diameter


def validate_norm(norm: object) -> float:
    """Return `norm` as math.inf or 2, or raise ValueError."""
    if norm in ("inf", math.inf):
        return math.inf
    if norm in ("2", 2):
        return 2
    raise ValueError(f'norm must be "inf" or 2, got {norm!r}')


def validate_bounds(bounds: Any) -> Bounds:
    """Return `bounds` as two finite floats in increasing order, or raise ValueError."""
    if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise ValueError(f"bounds must be two finite numbers (low, high), got {bounds!r}")
    return float(bounds[0]), float(bounds[1])


def validate_seed(seed: object) -> int:
    """Return `seed` as an int that every generator accepts, or raise ValueError."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}")
    return int(seed)


def name_epsilons(epsilon: Any, norm: float) -> dict[str, float]:
    """Return one epsilon or several by score name, largest first, or raise ValueError."""
    values = epsilon.tolist() if hasattr(epsilon, "tolist") else epsilon
    values = [values] if np.isscalar(values) else values
    epsilons = sorted({validate_positive("epsilon", value) for value in values}, reverse=True)
    named_epsilons = {f"l{norm}-{value:g}": value for value in epsilons}
    if not epsilons or len(named_epsilons) < len(epsilons):
        raise ValueError(
            f"epsilon must be one or more numbers that differ within 6 digits, got {epsilon!r}"
        )
    return named_epsilons


def validate_epsilon_scale(epsilon: float, norm: float, bounds: Bounds, element_count: int) -> None:
    """Raise ValueError if a perturbation of size `epsilon` reaches every input within `bounds`."""
    diameter = compute_diameter(norm, bounds, element_count)
    if epsilon >= diameter:
        raise ValueError(
            f"epsilon must be below {diameter:g}, the largest l{norm} distance within "
            f"bounds={bounds}, got {epsilon:g}; it is in the images' units, so for {epsilon:g} "
            f"levels of an 8-bit pixel pass epsilon={epsilon:g}/255"
        )


def validate_image_range(images: torch.Tensor, bounds: Bounds) -> None:
    """Raise ValueError if `images` has a value outside `bounds`."""
    # The comparison rounds `bounds` to the images' dtype.
    if ((images < bounds[0]) | (images > bounds[1])).any():
        raise ValueError(
            f"images must be within bounds={bounds}, got values from {float(images.min()):g} to "
            f"{float(images.max()):g}; if they are normalized, move the normalization into the "
            "model, as in nn.Sequential(Normalize(mean, std), net), and otherwise set bounds"
        )


def validate_label_range(labels: torch.Tensor, class_count: int) -> None:
    """Raise ValueError unless each label is the index of one of the model's outputs."""
    low, high = torch.stack(labels.aminmax()).tolist()
    if low < 0 or high >= class_count:
        raise ValueError(
            f"labels must be from 0 to {class_count - 1} for a model with {class_count} outputs, "
            f"got {low} to {high}"
        )
