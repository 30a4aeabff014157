"""Workloads whose cost is proportional to their iteration count."""

import hashlib
from collections.abc import Callable
from importlib.util import find_spec

from .. import synchronization

type Workload = Callable[[int], None]

_HASH_INPUT = bytes(
    16_384
)  # It fits in a core's private cache, which other processes affect least.
_MATRIX_SIZE = 2048


def run_cpu_workload(iteration_count: int) -> None:
    """Compute `iteration_count` hashes."""
    for _ in range(iteration_count):
        hashlib.sha256(_HASH_INPUT)


def create_gpu_workload() -> Workload | None:
    """Return a workload of matrix products on torch's current GPU, or None if there is none."""
    if find_spec("torch") is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    matrix = torch.rand(_MATRIX_SIZE, _MATRIX_SIZE, device="cuda")

    def multiply_matrices(iteration_count: int) -> None:
        for _ in range(iteration_count):
            torch.mm(matrix, matrix)
        synchronization.synchronize()

    return multiply_matrices
