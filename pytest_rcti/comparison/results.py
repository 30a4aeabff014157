"""The inputs of a comparison."""

from dataclasses import dataclass

from ..models import Measurement
from .scores import Robustness
from .statistics import Estimate


@dataclass(frozen=True)
class FinishedTest:
    """A test that passed, with its scores by name."""

    measurement: Measurement
    robustness: dict[str | None, Robustness]


@dataclass(frozen=True)
class InterleavedResult:
    """The outcome of interleaving a pair. Both fields are None without a metered call.

    Attributes:
        ratio: The robust target's energy per call over the baseline's.
        skip_reason: Why the pair is sequential.
    """

    ratio: Estimate | None = None
    skip_reason: str | None = None


@dataclass(frozen=True)
class FinishedPair:
    """A robust test and its baseline.

    Attributes:
        ambiguity: Why the measurements support no class. It becomes the `reason` of the pair's
            comparisons, which fail a gate but not a run without one.
    """

    robust: FinishedTest
    baseline: FinishedTest
    interleaved: InterleavedResult = InterleavedResult()
    ambiguity: str | None = None
