"""Energy deltas from a GPU's cumulative energy sensor or from its power sensor."""

from collections.abc import Callable

from .clocks import get_wall_seconds

SAMPLE_INTERVAL_SECONDS = 0.02
# NVML sometimes returns 0 or an error when it is polled this often. A longer outage is a failure.
MAX_OUTAGE_SECONDS = 0.5

type Sensor = Callable[[], float | None]  # Returns None if the reading failed.


class EnergyCounter:
    """Differences a sensor of cumulative joules, starting from `initial_joules`."""

    def __init__(self, sensor: Sensor, initial_joules: float) -> None:
        self._sensor, self._last_joules = sensor, initial_joules

    def read_delta(self) -> float | None:
        joules = self._sensor()
        if joules is None:
            return None
        delta, self._last_joules = joules - self._last_joules, joules
        # The counter has 64 bits, so it decreases only when the driver is reloaded.
        return delta if delta >= 0 else None


class PowerIntegrator:
    """Integrates a sensor of watts by the trapezoidal rule, starting from `initial_watts`.

    A failed sample repeats the last valid one, for at most MAX_OUTAGE_SECONDS in succession.
    """

    def __init__(self, sensor: Sensor, initial_watts: float) -> None:
        self._sensor = sensor
        self._last_watts, self._last_time = initial_watts, get_wall_seconds()
        self._outage_start_time: float | None = None

    def read_delta(self) -> float | None:
        watts, sample_time = self._sensor(), get_wall_seconds()
        if watts is not None:
            self._outage_start_time = None
        elif self._outage_start_time is None:
            self._outage_start_time, watts = sample_time, self._last_watts
        elif sample_time - self._outage_start_time <= MAX_OUTAGE_SECONDS:
            watts = self._last_watts
        else:
            return None
        delta = (watts + self._last_watts) / 2 * (sample_time - self._last_time)
        self._last_watts, self._last_time = watts, sample_time
        return delta
