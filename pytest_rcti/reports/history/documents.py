"""A history's tables as text, Markdown and LaTeX."""

from ...comparison.history import History
from .. import latex, markdown, text
from .tables import TITLE, build_tables, format_summary


def render_text(history: History, verbose: bool) -> str:
    """Return the terminal report."""
    return text.render_document(TITLE, format_summary(history), build_tables(history, verbose))


def render_markdown(history: History, verbose: bool) -> str:
    """Return a report that fits a pull request comment."""
    return markdown.render_document(TITLE, format_summary(history), build_tables(history, verbose))


def render_latex(history: History, verbose: bool) -> str:
    """Return one `tabular` for each table."""
    return latex.render_document(TITLE, format_summary(history), build_tables(history, verbose))
