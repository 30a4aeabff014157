"""The constraints of `--rcti-require`: their syntax, and which candidates meet them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ..errors import InputError
from ..formatting import format_name_list
from ..models import Requirement
from .candidates import Candidate, CandidateGroup, list_score_names
from .index import exceeds

_MAX_LISTED_NAMES = 50
# A score's name may itself contain an operator, so the last one counts.
_SYNTAX = re.compile(r"(.+)(>=|<=|≥|≤)([^<>=%,]+)(%?)", re.DOTALL)
_DECIMAL = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


def parse_requirement(option: str, text: str, names: Sequence[str] = ()) -> Requirement:
    """Parse a constraint such as "pgd-0.3>=0.85" or "accuracy >= 97%".

    Args:
        option: The option's name, for the error message.
        text: The constraint.
        names: The valid score names for the error message, if they are known yet.

    Raises:
        InputError: `text` is malformed.
    """
    if match := _SYNTAX.fullmatch(text.strip()):
        name, operator, digits, percent_sign = map(str.strip, match.groups())
        if _DECIMAL.fullmatch(digits) and math.isfinite(value := float(digits)):
            value = round(value / 100, 12) if percent_sign else value
            return Requirement(name, ">=" if operator in (">=", "≥") else "<=", value)
    raise InputError(
        f'{option} takes NAME>=NUMBER or NAME<=NUMBER, such as "accuracy>=0.97" (quote it in a '
        f"shell), not {text!r}. {_describe_names(names)}"
    )


def resolve_requirements(
    option: str, requirements: Iterable[Requirement], groups: Sequence[CandidateGroup]
) -> tuple[Requirement, ...]:
    """Return `requirements` with each name spelled as in `groups`.

    Raises:
        InputError: No test has a score of that name, or a limit looks like a percentage.
    """
    names = list_score_names(groups)
    spellings = {_normalize_name(name): name for name in names} | {name: name for name in names}
    resolved = []
    for requirement in requirements:
        name = spellings.get(requirement.score) or spellings.get(_normalize_name(requirement.score))
        if name is None:
            raise InputError(
                f"{option}: no compared test has the score {requirement.score!r}. "
                f"{_describe_names(names)}"
            )
        scores = (candidate.get_score(name) for group in groups for candidate in group.candidates)
        if requirement.value >= 5 and all(score.value <= 1 for score in scores if score):
            raise InputError(
                f"{option}: {name} is at most 1 in every test, so {requirement.value:g} looks "
                f"like a percentage: write {requirement.value / 100:g} or {requirement.value:g}%"
            )
        resolved.append(Requirement(name, requirement.operator, requirement.value))
    return tuple(dict.fromkeys(resolved))


def find_unmet_requirements(
    candidate: Candidate, requirements: Iterable[Requirement]
) -> list[Requirement]:
    """Return the requirements whose score `candidate` lacks, or whose limit its value misses."""
    return [
        requirement
        for requirement in requirements
        if (score := candidate.get_score(requirement.score)) is None
        or not is_satisfied(requirement, score.value)
    ]


def is_satisfied(requirement: Requirement, value: float) -> bool:
    """Return True if `value` meets `requirement`, allowing for a rounding error."""
    if requirement.operator == ">=":
        return not exceeds(requirement.value, value)
    return not exceeds(value, requirement.value)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip()


def _describe_names(names: Sequence[str]) -> str:
    if not names:
        return (
            "The valid names are accuracy and the keys of rcti.robustness, "
            "or robustness for an unnamed score"
        )
    return f"The valid names are: {format_name_list(names, _MAX_LISTED_NAMES)}"
