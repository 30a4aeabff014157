"""The format-independent table model, and the cells and notes that several tables share."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from ..formatting import (
    escape_control_characters,
    format_energy,
    format_energy_column,
    format_interval,
    format_number,
    format_percent,
    format_score_name,
)
from ..models import Comparison, Interval, Measurement, SideSummary


class Mark(StrEnum):
    """The symbols that link a cell to a note."""

    DOMINATED = "*"
    SEQUENTIAL = "~"
    FLOOR_APPLIED = "^"
    USER_SUPPLIED = "#"
    RESCALED = "&"
    UNCERTAIN = "?"
    ACCURACY_LOSS = "!"


class Role(StrEnum):
    """What a column holds, which decides its alignment and escaping."""

    NAME = "name"  # The cells are user-supplied text.
    SCORE = "score"  # The title is user-supplied text.
    VALUE = "value"
    OPTIONAL = "optional"  # A value that a narrow layout omits.
    CLASS = "class"


USER_SUPPLIED_NOTE = f"{Mark.USER_SUPPLIED} user-supplied training energy, not measured"
UNCERTAIN_NOTE = f"{Mark.UNCERTAIN} uncertain class: the interval also covers another class"
ACCURACY_LOSS_NOTE = (
    f"{Mark.ACCURACY_LOSS} loses more than half of the baseline's accuracy, so it is never "
    "recommended"
)


class Cell(NamedTuple):
    """A formatted value, with its interval, its marks and whether it failed a gate."""

    text: str
    interval: str = ""
    marks: str = ""
    failed: bool = False

    def __str__(self) -> str:
        parts = self.text + self.marks, self.interval, "FAILED" if self.failed else ""
        return " ".join(filter(None, parts))


EMPTY_CELL = Cell("")


class Column(NamedTuple):
    """A title and one cell for each row."""

    title: str
    cells: Sequence[Cell]
    role: Role = Role.VALUE
    is_redundant: bool = False  # Another column implies it, so it is omitted to avoid a split.

    @property
    def alignment(self) -> str:
        """The column's alignment, as tabulate spells it."""
        return "left" if self.role in (Role.NAME, Role.CLASS) else "right"


class Table(NamedTuple):
    """Columns of equal length, with the lines of text above and below them."""

    title: str
    columns: Sequence[Column]
    preamble: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        """The cells, row by row."""
        return list(zip(*(column.cells for column in self.columns), strict=True))


def make_column(title: str, texts: Iterable[str], role: Role = Role.VALUE) -> Column:
    """Return a column whose cells have no interval or marks."""
    return Column(title, [Cell(text) for text in texts], role)


def transpose_rows(
    headers: Sequence[tuple[str, Role]], rows: Sequence[Sequence[Cell]]
) -> list[Column]:
    """Return one column for each title and role in `headers`, with its cells from `rows`."""
    return [
        Column(title, [row[index] for row in rows], role)
        for index, (title, role) in enumerate(headers)
    ]


def split_into_blocks[T](
    columns: Iterable[T], get_width: Callable[[T], int], available_width: int
) -> list[list[T]]:
    """Split `columns`, in order, into blocks that each fit in `available_width`."""
    blocks: list[list[T]] = []
    remaining_width = 0
    for column in columns:
        if (width := get_width(column)) > remaining_width:
            blocks.append([])
            remaining_width = available_width
        blocks[-1].append(column)
        remaining_width -= width
    return blocks


def format_score_title(name: str | None) -> str:
    """Return a score's printable name."""
    return escape_control_characters(format_score_name(name))


def get_serving_unit(side: SideSummary) -> str:
    """Return what `side.serving_joules` is per: "item" or "call"."""
    return "item" if side.items else "call"


def make_change_cell(change: float | None, interval: Interval | None, failed: bool = False) -> Cell:
    """Return a relative change and its interval, in percent."""
    return Cell(format_percent(change), format_interval(interval, 100), failed=failed)


def make_rcti_cell(comparison: Comparison) -> Cell:
    """Return the RCTI, which is "inf" if only the cost changed."""
    is_infinite = comparison.robustness_change == 0 and comparison.carbon_change
    return Cell(
        "inf" if is_infinite else format_number(comparison.rcti),
        format_interval(comparison.rcti_interval),
        Mark.FLOOR_APPLIED if comparison.floor else "",
    )


def format_class(comparison: Comparison) -> str:
    """Return the eco-class, or a label for its absence."""
    return comparison.eco_class or ("undefined" if comparison.compared else "not compared")


def make_class_cell(comparison: Comparison) -> Cell:
    """Return the eco-class, marked if it is uncertain or follows from a loss of accuracy."""
    marks = Mark.ACCURACY_LOSS * comparison.excessive_accuracy_loss
    return Cell(format_class(comparison), marks=marks + Mark.UNCERTAIN * comparison.in_doubt)


def format_skip_reason(comparison: Comparison) -> str:
    """Return why `comparison` has no values."""
    reason = escape_control_characters(comparison.reason or "no reason was recorded")
    return f"not compared: {reason}"


def format_sequential_reason(reason: str) -> str:
    """Return why a pair was not interleaved."""
    return f"measured sequentially: {escape_control_characters(reason)}"


def format_drift(drift: float) -> str:
    """Return a drift as an unsigned percentage."""
    return f"{format_number(drift * 100)}%"


def format_training_energy(side: SideSummary | Measurement) -> str:
    """Return the training energy, labelled if it was not measured."""
    return format_energy(side.training_joules) + (" (user-supplied)" if side.training_given else "")


def make_training_columns(sides: Sequence[SideSummary | Measurement | None]) -> list[Column]:
    """Return the "training" column, or no column if none of `sides` has a training."""
    energies = [side.training_joules if side else None for side in sides]
    cells = [
        Cell(text, marks=Mark.USER_SUPPLIED if side and side.training_given else "")
        for text, side in zip(format_energy_column(energies), sides, strict=True)
    ]
    return [Column("training", cells)] if any(joules is not None for joules in energies) else []


def make_per_item_columns(sides: Sequence[SideSummary | Measurement | None]) -> list[Column]:
    """Return the "per item" column, or no column if none of `sides` counts items."""
    energies = [side.serving_joules if side and side.items else None for side in sides]
    return [make_column("per item", format_energy_column(energies))] if any(energies) else []


def format_floor_notes(comparisons: Iterable[Comparison]) -> list[str]:
    """Return one note for each floor that `comparisons` used."""
    floors = (format_number(comparison.floor) for comparison in comparisons if comparison.floor)
    return [
        f"{Mark.FLOOR_APPLIED} the baseline's score is below --rcti-floor={floor}, "
        f"so the change in robustness is relative to {floor}"
        for floor in dict.fromkeys(floors)
    ]
