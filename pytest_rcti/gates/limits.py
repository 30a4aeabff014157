"""The fixed limits of a test's marker, and `--rcti-fail-above`."""

import math
from collections.abc import Iterator, Sequence

from ..comparison.drift import estimate_ratio_without_drift
from ..comparison.index import (
    are_both_changes_negative,
    classify_by_signs,
    compute_tradeoff_ratio,
    exceeds,
)
from ..comparison.scores import mixes_percent_and_fraction
from ..comparison.statistics import Estimate
from ..formatting import (
    format_energy,
    format_interval,
    format_number,
    format_percent,
    format_score_name,
)
from ..models import Comparison, FailedValue, Limits, Measurement, Score
from .absolute import MAX_ABSOLUTE_ENERGY_RATIO
from .failures import Failure, ValueFailure, attribute_failures


def check_limits(
    measurement: Measurement, comparisons: Sequence[Comparison], limits: Limits
) -> Iterator[Failure]:
    """Yield a failure for each of `limits` that the test exceeds, or that cannot be checked."""
    compared = [comparison for comparison in comparisons if comparison.compared]
    uncompared = [comparison for comparison in comparisons if not comparison.compared]
    scores, joules = measurement.scores, measurement.joules
    if measurement.pooled and comparisons:
        scores = (
            () if uncompared else tuple(comparison.profiles[0].score for comparison in compared)
        )
        joules = compared[0].joules if compared else None
    reason = measurement.reason or (uncompared[0].reason if uncompared else None)
    if limits.min_robustness is not None:
        if scores:
            yield from _check_min_robustness(scores, limits.min_robustness)
        else:
            yield f"min_robustness cannot pass without a score: {reason}"
    if limits.max_joules is not None:
        if joules is None or any(comparison.ambiguous for comparison in uncompared):
            yield f"max_joules cannot pass without a measurement: {reason or 'no call was metered'}"
        elif exceeds(joules, limits.max_joules):
            message = (
                f"a call takes {format_energy(joules)}, above max_joules={limits.max_joules:g}"
            )
            yield ValueFailure(message, FailedValue("serving"))
    if limits.max_accuracy_drop is not None and compared:
        messages = _check_accuracy_drop(compared[0], limits.max_accuracy_drop)
        yield from attribute_failures(messages, "accuracy")
    if limits.fail_above is not None and compared and compared[0].excessive_accuracy_loss:
        message = _format_accuracy_loss(compared[0], limits.fail_above)
        yield ValueFailure(message, FailedValue("accuracy"))
    elif limits.fail_above is not None:
        for comparison in compared:
            messages = _check_fail_above(comparison, limits.fail_above)
            yield from attribute_failures(messages, "rcti", comparison.score)


def is_fail_above_undecided(comparison: Comparison, limit: float) -> bool:
    """Return True if more samples of the serving energy could change the result of `fail_above`.

    Sampling cannot reduce drift, so this ignores the part of the interval that drift adds.
    """
    ratio = estimate_ratio_without_drift(comparison, "serving")
    if ratio is None or comparison.excessive_accuracy_loss:
        return False
    robust, baseline = comparison.profiles
    baseline_serving = baseline.whole_joules - (baseline.training_joules or 0)
    total = ratio.scale(baseline_serving).shift(robust.training_joules or 0)
    return _spans_limit(comparison, total.scale(1 / baseline.whole_joules).shift(-1), limit)


def format_score_prefix(name: str | None) -> str:
    """Return the start of a message about the score `name`."""
    return "" if name is None else f"{name}: "


def _check_min_robustness(
    scores: Sequence[Score], limits: float | dict[str, float]
) -> Iterator[Failure]:
    names = [format_score_name(score.name) for score in scores]
    limits_by_name = limits if isinstance(limits, dict) else dict.fromkeys(names, limits)
    for name in limits_by_name:
        if name not in names:
            yield f"min_robustness names {name!r}, but the test's scores are {', '.join(names)}"
    for name, score in zip(names, scores, strict=True):
        if name in limits_by_name:
            messages = _check_score_limit(score, limits_by_name[name])
            yield from attribute_failures(messages, "score", score.name)


def _check_score_limit(score: Score, limit: float) -> Iterator[str]:
    name, value = format_score_name(score.name), score.value
    if score.examples is None and limit < 1 < value and mixes_percent_and_fraction(limit, value):
        yield (
            f"{name} is {value:.4g} and min_robustness is {limit:g}, which looks like a "
            "percentage against a fraction: give both in one unit"
        )
    elif score.lower_is_better and exceeds(value, limit):
        yield f"{name} is {value:.4g}, above min_robustness={limit:g}, and lower is better"
    elif not score.lower_is_better and exceeds(limit, value):
        yield f"{name} is {value:.4g}, below min_robustness={limit:g}"


def _check_accuracy_drop(comparison: Comparison, limit: float) -> Iterator[str]:
    robust, baseline = (side.accuracy for side in comparison.profiles)
    if not (robust and baseline):
        yield "max_accuracy_drop cannot pass without rcti.accuracy: set it in both tests"
    elif exceeds(baseline.value, robust.value + limit):
        yield (
            f"accuracy is {robust.value:.4g} against the baseline's {baseline.value:.4g}, a drop "
            f"of {format_number(100 * (baseline.value - robust.value))} points, "
            f"above max_accuracy_drop={limit:g}"
        )


def _format_accuracy_loss(comparison: Comparison, limit: float) -> str:
    robust, baseline = (side.accuracy and side.accuracy.value for side in comparison.profiles)
    return (
        f"eco-critical always fails fail_above={limit:g}: accuracy is {robust:.4g}, less than half "
        f"of the baseline's {baseline:.4g}. If that loss is intended, set max_accuracy_drop"
    )


def _compute_gated_ratio(comparison: Comparison, carbon_change: float) -> float:
    """Return the value that `fail_above` limits, had the carbon changed by `carbon_change`."""
    robust, baseline = (side.score for side in comparison.profiles)
    if comparison.robustness_change is not None:
        return compute_tradeoff_ratio(
            carbon_change, comparison.robustness_change, robust.lower_is_better
        )
    improvement = (robust.value - baseline.value) * (-1 if robust.lower_is_better else 1)
    return 0 if classify_by_signs(carbon_change, improvement) == "eco-ideal" else math.inf


def _spans_limit(comparison: Comparison, carbon_change: Estimate, limit: float) -> bool:
    ratios = (_compute_gated_ratio(comparison, bound) for bound in carbon_change.bounds)
    return len({exceeds(ratio, limit) for ratio in ratios}) > 1


def _check_fail_above(comparison: Comparison, limit: float) -> Iterator[str]:
    assert comparison.carbon_change is not None
    prefix, gate = format_score_prefix(comparison.score), f"fail_above={limit:g}"
    carbon = Estimate.from_interval(comparison.carbon_change, comparison.carbon_interval)
    # A very noisy measurement must not excuse any cost, unless the drift alone covers it.
    max_insignificant_ratio = max(MAX_ABSOLUTE_ENERGY_RATIO, 1 + comparison.machine_drift)
    is_insignificant = carbon.low <= 0 <= carbon.high and carbon.value + 1 < max_insignificant_ratio
    carbon_change = 0 if is_insignificant else carbon.value
    ratio = _compute_gated_ratio(comparison, carbon_change)
    if not exceeds(ratio, limit):
        return
    if comparison.robustness_change is None:
        yield (
            f"{prefix}{gate} cannot pass: {comparison.reason}. Gate this pair with min_robustness "
            "and max_joules, or give the score as a fraction and keep --rcti-floor above 0"
        )
        return
    changes = f"carbon {format_percent(carbon.value)}"
    if carbon.low < carbon.high:
        changes += f" {format_interval(comparison.carbon_interval, 100)}"
        changes += ", which counts as no change" if is_insignificant else ""
    changes += f", robustness {format_percent(comparison.robustness_change)}"
    if are_both_changes_negative(carbon_change, comparison.robustness_change):
        yield (
            f"{prefix}the trade-off ratio (robustness lost over carbon saved) is "
            f"{format_number(ratio)}, above {gate} ({changes})"
        )
    elif ratio == math.inf:
        yield (
            f"{prefix}eco-critical always fails {gate}: carbon or robustness is worse than the "
            f"baseline's, and neither is better ({changes})"
        )
    else:
        message = f"{prefix}RCTI is {format_number(ratio)}, above {gate} ({changes})"
        if _spans_limit(comparison, carbon, limit):
            message += ". The lower end of the carbon interval would pass"
        yield message
