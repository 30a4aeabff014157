"""Identification of a prediction's model, images and settings, for checkpoints."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from .dtypes import Floats, promote_to_float32
from .images import Images, ImageStream, extract_image_tensors
from .logits import compute_logits, find_changed_rows
from .rng import fork_global_rng
from .smoothed import Smoothed

_PROBE_DRAWS = 4
# Tolerances are fractions of the top logits. A GPU may select other kernels in each process.
_CPU_LOGIT_TOLERANCE = 1e-4
_GPU_LOGIT_TOLERANCE = 1e-2
_HALF_PRECISION_LOGIT_TOLERANCE = 0.1
_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass(frozen=True)
class Fingerprint:
    """What must be equal for one run to continue another.

    Attributes:
        values: Settings and digests by name. None is unknown, and matches any value.
        logits: The net's output on fixed noisy inputs, which reveals changes to its code.
        logit_tolerance: The difference in logits that rounding can cause, relative to the top ones.
    """

    values: dict[str, str | None]
    logits: Floats
    logit_tolerance: float = 0.0

    def find_difference(self, saved: Self) -> str | None:
        """Describe the first difference from `saved`, or return None if there is none."""
        for name, value in self.values.items():
            saved_value = saved.values.get(name)
            if None not in (value, saved_value) and value != saved_value:
                return f"it was saved with {name}={saved_value}, but this call has {value}"
        logits, saved_logits = torch.tensor(self.logits), torch.tensor(saved.logits)
        if (
            logits.shape != saved_logits.shape
            or find_changed_rows(logits, saved_logits, self.logit_tolerance).any()
        ):
            return "the logits for the first image differ, so the model or the images have changed"
        return None


def compute_fingerprint(
    model: Smoothed,
    images: Images,
    stream: ImageStream,
    first_features: torch.Tensor,
    batch_size: int,
    settings: Mapping[str, object],
) -> Fingerprint:
    """Return the fingerprint of a run that has not yet consumed `stream`."""
    example = stream.peek_images(1)
    device_type = example.device.type
    is_autocast = torch.is_autocast_enabled(device_type)
    values = {
        **settings,
        "noise": model.noise,
        "norm": model.norm,
        "device": device_type,
        "autocast": torch.get_autocast_dtype(device_type) if is_autocast else False,
        "image shape": tuple(example.shape[1:]),
        "image dtype": example.dtype,
        "net input dtype": stream.dtype,
        "model structure digest": _compute_digest([model]),
        "model weights digest": _compute_digest([*model.state_dict().items(), *model.buffers()]),
    }
    # An iterable can be read only once, so the checkpoint hashes its images as they are read.
    is_array = isinstance(images, torch.Tensor | np.ndarray)
    optional_values = {
        "image count": None if stream.length is None else str(stream.length),
        "images digest": _compute_digest(extract_image_tensors(images)) if is_array else None,
    }
    tolerance = _CPU_LOGIT_TOLERANCE if device_type == "cpu" else _GPU_LOGIT_TOLERANCE
    dtypes = {stream.dtype, *(weight.dtype for weight in model.net.parameters())}
    if is_autocast or dtypes & {torch.float16, torch.bfloat16}:
        tolerance = _HALF_PRECISION_LOGIT_TOLERANCE
    return Fingerprint(
        {name: str(value) for name, value in values.items()} | optional_values,
        _compute_probe_logits(model, first_features, stream.dtype, batch_size),
        tolerance,
    )


def get_tensor_bytes(tensor: torch.Tensor) -> memoryview:
    """Return the tensor's values in row-major order, whatever its device and layout."""
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    flat = dense.cpu().flatten()
    # `contiguous` keeps any stride for a single element, but `view` requires a stride of 1.
    flat = flat.contiguous().as_strided(flat.shape, (1,))
    return flat.view(torch.uint8).numpy().data


def _compute_digest(values: Iterable[object]) -> str:
    digest = hashlib.sha256()

    def add_value(value: object) -> None:
        if isinstance(value, torch.Tensor):
            digest.update(get_tensor_bytes(value))
        elif isinstance(value, tuple | list):
            for item in value:
                add_value(item)
        else:
            digest.update(_ADDRESS_PATTERN.sub("", repr(value)).encode())

    for value in values:
        add_value(value)
    return digest.hexdigest()[:32]


def _compute_probe_logits(
    model: Smoothed, features: torch.Tensor, dtype: torch.dtype, batch_size: int
) -> Floats:
    device = features.device
    generator = torch.Generator(device).manual_seed(0)
    clean = features.expand(_PROBE_DRAWS, *features.shape[1:])
    noisy = model.noise.add_to(clean, generator, promote_to_float32(dtype)).to(dtype).contiguous()
    with fork_global_rng(device, [torch.Generator().get_state(), generator.get_state()]):
        logits = [
            compute_logits(model.net, batch).to("cpu", copy=True)
            for batch in noisy.split(batch_size)
        ]
    return torch.cat(logits).double().numpy()
