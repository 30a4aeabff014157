"""The two noise mechanisms, and the radius that PixelDP proves for each."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch

from .dtypes import Floats
from .validation import validate_positive, validate_probability

# Every delta gives a valid radius, so a finite grid can only underestimate the maximum.
_DELTAS = np.arange(1, 300) / 1000


def _compute_gaussian_factor(delta: float | Floats) -> Floats:
    return np.asarray(np.sqrt(2 * np.log(1.25 / delta)))


@dataclass(frozen=True)
class Gaussian:
    """Gaussian noise.

    Args:
        sigma: The standard deviation.

    Raises:
        ValueError: If `sigma` is not a finite number above 0.
    """

    sigma: float
    norm: ClassVar[int] = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", validate_positive("sigma", self.sigma))

    @property
    def scale(self) -> float:
        """The standard deviation."""
        return self.sigma

    @classmethod
    def for_dp(cls, L: float, epsilon: float = 1.0, delta: float = 0.05) -> Self:
        """Create the noise that is (epsilon, delta)-differentially private at sensitivity 1.

        Args:
            L: The attack size.
            epsilon: The privacy parameter, at most 1.
            delta: The failure probability.

        Returns:
            Noise with sigma = sqrt(2 ln(1.25 / delta)) * L / epsilon.

        Raises:
            ValueError: If an argument is out of range.
        """
        L = validate_positive("L", L)
        epsilon = validate_positive("epsilon", epsilon)
        delta = validate_probability("delta", delta)
        if epsilon > 1:
            raise ValueError(f"the Gaussian mechanism requires epsilon <= 1, got {epsilon!r}")
        return cls(float(_compute_gaussian_factor(delta)) * L / epsilon)

    def add_to(
        self,
        clean: torch.Tensor,
        generator: torch.Generator | None,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """Return `clean` plus noise sampled in `dtype`. Only the sum is rounded to `dtype`."""
        noise = clean.new_empty(clean.shape, dtype=dtype)
        return noise.normal_(0, self.sigma, generator=generator).add_(clean)

    def compute_dp_radius(self, top_lower: Floats, runner_up_upper: Floats) -> Floats:
        """Return the radius at sensitivity 1, from bounds on the two highest expected scores."""
        # The positive root in x = e^epsilon of runner_up * x^2 + delta * (1 + x) = top.
        slack = np.maximum(top_lower[:, None] - _DELTAS, 0)
        root = 2 * slack / (_DELTAS + np.sqrt(_DELTAS**2 + 4 * runner_up_upper[:, None] * slack))
        epsilon = np.log(np.clip(root, 1, math.e))
        return np.asarray(self.sigma * (epsilon / _compute_gaussian_factor(_DELTAS)).max(axis=1))


@dataclass(frozen=True)
class Laplace:
    """Laplace noise.

    Args:
        scale: The density is proportional to exp(-|x| / scale).

    Raises:
        ValueError: If `scale` is not a finite number above 0.
    """

    scale: float
    norm: ClassVar[int] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", validate_positive("scale", self.scale))

    @classmethod
    def for_dp(cls, L: float, epsilon: float = 1.0) -> Self:
        """Create the noise that is epsilon-differentially private at sensitivity 1.

        Args:
            L: The attack size.
            epsilon: The privacy parameter.

        Returns:
            Noise with scale = L / epsilon.

        Raises:
            ValueError: If an argument is not a finite number above 0.
        """
        return cls(validate_positive("L", L) / validate_positive("epsilon", epsilon))

    def add_to(
        self,
        clean: torch.Tensor,
        generator: torch.Generator | None,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """Return `clean` plus noise sampled in `dtype`, without rounding `clean` first."""
        uniform = clean.new_empty(clean.shape, dtype=dtype).uniform_(-1, 1, generator=generator)
        # An offset of half a step centres torch's uniform grid, which avoids log(0).
        uniform.add_(torch.finfo(uniform.dtype).eps / 2)
        magnitude = uniform.abs().neg_().log1p_()
        return torch.add(clean, magnitude.copysign_(uniform), alpha=self.scale)

    def compute_dp_radius(self, top_lower: Floats, runner_up_upper: Floats) -> Floats:
        """Return the radius at sensitivity 1, from bounds on the two highest expected scores."""
        return np.asarray(self.scale * np.log(np.maximum(top_lower / runner_up_upper, 1)) / 2)


Noise = Gaussian | Laplace
