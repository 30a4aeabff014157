"""`measure()`: the energy of a `with` block."""

import atexit
import math
import reprlib
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Self

from ..errors import InputError
from ..formatting import compute_co2_grams
from ..meters import synchronization
from ..meters.base import BaseMeter, CustomMeterAdapter, DeviceUsage, Meter
from ..meters.clocks import get_wall_seconds
from ..meters.factory import create_meter, parse_meter_name
from ..meters.grid import Grid, parse_grid
from ..models import Environment
from ..parsing import to_builtin
from .context import MeterContext
from .cpu_utilization import describe_idle_work
from .window import MIN_COUNTER_PERIODS, Window, compute_energy_deltas, find_reading_error

_MAX_JOULES = 1e30
# A block's time in the run queue is unknown, so only a very low utilization is rejected.
_MIN_CPU_UTILIZATION = 0.03
_MIN_SECONDS_FOR_UTILIZATION = 0.1


class MeasuredBlock:
    """The context manager that `measure()` returns. Its attributes are set when the block ends.

    Attributes:
        joules: The block's energy.
        co2_grams: Its emissions on the selected grid.
        seconds: Its duration.
        problem: None, or why those values cannot be trusted.
    """

    joules: float
    co2_grams: float
    seconds: float
    problem: str | None
    usage: DeviceUsage

    def __init__(self, context: MeterContext) -> None:
        self._context = context
        self._get_usage: Callable[[], DeviceUsage] | None = None

    def __enter__(self) -> Self:
        if self._get_usage:
            raise InputError("this measure() was entered before: call measure() for each block")
        meter = self._context.meter
        self._get_usage = meter.begin_observation()
        synchronization.synchronize()
        self._start_reading, self._start_time = meter.read(), get_wall_seconds()
        return self

    def __exit__(self, *exception_info: object) -> None:
        assert self._get_usage
        synchronization.synchronize()
        self.seconds = get_wall_seconds() - self._start_time
        energy_deltas = compute_energy_deltas(self._start_reading, self._context.meter.read())
        self._window = Window(energy_deltas, self.seconds, 1)
        self.usage = self._get_usage()
        self.joules, self.problem = self.attribute_energy(self.usage.gpu_names)
        self.co2_grams = compute_co2_grams(self.joules, self.setup.effective_grams_per_kwh)

    def __repr__(self) -> str:
        names = ("joules", "co2_grams", "seconds", "problem")
        values = (f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))
        return f"MeasuredBlock({', '.join(values)})"

    @property
    def setup(self) -> Environment:
        """The meter, hardware and grid of this measurement."""
        meter = self._context.meter.select_devices(self.usage.gpu_names)
        return self._context.describe_environment(meter)

    def attribute_energy(self, gpu_names: frozenset[str]) -> tuple[float, str | None]:
        """Return the joules of the CPU and these GPUs, and why they are invalid, if they are."""
        meter = self._context.meter.select_devices(gpu_names)
        joules = self._window.compute_joules_per_call(meter)
        return joules, (
            self.usage.error_message
            or find_reading_error(self._window, meter)
            or _describe_insufficient_work(meter, joules, self.seconds)
        )


def measure(
    *, meter: str | Meter = "auto", country: str | None = None, intensity: float | None = None
) -> MeasuredBlock:
    """Measure the energy of a `with` block.

    In a pytest run with an rcti flag, the run's meter and grid replace the arguments.

    Args:
        meter: A name that `--rcti-meter` accepts, or a custom meter.
        country: The electricity grid, such as "FR" or "US-CA". The default is the world average.
        intensity: The grid's grams of CO2 per kWh, in place of `country`.

    Returns:
        A context manager, which has the results as attributes once its block has ended.

    Raises:
        ValueError: If an argument is invalid, or the meter is unavailable on this machine.
    """
    if MeterContext.active_contexts:
        return MeasuredBlock(MeterContext.active_contexts[-1])
    opened_meter = _open_meter(meter) if isinstance(meter, str) else CustomMeterAdapter(meter)
    return MeasuredBlock(MeterContext(lambda: opened_meter, _load_grid(country, intensity)))


def read_joules(value: object, name: str) -> float:
    """Return the joules of a finished `measure()` block or a number. `name` is for errors."""
    if isinstance(value, MeasuredBlock):
        if not hasattr(value, "joules"):
            raise InputError(f"{name} is a measure() whose `with` block has not ended")
        return value.joules
    number = to_builtin(value)
    is_number = isinstance(number, Real | Decimal) and not isinstance(number, bool)
    if not (is_number and 0 <= number <= _MAX_JOULES):  # type: ignore[operator]
        raise InputError(
            f"{name} must be what measure() yielded, or joules as a finite number >= 0, "
            f"not {reprlib.repr(value)}"
        )
    return float(number)  # type: ignore[arg-type]


def _describe_insufficient_work(meter: BaseMeter, joules: float, seconds: float) -> str | None:
    if seconds < (min_seconds := MIN_COUNTER_PERIODS * meter.resolution):
        return f"too short: {meter.name} needs {min_seconds:g} s of work, and got {seconds:.2g} s"
    if not 0 < joules < math.inf:
        return f"{meter.name} read {joules:g} J: for no training at all, set rcti.training = 0"
    if seconds < _MIN_SECONDS_FOR_UTILIZATION:
        return None
    return describe_idle_work(meter, joules, seconds, min_utilization=_MIN_CPU_UTILIZATION)


@cache
def _open_meter(name: str) -> BaseMeter:
    meter = create_meter(parse_meter_name(name))
    atexit.register(meter.close)
    return meter


@cache
def _load_grid(country: str | None, intensity: float | None) -> Grid:
    return parse_grid(country, None if intensity is None else str(intensity), prefix="")
