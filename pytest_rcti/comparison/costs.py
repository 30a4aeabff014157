"""Lifetime costs and their ratios, for one pair or for all the repeats of a pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ..models import RepeatEnergy, SideEnergy
from .drift import has_measured_training
from .statistics import (
    Estimate,
    average_estimates,
    estimate_mean,
    estimate_paired_ratio,
    estimate_ratio,
)

DEFAULT_VOLUME = 1e6


@dataclass(frozen=True)
class Cost:
    """One side's cost in joules, as the mean of its repeats."""

    total: float
    per_call: float | None
    per_item: float | None
    training: Estimate | None


@dataclass(frozen=True)
class PairCosts:
    """Both sides' costs, and the robust side's over the baseline's.

    Attributes:
        serving_ratio: None without a metered call.
        training_ratio: None if the baseline's training costs nothing.
        drift: The drift that the intervals include, or 0 if none does.
    """

    robust: Cost
    baseline: Cost
    total_ratio: Estimate
    serving_ratio: Estimate | None
    training_ratio: Estimate | None
    drift: float = 0.0


class _TestCost(NamedTuple):
    energy: SideEnergy
    per_call: float
    per_item: float
    training: float
    total: float


class _RepeatCosts(NamedTuple):
    robust: _TestCost
    baseline: _TestCost
    total_ratio: Estimate
    serving_ratio: Estimate | None


def compute_costs(pairs: Sequence[RepeatEnergy], volume: float, drift: float) -> PairCosts:
    """Compute both sides' costs and their ratios.

    Args:
        pairs: One pair, or all its repeats. `find_pair_error` must have accepted them.
        volume: The number of items served over the model's lifetime.
        drift: Widens each ratio that was measured sequentially. Repeats ignore it, because
            their spread includes the drift.
    """
    repeats = [_compute_repeat_costs(pair, volume) for pair in pairs]
    robust = [repeat.robust for repeat in repeats]
    baseline = [repeat.baseline for repeat in repeats]

    def pool_ratio(field: str, per_repeat: Sequence[Estimate]) -> Estimate:
        if len(per_repeat) == 1:
            return per_repeat[0]
        values = ([getattr(cost, field) for cost in side] for side in (robust, baseline))
        return _cover_meter_noise(estimate_paired_ratio(*values), per_repeat)

    serving_ratios = [repeat.serving_ratio for repeat in repeats if repeat.serving_ratio]
    costs = PairCosts(
        _average_costs(robust),
        _average_costs(baseline),
        pool_ratio("total", [repeat.total_ratio for repeat in repeats]),
        pool_ratio("per_item", serving_ratios) if serving_ratios else None,
        pool_ratio("training", []) if any(cost.training for cost in baseline) else None,
    )
    if len(pairs) > 1 or not drift:
        return costs
    return _include_drift(costs, repeats[0], pairs[0].call_ratio is None, drift)


def _compute_repeat_costs(pair: RepeatEnergy, volume: float) -> _RepeatCosts:
    robust, baseline = pair.robust, pair.baseline
    baseline_call = Estimate.from_interval(baseline.joules or 0, baseline.joules_interval)
    call_ratio = None
    if pair.call_ratio is not None:
        call_ratio = Estimate.from_interval(pair.call_ratio, pair.call_ratio_interval)
    # Scaling the baseline's energy makes all of its defences comparable, whatever the drift.
    robust_joules = baseline_call.value * call_ratio.value if call_ratio else robust.joules
    robust_cost = _compute_test_cost(robust, robust_joules or 0, volume)
    baseline_cost = _compute_test_cost(baseline, baseline_call.value, volume)
    if not robust_joules:
        total_ratio = Estimate.exact(robust_cost.total / baseline_cost.total)
        return _RepeatCosts(robust_cost, baseline_cost, total_ratio, None)
    call_ratio = call_ratio or estimate_ratio(
        Estimate.from_interval(robust_joules, robust.joules_interval), baseline_call
    )
    serving_ratio = call_ratio.scale((baseline.items or 1) / (robust.items or 1))
    baseline_serving = baseline_call.scale(volume / (baseline.items or 1))
    total_ratio = _estimate_total_ratio(
        robust_cost.training, baseline_cost.training, baseline_serving, serving_ratio
    )
    return _RepeatCosts(robust_cost, baseline_cost, total_ratio, serving_ratio)


def _compute_test_cost(energy: SideEnergy, per_call: float, volume: float) -> _TestCost:
    per_item, training = per_call / (energy.items or 1), energy.training_joules or 0
    return _TestCost(energy, per_call, per_item, training, training + volume * per_item)


def _estimate_total_ratio(
    robust_training: float,
    baseline_training: float,
    baseline_serving: Estimate,
    serving_ratio: Estimate,
) -> Estimate:
    """`baseline_serving` is the baseline's serving energy over the model's lifetime."""
    if not (robust_training or baseline_training):
        return serving_ratio

    def compute_total_ratio(serving: float, ratio: float) -> float:
        return (robust_training + serving * ratio) / (baseline_training + serving)

    # `baseline_serving` only weights the two parts, so a bound at 0 is raised to just above it.
    bounds = [
        compute_total_ratio(max(bound, baseline_serving.value / 100), serving_ratio.value)
        for bound in baseline_serving.bounds
    ]
    total = Estimate(
        *(compute_total_ratio(baseline_serving.value, ratio) for ratio in serving_ratio)
    )
    return total.widen(total.value - min(bounds), max(bounds) - total.value).clamp(0)


def _include_drift(
    costs: PairCosts, repeat: _RepeatCosts, is_sequential: bool, drift: float
) -> PairCosts:
    """Widen the ratios of a single pair by the drift of each part that was not interleaved."""

    def compute_drifting_fraction(cost: _TestCost) -> float:
        training = cost.training if has_measured_training(cost.energy) else 0
        serving = cost.total - cost.training if is_sequential else 0
        return (training + serving) / cost.total if cost.total else 0

    robust, baseline = map(compute_drifting_fraction, (repeat.robust, repeat.baseline))
    if not (robust or baseline):
        return costs
    # The drift lies between the two tests, so it may have affected either test's measurements.
    changes = drift, 1 / (1 + drift) - 1
    factors = [1 + robust * change for change in changes]
    factors += [1 / (1 + baseline * change) for change in changes]
    value, low, high = costs.total_ratio
    serving_ratio, training_ratio = costs.serving_ratio, costs.training_ratio
    if serving_ratio and is_sequential:
        serving_ratio = serving_ratio.widen_by_factor(1 + drift)
    energies = repeat.robust.energy, repeat.baseline.energy
    if training_ratio and any(map(has_measured_training, energies)):
        training_ratio = training_ratio.widen_by_factor(1 + drift)
    total_ratio = Estimate(value, low * min(factors), high * max(factors))
    return PairCosts(
        costs.robust, costs.baseline, total_ratio, serving_ratio, training_ratio, drift
    )


def _cover_meter_noise(pooled: Estimate, per_repeat: Sequence[Estimate]) -> Estimate:
    """Widen `pooled` to the meter's noise, in case the repeats agree by chance."""
    if not per_repeat:
        return pooled
    noise, scale = average_estimates(per_repeat), len(per_repeat) ** -0.5
    value, low, high = pooled
    return Estimate(
        value,
        max(min(low, value - (noise.value - noise.low) * scale), 0),
        max(high, value + (noise.high - noise.value) * scale),
    )


def _average_costs(costs: Sequence[_TestCost]) -> Cost:
    first = costs[0].energy
    # One baseline may serve every repeat, and then counts once.
    trainings = list({cost.energy.test: cost.training for cost in costs}.values())
    training = estimate_mean(trainings) if len(trainings) > 1 else Estimate.exact(trainings[0])
    return Cost(
        fmean(cost.total for cost in costs),
        fmean(cost.per_call for cost in costs) if first.joules else None,
        fmean(cost.per_item for cost in costs) if first.joules else None,
        None if first.training_joules is None else training,
    )
