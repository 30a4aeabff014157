"""Draw a plot with Matplotlib.

The SVG holds no text but tick labels. Names and axis titles are HTML beside it, so the browser
wraps them, and they cannot collide whatever their length, script or font.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from .axes import AxisLayout, fit_axis
from .figure import Curve, Plot, PlotPoint
from .svg import FONT_SIZE, PLACEHOLDER_COLOURS, STYLE_COLOUR_COUNT, export_svg, measure_text_width

# In points, which are the SVG's units.
_WIDTH, _HEIGHT = 400, 240
_LABEL_GAP = 10
_BOTTOM_MARGIN, _TOP_MARGIN = 22, 8
_MAX_SPARSE_POINTS = 100
_DENSE_GRID_SIZE = 60
# Seven markers and eight colours give 56 distinct styles.
_MARKERS = "o^DvP<X"
_BASELINE_MARKER = "s"
_RC_PARAMS = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": PLACEHOLDER_COLOURS["muted"],
    "grid.color": PLACEHOLDER_COLOURS["border"],
    "grid.linewidth": 0.6,
    "xtick.color": PLACEHOLDER_COLOURS["muted"],
    "ytick.color": PLACEHOLDER_COLOURS["muted"],
    "xtick.major.pad": 5,
    "path.simplify_threshold": 0.5,
}


class LegendEntry(NamedTuple):
    """A name, and the marker that stands for it."""

    name: str
    colour: str  # a CSS variable, without the leading hyphens
    polygon: str  # the `points` of an SVG polygon, within ±5 of the origin
    hollow: bool


class Drawing(NamedTuple):
    """What the `render_figure` macro needs beside the plot."""

    svg: str
    x_title: str
    y_title: str
    legend: list[LegendEntry]


def draw_plot(plot: Plot) -> Drawing:
    """Return the SVG, axis titles and legend of `plot`."""
    coordinates = [point[:2] for point in plot.points]
    coordinates += [vertex for curve in plot.curves for vertex in curve.points]
    # A score's interval is bounded, so it is shown whole. Others are clipped.
    intervals = [point.y_interval for point in plot.points if point.name and point.y_interval]
    bounds = [bound for interval in intervals for bound in interval if bound is not None]
    x = fit_axis(plot.x, [vertex[0] for vertex in coordinates])
    y = fit_axis(plot.y, [*(vertex[1] for vertex in coordinates), *bounds])
    # The salt makes element ids reproducible, and distinct between the figures of a page.
    salt = hashlib.sha256(ascii((plot.title, plot.subject, coordinates)).encode()).hexdigest()
    # "default" overrides the user's matplotlibrc and the rcParams that tests have set.
    with matplotlib.style.context(["default", _RC_PARAMS, {"svg.hashsalt": salt}]):
        figure = Figure(figsize=(_WIDTH / 72, _HEIGHT / 72))
        axes = _create_axes(figure, x, y)
        _draw_reference_lines(axes, plot)
        _draw_curves(axes, plot)
        _draw_points(axes, plot.points, x, y)
        svg = export_svg(figure, f"{plot.title}. The tables have the values.")
    return Drawing(svg, x.title, y.title, _build_legend(plot))


def _create_axes(figure: Figure, x: AxisLayout, y: AxisLayout) -> Axes:
    x_label_width, y_label_width = (
        max(map(measure_text_width, layout.labels), default=0) for layout in (x, y)
    )
    left = max(y_label_width + _LABEL_GAP, x_label_width / 2)
    width = _WIDTH - left - max(x_label_width / 2, _LABEL_GAP)
    height = _HEIGHT - _BOTTOM_MARGIN - _TOP_MARGIN
    axes = figure.add_axes(
        (left / _WIDTH, _BOTTOM_MARGIN / _HEIGHT, width / _WIDTH, height / _HEIGHT)
    )
    axes.set_xscale("log" if x.is_log else "linear")
    axes.set_yscale("log" if y.is_log else "linear")
    axes.minorticks_off()
    axes.set_xticks(*_thin_ticks(x, (x_label_width + _LABEL_GAP) / width))
    axes.set_yticks(*_thin_ticks(y, 2 * FONT_SIZE / height))
    axes.set(xlim=x.limits, ylim=y.limits)
    return axes


def _thin_ticks(layout: AxisLayout, min_distance: float) -> tuple[list[float], list[str]]:
    """Drop every second tick until neighbours are `min_distance` of the axis apart."""
    ticks, labels = layout.ticks, layout.labels
    while ticks[1:] and layout.normalize(ticks[1]) - layout.normalize(ticks[0]) < min_distance:
        ticks, labels = ticks[::2], labels[::2]
    return ticks, labels


def _draw_reference_lines(axes: Axes, plot: Plot) -> None:
    colour = PLACEHOLDER_COLOURS["foreground"]
    for draw_line, axis in ((axes.axvline, plot.x), (axes.axhline, plot.y)):
        for value in axis.reference_values:
            draw_line(value, color=colour, linestyle=":", linewidth=1)


def _draw_curves(axes: Axes, plot: Plot) -> None:
    point_styles = {point.style for point in plot.points}
    for index, curve in enumerate(plot.curves):
        is_connector = curve.style is None and not curve.name
        colour = PLACEHOLDER_COLOURS["muted" if is_connector else _get_colour(curve.style)]
        (line,) = axes.plot(*zip(*curve.points, strict=True), color=colour, linewidth=1.3)
        if curve.is_highlight:
            line.set(linewidth=9, alpha=0.3, zorder=1.8, solid_capstyle="butt")
        elif curve.name and curve.style not in point_styles:
            # The offset keeps the markers of coinciding curves apart.
            stride = max(len(curve.points) // 3, 1)
            offset = index * stride // len(plot.curves)
            line.set(marker=_get_marker(curve.style), markersize=5, markevery=(offset, stride))


def _draw_points(axes: Axes, points: Sequence[PlotPoint], x: AxisLayout, y: AxisLayout) -> None:
    is_dense = len(points) > _MAX_SPARSE_POINTS

    def get_grid_cell(point: PlotPoint) -> tuple[int, int, str]:
        column, row = x.normalize(point.x), y.normalize(point.y)
        return int(column * _DENSE_GRID_SIZE), int(row * _DENSE_GRID_SIZE), point.name

    if is_dense:  # Overlapping points are drawn once, which bounds the size of the SVG.
        points = list({get_grid_cell(point): point for point in points}.values())
    groups = defaultdict(list)
    for point in points:
        groups[point.style, point.hollow, is_dense and not point.name].append(point)
    for (style, hollow, is_small), members in groups.items():
        colour = PLACEHOLDER_COLOURS[_get_colour(style)]
        axes.plot(
            [point.x for point in members],
            [point.y for point in members],
            linestyle="none",
            marker=_get_marker(style),
            markersize=3 if is_small else 7,
            color=colour,
            markerfacecolor=PLACEHOLDER_COLOURS["background"] if hollow else colour,
            zorder=3 if members[0].name else 2.5,
        )
        if not is_small:
            bars = [bar for point in members for bar in _make_error_bars(point, x, y)]
            axes.add_collection(
                LineCollection(bars, colors=colour, alpha=0.55, linewidths=1), autolim=False
            )


def _make_error_bars(
    point: PlotPoint, x: AxisLayout, y: AxisLayout
) -> list[list[tuple[float, float]]]:
    horizontal = [(x.clamp(bound), point.y) for bound in point.x_interval or ()]
    vertical = [(point.x, y.clamp(bound)) for bound in point.y_interval or ()]
    return [bar for bar in (horizontal, vertical) if bar]


def _build_legend(plot: Plot) -> list[LegendEntry]:
    items: list[PlotPoint | Curve] = [*plot.points, *plot.curves]
    entries = (
        LegendEntry(
            item.name,
            _get_colour(item.style),
            _format_polygon(_get_marker(item.style)),
            isinstance(item, PlotPoint) and item.hollow,
        )
        for item in items
        if item.name
    )
    return list(dict.fromkeys(entries))


def _get_colour(style: int | None) -> str:
    return "foreground" if style is None else f"c{style % STYLE_COLOUR_COUNT}"


def _get_marker(style: int | None) -> str:
    return _BASELINE_MARKER if style is None else _MARKERS[style % len(_MARKERS)]


@cache
def _format_polygon(marker: str) -> str:
    style = MarkerStyle(marker)
    transform = style.get_transform() + Affine2D().scale(100, -100)
    polygon: Any = style.get_path().to_polygons(transform)[0]
    return " ".join(f"{x * 0.08:.1f},{y * 0.08:.1f}" for x, y in polygon)
