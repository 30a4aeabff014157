"""Batched noisy forward passes, summed for each image."""

import logging
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from .batch_independence import validate_batch_independence
from .dtypes import Counts, Floats, get_widest_float, promote_to_float32
from .logits import compute_logits
from .noise import Noise
from .optimized_net import OptimizedNet

_LOGGER = logging.getLogger(__name__)
_MAX_LOGITS_PER_GROUP = 2**14
_LAYOUT_ERROR_PATTERN = re.compile(r"contiguous|stride|channels.?last|memory.format", re.IGNORECASE)


def get_default_batch_size(net: nn.Module, features: torch.Tensor) -> int:
    """Return a batch size whose activations fit a CPU's cache, or that saturates a GPU."""
    if isinstance(net, OptimizedNet):
        return net.batch_shape[0]
    element_count = max(features[0].numel(), 1)
    if features.device.type == "cpu":
        return max(8, min(3 * 2**16 // element_count, 1024))
    # Nets for large images downsample early, so they also need a large batch to saturate a GPU.
    size = max(8, min(2**22 // element_count, 16384), min(2**25 // element_count, 128))
    return 1 << (size.bit_length() - 1)


class Sampler:
    """Samples draws for many images without synchronizing with the device.

    Attributes:
        generator: The noise source, or None for the global generator.
        batch_size: The maximum number of draws in a forward pass. It halves after an
            out-of-memory error.
    """

    def __init__(
        self,
        net: nn.Module,
        noise: Noise,
        dtype: torch.dtype,
        generator: torch.Generator | None,
        batch_size: int,
        uses_softmax: bool = False,
    ) -> None:
        self._net = net
        self._noise = noise
        self._dtype = dtype
        self.noise_dtype = promote_to_float32(dtype)
        self.generator = generator
        self.batch_size = batch_size
        self._uses_softmax = uses_softmax
        self._supports_channels_last: bool | None = None
        self._batches_per_group = 1

    def validate_net(self, features: torch.Tensor) -> bool:
        """Return whether the net is random, or raise ValueError if it mixes the rows of a batch."""
        validate = partial(
            validate_batch_independence, self._net, self._noise, features, self._dtype
        )
        return self._retry_on_out_of_memory(lambda: validate(self.batch_size))

    def sample_totals(self, features: torch.Tensor, counts: Counts) -> torch.Tensor:
        """Sum `counts[i]` draws for image i, in the format of `VoteCounts.totals`."""
        total = int(counts.sum())
        ends = torch.tensor(counts.cumsum(), device=features.device)
        # The noise's layout depends only on the device, so that a resumed run repeats its draws.
        is_channels_last = _prefers_channels_last(features)
        clean = features.permute(0, 2, 3, 1) if is_channels_last else features
        clean = clean.to(promote_to_float32(clean.dtype)).contiguous()
        totals, start = None, 0
        while start < total:
            image_indices, rows = self._retry_on_out_of_memory(
                partial(self._sample_group, clean, ends, range(start, total), is_channels_last)
            )
            if totals is None:
                totals = rows.new_zeros(len(features), *rows.shape[1:])
            totals.index_add_(0, image_indices, rows)
            start += len(rows)
        assert totals is not None
        return totals

    def _retry_on_out_of_memory[Result](self, function: Callable[[], Result]) -> Result:
        while True:
            try:
                return function()
            except RuntimeError as error:
                # The MPS backend raises a plain RuntimeError.
                is_out_of_memory = isinstance(error, torch.OutOfMemoryError) or (
                    "out of memory" in str(error)
                )
                if not is_out_of_memory or self.batch_size == 1:
                    raise
            self.batch_size //= 2
            _LOGGER.warning("out of memory; retrying with batch_size=%d", self.batch_size)

    def _sample_group(
        self, clean: torch.Tensor, ends: torch.Tensor, remaining: range, is_channels_last: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the image indices and score rows of the next few batches of `remaining` draws."""
        draws = remaining[: self._batches_per_group * self.batch_size]
        padding = _count_padding(len(draws) % self.batch_size, self.batch_size, clean.device)
        draw_indices = torch.arange(draws.start, draws.stop + padding, device=clean.device)
        image_indices = torch.searchsorted(ends, draw_indices.clamp_(max=draws[-1]), right=True)
        logits = torch.cat(
            [
                self._sample_logits(clean.index_select(0, batch), is_channels_last)
                for batch in image_indices.split(self.batch_size)
            ]
        )
        # Counting takes a dozen small operations, so batches with few classes are grouped.
        logits_per_batch = self.batch_size * logits.shape[1]
        self._batches_per_group = max(_MAX_LOGITS_PER_GROUP // logits_per_batch, 1)
        return image_indices[: len(draws)], self._compute_score_rows(logits[: len(draws)])

    def _sample_logits(self, clean: torch.Tensor, is_channels_last: bool) -> torch.Tensor:
        noisy = self._noise.add_to(clean, self.generator, self.noise_dtype).to(self._dtype)
        if is_channels_last:
            noisy = noisy.permute(0, 3, 1, 2)
            if self._supports_channels_last is None:
                return self._probe_layout(noisy)
        return self._forward(noisy if self._supports_channels_last else noisy.contiguous())

    def _probe_layout(self, noisy: torch.Tensor) -> torch.Tensor:
        """Try channels-last layout, and retry contiguously if the net rejects it."""
        try:
            logits = self._forward(noisy.clone())
        except RuntimeError as error:
            if not _LAYOUT_ERROR_PATTERN.search(str(error)):
                raise
            self._supports_channels_last = False
            return self._forward(noisy.contiguous())
        self._supports_channels_last = True
        return logits

    def _forward(self, noisy: torch.Tensor) -> torch.Tensor:
        logits = compute_logits(self._net, noisy)
        # A replayed CUDA graph, among others, writes every batch's logits to the same buffer.
        return logits.to(get_widest_float(logits.device), copy=True)

    def _compute_score_rows(self, logits: torch.Tensor) -> torch.Tensor:
        votes = torch.zeros_like(logits).scatter_(1, logits.argmax(dim=1, keepdim=True), 1)
        if self._uses_softmax:
            scores = logits.softmax(dim=1)
            return torch.stack([scores, scores.square(), logits, votes], dim=1)
        return torch.stack([votes, votes, logits], dim=1)


def read_totals(totals: torch.Tensor) -> Floats:
    """Synchronize with the device, and copy one round's totals to the host."""
    values = totals.cpu().numpy()
    if np.isnan(values).any() or np.isposinf(values).any():
        raise ValueError("logits contain NaN or infinity; check the net's weights and dtype")
    return values.astype(np.float64, copy=False)


def _prefers_channels_last(features: torch.Tensor) -> bool:
    """Return True for images on a CPU, or on a GPU whose float32 convolutions use tensor cores."""
    if features.ndim != 4:
        return False
    if features.device.type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_capability(features.device) >= (8, 0)
    return features.device.type == "cpu"


def _count_padding(row_count: int, batch_size: int, device: torch.device) -> int:
    """Return the rows that pad a partial batch to a power of two, except on a CPU.

    GPU libraries select or compile kernels for each new shape, while the device is idle.
    """
    if device.type == "cpu" or not row_count:
        return 0
    return min(1 << (row_count - 1).bit_length(), batch_size) - row_count
