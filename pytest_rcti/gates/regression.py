"""The gate that compares a test, and its pair, with a reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..comparison.drift import get_default_drift
from ..models import Comparison, FailedValue, Measurement, ReferenceChange
from ..parsing import Tolerance
from ..storage.reference import Reference
from .absolute import (
    MAX_ABSOLUTE_ENERGY_RATIO,
    check_absolute_energy,
    check_cost_parts,
    check_score,
    format_removed_score,
)
from .cost_change import compute_cost_changes
from .environment import describe_differences, find_meter_mismatch, is_same_hardware
from .failures import Failure, ValueFailure, attribute_failures
from .limits import format_score_prefix

# Returns the shell command that accepts the failures of one test, or of the run for None.
type AcceptCommandBuilder = Callable[[Measurement | None], str]


@dataclass(frozen=True)
class RegressionGate:
    """The gate of `--rcti-compare`.

    Attributes:
        drift: The value of `--rcti-drift`, or None if it is not set.
    """

    reference: Reference
    carbon_tolerance: float
    robustness_tolerance: Tolerance
    drift: float | None
    build_accept_command: AcceptCommandBuilder

    def check(
        self, measurement: Measurement, comparisons: Sequence[Comparison]
    ) -> tuple[list[Comparison], list[Failure]]:
        """Compare one test with the reference.

        Returns:
            `comparisons` with their changes since the reference, and the failure messages.
        """
        saved = self.reference.measurements.get(measurement.test)
        if not measurement.has_cost:
            cause = "was skipped" if measurement.skipped else f"has no cost: {measurement.reason}"
            failure = f"the test is in the reference {self.reference.name}, but {cause}"
            return list(comparisons), [failure] if saved and not comparisons else []
        checked = [replace(comparison, drift=None) for comparison in comparisons]
        failures = list(self._check_test(measurement, saved, bool(comparisons))) if saved else []
        failures += self._check_removed_comparisons(measurement.test, comparisons)
        for index, comparison in enumerate(comparisons):
            if not comparison.compared:
                continue
            reference = self._get_saved_comparison(comparison)
            if mismatch := self._find_mismatch(measurement, comparison, reference):
                failures.append(mismatch)
            elif reference and saved:
                checked[index], regressions = self._check_pair(measurement, comparison, reference)
                failures += regressions
                if measurement.pooled:
                    failures += self._check_repeats(measurement, saved, comparison, reference)
        return checked, failures

    def is_undecided(self, comparison: Comparison) -> bool:
        """Return True if more samples of the serving energy could change the gate's result."""
        reference = self._get_saved_comparison(comparison)
        if reference is None:
            return False
        # A test that is still being sampled must have the reference's meter to pass at all.
        drift = self._get_drift(self.reference.measurements[comparison.test], use_stored=False)
        changes = compute_cost_changes(comparison, reference, self.carbon_tolerance, drift)
        return "serving" in changes and changes["serving"].is_undecided

    def get_joules_limit(self, nodeid: str) -> float | None:
        """Return the energy per call at which a test fails the limit on its absolute energy."""
        saved = self.reference.measurements.get(nodeid)
        if saved is None or not saved.joules:
            return None
        return self._get_max_energy_ratio(self._get_drift(saved, use_stored=False)) * saved.joules

    def describe_differences(self, measurement: Measurement) -> Iterator[str]:
        """Yield a note for each difference from the reference's environment."""
        saved = self.reference.measurements.get(measurement.test)
        if saved and measurement.has_cost:
            yield from describe_differences(measurement.setup, saved.setup)

    def _get_drift(self, measurement: Measurement, use_stored: bool = True) -> float:
        """Return this gate's option, or else that of the run that made `measurement`."""
        if self.drift is not None:
            return self.drift
        if use_stored and measurement.drift_option is not None:
            return measurement.drift_option
        return get_default_drift(measurement.setup)

    def _get_max_energy_ratio(self, drift: float) -> float:
        # Two runs are always sequential, so this limit is never below that of a sequential pair.
        return max(MAX_ABSOLUTE_ENERGY_RATIO, (1 + self.carbon_tolerance) * (1 + drift))

    def _get_saved_comparison(self, comparison: Comparison) -> Comparison | None:
        return self.reference.comparisons.get(comparison.test, {}).get(comparison.score)

    def _check_test(
        self, current: Measurement, saved: Measurement, has_comparisons: bool
    ) -> Iterator[Failure]:
        changed_parts = list(check_cost_parts(current, saved))
        yield from changed_parts
        if current.pooled:
            return
        if not changed_parts and is_same_hardware(current.setup, saved.setup):
            max_ratio = self._get_max_energy_ratio(self._get_drift(current))
            yield from check_absolute_energy(current, saved, max_ratio)
        tolerance = self.robustness_tolerance
        messages = check_score(current.clean_accuracy, saved.clean_accuracy, tolerance)
        yield from attribute_failures(messages, "accuracy")
        if not has_comparisons:
            scores = {score.name: score for score in current.scores}
            for score in saved.scores:
                messages = check_score(scores.get(score.name), score, tolerance, is_baseline=True)
                yield from attribute_failures(messages, "score", score.name)

    def _check_repeats(
        self,
        measurement: Measurement,
        saved: Measurement,
        comparison: Comparison,
        reference: Comparison,
    ) -> Iterator[Failure]:
        """Apply the checks of `_check_test` to the mean of each side's repeats."""
        tolerance = self.robustness_tolerance
        max_ratio = self._get_max_energy_ratio(self._get_drift(measurement))
        for side, saved_side in zip(comparison.profiles, reference.profiles, strict=True):
            is_baseline = side is comparison.baseline_profile
            messages = check_score(side.accuracy, saved_side.accuracy, tolerance)
            failures = list(attribute_failures(messages, "accuracy"))
            if is_same_hardware(measurement.setup, saved.setup):
                failures += check_absolute_energy(side, saved_side, max_ratio)
            if is_baseline:
                messages = check_score(side.score, saved_side.score, tolerance, is_baseline=True)
                failures += attribute_failures(messages, "score", side.score.name)
            prefix = "the baseline's " if is_baseline else ""
            for message, value in failures:
                yield ValueFailure(prefix + message, replace(value, is_baseline=is_baseline))

    def _check_removed_comparisons(
        self, nodeid: str, comparisons: Sequence[Comparison]
    ) -> Iterator[str]:
        saved = self.reference.comparisons.get(nodeid, {})
        if saved and not comparisons:
            baseline = next(iter(saved.values())).baseline
            yield (
                f"the reference compares the test with {baseline}, and this run does not: its "
                "rcti marker was removed, or it is no longer the last of its repeats"
            )
        elif any(comparison.compared or comparison.score for comparison in comparisons):
            # Otherwise the pair has no values at all, which says nothing about its scores.
            names = {comparison.score for comparison in comparisons}
            yield from (format_removed_score(name) for name in saved if name not in names)

    def _find_mismatch(
        self, measurement: Measurement, current: Comparison, reference: Comparison | None
    ) -> str | None:
        """Return why `current` cannot be compared with `reference`."""
        nodeids = [side.tests for side in current.profiles]
        if reference is None or [side.tests for side in reference.profiles] != nodeids:
            return (
                f"{format_score_prefix(current.score)}this pair is not in the reference "
                f"{self.reference.name}: it is new or renamed, has another baseline or other "
                "repeats, or pytest's rootdir has moved"
            )
        (robust, baseline), (saved_robust, saved_baseline) = current.profiles, reference.profiles
        if robust.training_joules and saved_robust.training_joules == 0:
            return "the test has a training cost, but its rcti.training is 0 in the reference"
        if bool(baseline.training_joules) != bool(saved_baseline.training_joules):
            return "the baseline has a training cost in only one of this run and the reference"
        saved_environment = self.reference.measurements[current.test].setup
        return find_meter_mismatch(measurement.setup, saved_environment) or next(
            check_cost_parts(robust, saved_robust), None
        )

    def _check_pair(
        self, measurement: Measurement, current: Comparison, reference: Comparison
    ) -> tuple[Comparison, list[ValueFailure]]:
        robust, saved_robust = current.profiles[0], reference.profiles[0]
        drift = self._get_drift(measurement)
        changes = compute_cost_changes(current, reference, self.carbon_tolerance, drift)
        regressions = [change for change in changes.values() if change.is_regression]
        score_failures = list(
            check_score(robust.score, saved_robust.score, self.robustness_tolerance)
        )
        failed: list[Literal["serving", "training", "score"]] = []
        failed += (change.part for change in regressions)
        if score_failures:
            failed.append("score")
        primary, training = next(iter(changes.values()), None), changes.get("training")
        reference_change = ReferenceChange(
            carbon_change=primary.factor.value - 1 if primary else 0,
            carbon_interval=primary.interval if primary else None,
            carbon_limit=primary.max_factor - 1 if primary else None,
            undecided=any(change.is_undecided for change in changes.values()),
            reference_robustness=saved_robust.score.value,
            training_change=training.factor.value - 1 if training else None,
            training_interval=training.interval if training else None,
            training_limit=training.max_factor - 1 if training else None,
            reference_serving_joules=saved_robust.serving_joules,
            reference_training_joules=saved_robust.training_joules,
            failed=tuple(failed),
        )
        failures = [
            ValueFailure(change.format_failure(), FailedValue(change.part))
            for change in regressions
        ]
        failures += attribute_failures(score_failures, "score", current.score)
        return replace(current, drift=reference_change), failures
