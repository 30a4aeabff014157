"""Array type aliases and floating-point precision rules."""

import numpy as np
import torch
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Counts = NDArray[np.int64]
type Records = NDArray[np.void]  # A structured array.


def promote_to_float32(dtype: torch.dtype) -> torch.dtype:
    """Return the noise dtype: half precision is too coarse to represent the distribution."""
    return torch.promote_types(dtype, torch.float32)


def get_widest_float(device: torch.device) -> torch.dtype:
    """Return the highest-precision floating-point dtype that `device` supports."""
    return torch.float32 if device.type == "mps" else torch.float64
