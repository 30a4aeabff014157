"""Telling a warm-up from a target that does its work only in its first call.

Timing alone cannot do that, so an expensive first call matters only where it decides the result.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

from ..comparison.index import CARBON_EQUALITY_TOLERANCE, exceeds
from ..comparison.statistics import Estimate
from ..formatting import format_energy
from ..meters.base import BaseMeter
from ..meters.clocks import get_wall_seconds
from .window import Window, measure_window

_EXPENSIVE_FACTOR = 3
# Cold CPU caches add about this many empty windows to any first call.
_COLD_CACHE_WINDOWS = 30
# A single call is noisy, so one within this factor of the baseline's cost counts as equal to it.
_SINGLE_CALL_NOISE = 1.5
# "Next to nothing" is at most this many calls of an empty function.
_EMPTY_CALL_FACTOR = 100
_CALIBRATION_CALL_COUNT = 1000

_DECLARE_WARM_UP = (
    "If that is a warm-up, call the target once before the metered call, or pass "
    "--benchmark-warmup=on or pedantic's warmup_rounds"
)
_REPEAT_THE_WORK = (
    "bypass any cache, and create inside the target whatever it consumes or modifies. For a "
    "training, use `with measure() as rcti.training`"
)


@dataclass(frozen=True)
class CallCosts:
    """The cost of a test's first call and of its later ones, in joules or else in seconds."""

    first: float
    later: float
    is_in_joules: bool
    is_first_expensive: bool
    is_later_empty: bool
    has_declared_warm_up: bool

    @property
    def has_unexplained_first_call(self) -> bool:
        return self.is_first_expensive and not self.has_declared_warm_up

    def describe(self) -> str:
        format_cost = format_energy if self.is_in_joules else "{:.2g} s".format
        return f"first call took {format_cost(self.first)} and later ones {format_cost(self.later)}"


@contextmanager
def time_garbage_collection() -> Iterator[Callable[[], float]]:
    """Yield a function that returns the seconds spent in the collector during the block."""
    signed_times: list[float] = []

    def record_phase(phase: str, info: object) -> None:
        signed_times.append(get_wall_seconds() * (1 if phase == "stop" else -1))

    gc.callbacks.append(record_phase)
    try:
        yield lambda: sum(signed_times)
    finally:
        gc.callbacks.remove(record_phase)


def compute_call_costs(
    meter: BaseMeter,
    first: Window,
    collector_seconds: float,
    later: Sequence[Window],
    has_declared_warm_up: bool,
) -> CallCosts:
    """`collector_seconds` of the first call cleaned up after the test's set-up, not the target."""
    window_cost, call_cost = _calibrate_empty_costs(meter)
    first_cost = first.compute_cost_per_call(meter)
    first_cost *= max(1 - collector_seconds / first.seconds, 0) if collector_seconds else 1
    later_costs = [window.compute_cost_per_call(meter) for window in later]
    later_cost, noise = fmean(later_costs), _COLD_CACHE_WINDOWS * window_cost
    max_empty_cost = _EMPTY_CALL_FACTOR * call_cost + noise / later[-1].call_count
    return CallCosts(
        first_cost,
        later_cost,
        is_in_joules=not meter.resolution,
        is_first_expensive=first_cost > _EXPENSIVE_FACTOR * later_cost + noise,
        is_later_empty=later_cost <= max_empty_cost,
        has_declared_warm_up=has_declared_warm_up,
    )


def find_first_call_ambiguity(
    robust: CallCosts, baseline: CallCosts, ratio: Estimate
) -> str | None:
    """Return why a pair earns no class, if so. `ratio` is of their later calls' energies."""
    for owner, costs in (("the test's", robust), ("the baseline's", baseline)):
        # An interrupt alone can make the first call of a trivial target look expensive.
        is_far_above = costs.first > _EMPTY_CALL_FACTOR * costs.later
        is_material = costs.first > max(robust.later, baseline.later) / _SINGLE_CALL_NOISE
        if (
            costs.has_unexplained_first_call
            and costs.is_later_empty
            and is_far_above
            and is_material
        ):
            return _add_remedies(f"{owner} {costs.describe()}, about the cost of an empty call")
    if robust.is_later_empty and ratio.value < 1 / _EMPTY_CALL_FACTOR:
        return (
            "each call of the test costs about as much as an empty one, so it probably skips its "
            f"work: {_REPEAT_THE_WORK}"
        )
    is_cheaper = ratio.high < 1 and exceeds(1 - ratio.value, CARBON_EQUALITY_TOLERANCE)
    is_first_cheaper = robust.first * _SINGLE_CALL_NOISE * ratio.value < robust.later
    if robust.has_unexplained_first_call and is_cheaper and not is_first_cheaper:
        return _add_remedies(
            f"the test's {robust.describe()}, and only those are cheaper than the baseline's"
        )
    return None


def _add_remedies(observation: str) -> str:
    return f"{observation}. {_DECLARE_WARM_UP}. If later calls skip work, {_REPEAT_THE_WORK}"


@lru_cache(maxsize=4)
def _calibrate_empty_costs(meter: BaseMeter) -> tuple[float, float]:
    """Return the cost of an empty window, and that of one call of an empty function."""

    def do_nothing() -> None:
        pass

    def call_repeatedly() -> None:
        for _ in range(_CALIBRATION_CALL_COUNT):
            do_nothing()

    def measure_minimum(run: Callable[[], None], call_count: int) -> float:
        windows = (measure_window(meter, run, call_count) for _ in range(5))
        return min(window.compute_cost_per_call(meter) for window in windows)

    return measure_minimum(do_nothing, 1), measure_minimum(call_repeatedly, _CALIBRATION_CALL_COUNT)
