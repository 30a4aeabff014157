"""The flat rows as CSV."""

import csv
import io
from collections.abc import Iterable

from ..formatting import escape_control_characters
from ..models import Run
from . import export

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def render(run: Run) -> str:
    """Return a header line, and one line for each score of each pair."""
    rows = export.build_flat_rows(run)
    header = rows[0] if rows else export.get_fixed_keys()
    return render_rows(header, (row.values() for row in rows))


def render_rows(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Return `header` and `rows` as CSV, with text that a spreadsheet will not evaluate."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_escape_text, header))
    for row in rows:
        writer.writerow([_escape_text(value) if isinstance(value, str) else value for value in row])
    return output.getvalue()


def _escape_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
