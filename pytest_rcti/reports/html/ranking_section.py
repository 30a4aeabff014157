"""The content of one ranking's section of the page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...comparison.recommendation import build_recommendation, find_qualifying
from ...models import FailedValue, Measurement, Requirement
from ..ranking import Ranking, RankingEntry
from ..ranking_table import build_ranking_table
from ..recommendation import format_recommendation
from ..tables import Column, Role, Table, format_score_title, get_serving_unit
from .controls import serialize_ranking

type _ColumnKey = tuple[str, bool]  # the title, and whether it is a score's name


class RankingSection(NamedTuple):
    """A ranked table, its recommendation, and the data from which the script recomputes both."""

    table: Table
    headline_title: str
    row_classes: list[str]
    recommendation: list[str]
    script_data: dict[str, Any]


def build_ranking_section(
    ranking: Ranking, requirements: Sequence[Requirement], measurements: Mapping[str, Measurement]
) -> RankingSection:
    """Return the section for the run's volume and `requirements`."""
    qualifying = {candidate.test for candidate in find_qualifying(ranking.group, requirements)}
    selected = build_recommendation(ranking.group, requirements).test if requirements else None
    tests = [entry.candidate.test for entry in ranking.entries]
    table = build_ranking_table(ranking)
    failed_columns = _find_failed_columns(ranking, measurements)
    return RankingSection(
        table._replace(
            columns=[_mark_failures(column, failed_columns) for column in table.columns]
        ),
        format_score_title(ranking.group.headline_score.name),
        [
            "recommended" if test == selected else "" if test in qualifying else "unqualified"
            for test in tests
        ],
        format_recommendation(ranking, requirements),
        serialize_ranking(ranking),
    )


def _find_failed_columns(
    ranking: Ranking, measurements: Mapping[str, Measurement]
) -> list[set[_ColumnKey]]:
    """Return the columns to mark in each row. A test with any failure has its name marked."""
    columns: dict[RankingEntry, set[_ColumnKey]] = {entry: set() for entry in ranking.entries}
    for entry in ranking.entries:
        for measurement in filter(None, map(measurements.get, entry.summary.tests)):
            if measurement.failures:
                columns[entry].add(("defence", False))
            for value in measurement.failed_values:
                owner = ranking.baseline if value.is_baseline else entry
                columns[owner].add(_get_column_key(value, owner, ranking))
    return list(columns.values())


def _get_column_key(value: FailedValue, entry: RankingEntry, ranking: Ranking) -> _ColumnKey:
    match value.metric:
        case "rcti" if entry.pair and value.score == entry.pair.comparisons[0].score:
            return "RCTI", False
        case "rcti" | "score":  # The table has the RCTI of only the first score.
            return format_score_title(value.score), True
        case "serving":
            return f"per {get_serving_unit(entry.summary)}" if ranking.volume else "energy", False
    return value.metric, False


def _mark_failures(column: Column, failed_columns: Sequence[set[_ColumnKey]]) -> Column:
    key = column.title, column.role is Role.SCORE
    cells = [
        cell._replace(failed=cell.failed or key in keys)
        for cell, keys in zip(column.cells, failed_columns, strict=True)
    ]
    return column._replace(cells=cells)
