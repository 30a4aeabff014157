"""The conditions under which a pair, or one of its scores, cannot be compared."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..formatting import format_score_name
from ..models import Measurement
from .results import FinishedPair, FinishedTest
from .scores import mixes_percent_and_fraction

# Conditions that must hold for both tests of a pair or for neither: (description, predicate, hint).
_SYMMETRIC_CONDITIONS: tuple[tuple[str, Callable[[Measurement], bool], str], ...] = (
    (
        "sets rcti.training",
        lambda measurement: measurement.training_joules is not None,
        " (rcti.training = 0 is allowed)",
    ),
    ("sets rcti.items", lambda measurement: measurement.items is not None, ""),
    ("sets rcti.accuracy", lambda measurement: measurement.accuracy is not None, ""),
    ("makes a metered call", lambda measurement: measurement.joules is not None, ""),
)


class Incomparability(NamedTuple):
    """The reason why a pair cannot be compared.

    Attributes:
        is_invalid: The cause is an error in a test, which fails even without a gate.
    """

    reason: str
    is_invalid: bool = False


def find_pair_error(pairs: Sequence[FinishedPair]) -> Incomparability | None:
    """Return why the costs cannot be compared, or None. `pairs` has one pair for each repeat."""
    for pair in pairs:
        robust, baseline = pair.robust.measurement, pair.baseline.measurement
        if not robust.has_cost:
            subject = "" if pair is pairs[-1] else f" of the repeat {robust.test}"
            return Incomparability(f"no measurement{subject}: {robust.reason}", robust.refused)
        if not baseline.has_cost:
            reason = f"no measurement of the baseline: {baseline.reason}"
            return Incomparability(reason, baseline.refused)
    measurements = [test.measurement for test in _list_tests(pairs)]
    for description, predicate, hint in _SYMMETRIC_CONDITIONS:
        nodeid_by_result = {
            predicate(measurement): measurement.test for measurement in measurements
        }
        if len(nodeid_by_result) > 1:
            return Incomparability(
                f"{nodeid_by_result[True]} {description} and {nodeid_by_result[False]} does not: "
                f"do so in both or in neither{hint}",
                is_invalid=True,
            )
    baselines = (pair.baseline.measurement for pair in pairs)
    if not all(baseline.joules or baseline.training_joules for baseline in baselines):
        return Incomparability(
            "the baseline costs 0 J, so no relative change exists: "
            "make a metered call, or set rcti.training above 0"
        )
    return None


def find_score_error(pairs: Sequence[FinishedPair], name: str | None) -> Incomparability | None:
    """Return why the score `name` cannot be compared, or None."""
    for pair in pairs:
        repeat_label = f"the repeat {pair.robust.measurement.test}"
        for label, test in ((repeat_label, pair.robust), ("the baseline", pair.baseline)):
            if name not in test.robustness:
                available = ", ".join(map(_quote_score_name, test.robustness))
                return Incomparability(
                    f"{label} has no score {_quote_score_name(name)}, only {available}"
                )
    label = format_score_name(name)
    scores = [test.robustness[name] for test in _list_tests(pairs)]
    if len({robustness.score.lower_is_better for robustness in scores}) > 1:
        return Incomparability(
            f"{label} is lower_is_better in only one test of the pair: "
            "use lower_is_better() in both tests or in neither",
            is_invalid=True,
        )
    smallest, *_, largest = sorted(scores, key=lambda robustness: robustness.score.value)
    low, high = smallest.score.value, largest.score.value
    if not largest.outcomes and (
        mixes_percent_and_fraction(low, high) or (smallest.is_binary and high > 1)
    ):
        return Incomparability(
            f"{label} is {high:g} in one test and {low:g} in the other, which looks like a "
            "percentage against a fraction: give both as fractions. If the score is not a "
            "fraction, give per-example outcomes, or use a unit that puts both above 1",
            is_invalid=True,
        )
    return None


def _list_tests(pairs: Sequence[FinishedPair]) -> list[FinishedTest]:
    return [test for pair in pairs for test in (pair.robust, pair.baseline)]


def _quote_score_name(name: str | None) -> str:
    return "without a name" if name is None else repr(name)
