"""The workloads' device, interleaving mode and progress logging."""

import logging
import time
from collections.abc import Iterator, Sequence

import cpuinfo
import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# A process that has a CUDA context cannot be forked into snapshots.
INTERLEAVE = "in-process" if DEVICE.type == "cuda" else True
# Without hardware support, bfloat16 is slower than float32.
HAS_BFLOAT16 = DEVICE.type == "cuda" or "avx512_bf16" in cpuinfo.get_cpu_info().get("flags", ())
logger = logging.getLogger("benchmarks")

_LOG_INTERVAL_SECONDS = 15

# These nets are so small that a second thread which sleeps between operations adds no speed.
if torch.get_num_threads() == 2:
    torch.set_num_threads(1)


def log_progress[Step](title: str, steps: Sequence[Step]) -> Iterator[Step]:
    """Yield `steps`, and log the completed fraction every _LOG_INTERVAL_SECONDS."""
    last_log_time = time.monotonic()
    for index, step in enumerate(steps):
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info("%s: %.0f%%", title, 100 * index / len(steps))
        yield step


def create_generator(seed: int = 0) -> torch.Generator:
    return torch.Generator(DEVICE).manual_seed(seed)
