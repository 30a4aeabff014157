"""The terminal report, at most 100 columns wide."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tabulate import simple_separated_format, tabulate
from wcwidth import wcswidth

from ..formatting import format_accept_hint
from ..models import Run
from . import messages
from .carbon import build_carbon_report
from .legend import build_legend
from .pair_table import build_pair_table
from .pairs import group_by_pair
from .ranking import Ranking, build_rankings
from .ranking_table import build_ranking_table
from .recommendation import format_recommendation
from .reference_table import build_reference_diffs, format_reference_diff
from .tables import Column, Role, Table, split_into_blocks
from .unpaired_table import find_unpaired, format_unpaired

MAX_WIDTH = 100

_INDENT = "  "
_MAX_NAME_WIDTH = 44
_MAX_TITLE_WIDTH = 30


class TerminalLine(NamedTuple):
    """One line of the report, and whether it is part of a gate failure."""

    text: str
    is_failure: bool = False


class _RenderedColumn(NamedTuple):
    texts: list[str]  # The title, then the cells.
    width: int
    alignment: str
    is_optional: bool
    is_redundant: bool


def render(run: Run, verbose: bool = False) -> str:
    """Return the report as text. With `verbose`, every pair gets its detail table."""
    return "".join(f"{line.text}\n" for line in build_terminal_lines(run, verbose=verbose))


def render_verbose(run: Run) -> str:
    """Return the report with every pair's detail table."""
    return render(run, verbose=True)


def build_terminal_lines(
    run: Run, show_table: bool = True, verbose: bool = False
) -> list[TerminalLine]:
    """Return the report, line by line.

    Args:
        run: The run to report.
        show_table: If False, only warnings, notes, failures and failed pairs are included.
        verbose: Whether every pair gets its detail table, and not only those that failed.
    """
    pairs = group_by_pair(run)
    warnings = _wrap_notes(messages.format_warnings(run))
    skip_reasons = _wrap_lines(messages.format_skip_reasons(pairs))
    verbose = verbose and show_table
    details = [
        _render_table(build_pair_table(pair), is_compact=False)
        for pair in pairs
        if pair.needs_detail or (verbose and pair.compared)
    ]
    footer = list(_build_footer(run, show_table))
    if not show_table:
        return [*_join_sections([warnings + skip_reasons, *details], is_last=True), *footer]
    diffs = build_reference_diffs(pairs)
    rankings = build_rankings(pairs)
    sections = [
        warnings + _wrap_lines(messages.format_environment(run)),
        *_render_rankings(run, rankings),
        skip_reasons,
        *details,
        *_render_carbon_statement(run, rankings),
        _wrap_lines(map(format_unpaired, find_unpaired(run))),
        _wrap_lines(map(format_reference_diff, diffs)),
        _wrap_lines(build_legend(pairs, verbose, shows_intervals=bool(details or diffs))),
    ]
    return [*_join_sections(sections, is_last=not footer), *footer]


def render_document(title: str, notes: Iterable[str], tables: Iterable[Table]) -> str:
    """Return a report that consists only of a title, lines of text and tables."""
    sections = [_wrap_lines([title, *notes]), *(_render_table(table, True) for table in tables)]
    return "".join(f"{line.text}\n" for line in _join_sections(sections, is_last=True))


def _join_sections(sections: Iterable[list[str]], is_last: bool) -> list[TerminalLine]:
    """Put an empty line after each non-empty section, except the last one if `is_last`."""
    lines = [TerminalLine(text) for section in sections if section for text in (*section, "")]
    return lines[:-1] if is_last else lines


def _build_footer(run: Run, show_errors: bool) -> Iterator[TerminalLine]:
    errors = messages.format_errored_tests(run) if show_errors else []
    yield from map(TerminalLine, _wrap_notes(errors + messages.format_test_notes(run)))
    failures = (f"FAILED gate: {failure}" for failure in messages.format_gate_failures(run))
    yield from (TerminalLine(text, is_failure=True) for text in _wrap_lines(failures))
    # Commands are not wrapped, so that they can be copied.
    for command in messages.get_accept_commands(run):
        yield TerminalLine(format_accept_hint(command))


def _render_rankings(run: Run, rankings: Sequence[Ranking]) -> Iterator[list[str]]:
    for ranking in rankings:
        yield _render_table(build_ranking_table(ranking), is_compact=True)
        headline, *details = format_recommendation(ranking, run.requirements)
        yield _wrap_lines([headline]) + _wrap_lines(details, _INDENT)


def _render_carbon_statement(run: Run, rankings: Sequence[Ranking]) -> list[list[str]]:
    carbon = build_carbon_report(run, rankings)
    sections = [_render_table(table, is_compact=True) for table in carbon.tables]
    if sections:
        sections[-1] += _wrap_lines(carbon.basis, _INDENT)
    return sections


def _render_table(table: Table, is_compact: bool) -> list[str]:
    """Lay out `table`, without intervals if `is_compact`, in as many blocks as it needs."""
    indent = "" if is_compact else _INDENT
    name_column, *value_columns = table.columns
    names = [name_column.title]
    names += [f"{cell.text} {cell.marks}".rstrip() for cell in name_column.cells]
    # A long name gets its own line, above its values.
    inline_names = [name if wcswidth(name) <= _MAX_NAME_WIDTH else "" for name in names]
    available_width = MAX_WIDTH - len(indent) - max(map(wcswidth, inline_names))
    columns: list[_RenderedColumn] = []
    footnotes: list[str] = []
    for column in value_columns:
        if wcswidth(column.title) > _MAX_TITLE_WIDTH:
            footnotes.append(f"({len(footnotes) + 1}) is {column.title}")
            column = column._replace(title=f"({len(footnotes)})")
        columns.append(_render_column(column, is_compact))
    lines = _wrap_lines([table.title]) + _wrap_lines(table.preamble, indent)
    for index, block in enumerate(_fit_columns(columns, available_width)):
        if index:
            lines.append("")
        rows = _tabulate_block(inline_names, block, available_width)
        for name, inline_name, row in zip(names, inline_names, rows, strict=True):
            if name != inline_name:
                lines += _wrap_lines([name], indent)
            lines.append((indent + row).rstrip())
    return lines + _wrap_lines([*footnotes, *table.notes], _INDENT)


def _render_column(column: Column, is_compact: bool) -> _RenderedColumn:
    alignment = column.alignment if is_compact else "left"
    if is_compact:
        # Unmarked cells are padded, so that the digits of a right-aligned column line up.
        padding = " " if alignment == "right" and any(cell.marks for cell in column.cells) else ""
        texts = [cell.text + (cell.marks or padding) for cell in column.cells]
    else:
        texts = list(map(str, column.cells))
    texts = [column.title, *texts]
    width = max(map(wcswidth, texts))
    return _RenderedColumn(
        texts, width, alignment, column.role is Role.OPTIONAL, column.is_redundant
    )


def _fit_columns(
    columns: list[_RenderedColumn], available_width: int
) -> list[list[_RenderedColumn]]:
    """Return one block if it fits without the optional and redundant columns, else several."""
    kept = columns
    while _compute_min_width(kept) > available_width:
        dropped = next((column for column in kept if column.is_optional), None)
        dropped = dropped or next((column for column in kept if column.is_redundant), None)
        if dropped is None:
            return split_into_blocks(columns, lambda column: column.width + 2, available_width)
        kept = [column for column in kept if column is not dropped]
    return [kept]


def _compute_min_width(columns: Sequence[_RenderedColumn]) -> int:
    return sum(column.width + 1 for column in columns)


def _tabulate_block(
    names: Sequence[str], columns: Sequence[_RenderedColumn], available_width: int
) -> list[str]:
    """Separate the columns by two spaces from the left while there is width, then by one."""
    spare_width = available_width - _compute_min_width(columns)
    texts = [
        [f" {text}" for text in column.texts] if index < spare_width else column.texts
        for index, column in enumerate(columns)
    ]
    # The titles are passed as a row, because tabulate widens a header by two characters.
    return tabulate(
        zip(names, *texts, strict=True),
        tablefmt=simple_separated_format(" "),
        colalign=["left", *(column.alignment for column in columns)],
        disable_numparse=True,
        preserve_whitespace=True,
    ).split("\n")


def _wrap_notes(notes: Iterable[str]) -> list[str]:
    return _wrap_lines(f"note: {note}" for note in notes)


def _wrap_lines(lines: Iterable[str], indent: str = "") -> list[str]:
    wrapped = []
    for line in lines:
        if len(indent) + len(line) <= MAX_WIDTH:
            wrapped.append(indent + line)
        else:
            wrapped += textwrap.wrap(
                line,
                MAX_WIDTH,
                initial_indent=indent,
                subsequent_indent=indent + _INDENT,
                break_on_hyphens=False,
            )
    return wrapped
