"""Parsing of the numbers that users pass to the plugin, the command or a function.

Each function takes the option's name for its error message, and raises InputError.
"""

import math
import re
from dataclasses import dataclass

from .errors import InputError

_MAX_VOLUME = 1e18
_MAX_DRIFT = 1e4
_MAX_PUE = 10
_MAX_GRAMS = 1e12


@dataclass(frozen=True)
class Tolerance:
    """A fraction of the reference's value if `relative`, and otherwise an absolute amount."""

    amount: float
    relative: bool

    def compute_allowance(self, reference_value: float) -> float:
        """Return the absolute change from `reference_value` that is allowed."""
        return self.amount * (reference_value if self.relative else 1)


def to_builtin(value: object) -> object:
    """Convert a NumPy or torch value to built-in types, without importing either library."""
    return value.tolist() if hasattr(value, "tolist") else value


def parse_number(option: str, text: str, example: str) -> float:
    """Parse a finite number >= 0. The error message shows `example` as a valid value."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{option} takes a finite number >= 0, such as {example}, not {text!r}")
    return value


def parse_tolerance(option: str, text: str) -> Tolerance:
    """Parse a percentage such as "5%", or a number below 1 such as "0.05"."""
    digits, percent_sign, suffix = text.strip().partition("%")
    amount = parse_number(option, text if suffix else digits, "5% or 0.05")
    if percent_sign:
        return Tolerance(amount / 100, relative=True)
    if amount >= 1:
        raise InputError(f"{option}={text} is ambiguous: for a percentage, write {amount:g}%")
    return Tolerance(amount, relative=False)


def parse_drift(option: str, text: str) -> float:
    """Parse a drift, written like a tolerance, into a fraction."""
    drift = parse_tolerance(option, text).amount
    if drift > _MAX_DRIFT:
        raise InputError(f"{option} takes at most {_MAX_DRIFT:.0%}, such as 50%, not {text!r}")
    return drift


def parse_floor(option: str, text: str) -> float:
    """Parse a floor, written like a tolerance, into a fraction below 1."""
    floor = parse_tolerance(option, text).amount
    if floor >= 1:
        raise InputError(f"{option} takes a fraction below 1, such as 0.1, not {text!r}")
    return floor


def parse_pue(option: str, text: str) -> float:
    """Parse a power usage effectiveness: a data centre's energy over that of its computers."""
    pue = parse_number(option, text, "1.2")
    if not 1 <= pue <= _MAX_PUE:
        raise InputError(f"{option} takes a factor from 1 to {_MAX_PUE}, such as 1.2, not {text!r}")
    return pue


def parse_grams(option: str, text: str) -> float:
    """Parse grams per hour or per kWh."""
    grams = parse_number(option, text, "56")
    if grams > _MAX_GRAMS:
        raise InputError(f"{option} takes at most {_MAX_GRAMS:g} grams, not {text!r}")
    return grams


def parse_volume(option: str, text: str) -> float:
    """Parse an item count, which may have commas or spaces as thousands separators."""
    has_separators = re.fullmatch(r"\d{1,3}([, ]\d{3})+", text.strip())
    volume = parse_number(option, re.sub("[, ]", "", text) if has_separators else text, "1e6")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text.strip()):
        raise InputError(f"{option}={text} is ambiguous: write it without a separator")
    if not 1 <= volume <= _MAX_VOLUME:
        raise InputError(f"{option} is a number of items from 1 to {_MAX_VOLUME:g}, not {text!r}")
    return volume
