"""Building a pair's comparisons, one for each score."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import product
from statistics import fmean
from typing import NamedTuple

from ..formatting import compute_co2_grams
from ..models import Comparison, Interval, RepeatEnergy, SideEnergy, SideSummary
from . import index
from .costs import DEFAULT_VOLUME, Cost, PairCosts, compute_costs
from .drift import get_default_drift
from .results import FinishedPair, FinishedTest
from .score_change import ScoreChange, build_score_basis, compute_score_change, pool_scores
from .statistics import Estimate, estimate_ratio
from .validation import Incomparability, find_pair_error, find_score_error

_PERCENTAGE_POINT = 0.01


class IndexConfig(NamedTuple):
    """The values of `--rcti-volume`, `--rcti-floor` and `--rcti-drift`."""

    volume: float = DEFAULT_VOLUME
    floor: float = index.DEFAULT_FLOOR
    drift: float | None = None  # None selects the meter's default


def build_comparisons(
    pairs: Sequence[FinishedPair], config: IndexConfig, repeat_over: str | None = None
) -> list[Comparison]:
    """Compare a robust test with its baseline.

    Args:
        pairs: One pair, or all the repeats of a pair.
        config: The settings of the index.
        repeat_over: The parameter in which the repeats differ.

    Returns:
        One comparison for each score of the robust test. One that is not `compared` has a `reason`.
    """
    robust_tests = [pair.robust for pair in pairs]
    baseline_tests = [pair.baseline for pair in pairs]
    names = list(dict.fromkeys(name for test in robust_tests for name in test.robustness))
    nodeids = robust_tests[-1].measurement.test, baseline_tests[-1].measurement.test

    def build_uncompared(name: str | None, error: Incomparability) -> Comparison:
        comparison = Comparison.create_uncompared(*nodeids, error.reason, name, error.is_invalid)
        return replace(comparison, repeat_over=repeat_over)

    if error := find_pair_error(pairs):
        return [build_uncompared(name, error) for name in names or [None]]
    ambiguity = next((pair.ambiguity for pair in pairs if pair.ambiguity), None)
    measurement = robust_tests[-1].measurement
    has_volume = measurement.training_joules is not None or measurement.items is not None
    volume = config.volume if has_volume else None
    energies = tuple(map(_extract_energies, pairs))
    costs = compute_costs(energies, volume or 1, resolve_drift(pairs[-1], config))
    template = replace(
        _build_cost_comparison(pairs, costs),
        repeat_energies=energies,
        volume=volume,
        repeat_over=repeat_over,
    )

    def build_comparison(name: str | None) -> Comparison:
        if error := find_score_error(pairs, name):
            return build_uncompared(name, error)
        if ambiguity:
            return replace(build_uncompared(name, Incomparability(ambiguity)), ambiguous=True)
        basis = build_score_basis(
            [test.robustness[name] for test in robust_tests],
            [test.robustness[name] for test in baseline_tests],
        )
        robust = _summarize_side(robust_tests, costs.robust, name)
        baseline = _summarize_side(baseline_tests, costs.baseline, name)
        comparison = replace(
            template,
            score=name,
            robustness=robust.score.value,
            baseline_robustness=baseline.score.value,
            profile=robust,
            baseline_profile=baseline,
            score_basis=basis,
        )
        change = compute_score_change(basis, baseline.score.value, config.floor)
        comparison = add_index(comparison, change, measurement.limits.max_accuracy_drop)
        return add_grams(comparison, basis.improvement, measurement.setup.effective_grams_per_kwh)

    return list(map(build_comparison, names))


def add_index(
    comparison: Comparison, change: ScoreChange, max_accuracy_drop: float | None
) -> Comparison:
    """Set RCTI, the class and their uncertainty from the cost change and the score's `change`."""
    comparison = replace(
        comparison,
        robustness_change=change.relative,
        robustness_interval=change.interval,
        floor=change.floor,
        rcti=None,
        rcti_interval=None,
        price=None,
    )
    return _apply_accuracy_rule(_classify_comparison(comparison, change), max_accuracy_drop)


def add_grams(comparison: Comparison, improvement: float, grams_per_kwh: float) -> Comparison:
    """Set every field in grams from its joules. `improvement` is the score's absolute change."""
    robust, baseline = (
        replace(side, whole_co2_grams=compute_co2_grams(side.whole_joules, grams_per_kwh))
        for side in comparison.profiles
    )
    joules, baseline_joules = comparison.joules, comparison.baseline_joules
    extra_grams = robust.whole_co2_grams - baseline.whole_co2_grams
    return replace(
        comparison,
        profile=robust,
        baseline_profile=baseline,
        co2_grams=joules and compute_co2_grams(joules, grams_per_kwh),
        baseline_co2_grams=baseline_joules and compute_co2_grams(baseline_joules, grams_per_kwh),
        grams_per_point=extra_grams / improvement * _PERCENTAGE_POINT if improvement > 0 else None,
    )


def resolve_drift(pair: FinishedPair, config: IndexConfig) -> float:
    """Return `--rcti-drift`, or else the default of the pair's meter."""
    if config.drift is not None:
        return config.drift
    return max(get_default_drift(test.measurement.setup) for test in (pair.robust, pair.baseline))


def _extract_energies(pair: FinishedPair) -> RepeatEnergy:
    robust, baseline = (
        SideEnergy(*(getattr(test.measurement, field.name) for field in fields(SideEnergy)))
        for test in (pair.robust, pair.baseline)
    )
    if ratio := pair.interleaved.ratio:
        return RepeatEnergy(robust, baseline, ratio.value, ratio.to_interval())
    return RepeatEnergy(robust, baseline, None, None)


def _build_cost_comparison(pairs: Sequence[FinishedPair], costs: PairCosts) -> Comparison:
    """Return the fields that all the scores of a pair have in common."""
    robust, baseline = pairs[-1].robust.measurement, pairs[-1].baseline.measurement
    is_repeated = len(pairs) > 1
    is_interleaved = all(pair.interleaved.ratio for pair in pairs)
    has_noise_estimate = bool(
        is_repeated or is_interleaved or (robust.joules_interval and baseline.joules_interval)
    )

    def get_change_interval(ratio: Estimate | None, is_sampled: bool) -> Interval | None:
        if ratio and (is_sampled or (costs.drift and ratio.low < ratio.high)):
            return ratio.to_interval(-1)
        return None

    joules, baseline_joules = costs.robust.per_call, costs.baseline.per_call
    skip_reason = next(filter(None, (pair.interleaved.skip_reason for pair in pairs)), None)
    return Comparison(
        robust.test,
        baseline.test,
        score=None,
        carbon_change=costs.total_ratio.value - 1,
        robustness_change=None,
        rcti=None,
        eco_class=None,
        carbon_interval=get_change_interval(costs.total_ratio, has_noise_estimate),
        serving_change_interval=get_change_interval(costs.serving_ratio, has_noise_estimate),
        training_change_interval=get_change_interval(costs.training_ratio, is_repeated),
        joules=joules,
        baseline_joules=baseline_joules,
        in_turns=is_interleaved,
        why_not_in_turns=skip_reason if joules else None,
        machine_drift=costs.drift,
    )


def _summarize_side(repeats: Sequence[FinishedTest], cost: Cost, name: str | None) -> SideSummary:
    # One baseline may serve every repeat, and then counts once.
    tests = {test.measurement.test: test for test in repeats}
    measurements = [test.measurement for test in tests.values()]
    scores = [test.robustness[name] for test in tests.values()]
    accuracies = list(filter(None, (measurement.clean_accuracy for measurement in measurements)))
    item_counts = [measurement.items for measurement in measurements if measurement.items]
    training = cost.training
    return SideSummary(
        tuple(tests),
        whole_joules=cost.total,
        whole_co2_grams=0,  # set by add_grams
        score=pool_scores(
            [robustness.score for robustness in scores],
            all(robustness.is_fraction for robustness in scores),
        ),
        serving_joules=cost.per_item,
        items=fmean(item_counts) if item_counts else None,
        training_joules=training.value if training else None,
        training_interval=training.to_interval() if training and len(tests) > 1 else None,
        warm_up_joules=measurements[-1].warm_up_joules,
        training_given=any(measurement.training_given for measurement in measurements),
        accuracy=pool_scores(accuracies, is_fraction=True) if accuracies else None,
    )


def _classify_comparison(comparison: Comparison, change: ScoreChange) -> Comparison:
    """Fill in RCTI, its interval, the class and whether the class is uncertain."""
    assert comparison.carbon_change is not None
    carbon = Estimate.from_interval(comparison.carbon_change, comparison.carbon_interval)
    if change.relative is None:
        classes = [index.classify_by_signs(value, change.absolute) for value in carbon]
        return replace(
            comparison,
            eco_class=classes[0],
            in_doubt=classes[0] is not None and len(set(classes)) > 1,
            reason="the baseline's robustness is 0, so no relative change exists",
        )
    lower_is_better = comparison.profiles[0].score.lower_is_better
    robustness = Estimate.from_interval(change.relative, change.interval)
    eco_class = index.classify(carbon.value, robustness.value, lower_is_better)
    # Each class is one connected region, so a rectangle that leaves it does so at a corner.
    corners = product(carbon.bounds, robustness.bounds)
    rcti = index.compute_rcti(carbon.value, robustness.value)
    rcti_interval = None
    if rcti is not None and comparison.carbon_interval:
        rcti_interval = estimate_ratio(_get_magnitude(carbon), _get_magnitude(robustness))
    tradeoff_ratio = index.compute_tradeoff_ratio(carbon.value, robustness.value, lower_is_better)
    are_both_changes_negative = index.are_both_changes_negative(carbon.value, robustness.value)
    return replace(
        comparison,
        rcti=rcti,
        rcti_interval=rcti_interval.to_interval() if rcti_interval else None,
        price=tradeoff_ratio
        if are_both_changes_negative and math.isfinite(tradeoff_ratio)
        else None,
        eco_class=eco_class,
        in_doubt=any(index.classify(*corner, lower_is_better) != eco_class for corner in corners),
        reason="robustness did not change, so RCTI has no finite value" if rcti is None else None,
    )


def _apply_accuracy_rule(comparison: Comparison, max_accuracy_drop: float | None) -> Comparison:
    """A model that rejects every input is cheap and robust, and must not get a good class."""
    accuracy, baseline = (side.accuracy for side in comparison.profiles)
    if accuracy is None:
        return comparison
    is_excessive, at_lower_bound, at_upper_bound = (
        index.is_accuracy_loss_excessive(value, baseline, max_accuracy_drop)
        for value in Estimate.from_interval(accuracy.value, accuracy.interval)
    )
    may_be_better = comparison.in_doubt or comparison.eco_class != "eco-critical"
    if not is_excessive:
        return (
            replace(comparison, in_doubt=True) if at_lower_bound and may_be_better else comparison
        )
    return replace(
        comparison,
        eco_class="eco-critical",
        in_doubt=may_be_better and not at_upper_bound,
        excessive_accuracy_loss=True,
    )


def _get_magnitude(change: Estimate) -> Estimate:
    low, high = sorted((abs(change.low), abs(change.high)))
    return Estimate(abs(change.value), 0 if change.low <= 0 <= change.high else low, high)
