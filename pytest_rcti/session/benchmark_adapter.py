"""All use of pytest-benchmark's internals. tests/test_contracts.py pins the assumptions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture, PauseInstrumentation

from ..errors import InputError
from ..measurement import validation
from ..measurement.items import ItemCounter, ItemCountError, LengthObserver, wrap_target
from ..measurement.recorder import Recorder, Recording
from ..measurement.rounds import Rounds
from ..measurement.sampling import CallRunner, CountingRunner, InProcessSampler, SamplingError
from ..measurement.snapshot.factory import take_snapshot
from ..meters.base import BaseMeter
from ..meters.clocks import get_wall_seconds
from .records import Samplers

# Times a range of calls. Given None, it makes one call and returns its result beside the time.
type RoundRunner = Callable[[range | None], Any]

_WRAPPED_METHODS = ("_make_runner", "_make_stats", "_raw", "_raw_pedantic")
_USES_PEDANTIC = "uses pedantic, which fixes the number of calls. Use rcti(f) or benchmark(f)"


@dataclass(frozen=True)
class RecordingOptions:
    needs_snapshot: bool = False
    needs_target: bool = False  # for interleave="in-process"
    # More rounds confirm an energy per call that would fail a gate, for this many seconds.
    joules_limit: float | None = None
    confirmation_seconds: float = 0.0


def check_options(config: pytest.Config) -> None:
    if config.getoption("codspeed", False):
        raise InputError(
            "--codspeed replaces pytest-benchmark's fixture, whose rounds are measured: "
            "run it and the rcti flags separately"
        )


def enable_on_worker(config: Any, benchmark: Any) -> None:
    """pytest-benchmark disables itself under xdist. The worker locks make timing valid again."""
    get_option = config.getoption
    benchmark.disabled = get_option("benchmark_disable") and not get_option("benchmark_enable")


def silence_xdist_warning(config: Any) -> None:
    if session := getattr(config, "_benchmarksession", None):
        session.xdist_benchmark_found = False


class BenchmarkAdapter:
    """Takes readings around exactly the rounds that one `benchmark` fixture times."""

    def __init__(self, benchmark: Any, meter: BaseMeter, options: RecordingOptions) -> None:
        if not isinstance(benchmark, BenchmarkFixture):
            pytest.fail("rcti: `benchmark` is not pytest-benchmark's fixture", pytrace=False)
        self.benchmark: Any = benchmark
        self.recording: Recording | None = None
        self.samplers = Samplers()
        self._meter = meter
        self._options = options
        self._recorder: Recorder
        self._counter: ItemCounter | None = None
        self._observer: LengthObserver | None = None
        self._counting_seconds = 0.0
        self._has_stats = False  # Calibration has ended.
        self._call_seconds = 0.0  # in the latest round
        self._is_calibrating = False
        self._spare_duration: float | None = None
        for name in _WRAPPED_METHODS:
            setattr(benchmark, name, partial(getattr(self, name), getattr(benchmark, name)))

    def detach(self) -> None:
        """pytest-benchmark keeps its fixtures until the end, and must not keep the readings too."""
        for name in _WRAPPED_METHODS:
            delattr(self.benchmark, name)
        if self.benchmark.stats is not None:
            vars(self.benchmark.stats).pop("update", None)

    def _raw(self, original: Callable[..., Any], target: Any, /, *args: Any, **kwargs: Any) -> Any:
        benchmark = self.benchmark
        self._start(target, is_back_to_back=True)
        initial_state = validation.inspect_target(target, args, kwargs)
        benchmark._min_time = max(benchmark._min_time, self._recorder.compute_min_round_seconds())
        self._is_calibrating = True
        result = original(target, *args, **kwargs)
        self._confirm_high_energy(benchmark._make_runner(target, args, kwargs))
        state = validation.inspect_target(target, args, kwargs)
        skipped_work = validation.describe_skipped_work(initial_state, state)
        recording = self._finish(result, bool(benchmark._warmup), skipped_work)
        if recording.rounds:
            counter = self._counter
            sampled = wrap_target(target, counter.add_result) if counter else target
            run_round = type(benchmark)._make_runner(benchmark, sampled, args, kwargs)
            run_calls: CallRunner = partial(_run_calls, run_round)
            run_calls = CountingRunner(run_calls, counter) if counter else run_calls
            self.samplers = self._create_samplers(recording, run_calls)
        return result

    def _raw_pedantic(self, original: Callable[..., Any], target: Any, /, **options: Any) -> Any:
        is_back_to_back = options["setup"] is None and options["teardown"] is None
        self._start(target, is_back_to_back)
        self.samplers = Samplers(skip_reason=_USES_PEDANTIC)
        arguments = options["args"] or (), options["kwargs"] or {}
        initial_state = validation.inspect_target(target, *arguments)
        result = original(target, **options)
        state = validation.inspect_target(target, *arguments)
        call_count = (options["rounds"] + options["warmup_rounds"]) * options["iterations"]
        skipped_work = None
        if is_back_to_back and call_count > 1:  # A setup or teardown may reset the state.
            skipped_work = validation.describe_skipped_work(initial_state, state)
        self._finish(result, options["warmup_rounds"] > 0, skipped_work)
        return result

    def _make_runner(
        self, original: Callable[..., RoundRunner], target: Any, /, *args: Any
    ) -> RoundRunner:
        run_round = run_recorded_round = original(target, *args)
        if listener := self._counter or self._observer:
            run_recorded_round = original(wrap_target(target, listener.add_result), *args)

        def run_metered_round(loops: range | None) -> Any:
            if self._is_calibrating:
                return self._run_first_round(run_metered_round)
            spare_duration, self._spare_duration = self._spare_duration, None
            if spare_duration is not None and loops == range(1):
                return spare_duration
            run = run_recorded_round if loops and self._needs_results() else run_round
            with _fail_on_input_error(ItemCountError):
                outcome, waited_seconds = self._recorder.measure_round(
                    partial(run, loops), len(loops) if loops else 1
                )
                if listener and not loops:
                    if self._counter:  # A lazy result gets its own message, not that of `len`.
                        _check_result(outcome[1])
                    listener.add_result(outcome[1])
                self._count_items()
            self._call_seconds = outcome / len(loops) if loops else outcome[0]
            return outcome + waited_seconds if loops else (outcome[0] + waited_seconds, outcome[1])

        return run_metered_round

    def _needs_results(self) -> bool:
        if self._observer:
            return self._observer.is_worthwhile(self._call_seconds if self._has_stats else None)
        return self._counter is not None

    def _count_items(self) -> None:
        if self._counter:
            start = get_wall_seconds()
            self._recorder.set_item_count(self._counter.count_pending())
            if self._has_stats and self._recorder.shares_readings:
                self._counting_seconds += get_wall_seconds() - start

    def _run_first_round(self, run_round: RoundRunner) -> Any:
        """Make calibration's first call, and validate its result."""
        self._is_calibrating = False
        duration, result = run_round(None)
        _check_result(result)
        del result
        if duration < self.benchmark._min_time:
            return duration
        # A cold call would end calibration with too few calls per round, so a second one decides.
        # That call then serves as the next round, which keeps the target's call count unchanged.
        self._spare_duration = run_round(range(1))
        return self._spare_duration

    def _make_stats(self, original: Callable[..., Any], /, *args: Any) -> Any:
        stats, recorder = original(*args), self._recorder
        update, self._has_stats = stats.update, True

        def keep_round(duration: float) -> None:
            update(duration)
            recorder.keep_round()

        stats.update = keep_round
        return stats

    def _start(self, target: object, is_back_to_back: bool) -> None:
        with _fail_on_input_error():
            validation.check_target(target)
        self._recorder = Recorder(self._meter, is_back_to_back)
        # Only the `rcti` fixture has this attribute.
        items = getattr(self.benchmark, "items", 1)
        self._counter = ItemCounter(items) if callable(items) else None
        self._observer = LengthObserver() if items is None else None

    def _finish(self, result: object, has_warm_up: bool, skipped_work: str | None) -> Recording:
        _check_result(result)
        recording = self._recorder.finish(has_warm_up)
        if skipped_work and recording.rounds:
            recording = replace(recording, skipped_work_message=skipped_work)
        if self._observer:
            self._observer.add_result(result)
            recording = replace(recording, result_lengths=self._observer.get_lengths())
        self.recording = recording = replace(recording, counting_seconds=self._counting_seconds)
        return recording

    def _confirm_high_energy(self, run_round: RoundRunner) -> None:
        """Threaded code can cost several times as much for a second, and then settle."""
        limit, windows = self._options.joules_limit, self._recorder.rounds
        deadline = get_wall_seconds() + self._options.confirmation_seconds
        self._recorder.interrupt()
        while limit and get_wall_seconds() < deadline:
            rounds = Rounds(windows, self._meter)
            if rounds.error_message:
                return
            joules = rounds.estimate_joules_per_call()
            if joules.value < limit or joules.low == joules.value:
                return
            with PauseInstrumentation():
                for _ in range(max(len(windows) // 2, 1)):
                    self.benchmark.stats.update(run_round(range(windows[-1].call_count)))

    def _create_samplers(self, recording: Recording, run_calls: CallRunner) -> Samplers:
        in_process = InProcessSampler(run_calls) if self._options.needs_target else None
        if not self._options.needs_snapshot:
            return Samplers(in_process=in_process)
        assert recording.activity
        meter = self._meter.select_devices(recording.usage.gpu_names)
        try:
            with PauseInstrumentation():
                snapshot = take_snapshot(run_calls, meter, recording.activity)
        except SamplingError as error:
            return Samplers(in_process=in_process, skip_reason=str(error))
        return Samplers(snapshot, in_process)


def _run_calls(run_round: RoundRunner, call_count: int) -> object:
    with PauseInstrumentation():
        return run_round(range(call_count))


def _check_result(result: object) -> None:
    with _fail_on_input_error():
        validation.check_result(result)


@contextmanager
def _fail_on_input_error(error_type: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except error_type as error:
        raise pytest.fail.Exception(f"rcti: {error}", pytrace=False) from None
