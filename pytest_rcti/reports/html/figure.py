"""The description of a plot in data units, which `drawing.draw_plot` renders."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...formatting import format_number
from ...models import Interval


def format_numbers(values: Sequence[float]) -> list[str]:
    """Format tick values with three significant digits."""
    return list(map(format_number, values))


class Axis(NamedTuple):
    """The title and options of a plot axis."""

    title: str
    # It gets all ticks at once, so that they can share a unit.
    format_ticks: Callable[[Sequence[float]], list[str]] = format_numbers
    allows_log: bool = True
    reference_values: Sequence[float] = ()  # where to draw dotted lines
    is_index: bool = False  # Ticks are integers within the range of the data, on a linear scale.


class PlotPoint(NamedTuple):
    """A marker with error bars. It is in the legend if it has a name."""

    x: float
    y: float
    style: int | None  # selects the colour and the marker; None for a baseline
    name: str = ""
    x_interval: Interval | None = None
    y_interval: Interval | None = None
    hollow: bool = False


class Curve(NamedTuple):
    """A polyline. It is in the legend if it has a name."""

    points: Sequence[tuple[float, float]]
    style: int | None
    name: str = ""
    is_highlight: bool = False  # a wide, translucent stroke below the other curves


class Plot(NamedTuple):
    """One figure of a page. It needs at least one point or curve."""

    title: str
    subject: str
    caption: str
    x: Axis
    y: Axis
    points: Sequence[PlotPoint] = ()
    curves: Sequence[Curve] = ()
