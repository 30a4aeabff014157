"""Loads of known relative energy, for the validation of a GPU's meter."""

from functools import cache, partial

import torch

from ..workloads.runtime import DEVICE

IS_GPU = DEVICE.type == "cuda"

_MATRIX_SIZE = 4096 if IS_GPU else 48
# 1 GiB on a GPU, which exceeds every cache.
_VECTOR_SIZE = 2**28 if IS_GPU else 2**14


def multiply_matrices(count):
    """Run `count` matrix products: a compute-bound load."""
    matrix, output = _create_matrices()
    for _ in range(count):
        torch.mm(matrix, matrix, out=output)


def negate_vector(count):
    """Run `count` passes over a large vector: a memory-bound load."""
    vector = _create_vector()
    for _ in range(count):
        vector.neg_()


@cache
def _create_matrices():
    # Random values, because a GPU draws less power on zeros.
    dtype = torch.float16 if IS_GPU else torch.float32
    return torch.randn(2, _MATRIX_SIZE, _MATRIX_SIZE, dtype=dtype, device=DEVICE).unbind()


@cache
def _create_vector():
    return torch.randn(_VECTOR_SIZE, device=DEVICE)


LOADS = {
    "compute": partial(multiply_matrices, 50),
    "compute-1.1x": partial(multiply_matrices, 55),
    "compute-2x": partial(multiply_matrices, 100),
    "memory": partial(negate_vector, 15),
}
