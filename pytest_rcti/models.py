"""The immutable records of a run. Field names are JSON keys, so they never change."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, ClassVar, Literal, Self

FORMAT = "pytest-rcti"
VERSION = 2

EcoClass = Literal["eco-ideal", "eco-efficient", "eco-neutral", "eco-costly", "eco-critical"]
GatedMetric = Literal["serving", "training", "accuracy", "score", "rcti"]
CostPart = Literal["serving", "training"]
# An unbounded upper end is None, because JSON has no infinity.
Interval = tuple[float, float | None]
Operator = Literal[">=", "<="]
Parameter = bool | int | float | str | None


class _Record:
    __pydantic_config__: ClassVar[Any] = {"allow_inf_nan": False}


class GridKind(StrEnum):
    """The source of a carbon intensity."""

    WORLD = "world"
    REGION = "region"
    USER_SUPPLIED = "user-supplied"


@dataclass(frozen=True)
class Environment(_Record):
    """The meter, hardware and grid that produced a measurement."""

    meter: str
    measured: bool  # False if any device's energy is an estimate
    method: str  # for display
    cpu: str
    gpus: tuple[str, ...]  # the model of each GPU whose energy is included
    grid: str  # for display
    grams_per_kwh: float
    wait_policy: str | None = None  # OMP_WAIT_POLICY; format version 1 did not record it
    grid_kind: GridKind = GridKind.WORLD
    grid_code: str | None = None  # the --rcti-country value of a GridKind.REGION
    custom_meter: bool = False
    uses_cpu_time: bool = False  # the CPU-time estimate, alone or beside GPU counters
    gpu_method: str | None = None  # how the energy of `gpus` is read
    pue: float | None = None  # None if the user gave none, which counts as 1

    @property
    def effective_grams_per_kwh(self) -> float:
        """The grams for each metered kWh, including the data centre's overhead."""
        return self.grams_per_kwh * (self.pue or 1)


@dataclass(frozen=True)
class Device(_Record):
    """One device's energy per call."""

    name: str
    joules: float
    measured: bool


@dataclass(frozen=True)
class Score(_Record):
    """A robustness score or an accuracy."""

    name: str | None
    value: float
    interval: Interval | None = None
    examples: int | None = None  # the number of outcomes that `value` is the mean of
    lower_is_better: bool = False


@dataclass(frozen=True)
class Limits(_Record):
    """The fixed limits of a test's marker."""

    fail_above: float | None = None
    min_robustness: float | dict[str, float] | None = None
    max_joules: float | None = None
    max_accuracy_drop: float | None = None


@dataclass(frozen=True)
class FailedValue(_Record):
    """A value that failed a gate."""

    metric: GatedMetric
    score: str | None = None  # the score's name, for the metrics "score" and "rcti"
    is_baseline: bool = False  # the mean of the baseline's repeats, not this test's value


@dataclass(frozen=True)
class Measurement(_Record):
    """One test's values. Energy, carbon and time are per call, and None without a metered call."""

    test: str
    setup: Environment
    joules: float | None
    co2_grams: float | None
    joules_interval: Interval | None = None
    reason: str | None = None  # why there is no measurement
    refused: bool = False  # `reason` is an error in the test, which fails even without a gate
    seconds: float | None = None
    rounds: int = 0
    calls: int = 0
    warm_up_joules: float | None = None  # an expensive first call, which `joules` excludes
    devices: tuple[Device, ...] = ()
    params: dict[str, Parameter] = field(default_factory=dict)
    pooled: bool = False  # one of several repeats, which are gated on their mean
    training_joules: float | None = None
    training_given: bool = False  # user-supplied as a number, not measured in this run
    items: int | float | None = None  # the mean per call
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    accuracy_examples: int | None = None
    scores: tuple[Score, ...] = ()
    limits: Limits = field(default_factory=Limits)
    notes: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    accept_command: str | None = None  # the shell command that accepts `failures`
    skipped: bool = False  # pytest skipped the test
    drift_option: float | None = None  # --rcti-drift, or None for the meter's default
    training_seconds: float | None = None  # None for a user-supplied training
    error: str | None = None  # the first line of the exception that failed the test
    failed_values: tuple[FailedValue, ...] = ()  # Files of earlier releases have only `failures`.

    @property
    def has_cost(self) -> bool:
        """Whether it has a valid serving or training energy."""
        return self.reason is None and (self.joules, self.training_joules) != (None, None)

    @property
    def serving_joules(self) -> float | None:
        """The energy per item, or per call if `items` is None."""
        return self.joules and self.joules / (self.items or 1)

    @property
    def clean_accuracy(self) -> Score | None:
        """The three accuracy fields as one score."""
        if self.accuracy is None:
            return None
        return Score("accuracy", self.accuracy, self.accuracy_interval, self.accuracy_examples)


@dataclass(frozen=True)
class SideSummary(_Record):
    """The robust or the baseline side of a comparison, as the mean of its repeats."""

    tests: tuple[str, ...]
    whole_joules: float  # training + volume × serving, or one call's energy without a volume
    whole_co2_grams: float
    score: Score
    serving_joules: float | None = None  # per item, or per call if `items` is None
    items: float | None = None
    training_joules: float | None = None
    training_interval: Interval | None = None  # over the repeats
    training_given: bool = False
    accuracy: Score | None = None
    warm_up_joules: float | None = None


@dataclass(frozen=True)
class SideEnergy(_Record):
    """The fields of one test's `Measurement` that its cost is computed from."""

    test: str
    joules: float | None
    joules_interval: Interval | None
    items: float | None
    training_joules: float | None
    training_given: bool


@dataclass(frozen=True)
class RepeatEnergy(_Record):
    """The energies of one repeat of a pair, which give its costs at any volume."""

    robust: SideEnergy
    baseline: SideEnergy
    call_ratio: float | None  # from interleaving, and None in a sequential pair
    call_ratio_interval: Interval | None


@dataclass(frozen=True)
class ScoreBasis(_Record):
    """The statistics of a score, which give its relative change under any floor."""

    improvement: float  # the absolute change, above 0 also where lower is better
    are_fractions: bool
    improvement_interval: Interval | None
    relative_interval: Interval | None  # of `improvement` over the baseline's score


@dataclass(frozen=True)
class ReferenceChange(_Record):
    """The relative change of a comparison's cost ratios since the reference."""

    carbon_change: float  # of serving, or of training in a pair without a metered call
    carbon_interval: Interval | None
    undecided: bool  # measurement noise could put a change on either side of its limit
    reference_robustness: float
    training_change: float | None = None
    training_interval: Interval | None = None
    reference_serving_joules: float | None = None  # of the robust test
    reference_training_joules: float | None = None
    failed: tuple[Literal["serving", "training", "score"], ...] = ()
    # The largest changes that pass: (1 + tolerance) × (1 + drift) − 1. Older files have None.
    carbon_limit: float | None = None
    training_limit: float | None = None


@dataclass(frozen=True)
class Comparison(_Record):
    """One score of one pair. It holds both sides' values, so it stays valid after a merge.

    With repeats, `test` and `baseline` name the last repeat, and the values cover all repeats.
    """

    test: str
    baseline: str
    score: str | None
    carbon_change: float | None  # of the total cost
    robustness_change: float | None  # above 0 for an improvement, also where lower is better
    rcti: float | None
    eco_class: EcoClass | None
    reason: str | None = None  # why `rcti` or `eco_class` is None
    refused: bool = False  # as in Measurement
    in_doubt: bool = False  # the class changes somewhere inside the intervals
    carbon_interval: Interval | None = None
    robustness_interval: Interval | None = None
    rcti_interval: Interval | None = None
    grams_per_point: float | None = None
    joules: float | None = None  # this field and the next three are per call
    baseline_joules: float | None = None
    co2_grams: float | None = None
    baseline_co2_grams: float | None = None
    robustness: float | None = None
    baseline_robustness: float | None = None
    profile: SideSummary | None = None  # both profiles are set if `compared`
    baseline_profile: SideSummary | None = None
    volume: float | None = None  # None in a pair that sets neither training nor items
    floor: float | None = None  # set if it replaced the baseline's score as the divisor
    price: float | None = None  # the trade-off ratio, if carbon and robustness both fell
    serving_change_interval: Interval | None = None
    training_change_interval: Interval | None = None
    repeat_over: str | None = None
    in_turns: bool = False  # interleaved
    why_not_in_turns: str | None = None  # None also in a pair without a metered call
    drift: ReferenceChange | None = None  # the change since the reference, not machine drift
    ambiguous: bool = False  # not compared, because a target may skip work after its first call
    machine_drift: float = 0.0  # the drift that the cost intervals include
    # It loses more than half of the baseline's accuracy, which max_accuracy_drop does not allow.
    excessive_accuracy_loss: bool = False
    # The inputs for another volume or floor. Files of earlier releases lack both.
    repeat_energies: tuple[RepeatEnergy, ...] = ()
    score_basis: ScoreBasis | None = None
    baseline_error: bool = False  # not compared, because a baseline raised an exception

    @classmethod
    def create_uncompared(
        cls, test: str, baseline: str, reason: str, score: str | None = None, refused: bool = False
    ) -> Self:
        """Return a comparison that has no values, only the `reason` for that."""
        return cls(test, baseline, score, None, None, None, None, reason, refused)

    @property
    def compared(self) -> bool:
        """Whether it has values for both sides."""
        return self.carbon_change is not None and self.robustness is not None

    @property
    def profiles(self) -> tuple[SideSummary, SideSummary]:
        """The robust side and the baseline side. Requires `compared`."""
        assert self.profile and self.baseline_profile  # noqa: PT018
        return self.profile, self.baseline_profile


@dataclass(frozen=True)
class Requirement(_Record):
    """A constraint on a score or on the accuracy, which selects defences."""

    score: str
    operator: Operator
    value: float


@dataclass(frozen=True)
class VolumeRange(_Record):
    """The volumes at which `test` is the cheapest that qualifies."""

    test: str | None
    min_volume: float
    max_volume: float | None  # None in the last range


@dataclass(frozen=True)
class Recommendation(_Record):
    """The cheapest test that qualifies, among a baseline and its defences."""

    baseline: str
    test: str | None  # at the run's volume, or None if no test qualifies
    ranges: tuple[VolumeRange, ...]


@dataclass(frozen=True)
class TestResult(_Record):
    """One test's part of a run."""

    __test__: ClassVar[bool] = False  # pytest collects imported classes named Test*.

    measurement: Measurement | None  # None if the test did not finish
    comparisons: tuple[Comparison, ...] = ()
    errored: bool = False  # pytest failed it for a reason other than a gate

    @property
    def failures(self) -> tuple[str, ...]:
        """The messages of the gates that the test failed."""
        return self.measurement.failures if self.measurement else ()

    @property
    def has_cost(self) -> bool:
        """Whether it has a valid serving or training energy."""
        return self.measurement is not None and self.measurement.has_cost


@dataclass(frozen=True)
class Run(_Record):
    """A whole run, or a reference."""

    measurements: tuple[Measurement, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    notes: tuple[str, ...] = ()  # about the whole run, such as other hardware than the reference's
    failures: tuple[str, ...] = ()  # gate failures that belong to no test
    broken: tuple[str, ...] = ()  # tests that raised an error or did not finish
    kind: Literal["run", "reference"] | None = "run"  # None: a version 1 file, which may be either
    skipped_modules: tuple[str, ...] = ()
    time: str | None = None  # ISO 8601, in UTC
    commit: str | None = None
    complete: bool | None = None
    accept_command: str | None = None  # the shell command that accepts `failures`
    requirements: tuple[Requirement, ...] = ()
    embodied_grams_per_hour: float | None = None

    def sort_records(self) -> Self:
        """Return a copy sorted by node id, so that test order cannot change a file.

        The scores of one test keep their order.
        """
        return replace(
            self,
            measurements=tuple(sorted(self.measurements, key=lambda record: record.test)),
            comparisons=tuple(sorted(self.comparisons, key=lambda record: record.test)),
            notes=tuple(dict.fromkeys(self.notes)),
            failures=tuple(dict.fromkeys(self.failures)),
            broken=tuple(sorted(set(self.broken))),
            skipped_modules=tuple(sorted(set(self.skipped_modules))),
        )

    def replace_results(self, results: Iterable[TestResult]) -> Self:
        """Return a sorted copy whose measurements and comparisons are those of `results`."""
        results = list(results)
        return replace(
            self,
            measurements=tuple(result.measurement for result in results if result.measurement),
            comparisons=tuple(
                comparison for result in results for comparison in result.comparisons
            ),
        ).sort_records()

    def get_results(self) -> dict[str, TestResult]:
        """Return the result of each test that has a measurement or a comparison, by node id."""
        measurements = {measurement.test: measurement for measurement in self.measurements}
        comparisons, errored_tests = self.group_comparisons(), set(self.broken)
        return {
            nodeid: TestResult(
                measurements.get(nodeid),
                tuple(comparisons.get(nodeid, ())),
                nodeid in errored_tests,
            )
            for nodeid in (*measurements, *comparisons)
        }

    def group_comparisons(self) -> dict[str, list[Comparison]]:
        """Return the comparisons by the node id of their robust test."""
        groups = defaultdict(list)
        for comparison in self.comparisons:
            groups[comparison.test].append(comparison)
        return dict(groups)
