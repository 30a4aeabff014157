"""Projections that keep a pre-noise layer's sensitivity near 1, after each optimizer step."""

import torch
from torch import nn

from .sensitivity import WeightedLayer, compute_column_norms


@torch.no_grad()
def normalize_columns(layer: WeightedLayer, norm: int = 2) -> None:
    """Rescale the weights of each input channel so that the layer's sensitivity to l1 attacks is 1.

    Args:
        layer: A linear or convolutional layer, modified in place.
        norm: The output norm, which is the noise's `norm`.

    Raises:
        ValueError: If the weight is computed by a parametrization.
    """
    _validate_writable(layer)
    norms = compute_column_norms(layer, norm).to(layer.weight)
    groups = 1 if isinstance(layer, nn.Linear) else layer.groups
    norms = norms.view(groups, -1).repeat_interleave(len(layer.weight) // groups, dim=0)
    norms = norms.view(*norms.shape, *[1] * (layer.weight.ndim - 2))
    layer.weight.div_(torch.where(norms > 0, norms, 1))


@torch.no_grad()
def parseval_step(layer: WeightedLayer, strength: float = 0.5) -> None:
    """Move the weights towards a tight frame, whose l2 to l2 sensitivity is at most 1.

    Args:
        layer: A linear or convolutional layer, modified in place.
        strength: The step size.

    Raises:
        ValueError: If the weight is computed by a parametrization.
    """
    _validate_writable(layer)
    overlap = 1.0
    if not isinstance(layer, nn.Linear):
        for taps, stride, dilation in zip(
            layer.kernel_size, layer.stride, layer.dilation, strict=True
        ):
            overlap *= min(taps, -(-((taps - 1) * dilation + 1) // stride))
    # Each input value lies in at most `overlap` patches.
    frame = layer.weight.flatten(1) * overlap**0.5
    # The iteration diverges from singular values far above 1.
    frame = frame / torch.linalg.matrix_norm(frame, ord=2).clamp(min=1)
    frame = (1 + strength) * frame - strength * frame @ frame.T @ frame
    layer.weight.copy_((frame / overlap**0.5).view(layer.weight.shape))


def _validate_writable(layer: WeightedLayer) -> None:
    if not isinstance(layer.weight, nn.Parameter):
        raise ValueError(
            "layer.weight must be an nn.Parameter, got a computed tensor; unparametrize it"
        )
