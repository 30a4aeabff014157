"""The JSON format of runs and references."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..comparison.recommendation import build_recommendations
from ..errors import InputError
from ..formatting import format_accept_hint, format_failures
from ..models import FORMAT, VERSION, Comparison, Measurement, RepeatEnergy, Run, TestResult
from .migration import migrate_run

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MAX_BYTES = 512 * 2**20
# A reference is committed, so it omits the keys that change on every save.
_RUN_ONLY_KEYS = (
    *("time", "commit", "complete", "skipped_modules", "accept_command"),
    *("requirements", "embodied_grams_per_hour", "recommendations"),
)


def serialize_run(run: Run) -> str:
    """Return `run` as the text of a JSON file."""
    return encode_records(build_content(run), indent=1) + "\n"


def build_content(run: Run) -> dict[str, Any]:
    """Return the top-level JSON object of `run`, for `encode_records`."""
    content = {"format": FORMAT, "version": VERSION, "kind": run.kind, **_get_fields(run)}
    # Derived on every write and never read, so it cannot disagree with the comparisons.
    content["recommendations"] = build_recommendations(run)
    for key in _RUN_ONLY_KEYS if run.kind == "reference" else ():
        del content[key]
    return content


def encode_records(records: object, indent: int | None = None) -> str:
    """Return any nesting of records as strict JSON."""
    return json.dumps(records, default=_get_fields, allow_nan=False, indent=indent)


def serialize_result(result: TestResult) -> str:
    """Return one test's result as JSON, for transfer between processes of one run."""
    return json.dumps(result, default=vars, allow_nan=False)


def parse_result(text: str) -> TestResult:
    """Return the result that `serialize_result` encoded."""
    result: TestResult = _get_adapter(TestResult).validate_python(json.loads(text))
    return result


def parse_run(text: str | bytes) -> Run:
    """Parse a run or a reference of any supported format version.

    Raises:
        ValueError: `text` is not a complete, valid run. The message gives the cause.
    """
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged, or is not JSON ({error})") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'it is another kind of file: expected "format": "{FORMAT}"')
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it has the newer format version {version}: upgrade pytest-rcti")
    if version not in (1, VERSION):
        raise ValueError(f"it is damaged (its version is {version!r}, expected 1 or {VERSION})")
    if not content.keys() >= {"measurements", "comparisons"}:
        raise ValueError('it is damaged (it lacks the key "measurements" or "comparisons")')
    run = _validate_content(content)
    run = replace(run, measurements=tuple(map(_remove_accept_hint, run.measurements)))
    run = migrate_run(_remove_accept_hint(run), content)
    _check_comparisons(run)
    return run


def load_run(path: Path) -> Run:
    """Read a run or a reference from `path`.

    Raises:
        InputError: The file is unreadable, larger than MAX_BYTES, or not a valid run.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return parse_run(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _get_fields(record: object) -> dict[str, Any]:
    """In a file, `failures` ends with the accept command as a message."""
    if isinstance(record, Measurement | Run):
        return vars(record) | {"failures": format_failures(record)}
    return vars(record)


def _remove_accept_hint[Record: (Measurement, Run)](record: Record) -> Record:
    if record.accept_command is None:
        return record
    hint = format_accept_hint(record.accept_command)
    return replace(record, failures=tuple(text for text in record.failures if text != hint))


@cache
def _get_adapter(record_type: type) -> "TypeAdapter[Any]":
    # Imported late, because a run that reads no file does not need pydantic.
    from pydantic import TypeAdapter

    return TypeAdapter(record_type)


def _validate_content(content: dict[str, Any]) -> Run:
    from pydantic import ValidationError

    try:
        run: Run = _get_adapter(Run).validate_python(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        error_path = ".".join(map(str, first_error["loc"]))
        raise ValueError(f"it is damaged ({error_path}: {first_error['msg']})") from error
    return run


def _check_comparisons(run: Run) -> None:
    nodeids = {measurement.test for measurement in run.measurements}
    keys = {(comparison.test, comparison.score) for comparison in run.comparisons}
    if len(nodeids) < len(run.measurements) or len(keys) < len(run.comparisons):
        raise ValueError("it is damaged (a test is listed twice)")
    for comparison in run.comparisons:
        if comparison.compared and not (comparison.test in nodeids and _is_complete(comparison)):
            raise ValueError(f"it is damaged (the values of {comparison.test} are incomplete)")


def _is_complete(comparison: Comparison) -> bool:
    robust, baseline = comparison.profile, comparison.baseline_profile
    if not (robust and baseline) or comparison.baseline_robustness is None:
        return False
    serving = {comparison.joules, comparison.baseline_joules}
    serving |= {robust.serving_joules, baseline.serving_joules}
    training = {robust.training_joules, baseline.training_joules}
    has_serving = all(joules is not None and joules > 0 for joules in serving)
    has_training = all(joules is not None and joules >= 0 for joules in training)
    return (
        (has_serving or serving == {None})
        and (has_training or training == {None})
        and (has_serving or has_training)
        and baseline.whole_joules > 0
        and all(map(_has_valid_energies, comparison.repeat_energies))
        and (comparison.carbon_change or 0) >= -1
    )


def _has_valid_energies(repeat: RepeatEnergy) -> bool:
    robust, baseline = repeat.robust, repeat.baseline
    values = [side.joules for side in (robust, baseline)] + [robust.items, baseline.items]
    return (
        all(value is None or value > 0 for value in (*values, repeat.call_ratio))
        and all((side.training_joules or 0) >= 0 for side in (robust, baseline))
        and bool(robust.joules) == bool(baseline.joules)
        and bool(baseline.joules or baseline.training_joules)
    )
