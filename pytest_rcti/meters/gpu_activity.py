"""Determines which GPUs were used: those that this process tree opened, unless they stayed idle.

An open context is not sufficient evidence: JAX and TensorFlow open every visible GPU, and a GPU
stays open after the test that used it.
"""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakSet

from .clocks import get_wall_seconds
from .cpu_clock import exclude_overhead
from .gpu_ownership import GpuOwnership, GpuProcessResolver, Owner
from .nvml_driver import GpuDevice

POLL_SECONDS = 0.15
# NVML reports the utilization of its last sample period, which lasts 1/6 s to 1 s. It may show
# earlier work for two of the shortest periods, and omit current work for one of the longest.
STALE_UTILIZATION_SECONDS = 0.4
UTILIZATION_LAG_SECONDS = 1.0

# Resolving ownership lists processes, which takes milliseconds.
_OWNERSHIP_REFRESH_SECONDS = 2.0
# A GPU that reports no utilization is busy if its power exceeds its minimum by this factor.
_BUSY_POWER_FACTOR = 1.25


class GpuActivity(NamedTuple):
    """The result of one observation."""

    used_gpus: list[GpuDevice]
    shared_gpus: list[GpuDevice]  # the used GPUs that unrelated processes also opened
    uncertain_gpus: list[GpuDevice]  # possibly used, but excluded because another GPU was busy


class _ObservationWindow:
    def __init__(self, visible_gpus: list[GpuDevice]) -> None:
        self.start_time = self.ownership_time = get_wall_seconds()
        self.visible_gpus = visible_gpus
        self.owners: dict[GpuDevice, Owner] = {}
        self.shared_gpus: set[GpuDevice] = set()
        self.busy_gpus: set[GpuDevice] = set()
        self.unknown_utilization_gpus: set[GpuDevice] = set()
        self.stale_utilization_gpus: set[GpuDevice] = set()

    def record_ownership(self, ownership: dict[GpuDevice, GpuOwnership]) -> None:
        self.ownership_time = get_wall_seconds()
        for gpu, (owner, is_shared) in ownership.items():
            self.owners[gpu] = max(owner, self.owners.get(gpu, owner))
            if is_shared:
                self.shared_gpus.add(gpu)

    def record_utilization(self, is_busy_by_gpu: dict[GpuDevice, bool | None]) -> None:
        may_be_stale = get_wall_seconds() - self.start_time < STALE_UTILIZATION_SECONDS
        for gpu, is_busy in is_busy_by_gpu.items():
            if not is_busy:
                self.stale_utilization_gpus.discard(gpu)
            elif not (may_be_stale and gpu in self.stale_utilization_gpus):
                self.busy_gpus.add(gpu)
            if is_busy is None:
                self.unknown_utilization_gpus.add(gpu)

    def summarize_activity(self) -> GpuActivity:
        is_too_short = get_wall_seconds() - self.start_time < UTILIZATION_LAG_SECONDS
        used, uncertain = [], []
        for gpu, owner in self.owners.items():
            may_be_busy = is_too_short or gpu in self.unknown_utilization_gpus
            if (owner > Owner.FOREIGN_OR_NONE and gpu in self.busy_gpus) or (
                owner == Owner.PROCESS_TREE and may_be_busy
            ):
                used.append(gpu)
            elif owner == Owner.UNKNOWN and may_be_busy:
                uncertain.append(gpu)
        if not self.busy_gpus.intersection(used):
            used, uncertain = used + uncertain, []
        return GpuActivity(used, [gpu for gpu in used if gpu in self.shared_gpus], uncertain)


class GpuActivityMonitor:
    """Polls `gpus` from a thread, because a child process may start and exit within a window."""

    def __init__(self, gpus: list[GpuDevice]) -> None:
        self._resolver = GpuProcessResolver(gpus)
        self._resolver.resolve_ownership([])  # Records the current processes as foreign.
        self._min_watts: dict[GpuDevice, float] = {}
        # Weak references end the polling for a window that an exception abandoned.
        self._windows: WeakSet[_ObservationWindow] = WeakSet()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def begin_observation(
        self, list_visible_gpus: Callable[[], list[GpuDevice]]
    ) -> Callable[[], GpuActivity]:
        """Start an observation.

        Args:
            list_visible_gpus: Returns the GPUs that CUDA may open. It is called at both ends.

        Returns:
            A function that ends the observation and returns its result.
        """
        with exclude_overhead(), self._lock:
            window = _ObservationWindow(list_visible_gpus())
            window.stale_utilization_gpus = set(filter(self._is_busy, window.visible_gpus))
            window.record_ownership(self._resolver.resolve_ownership(window.visible_gpus))
            self._windows.add(window)

        def end_observation() -> GpuActivity:
            with exclude_overhead(), self._lock:
                self._windows.discard(window)
                window.record_ownership(self._resolver.resolve_ownership(list_visible_gpus()))
                candidates = [
                    gpu for gpu, owner in window.owners.items() if owner > Owner.FOREIGN_OR_NONE
                ]
                window.record_utilization({gpu: self._is_busy(gpu) for gpu in candidates})
                return window.summarize_activity()

        return end_observation

    def close(self) -> None:
        """Stop the polling thread."""
        self._closed.set()
        self._thread.join()

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            with self._lock:
                self._update_windows()

    def _update_windows(self) -> None:
        # This thread's CPU time enters the estimate, so skip queries that cannot change a result.
        for window in list(self._windows):
            if not self._resolver.may_use_gpu():
                return
            idle_gpus = [gpu for gpu in window.visible_gpus if gpu not in window.busy_gpus]
            window.record_utilization({gpu: self._is_busy(gpu) for gpu in idle_gpus})
            is_expired = get_wall_seconds() - window.ownership_time >= _OWNERSHIP_REFRESH_SECONDS
            if window.busy_gpus.intersection(idle_gpus) or is_expired:
                window.record_ownership(self._resolver.resolve_ownership(window.visible_gpus))

    def _is_busy(self, gpu: GpuDevice) -> bool | None:
        """Return None if neither utilization nor power shows whether `gpu` is busy."""
        is_busy = gpu.is_running_kernels()
        if is_busy is None and (watts := gpu.read_watts()):
            min_watts = self._min_watts[gpu] = min(watts, self._min_watts.get(gpu, math.inf))
            return watts > _BUSY_POWER_FACTOR * min_watts or None
        return is_busy
