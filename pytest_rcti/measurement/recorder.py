"""Taking readings around the rounds of a test's metered call."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from ..meters import synchronization
from ..meters.base import BaseMeter, DeviceUsage
from ..meters.clocks import get_wall_seconds
from .activity import ActivityCounter, TargetActivity
from .cpu_utilization import describe_idle_work, read_run_queue_seconds
from .first_call import CallCosts, compute_call_costs, time_garbage_collection
from .items import ResultLengths
from .window import MIN_COUNTER_PERIODS, Reading, Window, compute_energy_deltas

# A calibrated round lasts as long as this many readings, so the meter adds 1% to it.
_READINGS_PER_ROUND = 100
_MAX_READING_SECONDS = 5e-4


@dataclass(frozen=True)
class Recording:
    """The outcome of one metered call."""

    rounds: tuple[Window, ...]
    usage: DeviceUsage
    call_costs: CallCosts | None = None  # None if the target ran only once
    warm_up: Window | None = None  # an expensive first call that is not among `rounds`
    idle_message: str | None = None  # why the meter cannot have seen the target's work
    activity: TargetActivity | None = None  # None if no round was timed
    skipped_work_message: str | None = None  # why later calls did not repeat the first one's work
    result_lengths: ResultLengths | None = None  # None if `rcti.items` was set before the call
    counting_seconds: float = 0.0  # the time of `rcti.items` that lies inside the readings


class Recorder:
    """Calibration and warm-up run rounds too, so a round counts only after `keep_round`."""

    def __init__(self, meter: BaseMeter, is_back_to_back: bool) -> None:
        """`is_back_to_back` is False if a setup or teardown runs between the rounds."""
        self.rounds: list[Window] = []
        self._meter = meter
        # A counter's update that fell between two rounds would otherwise be lost to both.
        self._shares_readings = is_back_to_back and bool(meter.resolution)
        self._first: Window | None = None
        self._collector_seconds = 0.0
        self._latest: Window
        self._latest_reading: Reading
        self._is_contiguous = False
        self._activity_counter = ActivityCounter()
        self._get_usage = meter.begin_observation()
        self._start_run_queue_seconds = read_run_queue_seconds()

    @property
    def shares_readings(self) -> bool:
        """Whether the work between two rounds enters the second one's energy."""
        return self._shares_readings

    def compute_min_round_seconds(self) -> float:
        durations = []
        for _ in range(3):
            start = get_wall_seconds()
            self._meter.read()
            durations.append(min(get_wall_seconds() - start, _MAX_READING_SECONDS))
        min_counter_seconds = MIN_COUNTER_PERIODS * self._meter.resolution / 2
        return max(_READINGS_PER_ROUND * min(durations), min_counter_seconds)

    def measure_round[T](self, run: Callable[[], T], call_count: int) -> tuple[T, float]:
        """Return the result of `run`, and the seconds spent waiting for work that it had queued."""
        if self._first:
            return self._measure_round(run, call_count)
        with time_garbage_collection() as get_collector_seconds:
            outcome = self._measure_round(run, call_count)
            self._first, self._collector_seconds = self._latest, get_collector_seconds()
        return outcome

    def set_item_count(self, item_count: float) -> None:
        """Record the items in the results of the latest round."""
        is_first = self._latest is self._first
        self._latest = self._latest._replace(item_count=item_count)
        if is_first:
            self._first = self._latest

    def keep_round(self) -> None:
        self.rounds.append(self._latest)
        self._activity_counter.end_round()
        self._is_contiguous = self._shares_readings

    def interrupt(self) -> None:
        """Record that something other than a round has run since the last one."""
        self._is_contiguous = False

    def finish(self, has_declared_warm_up: bool) -> Recording:
        rounds, first, usage = tuple(self.rounds), self._first, self._get_usage()
        if not (rounds and first):
            return Recording(rounds, usage)
        meter = self._meter.select_devices(usage.gpu_names)
        idle_message = describe_idle_work(
            meter,
            sum(window.compute_joules_per_call(meter) * window.call_count for window in rounds),
            # By the median, to exclude a stall of the whole machine.
            len(rounds) * median(window.seconds for window in rounds),
            read_run_queue_seconds() - self._start_run_queue_seconds,
        )
        activity = self._activity_counter.summarize(rounds)
        later = [window for window in rounds if window is not first]
        if not later:
            return Recording(rounds, usage, idle_message=idle_message, activity=activity)
        costs = compute_call_costs(
            meter, first, self._collector_seconds, later, has_declared_warm_up
        )
        warm_up = first if costs.is_first_expensive and first is not rounds[0] else None
        return Recording(rounds, usage, costs, warm_up, idle_message, activity)

    def _measure_round[T](self, run: Callable[[], T], call_count: int) -> tuple[T, float]:
        is_contiguous, self._is_contiguous = self._is_contiguous, False
        if not is_contiguous:
            synchronization.synchronize()
            self._latest_reading = self._meter.read()
        before, start = self._latest_reading, get_wall_seconds()
        result = run()
        return_time = get_wall_seconds()
        has_waited = synchronization.synchronize(result)
        end, self._latest_reading = get_wall_seconds(), self._meter.read()
        energy_deltas = compute_energy_deltas(before, self._latest_reading)
        self._latest = Window(energy_deltas, end - start, call_count, is_contiguous)
        return result, end - return_time if has_waited else 0.0
