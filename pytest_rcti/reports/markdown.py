"""A Markdown report that fits a pull request comment or a job summary, with failures first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tabulate import DataRow, TableFormat, tabulate

from ..formatting import ACCEPT_PREFIX
from ..models import Run
from . import messages
from .carbon import build_carbon_report
from .legend import build_legend
from .pair_table import build_pair_table
from .pairs import group_by_pair
from .ranking import Ranking, build_rankings
from .ranking_table import build_ranking_table
from .recommendation import format_recommendation
from .reference_table import build_reference_diffs, build_reference_table
from .tables import Cell, Column, Mark, Role, Table
from .unpaired_table import build_unpaired_table

# GitHub's limit is in characters. UTF-8 bytes are an upper bound on those.
MAX_BYTES = 65_536

_MAX_TEXT_LENGTH = 4000
_TRUNCATION_NOTICE_BYTES = 1000
_ROW_FORMAT = DataRow("| ", " | ", " |")
_ALIGNMENT_RULES = {"left": "---", "right": "--:"}
# tabulate's "pipe" format pads every cell, which would use up MAX_BYTES.
_UNPADDED_FORMAT = TableFormat(None, None, None, None, _ROW_FORMAT, _ROW_FORMAT, 0, None)


class _Section(NamedTuple):
    """A list that may be truncated. Each entry includes the line breaks that precede it."""

    label: str
    entries: list[str]
    max_fraction: float = 0.5  # Of the remaining bytes, if later sections need the rest.


def render(run: Run) -> str:
    """Return the report, truncated to `MAX_BYTES` with a notice of what was omitted."""
    pairs = group_by_pair(run)
    # Rankings with a failure come first, so that truncation keeps them.
    rankings = sorted(build_rankings(pairs), key=_has_failure, reverse=True)
    details = (build_pair_table(pair) for pair in pairs if pair.needs_detail)
    reference_table = build_reference_table(build_reference_diffs(pairs))
    commands = [
        f"\n\n{ACCEPT_PREFIX.capitalize().strip()}\n\n{_format_code_block(command)}"
        for command in messages.get_accept_commands(run)
    ]
    notes = [
        *messages.format_skip_reasons(pairs),
        *messages.format_errored_tests(run),
        *messages.format_test_notes(run),
    ]
    carbon = build_carbon_report(run, rankings)
    sections = [
        _Section(
            "notes on the run", _render_list(messages.format_warnings(run), "**Note:** "), 0.1
        ),
        _Section("failures", _render_list(messages.format_gate_failures(run), "**Failed:** "), 0.8),
        _Section("commands", commands, 0.8),
        _Section("reference rows", _render_table(reference_table, escape_title=False), 0.3),
        _Section("recommendations", list(_render_recommendations(run, rankings)), 0.2),
        _Section("ranking rows", _render_tables(map(build_ranking_table, rankings)), 0.7),
        _Section("detail rows", _render_tables(details)),
        _Section(
            "other measurements", _render_table(build_unpaired_table(run), escape_title=False)
        ),
        _Section("carbon rows", _render_tables(carbon.tables), 0.3),
        _Section("carbon basis lines", _render_list(carbon.basis)),
        _Section("notes", _render_list(notes)),
        _Section("environment lines", _render_list(messages.format_environment(run)), 1),
    ]
    title = f"### {messages.TITLE}"
    legend = "".join(f"\n- {line}" for line in build_legend(pairs))
    legend = legend and f"\n\n#### Legend\n{legend}"
    available_bytes = MAX_BYTES - _TRUNCATION_NOTICE_BYTES - _count_bytes(title + legend)
    return f"{title}{''.join(_truncate_sections(sections, available_bytes))}{legend}\n"


def _render_recommendations(run: Run, rankings: Sequence[Ranking]) -> Iterator[str]:
    for ranking in rankings:
        headline, *details = format_recommendation(ranking, run.requirements)
        title = f" ({_format_code_span(ranking.title)})" if len(rankings) > 1 else ""
        yield f"\n\n**{_format_code_span(headline)}**{title}{''.join(_render_list(details))}"


def _has_failure(ranking: Ranking) -> bool:
    return any(entry.pair and entry.pair.failed for entry in ranking.entries)


def render_document(title: str, notes: Iterable[str], tables: Iterable[Table]) -> str:
    """Return a title, lines of text and tables, truncated to `MAX_BYTES`."""
    sections = [_Section("notes", _render_list(notes)), _Section("rows", _render_tables(tables), 1)]
    available_bytes = MAX_BYTES - _TRUNCATION_NOTICE_BYTES
    return f"### {title}{''.join(_truncate_sections(sections, available_bytes))}\n"


def _truncate_sections(sections: Sequence[_Section], remaining_bytes: int) -> Iterator[str]:
    sizes_by_section = [list(map(_count_bytes, section.entries)) for section in sections]
    later_bytes, omissions = sum(map(sum, sizes_by_section)), []
    for section, sizes in zip(sections, sizes_by_section, strict=True):
        later_bytes -= sum(sizes)
        allowed_bytes = max(remaining_bytes - later_bytes, remaining_bytes * section.max_fraction)
        for index, (entry, size) in enumerate(zip(section.entries, sizes, strict=True)):
            if size > allowed_bytes:
                omissions.append(f"{len(sizes) - index:,} of {len(sizes):,} {section.label}")
                break
            allowed_bytes -= size
            remaining_bytes -= size
            yield entry
    if omissions:
        yield (
            f"\n\n**Omitted** to fit {MAX_BYTES:,} characters: {'; '.join(omissions)}. "
            "The JSON report is complete."
        )


def _count_bytes(text: str) -> int:
    return len(text.encode())


def _render_list(lines: Iterable[str], prefix: str = "") -> list[str]:
    entries = [f"\n- {prefix}{_format_code_span(line)}" for line in lines]
    return ["\n" + entries[0], *entries[1:]] if entries else []


def _render_tables(tables: Iterable[Table]) -> list[str]:
    return [entry for table in tables for entry in _render_table(table)]


def _render_table(table: Table, escape_title: bool = True) -> list[str]:
    """Return one entry for each row. The first includes the heading, and the last the notes."""
    if not table.columns[0].cells:
        return []
    columns = [
        [
            _escape_cell(column.title) if column.role is Role.SCORE else column.title,
            _ALIGNMENT_RULES[column.alignment],
            *(_format_cell(cell, column) for cell in column.cells),
        ]
        for column in table.columns
    ]
    text = tabulate(
        zip(*columns, strict=True), tablefmt=_UNPADDED_FORMAT, stralign=None, disable_numparse=True
    )
    header, rule, *entries = (f"\n{line}" for line in text.split("\n"))
    heading = f"\n\n#### {_format_code_span(table.title) if escape_title else table.title}"
    entries[0] = f"{heading}{''.join(_render_list(table.preamble))}\n{header}{rule}{entries[0]}"
    entries[-1] += "".join(_render_list(table.notes))
    return entries


def _format_cell(cell: Cell, column: Column) -> str:
    text = _escape_cell(cell.text) if column.role is Role.NAME and cell.text else cell.text
    text += "".join(mark if mark == Mark.UNCERTAIN else f"\\{mark}" for mark in cell.marks)
    text += f" {cell.interval}" if cell.interval else ""
    return f"**{text} failed**" if cell.failed else text


def _escape_cell(text: str) -> str:
    return _format_code_span(text).replace("|", "\\|")


def _format_code_span(text: str) -> str:
    """Return `text` as a code span, where it cannot become markup, a link or a mention."""
    if len(text) > _MAX_TEXT_LENGTH:
        text = f"{text[:_MAX_TEXT_LENGTH]}… ({len(text) - _MAX_TEXT_LENGTH:,} characters omitted)"
    fence = _make_fence(text, min_length=1)
    padding = " " if len(fence) > 1 or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _format_code_block(command: str) -> str:
    fence = _make_fence(command, min_length=3)
    return f"{fence}sh\n{command}\n{fence}"


def _make_fence(text: str, min_length: int) -> str:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest_run + 1, min_length)
