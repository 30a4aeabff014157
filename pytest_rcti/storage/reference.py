"""Loading and updating a reference: the saved run that `--rcti-compare` compares with."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..formatting import format_score_name
from ..models import Run, TestResult
from . import schema
from .files import lock_file, write_text
from .merging import is_usable_as_reference


class Reference:
    """A saved run, indexed for the regression gate.

    Args:
        path: The file to read.
        name: The path as the user typed it, for messages.

    Attributes:
        measurements: The measurements, keyed by pytest's node id.
        comparisons: The comparisons, keyed by the robust test's node id, then by score name.

    Raises:
        InputError: The file does not exist or is not a valid run.
    """

    def __init__(self, path: Path, name: str) -> None:
        if not path.exists():
            raise InputError(f"the reference {path} does not exist: create it with --rcti-save")
        run = Run().replace_results(_select_reference_results(schema.load_run(path)).values())
        self.name = name
        self.measurements = {measurement.test: measurement for measurement in run.measurements}
        self.comparisons = {
            nodeid: {comparison.score: comparison for comparison in comparisons}
            for nodeid, comparisons in run.group_comparisons().items()
        }


class SaveSummary(NamedTuple):
    """The number of tests saved, and a description of each test, pair or score dropped."""

    test_count: int
    dropped: list[str]


def save_reference(run: Run, path: Path, removed_tests: Container[str] = ()) -> SaveSummary:
    """Merge the results of `run` into the reference at `path`.

    Args:
        run: Its tests without a cost or with a failed gate are not saved.
        path: The reference, which is created if it does not exist.
        removed_tests: The node ids to drop from the reference.

    Raises:
        InputError: `path` holds something other than a valid run, or its lock timed out.
    """
    # A run can pass with a failed gate if that test is marked xfail.
    passed = (result for result in run.get_results().values() if not result.failures)
    new_results = _select_reference_results(Run().replace_results(passed))
    if not (new_results or (removed_tests and path.exists())):
        return SaveSummary(0, [])
    with lock_file(path):
        previous = _select_reference_results(schema.load_run(path)) if path.exists() else {}
        results = {
            nodeid: result for nodeid, result in previous.items() if nodeid not in removed_tests
        } | new_results
        reference = Run(kind="reference").replace_results(results.values())
        write_text(path, schema.serialize_run(reference))
    return SaveSummary(len(new_results), list(_describe_dropped_results(previous, results)))


def _describe_dropped_results(
    previous: Mapping[str, TestResult], current: Mapping[str, TestResult]
) -> Iterator[str]:
    for nodeid, result in previous.items():
        if nodeid not in current:
            yield nodeid
            continue
        if result.comparisons and not current[nodeid].comparisons:
            yield f"{nodeid} (its pair with {result.comparisons[0].baseline})"
        current_names = _get_score_names(current[nodeid])
        for name in _get_score_names(result):
            if name not in current_names:
                yield f"{nodeid} (its score {format_score_name(name)})"


def _get_score_names(result: TestResult) -> list[str | None]:
    return [score.name for score in result.measurement.scores] if result.measurement else []


def _select_reference_results(run: Run) -> dict[str, TestResult]:
    """Return the results that can serve as a reference, without their gate results."""
    return {
        nodeid: TestResult(
            replace(result.measurement, failures=(), failed_values=(), accept_command=None),
            tuple(
                replace(comparison, drift=None)
                for comparison in result.comparisons
                if comparison.compared
            ),
        )
        for nodeid, result in run.get_results().items()
        if result.measurement and is_usable_as_reference(result)
    }
