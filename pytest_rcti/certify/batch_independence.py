"""Checks that a net computes a fixed function of each image, as the proofs assume."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from scipy import special
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from .dtypes import promote_to_float32
from .eval_mode import get_fx_graph
from .logits import compute_logits, find_changed_rows
from .noise import Noise
from .rng import create_rng_states, fork_global_rng, get_global_rng_states

PROBE_BATCH_SIZE = 6
# These rows are held constant. No rotation or reversal of the batch maps the set to itself.
_CONSTANT_ROWS = (1, 2, 4)
_OUTLIER_FACTOR = -16
# Tolerances are fractions of the top logits. The same batch shape selects the same kernels,
# but another shape may round differently, in half precision or TF32.
_SAME_SHAPE_TOLERANCE = 2e-5
_OTHER_SHAPE_TOLERANCE = 0.1
_RANDOM_NET_DRAW_COUNT = 384
_SIGN_TEST_ALPHA = 1e-6
# An uncommon seed, so that a net that reseeds changes the generators' states.
_PROBE_SEED = 0x52435449
_BATCH_NORM_SIGNATURE = inspect.signature(nn.functional.batch_norm)


class BufferSnapshot:
    """A copy of a net's buffers, which detects and undoes changes to them."""

    def __init__(self, net: nn.Module) -> None:
        self._net = net
        self._buffers = dict(net.named_buffers())
        self._copies = {name: buffer.clone() for name, buffer in self._buffers.items()}

    def validate_unchanged(self) -> None:
        """If any buffer has changed, restore all of them and raise ValueError."""
        current = dict(self._net.named_buffers())
        changed = [
            name
            for name in self._copies | current
            if not _is_identical(current.get(name), self._copies.get(name))
        ]
        if not changed:
            return
        for name in changed:
            if (buffer := self._buffers.get(name)) is not None:
                buffer.data = self._copies[name].clone()
            if buffer is not current.get(name):
                module_name, _, attribute = name.rpartition(".")
                setattr(self._net.get_submodule(module_name), attribute, buffer)
        raise ValueError(
            f"net changed its buffer {changed[0]!r} in evaluation mode, which mixes the images of "
            "different batches; disable quantization observers, export or trace after eval(), "
            "and fill caches before certifying"
        )


def validate_batch_independence(
    net: nn.Module, noise: Noise, features: torch.Tensor, dtype: torch.dtype, max_batch_size: int
) -> bool:
    """Raise ValueError if a row's logits depend on other rows, or a pass changes a buffer.

    The test uses its own noise, and leaves the net and all random generators unchanged.

    Returns:
        Whether the net draws from torch's global generators.
    """
    for layer in net.modules():
        if cause := _find_known_mixing_layer(layer):
            _raise_mixing_error(f"it contains {cause}")
    device = features.device
    indices = torch.arange(min(PROBE_BATCH_SIZE, max_batch_size), device=device) % len(features)
    generator = torch.Generator(device).manual_seed(0)
    inputs = noise.add_to(features[indices], generator, promote_to_float32(dtype))
    with _protect_buffers(net), fork_global_rng(device, create_rng_states(device, _PROBE_SEED)):
        return _probe_net(net, inputs.to(dtype).contiguous())


@contextmanager
def _protect_buffers(net: nn.Module) -> Iterator[None]:
    snapshot = BufferSnapshot(net)
    try:
        yield
    finally:
        snapshot.validate_unchanged()


def _probe_net(net: nn.Module, inputs: torch.Tensor) -> bool:
    def run_net(batch: torch.Tensor) -> torch.Tensor:
        # Copy both ways, because a net may modify its input or reuse its output buffer.
        return compute_logits(net, batch.clone()).to("cpu", copy=True)

    def run_with_same_rng(batch: torch.Tensor) -> torch.Tensor:
        with fork_global_rng(inputs.device):
            return run_net(batch)

    rows = [row for row in _CONSTANT_ROWS if row < len(inputs)] or [0]
    expected = run_with_same_rng(inputs)
    with_outliers = inputs * _OUTLIER_FACTOR
    with_outliers[rows] = inputs[rows]
    outlier_logits = run_with_same_rng(with_outliers)
    rng_states = get_global_rng_states(inputs.device)
    # This pass follows the outliers, so it also reveals state that only affects later batches.
    if find_changed_rows(run_net(inputs), expected, _SAME_SHAPE_TOLERANCE).any():
        raise ValueError(
            "net returned different logits for the same batch and random seed, so its draws "
            "may be dependent; remove its internal state, and use torch's global generator"
        )
    if find_changed_rows(outlier_logits[rows], expected[rows], _SAME_SHAPE_TOLERANCE).any():
        _raise_mixing_error("an image's logits changed with the other images")
    if not _has_rng_states(inputs.device, rng_states):
        _validate_random_net(run_net, inputs[[0] * len(inputs)])
        return True
    # The other shape comes last, because it may make torch.compile replace the net's kernels.
    reordered = run_net(inputs[rows[::-1]]).flip(0)
    is_changed = find_changed_rows(reordered, expected[rows], _OTHER_SHAPE_TOLERANCE)
    # A majority is required, because rounding can flip a quantizer in a single row.
    if 2 * int(is_changed.sum()) > len(rows):
        _raise_mixing_error("an image's logits changed with the batch size or row index")
    return False


def _validate_random_net(
    run_net: Callable[[torch.Tensor], torch.Tensor], duplicates: torch.Tensor
) -> None:
    """Raise ValueError if the net reseeds, or if its rows for one repeated image are correlated."""
    rng_states = get_global_rng_states(duplicates.device)
    class_count = run_net(duplicates).shape[1]
    if _has_rng_states(duplicates.device, rng_states):
        raise ValueError(
            "net reseeds torch's global generator in each pass, which repeats random numbers; "
            "call torch.manual_seed outside the net"
        )
    if len(duplicates) == 1:
        return
    # An exact sign test: for independent rows, the difference between two passes has an independent
    # and symmetric sign in each row, so adjacent rows agree with probability 1/2.
    differences = torch.stack(
        [
            run_net(duplicates).double() - run_net(duplicates).double()
            for _ in range(_RANDOM_NET_DRAW_COUNT // (2 * len(duplicates)))
        ]
    )
    signs = (
        (differences.nan_to_num(0, 0, 0) * torch.arange(1, class_count + 1).sqrt()).sum(2).sign()
    )
    products = signs[:, 1:] * signs[:, :-1]
    agreement_count, trial_count = int((products > 0).sum()), int(products.count_nonzero())
    if special.bdtrc(agreement_count - 1, trial_count, 0.5) < _SIGN_TEST_ALPHA:
        _raise_mixing_error("its rows share random numbers")


def _has_rng_states(device: torch.device, states: list[torch.Tensor]) -> bool:
    return all(map(torch.equal, states, get_global_rng_states(device)))


def _is_identical(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    first, second = first.to_dense(), second.to_dense()
    return torch.equal(first, second) or bool(
        ((first == second) | (first.isnan() & second.isnan())).all()
    )


def _raise_mixing_error(cause: str) -> NoReturn:
    raise ValueError(
        f"net mixes the images of a batch: {cause}; each image's logits must depend on that image "
        "only, so use fixed normalization statistics and static quantization"
    )


def _find_known_mixing_layer(layer: Any) -> str | None:
    """Identify layers that the probe would miss in a net whose logits are piecewise constant."""
    is_batch_norm = isinstance(layer, _BatchNorm) or (
        isinstance(layer, torch.jit.ScriptModule) and "BatchNorm" in layer.original_name
    )
    if is_batch_norm and getattr(layer, "running_mean", None) is None:
        return "batch norm with track_running_stats=False"
    if "quantized.dynamic" in type(layer).__module__:
        return "dynamic quantization"
    if (graph := get_fx_graph(layer)) and any(map(_uses_batch_statistics, graph.nodes)):
        return "batch norm that was exported in training mode or without running statistics"
    return None


def _uses_batch_statistics(node: torch.fx.Node) -> bool:
    if node.target is nn.functional.batch_norm:
        return bool(_BATCH_NORM_SIGNATURE.bind(*node.args, **node.kwargs).arguments.get("training"))
    schema = getattr(node.target, "_schema", None)
    if schema is None or "batch_norm" not in schema.name:
        return False
    arguments = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False))
    # The variants that have no `training` argument are identified by name.
    default = not schema.name.endswith(("no_training", "no_update"))
    return bool({**arguments, **node.kwargs}.get("training", default))
