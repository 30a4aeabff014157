"""A non-differentiable step before the model, with the identity as its backward pass (BPDA)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class Preprocessing(nn.Module):
    """Applies a callable on tensors, or an ART preprocessor."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if not callable(function):
            raise TypeError(
                "preprocess must be a callable on tensors or an ART preprocessor, got "
                f"{type(function).__name__}"
            )
        # This attribute identifies ART's preprocessors without the seconds that importing takes.
        self.is_from_art = hasattr(function, "apply_predict")
        if not getattr(function, "apply_predict", True):
            raise ValueError(
                "preprocess has apply_predict=False, so ART would not apply it to predictions; "
                "create it with apply_predict=True"
            )
        self.function = function

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            inputs = images.detach().clone()  # The function may write to its argument.
            output = (
                self.function(inputs.cpu().numpy())[0].copy()
                if self.is_from_art
                else self.function(inputs)
            )
            processed = torch.as_tensor(output, dtype=images.dtype, device=images.device)
        if processed.shape != images.shape:
            raise ValueError(
                f"preprocess must keep the shape {tuple(images.shape)}, got "
                f"{tuple(processed.shape)}; move resizing and cropping into the model"
            )
        # The difference is exactly zero, so the model receives the real output.
        return processed + (images - images.detach())
