"""Evaluation of all gates, for the plugin and for `pytest-rcti compare`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..comparison.drift import estimate_ratio_without_drift
from ..comparison.index import exceeds
from ..formatting import escape_control_characters
from ..models import Comparison, Limits, Measurement, Run, TestResult
from ..parsing import Tolerance, parse_drift, parse_number, parse_tolerance
from ..storage.reference import Reference
from .failures import Failure, record_failures
from .limits import check_limits, is_fail_above_undecided
from .missing import DESELECT_HINT, REMOVED_REASONS, MissingReason, check_missing_tests
from .regression import AcceptCommandBuilder, RegressionGate

_DEFAULT_TOLERANCES = {"carbon-tolerance": "10%", "robustness-tolerance": "2%"}
_NOTHING_COMPARED_MESSAGE = (
    "a gate was requested, but no pair was compared: select a test that has the rcti marker, "
    "and run it and its baseline with benchmarks enabled"
)
_SKIPPED_MESSAGE = f"a skipped test passes no gate: run it, or {DESELECT_HINT}"


@dataclass(frozen=True)
class Gates:
    """The gates of one run.

    Attributes:
        fail_above: The limit for pairs whose marker sets none.
        regression: None without a reference.
        drift: The value of `--rcti-drift`, or None if it is not set.
    """

    fail_above: float | None
    carbon_tolerance: float
    regression: RegressionGate | None
    drift: float | None = None

    @classmethod
    def from_options(
        cls,
        raw_options: Mapping[str, str],
        prefix: str,
        reference_path: Path | None,
        build_accept_command: AcceptCommandBuilder,
    ) -> Self:
        """Parse the gate options and load the reference.

        Args:
            raw_options: The text of each option that is set, by its name without `prefix`.
            prefix: The start of each flag, for error messages.
            reference_path: The resolved path of `raw_options["compare"]`, or None not to compare.
            build_accept_command: Called for each test, or run, that fails against the reference.

        Raises:
            InputError: An option or the reference is invalid.
        """
        options = {**_DEFAULT_TOLERANCES, **raw_options}

        def get_tolerance(name: str) -> Tolerance:
            return parse_tolerance(prefix + name, options[name])

        fail_above = None
        if "fail-above" in options:
            fail_above = parse_number(f"{prefix}fail-above", options["fail-above"], "2.5")
        carbon_tolerance = get_tolerance("carbon-tolerance").amount
        robustness_tolerance = get_tolerance("robustness-tolerance")
        drift = parse_drift(f"{prefix}drift", options["drift"]) if "drift" in options else None
        regression = None
        if reference_path:
            reference = Reference(reference_path, options["compare"])
            regression = RegressionGate(
                reference, carbon_tolerance, robustness_tolerance, drift, build_accept_command
            )
        return cls(fail_above, carbon_tolerance, regression, drift)

    def evaluate(self, measurement: Measurement, comparisons: Sequence[Comparison]) -> TestResult:
        """Return one test's result, with its failures and its changes since the reference."""
        if self.drift is not None:
            measurement = replace(measurement, drift_option=self.drift)
        limits = self._apply_default_limit(measurement.limits)
        if any(comparison.baseline_error for comparison in comparisons) and measurement.has_cost:
            return self._evaluate_without_baseline(measurement, comparisons)
        errors = [str(comparison.reason) for comparison in comparisons if comparison.refused]
        is_invalid = measurement.refused or bool(errors)
        failures: list[Failure]
        if measurement.refused:
            failures = [str(measurement.reason)]
        else:
            failures = [*errors, *check_limits(measurement, comparisons, limits)]
        if self._needs_comparison(limits) and not is_invalid:
            failures += (
                f"the gate cannot pass, because the pair was not compared: {comparison.reason}"
                for comparison in comparisons
                if not comparison.compared
            )
        accept_command = None
        if self.regression and not is_invalid:
            comparisons, regressions = self.regression.check(measurement, comparisons)
            failures += regressions
            # Saving cannot accept a pair that was not compared.
            is_savable = all(comparison.compared for comparison in comparisons)
            if regressions and measurement.has_cost and is_savable:
                command = self.regression.build_accept_command(measurement)
                accept_command = escape_control_characters(command)
        if failures and measurement.skipped:
            failures.append(_SKIPPED_MESSAGE)
        measurement = replace(record_failures(measurement, failures), accept_command=accept_command)
        return TestResult(measurement, tuple(comparisons))

    def uses_energy_ratio(self, limits: Limits) -> bool:
        """Return True if a gate reads the energy ratio of a pair whose marker has `limits`."""
        return bool(self.regression) or self._apply_default_limit(limits).fail_above is not None

    def is_undecided(self, comparisons: Sequence[Comparison], limits: Limits) -> bool:
        """Return True if more samples of the serving energy could change a gate's result."""
        fail_above = self._apply_default_limit(limits).fail_above
        return any(
            (self.regression and self.regression.is_undecided(comparison))
            or (fail_above is not None and is_fail_above_undecided(comparison, fail_above))
            for comparison in comparisons
            if comparison.compared
        )

    def find_noisy_tests(self, run: Run) -> list[str]:
        """Return the robust tests whose serving ratio is noisier than the carbon tolerance.

        Drift does not count, because the regression limit allows for it separately.
        """
        ratios = {
            comparison.test: estimate_ratio_without_drift(comparison, "serving")
            for comparison in run.comparisons
            if comparison.compared
        }
        return [
            nodeid
            for nodeid, ratio in ratios.items()
            if ratio and exceeds(ratio.high, ratio.value * (1 + self.carbon_tolerance))
        ]

    def describe_noisy_tests(self, run: Run) -> str | None:
        """Return the warning for saving `run` as a reference, or None if no pair is too noisy."""
        if not (nodeids := self.find_noisy_tests(run)):
            return None
        return (
            f"{len(nodeids)} too noisy for --rcti-carbon-tolerance={100 * self.carbon_tolerance:g}%"
            f", such as {nodeids[0]}, which may fail without a real change: save again on an idle "
            "machine, or with a larger --rcti-budget or more rounds, or raise the tolerance"
        )

    def finalize_run(self, run: Run, missing_tests: Mapping[str, MissingReason]) -> Run:
        """Return `run` with the notes and failures that belong to no single test.

        Args:
            run: Its tests have already been through `evaluate`.
            missing_tests: The tests that were expected and not measured, by node id.
        """
        notes = list(run.notes)
        failures = list(self._check_errored_baselines(run))
        has_errored_baseline = bool(failures)
        accept_command = None
        if regression := self.regression:
            for measurement in run.measurements:
                notes += regression.describe_differences(measurement)
            referenced = missing_tests.keys() & regression.reference.measurements.keys()
            failures += check_missing_tests({test: missing_tests[test] for test in referenced})
            if any(missing_tests[test] in REMOVED_REASONS for test in referenced):
                accept_command = regression.build_accept_command(None)
        has_comparison = any(comparison.compared for comparison in run.comparisons)
        if self.uses_energy_ratio(Limits()) and not (has_comparison or has_errored_baseline):
            failures.append(_NOTHING_COMPARED_MESSAGE)
        return replace(
            run, notes=tuple(notes), failures=tuple(failures), accept_command=accept_command
        ).sort_records()

    def _evaluate_without_baseline(
        self, measurement: Measurement, comparisons: Sequence[Comparison]
    ) -> TestResult:
        """Check only the test's own limits. `finalize_run` reports the baseline, once."""
        failures = () if measurement.pooled else check_limits(measurement, (), measurement.limits)
        measurement = replace(record_failures(measurement, failures), accept_command=None)
        return TestResult(measurement, tuple(comparisons))

    def _check_errored_baselines(self, run: Run) -> Iterator[str]:
        """Yield one failure for each baseline whose exception left a gated pair unchecked."""
        measurements = {measurement.test: measurement for measurement in run.measurements}
        pair_counts = Counter(
            comparison.baseline
            for comparison in run.comparisons
            if comparison.baseline_error
            and (measurement := measurements.get(comparison.test))
            and (
                self._needs_comparison(measurement.limits)
                or (measurement.pooled and measurement.limits != Limits())
            )
        )
        for nodeid, pair_count in pair_counts.items():
            baseline = measurements.get(nodeid)
            cause = f" ({baseline.error})" if baseline and baseline.error else ""
            pairs = "1 pair was" if pair_count == 1 else f"{pair_count} pairs were"
            yield f"the baseline {nodeid} failed{cause}, so {pairs} not compared: fix the baseline"

    def _needs_comparison(self, limits: Limits) -> bool:
        return self.uses_energy_ratio(limits) or limits.max_accuracy_drop is not None

    def _apply_default_limit(self, limits: Limits) -> Limits:
        if limits.fail_above is None and self.fail_above is not None:
            return replace(limits, fail_above=self.fail_above)
        return limits
