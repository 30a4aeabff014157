"""The cheapest candidate that meets the requirements, at one volume and at all volumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..formatting import format_score_name
from ..models import Operator, Recommendation, Requirement, Run, VolumeRange
from .candidates import Candidate, CandidateGroup, group_candidates, is_clearly_lower
from .requirements import find_unmet_requirements

# How far above the lowest point estimate a candidate may be, and still win on its intervals.
MAX_TIE_FACTOR = 1.1
# Comparing every level's ranges takes quadratic time.
_MAX_EXHAUSTIVE_CANDIDATES = 50


class Level(NamedTuple):
    """A value of the headline score, as a requirement, and the cheapest candidate that has it."""

    requirement: Requirement
    candidate: Candidate


def build_recommendations(run: Run) -> tuple[Recommendation, ...]:
    """Return the recommendation for each baseline of `run`, under the run's requirements."""
    return tuple(build_recommendation(group, run.requirements) for group in group_candidates(run))


def build_recommendation(
    group: CandidateGroup, requirements: Sequence[Requirement]
) -> Recommendation:
    """Select the cheapest qualifying candidate of `group`, which may be the baseline.

    Returns:
        The selection at the group's volume, and the ranges that cover all volumes. Another
        candidate starts a range only if its serving (above) or its training (below) is cheaper
        beyond the intervals.
    """
    qualifying = find_qualifying(group, requirements)
    if not qualifying:
        return Recommendation(group.baseline.test, None, (VolumeRange(None, 0, None),))
    volume = group.volume or 1
    selected = select_cheapest(qualifying, volume)
    below = list(_find_successors(selected, qualifying, volume, is_rising=False))[::-1]
    above = list(_find_successors(selected, qualifying, volume, is_rising=True))
    tests = [*(test for _, test in below), selected.test, *(test for _, test in above)]
    bounds = [bound for bound, _ in (*below, *above)]
    ranges = map(VolumeRange, tests, [0, *bounds], [*bounds, None])
    return Recommendation(
        group.baseline.test,
        selected.test,
        tuple(entry for entry in ranges if entry.min_volume != entry.max_volume),
    )


def find_qualifying(group: CandidateGroup, requirements: Sequence[Requirement]) -> list[Candidate]:
    """Return the eligible candidates that meet all `requirements`, with the baseline first."""
    return [
        candidate
        for candidate in group.candidates
        if candidate.is_eligible and not find_unmet_requirements(candidate, requirements)
    ]


def select_cheapest(candidates: Sequence[Candidate], volume: float) -> Candidate:
    """Return the candidate with the lowest cost at `volume`.

    A lead that comes from noise does not count: a candidate within MAX_TIE_FACTOR wins if one part
    of its cost is lower beyond the intervals, and the other is not higher beyond them.
    """
    ranked = sorted(candidates, key=lambda candidate: candidate.compute_joules(volume))
    selected = ranked[0]
    max_joules = selected.compute_joules(volume) * MAX_TIE_FACTOR
    for candidate in ranked[1:]:
        if candidate.compute_joules(volume) > max_joules:
            break
        if has_lower_training_or_serving_cost(
            candidate, selected
        ) and not has_lower_training_or_serving_cost(selected, candidate):
            selected = candidate
    return selected


def find_levels(group: CandidateGroup) -> list[Level]:
    """Return the cheapest candidate for each value of the headline score, worst value first."""
    headline = group.headline_score
    sign = -1 if headline.lower_is_better else 1
    scored = [
        (sign * candidate.scores[headline.name].value, candidate)
        for candidate in group.candidates
        if candidate.is_eligible and headline.name in candidate.scores
    ]
    # From the best score down, a candidate adds a level only if it is cheaper than all before it.
    scored.sort(key=lambda entry: (-entry[0], entry[1].total.value))
    levels: list[Level] = []
    for value, candidate in scored:
        if levels:
            previous = levels[-1].candidate
            if select_cheapest([previous, candidate], group.volume or 1) is previous:
                continue
            if value == sign * levels[-1].requirement.value:
                levels.pop()
        operator: Operator = "<=" if headline.lower_is_better else ">="
        requirement = Requirement(format_score_name(headline.name), operator, sign * value)
        levels.append(Level(requirement, candidate))
    return levels[::-1]


def list_level_requirements(group: CandidateGroup) -> list[Requirement]:
    """Return the levels of the headline score whose recommendations differ at any volume.

    Beside those of `find_levels`, these are the levels of candidates that are the cheapest only at
    another volume than the group's. The worst value comes first.
    """
    levels = [level.requirement for level in find_levels(group)]
    if not group.volume or len(group.candidates) > _MAX_EXHAUSTIVE_CANDIDATES:
        return levels
    for candidate in group.candidates:
        if score := candidate.scores.get(group.headline_score.name):
            requirement = replace(levels[0], value=score.value)
            ranges = build_recommendation(group, [requirement]).ranges
            if any(
                entry.test == candidate.test and (entry.max_volume or math.inf) > 1
                for entry in ranges
            ):
                levels.append(requirement)
    is_reversed = group.headline_score.lower_is_better
    return sorted(set(levels), key=lambda level: level.value, reverse=is_reversed)


def has_lower_training_or_serving_cost(first: Candidate, second: Candidate) -> bool:
    """Return True if the training or the serving of `first` is cheaper beyond the intervals."""
    return is_clearly_lower(first.training, second.training) or is_clearly_lower(
        first.serving, second.serving
    )


def compute_break_even_volume(first: Candidate, second: Candidate) -> float | None:
    """Return the positive volume at which the two point estimates are equal, if there is one."""
    saving = first.serving.value - second.serving.value
    volume = (second.training.value - first.training.value) / saving if saving else 0
    return volume if 0 < volume < math.inf else None


def _find_successors(
    current: Candidate, candidates: Sequence[Candidate], volume: float, is_rising: bool
) -> Iterator[tuple[float, str]]:
    """Follow the lowest cost away from `volume`, and yield each break-even volume and successor."""
    part, sign = ("serving", 1) if is_rising else ("training", -1)
    while True:
        crossings = [
            (crossing, candidate)
            for candidate in candidates
            if is_clearly_lower(getattr(candidate, part), getattr(current, part))
            and (crossing := compute_break_even_volume(current, candidate))
        ]
        if not crossings:
            return
        crossing, current = min(crossings, key=lambda entry: sign * entry[0])
        volume = max(volume, crossing) if is_rising else min(volume, crossing)
        yield volume, current.test
