"""The time budget of an interleaved pair, and the rule for when to stop sampling."""

import math
from dataclasses import dataclass

from .ratio import SampledRatio

DEFAULT_BUDGET_SECONDS = 3.0
MIN_PAIR_COUNT = 4

_GATE_BUDGET_MULTIPLIER = 5
_REPORT_BUDGET_MULTIPLIER = 2
# A sample must span many periods of a GPU's counter, however fast the target is.
_SLOW_COUNTER_PERIOD = 0.02
_SLOW_COUNTER_BUDGET_MULTIPLIER = 20 / DEFAULT_BUDGET_SECONDS
_PREFERRED_MIN_PAIR_COUNT = 20
# The relative half-widths at which sampling stops. Halving one takes four times as long.
_REFERENCE_PRECISION = 0.015
_TARGET_PRECISION = 0.025
_ACCEPTABLE_PRECISION = 0.05
_BUDGET_FRACTION_FOR_TARGET_PRECISION = 1 / 4
# Below this, a gate is undecided for reasons that more samples cannot remove.
_FINEST_PRECISION = 0.01


@dataclass(frozen=True)
class Budget:
    """The time that one pair may spend on interleaving, after its tests' own rounds."""

    seconds: float = DEFAULT_BUDGET_SECONDS
    is_gated: bool = False
    is_saving: bool = False

    @property
    def gate_timeout(self) -> float:
        return _GATE_BUDGET_MULTIPLIER * self.seconds

    def compute_required_budget(self, sampling_seconds: float, resolution: float) -> float:
        """Return the least `--rcti-budget` that allows `sampling_seconds` of mandatory samples."""
        is_extended = self.is_gated or self.is_saving
        multiplier: float = _GATE_BUDGET_MULTIPLIER if is_extended else _REPORT_BUDGET_MULTIPLIER
        if resolution > _SLOW_COUNTER_PERIOD:
            multiplier = _SLOW_COUNTER_BUDGET_MULTIPLIER
        return sampling_seconds / multiplier

    def has_enough_pairs(self, pair_count: int, elapsed: float) -> bool:
        is_spent = elapsed >= self.seconds
        return pair_count >= (MIN_PAIR_COUNT if is_spent else _PREFERRED_MIN_PAIR_COUNT)

    def must_stop(self, ratio: SampledRatio, elapsed: float) -> bool:
        """Return whether to stop even if a gate is undecided."""
        return ratio.sampling_error <= _FINEST_PRECISION or elapsed >= self.gate_timeout

    def may_stop(self, ratio: SampledRatio, elapsed: float) -> bool:
        """Return whether to stop unless a gate is undecided."""
        if self.is_saving:
            precision = _REFERENCE_PRECISION  # Its error enters every later comparison.
        elif elapsed < _BUDGET_FRACTION_FOR_TARGET_PRECISION * self.seconds:
            precision = _TARGET_PRECISION
        elif elapsed < self.seconds or (self.is_gated and not ratio.is_trimmed):
            precision = _ACCEPTABLE_PRECISION
        else:
            precision = math.inf
        return ratio.sampling_error <= precision
