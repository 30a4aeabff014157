"""Conversion of tensors, arrays and data loaders to one validated stream of images."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils import data

from .eval_mode import preserve_modes
from .rng import iterate_with_private_rng

type Images = torch.Tensor | NDArray[Any] | Iterable[Any]

_MAX_ARRAY_CHUNK_ELEMENTS = 2**20
_RANDOM_SAMPLERS = data.RandomSampler | data.SubsetRandomSampler | data.WeightedRandomSampler


class ImageStream:
    """Yields images in order, and buffers at most one input batch.

    A single tensor keeps its device and dtype. Arrays and batches move to the model's device.

    Attributes:
        length: The number of images, if known.
        source_device: The device of the input, to which results are returned.
        dtype: The dtype in which `net` receives noisy inputs.
    """

    def __init__(self, images: Images, model: nn.Module, net: nn.Module) -> None:
        self.length = count_images(images)
        self._batches = _iterate_image_tensors(images)
        self._model = model
        self._grad_enabled = torch.is_grad_enabled()
        self._buffer = torch.empty(0)
        self._signature: tuple[tuple[int, ...], torch.dtype] | None = None
        self._fill_buffer()
        self.source_device = self._device = self._buffer.device
        self.dtype = self._buffer.dtype
        if not isinstance(images, torch.Tensor):
            self._device = get_first_weight(model, default=self._buffer).device
            self.dtype = get_first_weight(net, default=self._buffer).dtype

    def peek_images(self, count: int) -> torch.Tensor:
        """Return up to `count` buffered images without consuming them. It is empty at the end."""
        return self._buffer[:count].to(self._device)

    def read_images(self, count: int) -> torch.Tensor | None:
        """Return up to `count` images, or None if there are none."""
        chunks = []
        while count and len(self._buffer):
            # Copy, because a loader may reuse its output buffer.
            chunks.append(self._buffer[:count].to(self._device, copy=True))
            self._buffer, count = self._buffer[count:], count - len(chunks[-1])
            self._fill_buffer()
        return torch.cat(chunks) if chunks else None

    def isolate_rng(self) -> None:
        """Keep the code that makes later batches from reseeding the caller's global generators."""
        self._batches = iterate_with_private_rng(self._batches, self._device)

    def _fill_buffer(self) -> None:
        if len(self._buffer):
            return
        # An iterator that attacks its images needs gradients, and may call `model.train()`.
        with torch.set_grad_enabled(self._grad_enabled), preserve_modes(self._model):
            while not len(self._buffer) and (batch := next(self._batches, None)) is not None:
                self._buffer = validate_images(batch.detach())
                signature = tuple(batch.shape[1:]), batch.dtype
                self._signature = self._signature or signature
                if signature != self._signature:
                    raise ValueError(
                        "all batches of images must have the same image shape and dtype, got "
                        f"{signature} after {self._signature}"
                    )


def get_first_weight(module: nn.Module, default: torch.Tensor) -> torch.Tensor:
    """Return the first floating-point parameter or buffer of `module`, or `default`."""
    tensors = (*module.parameters(), *module.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), default)


def count_images(images: Images) -> int | None:
    """Return the number of images, or None if it is unknown before iteration."""
    with suppress(TypeError):  # A sampler's __len__ may raise.
        if isinstance(images, torch.Tensor | np.ndarray):
            return len(images)
        if isinstance(images, data.DataLoader) and isinstance(images.sampler, Sized):
            return len(images.sampler) if images.batch_size else None
    return None


def iterate_batches(images: Images) -> Iterator[object]:
    """Yield the input's batches unconverted, and reject a DataLoader with a random order."""
    if isinstance(images, torch.Tensor | np.ndarray | Mapping):
        images = [images]
    elif not isinstance(images, Iterable):
        raise TypeError(
            "images must be a tensor, a NumPy array, or an iterable of batches such as a "
            f"DataLoader, got {type(images).__name__}"
        )
    elif isinstance(images, data.DataLoader) and _has_random_order(images):
        raise ValueError(
            "images is a DataLoader with a random order, so results could not be matched to "
            "labels; use shuffle=False and no random sampler"
        )
    yield from images


def extract_image_tensors(batch: object) -> Iterator[torch.Tensor]:
    """Yield the images of one batch as one or more tensors."""
    if isinstance(batch, tuple | list) and batch:
        batch = batch[0]
    elif isinstance(batch, Mapping):
        batch = batch.get("pixel_values", batch)
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, np.ndarray):
        # Convert in chunks, because a memory-mapped array may be larger than memory.
        chunk_count = math.ceil(batch.size / _MAX_ARRAY_CHUNK_ELEMENTS)
        should_split = chunk_count > 1 and batch.ndim > 1
        for chunk in np.array_split(batch, chunk_count) if should_split else [batch]:
            yield torch.from_numpy(np.array(chunk, order="C"))
    else:
        raise TypeError(
            "each batch of images must be a tensor, a NumPy array, an (images, labels) pair or a "
            f"dictionary with 'pixel_values', got {type(batch).__name__}"
        )


def validate_images(images: torch.Tensor) -> torch.Tensor:
    """Return `images` if it is a batch of finite floating-point values, or raise ValueError."""
    if not images.is_floating_point():
        raise ValueError(
            f"images must be floating point, got {images.dtype}; convert them to the net's units"
        )
    if images.ndim < 2 or 0 in images.shape[1:]:
        raise ValueError(f"images must have shape (batch, ...), got {tuple(images.shape)}")
    if len(images) and not all(map(math.isfinite, torch.stack(images.aminmax()).tolist())):
        raise ValueError("images contain NaN or infinity; all values must be finite")
    return images


def _iterate_image_tensors(images: Images) -> Iterator[torch.Tensor]:
    for batch in iterate_batches(images):
        yield from extract_image_tensors(batch)


def _has_random_order(loader: data.DataLoader[Any]) -> bool:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, data.DistributedSampler):
        return sampler.shuffle
    return isinstance(sampler, _RANDOM_SAMPLERS)
