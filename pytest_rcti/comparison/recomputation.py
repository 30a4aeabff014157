"""Recomputing a saved run for another volume, floor, grid or PUE."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..formatting import compute_co2_grams
from ..models import Comparison, Measurement, Run, ScoreBasis
from .builder import add_grams, add_index
from .candidates import build_candidate_group
from .costs import compute_costs
from .score_change import ScoreChange, compute_score_change, estimate_saved_score_basis
from .statistics import Estimate

_APPROXIMATE_NOTE = (
    "this file is from a release that did not save the inputs of its intervals, so the recomputed "
    "intervals are approximate"
)
_STALE_GATES_NOTE = "the gate failures are those of the saved run, at its own volume and floor"


@dataclass(frozen=True)
class Overrides:
    """The settings that replace a saved run's. None keeps the run's own.

    Attributes:
        environment: New values for the grid and PUE fields of each `Environment`.
    """

    volume: float | None = None
    floor: float | None = None
    environment: Mapping[str, Any] | None = None


def recompute_run(run: Run, overrides: Overrides) -> Run:
    """Return `run` with the costs, index, classes and intervals of a live run with `overrides`."""
    if overrides == Overrides():
        return run
    measurements = {
        measurement.test: _replace_environment(measurement, overrides.environment or {})
        for measurement in run.measurements
    }
    comparisons = tuple(
        _recompute_comparison(comparison, measurements[comparison.test], overrides)
        if comparison.compared
        else comparison
        for comparison in run.comparisons
    )
    notes = list(run.notes)
    if (overrides.volume, overrides.floor) != (None, None):
        if any(stored.compared and not stored.score_basis for stored in run.comparisons):
            notes.append(_APPROXIMATE_NOTE)
        if any(measurement.failures for measurement in run.measurements):
            notes.append(_STALE_GATES_NOTE)
    return replace(
        run, measurements=tuple(measurements.values()), comparisons=comparisons, notes=tuple(notes)
    )


def _replace_environment(measurement: Measurement, fields: Mapping[str, Any]) -> Measurement:
    if not fields:
        return measurement
    environment = replace(measurement.setup, **fields)
    joules, intensity = measurement.joules, environment.effective_grams_per_kwh
    grams = None if joules is None else compute_co2_grams(joules, intensity)
    return replace(measurement, setup=environment, co2_grams=grams)


def _recompute_comparison(
    comparison: Comparison, measurement: Measurement, overrides: Overrides
) -> Comparison:
    has_new_volume = bool(overrides.volume and comparison.volume)
    if overrides.volume and comparison.volume:
        comparison = _replace_volume(comparison, overrides.volume)
    basis = comparison.score_basis or estimate_saved_score_basis(comparison)
    if has_new_volume or overrides.floor is not None:
        change = _get_score_change(comparison, basis, overrides.floor)
        comparison = add_index(comparison, change, measurement.limits.max_accuracy_drop)
    return add_grams(comparison, basis.improvement, measurement.setup.effective_grams_per_kwh)


def _get_score_change(
    comparison: Comparison, basis: ScoreBasis, floor: float | None
) -> ScoreChange:
    if floor is not None:
        return compute_score_change(basis, comparison.baseline_robustness or 0, floor)
    return ScoreChange(
        basis.improvement,
        comparison.robustness_change,
        comparison.robustness_interval,
        comparison.floor,
    )


def _replace_volume(comparison: Comparison, volume: float) -> Comparison:
    if comparison.repeat_energies:
        costs = compute_costs(comparison.repeat_energies, volume, comparison.machine_drift)
        robust_joules, baseline_joules = costs.robust.total, costs.baseline.total
        ratio = costs.total_ratio
    else:
        baseline, robust = build_candidate_group([[comparison]]).candidates
        robust_joules, baseline_joules = (
            robust.compute_joules(volume),
            baseline.compute_joules(volume),
        )
        # Adding the two parts' bounds is conservative.
        parts = zip(robust.training, robust.serving, strict=True)
        ratio = Estimate(*(training + volume * serving for training, serving in parts))
        ratio = ratio.scale(1 / baseline_joules)
    robust_side, baseline_side = comparison.profiles
    return replace(
        comparison,
        volume=volume,
        carbon_change=ratio.value - 1,
        carbon_interval=comparison.carbon_interval and ratio.to_interval(-1),
        profile=replace(robust_side, whole_joules=robust_joules),
        baseline_profile=replace(baseline_side, whole_joules=baseline_joules),
    )
