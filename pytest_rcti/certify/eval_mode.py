"""Switching a model to evaluation mode, and restoring its layers' modes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Disable training mode and gradients, and restore each layer's mode on exit."""
    with preserve_modes(model), torch.no_grad():
        _set_modes(dict.fromkeys(model.modules(), False))
        yield


@contextmanager
def preserve_modes(model: nn.Module) -> Iterator[None]:
    """Restore each layer's training mode on exit."""
    modes = {layer: _is_training(layer) for layer in model.modules()}
    try:
        yield
    finally:
        _set_modes(modes)


def _set_modes(modes: dict[nn.Module, bool]) -> None:
    with ExitStack() as exit_stack:
        # An exported graph has a fixed mode, and its instance-level `train` raises.
        for attributes in (vars(layer) for layer in modes if get_fx_graph(layer)):
            exit_stack.callback(
                attributes.update,
                {name: attributes.pop(name) for name in {"train", "eval"} & {*attributes}},
            )
        # Call `train` on parents first, because users override it.
        for layer, mode in modes.items():
            if _is_training(layer) != mode:
                layer.train(mode)
                layer.training = mode


def get_fx_graph(layer: nn.Module) -> torch.fx.Graph | None:
    """Return the graph of an exported or traced layer, or None for any other layer."""
    attributes = vars(layer)
    graph = attributes.get("graph", attributes.get("_graph"))
    return graph if isinstance(graph, torch.fx.Graph) else None


def _is_training(layer: nn.Module) -> bool:
    return getattr(layer, "training", False)  # A frozen TorchScript module has no mode.
