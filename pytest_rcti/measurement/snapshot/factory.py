"""Taking a snapshot where that is safe, and saying why not elsewhere."""

import platform
import sys

from ...meters import synchronization
from ...meters.base import BaseMeter
from ..activity import TargetActivity
from ..sampling import USE_IN_PROCESS, CallRunner, Sampler, SamplingError
from .syscalls import ARCHITECTURES

# Each holds three of pytest's descriptors, of which the usual limit is 1,024.
MAX_LIVE_SNAPSHOTS = 100

if sys.platform == "linux":
    from .linux import check_memory
    from .sampler import SnapshotSampler
    from .sandbox import is_landlock_available

_IS_SUPPORTED = (
    sys.platform == "linux" and platform.machine() in ARCHITECTURES and sys.maxsize > 2**32
)


def take_snapshot(run_calls: CallRunner, meter: BaseMeter, activity: TargetActivity) -> Sampler:
    """Fork this process, and return a sampler of `run_calls`. Raise SamplingError if impossible."""
    if accelerators := synchronization.get_active_accelerators() or ["a GPU"] * bool(
        meter.gpu_models
    ):
        raise SamplingError(
            f"runs in a process that uses {accelerators[0]}, which a snapshot cannot share: "
            f"{USE_IN_PROCESS}"
        )
    if not (_IS_SUPPORTED and is_landlock_available()):
        raise SamplingError(
            "has no snapshot, which needs Linux with Landlock on x86-64 or 64-bit Arm: "
            f"{USE_IN_PROCESS}"
        )
    if SnapshotSampler.live_count >= MAX_LIVE_SNAPSHOTS:
        raise SamplingError(
            f"has no snapshot, because {MAX_LIVE_SNAPSHOTS} baselines are waiting for their pairs. "
            "Order the tests so that each pair follows its baseline"
        )
    try:
        check_memory()
        return SnapshotSampler(run_calls, meter, activity)
    except (OSError, MemoryError) as error:
        raise SamplingError(f"has no snapshot ({error}): {USE_IN_PROCESS}") from error
