"""What a target does to the process's memory, which its snapshot must reproduce."""

import gc
import sys
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from .window import Window

if sys.platform != "win32":
    import resource


class TargetActivity(NamedTuple):
    """A summary of a test's own rounds."""

    call_seconds: float
    max_round_seconds: float
    page_faults_per_call: float
    collects_old_objects: bool


class ActivityCounter:
    """Counts page faults and garbage collections from its creation on."""

    def __init__(self) -> None:
        self._page_fault_counts = [count_page_faults()]
        self._initial_collection_count = _count_old_collections()

    def end_round(self) -> None:
        self._page_fault_counts.append(count_page_faults())

    def summarize(self, rounds: Sequence[Window]) -> TargetActivity:
        # The median omits the faults of the first rounds, which touch each page for the first time.
        faults_per_round = median(end - start for start, end in pairwise(self._page_fault_counts))
        return TargetActivity(
            fmean(window.seconds / window.call_count for window in rounds),
            max(window.seconds for window in rounds),
            faults_per_round / rounds[-1].call_count,
            _count_old_collections() > self._initial_collection_count,
        )


def count_page_faults() -> int:
    if sys.platform == "win32":
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _count_old_collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats()[1:])
