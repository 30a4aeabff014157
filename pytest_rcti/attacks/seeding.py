"""Seeding of the global generators from which a model, a preprocessor or a loader may draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ..certify.rng import fork_global_rng


@contextmanager
def seed_global_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of torch, NumPy and Python, and restore their states on exit."""
    devices = dict.fromkeys([torch.device("cpu"), device])
    torch_states = [torch.Generator(item).manual_seed(seed).get_state() for item in devices]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        random.seed(seed)
        np.random.seed(seed)
        with fork_global_rng(device, torch_states):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def draw_seed(generator: torch.Generator) -> int:
    """Return a seed for a stream of random numbers that is independent of `generator`'s."""
    return int(torch.randint(2**31, (), generator=generator, device=generator.device))
