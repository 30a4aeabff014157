"""The measurements that appear in no compared pair."""

from ..formatting import (
    MISSING,
    escape_control_characters,
    format_energy,
    format_energy_column,
    format_mass,
    format_mass_column,
    format_number,
)
from ..models import Measurement, Run
from . import tables
from .names import make_sort_key
from .tables import Role, Table, make_column


def find_unpaired(run: Run) -> list[Measurement]:
    """Return the measurements of `run` that have an energy but are in no compared pair."""
    paired_tests = {
        nodeid
        for comparison in run.comparisons
        if comparison.compared
        for side in comparison.profiles
        for nodeid in side.tests
    }
    unpaired = (
        measurement
        for measurement in run.measurements
        if measurement.test not in paired_tests
        and (measurement.joules or measurement.training_joules is not None)
    )
    return sorted(unpaired, key=lambda record: make_sort_key(record.test, record.params))


def build_unpaired_table(run: Run) -> Table:
    """Return a table with one row for each result of `find_unpaired`."""
    records = find_unpaired(run)
    nodeids = (escape_control_characters(record.test) for record in records)
    columns = [
        make_column("test", nodeids, Role.NAME),
        make_column("energy", format_energy_column([record.joules for record in records])),
        make_column("CO2", format_mass_column([record.co2_grams for record in records])),
        *tables.make_per_item_columns(records),
        *tables.make_training_columns(records),
        make_column("scores", (_format_scores(record) or MISSING for record in records), Role.NAME),
    ]
    has_user_supplied = any(record.training_given for record in records)
    notes = [tables.USER_SUPPLIED_NOTE] if has_user_supplied else []
    return Table("Other measurements", columns, notes=notes)


def format_unpaired(measurement: Measurement) -> str:
    """Return `measurement` as one line of text."""
    parts = []
    if measurement.joules:
        parts.append(f"energy {format_energy(measurement.joules)}")
        parts.append(f"CO2 {format_mass(measurement.co2_grams)}")
        if measurement.items:
            parts.append(f"per item {format_energy(measurement.serving_joules)}")
    if measurement.training_joules is not None:
        parts.append(f"training {tables.format_training_energy(measurement)}")
    parts.append(_format_scores(measurement))
    return f"{escape_control_characters(measurement.test)}: {', '.join(filter(None, parts))}"


def _format_scores(measurement: Measurement) -> str:
    return ", ".join(
        f"{tables.format_score_title(score.name)} {format_number(score.value)}"
        for score in (measurement.clean_accuracy, *measurement.scores)
        if score
    )
