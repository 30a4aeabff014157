"""Making a snapshot's memory cost what the test's own process paid for it."""

import ctypes
import gc
import mmap
import random
import re
from contextlib import suppress

from ..activity import TargetActivity
from ..window import Window
from .linux import call_libc, check_memory, libc, list_memory_mappings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_THRESHOLD_BYTES, _MMAP_THRESHOLD_BYTES = 2**30, 2**25
_MADV_POPULATE_WRITE = 23
_PADDING_COUNT, _MAX_PADDING_BYTES = 8, 2**16
_PAGE_FAULT_SECONDS = 2e-6  # an estimate
# Above this fraction of its time, a target's page faults are part of its work.
_MAX_INCIDENTAL_FAULT_FRACTION = 0.1
# Above this fraction of a sample, the faults that only a fork has would distort it.
_MAX_FORK_FAULT_FRACTION = 0.02


class Heap:
    def __init__(self, activity: TargetActivity) -> None:
        self.is_private = False  # Another fork would share it again.
        self._activity = activity
        self._random = random.Random()
        self._padding: list[bytearray] = []
        self._retained_objects: list[object] = []

    def retain_garbage(self) -> None:
        """Keep the test's garbage from being finalized, which is the test's own process's job."""
        if self._activity.collects_old_objects:
            self._retained_objects = gc.get_objects()  # The collector still has to traverse them.
        else:
            gc.freeze()

    def fix_malloc_thresholds(self) -> None:
        """glibc adapts them to a process's history, which gives two snapshots unequal costs."""
        fault_seconds = self._activity.page_faults_per_call * _PAGE_FAULT_SECONDS
        is_incidental = fault_seconds < _MAX_INCIDENTAL_FAULT_FRACTION * self._activity.call_seconds
        if is_incidental and hasattr(libc, "mallopt"):  # musl has none.
            libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
            libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)

    def randomize_layout(self) -> None:
        sizes = (self._random.randrange(_MAX_PADDING_BYTES) for _ in range(_PADDING_COUNT))
        self._padding = [bytearray(size) for size in sizes]

    def is_distorted(self, window: Window, page_fault_count: int) -> bool:
        """Return whether a sample paid for copying shared pages, as one that cycles data does."""
        excess = page_fault_count - 2 * self._activity.page_faults_per_call * window.call_count
        limit = _MAX_FORK_FAULT_FRACTION * window.seconds / _PAGE_FAULT_SECONDS
        return not self.is_private and excess > limit

    def make_private(self) -> None:
        """Copy every resident anonymous page now. Raise MemoryError if they would not fit."""
        check_memory()
        self.is_private = True
        for start, end, permissions, _, path in list_memory_mappings():
            if permissions == "rw-p" and not path.startswith("/"):
                residency = ctypes.create_string_buffer((end - start) // mmap.PAGESIZE)
                with suppress(OSError):  # It was just unmapped, or the kernel predates 5.14.
                    call_libc("mincore", start, end - start, residency)
                    for pages in re.finditer(rb"\x01+", residency.raw):
                        address = start + pages.start() * mmap.PAGESIZE
                        size = len(pages[0]) * mmap.PAGESIZE
                        call_libc("madvise", address, size, _MADV_POPULATE_WRITE)
