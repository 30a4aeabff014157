"""The detail table of one pair, with a row for each score."""

from collections.abc import Iterator, Sequence

from ..formatting import (
    escape_control_characters,
    format_count,
    format_energy,
    format_mass,
    format_mass_column,
    format_number,
    format_point_difference,
)
from ..models import Comparison, Interval
from . import tables
from .pairs import Pair
from .tables import Cell, Column, Role, Table, format_score_title, make_change_cell, make_column

_COLUMNS = (
    ("score", Role.NAME),
    ("baseline", Role.VALUE),
    ("defence", Role.VALUE),
    ("pt", Role.VALUE),
    ("change", Role.VALUE),
    ("RCTI", Role.VALUE),
)


def build_pair_table(pair: Pair) -> Table:
    """Return the costs and scores of `pair`, which must have at least one compared score."""
    comparisons = pair.compared
    rows = [_make_score_row(pair, comparison) for comparison in comparisons]
    grams_per_point = format_mass_column([comparison.grams_per_point for comparison in comparisons])
    columns = [
        *tables.transpose_rows(_COLUMNS, rows),
        make_column("CO2/pt", grams_per_point),
        Column("class", list(map(tables.make_class_cell, comparisons)), Role.CLASS),
    ]
    return Table(
        f"{pair.name} vs {pair.baseline_name.format_relative_to(pair.name.module)}",
        columns,
        preamble=list(_format_preamble(comparisons[0])),
        notes=[*_format_score_notes(comparisons), *tables.format_floor_notes(comparisons)],
    )


def _make_score_row(pair: Pair, comparison: Comparison) -> tuple[Cell, ...]:
    score, baseline_score = comparison.robustness or 0, comparison.baseline_robustness or 0
    return (
        Cell(format_score_title(comparison.score)),
        Cell(format_number(baseline_score)),
        Cell(format_number(score), failed=comparison.score in pair.regressed_scores),
        Cell(format_point_difference(score, baseline_score)),
        make_change_cell(comparison.robustness_change, comparison.robustness_interval),
        tables.make_rcti_cell(comparison),
    )


def _format_preamble(comparison: Comparison) -> Iterator[str]:
    robust, baseline = comparison.profiles
    unit, volume = tables.get_serving_unit(baseline), comparison.volume
    label = f"total cost at {format_count(volume)} {unit}s" if volume else "energy"
    yield (
        f"{label}: {format_energy(robust.whole_joules)} vs {format_energy(baseline.whole_joules)}, "
        f"CO2 {format_mass(robust.whole_co2_grams)} vs {format_mass(baseline.whole_co2_grams)}, "
        f"change {make_change_cell(comparison.carbon_change, comparison.carbon_interval)}"
    )
    if robust.training_joules is not None:
        change = _format_change(
            robust.training_joules, baseline.training_joules, comparison.training_change_interval
        )
        energies = " vs ".join(map(tables.format_training_energy, (robust, baseline)))
        yield f"training: {energies}{change}"
    if volume and robust.serving_joules is not None:
        change = _format_change(
            robust.serving_joules, baseline.serving_joules, comparison.serving_change_interval
        )
        energies = " vs ".join(format_energy(side.serving_joules) for side in (robust, baseline))
        yield f"per {unit}: {energies}{change}"
    if robust.accuracy and baseline.accuracy:
        values = robust.accuracy.value, baseline.accuracy.value
        change = f", {format_point_difference(*values)} pt" if max(values) <= 1 else ""
        bounds = ", ".join(map(format_number, robust.accuracy.interval or ()))
        accuracy = Cell(format_number(values[0]), bounds and f"[{bounds}]")
        yield f"accuracy: {accuracy} vs {format_number(values[1])}{change}"
    for owner, side in (("the defence", robust), ("the baseline", baseline)):
        if side.warm_up_joules:
            energy = format_energy(side.warm_up_joules)
            yield f"{owner}'s first call took {energy}, and is excluded as a warm-up"
    if comparison.repeat_over:
        parameter = escape_control_characters(comparison.repeat_over)
        yield f"values are the mean of {len(robust.tests)} repeats over {parameter}"
    if comparison.why_not_in_turns:
        yield tables.format_sequential_reason(comparison.why_not_in_turns)
    if comparison.machine_drift:
        drift = tables.format_drift(comparison.machine_drift)
        yield f"the cost intervals include a drift of {drift}"


def _format_change(value: float, baseline_value: float | None, interval: Interval | None) -> str:
    if not baseline_value:
        return ""
    return f", change {make_change_cell(value / baseline_value - 1, interval)}"


def _format_score_notes(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        title = format_score_title(comparison.score)
        if comparison.profiles[0].score.lower_is_better:
            yield f"{title}: lower is better, so a decrease is shown as a positive change"
        if comparison.price is not None:
            yield (
                f"{title}: cost and robustness both fell, so the class is based on the "
                f"trade-off ratio, {format_number(comparison.price)}"
            )
