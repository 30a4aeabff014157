"""Find the scores or parametrizations that differ in exactly one number."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ...models import Parameter
from ..names import NUMBER_PATTERN

type _Axis = tuple[str, int]  # a field name, and the index of a number in its text


@dataclass(frozen=True)
class Series[T]:
    """Items that differ only in one number."""

    field: str  # the field that varies
    members: list[tuple[float, T]]  # sorted by the number


def find_series[T](items: Iterable[tuple[Hashable, Mapping[str, Parameter], T]]) -> list[Series[T]]:
    """Group `(group key, fields, item)` tuples into series.

    If the fields contain several numbers, the one with the most distinct values is the axis.
    """
    groups = defaultdict(list)
    for group_key, fields, item in items:
        texts, numbers = _extract_numbers(fields)
        groups[group_key, texts, tuple(numbers)].append((numbers, item))
    series = []
    for (_, _, axes), members in groups.items():
        if not axes:
            continue
        axis = max(axes, key=lambda axis: len({numbers[axis] for numbers, _ in members}))
        sweeps: dict[Hashable, dict[float, T]] = defaultdict(dict)
        for numbers, item in members:
            fixed_values = tuple(value for key, value in numbers.items() if key != axis)
            sweeps[fixed_values].setdefault(numbers[axis], item)
        series += [
            Series(axis[0], sorted(sweep.items())) for sweep in sweeps.values() if len(sweep) > 1
        ]
    return series


def _extract_numbers(fields: Mapping[str, Parameter]) -> tuple[tuple[str, ...], dict[_Axis, float]]:
    texts, numbers = [], {}
    for name, value in fields.items():
        if "seed" in name:  # Seeds have no meaningful order.
            texts.append(str(value))
            continue
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
            numbers[name, 0] = float(value)
            continue
        parts = NUMBER_PATTERN.split(str(value))
        texts += parts[::2]
        for index in range(1, len(parts), 2):
            # The digits of l2 and resnet18 are part of a name.
            is_in_name = parts[index].isdigit() and parts[index - 1][-1:].isalpha()
            if is_in_name or math.isinf(float(parts[index])):
                texts.append(parts[index])
            else:
                numbers[name, index] = float(parts[index])
    return tuple(texts), numbers
