"""Rank the defences of each baseline by cost, and mark the dominated ones."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..comparison.candidates import Candidate, CandidateGroup, build_candidate_group
from ..comparison.statistics import Estimate
from ..models import Score, SideSummary
from .dominance import Objectives, find_dominators
from .names import add_parameter_names, shorten_names
from .pairs import Pair


@dataclass(eq=False)
class RankingEntry:
    """One row of a ranking: a defence or the baseline."""

    name: str
    pair: Pair | None  # None for the baseline.
    candidate: Candidate
    dominated_by: "RankingEntry | None" = None

    @property
    def summary(self) -> SideSummary:
        """The values as they were measured, without `scale`."""
        return self.candidate.summary

    @property
    def scores(self) -> dict[str | None, Score]:
        """The scores by name."""
        return self.candidate.scores

    @property
    def scale(self) -> float:
        """The factor that converts a merged run's costs to this ranking's baseline."""
        return self.candidate.scale

    @property
    def cost(self) -> float:
        """The total energy in joules, comparable with that of the other entries."""
        return self.candidate.total.value


class Ranking(NamedTuple):
    """A baseline and its defences."""

    title: str
    baseline: RankingEntry
    entries: list[RankingEntry]  # With the baseline. Cheapest first, but ineligible ones last.
    volume: float | None
    group: CandidateGroup


def build_rankings(pairs: Sequence[Pair]) -> list[Ranking]:
    """Return one ranking for each baseline and volume among the compared `pairs`."""
    groups = defaultdict(list)
    for pair in pairs:
        if pair.compared:
            groups[pair.compared[0].baseline, pair.compared[0].volume].append(pair)
    return [_build_ranking(group, volume) for (_, volume), group in groups.items()]


def _build_ranking(pairs: Sequence[Pair], volume: float | None) -> Ranking:
    title, labels = shorten_names(pairs[0].baseline_name, [pair.name for pair in pairs])
    params_by_row = [pairs[0].baseline_params, *(pair.params for pair in pairs)]
    group = build_candidate_group([pair.compared for pair in pairs])
    labels = add_parameter_names(labels, params_by_row)
    entries = list(map(RankingEntry, labels, [None, *pairs], group.candidates))
    baseline = entries[0]
    entries.sort(key=lambda entry: (not entry.candidate.is_eligible, entry.cost))
    objectives = [_get_objectives(entry, baseline) for entry in entries]
    for entry, index in zip(entries, find_dominators(objectives), strict=True):
        entry.dominated_by = None if index is None else entries[index]
    return Ranking(title, baseline, entries, volume, group)


def _get_objectives(entry: RankingEntry, baseline: RankingEntry) -> Objectives:
    objectives = [_negate_estimate(entry.candidate.total)]
    for score in (entry.summary.accuracy, *map(entry.scores.get, baseline.scores)):
        if score is None:
            # A missing score is never as good as another, and never worse beyond an interval.
            objectives.append(Estimate(-math.inf, -math.inf, math.inf))
        else:
            estimate = Estimate.from_interval(score.value, score.interval)
            objectives.append(_negate_estimate(estimate) if score.lower_is_better else estimate)
    return tuple(objectives)


def _negate_estimate(estimate: Estimate) -> Estimate:
    return Estimate(-estimate.value, -estimate.high, -estimate.low)
