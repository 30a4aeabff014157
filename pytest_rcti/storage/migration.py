"""Conversion of files from earlier releases to the current records.

This is the only module that derives data from display text, which is all that those files hold.
"""

import re
from dataclasses import replace
from typing import Any

from ..comparison.index import is_accuracy_loss_excessive
from ..models import Comparison, Environment, GridKind, Measurement, Run, Score, SideSummary

# Literals of the releases that wrote those files. They must not follow later rewording.
_ACCEPT_PREFIX = "to accept this, run: "
_SKIPPED_REASON = "the test was skipped"
_BASELINE_FAILED_REASON = "the baseline failed"
_CUSTOM_METHOD = "from pytest_rcti_make_meter"
_GRID_KINDS = {"world average": GridKind.WORLD, "as given": GridKind.USER_SUPPLIED}


def migrate_run(run: Run, content: dict[str, Any]) -> Run:
    """Fill in the fields that a file lacks. Every stored value and class stays as it was saved.

    Args:
        run: The validated records.
        content: The JSON object that they came from, which shows the keys that were absent.
    """
    if content["version"] == 1:
        run = _migrate_version_1(run)
    measurements = map(_migrate_measurement, run.measurements, content["measurements"])
    run = replace(run, measurements=tuple(measurements))
    if any("excessive_accuracy_loss" not in stored for stored in content["comparisons"]):
        run = _derive_accuracy_losses(run)
    comparisons = (
        replace(stored, baseline_error=True) if stored.reason == _BASELINE_FAILED_REASON else stored
        for stored in run.comparisons
    )
    return _derive_accept_command(replace(run, comparisons=tuple(comparisons)), content)


def _derive_accuracy_losses(run: Run) -> Run:
    max_drops = {record.test: record.limits.max_accuracy_drop for record in run.measurements}

    def derive_loss(comparison: Comparison) -> Comparison:
        robust, baseline = comparison.profile, comparison.baseline_profile
        if not (robust and robust.accuracy and baseline):
            return comparison
        is_excessive = is_accuracy_loss_excessive(
            robust.accuracy.value, baseline.accuracy, max_drops.get(comparison.test)
        )
        return replace(comparison, excessive_accuracy_loss=is_excessive)

    return replace(run, comparisons=tuple(map(derive_loss, run.comparisons)))


def _migrate_measurement(measurement: Measurement, content: dict[str, Any]) -> Measurement:
    if "skipped" not in content:
        measurement = replace(measurement, skipped=measurement.reason == _SKIPPED_REASON)
    if "grid_kind" not in content["setup"]:
        measurement = replace(measurement, setup=_migrate_environment(measurement.setup))
    return _derive_accept_command(measurement, content)


def _migrate_environment(environment: Environment) -> Environment:
    grid_kind = _GRID_KINDS.get(environment.grid, GridKind.REGION)
    grid_code = re.sub(r".*\((.*)\)$", r"\1", environment.grid)  # "France (FRA)" or "SE3"
    is_custom = environment.method == _CUSTOM_METHOD
    return replace(
        environment,
        grid_kind=grid_kind,
        grid_code=grid_code if grid_kind is GridKind.REGION else None,
        custom_meter=is_custom,
        uses_cpu_time=not is_custom and "cpu-time" in environment.meter,
        gpu_method=environment.method.partition(";")[0] if environment.gpus else None,
    )


def _derive_accept_command[Record: (Measurement, Run)](
    record: Record, content: dict[str, Any]
) -> Record:
    lines = [failure for failure in record.failures if failure.startswith(_ACCEPT_PREFIX)]
    if "accept_command" in content or not lines:
        return record
    return replace(
        record,
        failures=tuple(failure for failure in record.failures if failure != lines[-1]),
        accept_command=lines[-1].removeprefix(_ACCEPT_PREFIX),
    )


def _migrate_version_1(run: Run) -> Run:
    """Add the two profiles to each comparison, and infer the kind of the file where possible."""
    scores = {
        (measurement.test, score.name): score
        for measurement in run.measurements
        for score in measurement.scores
    }

    def build_summary(
        nodeid: str,
        name: str | None,
        joules: float | None,
        grams: float | None,
        value: float | None,
    ) -> SideSummary | None:
        if joules is None or grams is None or value is None:
            return None
        score = scores.get((nodeid, name))
        # After a partial save, the baseline's measurement may be newer than the comparison.
        score = score if score and score.value == value else Score(name, value)
        return SideSummary((nodeid,), joules, grams, score, serving_joules=joules)

    def migrate_comparison(stored: Comparison) -> Comparison:
        if not stored.compared:
            return stored
        robust = stored.joules, stored.co2_grams, stored.robustness
        baseline = stored.baseline_joules, stored.baseline_co2_grams, stored.baseline_robustness
        return replace(
            stored,
            profile=build_summary(stored.test, stored.score, *robust),
            baseline_profile=build_summary(stored.baseline, stored.score, *baseline),
            serving_change_interval=stored.carbon_interval,
        )

    comparisons = tuple(map(migrate_comparison, run.comparisons))
    return replace(run, comparisons=comparisons, kind="run" if _has_gate_results(run) else None)


def _has_gate_results(run: Run) -> bool:
    """Return True if `run` holds anything that saving a reference omitted."""
    return bool(
        run.notes
        or run.failures
        or run.broken
        or any(measurement.failures or measurement.reason for measurement in run.measurements)
        or any(comparison.drift or not comparison.compared for comparison in run.comparisons)
    )
