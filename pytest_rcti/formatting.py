"""Formatting of numbers, names and messages. A value of None is formatted as MISSING."""

from collections.abc import Sequence

from .models import Interval, Measurement, Run

JOULES_PER_KWH = 3.6e6
MISSING = "-"
ACCEPT_PREFIX = "to accept this, run: "

type _Units = tuple[tuple[float, str], ...]  # (size in the base unit, symbol), ascending
_ENERGY_UNITS = (
    (1e-9, "nJ"),
    (1e-6, "µJ"),
    (1e-3, "mJ"),
    (1, "J"),
    (1e3, "kJ"),
    (JOULES_PER_KWH, "kWh"),
)
_MASS_UNITS = ((1e-12, "pg"), (1e-9, "ng"), (1e-6, "µg"), (1e-3, "mg"), (1, "g"), (1e3, "kg"))


def compute_co2_grams(joules: float, grams_per_kwh: float) -> float:
    """Return the emissions of `joules` on a grid with this carbon intensity."""
    return joules / JOULES_PER_KWH * grams_per_kwh


def format_number(value: float | None) -> str:
    """Return three significant digits, with an exponent only for an extreme magnitude."""
    if value is None:
        return MISSING
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def format_energy(joules: float | None) -> str:
    """Return an energy in the unit that fits it, such as "1.23 mJ"."""
    return _format_with_unit(joules, _ENERGY_UNITS)


def format_mass(grams: float | None) -> str:
    """Return a mass in the unit that fits it, such as "4.2 µg"."""
    return _format_with_unit(grams, _MASS_UNITS)


def format_energy_column(column: Sequence[float | None]) -> list[str]:
    """Format a column of joules in one common unit."""
    return _format_column(column, _ENERGY_UNITS)


def format_mass_column(column: Sequence[float | None]) -> list[str]:
    """Format a column of grams in one common unit."""
    return _format_column(column, _MASS_UNITS)


def format_count(value: float) -> str:
    """Return a count with thousands separators, such as "41,200"."""
    return f"{value:,.0f}" if 1 <= value < 1e15 else format_number(value)


def format_point_difference(value: float, baseline: float) -> str:
    """Return `value` − `baseline` in percentage points, or MISSING unless both are fractions."""
    if max(value, baseline) > 1:
        return MISSING
    return f"{round((value - baseline) * 100, 1) + 0.0:+.1f}"


def format_percent(change: float | None) -> str:
    """Return a relative change as a signed percentage, such as "+12.5%"."""
    if change is None:
        return MISSING
    magnitude = abs(change) * 100
    if magnitude < 99.95:
        return f"{change:+.1%}"
    return f"{'+' if change > 0 else '-'}{format_number(magnitude)}%"


def format_interval(interval: Interval | None, scale: float = 1) -> str:
    """Return `interval` times `scale` in brackets, or "" for None."""
    if interval is None:
        return ""
    bounds = ("inf" if bound is None else _format_bound(bound * scale) for bound in interval)
    return f"[{', '.join(bounds)}]"


def format_name_list(names: Sequence[str], max_count: int = 2) -> str:
    """Join the first `max_count` names, and append the number of omitted ones."""
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def format_score_name(name: str | None) -> str:
    """Return a score's name, or "robustness" for the unnamed score."""
    return name or "robustness"


def format_accept_hint(command: str) -> str:
    """Return the message that offers `command` as the way to accept a failure."""
    return ACCEPT_PREFIX + command


def format_failures(record: Measurement | Run) -> tuple[str, ...]:
    """Return the failure messages of `record`, followed by the hint with its accept command."""
    if record.accept_command is None:
        return record.failures
    return *record.failures, format_accept_hint(record.accept_command)


def escape_control_characters(text: str) -> str:
    """Replace each unprintable character of `text` with its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _format_bound(value: float) -> str:
    return format_number(round(value) if abs(value) >= 10 else float(f"{round(value, 3):.2g}"))


def _format_with_unit(value: float | None, units: _Units) -> str:
    if value is None:
        return MISSING
    unit_size, symbol = _select_unit(abs(value or 1), units)
    return f"{format_number(value / unit_size)} {symbol}"


def _format_column(column: Sequence[float | None], units: _Units) -> list[str]:
    magnitudes = [abs(value) for value in column if value] or [1]
    # The smallest value sets the unit, unless the largest would then exceed five digits.
    unit_size, symbol = _select_unit(max(min(magnitudes), max(magnitudes) / 100), units)
    return [
        MISSING if value is None else f"{format_number(value / unit_size)} {symbol}"
        for value in column
    ]


def _select_unit(value: float, units: _Units) -> tuple[float, str]:
    for unit in reversed(units):
        if value >= 0.9995 * unit[0]:
            return unit
    return units[0]
