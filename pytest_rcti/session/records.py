"""The immutable records that pass between the stages of one test."""

from dataclasses import dataclass
from enum import Enum

from ..comparison.results import FinishedTest
from ..measurement.block import MeasuredBlock
from ..measurement.recorder import Recording
from ..measurement.sampling import Sampler


class Outcome(Enum):
    """How a test ended without a measurement. The value completes "the test ..." in a message."""

    FAILED = "failed"
    SKIPPED = "was skipped"
    UNFINISHED = "did not finish"


@dataclass(frozen=True)
class Samplers:
    """The two ways to call a test's target after its metered call."""

    snapshot: Sampler | None = None
    in_process: Sampler | None = None
    skip_reason: str | None = None  # why one that a pair needs is missing; follows the test's name

    def close(self) -> None:
        for sampler in filter(None, (self.snapshot, self.in_process)):
            sampler.close()


@dataclass(frozen=True)
class Readings:
    """A test's raw readings, which a pair attributes again to the GPUs of both its tests."""

    recording: Recording | None
    training: MeasuredBlock | None

    @property
    def serving_gpus(self) -> frozenset[str]:
        return self.recording.usage.gpu_names if self.recording else frozenset()

    @property
    def training_gpus(self) -> frozenset[str]:
        return self.training.usage.gpu_names if self.training else frozenset()


@dataclass(frozen=True)
class MeasuredTest:
    """A test whose body has passed."""

    nodeid: str
    finished: FinishedTest
    readings: Readings
    samplers: Samplers
