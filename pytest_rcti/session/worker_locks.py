"""File locks that give a measured test exclusive use of a meter among a host's xdist workers."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

_POLL_INTERVAL_SECONDS = 0.01


def get_lock_directory(run_id: str) -> Path:
    """Return the temporary directory for the lock files of the xdist run `run_id`."""
    return Path(tempfile.gettempdir()) / f"pytest-rcti-{_hash_name(run_id)}"


class WorkerLocks:
    """A readers-writer lock for each metered resource.

    A resource has one writer lock file, and one reader lock file for each worker.

    Args:
        run_id: The id that all workers of the run share.
        worker_id: This worker's id.
        resources: The names of the resources that this worker's meter reads.
    """

    def __init__(self, run_id: str, worker_id: str, resources: Iterable[str]) -> None:
        self._directory = get_lock_directory(run_id)
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._worker_key = _hash_name(worker_id)
        # A fixed acquisition order prevents deadlock.
        self._resource_keys = sorted({_hash_name(resource) for resource in resources})

    @contextmanager
    def acquire(self, exclusive: bool) -> Iterator[None]:
        """Hold every resource: exclusively for a measured test, shared for any other test."""
        with ExitStack() as locks:
            for key in self._resource_keys:
                writer_path = self._directory / f"{key}.writer"
                if exclusive:
                    locks.enter_context(_lock_file(writer_path))
                    for reader_path in sorted(self._directory.glob(f"{key}.*.reader")):
                        locks.enter_context(_lock_file(reader_path))
                else:
                    with _lock_file(writer_path):
                        reader_path = self._directory / f"{key}.{self._worker_key}.reader"
                        locks.enter_context(_lock_file(reader_path))
            yield


def _lock_file(path: Path) -> AbstractContextManager[object]:
    return FileLock(path).acquire(poll_interval=_POLL_INTERVAL_SECONDS)


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
