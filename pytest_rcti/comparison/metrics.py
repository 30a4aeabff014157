"""The values of a pair that are followed across commits."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ..models import Comparison
from .drift import get_part_joules


class MetricKind(StrEnum):
    """What a metric measures. A cost is the defence's energy divided by its baseline's."""

    COST = "cost"  # training + volume × serving
    SERVING = "serving"
    TRAINING = "training"
    ACCURACY = "accuracy"
    SCORE = "score"


class Metric(NamedTuple):
    """A kind of value and, for `MetricKind.SCORE`, the score's name."""

    kind: MetricKind
    score: str | None = None

    @property
    def is_ratio(self) -> bool:
        """Whether its values are cost ratios."""
        return self.kind not in (MetricKind.ACCURACY, MetricKind.SCORE)


COST, SERVING, TRAINING, ACCURACY = (
    Metric(kind) for kind in MetricKind if kind is not MetricKind.SCORE
)


def extract_metrics(comparisons: Sequence[Comparison]) -> dict[Metric, float]:
    """Return the values of one pair.

    Args:
        comparisons: One for each score. All must be `compared`.
    """
    first = comparisons[0]
    assert first.carbon_change is not None
    robust, _ = first.profiles
    values = {COST: 1 + first.carbon_change}
    if robust.training_joules is None:
        values[SERVING] = values[COST]
    else:
        for metric, (robust_joules, baseline_joules) in (
            (SERVING, get_part_joules(first, "serving")),
            (TRAINING, get_part_joules(first, "training")),
        ):
            if baseline_joules:
                values[metric] = robust_joules / baseline_joules
    if robust.accuracy:
        values[ACCURACY] = robust.accuracy.value
    for comparison in comparisons:
        assert comparison.robustness is not None
        values[Metric(MetricKind.SCORE, comparison.score)] = comparison.robustness
    return values
