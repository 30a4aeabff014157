"""How each pair's costs and scores have changed since the reference."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..formatting import format_energy, format_energy_column, format_number, format_percent
from ..models import Comparison, Interval, ReferenceChange
from . import tables
from .pairs import Pair
from .tables import EMPTY_CELL, Cell, Mark, Role, Table, make_change_cell

_COLUMNS = (
    ("test", Role.NAME),
    ("gate", Role.CLASS),
    ("metric", Role.NAME),
    ("reference to current", Role.VALUE),
    ("change in cost ratio", Role.VALUE),
    ("limit", Role.VALUE),
)


class MetricDiff(NamedTuple):
    """One cost or score of a pair."""

    name: Cell
    values: Cell  # The robust test's value in the reference and in this run.
    ratio_change: Cell = EMPTY_CELL  # For a cost, the change of its ratio to the baseline's.
    limit: Cell = EMPTY_CELL  # The largest `ratio_change` that passes.


class ReferenceDiff(NamedTuple):
    """One pair, compared with the reference."""

    name: Cell
    outcome: Cell
    metrics: list[MetricDiff]


def build_reference_diffs(pairs: Sequence[Pair]) -> list[ReferenceDiff]:
    """Return a diff for each pair that was compared with a reference, failures first."""
    diffs = []
    for pair in sorted(pairs, key=lambda pair: not pair.failed):
        changes = [
            (comparison, comparison.drift) for comparison in pair.compared if comparison.drift
        ]
        if not changes:
            continue
        is_undecided = any(change.undecided for _, change in changes)
        failed_parts = {part for _, change in changes for part in change.failed}
        outcome = Cell(
            "failed" if pair.failed else "passed", marks=Mark.UNCERTAIN if is_undecided else ""
        )
        metrics = [
            *_build_cost_diffs(*changes[0], failed_parts),
            *(_build_score_diff(comparison, change) for comparison, change in changes),
        ]
        diffs.append(ReferenceDiff(Cell(str(pair.name)), outcome, metrics))
    return diffs


def build_reference_table(diffs: Sequence[ReferenceDiff]) -> Table:
    """Return a table with one row for each metric of each diff."""
    rows = []
    for diff in diffs:
        rows.append((diff.name, diff.outcome, *diff.metrics[0]))
        rows += [(EMPTY_CELL, EMPTY_CELL, *metric) for metric in diff.metrics[1:]]
    return Table("Changes since the reference", tables.transpose_rows(_COLUMNS, rows))


def format_reference_diff(diff: ReferenceDiff) -> str:
    """Return `diff` as one line of text."""
    metrics = "; ".join(
        f"{metric.name} {metric.values}"
        + (f", cost ratio {metric.ratio_change}" if metric.ratio_change.text else "")
        + (f" (limit {metric.limit})" if metric.limit.text else "")
        for metric in diff.metrics
    )
    return f"{diff.name} {diff.outcome.text}. Since the reference: {metrics}"


def _build_cost_diffs(
    comparison: Comparison, change: ReferenceChange, failed_parts: Collection[str]
) -> list[MetricDiff]:
    robust, diffs = comparison.profiles[0], []
    primary = change.carbon_change, change.carbon_interval, change.carbon_limit
    training = change.training_change, change.training_interval, change.training_limit
    if robust.serving_joules is None:
        training = primary  # Without a metered call, `carbon_change` is that of the training.
    else:
        name = f"per {tables.get_serving_unit(robust)}"
        energies = _make_energy_cell(change.reference_serving_joules, robust.serving_joules)
        diffs.append(_make_cost_diff(name, energies, *primary, "serving" in failed_parts))
    if training[0] is not None or "training" in failed_parts:
        energies = _make_energy_cell(change.reference_training_joules, robust.training_joules)
        diffs.append(_make_cost_diff("training", energies, *training, "training" in failed_parts))
    return diffs


def _make_cost_diff(
    name: str,
    energies: Cell,
    change: float | None,
    interval: Interval | None,
    limit: float | None,
    failed: bool,
) -> MetricDiff:
    limit_cell = EMPTY_CELL if limit is None else Cell(format_percent(limit))
    return MetricDiff(Cell(name), energies, make_change_cell(change, interval, failed), limit_cell)


def _build_score_diff(comparison: Comparison, change: ReferenceChange) -> MetricDiff:
    values = " to ".join(map(format_number, (change.reference_robustness, comparison.robustness)))
    name = tables.format_score_title(comparison.score)
    return MetricDiff(Cell(name), Cell(values, failed="score" in change.failed))


def _make_energy_cell(reference_joules: float | None, current_joules: float | None) -> Cell:
    if reference_joules is None:
        return Cell(format_energy(current_joules))
    return Cell(" to ".join(format_energy_column([reference_joules, current_joules])))
