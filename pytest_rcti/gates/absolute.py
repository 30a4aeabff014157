"""Comparing one test's absolute energy, scores and accuracy with the reference."""

from collections.abc import Iterator

from ..comparison.index import DEFAULT_FLOOR, exceeds
from ..comparison.scores import mixes_percent_and_fraction
from ..formatting import format_energy, format_number, format_score_name
from ..models import FailedValue, Measurement, Score, SideSummary
from ..parsing import Tolerance
from .failures import ValueFailure

# Above the lasting changes in one machine's speed, which reach a factor of about 2.
MAX_ABSOLUTE_ENERGY_RATIO = 2.5
# An attack that runs only on the correctly classified examples has a few more or fewer.
_MIN_EXAMPLE_FRACTION = 0.95

type Side = Measurement | SideSummary


def check_cost_parts(current: Side, reference: Side) -> Iterator[str]:
    """Yield a failure for each part of the cost that was added or removed, and so has no gate."""
    for part, current_value, reference_value in (
        ("a metered call", current.serving_joules, reference.serving_joules),
        ("rcti.items", current.items, reference.items),
        ("rcti.training", current.training_joules, reference.training_joules),
    ):
        if current_value is None and reference_value is not None:
            yield f"{part} is in the reference, but not in this run"
        elif current_value is not None and reference_value is None:
            yield f"{part} is in this run, but not in the reference"
    if current.training_given and not reference.training_given and reference.training_joules:
        yield "rcti.training was measured in the reference, but is a number in this run"


def check_absolute_energy(
    current: Side, reference: Side, max_ratio: float
) -> Iterator[ValueFailure]:
    """Yield a failure for each part whose energy is at least `max_ratio` times the reference's.

    Both sides must come from the same kind of hardware.
    """
    serving_label = "energy per item" if current.items else "energy per call"
    for value, label, joules, reference_joules in (
        (FailedValue("serving"), serving_label, current.serving_joules, reference.serving_joules),
        (
            FailedValue("training"),
            "training energy",
            current.training_joules,
            reference.training_joules,
        ),
    ):
        if joules and reference_joules and not exceeds(max_ratio * reference_joules, joules):
            message = (
                f"{label} rose {format_number(joules / reference_joules)} times, from "
                f"{format_energy(reference_joules)} to {format_energy(joules)}, on the same kind "
                f"of hardware (limit {format_number(max_ratio)} times)"
            )
            yield ValueFailure(message, value)


def check_score(
    current: Score | None, reference: Score | None, tolerance: Tolerance, is_baseline: bool = False
) -> Iterator[str]:
    """Yield a failure if a score regressed beyond `tolerance`, or is no longer comparable."""
    if reference is None:
        return
    name = format_score_name(reference.name)
    if current is None:
        yield format_removed_score(reference.name)
    elif current.lower_is_better != reference.lower_is_better:
        yield f"{name} is lower_is_better in only one of this run and the reference"
    elif _has_changed_unit(current, reference):
        yield (
            f"{name} is {current.value:g} and the reference has {reference.value:g}, which looks "
            "like a percentage against a fraction: use the reference's unit"
        )
    elif (current.examples or 0) < _MIN_EXAMPLE_FRACTION * (reference.examples or 0):
        observed = f"has {current.examples} examples" if current.examples else "is a single number"
        yield (
            f"{name} {observed}, but the reference has {reference.examples} examples: "
            "evaluate on the same examples"
        )
    else:
        # An undefended model's score near 0 would otherwise fail on a single example.
        scale = max(reference.value, DEFAULT_FLOOR) if is_baseline else reference.value
        sign = -1 if reference.lower_is_better else 1
        limit = reference.value - sign * tolerance.compute_allowance(scale)
        if exceeds(sign * limit, sign * current.value):
            yield (
                f"{name} regressed to {current.value:.4g} "
                f"(reference {reference.value:.4g}, limit {limit:.4g})"
            )


def format_removed_score(name: str | None) -> str:
    """Return the failure for a score that only the reference has."""
    return f"{format_score_name(name)} is in the reference, and is no longer set"


def _has_changed_unit(current: Score, reference: Score) -> bool:
    larger = max(current, reference, key=lambda score: score.value)
    return larger.examples is None and mixes_percent_and_fraction(current.value, reference.value)
