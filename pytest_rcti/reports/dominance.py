"""Pareto dominance among vectors of estimated objectives, where higher is better."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, batched
from operator import or_

from ..comparison.statistics import Estimate

_BATCH_SIZE = 4096
_ROUNDING_ERROR = 1e-9

type Objectives = tuple[Estimate, ...]


def find_dominators(vectors: Sequence[Objectives]) -> list[int | None]:
    """Return for each vector the index of the first vector that dominates it, or None.

    A vector dominates another if its value is at least as high in every objective, and its whole
    interval is higher in one. Candidates are held as a bit mask, so one AND tests a whole batch.
    """
    dominators: dict[int, int] = {}
    for batch_index, candidates in enumerate(batched(vectors, _BATCH_SIZE)):
        no_worse, better = [-1] * len(vectors), [0] * len(vectors)
        for objective in range(len(candidates[0])):
            values, value_masks = _build_masks([vector[objective].value for vector in candidates])
            lows, low_masks = _build_masks([vector[objective].low for vector in candidates])
            for index, vector in enumerate(vectors):
                value, _, high = vector[objective]
                min_value = value - abs(value) * _ROUNDING_ERROR
                no_worse[index] &= value_masks[bisect_left(values, min_value)]
                better[index] |= low_masks[bisect_right(lows, high + abs(high) * _ROUNDING_ERROR)]
        for index in range(len(vectors)):
            if mask := no_worse[index] & better[index]:
                lowest_bit = (mask & -mask).bit_length() - 1
                dominators.setdefault(index, batch_index * _BATCH_SIZE + lowest_bit)
    return [dominators.get(index) for index in range(len(vectors))]


def _build_masks(values: Sequence[float]) -> tuple[list[float], list[int]]:
    """Return `values` sorted, and for each sorted index the mask of the values from there on."""
    order = sorted(range(len(values)), key=values.__getitem__)
    masks = list(accumulate((1 << index for index in reversed(order)), or_, initial=0))
    return [values[index] for index in order], masks[::-1]
