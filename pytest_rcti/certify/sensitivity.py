"""Upper bounds on the sensitivity (Lipschitz constant) of the pre-noise layers."""

import math
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules import module as module_globals

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
WeightedLayer = nn.Linear | Convolution

_WEIGHTED_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NON_EXPANSIVE_TYPES = (nn.Identity, nn.Flatten, nn.ReLU)
# Far above the rounding error of a norm taken in float64.
_ROUNDING_MARGIN = 1 + 1e-6


def iterate_bounded_layers(front: nn.Module) -> Iterator[nn.Module]:
    """Yield the layers of `front` in execution order. Raise ValueError for an unbounded one."""
    name = type(front).__name__
    if front._forward_hooks or front._forward_pre_hooks:
        raise ValueError(
            f"cannot bound the sensitivity of {name} in front; remove its forward hooks"
        )
    # An Identity represents an absent front, and is never called.
    if not isinstance(front, nn.Identity) and (
        module_globals._global_forward_hooks or module_globals._global_forward_pre_hooks
    ):
        raise ValueError(
            f"cannot bound the sensitivity of {name} in front; remove the global forward hooks"
        )
    if is_unmodified_instance(front, nn.Sequential):
        for layer in front._modules.values():
            yield from iterate_bounded_layers(layer)  # type: ignore[arg-type]
    elif not any(
        is_unmodified_instance(front, layer_type)
        for layer_type in (*_WEIGHTED_TYPES, *_NON_EXPANSIVE_TYPES)
    ):
        raise ValueError(
            f"cannot bound the sensitivity of {name}: front must be a Linear, Conv1d, Conv2d, "
            "Conv3d, Flatten, ReLU or Identity, or a Sequential of them"
        )
    elif isinstance(front, Convolution) and front.padding_mode != "zeros":
        raise ValueError(
            f"cannot bound the sensitivity of a {name} with padding_mode="
            f"{front.padding_mode!r}; use padding_mode='zeros'"
        )
    else:
        yield front


def is_unmodified_instance(layer: nn.Module, layer_type: type[nn.Module]) -> bool:
    """Return True if `layer` is a `layer_type` with no overridden or patched computation."""
    return isinstance(layer, layer_type) and all(
        method not in vars(layer)
        and getattr(type(layer), method, None) is getattr(layer_type, method, None)
        for method in ("__call__", "__iter__", "forward", "_conv_forward")
    )


def compute_sensitivity(
    front: nn.Module, example: torch.Tensor, norm_in: int, norm_out: int
) -> float:
    """Bound |front(x) - front(y)| / |x - y| over inputs shaped like the batch `example`."""
    bound, norm = 1.0, norm_in
    values = example[:1].clone()
    for layer in iterate_bounded_layers(front):
        if isinstance(layer, WeightedLayer):
            _validate_layer_input(layer, values)
            if norm == 1:
                norm = norm_out
                bound *= float(compute_column_norms(layer, norm).max())
            else:
                bound *= _compute_spectral_norm(layer, values.shape[2:])
            bound *= _ROUNDING_MARGIN
            values = values.to(layer.weight.dtype)
        values = layer.forward(values)
    if norm > norm_out:
        bound *= math.sqrt(values.numel()) * _ROUNDING_MARGIN
    if not 0 < bound < math.inf:
        raise ValueError(
            f"front must have a finite sensitivity above 0, got {bound}; check its weights"
        )
    return bound


def _validate_layer_input(layer: WeightedLayer, values: torch.Tensor) -> None:
    if torch.finfo(layer.weight.dtype).bits < 32:
        raise ValueError(
            f"cannot bound the rounding of a front in {layer.weight.dtype}: keep the model in "
            "float32, and predict under torch.autocast for mixed precision"
        )
    # Torch would treat a batch that lacks a dimension as one input, and mix the images.
    if values.ndim < layer.weight.ndim:
        raise ValueError(
            f"{type(layer).__name__} needs a batch with {layer.weight.ndim} dimensions, "
            f"got images of shape {tuple(values.shape[1:])}"
        )


def compute_column_norms(layer: WeightedLayer, norm: int) -> torch.Tensor:
    """Return, for each input channel, the maximum output change per unit input change."""
    kernel = _build_polyphase_kernel(layer)
    per_phase = torch.linalg.vector_norm(kernel.transpose(1, 2).flatten(2), norm, dim=2)
    channels = layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels
    return per_phase.reshape(channels, -1).amax(dim=1)  # type: ignore[no-any-return]


def _compute_spectral_norm(layer: WeightedLayer, size: torch.Size) -> float:
    kernel = _build_polyphase_kernel(layer)
    if not kernel.isfinite().all():
        return math.nan
    if isinstance(layer, nn.Linear):
        return _compute_max_singular_value(kernel)
    # This grid size prevents wrap-around, so the layer is a submatrix of the circular
    # convolution, whose singular values are those of its matrices at each frequency.
    first_size, *other_sizes = (
        math.ceil(length / stride) + taps if taps > 1 else 1
        for length, stride, taps in zip(size, layer.stride, kernel.shape[3:], strict=True)
    )
    fourier_basis = torch.fft.rfft(torch.eye(kernel.shape[3], dtype=kernel.dtype), n=first_size)
    # Process one frequency of the first axis at a time, because all together can take gigabytes.
    slices = (
        kernel.movedim(3, -1).to(fourier_basis.dtype) @ basis_vector
        for basis_vector in fourier_basis.T
    )
    if other_sizes:
        slices = (
            torch.fft.fftn(kernel_slice, s=other_sizes).flatten(3).movedim(3, 1)
            for kernel_slice in slices
        )
    return max(map(_compute_max_singular_value, slices))


def _compute_max_singular_value(matrices: torch.Tensor) -> float:
    return float(torch.linalg.matrix_norm(matrices, ord=2).max())


def _build_polyphase_kernel(layer: WeightedLayer) -> torch.Tensor:
    """Return the equivalent kernel with no stride or dilation, as (group, out, in x phase, *taps).

    A stride of s splits each axis of the input into s interleaved phases, each multiplied by
    every s-th tap only. As extra input channels, they form a convolution of stride 1.
    """
    weight = layer.weight.detach().cpu().double()
    if isinstance(layer, nn.Linear):
        return weight[None]
    axes = list(zip(weight.shape[2:], layer.stride, layer.dilation, strict=True))
    phase_shapes = [
        (math.ceil(((size - 1) * dilation + 1) / stride), stride) for size, stride, dilation in axes
    ]
    dense = weight.new_zeros(*weight.shape[:2], *(taps * stride for taps, stride in phase_shapes))
    tap_slices = [slice(0, (size - 1) * dilation + 1, dilation) for size, _, dilation in axes]
    dense[(slice(None), slice(None), *tap_slices)] = weight
    dense = dense.reshape(*weight.shape[:2], *(n for pair in phase_shapes for n in pair))
    dense = dense.permute(0, 1, *range(3, dense.ndim, 2), *range(2, dense.ndim, 2))
    return dense.flatten(1, 1 + len(axes)).unflatten(0, (layer.groups, -1))  # type: ignore[no-any-return]
