"""The change since the reference in a pair's cost ratio, for serving and for training."""

from dataclasses import dataclass
from typing import get_args

from ..comparison.drift import (
    estimate_ratio_without_drift,
    get_part_interval,
    get_part_joules,
    is_repeated,
    is_sequential,
)
from ..comparison.index import exceeds
from ..comparison.statistics import Estimate, estimate_ratio
from ..formatting import format_energy, format_interval, format_number, format_percent
from ..models import Comparison, CostPart, Interval


@dataclass(frozen=True)
class CostChange:
    """The change in one part of a robust test's cost, relative to its baseline.

    Attributes:
        factor: The current ratio over the reference's. Its interval covers noise, but not drift.
        tolerance: The value of `--rcti-carbon-tolerance`.
        drift: The value of `--rcti-drift` if either ratio is sequential, and otherwise 0.
    """

    part: CostPart
    current: Comparison
    reference: Comparison
    factor: Estimate
    tolerance: float
    drift: float

    @property
    def drift_allowance(self) -> float:
        """The drift, or for repeats the part of it that their own interval covers."""
        if is_repeated(self.current) and self.factor.low > 0:
            return min(self.drift, self.factor.value / self.factor.low - 1)
        return self.drift

    @property
    def max_factor(self) -> float:
        """The largest `factor` that passes."""
        return (1 + self.tolerance) * (1 + self.drift_allowance)

    @property
    def interval(self) -> Interval | None:
        """The interval of the relative change, including drift."""
        if self.drift and not is_repeated(self.current):
            return self.factor.widen_by_factor(1 + self.drift).to_interval(-1)
        sides = self.current, self.reference
        has_intervals = all(get_part_interval(side, self.part) for side in sides)
        return self.factor.to_interval(-1) if has_intervals else None

    @property
    def is_regression(self) -> bool:
        """Whether the measured change exceeds the limit."""
        return exceeds(self.factor.value, self.max_factor)

    @property
    def is_undecided(self) -> bool:
        """Whether noise could put the change on either side of the limit."""
        limit = self.max_factor
        return exceeds(self.factor.high, limit) and not exceeds(self.factor.low, limit)

    def format_failure(self) -> str:
        """Return the failure message of a regression."""
        joules, baseline_joules = get_part_joules(self.current, self.part)
        saved_joules, saved_baseline_joules = get_part_joules(self.reference, self.part)
        subject = "cost" if self.current.volume is None else f"{self.part} cost"
        change, interval = format_percent(self.factor.value - 1), self.interval
        if interval and interval[0] != interval[1]:
            change += f" {format_interval(interval, 100)}"
        sentences = [
            f"{subject} relative to the baseline regressed by {change}, above the limit of "
            f"{format_percent(self.max_factor - 1)} ({self._format_limit_source()})"
        ]
        if baseline_joules and saved_baseline_joules:
            saved_ratio = saved_joules / saved_baseline_joules
            max_ratio = saved_ratio * self.max_factor
            sentences.append(
                f"It is {format_number(joules / baseline_joules)} times the baseline's "
                f"(reference {format_number(saved_ratio)}, limit {format_number(max_ratio)})"
            )
        sentences.append(
            f"This test went from {format_energy(saved_joules)} to {format_energy(joules)}, its "
            f"baseline from {format_energy(saved_baseline_joules)} to "
            f"{format_energy(baseline_joules)}"
        )
        if interval is None:
            sentences.append("A single measurement has no interval, so the change may be noise")
        elif self.is_undecided:
            sentences.append(
                "The limit is within the measurement noise, so the true change may be below it: "
                + self._get_noise_remedy()
            )
        return ". ".join(sentences)

    def _format_limit_source(self) -> str:
        source = f"--rcti-carbon-tolerance={100 * self.tolerance:g}%"
        if not self.drift_allowance:
            return source
        if self.drift_allowance < self.drift:
            return f"{source} and {self.drift_allowance:.1%} for the variation between repeats"
        return f"{source} and --rcti-drift={100 * self.drift:g}% for sequential measurements"

    def _get_noise_remedy(self) -> str:
        if is_repeated(self.current):
            return "add repeats"
        return "raise --rcti-budget" if self.current.in_turns else "measure more rounds"


def compute_cost_changes(
    current: Comparison, reference: Comparison, tolerance: float, drift: float
) -> dict[CostPart, CostChange]:
    """Return the change in each part of the cost that both comparisons have, serving first."""
    changes = {}
    for part in get_args(CostPart):
        ratio, saved_ratio = (_estimate_relative_cost(side, part) for side in (current, reference))
        if not (ratio and saved_ratio and saved_ratio.value):
            continue
        factor = estimate_ratio(ratio, saved_ratio) if ratio.value else ratio
        joules, baseline_joules = get_part_joules(current, part)
        if not baseline_joules:
            # The divisor is the baseline's serving. A decrease there is no training regression.
            factor = min(factor, Estimate.exact(joules / get_part_joules(reference, part)[0]))
        has_drift = is_sequential(current, part) or is_sequential(reference, part)
        changes[part] = CostChange(
            part, current, reference, factor, tolerance, drift if has_drift else 0
        )
    return changes


def _estimate_relative_cost(comparison: Comparison, part: CostPart) -> Estimate | None:
    if ratio := estimate_ratio_without_drift(comparison, part):
        return ratio
    robust, baseline = comparison.profiles
    if part == "serving" or robust.training_joules is None:
        return None
    # The baseline has no training, so its serving energy normalizes for the machine's speed.
    divisor = 1.0 if robust.training_given else baseline.serving_joules
    return Estimate.exact(robust.training_joules / divisor) if divisor else None
