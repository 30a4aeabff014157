"""The report formats. Each is a function from a `Run` to text, in its own module."""

import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..comparison.history import History
from ..errors import InputError
from ..models import Run


class Format(NamedTuple):
    """How to render a format, and how to recognise its files."""

    renderer_path: str  # module:function, imported on first use
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None  # a regular expression that matches the start of a file


_NOTE_PATTERN = rb"note: .{0,400}\n(  .{0,400}\n)*"
FORMATS = {
    "text": Format(
        ".text:render",
        (".txt",),
        rb"(%s)*(meter: .+, (measured|an estimate) \(|No benchmark was measured\.\r?\n)"
        # Notes come first, and may fill all 4 KB that are read.
        rb"|(?=[\s\S]{4096})(%s)+.{0,400}\Z" % (_NOTE_PATTERN, _NOTE_PATTERN),
    ),
    "markdown": Format(".markdown:render", (".md",), rb"### The carbon cost of robustness\r?\n"),
    "html": Format(
        ".html:render",
        (".html", ".htm"),
        rb'\s*<!doctype html>\s*<html lang="en">\s*<head>\s*(<(meta|link) [^>]*>\s*)*'
        rb"<title>The carbon cost of robustness</title>",
    ),
    "json": Format("..storage.schema:serialize_run", (".json",)),
    "csv": Format(
        ".csv:render",
        (".csv",),
        rb"test,baseline,score,carbon_change,robustness_change,rcti,eco_class,reason,",
    ),
    "latex": Format(
        ".latex:render", (".tex",), rb"% The carbon cost of robustness, by pytest-rcti"
    ),
}
TRACKER_FORMATS = {
    "bencher": Format(
        ".trackers:render_bencher", signature=rb'\{\s+".+": \{\s+"cost-ratio": \{\s+"value": '
    ),
    "github-action-benchmark": Format(
        ".trackers:render_github_action_benchmark",
        signature=rb'\[\s+\{\s+"name": ".+: cost-ratio",\s+"unit": "x baseline"',
    ),
}
_HISTORY_TITLE = rb"The carbon cost of robustness, by commit"
HISTORY_FORMATS = {
    "text": Format(".history.documents:render_text", signature=_HISTORY_TITLE),
    "markdown": Format(".history.documents:render_markdown", signature=rb"### " + _HISTORY_TITLE),
    "html": Format(
        ".history.html:render",
        signature=rb"\s*<!doctype html>[\s\S]{0,999}<title>%s</title>" % _HISTORY_TITLE,
    ),
    "json": Format(".history.data:render_json", signature=rb'\{\s+"format": "pytest-rcti-history"'),
    "csv": Format(
        ".history.data:render_csv", signature=rb"commit,time,path,test,baseline,metric,score,value,"
    ),
    "latex": Format(".history.documents:render_latex", signature=rb"% " + _HISTORY_TITLE),
}
_VARIANTS = {"detail": Format(".text:render_verbose")}


def get_renderer(name: str) -> Callable[[Run], str]:
    """Return the function that renders the format `name`.

    Args:
        name: A key of `FORMATS` or `TRACKER_FORMATS`, or "detail" for the text with every
            pair's detail table.

    Raises:
        InputError: If the format needs an extra that is not installed.
    """
    return _import_renderer(name, FORMATS | TRACKER_FORMATS | _VARIANTS)


def get_history_renderer(name: str) -> Callable[[History, bool], str]:
    """Return the function of a history and `verbose` that renders `HISTORY_FORMATS[name]`.

    Raises:
        InputError: If the format needs an extra that is not installed.
    """
    return _import_renderer(name, HISTORY_FORMATS)


def _import_renderer(name: str, formats: dict[str, Format]) -> Callable[..., str]:
    if name == "html" and not (find_spec("jinja2") and find_spec("matplotlib")):
        raise InputError("the HTML report needs Jinja2 and Matplotlib: install pytest-rcti[html]")
    module, function = formats[name].renderer_path.split(":")
    render: Callable[..., str] = getattr(import_module(module, __name__), function)
    return render


def infer_format(path: Path) -> str | None:
    """Return the name of the format that has the suffix of `path`, or None."""
    suffix = path.suffix.lower()
    return next(
        (name for name, report_format in FORMATS.items() if suffix in report_format.suffixes), None
    )


def is_report(prefix: bytes) -> bool:
    """Return True if a file that starts with `prefix` is any report other than a run's JSON."""
    return any(
        re.match(report_format.signature, prefix)
        for formats in (FORMATS, TRACKER_FORMATS, HISTORY_FORMATS)
        for report_format in formats.values()
        if report_format.signature
    )
