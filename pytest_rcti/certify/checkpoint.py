"""Saving a prediction after each round, and resuming it.

Unfinished images keep their vote counts, and the generators keep their state. Restarting those
images would give each another attempt at a false certificate, and restarting a generator would
count the same noise twice. See docs/proofs.md.
"""

import hashlib
import json
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from numpy.typing import NDArray

from .checkpoint_file import Arrays, CheckpointFile
from .dtypes import Counts, Records
from .fingerprint import Fingerprint, get_tensor_bytes
from .images import ImageStream
from .pre_noise import FeatureExtractor
from .rng import fork_global_rng, get_global_rng_states
from .scheduler import Pool
from .stopping_rule import VoteCounts


class Checkpoint:
    """A context manager for one run's checkpoint. Call `resume` before the other methods.

    Attributes:
        generator: The noise source, which `resume` sets to the saved state.
        saved_results: The results of the images that earlier runs finished.
        saved_seconds: The wall time of earlier runs.
    """

    def __init__(
        self,
        path: Path,
        fingerprint: Fingerprint,
        stream: ImageStream,
        generator: torch.Generator | None,
    ) -> None:
        self._path, self._fingerprint, self._stream = path, fingerprint, stream
        self._device = stream.peek_images(0).device
        self._image_digest = hashlib.sha256()
        self._unsaved_state: Arrays = {}
        self.generator = generator
        self.saved_results: list[Records] = []
        self.saved_seconds = 0.0

    def __enter__(self) -> Self:
        self._exit_stack = ExitStack()
        self._file = self._exit_stack.enter_context(closing(CheckpointFile(self._path)))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def resume(self, extractor: FeatureExtractor, chunk_size: int) -> Pool:
        """Return the saved pool, and advance the stream past the images that were read before."""
        state, self.saved_results = self._file.read()
        if not state:
            self._unsaved_state = {
                "fingerprint": _encode_json(self._fingerprint.values),
                "logits": self._fingerprint.logits,
            }
            return Pool()
        saved_fingerprint = Fingerprint(json.loads(state["fingerprint"].item()), state["logits"])
        if difference := self._fingerprint.find_difference(saved_fingerprint):
            self._raise_mismatch(difference)
        position, records = json.loads(state["position"].item()), state["pool"]
        next_index, indices = position["next_index"], records["index"].copy()
        saved_indices = np.concatenate([indices, *(chunk["index"] for chunk in self.saved_results)])
        if not np.array_equal(np.sort(saved_indices), np.arange(next_index)):
            raise ValueError(
                f"checkpoint={str(self._path)!r} is corrupt: it must have 1 entry for each of "
                f"{next_index} images, got {len(saved_indices)} entries; use another path, or "
                "delete the file"
            )
        pool_images = self._skip_images(next_index, indices, chunk_size)
        if self._image_digest.hexdigest() != position["image_digest"]:
            self._raise_mismatch(f"the first {next_index} images differ from the saved run's")
        if self._is_stream_exhausted() != position["is_stream_exhausted"]:
            self._raise_mismatch(f"only one of the two runs has exactly {next_index} images")
        self.saved_seconds = position["seconds"]
        self._restore_generators(state["rng"], position["rng_sizes"], position["has_generator"])
        return Pool(
            next_index,
            indices,
            records["remaining_draws"],
            VoteCounts(records["draws"], records["totals"], records["initial_scores"]),
            extractor.compute_features(torch.cat(pool_images)) if len(indices) else None,
        )

    def read_images(self, count: int) -> torch.Tensor | None:
        """Read from the stream, and include the images in the saved digest."""
        images = self._stream.read_images(count)
        if images is not None:
            self._image_digest.update(get_tensor_bytes(images))
        return images

    def save_round(self, results: Records, pool: Pool, seconds: float) -> None:
        """Atomically save the images that a round finished, and the state after that round."""
        rng_states = get_global_rng_states(self._device)
        if self.generator is not None:
            rng_states.append(self.generator.get_state())
        position = {
            "next_index": pool.next_index,
            "image_digest": self._image_digest.hexdigest(),
            "is_stream_exhausted": self._is_stream_exhausted(),
            "seconds": seconds,
            "rng_sizes": [len(state) for state in rng_states],
            "has_generator": self.generator is not None,
        }
        state = {
            "position": _encode_json(position),
            "pool": _encode_pool(pool),
            "rng": torch.cat(rng_states).numpy(),
        }
        self._file.write({**self._unsaved_state, **state}, results)
        self._unsaved_state = {}

    def _skip_images(self, count: int, kept_indices: Counts, chunk_size: int) -> list[torch.Tensor]:
        """Read up to `count` images, and return those at `kept_indices`."""
        kept = []
        for start in range(0, count, chunk_size):
            if (images := self.read_images(min(chunk_size, count - start))) is None:
                break
            is_kept = np.isin(start + np.arange(len(images)), kept_indices)
            kept.append(images[torch.from_numpy(is_kept).to(images.device)])
        return kept

    def _restore_generators(
        self, saved_bytes: NDArray[np.uint8], sizes: list[int], has_generator: bool
    ) -> None:
        states = [state.clone() for state in torch.from_numpy(saved_bytes).split(sizes)]
        if has_generator:
            self.generator = self.generator or torch.Generator(self._device)
            self.generator.set_state(states.pop())
        else:
            self.generator = None
        # The global generators supply a random net's numbers, and the noise by default.
        self._exit_stack.enter_context(fork_global_rng(self._device, states))

    def _is_stream_exhausted(self) -> bool:
        return not len(self._stream.peek_images(1))

    def _raise_mismatch(self, difference: str) -> NoReturn:
        raise ValueError(
            f"checkpoint={str(self._path)!r} belongs to another run: {difference}; repeat the "
            "original call, use another path, or delete the file"
        )


def _encode_json(value: object) -> NDArray[np.bytes_]:
    return np.array(json.dumps(value).encode())


def _encode_pool(pool: Pool) -> Records:
    assert pool.counts is not None
    columns: dict[str, NDArray[Any]] = {
        "index": pool.indices,
        "remaining_draws": pool.remaining_draws,
        **vars(pool.counts),
    }
    dtype = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    records = np.zeros(len(pool.indices), dtype)
    for name, column in columns.items():
        records[name] = column
    return records
