"""Validation of a report's output path."""

from pathlib import Path

from . import reports
from .errors import InputError
from .storage import schema
from .storage.files import check_writable, is_stream

_PREFIX_BYTES = 4096


def check_output(path: Path) -> None:
    """Check that a report can be written to `path`.

    Raises:
        InputError: `path` is not writable, or holds anything other than an earlier report.
    """
    check_writable(path)
    if is_stream(path) or not path.exists():
        return
    with path.open("rb") as file:
        prefix = file.read(_PREFIX_BYTES)
    if not prefix or reports.is_report(prefix):
        return
    try:
        kind = schema.load_run(path).kind
    except InputError as error:
        raise InputError(
            f"will not write over {path}, which is not a report that this version of pytest-rcti "
            "wrote: choose another path, or delete the file"
        ) from error
    if kind == "reference":
        raise InputError(
            f"will not write over the reference {path}: choose another path, or use --rcti-save"
        )
    if kind is None:
        raise InputError(
            f"will not write over {path}: a file of format version 1 does not say whether it is a "
            "reference. If it is an old report, delete it"
        )
