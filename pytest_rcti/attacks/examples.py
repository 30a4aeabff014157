"""Pairing of the certifiers' image stream with labels."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ..certify.images import ImageStream, count_images, extract_image_tensors, iterate_batches

type Data = tuple[Any, Any] | Iterable[Any]


class ExampleStream:
    """Yields images and their labels in order, on the model's device.

    Attributes:
        length: The number of examples, if known.
        images: The stream of the images alone.
    """

    def __init__(self, data: Data, model: nn.Module) -> None:
        self._labels = torch.empty(0, dtype=torch.long, device="cpu")
        if isinstance(data, tuple | list) and data and _is_array(data[0]):
            self.length = count_images(data[0])
            data = [data]
        else:
            self.length = count_images(data)
        self.images = ImageStream(self._iterate_images(data), model, model)

    def read_examples(self, count: int) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Return up to `count` images and their labels, or None if there are none."""
        images = self.images.read_images(count)
        if images is None:
            return None
        labels, self._labels = self._labels[: len(images)], self._labels[len(images) :]
        return images, labels.to(images.device)

    def _iterate_images(self, data: Data) -> Iterator[torch.Tensor]:
        for batch in iterate_batches(data):
            labels = _extract_labels(batch)
            self._labels = torch.cat([self._labels, labels])
            image_count = 0
            for images in extract_image_tensors(batch):
                image_count += len(images)
                if image_count <= len(labels):
                    yield images
            if image_count != len(labels):
                raise ValueError(
                    f"data must have one label per image, got {len(labels)} labels for a batch of "
                    f"{image_count} images"
                )


def _is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _extract_labels(batch: object) -> torch.Tensor:
    labels = None
    if isinstance(batch, tuple | list) and len(batch) > 1:
        labels = batch[1]
    elif isinstance(batch, Mapping):
        labels = batch.get("labels", batch.get("label"))
    if labels is None:
        raise TypeError(
            "data must be an (images, labels) pair, or an iterable of such pairs or of "
            "dictionaries with 'pixel_values' and 'labels'; got a batch of type "
            f"{type(batch).__name__} without labels"
        )
    if not isinstance(labels, torch.Tensor):
        labels = torch.from_numpy(np.array(labels))
    if labels.ndim != 1 or labels.is_floating_point():
        raise ValueError(
            f"labels must be integer class indices of shape (batch,), got {labels.dtype} of shape "
            f"{tuple(labels.shape)}; convert one-hot labels with argmax"
        )
    return labels.to("cpu", torch.long)
