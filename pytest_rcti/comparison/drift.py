"""Drift: the change in a machine's efficiency between two sequential measurements.

A drift of 0.5 means that the same work may take 1.5 times more, or less, energy.
"""

from ..models import Comparison, CostPart, Environment, Interval, SideEnergy, SideSummary
from .statistics import Estimate

ESTIMATED_METER_DRIFT = 0.5
# An assumption: the drift under hardware counters has not been measured.
HARDWARE_COUNTER_DRIFT = 0.05


def get_default_drift(environment: Environment) -> float:
    """Return the drift of a meter, for a run that does not set `--rcti-drift`.

    A mixed meter, such as nvml+cpu-time, gets the larger drift of its parts. A mean weighted by
    energy would be too small for a GPU that waits for its CPU, and so follows the CPU's speed.
    """
    if environment.custom_meter:
        return 0.0
    return HARDWARE_COUNTER_DRIFT if environment.measured else ESTIMATED_METER_DRIFT


def has_measured_training(side: SideEnergy | SideSummary) -> bool:
    """Return True if `side` has a training energy that a meter read."""
    return bool(side.training_joules) and not side.training_given


def is_sequential(comparison: Comparison, part: CostPart) -> bool:
    """Return True if drift can change the ratio of this part of the two sides' costs."""
    if part == "serving":
        return not comparison.in_turns
    return any(map(has_measured_training, comparison.profiles))


def is_repeated(comparison: Comparison) -> bool:
    """Return True if `comparison` covers several repeats, whose interval replaces the drift."""
    return len(comparison.profiles[0].tests) > 1


def estimate_ratio_without_drift(comparison: Comparison, part: CostPart) -> Estimate | None:
    """Return the robust side's cost over the baseline's, with an interval for noise alone.

    Returns:
        None if the baseline has no cost in `part`.
    """
    robust_joules, baseline_joules = get_part_joules(comparison, part)
    if not baseline_joules:
        return None
    ratio = robust_joules / baseline_joules
    _, low, high = Estimate.from_interval(ratio - 1, get_part_interval(comparison, part), offset=1)
    if is_sequential(comparison, part):
        factor = 1 + comparison.machine_drift
        low, high = low * factor, high / factor
    return Estimate(ratio, min(low, ratio), max(high, ratio))


def get_part_joules(comparison: Comparison, part: CostPart) -> tuple[float, float]:
    """Return the robust side's and the baseline's joules in `part`, with 0 for none."""
    robust, baseline = (getattr(side, f"{part}_joules") or 0.0 for side in comparison.profiles)
    return robust, baseline


def get_part_interval(comparison: Comparison, part: CostPart) -> Interval | None:
    """Return the stored interval of the relative change in `part`."""
    if part == "serving":
        return comparison.serving_change_interval
    return comparison.training_change_interval
