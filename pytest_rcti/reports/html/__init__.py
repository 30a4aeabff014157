"""A self-contained HTML page with the gate results, the tables and the plots."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from ...formatting import ACCEPT_PREFIX, escape_control_characters
from ...models import EcoClass, Run
from .. import messages
from ..carbon import build_carbon_report
from ..legend import build_legend
from ..pair_table import build_pair_table
from ..pairs import Pair, group_by_pair
from ..ranking import build_rankings
from ..reference_table import build_reference_diffs, build_reference_table
from ..tables import Column, Role, Table, format_class, split_into_blocks
from ..unpaired_table import build_unpaired_table
from .controls import build_controls
from .drawing import draw_plot
from .headline import format_headline
from .plots import build_plots
from .ranking_section import build_ranking_section
from .templates import render_template

# In characters: the width beside the name column on a tablet or on A4 paper.
_AVAILABLE_WIDTH = 104
_MAX_COLUMN_WIDTH = 16


def render(run: Run) -> str:
    """Return the page, which loads no other resource."""
    pairs = group_by_pair(run)
    rankings = build_rankings(pairs)
    plots, has_all_plots = build_plots(rankings, pairs, run.requirements)
    measurements = {measurement.test: measurement for measurement in run.measurements}
    cpus = dict.fromkeys(measurement.setup.cpu for measurement in run.measurements)
    return render_template(
        "page.html",
        title=messages.TITLE,
        provenance=_format_provenance(run),
        warnings=messages.format_warnings(run),
        headline=format_headline(run, pairs),
        failures=[*messages.format_errored_tests(run), *messages.format_gate_failures(run)],
        accept_prefix=ACCEPT_PREFIX.capitalize(),
        commands=messages.get_accept_commands(run),
        class_counts=_count_classes(pairs),
        sections=[
            build_ranking_section(ranking, run.requirements, measurements) for ranking in rankings
        ],
        controls=build_controls(rankings, run.requirements),
        carbon=build_carbon_report(run, rankings),
        skip_reasons=messages.format_skip_reasons(pairs),
        reference=build_reference_table(build_reference_diffs(pairs)),
        plots=[(plot, draw_plot(plot)) for plot in plots],
        has_all_plots=has_all_plots,
        details=[
            build_pair_table(pair)
            for pair in sorted(pairs, key=lambda pair: not pair.failed)
            if pair.compared
        ],
        unpaired=build_unpaired_table(run),
        notes=messages.format_test_notes(run),
        legend=build_legend(pairs, all_scores=True),
        environment=messages.format_environment(run),
        cpus=list(map(escape_control_characters, cpus)),
        split_table=_split_table,
    )


def _count_classes(pairs: Sequence[Pair]) -> list[tuple[str, int]]:
    """Count the pairs by the class of their primary score, best class first."""
    counts = Counter(format_class(pair.comparisons[0]) for pair in pairs)
    names = dict.fromkeys((*get_args(EcoClass), *counts))
    return [(name, counts[name]) for name in names if counts[name]]


def _format_provenance(run: Run) -> str:
    date = re.sub(r"T(\d\d:\d\d)[\d:.]*(Z|\+00:00)$", r" \1 UTC", run.time or "")
    parts = run.commit and f"commit {run.commit}", date
    return escape_control_characters(", ".join(filter(None, parts)))


def _split_table(table: Table) -> list[Table]:
    """Split a wide table into blocks that each repeat the name column, so that it prints whole."""
    name_column, *value_columns = table.columns
    blocks = split_into_blocks(value_columns, _estimate_width, _AVAILABLE_WIDTH)
    return [Table("", [name_column, *block]) for block in blocks]


def _estimate_width(column: Column) -> int:
    if column.role is Role.OPTIONAL:  # The stylesheet hides it on a narrow page.
        return 0
    texts = [column.title, *(cell.text for cell in column.cells)]
    return min(max(map(len, texts)), _MAX_COLUMN_WIDTH) + 2
