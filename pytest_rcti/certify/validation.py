"""Argument validation for the predictors. Results are Python numbers, never NumPy scalars."""

import math
from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

MAX_DRAWS = 1_000_000
_MAX_RADIUS_COUNT = 100
# SciPy's beta quantiles are inaccurate far below this probability.
_MIN_PROBABILITY = 1e-30


def validate_positive(name: str, value: float) -> float:
    """Return the parameter `name` as a finite float above 0, or raise ValueError."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, got {value!r}")
    return float(value)


def validate_radii(value: Any) -> tuple[float, ...]:
    """Return one radius or several as a sorted tuple without duplicates, or raise ValueError."""
    is_sequence = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    radii = list(islice(value, _MAX_RADIUS_COUNT + 1)) if is_sequence else [value]
    if not 1 <= len(radii) <= _MAX_RADIUS_COUNT:
        observed = "more; use cohen_predict for finer steps" if radii else "an empty list"
        raise ValueError(f"radius must list from 1 to {_MAX_RADIUS_COUNT} radii, got {observed}")
    return tuple(sorted({validate_positive("radius", radius) for radius in radii}))


def validate_probability(name: str, value: float) -> float:
    """Return the parameter `name` as a float between 0 and 1, or raise ValueError."""
    if not _MIN_PROBABILITY <= value < 1:
        raise ValueError(f"{name} must be below 1 and at least {_MIN_PROBABILITY}, got {value!r}")
    return float(value)


def validate_count(name: str, value: object, minimum: int = 1) -> int:
    """Return the parameter `name` as an int from `minimum` to MAX_DRAWS, or raise ValueError."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} must be an integer, got {value!r}")
    if not minimum <= int(value) <= MAX_DRAWS:
        raise ValueError(f"{name} must be from {minimum} to {MAX_DRAWS:,}, got {value!r}")
    return int(value)
