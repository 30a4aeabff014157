"""Extraction and validation of a net's logits."""

from collections.abc import Callable

import torch


def compute_logits(net: Callable[[torch.Tensor], object], inputs: torch.Tensor) -> torch.Tensor:
    """Return the logits of `net`, or raise ValueError if they are not (batch, classes)."""
    output = net(inputs)
    logits = getattr(output, "logits", output)
    if not isinstance(logits, torch.Tensor):
        raise ValueError(
            "net must return a tensor of logits, or an object with one as `.logits`, got "
            f"{type(output).__name__}"
        )
    if logits.ndim != 2 or len(logits) != len(inputs) or logits.shape[1] < 2:
        raise ValueError(
            "net must return logits of shape (batch, classes) for 2 classes or more, got "
            f"{tuple(logits.shape)} for a batch of {len(inputs)}"
        )
    return logits


def find_changed_rows(
    logits: torch.Tensor, expected: torch.Tensor, tolerance: float
) -> torch.Tensor:
    """Return whether each row differs by more than `tolerance` times the logits' magnitude."""
    if logits.is_floating_point():
        tolerance = max(tolerance, 2 * torch.finfo(logits.dtype).eps)
    logits, expected = logits.double(), expected.double()
    # The top two classes set the scale, because a masked class may have a logit such as -1e9.
    scale = float(expected.topk(2).values.nan_to_num(0, 0, 0).abs().max())
    is_close = torch.isclose(logits, expected, 0, tolerance * scale, equal_nan=True)
    return ~(is_close | torch.isclose(logits, expected, tolerance, 0)).all(dim=1)
