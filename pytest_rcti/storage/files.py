"""Atomic writes and file locks."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError

_LOCK_TIMEOUT_SECONDS = 120


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an error."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = _make_temp_path(path.parent)
    try:
        with temp_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temp_path)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, or append to it if it is a stream."""
    data = text.encode(errors="backslashreplace")
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(b"\n" + data if path.is_file() and stream.tell() else data)
    else:
        with open_atomic(path) as file:
            file.write(data)


def check_writable(path: Path) -> None:
    """Check that `write_text` can write to `path`, without creating it.

    Raises:
        InputError: `path` is a directory, a Python file, or not writable.
    """
    try:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: permission denied")
        if path.suffix == ".py":
            raise InputError(
                f"will not write over the Python file {path}: give the option an output path"
            )
        if not is_stream(path):
            directory = next(parent for parent in path.resolve().parents if parent.exists())
            temp_path = _make_temp_path(directory)
            temp_path.touch(exist_ok=False)
            temp_path.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def is_stream(path: Path) -> bool:
    """Return True for a device, a pipe, /dev/stdout, or the GitHub Actions job summary."""
    summary_path = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary_path and path.resolve() == Path(summary_path).resolve():
        return True
    is_device_path = path.parent in (Path("/dev"), Path("/dev/fd"))
    return path.exists() and (is_device_path or not path.is_file())


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive lock for `path`, which the operating system releases if the holder dies.

    Raises:
        InputError: Another process held the lock for _LOCK_TIMEOUT_SECONDS.
    """
    from filelock import FileLock, Timeout

    lock_path = Path(f"{path.resolve()}.lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        while True:
            with (
                lock_path.open("ab") as opened_file,
                FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS),
            ):
                # Each holder deletes the lock file, and a lock on a deleted file excludes nobody.
                if lock_path.exists() and os.path.samestat(
                    os.fstat(opened_file.fileno()), lock_path.stat()
                ):
                    opened_file.close()
                    try:
                        yield
                    finally:
                        with suppress(OSError):  # On Windows, only filelock can delete it.
                            lock_path.unlink()
                    return
    except Timeout as error:
        raise InputError(
            f"cannot save {path}: another run has held {lock_path} for "
            f"{_LOCK_TIMEOUT_SECONDS} s. Wait for it to finish, or stop it"
        ) from error


def _make_temp_path(directory: Path) -> Path:
    return directory / f".{secrets.token_hex(8)}.tmp"
