"""Merging the runs of several CI shards."""

from collections.abc import Sequence

from ..errors import InputError
from ..formatting import escape_control_characters, format_name_list
from ..models import Run, TestResult


def merge_runs(runs: Sequence[Run]) -> Run:
    """Return one run with the tests of all `runs`.

    A test that is in several runs keeps its last result, unless an earlier result failed a gate
    or is more complete.

    Raises:
        InputError: The runs are of different commits.
    """
    if len(commits := sorted({run.commit for run in runs if run.commit})) > 1:
        raise InputError(
            "cannot merge runs of different commits "
            f"({escape_control_characters(format_name_list(commits, 4))}): merge only the shards "
            "of one commit, and use `pytest-rcti history` to follow several commits"
        )
    selected: dict[str, TestResult] = {}
    for run in runs:
        for nodeid, result in run.get_results().items():
            if nodeid not in selected or _get_priority(result) >= _get_priority(selected[nodeid]):
                selected[nodeid] = result
    kinds, completeness = {run.kind for run in runs}, {run.complete for run in runs}
    return Run(
        notes=tuple(note for run in runs for note in run.notes),
        failures=tuple(failure for run in runs for failure in run.failures),
        broken=tuple(nodeid for run in runs for nodeid in run.broken),
        kind=kinds.pop() if len(kinds) == 1 else "run",
        skipped_modules=tuple(module for run in runs for module in run.skipped_modules),
        time=max((run.time for run in runs if run.time), default=None),
        commit=commits[0] if all(run.commit for run in runs) else None,
        complete=False if False in completeness else None if None in completeness else True,
        accept_command=" && ".join(
            dict.fromkeys(run.accept_command for run in runs if run.accept_command)
        )
        or None,
        requirements=tuple(dict.fromkeys(entry for run in runs for entry in run.requirements)),
        embodied_grams_per_hour=runs[-1].embodied_grams_per_hour,
    ).replace_results(selected.values())


def is_usable_as_reference(result: TestResult) -> bool:
    """Return True if `result` has values that a later run can be compared with."""
    comparisons = result.comparisons
    return result.has_cost and (
        not comparisons or any(comparison.compared for comparison in comparisons)
    )


def _get_priority(result: TestResult) -> tuple[bool, ...]:
    return bool(result.failures), is_usable_as_reference(result), result.has_cost
