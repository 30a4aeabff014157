"""The checkpoint file: an SQLite database of checksummed NumPy arrays."""

import io
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Arrays = Mapping[str, NDArray[Any]]

_APPLICATION_ID = int.from_bytes(b"RCTI")
# Increase this if the stored arrays or any stopping rule change.
_FORMAT_VERSION = 1
# A new file has no results to lose, so creating it needs no fsync.
_SCHEMA = f"""
PRAGMA synchronous = OFF;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT_VERSION};
CREATE TABLE state (name TEXT PRIMARY KEY, array BLOB NOT NULL);
CREATE TABLE results (array BLOB NOT NULL);
COMMIT;
"""


class CheckpointFile:
    """Stores named state arrays and a list of result arrays. It is locked until `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_writable = False
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors():
            self._connection = sqlite3.connect(path.absolute(), timeout=0)
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            # Reading must not merge the write-ahead log of a killed run into the file.
            has_log = path.with_name(f"{path.name}-wal").exists()
            self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)

    def read(self) -> tuple[Arrays, list[NDArray[Any]]]:
        """Return the saved state and results, which are empty for a new file."""
        execute = self._connection.execute
        with self._translate_errors():
            header = execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            if not self._path.stat().st_size:
                self._connection.executescript(_SCHEMA)
            elif header != (_APPLICATION_ID, _FORMAT_VERSION):
                raise sqlite3.DatabaseError(f"not a checkpoint of format version {_FORMAT_VERSION}")
            state = {name: _decode_array(blob) for name, blob in execute("SELECT * FROM state")}
            return state, [_decode_array(blob) for (blob,) in execute("SELECT * FROM results")]

    def write(self, state: Arrays, results: NDArray[Any]) -> None:
        """Replace the named state arrays and append `results`, in one transaction."""
        connection = self._connection
        with self._translate_errors():
            if not self._is_writable:
                # With these settings a commit is atomic without an fsync.
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
                self._is_writable = True
            rows = [(name, _encode_array(array)) for name, array in state.items()]
            with connection:
                connection.executemany("REPLACE INTO state VALUES (?, ?)", rows)
                if len(results):
                    connection.execute("INSERT INTO results VALUES (?)", [_encode_array(results)])

    def close(self) -> None:
        """Release the lock."""
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(
                f"cannot access checkpoint={str(self._path)!r}: {error}; use a writable file "
                "that no other run has open"
            ) from error
        except (sqlite3.DatabaseError, zlib.error) as error:
            raise ValueError(
                f"checkpoint={str(self._path)!r} is corrupt or in another format: {error}; "
                "use another path, or delete the file"
            ) from error


def _encode_array(array: NDArray[Any]) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return zlib.compress(buffer.getbuffer(), level=0)  # Level 0 only adds a checksum.


def _decode_array(blob: bytes) -> NDArray[Any]:
    return np.asarray(np.load(io.BytesIO(zlib.decompress(blob))))
