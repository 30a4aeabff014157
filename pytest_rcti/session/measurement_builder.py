"""Stage 1: from what a test recorded and set on its fixture to its measurement."""

import reprlib
import sys
import threading
from dataclasses import replace
from typing import Any

import pytest

from ..comparison.results import FinishedTest
from ..comparison.scores import read_accuracy, read_robustness
from ..errors import InputError
from ..measurement.block import MeasuredBlock, read_joules
from ..measurement.context import MeterContext
from ..measurement.items import is_item_count
from ..measurement.recorder import Recording
from ..measurement.rounds import Rounds
from ..models import Limits, Measurement
from ..pairing.parameters import serialize_parameters
from ..pairing.plan import Plan
from ..parsing import to_builtin
from .benchmark_adapter import BenchmarkAdapter
from .records import MeasuredTest, Readings

_MIN_ITEMS = 1e-9
_MAX_COUNTING_FRACTION = 0.02
_DISABLED = "benchmarks are disabled: remove --benchmark-disable, or add --benchmark-enable"
_COVERAGE_NOTE = "coverage tracing is on, which can inflate the energy of Python code: use --no-cov"
_PROFILER_NOTE = "a profiler is on, which can inflate the energy of Python code: run without it"


def build_empty_measurement(item: pytest.Item, plan: Plan, context: MeterContext) -> Measurement:
    callspec = getattr(item, "callspec", None)
    return Measurement(
        item.nodeid,
        context.describe_environment(context.meter.select_devices(frozenset())),
        joules=None,
        co2_grams=None,
        params=serialize_parameters(callspec.params, callspec.indices) if callspec else {},
        pooled=item.nodeid in plan.pooled_tests,
        limits=plan.limits.get(item.nodeid, Limits()),
    )


def build_measured_test(
    item: pytest.Item,
    adapter: BenchmarkAdapter,
    plan: Plan,
    context: MeterContext,
    uses_reference: bool,
) -> MeasuredTest:
    """Read a test whose body has passed. Raise InputError if it has set an invalid value."""
    benchmark = adapter.benchmark
    measurement = build_empty_measurement(item, plan, context)
    is_paired = item.nodeid in plan.connected_groups
    value = getattr(benchmark, "robustness", None)
    if value is None:
        value = benchmark.extra_info.get("robustness")
    is_required = is_paired or measurement.limits.min_robustness is not None
    robustness = read_robustness(value) if is_required or value is not None else {}
    scores = tuple(named.score for named in robustness.values())
    measurement = replace(
        measurement, scores=scores, **_read_optional_fields(benchmark, adapter.recording)
    )

    training = getattr(benchmark, "training", None)
    readings = Readings(
        adapter.recording, training if isinstance(training, MeasuredBlock) else None
    )
    measurement = attribute_energy(measurement, readings, context, readings)
    if adapter.recording and benchmark.disabled:
        measurement = _remove_cost(measurement, _DISABLED)
    elif measurement.has_cost:
        is_energy_used = is_paired or uses_reference or measurement.limits.max_joules is not None
        measurement = _validate_work(measurement, readings, is_energy_used)
    finished = FinishedTest(measurement, robustness)
    return MeasuredTest(item.nodeid, finished, readings, adapter.samplers)


def attribute_energy(
    measurement: Measurement, readings: Readings, context: MeterContext, partner: Readings
) -> Measurement:
    """Fill in the energy of the CPU, and of the GPUs that this test or its `partner` used."""
    serving_gpus = readings.serving_gpus | partner.serving_gpus
    training_gpus = readings.training_gpus | partner.training_gpus
    recording, training = readings.recording, readings.training
    setup = context.describe_environment(context.meter.select_devices(serving_gpus | training_gpus))
    measurement, notes = replace(measurement, setup=setup), _list_instrumentation_notes()
    if training:
        joules, error_message = training.attribute_energy(training_gpus)
        if error_message:
            return _remove_cost(measurement, f"its training has no measurement: {error_message}")
        measurement = replace(
            measurement, training_joules=joules, training_seconds=training.seconds
        )
        notes += training.usage.notes
    if recording:
        meter = context.meter.select_devices(serving_gpus)
        rounds = Rounds(recording.rounds, meter)
        if error_message := recording.usage.error_message or rounds.error_message:
            return _remove_cost(measurement, error_message)
        measurement = replace(
            measurement,
            warm_up_joules=recording.warm_up and recording.warm_up.compute_joules_per_call(meter),
            **rounds.build_fields(setup.effective_grams_per_kwh),
        )
        if (item_count := rounds.compute_items_per_call()) == 0:
            reason = "rcti.items counted 0 items in every call, so there is no energy per item"
            return replace(_remove_cost(measurement, reason), refused=True)
        if item_count is not None:
            measurement = replace(measurement, items=_simplify_count(item_count))
        notes += [*rounds.list_notes(), *_list_counting_notes(recording), *recording.usage.notes]
    elif measurement.training_joules is None:
        return _remove_cost(measurement, "no round was timed: call rcti(f), or set rcti.training")
    return replace(measurement, notes=tuple(dict.fromkeys(notes)))


def _read_optional_fields(benchmark: Any, recording: Recording | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if (accuracy := getattr(benchmark, "accuracy", None)) is not None:
        score = read_accuracy(accuracy).score
        fields |= {
            "accuracy": score.value,
            "accuracy_interval": score.interval,
            "accuracy_examples": score.examples,
        }
    items = getattr(benchmark, "items", None)
    rounds = recording.rounds if recording else ()
    is_counted = bool(rounds) and rounds[-1].item_count is not None
    if callable(items) and not (is_counted or benchmark.disabled):
        raise InputError(
            "rcti.items is a callable, which must be set before the metered call: move "
            "`rcti.items = ...` above `rcti(...)`"
        )
    if is_counted and not callable(items):
        raise InputError(
            f"rcti.items was a callable in the metered call, and is now {reprlib.repr(items)}: "
            "set it once"
        )
    if not (items is None or callable(items)):
        fields["items"] = _read_item_count(items, recording)
    if (training := getattr(benchmark, "training", None)) is not None:
        joules = read_joules(training, "rcti.training")
        if not isinstance(training, MeasuredBlock):
            fields |= {"training_joules": joules, "training_given": True}
    return fields


def _read_item_count(value: Any, recording: Recording | None) -> float:
    count: Any = to_builtin(value)
    if not (is_item_count(count) and count >= _MIN_ITEMS):
        raise InputError(
            "rcti.items must be the predictions in one call, as a number above 0 such as "
            f"len(batch), or a callable such as len, not {reprlib.repr(value)}"
        )
    lengths = recording.result_lengths if recording else None
    if lengths and lengths.last == count and lengths.minimum < lengths.maximum:
        raise InputError(
            f"rcti.items is {lengths.last}, the length of the last result, but the results' "
            f"lengths vary from {lengths.minimum} to {lengths.maximum}, so the energy per item "
            "would be wrong. Set `rcti.items = len` before the metered call. If the count does not "
            "depend on the result, as for a cost per request, set that number before the call"
        )
    return _simplify_count(float(count))


def _simplify_count(count: float) -> float:
    """A whole count stays an integer in the JSON, as earlier releases require."""
    return int(count) if count.is_integer() else count


def _list_counting_notes(recording: Recording) -> list[str]:
    seconds = sum(window.seconds for window in recording.rounds)
    if recording.counting_seconds <= _MAX_COUNTING_FRACTION * seconds:
        return []
    return [
        f"the callable in rcti.items took {recording.counting_seconds / seconds:.0%} of the "
        "rounds' time, which this meter cannot exclude from their energy: return a sequence "
        "from the target, and use len"
    ]


def _validate_work(measurement: Measurement, readings: Readings, is_used: bool) -> Measurement:
    """Remove a cost that omits the target's work. If nothing uses the cost, add a note instead."""
    recording = readings.recording
    if not (recording and (message := recording.skipped_work_message or recording.idle_message)):
        return measurement
    if not is_used:
        return replace(measurement, notes=(*measurement.notes, message))
    is_invalid = recording.skipped_work_message is not None
    return replace(_remove_cost(measurement, message), refused=is_invalid)


def _remove_cost(measurement: Measurement, reason: str) -> Measurement:
    return replace(
        measurement,
        joules=None,
        co2_grams=None,
        joules_interval=None,
        warm_up_joules=None,
        devices=(),
        notes=(),
        reason=reason,
    )


def _list_instrumentation_notes() -> list[str]:
    """pytest-benchmark pauses a tracer only on this thread, and `sys.monitoring` not at all."""
    monitoring = sys.monitoring
    is_traced = threading.gettrace() or monitoring.get_tool(monitoring.COVERAGE_ID)
    is_profiled = monitoring.get_tool(monitoring.PROFILER_ID)
    return [_COVERAGE_NOTE] * bool(is_traced) + [_PROFILER_NOTE] * bool(is_profiled)
