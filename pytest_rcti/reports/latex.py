"""LaTeX tables that need no package, with one row for each score of each pair."""

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from ..formatting import (
    MISSING,
    escape_control_characters,
    format_energy_column,
    format_mass_column,
    format_number,
    format_percent,
)
from ..models import Comparison, Run
from . import messages, tables
from .carbon import build_carbon_report
from .latex_escapes import escape_comment, escape_text
from .pairs import Pair, group_by_pair
from .ranking import build_rankings
from .recommendation import format_recommendation
from .tables import Cell, Column, Role, Table, make_column
from .unpaired_table import build_unpaired_table

_SCORE_COLUMNS = (
    ("cost change", Role.VALUE),
    ("baseline score", Role.VALUE),
    ("defence score", Role.VALUE),
    ("score change", Role.VALUE),
    ("RCTI", Role.VALUE),
    ("class", Role.CLASS),
)


def render(run: Run) -> str:
    """Return a `tabular` of the pairs, of each carbon statement and of the other measurements."""
    comments = [
        f"{messages.TITLE}, by pytest-rcti",
        *messages.format_warnings(run),
        *messages.format_environment(run),
        *messages.format_gate_failures(run),
    ]
    lines = [f"% {escape_comment(comment)}" for comment in comments]
    pairs = group_by_pair(run)
    lines += _render_table(_build_scores_table(pairs))
    rankings = build_rankings(pairs)
    carbon = build_carbon_report(run, rankings)
    for ranking, table in zip(rankings, carbon.tables, strict=True):
        recommendation = format_recommendation(ranking, run.requirements)
        notes = [table.title, *table.notes, *carbon.basis, *recommendation]
        lines += _render_table(table._replace(notes=notes), r"p{0.9\linewidth}")
    lines += _render_table(build_unpaired_table(run))
    return "\n".join(lines) + "\n"


def _build_scores_table(pairs: Sequence[Pair]) -> Table:
    comparisons = [comparison for pair in pairs for comparison in pair.comparisons]
    score_names = (tables.format_score_title(comparison.score) for comparison in comparisons)
    columns = [
        *_make_name_columns([pair for pair in pairs for _ in pair.comparisons]),
        make_column("score", score_names, Role.NAME),
        *_make_summary_columns(comparisons),
        *tables.transpose_rows(_SCORE_COLUMNS, list(map(_make_score_row, comparisons))),
    ]
    notes = tables.format_floor_notes(comparisons)
    if any(comparison.profile and comparison.profile.training_given for comparison in comparisons):
        notes.append(tables.USER_SUPPLIED_NOTE)
    if any(comparison.in_doubt for comparison in comparisons):
        notes.append(tables.UNCERTAIN_NOTE)
    if any(comparison.excessive_accuracy_loss for comparison in comparisons):
        notes.append(tables.ACCURACY_LOSS_NOTE)
    return Table("", columns, notes=notes)


def _make_name_columns(pairs: Sequence[Pair]) -> Iterator[Column]:
    names = {
        "test": [pair.name for pair in pairs],
        "baseline": [pair.baseline_name for pair in pairs],
    }
    is_one_module = len({name.module for column in names.values() for name in column}) == 1
    for title, column in names.items():
        texts = (name.local_name if is_one_module else str(name) for name in column)
        yield make_column(title, texts, Role.NAME)
    for parameter in dict.fromkeys(parameter for pair in pairs for parameter in pair.params):
        values = (str(pair.params.get(parameter, MISSING)) for pair in pairs)
        title = escape_control_characters(parameter)
        yield make_column(title, map(escape_control_characters, values), Role.NAME)


def _make_summary_columns(comparisons: Sequence[Comparison]) -> Iterator[Column]:
    sides = [comparison.profile for comparison in comparisons]
    totals = format_energy_column([side.whole_joules if side else None for side in sides])
    has_volume = any(comparison.volume for comparison in comparisons)
    yield make_column("cost" if has_volume else "energy", totals)
    grams = [side.whole_co2_grams if side else None for side in sides]
    yield make_column("CO2", format_mass_column(grams))
    yield from tables.make_training_columns(sides)
    yield from tables.make_per_item_columns(sides)
    accuracies = [side.accuracy.value if side and side.accuracy else None for side in sides]
    if any(accuracy is not None for accuracy in accuracies):
        yield make_column("accuracy", map(format_number, accuracies))


def _make_score_row(comparison: Comparison) -> tuple[Cell, ...]:
    return (
        Cell(format_percent(comparison.carbon_change)),
        Cell(format_number(comparison.baseline_robustness)),
        Cell(format_number(comparison.robustness)),
        Cell(format_percent(comparison.robustness_change)),
        tables.make_rcti_cell(comparison)._replace(interval=""),
        tables.make_class_cell(comparison)
        if comparison.compared
        else Cell(tables.format_skip_reason(comparison)),
    )


def render_document(title: str, notes: Sequence[str], tables: Sequence[Table]) -> str:
    """Return a `tabular` for each table, with `title`, `notes` and its own title as comments."""
    lines = [f"% {comment}" for comment in (f"{title}, by pytest-rcti", *notes)]
    for table in tables:
        lines += [f"% {table.title}", *_render_table(table)]
    return "\n".join(lines) + "\n"


def _render_table(table: Table, note_alignment: str = "l") -> list[str]:
    if not (rows := table.rows):
        return []
    *lines, closing_line = tabulate(
        [[escape_text(str(cell)) for cell in row] for row in rows],
        headers=[escape_text(column.title) for column in table.columns],
        tablefmt="latex_raw",
        colalign=[column.alignment for column in table.columns],
        disable_numparse=True,
    ).split("\n")
    column_count = len(table.columns)
    notes = (
        rf"\multicolumn{{{column_count}}}{{{note_alignment}}}{{{escape_text(note)}}} \\"
        for note in table.notes
    )
    return [*lines, *notes, closing_line, ""]
