"""The content of each plot, in data units."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ...comparison.candidates import apply_change_interval
from ...comparison.recommendation import build_recommendation
from ...formatting import (
    escape_control_characters,
    format_count,
    format_energy_column,
    format_number,
)
from ...models import Comparison, Interval, Requirement, Score
from ..names import build_common_name
from ..pairs import Pair
from ..ranking import Ranking, RankingEntry
from ..tables import format_score_title, get_serving_unit
from .figure import Axis, Curve, Plot, PlotPoint
from .series import Series, find_series

_MAX_PLOTS = 24
_MAX_CURVES = 12
_MAX_LABELS = 24
_CURVE_SEGMENTS = 48
_VOLUME_MARGIN = 100  # the factor by which the volume axis extends beyond the break-even volumes


def build_plots(
    rankings: Sequence[Ranking], pairs: Sequence[Pair], requirements: Sequence[Requirement]
) -> tuple[list[Plot], bool]:
    """Return at most `_MAX_PLOTS` plots, and True if none was omitted."""
    sweep_plots = list(islice(_plot_rcti_by_parameter(pairs), _MAX_PLOTS))
    # Sweeps span baselines, so a third of the plots is reserved for them.
    capacity = _MAX_PLOTS - min(len(sweep_plots), _MAX_PLOTS // 3)
    candidates = (plot for ranking in rankings for plot in _plot_ranking(ranking, requirements))
    ranking_plots = list(islice(candidates, capacity + 1))
    plots = [*ranking_plots[:capacity], *sweep_plots]
    return plots[:_MAX_PLOTS], len(ranking_plots) + len(sweep_plots) <= _MAX_PLOTS > len(
        sweep_plots
    )


def _plot_ranking(ranking: Ranking, requirements: Sequence[Requirement]) -> Iterator[Plot]:
    styles = {
        entry: index for index, entry in enumerate(entry for entry in ranking.entries if entry.pair)
    }
    primary_score, *other_scores = ranking.baseline.scores.values()
    sweeps = _find_sweeps([entry.pair for entry in styles if entry.pair])
    yield _plot_score_by_cost(ranking, primary_score, styles, sweeps)
    baseline = ranking.baseline.summary
    if ranking.volume and baseline.training_joules is not None and baseline.serving_joules:
        yield _plot_cost_by_volume(ranking, ranking.volume, requirements, styles)
    yield from _plot_rcti_by_epsilon(ranking, styles)
    yield from (_plot_score_by_cost(ranking, score, styles, sweeps) for score in other_scores)


def _find_sweeps(pairs: Sequence[Pair]) -> list[Series[Pair]]:
    return find_series((pair.name[:2], pair.params, pair) for pair in pairs if pair.compared)


def _plot_score_by_cost(
    ranking: Ranking, score: Score, styles: dict[RankingEntry, int], sweeps: Sequence[Series[Pair]]
) -> Plot:
    entries = [entry for entry in ranking.entries if score.name in entry.scores]
    is_dense = len(entries) > _MAX_LABELS
    named = set(_select_pareto_front(entries, score) if is_dense else entries)
    if is_dense:  # Style 0 is for the unnamed points, so that each name has its own marker.
        front = (entry for entry in entries if entry.pair and entry in named)
        styles = dict.fromkeys(styles, 0) | {entry: index for index, entry in enumerate(front, 1)}
    points = {}
    for entry in entries:
        entry_score = entry.scores[score.name]
        is_hollow = bool(entry.dominated_by) or not entry.candidate.is_eligible
        point = PlotPoint(entry.cost, entry_score.value, styles.get(entry), hollow=is_hollow)
        if entry in named:
            cost = _get_cost_interval(entry, ranking)
            point = point._replace(
                name=entry.name, x_interval=cost, y_interval=entry_score.interval
            )
        points[entry.pair and entry.pair.name] = point
    curves = []
    for sweep in sweeps:
        if members := [points[pair.name] for _, pair in sweep.members if pair.name in points]:
            curves.append(Curve([point[:2] for point in members], None))
    caption = [
        f"{'Down' if score.lower_is_better else 'Up'} and left is better.",
        "The square is the baseline, and bars are 95% intervals.",
        "A hollow point is dominated, or loses over half of the baseline's accuracy."
        if any(point.hollow for point in points.values())
        else "",
        "A line connects a parameter sweep in order." if curves else "",
        "Only points on the Pareto front are named." if is_dense else "",
    ]
    title = format_score_title(score.name)
    return Plot(
        f"{title} against {'cost' if ranking.volume else 'energy'}",
        ranking.title,
        " ".join(filter(None, caption)),
        Axis("total cost" if ranking.volume else "energy per call", format_energy_column),
        Axis(title, allows_log=False),
        list(points.values()),
        curves,
    )


def _select_pareto_front(entries: Sequence[RankingEntry], score: Score) -> list[RankingEntry]:
    """Return the baseline and a sample of the entries that outscore every cheaper entry."""
    sign, best, front = -1 if score.lower_is_better else 1, -math.inf, []
    for entry in entries:
        if entry.candidate.is_eligible and (value := sign * entry.scores[score.name].value) > best:
            best = value
            front.append(entry)
    stride = math.ceil(len(front) / _MAX_CURVES) or 1
    return [*(entry for entry in entries if not entry.pair), *front[::-stride]]


def _get_cost_interval(entry: RankingEntry, ranking: Ranking) -> Interval | None:
    change = entry.pair.compared[0].carbon_interval if entry.pair else None
    return apply_change_interval(change, ranking.baseline.cost)


def _select_curve_entries(
    ranking: Ranking, required: Sequence[RankingEntry] = ()
) -> tuple[list[RankingEntry], str]:
    """Return the entries that get a curve, and a caption note if some are omitted."""
    if len(ranking.entries) <= _MAX_CURVES:
        return ranking.entries, ""
    undominated = (entry for entry in ranking.entries if not entry.dominated_by)
    entries = list(dict.fromkeys((*required, *undominated)))[:_MAX_CURVES]
    return entries, f" Only {len(entries)} of {len(ranking.entries)} rows are drawn."


def _plot_cost_by_volume(
    ranking: Ranking,
    volume: float,
    requirements: Sequence[Requirement],
    styles: dict[RankingEntry, int],
) -> Plot:
    """Costs are relative to the baseline's, because totals that grow with the volume coincide."""
    group = ranking.group
    if not requirements:  # The baseline would otherwise be the cheapest at most volumes.
        group = replace(group, baseline=replace(group.baseline, is_eligible=False))
    entries_by_test = {entry.candidate.test: entry for entry in ranking.entries}
    ranges = [
        (entries_by_test[volume_range.test], volume_range)
        for volume_range in build_recommendation(group, requirements).ranges
        if volume_range.test
    ]
    key_volumes = [volume, *(volume_range.min_volume for _, volume_range in ranges[1:])]
    first = min(max(min(key_volumes) / _VOLUME_MARGIN, 1), volume)
    last = max(key_volumes) * _VOLUME_MARGIN

    def sample_curve(entry: RankingEntry, start: float, end: float) -> list[tuple[float, float]]:
        steps = range(_CURVE_SEGMENTS + 1)
        return [
            (count, entry.candidate.compute_joules(count) / group.baseline.compute_joules(count))
            for count in (start * (end / start) ** (step / _CURVE_SEGMENTS) for step in steps)
        ]

    cheapest = [entry for entry, _ in ranges]
    entries, omission_note = _select_curve_entries(ranking, [ranking.baseline, *cheapest])
    curves = [
        Curve(sample_curve(entry, first, last), styles.get(entry), entry.name) for entry in entries
    ]
    for entry, volume_range in ranges:
        start, end = max(volume_range.min_volume, first), volume_range.max_volume or last
        if start < end:
            vertices = sample_curve(entry, start, end)
            curves.append(Curve(vertices, styles.get(entry), is_highlight=True))
    subject = "row that meets this run's requirements" if requirements else "defence"
    names = ", then ".join(entry.name for entry in cheapest) or "there is none"
    return Plot(
        "Total cost against volume",
        ranking.title,
        f"The wide stroke follows the cheapest {subject}: {names}. "
        f"The dotted line is this run's volume, {format_count(volume)}.{omission_note}",
        Axis(
            f"{get_serving_unit(ranking.baseline.summary)}s served",
            lambda ticks: list(map(_format_si_count, ticks)),
            reference_values=[volume],
        ),
        Axis(
            "total cost, as a multiple of the baseline's",
            lambda ticks: [f"{format_number(tick)}×" for tick in ticks],
        ),
        curves=curves,
    )


def _format_si_count(value: float) -> str:
    for size, name in ((1e15, None), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{format_number(value / size)}{name}" if name else format_number(value)
    return format_number(value)


_Samples = Sequence[tuple[float, Comparison]]


def _plot_rcti_by_epsilon(ranking: Ranking, styles: dict[RankingEntry, int]) -> Iterator[Plot]:
    entries, omission_note = _select_curve_entries(ranking)
    for series in find_series((None, {"": name}, name) for name in ranking.baseline.scores):
        numbers = {name: value for value, name in series.members}
        curves = [
            (
                entry.name,
                styles[entry],
                [
                    (numbers[comparison.score], comparison)
                    for comparison in samples
                    if comparison.score in numbers
                ],
            )
            for entry in entries
            if (samples := entry.pair and entry.pair.compared)
        ]
        first, last = (format_score_title(series.members[end][1]) for end in (0, -1))
        yield from _plot_rcti(
            "ε", f"ε, from {first} to {last}", ranking.title, curves, omission_note
        )


def _plot_rcti_by_parameter(pairs: Sequence[Pair]) -> Iterator[Plot]:
    """Plot the sweeps of one module over one parameter together, so that models can be compared."""
    groups = defaultdict(list)
    for sweep in _find_sweeps(pairs):
        groups[sweep.members[0][1].name.module, sweep.field].append(sweep)
    for (module, parameter), sweeps in groups.items():
        field = escape_control_characters(parameter)
        samples: dict[str, dict[str, list[tuple[float, Comparison]]]] = defaultdict(dict)
        for label, sweep in zip(_format_sweep_labels(sweeps), sweeps, strict=True):
            for value, pair in sweep.members:
                for comparison in pair.compared:
                    by_label = samples[format_score_title(comparison.score)]
                    by_label.setdefault(label, []).append((value, comparison))
        if len(sweeps) == 1:  # The scores of a single model share its plot.
            curves = {score: by_label[label] for score, by_label in samples.items()}
            curves_by_subject = {f"{module}::{label}": curves}
        else:
            curves_by_subject = {f"{module}, {score}": curves for score, curves in samples.items()}
        for subject, curves in curves_by_subject.items():
            entries = [(name, style, curves[name]) for style, name in enumerate(curves)]
            note = f" Only the first {_MAX_CURVES} curves are drawn." * (len(entries) > _MAX_CURVES)
            yield from _plot_rcti(field, field, subject, entries[:_MAX_CURVES], note)


def _format_sweep_labels(sweeps: Sequence[Series[Pair]]) -> list[str]:
    """Name each sweep by what its tests share, or by its first test if that is not distinct."""
    names = [[str(pair.name) for _, pair in sweep.members] for sweep in sweeps]
    labels = [build_common_name(nodeids).local_name for nodeids in names]
    if len(set(labels)) == len(labels):
        return labels
    return [f"from {sweep.members[0][1].name.local_name}" for sweep in sweeps]


def _plot_rcti(
    name: str,
    axis: str,
    subject: str,
    entries: Sequence[tuple[str, int, _Samples]],
    omission_note: str,
) -> Iterator[Plot]:
    points, curves = [], []
    for label, style, samples in entries:
        curve_points = [
            PlotPoint(
                value,
                comparison.rcti,
                style,
                y_interval=comparison.rcti_interval,
                hollow=_has_lost_robustness(comparison),
            )
            for value, comparison in sorted(samples, key=lambda sample: sample[0])
            if comparison.rcti is not None
        ]
        points += curve_points
        curves += (
            [Curve([point[:2] for point in curve_points], style, label)] if curve_points else []
        )
    if not any(len(curve.points) > 1 for curve in curves):
        return
    caption = "Below the dotted line, cost changes by less than robustness does."
    if any(point.hollow for point in points):
        caption += " A hollow point lost robustness."
    if len(points) < sum(len(samples) for _, _, samples in entries):
        caption += " An RCTI with no finite value is omitted."
    x, y = Axis(axis), Axis("RCTI", reference_values=[1])
    yield Plot(f"RCTI against {name}", subject, caption + omission_note, x, y, points, curves)


def _has_lost_robustness(comparison: Comparison) -> bool:
    return (comparison.robustness_change or 0) < 0
