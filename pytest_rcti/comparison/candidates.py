"""A baseline and its defences, with costs and intervals on one scale."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..formatting import format_score_name
from ..models import Comparison, Interval, Run, Score, SideSummary
from .drift import has_measured_training
from .index import CARBON_EQUALITY_TOLERANCE
from .statistics import Estimate

ACCURACY = "accuracy"
# An interval that is narrower than this fraction of its value holds only rounding errors.
_EXACT_WIDTH = 1e-9


@dataclass(frozen=True, eq=False)
class Candidate:
    """A defence or the baseline. Its intervals are relative to the baseline, which is exact.

    Attributes:
        training: Joules, or 0 without a training.
        serving: Joules per item, or per call without `rcti.items`.
        total: Joules at the group's volume.
        is_eligible: False if it loses more than half of the baseline's accuracy.
        scale: Merged runs each measure the baseline. The costs include this factor, which
            converts them to the group's measurement.
    """

    test: str
    summary: SideSummary
    training: Estimate
    serving: Estimate
    total: Estimate
    scores: dict[str | None, Score]
    is_eligible: bool = True
    scale: float = 1

    def compute_joules(self, volume: float) -> float:
        """Return the training energy plus that of serving `volume` items."""
        return self.training.value + volume * self.serving.value

    def get_score(self, name: str) -> Score | None:
        """Return the score that a requirement calls `name`, or None if the test lacks it."""
        if name == ACCURACY and self.summary.accuracy:
            return self.summary.accuracy
        scores = self.scores.values()
        return next((score for score in scores if format_score_name(score.name) == name), None)


@dataclass(frozen=True)
class CandidateGroup:
    """The alternatives for one baseline.

    Attributes:
        volume: None if the tests set neither `rcti.items` nor `rcti.training`.
    """

    baseline: Candidate
    defences: tuple[Candidate, ...]
    volume: float | None

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """The baseline, then the defences."""
        return self.baseline, *self.defences

    @property
    def headline_score(self) -> Score:
        """The baseline's value of the first defence's first score."""
        return next(iter(self.baseline.scores.values()))


def group_candidates(run: Run) -> list[CandidateGroup]:
    """Return one group for each baseline and volume among the compared pairs of `run`."""
    groups = defaultdict(list)
    for comparisons in run.group_comparisons().values():
        if compared := [comparison for comparison in comparisons if comparison.compared]:
            groups[compared[0].baseline, compared[0].volume].append(compared)
    return list(map(build_candidate_group, groups.values()))


def build_candidate_group(pairs: Sequence[Sequence[Comparison]]) -> CandidateGroup:
    """Return the group of `pairs`, each of which is the compared scores of one defence."""
    first = pairs[0][0]
    summary = first.profiles[1]
    scores: dict[str | None, Score] = {}
    for comparisons in pairs:
        for comparison in comparisons:
            scores.setdefault(comparison.score, comparison.profiles[1].score)
    costs = summary.training_joules or 0, summary.serving_joules or 0, summary.whole_joules
    training, serving, total = map(Estimate.exact, costs)
    baseline = Candidate(first.baseline, summary, training, serving, total, scores)
    defences = tuple(_build_defence(comparisons, total.value) for comparisons in pairs)
    return CandidateGroup(baseline, defences, first.volume)


def list_score_names(groups: Iterable[CandidateGroup]) -> list[str]:
    """Return the names that a requirement can use."""
    return list(
        dict.fromkeys(
            format_score_name(score.name)
            for group in groups
            for score in (*group.baseline.scores.values(), group.baseline.summary.accuracy)
            if score
        )
    )


def is_clearly_lower(first: Estimate, second: Estimate) -> bool:
    """Return True if the whole interval of `first` is below that of `second`."""
    return first.high < second.low and not math.isclose(first.high, second.low, rel_tol=1e-9)


def apply_change_interval(change: Interval | None, baseline_value: float) -> Interval | None:
    """Convert the interval of a relative change to absolute values, holding the baseline fixed."""
    if change is None:
        return None
    low, high = change
    return (1 + low) * baseline_value, None if high is None else (1 + high) * baseline_value


def _build_defence(comparisons: Sequence[Comparison], baseline_joules: float) -> Candidate:
    first = comparisons[0]
    robust, baseline = first.profiles
    scale = baseline_joules / baseline.whole_joules
    scale = 1 if math.isclose(scale, 1) else scale
    training = Estimate.exact(robust.training_joules or 0)
    if first.training_change_interval:
        training = _estimate_cost(
            training.value, first.training_change_interval, baseline.training_joules
        )
    elif robust.training_interval:
        training = Estimate.from_interval(training.value, robust.training_interval)
    elif has_measured_training(robust):
        training = training.widen_by_factor(1 + max(first.machine_drift, CARBON_EQUALITY_TOLERANCE))
    serving = _estimate_cost(
        robust.serving_joules or 0, first.serving_change_interval, baseline.serving_joules
    )
    total = _estimate_cost(robust.whole_joules, first.carbon_interval, baseline.whole_joules)
    return Candidate(
        first.test,
        robust,
        training.scale(scale),
        serving.scale(scale),
        total.scale(scale),
        {comparison.score: comparison.profiles[0].score for comparison in comparisons},
        is_eligible=not first.excessive_accuracy_loss,
        scale=scale,
    )


def _estimate_cost(joules: float, change: Interval | None, baseline: float | None) -> Estimate:
    """A noisy cost has at least the margin within which the classes call two costs equal."""
    _, low, high = Estimate.from_interval(joules, apply_change_interval(change, baseline or 0))
    if change and high - low <= _EXACT_WIDTH * joules:
        return Estimate.exact(joules)
    margin = Estimate.exact(joules).widen_by_factor(1 + CARBON_EQUALITY_TOLERANCE)
    return Estimate(joules, min(low, margin.low), max(high, margin.high))
