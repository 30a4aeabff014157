"""The inputs that an attack may use: an epsilon ball around each image, within the bounds."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch

type Bounds = tuple[float, float]

# Keeps a projected point inside an l2 ball despite rounding.
_L2_RADIUS_FACTOR = 1 - 1e-5


@dataclass(frozen=True)
class Region(ABC):
    """One ball of radius `epsilon` per row of `images`, intersected with `bounds`."""

    images: torch.Tensor
    epsilon: float
    bounds: Bounds
    norm: ClassVar[float]

    @property
    def diameter(self) -> float:
        """The largest distance between two inputs within the bounds."""
        return compute_diameter(self.norm, self.bounds, self.images.shape[1:].numel())

    def select_rows(self, rows: torch.Tensor) -> Self:
        """Return the region of the images at the indices `rows`."""
        return replace(self, images=self.images.index_select(0, rows))

    def resize(self, epsilon: float) -> Self:
        """Return the region of the same images with another radius."""
        return replace(self, epsilon=epsilon)

    def sample_points(self, generator: torch.Generator) -> torch.Tensor:
        """Return a point in a random direction for each row."""
        direction = torch.empty_like(self.images).normal_(generator=generator)
        return self.take_step(self.images, direction, 1)

    @abstractmethod
    def take_step(self, points: torch.Tensor, direction: torch.Tensor, size: float) -> torch.Tensor:
        """Move `points` by `size` times epsilon along `direction`, and back into the region."""


class LinfRegion(Region):
    """A region in the l-infinity norm."""

    norm = math.inf

    @cached_property
    def _limits(self) -> tuple[torch.Tensor, torch.Tensor]:
        # A radius smaller by one unit in the last place keeps the rounded limits inside the ball.
        radius = self.epsilon - torch.finfo(self.images.dtype).eps * max(map(abs, self.bounds))
        low = (self.images - max(radius, 0)).clamp_(min=self.bounds[0])
        return low, (self.images + max(radius, 0)).clamp_(max=self.bounds[1])

    def take_step(self, points: torch.Tensor, direction: torch.Tensor, size: float) -> torch.Tensor:
        moved = direction.sign()
        torch.add(points, moved, alpha=size * self.epsilon, out=moved)
        return moved.clamp_(*self._limits)


class L2Region(Region):
    """A region in the l2 norm."""

    norm = 2

    def take_step(self, points: torch.Tensor, direction: torch.Tensor, size: float) -> torch.Tensor:
        moved = points.addcmul(direction, size * self.epsilon / _compute_l2_norms(direction))
        # Clamping before scaling spends none of the radius on values outside the bounds.
        offsets = moved.clamp_(*self.bounds).sub_(self.images)
        factors = (_L2_RADIUS_FACTOR * self.epsilon / _compute_l2_norms(offsets)).clamp_(max=1)
        return offsets.mul_(factors).add_(self.images).clamp_(*self.bounds)


def create_region(images: torch.Tensor, norm: float, epsilon: float, bounds: Bounds) -> Region:
    """Return the feasible region of each image."""
    return (LinfRegion if norm == math.inf else L2Region)(images, epsilon, bounds)


def compute_diameter(norm: float, bounds: Bounds, element_count: int) -> float:
    """Return the largest distance between two inputs of `element_count` values within `bounds`."""
    return (bounds[1] - bounds[0]) * math.pow(element_count, 1 / norm)


def _compute_l2_norms(values: torch.Tensor) -> torch.Tensor:
    dimensions = tuple(range(1, values.ndim))
    norms: torch.Tensor = torch.linalg.vector_norm(values, dim=dimensions, keepdim=True)
    return norms.clamp_(min=1e-20)
