"""Choose the scale, limits and ticks of a plot axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import LogLocator, MaxNLocator

from .figure import Axis

_MARGIN = 0.06
_MIN_LOG_RATIO = 20  # the ratio of the largest value to the smallest
_MAX_TICKS = 6


class AxisLayout(NamedTuple):
    """An axis that is fitted to its values."""

    title: str
    is_log: bool
    limits: tuple[float, float]
    ticks: list[float]
    labels: list[str]

    def clamp(self, value: float | None) -> float:
        """Return `value` within the limits. None is an unbounded upper end."""
        low, high = self.limits
        return high if value is None else min(max(value, low), high)

    def normalize(self, value: float) -> float:
        """Return the position of `value`, from 0 at the lower limit to 1 at the upper one."""
        low, high, position = map(math.log if self.is_log else float, (*self.limits, value))
        return (position - low) / (high - low)


def fit_axis(axis: Axis, values: Sequence[float]) -> AxisLayout:
    """Return a layout that contains `values` and the reference values of `axis`."""
    values = [*values, *axis.reference_values]
    low, high = min(values), max(values)
    is_log = axis.allows_log and not axis.is_index and low > 0 and high > _MIN_LOG_RATIO * low
    if is_log:
        decades = math.log10(high) - math.log10(low)
        factor = 10 ** (decades * _MARGIN)
        limits = low / factor, high * factor
        locator = LogLocator(subs=(1, 3) if decades < 2.6 else (1,), numticks=_MAX_TICKS)
        candidates = locator.tick_values(*limits)
    else:
        # The minimum margin keeps tick labels distinct at three significant digits.
        margin = max((high - low) * _MARGIN, 0 if axis.is_index else abs(high) / 25) or 1
        limits = low - margin, high + margin
        candidates = MaxNLocator(
            _MAX_TICKS, steps=[1, 2, 5, 10], integer=axis.is_index
        ).tick_values(*limits)
    first, last = (low, high) if axis.is_index else limits
    first = max(first, 0) if low >= 0 else first
    ticks = [float(tick) for tick in candidates if first <= tick <= last]
    title = f"{axis.title} (log scale)" if is_log else axis.title
    return AxisLayout(title, is_log, limits, ticks, axis.format_ticks(ticks))
