"""Counting the items in a target's results, for `rcti.items`."""

import reprlib
from collections.abc import Callable, Sequence
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from ..errors import InputError
from ..parsing import to_builtin

MAX_ITEMS = 1e15
# A call this long hides the cost of the wrapper that reads its result's length.
_MIN_OBSERVED_CALL_SECONDS = 2e-5
# `len` of any other type could run the user's code, such as a lazy query.
_SEQUENCE_TYPES = (list, tuple, str, bytes)
_ARRAY_TYPES = {("numpy", "ndarray"), ("torch", "Tensor")}
_MIN_ADJUSTED_FRACTION = 0.01


class ItemCountError(InputError):
    """The callable in `rcti.items` raised an exception, or returned something else than a count."""


class ResultLengths(NamedTuple):
    """The lengths of the results that were seen while `rcti.items` was unset."""

    last: int
    minimum: int
    maximum: int


class ItemCounter:
    """Applies the callable in `rcti.items` to each result.

    `len` takes constant time, so it runs at once. Any other callable runs in `count_pending`, after
    the round's last reading, and the round's results are kept until then.
    """

    def __init__(self, count: Callable[[Any], object]) -> None:
        self._count = count
        self._pending: list[Any] = []

    def add_result(self, result: object) -> None:
        self._pending.append(self._count_items(result) if self._count is len else result)

    def discard_pending(self) -> None:
        self._pending.clear()

    def count_pending(self) -> float:
        """Return the items since the last call of this method. Raise ItemCountError if invalid."""
        pending, self._pending = self._pending, []
        return float(sum(pending if self._count is len else map(self._count_items, pending)))

    def _count_items(self, result: object) -> float:
        try:
            value = self._count(result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Including pytest.skip, which would hide the test.
            raise ItemCountError(
                f"rcti.items raised {type(error).__name__} ({error}) for a result of type "
                f"{type(result).__name__}: give a callable that returns a result's item count"
            ) from error
        count = value if type(value) is int else to_builtin(value)
        if not is_item_count(count):
            raise ItemCountError(
                f"rcti.items returned {reprlib.repr(value)}, and must return a number >= 0"
            )
        return count  # type: ignore[return-value]


class LengthObserver:
    """Notes the lengths of results, to detect a fixed `rcti.items` that holds for one call only."""

    def __init__(self) -> None:
        self._lengths: set[int] = set()
        self._last_length: int | None = None

    def add_result(self, result: Any) -> None:
        result_type = type(result)
        has_length = result_type in _SEQUENCE_TYPES or (
            (result_type.__module__, result_type.__name__) in _ARRAY_TYPES and result.ndim
        )
        self._last_length = None
        if has_length:
            self._last_length = len(result)
            self._lengths.add(self._last_length)

    def is_worthwhile(self, call_seconds: float | None) -> bool:
        """Return whether to wrap a round. `call_seconds` is None for a round that is not kept."""
        is_negligible = call_seconds is None or call_seconds >= _MIN_OBSERVED_CALL_SECONDS
        return is_negligible and self._last_length is not None

    def get_lengths(self) -> ResultLengths | None:
        if self._last_length is None:
            return None
        return ResultLengths(self._last_length, min(self._lengths), max(self._lengths))


def wrap_target(
    target: Callable[..., object], add_result: Callable[[object], None]
) -> Callable[..., None]:
    """Return a function that calls `target` and passes its result to `add_result`."""
    return lambda *args, **kwargs: add_result(target(*args, **kwargs))


def is_item_count(value: object) -> bool:
    """Return True for a number from 0 to MAX_ITEMS."""
    is_number = isinstance(value, int | float | Real) and not isinstance(value, bool)
    return is_number and 0 <= value <= MAX_ITEMS  # type: ignore[operator]


def adjust_to_item_count(
    joules: Sequence[float], items: Sequence[float], reference_items: float
) -> list[float]:
    """Convert each energy per call to that of a call with `reference_items` items.

    This is the delta method for a ratio of sums: the mean of the result is total energy over total
    items, times `reference_items`, and its spread excludes what the item counts explain.

    Args:
        joules: The energy per call of each window.
        items: The items per call of each window. Their sum must be above 0.
        reference_items: The item count to convert to.
    """
    mean_joules, mean_items = fmean(joules), fmean(items)
    adjusted = [
        # The ratio of two targets is estimated on a logarithmic scale, which needs positive values.
        max(value + mean_joules * (1 - count / mean_items), _MIN_ADJUSTED_FRACTION * mean_joules)
        for value, count in zip(joules, items, strict=True)
    ]
    scale = reference_items / mean_items * (mean_joules and mean_joules / fmean(adjusted))
    return [value * scale for value in adjusted]
