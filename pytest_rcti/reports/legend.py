"""Definitions of the terms, classes and marks that a report shows."""

from collections.abc import Iterator, Sequence

from ..comparison.index import NEUTRAL_RATIO_TOLERANCE
from ..models import Comparison, EcoClass
from .pairs import Pair
from .tables import UNCERTAIN_NOTE

_NEUTRAL_MIN, _NEUTRAL_MAX = f"{1 - NEUTRAL_RATIO_TOLERANCE:g}", f"{1 + NEUTRAL_RATIO_TOLERANCE:g}"
_CLASS_DEFINITIONS: dict[EcoClass | None, str] = {
    "eco-ideal": "better in cost or robustness, and worse in neither",
    "eco-efficient": f"robustness rose more than cost (RCTI below {_NEUTRAL_MIN})",
    "eco-neutral": (
        f"both rose about equally (RCTI {_NEUTRAL_MIN} to {_NEUTRAL_MAX}), or neither changed"
    ),
    "eco-costly": f"cost rose more than robustness (RCTI above {_NEUTRAL_MAX})",
    "eco-critical": "worse in cost or robustness, and better in neither",
    None: "the baseline's robustness is 0, so there is no relative change",
}


def build_legend(
    pairs: Sequence[Pair], all_scores: bool = False, shows_intervals: bool = True
) -> list[str]:
    """Return one line for each term that the report's tables contain.

    Args:
        pairs: The pairs of the run.
        all_scores: Whether every pair has a detail table. Otherwise only failed pairs have one.
        shows_intervals: Whether the report prints intervals.
    """
    shown = [
        comparison
        for pair in pairs
        for comparison in pair.comparisons[: None if all_scores or pair.needs_detail else 1]
        if comparison.compared
    ]
    compared = [comparison for pair in pairs for comparison in pair.compared]
    if not compared:
        return []
    return [
        *_define_columns(compared),
        *_define_classes(shown),
        *_define_intervals(compared, shows_intervals),
    ]


def _define_columns(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if any(comparison.volume for comparison in comparisons):
        yield "cost: training energy + volume x energy per item"
    if not all(comparison.volume for comparison in comparisons):
        yield "energy, CO2: per call of the benchmarked function"
    yield "change, pt: against the baseline, in percent and in points (1 pt is 0.01 of a score)"
    yield "RCTI (Robustness-Carbon Trade-off Index): |% change in cost / % change in robustness|"
    if any(comparison.drift for comparison in comparisons):
        yield "cost ratio: a test's energy / its baseline's energy, which the gate checks"
        yield (
            "limit: largest change that passes, (1 + tolerance) x (1 + drift) - 1, "
            "with no drift if interleaved"
        )


def _define_classes(comparisons: Sequence[Comparison]) -> Iterator[str]:
    classes = {comparison.eco_class for comparison in comparisons}
    for name, definition in _CLASS_DEFINITIONS.items():
        if name in classes:
            yield f"{name or 'undefined'}: {definition}"
    if any(comparison.price is not None for comparison in comparisons):
        yield (
            "trade-off ratio: robustness lost / cost saved. Where both fell, it replaces RCTI "
            "in the class thresholds"
        )
    if any(comparison.in_doubt for comparison in comparisons):
        yield UNCERTAIN_NOTE


def _define_intervals(comparisons: Sequence[Comparison], shows_intervals: bool) -> Iterator[str]:
    if shows_intervals and any(
        comparison.carbon_interval or comparison.robustness_interval for comparison in comparisons
    ):
        yield "[low, high]: 95% confidence interval"
    if any(comparison.machine_drift for comparison in comparisons):
        yield "drift: how much the machine's efficiency may change between two measurements"
    if any(comparison.carbon_interval is None and comparison.joules for comparison in comparisons):
        yield "A test that was measured for one round has no interval for its energy or RCTI."
    if any(
        side.training_joules and not (side.training_given or side.training_interval)
        for comparison in comparisons
        if not comparison.training_change_interval
        for side in comparison.profiles
    ):
        yield "The intervals exclude the noise of a training that was measured only once."
