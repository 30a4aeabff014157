"""The carbon statement: each entry's grams, and what those figures cover."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..comparison.carbon import CarbonStatement, build_carbon_statement
from ..formatting import escape_control_characters, format_count, format_mass_column, format_number
from ..models import Environment, Run
from . import tables
from .ranking import Ranking
from .tables import Role, Table, make_column

TITLE = "Carbon statement"


class CarbonReport(NamedTuple):
    """One table for each ranking, and the lines that give the basis of all of them."""

    tables: list[Table]
    basis: list[str]


def build_carbon_report(run: Run, rankings: Sequence[Ranking]) -> CarbonReport:
    """Return the carbon statement of every entry of `rankings`."""
    measurements = {measurement.test: measurement for measurement in run.measurements}
    carbon_tables = []
    all_statements: list[CarbonStatement] = []
    for ranking in rankings:
        statements = {
            entry.name: statement
            for entry in ranking.entries
            if (
                statement := build_carbon_statement(
                    entry.candidate, ranking.volume, measurements, run.embodied_grams_per_hour
                )
            )
        }
        carbon_tables.append(_build_table(ranking, statements))
        all_statements += statements.values()
    return CarbonReport(carbon_tables, list(_format_basis(all_statements)) if rankings else [])


def _build_table(ranking: Ranking, statements: dict[str, CarbonStatement]) -> Table:
    rows = list(statements.values())
    unit = tables.get_serving_unit(ranking.baseline.summary)
    grams = {f"CO2 per 1,000 {unit}s": [row.grams_per_1000 for row in rows]}
    if any(row.training_grams for row in rows) and any(row.serving_grams for row in rows):
        grams["without training"] = [row.serving_grams_per_1000 for row in rows]
    if ranking.volume:
        grams[f"over {format_count(ranking.volume)} {unit}s"] = [row.total_grams for row in rows]
        if any(row.embodied_grams for row in rows):
            grams["of which embodied"] = [row.embodied_grams for row in rows]
    columns = [
        make_column("defence", statements, Role.NAME),
        *(make_column(title, format_mass_column(values)) for title, values in grams.items()),
    ]
    notes = []
    if all(row.is_sci_score for row in rows):
        notes.append(
            "CO2 per 1,000 items is an SCI score, (E x I + M) per R, within this boundary."
        )
    return Table(f"{TITLE}: {ranking.title}", columns, notes=notes)


def _format_basis(statements: Sequence[CarbonStatement]) -> Iterator[str]:
    has_training = any(statement.training_grams for statement in statements)
    work = "the training and the benchmarked calls" if has_training else "the benchmarked calls"
    yield (
        f"boundary: {work}, on the metered devices. It excludes idle time, storage and networking"
    )
    yield from dict.fromkeys(_format_environment(row.environment) for row in statements)
    grams_per_hour = statements[0].embodied_grams_per_hour
    if grams_per_hour is None:
        yield "embodied carbon: not included (--rcti-embodied)"
        return
    line = f"embodied carbon: {format_number(grams_per_hour)} g per hour of measured work"
    is_complete = all(statement.has_all_durations for statement in statements)
    yield line if is_complete else f"{line}, and none for a training whose duration is unknown"


def _format_environment(environment: Environment) -> str:
    kind = "measured by" if environment.measured else "estimated by"
    pue = "1 (not given)" if environment.pue is None else f"{environment.pue:g}"
    return escape_control_characters(
        f"energy {kind} {environment.meter}; grid {environment.grid} at "
        f"{format_number(environment.grams_per_kwh)} g CO2/kWh; PUE {pue}"
    )
