"""The `pytest-rcti history` command."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from . import reports
from .comparison.history import build_history
from .errors import InputError
from .storage import schema
from .storage.merging import merge_runs


def render_history(paths: Sequence[Path], format_name: str, verbose: bool = False) -> str:
    """Return the history of the runs saved at `paths`.

    Args:
        paths: Saved runs, in any order. A file that is named twice counts once.
        format_name: A key of `reports.HISTORY_FORMATS`, or of `reports.TRACKER_FORMATS` to export
            the latest commit.
        verbose: Whether the tables list every commit.

    Raises:
        InputError: A file is not a valid run, or a required extra is not installed.
    """
    unique_paths = {path.resolve(): path for path in paths}.values()
    runs = ((str(path), schema.load_run(path)) for path in unique_paths)
    if format_name in reports.TRACKER_FORMATS:
        latest_paths = build_history(runs).revisions[-1].paths
        latest_run = merge_runs([schema.load_run(Path(path)) for path in latest_paths])
        return reports.get_renderer(format_name)(latest_run)
    if not find_spec("ruptures"):
        raise InputError("the history command needs ruptures: install pytest-rcti[history]")
    from .comparison.change_points import find_change_points

    render = reports.get_history_renderer(format_name)
    history = build_history(runs)
    return render(replace(history, change_points=find_change_points(history.pairs)), verbose)
