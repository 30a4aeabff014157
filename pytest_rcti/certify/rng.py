"""Access to torch's global random generators: the CPU's, and that of the model's device."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch


def get_global_rng_states(device: torch.device) -> list[torch.Tensor]:
    """Return the CPU generator's state, followed by that of `device` if it is another device."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


def create_rng_states(device: torch.device, seed: int) -> list[torch.Tensor]:
    """Return the states that `get_global_rng_states` would return after seeding with `seed`."""
    devices = [device] if device.type == "cpu" else [torch.device("cpu"), device]
    return [torch.Generator(target).manual_seed(seed).get_state() for target in devices]


def iterate_with_private_rng[Item](items: Iterator[Item], device: torch.device) -> Iterator[Item]:
    """Return an iterator that runs `items` on separate states of the global generators."""
    digest = hashlib.sha256(torch.cat(get_global_rng_states(device)).numpy().data).digest()
    states = create_rng_states(device, int.from_bytes(digest[:7]))

    def read_item() -> Item:
        with fork_global_rng(device, states):
            item = next(items)
            states[:] = get_global_rng_states(device)
        return item

    # `iter` stops when `read_item` raises StopIteration, and no item equals the sentinel.
    return iter(read_item, None)


@contextmanager
def fork_global_rng(
    device: torch.device, states: Sequence[torch.Tensor] | None = None
) -> Iterator[None]:
    """Restore the global generators on exit. Inside the block they start from `states`, if set."""
    previous_states = get_global_rng_states(device)
    try:
        _set_global_rng_states(device, states or previous_states)
        yield
    finally:
        _set_global_rng_states(device, previous_states)


def seed_global_rng(
    generator: torch.Generator, device: torch.device
) -> AbstractContextManager[None]:
    """Return a context in which the global generators have a seed drawn from `generator`."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return fork_global_rng(device, create_rng_states(device, int(seed)))


def _set_global_rng_states(device: torch.device, states: Sequence[torch.Tensor]) -> None:
    torch.set_rng_state(states[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(states[1], device)
