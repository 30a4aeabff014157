"""A history's complete values as JSON and CSV."""

import json
from typing import Any

from ...comparison.history import ChangePoint, History, Point, Revision
from ...comparison.metrics import ACCURACY, COST, SERVING, TRAINING, MetricKind
from ...formatting import format_score_name
from ..csv import render_rows

FORMAT = "pytest-rcti-history"
VERSION = 1

_CSV_COLUMNS = (
    *("commit", "time", "path", "test", "baseline", "metric", "score", "value", "change_point"),
    *("runs", "volume", "meter", "measured", "cpu", "gpus", "sequential"),
)


def render_json(history: History, verbose: bool) -> str:
    """Return the change points, the revisions and every point. `verbose` has no effect."""
    revisions = [_describe_revision(revision) for revision in history.revisions]
    content = {
        "format": FORMAT,
        "version": VERSION,
        "change_points": [
            _describe_change_point(step, revisions) for step in history.change_points
        ],
        "revisions": [
            fields | {"paths": revision.paths}
            for fields, revision in zip(revisions, history.revisions, strict=True)
        ],
        "pairs": [
            {
                "test": pair.test,
                "points": [
                    revisions[point.revision_index]
                    | _describe_conditions(point)
                    | _describe_values(point)
                    for point in pair.points
                ],
            }
            for pair in history.pairs
        ],
    }
    return json.dumps(content, allow_nan=False, indent=1) + "\n"


def render_csv(history: History, verbose: bool) -> str:
    """Return one line for each metric of each point. `verbose` has no effect."""
    revisions = [_describe_revision(revision) for revision in history.revisions]
    steps = {(step.test, step.metric, step.revision_index) for step in history.change_points}
    rows = []
    for pair in history.pairs:
        for point in pair.points:
            fields = revisions[point.revision_index] | _describe_conditions(point)
            fields |= {"test": pair.test, "gpus": "; ".join(point.conditions.gpus)}
            for metric, value in point.values.items():
                is_step = (pair.test, metric, point.revision_index) in steps
                fields.update(
                    metric=metric.kind, score=metric.score, value=value, change_point=is_step
                )
                rows.append([fields[column] for column in _CSV_COLUMNS])
    return render_rows(_CSV_COLUMNS, rows)


def _describe_revision(revision: Revision) -> dict[str, Any]:
    time = revision.time.isoformat() if revision.time else None
    return {"commit": revision.commit, "time": time, "path": revision.paths[0]}


def _describe_change_point(step: ChangePoint, revisions: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "test": step.test,
        **revisions[step.revision_index],
        "previous_commit": revisions[step.previous_index]["commit"],
        "metric": step.metric.kind,
        "score": step.metric.score,
        "before": step.before,
        "after": step.after,
    }


def _describe_conditions(point: Point) -> dict[str, Any]:
    conditions = point.conditions
    return {
        "baseline": conditions.baseline,
        "runs": point.run_count,
        "volume": point.volume,
        "meter": conditions.meter,
        "measured": conditions.measured,
        "cpu": conditions.cpu,
        "gpus": conditions.gpus,
        "sequential": conditions.is_sequential,
    }


def _describe_values(point: Point) -> dict[str, Any]:
    scores = {
        format_score_name(metric.score): value
        for metric, value in point.values.items()
        if metric.kind is MetricKind.SCORE
    }
    metrics = COST, SERVING, TRAINING, ACCURACY
    return {metric.kind.value: point.values.get(metric) for metric in metrics} | {"scores": scores}
