"""Reading the scores that a test sets, and rejecting those that are probably mistakes."""

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, SupportsFloat

from ..direction import LowerIsBetter
from ..errors import InputError
from ..models import Score
from ..parsing import to_builtin
from .statistics import MAX_FINITE_VALUE, are_binary, estimate_outcome_mean

_ROBUSTNESS_HINT = (
    "After the call, set `rcti.robustness` (or `benchmark.extra_info['robustness']`) to a finite "
    "number >= 0, a sequence of per-example outcomes, or a mapping from names to either."
)
_ACCURACY_HINT = "Set `rcti.accuracy` to a fraction from 0 to 1, or to `predictions == labels`."
_MAX_SCORE_COUNT = 1000
_MAX_NUMBERED_SCORE_COUNT = 20
_MAX_METRIC_TUPLE_LENGTH = 5


@dataclass(frozen=True)
class Robustness:
    """A score and its per-example outcomes, which a comparison needs and no file stores."""

    score: Score
    outcomes: Sequence[float] = ()

    @property
    def is_binary(self) -> bool:
        """Whether it has outcomes, and each is 0 or 1."""
        return bool(self.outcomes) and are_binary(self.outcomes)

    @property
    def is_fraction(self) -> bool:
        """Whether the score lies on a scale from 0 to 1."""
        return self.is_binary if self.outcomes else self.score.value <= 1


def read_robustness(value: object) -> dict[str | None, Robustness]:
    """Convert the value of `rcti.robustness` into scores by name. An unnamed score has None.

    Raises:
        InputError: `value` is not a number, a sequence of outcomes, or a mapping of those.
    """
    if value is None:
        raise InputError(f"this test set no robustness. {_ROBUSTNESS_HINT}")
    value, all_lower_is_better = _unwrap_direction(value)
    named_values = _get_named_scores(value)
    if len(named_values) > _MAX_SCORE_COUNT:
        raise InputError(
            f"robustness has over {_MAX_SCORE_COUNT} names: give per-example outcomes as a sequence"
        )
    scores = {}
    for name, wrapped_value in named_values:
        raw_value, lower_is_better = _unwrap_direction(wrapped_value)
        subject = "robustness" if name is None else f"robustness {name!r}"
        robustness = _read_score(raw_value, subject, _ROBUSTNESS_HINT)
        score = replace(
            robustness.score, name=name, lower_is_better=lower_is_better or all_lower_is_better
        )
        scores[name] = Robustness(score, robustness.outcomes)
    if len(scores) < max(len(named_values), 1):
        raise InputError(f"robustness is an empty mapping, or repeats a name. {_ROBUSTNESS_HINT}")
    return scores


def read_accuracy(value: object) -> Robustness:
    """Convert the value of `rcti.accuracy` into a score.

    Raises:
        InputError: `value` is not a fraction or a sequence of outcomes from 0 to 1.
    """
    accuracy = _read_score(value, "accuracy", _ACCURACY_HINT)
    if (largest := max(accuracy.outcomes, default=accuracy.score.value)) > 1:
        raise InputError(
            f"accuracy holds {largest:g}, which looks like a percentage. {_ACCURACY_HINT}"
        )
    return Robustness(replace(accuracy.score, name="accuracy"), accuracy.outcomes)


def mixes_percent_and_fraction(first: float, second: float) -> bool:
    """Return True if two values of one score probably differ in unit by a factor of 100."""
    small, large = sorted((first, second))
    return 0 < small <= 1 and 5 <= large <= 100 and large >= 10 * small


def _unwrap_direction(value: object) -> tuple[object, bool]:
    return (value.score, True) if isinstance(value, LowerIsBetter) else (value, False)


def _get_named_scores(value: Any) -> list[tuple[str | None, object]]:
    if isinstance(value, Mapping) or (hasattr(value, "to_dict") and _has_score_labels(value)):
        return [(str(name), score) for name, score in value.items()]
    return [(None, value)]


def _has_score_labels(table: Any) -> bool:
    """Return True if a pandas object's labels name scores, and not examples."""
    if hasattr(table, "columns"):
        return True
    if not hasattr(table, "index") or table.dtype.kind == "b":
        return False
    if not all(isinstance(label, Integral) for label in table.index):
        return True
    # Attack strengths such as 2, 4 and 8 name scores. Row numbers do not.
    is_short = len(table) <= _MAX_NUMBERED_SCORE_COUNT and table.dtype.kind == "f"
    return is_short and list(table.index) != list(range(len(table)))


def _read_score(raw_value: object, subject: str, hint: str) -> Robustness:
    value = to_builtin(raw_value)
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        return Robustness(Score(None, _read_number(value, f"{subject} is", hint)))
    outcomes = [_read_number(outcome, f"{subject} holds", hint) for outcome in value]
    if not outcomes:
        raise InputError(f"{subject} is an empty sequence. {hint}")
    if len(outcomes) == 1:
        return Robustness(Score(None, outcomes[0], examples=1))
    if not are_binary(outcomes):
        _check_outcomes(raw_value, value, subject)
    mean = estimate_outcome_mean(outcomes)
    return Robustness(Score(None, mean.value, mean.to_interval(), len(outcomes)), outcomes)


def _check_outcomes(raw_value: object, values: Sequence[object], subject: str) -> None:
    preview = reprlib.repr(values)
    if all(isinstance(to_builtin(outcome), int) for outcome in values):
        raise InputError(
            f"{subject} is {preview}, which looks like class labels: give `predictions == labels`. "
            "If these whole numbers are per-example scores, give them as floats"
        )
    # Keras' evaluate() returns its loss and metric as a list.
    max_length = _MAX_METRIC_TUPLE_LENGTH if isinstance(raw_value, tuple) else 2
    if isinstance(raw_value, list | tuple) and len(values) <= max_length:
        raise InputError(
            f"{subject} is {preview}, which looks like a (loss, accuracy) tuple, whose mean has no "
            "meaning: give the one score, a mapping of names to scores, or outcomes as an array"
        )


def _read_number(value: object, subject: str, hint: str) -> float:
    value = to_builtin(value)
    if isinstance(value, float | int | Real | Decimal) and _is_in_range(value):
        return float(value) if float(value) > 1 / MAX_FINITE_VALUE else 0.0
    raise InputError(f"{subject} {reprlib.repr(value)}. {hint}")


def _is_in_range(value: SupportsFloat) -> bool:
    with suppress(OverflowError):
        return 0 <= float(value) <= MAX_FINITE_VALUE
    return False
