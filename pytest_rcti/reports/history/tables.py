"""A history as format-independent tables and notes."""

from collections.abc import Sequence

from ...comparison.history import ChangePoint, Conditions, History, PairHistory, Point, Revision
from ...comparison.metrics import COST, SERVING, TRAINING, Metric, MetricKind
from ...formatting import (
    MISSING,
    escape_control_characters,
    format_count,
    format_name_list,
    format_number,
    format_percent,
)
from ..names import build_common_name, make_sort_key
from ..tables import Cell, Column, Mark, Role, Table, format_score_title, make_column

TITLE = "The carbon cost of robustness, by commit"
STEP_MARK = "!"
MAX_RECENT_ROWS = 30

_SHORT_COMMIT_LENGTH = 10


def build_tables(history: History, verbose: bool) -> list[Table]:
    """Return the table of steps if there are any, and then one table for each pair."""
    pair_tables = [build_pair_table(history, pair, verbose) for pair in sort_pairs(history)]
    return [build_step_table(history), *pair_tables] if history.change_points else pair_tables


def sort_pairs(history: History) -> list[PairHistory]:
    """Return the pairs that have a step and then the others, each group by name."""
    changed_tests = {step.test for step in history.change_points}
    return sorted(
        history.pairs,
        key=lambda pair: (pair.test not in changed_tests, make_sort_key(pair.test, {})),
    )


def format_summary(history: History) -> list[str]:
    """Return the history's size and result, and its notes on the input files."""
    counts = {
        "run": sum(len(revision.paths) for revision in history.revisions),
        "commit": sum(revision.commit is not None for revision in history.revisions),
        "pair": len(history.pairs),
        "lasting step": len(history.change_points),
    }
    lines = [", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())]
    uncommitted = [revision.paths[0] for revision in history.revisions if not revision.commit]
    for paths, text in (
        (history.untimed_paths, "no time recorded, so listed first, in the order given"),
        (uncommitted, "no commit recorded, so listed by file name"),
        (history.incomplete_paths, "incomplete, so pairs may be missing"),
    ):
        if paths:
            lines.append(escape_control_characters(f"{text}: {format_name_list(paths)}"))
    if history.pairs:
        lines.append("A cost is the defence's energy relative to its baseline's in the same run.")
    return lines


def build_step_table(history: History) -> Table:
    """Return one row for each change point."""
    steps, revisions = history.change_points, history.revisions
    names = {pair.test: format_pair_name(pair) for pair in history.pairs}
    commits = [format_revision(revisions[step.revision_index]) for step in steps]
    previous_commits = [format_revision(revisions[step.previous_index]) for step in steps]
    columns = [
        make_column("defence", (names[step.test] for step in steps), Role.NAME),
        make_column("first commit", commits, Role.NAME),
        make_column("metric", (format_metric(step.metric) for step in steps), Role.NAME),
        make_column("before", (_format_value(step.metric, step.before) for step in steps)),
        make_column("after", (_format_value(step.metric, step.after) for step in steps)),
        make_column("step", map(_format_step_size, steps)),
    ]
    notes = []
    if any(step.revision_index - step.previous_index > 1 for step in steps):
        columns.append(make_column("previous", previous_commits, Role.NAME))
        notes.append("Commits between previous and first have no comparable run: check them too.")
    return Table("Lasting steps", columns, notes=notes)


def build_pair_table(history: History, pair: PairHistory, verbose: bool) -> Table:
    """Return a row for each point. Without `verbose`, older rows appear only beside a step."""
    steps = [step for step in history.change_points if step.test == pair.test]
    points = pair.points if verbose else _select_points(pair.points, steps)
    revisions = [history.revisions[point.revision_index] for point in points]
    commit_cells = [
        Cell(format_revision(revision), marks=Mark.SEQUENTIAL * point.conditions.is_sequential)
        for revision, point in zip(revisions, points, strict=True)
    ]
    columns = [
        Column("commit", commit_cells, Role.NAME),
        make_column("time (UTC)", map(_format_time, revisions)),
    ]
    if any(point.run_count > 1 for point in points):
        columns.append(make_column("runs", (str(point.run_count) for point in points)))
    descriptions = [_describe_conditions(point) for point in points]
    numbers = {text: str(index) for index, text in enumerate(dict.fromkeys(descriptions), start=1)}
    notes = list(numbers)
    if len(numbers) > 1:
        columns.append(make_column("conditions", map(numbers.__getitem__, descriptions)))
        notes = [f"conditions {number}: {text}" for text, number in numbers.items()]
    metrics = select_metrics(pair)
    for metric in metrics:
        # The cost column stands for a part that has no column of its own.
        marked_indices = {
            step.revision_index
            for step in steps
            if (step.metric if step.metric in metrics else COST) == metric
        }
        cells = [
            Cell(
                _format_value(metric, point.values.get(metric)),
                marks=STEP_MARK * (point.revision_index in marked_indices),
            )
            for point in points
        ]
        role = Role.SCORE if metric.kind is MetricKind.SCORE else Role.VALUE
        columns.append(Column(format_metric(metric), cells, role))
    if steps:
        notes.append(f"{STEP_MARK} the first commit of a lasting step")
    if any(point.conditions.is_sequential for point in points):
        notes.append(f"{Mark.SEQUENTIAL} measured sequentially, so drift can hide a step")
    if omitted_count := len(pair.points) - len(points):
        notes.append(f"{omitted_count:,} older rows are omitted: pass -v, or use CSV or JSON")
    return Table(format_pair_name(pair), columns, notes=notes)


def select_metrics(pair: PairHistory) -> list[Metric]:
    """Return the metrics to display, without a cost part that is the only one."""
    metrics = pair.metrics
    if SERVING in metrics and TRAINING in metrics:
        return metrics
    return [metric for metric in metrics if metric not in (SERVING, TRAINING)]


def format_pair_name(pair: PairHistory) -> str:
    """Return the robust test's name, without the parameter that its repeats differ in."""
    return str(build_common_name(pair.repeats))


def format_metric(metric: Metric) -> str:
    """Return a score's name, or the metric's kind."""
    return format_score_title(metric.score) if metric.kind is MetricKind.SCORE else str(metric.kind)


def format_revision(revision: Revision) -> str:
    """Return the abbreviated commit, or the path of a run without a commit."""
    commit = revision.commit and revision.commit[:_SHORT_COMMIT_LENGTH]
    return escape_control_characters(commit or revision.paths[0])


def _select_points(points: Sequence[Point], steps: Sequence[ChangePoint]) -> list[Point]:
    indices = {index for step in steps for index in (step.previous_index, step.revision_index)}
    older_points = [point for point in points[:-MAX_RECENT_ROWS] if point.revision_index in indices]
    return [*older_points, *points[-MAX_RECENT_ROWS:]]


def _format_time(revision: Revision) -> str:
    return f"{revision.time:%Y-%m-%d %H:%M}" if revision.time else MISSING


def _format_value(metric: Metric, value: float | None) -> str:
    if value is not None and metric.is_ratio:
        return format_percent(value - 1)
    return format_number(value)


def _format_step_size(step: ChangePoint) -> str:
    if step.metric.is_ratio:
        return format_percent(step.after / step.before - 1)
    return f"{step.after - step.before:+.3g}"


def _describe_conditions(point: Point) -> str:
    conditions: Conditions = point.conditions
    parts = (
        f"against {conditions.baseline}",
        f"{conditions.meter} ({'measured' if conditions.measured else 'an estimate'})",
        conditions.cpu,
        *conditions.gpus,
        conditions.gpu_method,
        conditions.wait_policy and f"OMP_WAIT_POLICY={conditions.wait_policy}",
        f"{format_count(point.volume)} items" if point.volume and TRAINING in point.values else "",
    )
    return escape_control_characters(", ".join(filter(None, parts)))
