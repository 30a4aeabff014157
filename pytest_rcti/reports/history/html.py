"""A history as a self-contained HTML page with plots."""

from collections.abc import Iterator, Sequence

from ...comparison.history import History, PairHistory
from ...comparison.metrics import Metric
from ...formatting import format_percent
from ..html.drawing import draw_plot
from ..html.figure import Axis, Curve, Plot, PlotPoint
from ..html.templates import render_template
from . import tables

# Bounds the time and the size of a page. Pairs with a step come first.
MAX_PLOTTED_PAIRS = 20

_MAX_TICK_LENGTH = 7
_CAPTION = "A dotted vertical line marks the first commit of a lasting step."


def render(history: History, verbose: bool) -> str:
    """Return the page, which loads no other resource. The plots always cover every commit."""
    sections = []
    for index, pair in enumerate(tables.sort_pairs(history)):
        plots = _build_plots(history, pair) if index < MAX_PLOTTED_PAIRS else ()
        figures = [(plot, draw_plot(plot)) for plot in plots]
        sections.append((tables.build_pair_table(history, pair, verbose), figures))
    return render_template(
        "history.html",
        title=tables.TITLE,
        summary=tables.format_summary(history),
        steps=tables.build_step_table(history),
        sections=sections,
        max_plotted_pairs=MAX_PLOTTED_PAIRS,
    )


def _build_plots(history: History, pair: PairHistory) -> Iterator[Plot]:
    def format_commit_ticks(ticks: Sequence[float]) -> list[str]:
        revisions = [history.revisions[int(tick)] for tick in ticks]
        return [
            tables.format_revision(revision)[:_MAX_TICK_LENGTH]
            if revision.commit
            else f"#{tick + 1:.0f}"
            for revision, tick in zip(revisions, ticks, strict=True)
        ]

    for is_ratio, title, y_axis in (
        (True, "Cost", Axis("energy against the baseline", _format_ratio_ticks)),
        (False, "Scores", Axis("score", allows_log=False)),
    ):
        metrics = [metric for metric in tables.select_metrics(pair) if metric.is_ratio == is_ratio]
        step_indices = [
            step.revision_index
            for step in history.change_points
            if step.test == pair.test and step.metric.is_ratio == is_ratio
        ]
        x_axis = Axis("commit", format_commit_ticks, reference_values=step_indices, is_index=True)
        curves = [_build_curve(pair, metric, style) for style, metric in enumerate(metrics)]
        # A curve of one vertex draws no line.
        points = [
            PlotPoint(*curve.points[0], curve.style) for curve in curves if len(curve.points) == 1
        ]
        caption = _CAPTION if step_indices else ""
        yield Plot(title, tables.format_pair_name(pair), caption, x_axis, y_axis, points, curves)


def _build_curve(pair: PairHistory, metric: Metric, style: int) -> Curve:
    vertices = [
        (point.revision_index, point.values[metric])
        for point in pair.points
        if metric in point.values
    ]
    return Curve(vertices, style, tables.format_metric(metric))


def _format_ratio_ticks(ratios: Sequence[float]) -> list[str]:
    return [format_percent(ratio - 1) for ratio in ratios]
