"""Stage 2: from a measured test and its baseline to a pair, interleaved if possible."""

from collections.abc import Iterator
from dataclasses import replace

from ..comparison.builder import IndexConfig, resolve_drift
from ..comparison.index import exceeds
from ..comparison.results import FinishedPair, FinishedTest, InterleavedResult
from ..comparison.statistics import Estimate, estimate_ratio
from ..formatting import format_number
from ..measurement.context import MeterContext
from ..measurement.first_call import find_first_call_ambiguity
from ..measurement.interleaving import InterleavingError, Target, measure_interleaved
from ..measurement.stopping import Budget
from ..pairing.markers import InterleaveMode
from ..pairing.plan import Plan
from .measurement_builder import attribute_energy
from .records import MeasuredTest


def build_pair_estimates(
    robust: MeasuredTest,
    baseline: MeasuredTest,
    plan: Plan,
    context: MeterContext,
    budget: Budget,
    config: IndexConfig,
) -> Iterator[FinishedPair]:
    """Yield the pair at least once, with more samples each time. The caller may stop at any."""
    pair = FinishedPair(
        _attribute_shared_gpus(robust, baseline, context),
        _attribute_shared_gpus(baseline, robust, context),
    )
    if not (pair.robust.measurement.joules and pair.baseline.measurement.joules):
        yield pair
        return
    sequential_ratio = _estimate_sequential_ratio(pair)
    is_in_process = plan.get_interleave_mode(robust.nodeid) is InterleaveMode.IN_PROCESS
    gpu_names = robust.readings.serving_gpus | baseline.readings.serving_gpus
    try:
        targets = _build_targets(
            {"the test": robust, "the baseline": baseline}, plan, is_in_process
        )
        for ratio in measure_interleaved(*targets, context.meter.select_devices(gpu_names), budget):
            ambiguity = _find_first_call_ambiguity(robust, baseline, ratio)
            if is_in_process and not ambiguity:
                ambiguity = _find_contradiction(
                    ratio, sequential_ratio, resolve_drift(pair, config)
                )
            yield replace(pair, interleaved=InterleavedResult(ratio), ambiguity=ambiguity)
    except InterleavingError as error:
        ambiguity = _find_first_call_ambiguity(robust, baseline, sequential_ratio)
        interleaved = InterleavedResult(skip_reason=str(error))
        yield replace(pair, interleaved=interleaved, ambiguity=ambiguity)


def _attribute_shared_gpus(
    test: MeasuredTest, partner: MeasuredTest, context: MeterContext
) -> FinishedTest:
    measurement, readings, other = test.finished.measurement, test.readings, partner.readings
    has_other_gpus = bool(
        other.serving_gpus - readings.serving_gpus or other.training_gpus - readings.training_gpus
    )
    if measurement.has_cost and has_other_gpus:
        measurement = attribute_energy(measurement, readings, context, other)
    return replace(test.finished, measurement=measurement)


def _build_targets(
    tests: dict[str, MeasuredTest], plan: Plan, is_in_process: bool
) -> tuple[Target, Target]:
    """`tests` has the robust test and then the baseline, each under its name for messages."""
    for name, test in tests.items():
        if plan.get_interleave_mode(test.nodeid) is InterleaveMode.SEQUENTIAL:
            raise InterleavingError(f"{name} has interleave=False. Remove that to interleave")
    targets = []
    for name, test in tests.items():
        sampler = test.samplers.in_process if is_in_process else test.samplers.snapshot
        if not (sampler and test.readings.recording):
            raise InterleavingError(f"{name} {test.samplers.skip_reason}")
        targets.append(
            Target(name, sampler, test.readings.recording.rounds, test.finished.measurement.items)
        )
    return targets[0], targets[1]


def _estimate_sequential_ratio(pair: FinishedPair) -> Estimate:
    """Return the ratio of the two tests' own rounds, without the drift."""
    robust, baseline = (
        Estimate.from_interval(test.measurement.joules or 0, test.measurement.joules_interval)
        for test in (pair.robust, pair.baseline)
    )
    return estimate_ratio(robust, baseline)


def _find_first_call_ambiguity(
    robust: MeasuredTest, baseline: MeasuredTest, ratio: Estimate
) -> str | None:
    robust_costs, baseline_costs = (
        test.readings.recording and test.readings.recording.call_costs
        for test in (robust, baseline)
    )
    if not (robust_costs and baseline_costs):
        return None
    return find_first_call_ambiguity(robust_costs, baseline_costs, ratio)


def _find_contradiction(interleaved: Estimate, sequential: Estimate, drift: float) -> str | None:
    """A target that is called after its test has ended may have lost its context."""
    factor = 1 + drift
    if not (
        exceeds(interleaved.low, sequential.high * factor)
        or exceeds(sequential.low, interleaved.high * factor)
    ):
        return None
    return (
        f'with interleave="in-process" it cost {format_number(interleaved.value)} times the '
        f"baseline, but {format_number(sequential.value)} times in the tests' own rounds, which "
        f"differ by more than the drift of {drift:.0%}. Make both targets independent of their "
        "tests' patches and function-scoped fixtures, or raise --rcti-drift"
    )
