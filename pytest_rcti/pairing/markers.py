"""Parse and validate the arguments of the `rcti` marker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from numbers import Real

from ..errors import InputError
from ..models import Limits

_KEYWORDS = (
    "baseline",
    "params",
    "repeat_over",
    "interleave",
    *(field.name for field in fields(Limits)),
)
_PAIR_ONLY_KEYWORDS = ("params", "repeat_over", "fail_above", "max_accuracy_drop")


class InterleaveMode(Enum):
    """How a test's target is sampled against the other target of its pair.

    Each member's value is the marker's `interleave` argument.
    """

    SNAPSHOT = True
    IN_PROCESS = "in-process"
    SEQUENTIAL = False


@dataclass(frozen=True)
class Marker:
    """The validated arguments of a test's `rcti` markers."""

    baseline: str | None
    params: Mapping[str, object]
    limits: Limits
    repeat_over: str | None = None
    interleave: InterleaveMode = InterleaveMode.SNAPSHOT


def parse_marker(args: Sequence[object], kwargs: Mapping[str, object]) -> Marker:
    """Validate the positional and keyword arguments of an `rcti` marker.

    Raises:
        InputError: If an argument is unknown, has an invalid value or needs a missing `baseline`.
    """
    if args:
        raise InputError(f"the rcti marker takes keywords only, as in rcti(baseline={args[0]!r})")
    if unknown := [name for name in kwargs if name not in _KEYWORDS]:
        raise InputError(
            f"the rcti marker has no keyword {unknown[0]!r}; it takes {', '.join(_KEYWORDS)}"
        )
    baseline, params = kwargs.get("baseline"), kwargs.get("params")
    repeat_over, limits = kwargs.get("repeat_over"), _parse_limits(kwargs)
    if not isinstance(baseline, str | None):
        raise InputError(f"baseline must be a test function's name in quotes, not {baseline!r}")
    if not isinstance(params, Mapping | None):
        raise InputError(f"params must map the baseline's parameters to values, not {params!r}")
    if not isinstance(repeat_over, str | None):
        raise InputError(f"repeat_over must be one parameter's name in quotes, not {repeat_over!r}")
    mode = _parse_interleave_mode(kwargs.get("interleave", True), has_baseline=baseline is not None)
    has_pair_keyword = any(kwargs.get(name) not in (None, {}) for name in _PAIR_ONLY_KEYWORDS)
    has_no_effect = limits == Limits() and mode is InterleaveMode.SNAPSHOT
    if baseline is None and (has_pair_keyword or has_no_effect):
        raise InputError('the rcti marker needs a baseline, as in rcti(baseline="test_standard")')
    return Marker(baseline, params or {}, limits, repeat_over, mode)


def _parse_interleave_mode(value: object, has_baseline: bool) -> InterleaveMode:
    # The type check rejects 0 and 1, which equal False and True.
    if not isinstance(value, bool | str) or value not in InterleaveMode:
        raise InputError(f'interleave must be True, False or "in-process", not {value!r}')
    mode = InterleaveMode(value)
    if mode is InterleaveMode.IN_PROCESS and not has_baseline:
        raise InputError(
            'interleave="in-process" needs a baseline: set it on the robust test, as in '
            'rcti(baseline="test_standard", interleave="in-process")'
        )
    return mode


def _parse_limits(kwargs: Mapping[str, object]) -> Limits:
    def parse_limit(name: str) -> float | None:
        return None if kwargs.get(name) is None else _parse_number(name, kwargs[name])

    min_scores = kwargs.get("min_robustness")
    if min_scores == {}:
        raise InputError("min_robustness is an empty mapping: map a score's name to its minimum")
    max_drop = parse_limit("max_accuracy_drop")
    if max_drop is not None and max_drop >= 1:
        raise InputError(
            f"max_accuracy_drop is a fraction: for {max_drop:g} points, write {max_drop / 100:g}"
        )
    return Limits(
        parse_limit("fail_above"),
        {
            str(name): _parse_number(f"min_robustness[{name!r}]", min_score)
            for name, min_score in min_scores.items()
        }
        if isinstance(min_scores, Mapping)
        else parse_limit("min_robustness"),
        parse_limit("max_joules"),
        max_drop,
    )


def _parse_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number >= 0, not {value!r}")
    return float(value)
