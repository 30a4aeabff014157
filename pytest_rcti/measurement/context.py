"""The meter and the grid that a run's measurements share."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

from ..meters.base import BaseMeter
from ..meters.grid import Grid
from ..meters.openmp import get_wait_policy
from ..meters.processor import get_processor
from ..models import Environment


class MeterContext:
    # One for each pytest run in progress. `measure()` uses the innermost.
    active_contexts: ClassVar[list["MeterContext"]] = []

    def __init__(self, open_meter: Callable[[], BaseMeter], grid: Grid) -> None:
        self._open_meter = open_meter
        self.grid = grid

    @cached_property
    def meter(self) -> BaseMeter:
        """The meter, which is opened on first use."""
        return self._open_meter()

    @cached_property
    def _wait_policy(self) -> str:
        return get_wait_policy()

    def describe_environment(self, meter: BaseMeter) -> Environment:
        """Describe `meter`, a selection of this context's devices."""
        cpu, gpus = get_processor().name, tuple(meter.gpu_models)
        return Environment(
            meter.name,
            meter.measured,
            meter.method,
            cpu,
            gpus,
            self.grid.name,
            self.grid.grams_per_kwh,
            self._wait_policy,
            grid_kind=self.grid.kind,
            grid_code=self.grid.code,
            custom_meter=meter.is_custom,
            uses_cpu_time=meter.uses_cpu_time,
            gpu_method=meter.get_gpu_method(),
            pue=self.grid.pue,
        )
