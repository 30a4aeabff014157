"""Downloads and checkpoints, kept outside the repository."""

import hashlib
import os
import zipfile
from pathlib import Path
from typing import Any

import platformdirs
import torch

from pytest_rcti.storage.files import open_atomic


def get_cache_directory() -> Path:
    directory = Path(os.environ.get("RCTI_CACHE") or platformdirs.user_cache_path("pytest-rcti"))
    directory.expanduser().mkdir(parents=True, exist_ok=True)
    return directory.expanduser()


class Checkpoint:
    """The state of one training, in a file named by a hash of the settings that determine it."""

    def __init__(self, name: str, *settings: object) -> None:
        self.key = f"{name}-{hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}"
        self.path = get_cache_directory() / f"{self.key}.pt"

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            # Torch does not verify the archive's checksums.
            with zipfile.ZipFile(self.path) as archive:
                if corrupt_member := archive.testzip():
                    raise ValueError(f"bad checksum in {corrupt_member}")
            state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ValueError(
                f"the cached model {self.path} is corrupt ({type(error).__name__}): "
                "delete it to train again"
            ) from error
        return state

    def save(self, state: dict[str, Any]) -> None:
        with open_atomic(self.path) as file:
            torch.save(state, file)
