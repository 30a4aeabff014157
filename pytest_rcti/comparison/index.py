"""The Robustness-Carbon Trade-off Index (RCTI) and its classes.

`carbon_change` and `robustness_change` are signed and relative to the baseline: 0.5 is +50%. A
positive `robustness_change` is an improvement, also for a score where lower is better.
"""

import math

from ..models import EcoClass, Score

DEFAULT_FLOOR = 0.1  # --rcti-floor: the minimum denominator of `robustness_change`
CARBON_EQUALITY_TOLERANCE = 0.02
NEUTRAL_RATIO_TOLERANCE = 0.05
MAX_ACCURACY_LOSS_FRACTION = 0.5


def exceeds(value: float, limit: float) -> bool:
    """Return True if `value` is above `limit` by more than a rounding error."""
    return value > limit and not math.isclose(value, limit, rel_tol=1e-9)


def compute_rcti(carbon_change: float, robustness_change: float) -> float | None:
    """Return |carbon_change / robustness_change|, or None if that is not finite."""
    value = abs(carbon_change / robustness_change) if robustness_change else math.inf
    return value if math.isfinite(value) else None


def are_both_changes_negative(carbon_change: float, robustness_change: float) -> bool:
    """Return True if the robust test saves carbon and loses robustness."""
    return robustness_change < 0 and exceeds(-carbon_change, CARBON_EQUALITY_TOLERANCE)


def compute_tradeoff_ratio(
    carbon_change: float, robustness_change: float, lower_is_better: bool = False
) -> float:
    """Return the relative loss (more carbon, or less robustness) over the relative gain.

    Returns:
        RCTI if carbon and robustness both rise, 0 without a loss, and infinity without a gain.
    """
    if are_both_changes_negative(carbon_change, robustness_change):
        # A decrease cannot exceed 100%, so express both as increases towards the baseline.
        loss = -robustness_change if lower_is_better else _reverse_change(robustness_change)
        return loss / _reverse_change(carbon_change) if math.isfinite(loss) else math.inf
    if robustness_change < 0:
        return math.inf
    if not exceeds(carbon_change, CARBON_EQUALITY_TOLERANCE):
        return 0.0
    return carbon_change / robustness_change if robustness_change else math.inf


def classify(
    carbon_change: float, robustness_change: float, lower_is_better: bool = False
) -> EcoClass:
    """Return the eco-class, from the signs of both changes and then their trade-off ratio."""
    has_loss = robustness_change < 0 or exceeds(carbon_change, CARBON_EQUALITY_TOLERANCE)
    has_gain = robustness_change > 0 or exceeds(-carbon_change, CARBON_EQUALITY_TOLERANCE)
    if has_loss and has_gain:
        ratio = compute_tradeoff_ratio(carbon_change, robustness_change, lower_is_better)
        if not exceeds(abs(ratio - 1), NEUTRAL_RATIO_TOLERANCE):
            return "eco-neutral"
        return "eco-efficient" if ratio < 1 else "eco-costly"
    return "eco-critical" if has_loss else "eco-ideal" if has_gain else "eco-neutral"


def classify_by_signs(carbon_change: float, improvement: float) -> EcoClass | None:
    """Return the eco-class, or None if it depends on the magnitude of `improvement`."""
    eco_class = classify(carbon_change, math.copysign(1, improvement) if improvement else 0)
    return eco_class if eco_class in ("eco-ideal", "eco-critical") or not improvement else None


def is_accuracy_loss_excessive(
    accuracy: float | None, baseline: Score | None, max_accuracy_drop: float | None
) -> bool:
    """Return True if the loss exceeds both half of `baseline` and `max_accuracy_drop`."""
    if accuracy is None or baseline is None:
        return False
    max_loss = max(MAX_ACCURACY_LOSS_FRACTION * baseline.value, max_accuracy_drop or 0)
    return exceeds(baseline.value, accuracy + max_loss)


def _reverse_change(change: float) -> float:
    """Convert the relative change from A to B into that from B to A."""
    return -change / (1 + change) if change > -1 else math.inf
