"""The lines that say which defence of a ranking to ship."""

from collections.abc import Iterator, Sequence

from ..comparison.candidates import Candidate
from ..comparison.recommendation import (
    build_recommendation,
    find_qualifying,
    has_lower_training_or_serving_cost,
    list_level_requirements,
)
from ..comparison.requirements import find_unmet_requirements, is_satisfied
from ..comparison.statistics import Estimate
from ..formatting import (
    escape_control_characters,
    format_count,
    format_mass,
    format_name_list,
    format_number,
)
from ..models import Recommendation, Requirement
from . import tables
from .ranking import Ranking, RankingEntry

_MAX_LEVELS = 8
_MAX_LISTED_NAMES = 4


def format_recommendation(ranking: Ranking, requirements: Sequence[Requirement]) -> list[str]:
    """Return a headline and the lines that support it.

    Without `requirements`, each line gives the cheapest entry for one level of the headline score.
    """
    entries = {entry.candidate.test: entry for entry in ranking.entries}
    if not requirements:
        return list(_format_levels(ranking, entries))
    recommendation = build_recommendation(ranking.group, requirements)
    constraints = " and ".join(map(format_requirement, requirements))
    if recommendation.test is None:
        headline = f"Recommendation: no defence qualifies for {constraints}"
        return [headline, *_format_best_values(ranking, requirements)]
    entry = entries[recommendation.test]
    lines = [
        f"Recommendation: {_format_entry(entry)} is the cheapest with {constraints}"
        f"{format_at_volume(ranking)}"
    ]
    if len(recommendation.ranges) > 1:
        lines.append(f"by volume: {'; '.join(_format_ranges(ranking, recommendation, entries))}")
    elif ranking.volume:
        lines.append("no other that qualifies is measurably cheaper at any volume")
    if tied := _find_ties(ranking, entry, requirements, entries):
        lines.append(f"the same cost within the intervals: {tied}")
    return lines + list(_format_uncertain_requirements(entry.candidate, requirements))


def format_requirement(requirement: Requirement) -> str:
    """Return `requirement` as `--rcti-require` accepts it."""
    name = escape_control_characters(requirement.score)
    return f"{name}{requirement.operator}{requirement.value:.12g}"


def format_at_volume(ranking: Ranking) -> str:
    """Return a clause such as " at 1,000,000 items", or "" for a ranking without a volume."""
    unit = tables.get_serving_unit(ranking.baseline.summary)
    return f" at {format_count(ranking.volume)} {unit}s" if ranking.volume else ""


def format_break_even_volume(volume: float) -> str:
    """Return `volume` to three significant digits."""
    return format_count(float(f"{volume:.3g}"))


def _format_levels(ranking: Ranking, entries: dict[str, RankingEntry]) -> Iterator[str]:
    title = tables.format_score_title(ranking.group.headline_score.name)
    yield f"Recommendation: the cheapest for each level of {title}{format_at_volume(ranking)}"
    levels = list_level_requirements(ranking.group)
    for requirement in _sample_levels(levels):
        recommendation = build_recommendation(ranking.group, [requirement])
        assert recommendation.test  # The level is an eligible entry's own score.
        entry = entries[recommendation.test]
        line = f"{requirement.operator} {format_number(requirement.value)}: {_format_entry(entry)}"
        if others := list(_format_ranges(ranking, recommendation, entries, recommendation.test)):
            line += f"; {'; '.join(others)}"
        if tied := _find_ties(ranking, entry, [requirement], entries):
            line += f"; tied with {tied}"
        yield line
    if len(levels) > _MAX_LEVELS:
        yield f"{_MAX_LEVELS} of {len(levels)} levels are listed: select any with --rcti-require"


def _sample_levels(levels: Sequence[Requirement]) -> Sequence[Requirement]:
    if len(levels) <= _MAX_LEVELS:
        return levels
    return [levels[index * (len(levels) - 1) // (_MAX_LEVELS - 1)] for index in range(_MAX_LEVELS)]


def _format_entry(entry: RankingEntry) -> str:
    details = [f"{format_mass(entry.summary.whole_co2_grams)} CO2"]
    if entry.pair is None:
        details.insert(0, "the baseline")
    elif entry.pair.failed:
        details.append("failed a gate")
    return f"{entry.name} ({', '.join(details)})"


def _format_ranges(
    ranking: Ranking,
    recommendation: Recommendation,
    entries: dict[str, RankingEntry],
    omitted_test: str | None = None,
) -> Iterator[str]:
    unit = tables.get_serving_unit(ranking.baseline.summary)
    for volume_range in recommendation.ranges:
        test, low, high = volume_range.test, volume_range.min_volume, volume_range.max_volume
        if test is None or test == omitted_test or (high is not None and high <= 1):
            continue
        if high is None:
            volumes = f"above {format_break_even_volume(max(low, 1))}"
        elif low <= 1:
            volumes = f"below {format_break_even_volume(high)}"
        else:
            volumes = f"from {format_break_even_volume(low)} to {format_break_even_volume(high)}"
        yield f"{entries[test].name} {volumes} {unit}s"


def _find_ties(
    ranking: Ranking,
    entry: RankingEntry,
    requirements: Sequence[Requirement],
    entries: dict[str, RankingEntry],
) -> str:
    selected = entry.candidate
    names = [
        entries[other.test].name
        for other in find_qualifying(ranking.group, requirements)
        if other is not selected
        and not (
            has_lower_training_or_serving_cost(selected, other)
            or has_lower_training_or_serving_cost(other, selected)
        )
    ]
    return format_name_list(names, _MAX_LISTED_NAMES)


def _format_uncertain_requirements(
    candidate: Candidate, requirements: Sequence[Requirement]
) -> Iterator[str]:
    for requirement in requirements:
        score = candidate.get_score(requirement.score)
        assert score
        _, *bounds = Estimate.from_interval(score.value, score.interval)
        if not all(is_satisfied(requirement, bound) for bound in bounds):
            yield (
                f"{format_requirement(requirement)} is uncertain: it scores "
                f"{format_number(score.value)}, with a 95% interval from "
                f"{format_number(bounds[0])} to {format_number(bounds[1])}"
            )


def _format_best_values(ranking: Ranking, requirements: Sequence[Requirement]) -> Iterator[str]:
    """Say how near each requirement is, among the entries that meet the others if there are any."""
    eligible = [entry for entry in ranking.entries if entry.candidate.is_eligible]
    for requirement in requirements:
        others = [other for other in requirements if other != requirement]
        matching = [
            entry for entry in eligible if not find_unmet_requirements(entry.candidate, others)
        ]
        values = {
            entry.name: score.value
            for entry in matching or eligible
            if (score := entry.candidate.get_score(requirement.score))
        }
        title = tables.format_score_title(requirement.score)
        if not values:
            yield f"no eligible test of this baseline has the score {title}"
            continue
        name = (max if requirement.operator == ">=" else min)(values, key=values.__getitem__)
        condition = " that meets the other requirements" if others and matching else ""
        yield f"the best {title}{condition} is {format_number(values[name])} ({name})"
