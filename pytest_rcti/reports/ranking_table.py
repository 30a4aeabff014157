"""The table of one baseline's defences, cheapest first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..comparison.recommendation import (
    compute_break_even_volume,
    has_lower_training_or_serving_cost,
)
from ..formatting import (
    MISSING,
    format_energy_column,
    format_mass_column,
    format_name_list,
    format_number,
    format_point_difference,
)
from ..models import Score
from . import tables
from .ranking import Ranking, RankingEntry
from .recommendation import format_at_volume, format_break_even_volume
from .tables import EMPTY_CELL, Cell, Column, Mark, Role, Table, format_score_title, make_column

_MAX_LISTED_NAMES = 8


def build_ranking_table(ranking: Ranking) -> Table:
    """Return one row for each entry of `ranking`, with the RCTI of its primary score."""
    entries = ranking.entries
    comparisons = [entry.pair.comparisons[0] if entry.pair else None for entry in entries]
    rcti_cells, class_cells = [], []
    for comparison in comparisons:
        rcti_cells.append(tables.make_rcti_cell(comparison) if comparison else EMPTY_CELL)
        class_cells.append(tables.make_class_cell(comparison) if comparison else Cell("baseline"))
    columns = [
        Column("defence", [_make_name_cell(entry) for entry in entries], Role.NAME),
        *_make_cost_columns(ranking),
        *_make_accuracy_columns(ranking),
        *(_make_score_column(entries, name) for name in ranking.baseline.scores),
        Column("RCTI", rcti_cells),
        Column("class", class_cells, Role.CLASS),
    ]
    notes = [
        *_format_score_notes(ranking),
        *_format_mark_notes(ranking),
        *tables.format_floor_notes(filter(None, comparisons)),
    ]
    return Table(ranking.title, columns, notes=notes)


def _get_sequential_reason(entry: RankingEntry) -> str | None:
    return entry.pair.compared[0].why_not_in_turns if entry.pair else None


def _make_name_cell(entry: RankingEntry) -> Cell:
    marks = {
        Mark.DOMINATED: entry.dominated_by,
        Mark.SEQUENTIAL: _get_sequential_reason(entry),
        Mark.RESCALED: entry.scale != 1,
    }
    return Cell(entry.name, marks="".join(mark for mark, applies in marks.items() if applies))


def _make_cost_columns(ranking: Ranking) -> Iterator[Column]:
    summaries, baseline = [entry.summary for entry in ranking.entries], ranking.baseline.summary
    totals = format_energy_column([summary.whole_joules for summary in summaries])
    yield make_column("cost" if ranking.volume else "energy", totals)._replace(is_redundant=True)
    yield make_column("CO2", format_mass_column([summary.whole_co2_grams for summary in summaries]))
    comparisons = (entry.pair.compared[0] if entry.pair else None for entry in ranking.entries)
    changes = [
        tables.make_change_cell(comparison.carbon_change, comparison.carbon_interval)
        if comparison
        else EMPTY_CELL
        for comparison in comparisons
    ]
    yield Column("change", changes, Role.OPTIONAL)
    yield from tables.make_training_columns(summaries)
    if ranking.volume and baseline.serving_joules is not None:
        energies = format_energy_column([summary.serving_joules for summary in summaries])
        yield make_column(f"per {tables.get_serving_unit(baseline)}", energies)


def _make_accuracy_columns(ranking: Ranking) -> Iterator[Column]:
    if baseline := ranking.baseline.summary.accuracy:
        scores = [entry.summary.accuracy for entry in ranking.entries]
        yield make_column("accuracy", _format_scores(scores))
        changes = (
            format_point_difference(score.value, baseline.value) if score and entry.pair else ""
            for score, entry in zip(scores, ranking.entries, strict=True)
        )
        yield make_column("pt", changes, Role.OPTIONAL)


def _make_score_column(entries: Sequence[RankingEntry], name: str | None) -> Column:
    texts = _format_scores([entry.scores.get(name) for entry in entries])
    cells = [
        Cell(text, failed=bool(entry.pair and name in entry.pair.regressed_scores))
        for text, entry in zip(texts, entries, strict=True)
    ]
    return Column(format_score_title(name), cells, Role.SCORE)


def _format_scores(scores: Sequence[Score | None]) -> list[str]:
    """Format one column. Fractions get three decimals each, so that the digits align."""
    are_fractions = 0.01 <= max(score.value for score in scores if score) <= 1
    format_value = "{:.3f}".format if are_fractions else format_number
    return [format_value(score.value) if score else MISSING for score in scores]


def _format_score_notes(ranking: Ranking) -> Iterator[str]:
    scores, names_by_score = ranking.baseline.scores, defaultdict(list)
    for entry in ranking.entries:
        if entry.pair:
            names_by_score[entry.pair.comparisons[0].score].append(entry.name)
    if len(names_by_score) > 1:
        groups = "; ".join(
            f"{format_score_title(score)} ({format_name_list(names)})"
            for score, names in names_by_score.items()
        )
        yield f"RCTI and class are for each test's first score: {groups}."
    elif names_by_score.keys() != scores.keys():
        yield f"RCTI and class are for {format_score_title(next(iter(names_by_score)))}."
    if lower_is_better_names := [name for name, score in scores.items() if score.lower_is_better]:
        yield f"Lower is better for {', '.join(map(format_score_title, lower_is_better_names))}."


def _format_dominance(entry: RankingEntry, ranking: Ranking) -> str:
    """Return the names of `entry` and its dominator, and their break-even volume if any."""
    assert entry.dominated_by
    text = f"{entry.name} by {entry.dominated_by.name}"
    dominated, dominator = entry.candidate, entry.dominated_by.candidate
    volume = compute_break_even_volume(dominated, dominator)
    if not (
        ranking.volume
        and volume
        and volume > 1
        and has_lower_training_or_serving_cost(dominated, dominator)
    ):
        return text
    side = "below" if dominated.serving.value < dominator.serving.value else "above"
    return f"{text} (only {side} {format_break_even_volume(volume)})"


def _format_mark_notes(ranking: Ranking) -> Iterator[str]:
    entries = ranking.entries
    if dominated := [_format_dominance(entry, ranking) for entry in entries if entry.dominated_by]:
        objectives = "cost, accuracy" if ranking.baseline.summary.accuracy else "cost"
        yield (
            f"{Mark.DOMINATED} dominated{format_at_volume(ranking)} (another row is no worse in "
            f"{objectives} and every score, and better in one beyond the intervals): "
            f"{format_name_list(dominated, _MAX_LISTED_NAMES)}"
        )
    if not all(entry.candidate.is_eligible for entry in entries):
        yield tables.ACCURACY_LOSS_NOTE
    names_by_reason = defaultdict(list)
    for entry in entries:
        if reason := _get_sequential_reason(entry):
            names_by_reason[reason].append(entry.name)
    for reason, names in names_by_reason.items():
        note = f"{Mark.SEQUENTIAL} {tables.format_sequential_reason(reason)}"
        is_only_reason = len(names_by_reason) == 1
        yield note if is_only_reason else f"{note} ({format_name_list(names, _MAX_LISTED_NAMES)})"
    if any(entry.summary.training_given for entry in entries):
        yield tables.USER_SUPPLIED_NOTE
    if any(entry.scale != 1 for entry in entries):
        yield (
            f"{Mark.RESCALED} from a merged run with its own measurement of the baseline, "
            "so it is ranked by its relative change"
        )
