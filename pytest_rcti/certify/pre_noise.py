"""Evaluation of the pre-noise layers (`front`), with a bound on their rounding error."""

import math

import torch
from torch import nn
from torch.nn import functional

from .dtypes import get_widest_float
from .noise import Noise
from .sensitivity import WeightedLayer, iterate_bounded_layers

# The maximum distance between computed and exact features, as a fraction of the noise scale.
_ROUNDING_TOLERANCE_FRACTION = 1e-5
# The noise scale must exceed this many units in the last place of the largest feature.
_MIN_NOISE_ULPS = 100
_FLOAT64_EPSILON = torch.finfo(torch.float64).eps


class FeatureExtractor:
    """Runs the pre-noise layers in float64, which autocast and TF32 do not affect.

    Rounding after the noise is part of the certified net. Rounding before it perturbs the features
    as an attack does, so it reduces the radius.
    """

    def __init__(self, front: nn.Module, noise: Noise) -> None:
        self._layers = list(iterate_bounded_layers(front))
        self._noise = noise
        self._has_weights = any(isinstance(layer, WeightedLayer) for layer in self._layers)
        # Subtracted from every radius in feature space.
        self.rounding_tolerance = (
            _ROUNDING_TOLERANCE_FRACTION * noise.scale if self._has_weights else 0.0
        )
        self._pending_checks: list[torch.Tensor] = []

    def compute_features(self, images: torch.Tensor) -> torch.Tensor:
        """Return the features, which are valid only after `validate_rounding` has passed."""
        values = images
        if self._has_weights:
            device = "cpu" if images.device.type == "mps" else images.device
            values = images.to(device).double()
        error = values.new_zeros(())  # An upper bound on the error of each element.
        for layer in self._layers:
            if isinstance(layer, WeightedLayer):
                values, error = _apply_layer(layer, values, error)
            else:
                values = values.relu() if isinstance(layer, nn.ReLU) else layer.forward(values)
        if values.ndim < 2 or len(values) != len(images):
            raise ValueError(
                f"front must keep the batch dimension, but mapped shape {tuple(images.shape)} "
                f"to {tuple(values.shape)}"
            )
        max_magnitude = values.abs().amax()
        if self._has_weights:
            dtype = get_widest_float(images.device)
            error = (error + max_magnitude * torch.finfo(dtype).eps / 2) * (
                values[0].numel() ** (1 / self._noise.norm)
            )
            values = values.to(dtype).to(images.device)
        self._pending_checks.append(torch.stack([max_magnitude, error]))
        return values

    def validate_rounding(self, noise_dtype: torch.dtype) -> None:
        """Raise ValueError if rounding invalidates any computed features. Synchronizes the host."""
        while self._pending_checks:
            max_magnitude, error = self._pending_checks.pop().tolist()
            min_scale = _MIN_NOISE_ULPS * max_magnitude * torch.finfo(noise_dtype).eps
            if not self._noise.scale > min_scale:
                raise ValueError(
                    f"noise={self._noise} is below the precision of values up to "
                    f"{max_magnitude:.3g} in {noise_dtype}; use a noise scale above "
                    f"{min_scale:.3g}, or float64"
                )
            if not error <= self.rounding_tolerance:
                raise ValueError(
                    f"rounding inside front may change the features by {error:.3g}, but noise="
                    f"{self._noise} allows at most {self.rounding_tolerance:.3g}; use more noise, "
                    "or smaller values in front"
                )


def _apply_layer(
    layer: WeightedLayer, values: torch.Tensor, error: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the layer's output, and the error bound that docs/proofs.md derives."""
    weight = layer.weight.to(values.device).double()
    bias = None if layer.bias is None else layer.bias.to(values.device).double()
    gain = weight.flatten(1).abs().sum(dim=1).amax()
    magnitude = gain * values.abs().amax() + (0 if bias is None else bias.abs().amax())
    error = gain * error + (math.prod(weight.shape[1:]) + 1) * _FLOAT64_EPSILON * magnitude
    if isinstance(layer, nn.Linear):
        return functional.linear(values, weight, bias), error
    convolve = getattr(functional, f"conv{weight.ndim - 2}d")
    settings = layer.stride, layer.padding, layer.dilation, layer.groups
    return convolve(values, weight, bias, *settings), error
