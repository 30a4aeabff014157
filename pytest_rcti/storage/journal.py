"""Incremental writing of a run's JSON, so that a killed run keeps its finished tests."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..models import Run, TestResult
from . import schema
from .files import open_atomic

# In writing order: a measurement must be in the file before the comparisons that refer to it.
_LIST_KEYS = ("broken", "measurements", "comparisons")
_MIN_PADDING_BYTES = 2**15


class Journal:
    """A JSON file that is valid after every write.

    Each list ends in padding, which new records overwrite in place. The file is rewritten only
    when a list outgrows its capacity, which then doubles, so the total cost stays linear.

    Args:
        path: The file to write.
        header: The run's fields other than its test results.
    """

    def __init__(self, path: Path, header: Run) -> None:
        self._path = path
        self._header = replace(header, complete=False)
        self._encoded_results: dict[str, dict[str, bytes]] = {}
        self._padding: dict[str, range] = {}  # file offsets, by list key
        self._nonempty_keys: set[str] = set()
        self._rewrite_file()

    def add(self, nodeid: str, result: TestResult) -> None:
        """Write a test's result, which replaces an earlier one for `nodeid`."""
        is_new = nodeid not in self._encoded_results
        lists: tuple[Iterable[object], ...] = (
            [nodeid] if result.errored else [],
            [result.measurement] if result.measurement else [],
            result.comparisons,
        )
        encoded = dict(zip(_LIST_KEYS, map(_encode_lines, lists), strict=True))
        self._encoded_results[nodeid] = encoded
        fits = all(len(data) < len(self._padding[key]) for key, data in encoded.items())
        if not (is_new and fits and self._path.exists()):
            self._rewrite_file()
            return
        with self._path.open("r+b", buffering=0) as file:
            for key, data in encoded.items():
                if data:
                    file.seek(self._padding[key].start)
                    byte_count = file.write(b"," * (key in self._nonempty_keys) + data)
                    self._padding[key] = self._padding[key][byte_count:]
                    self._nonempty_keys.add(key)

    def _rewrite_file(self) -> None:
        content = schema.build_content(self._header)
        header = {key: value for key, value in content.items() if key not in _LIST_KEYS}
        with open_atomic(self._path) as file:
            file.write(schema.encode_records(header).removesuffix("}").encode())
            self._nonempty_keys.clear()
            for key in _LIST_KEYS:
                chunks = (encoded[key] for encoded in self._encoded_results.values())
                if data := b",".join(filter(None, chunks)):
                    self._nonempty_keys.add(key)
                file.write(f', "{key}": ['.encode() + data)
                padding_bytes = max(len(data), _MIN_PADDING_BYTES)
                self._padding[key] = range(file.tell(), file.tell() + padding_bytes)
                file.write(b" " * padding_bytes + b"]")
            file.write(b"}\n")


def _encode_lines(records: Iterable[object]) -> bytes:
    return ",".join(f"\n{schema.encode_records(record)}" for record in records).encode()
