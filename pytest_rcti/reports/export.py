"""Flatten a run into dictionaries, for CSV and data frames."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..comparison.candidates import group_candidates
from ..comparison.carbon import build_carbon_statement
from ..comparison.recommendation import build_recommendation
from ..models import Comparison, Interval, Measurement, Run, Score, SideSummary
from .pairs import Pair, group_by_pair

type Row = dict[str, Any]

_COMPARISON_KEYS = (
    *("test", "baseline", "score", "carbon_change", "robustness_change", "rcti", "eco_class"),
    *("reason", "in_doubt", "floor", "price", "grams_per_point"),
    *("robustness", "baseline_robustness", "joules", "baseline_joules"),
    *("co2_grams", "baseline_co2_grams", "volume", "repeat_over", "in_turns", "why_not_in_turns"),
    "machine_drift",
)
_SIDE_KEYS = (
    *("whole_joules", "whole_co2_grams", "serving_joules", "items"),
    *("training_joules", "training_given"),
)
_ENVIRONMENT_KEYS = ("meter", "measured", "grid", "grams_per_kwh", "pue")
_DECISION_KEYS = (
    *("recommended", "co2_grams_per_1000_items", "total_co2_grams", "embodied_co2_grams"),
    "is_sci_score",
)


def build_flat_rows(run: Run) -> list[Row]:
    """Return one row for each score of each pair, all with the same keys, parameters last."""
    pairs = group_by_pair(run)
    columns = _assign_parameter_columns(pairs, get_fixed_keys())
    measurements = {measurement.test: measurement for measurement in run.measurements}
    decisions, no_decision = _build_decisions(run, measurements), dict.fromkeys(_DECISION_KEYS)
    return [
        _flatten_comparison(comparison)
        | _flatten_provenance(run, measurements.get(comparison.test))
        | decisions.get(comparison.test, no_decision)
        | {column: pair.params.get(name) for name, column in columns.items()}
        for pair in pairs
        for comparison in pair.comparisons
    ]


def get_fixed_keys() -> list[str]:
    """Return the keys that every row has before its parameters."""
    comparison = Comparison.create_uncompared("", "", "")
    return [*_flatten_comparison(comparison), *_flatten_provenance(Run(), None), *_DECISION_KEYS]


def _flatten_provenance(run: Run, measurement: Measurement | None) -> Row:
    environment = measurement and measurement.setup
    return {key: getattr(environment, key, None) for key in _ENVIRONMENT_KEYS} | {
        "commit": run.commit,
        "time": run.time,
    }


def _build_decisions(run: Run, measurements: dict[str, Measurement]) -> dict[str, Row]:
    """Return the values of _DECISION_KEYS for each compared defence."""
    decisions = {}
    for group in group_candidates(run):
        recommended_test = build_recommendation(group, run.requirements).test
        for defence in group.defences:
            statement = build_carbon_statement(
                defence, group.volume, measurements, run.embodied_grams_per_hour
            )
            assert statement  # A file with a compared test that has no measurement is rejected.
            values = (
                defence.test == recommended_test,
                statement.grams_per_1000,
                statement.total_grams,
                None if run.embodied_grams_per_hour is None else statement.embodied_grams,
                statement.is_sci_score,
            )
            decisions[defence.test] = dict(zip(_DECISION_KEYS, values, strict=True))
    return decisions


def _assign_parameter_columns(pairs: Sequence[Pair], reserved: Iterable[str]) -> dict[str, str]:
    """Map each parameter to a column name, prefixed with `param_` if it is `reserved`."""
    columns = {name: name for pair in pairs for name in pair.params}
    reserved = set(reserved)
    used_names = reserved | columns.keys()
    for name in [name for name in columns if name in reserved]:
        while columns[name] in used_names:
            columns[name] = f"param_{columns[name]}"
        used_names.add(columns[name])
    return columns


def _flatten_comparison(comparison: Comparison) -> Row:
    robust = comparison.profile
    return {
        **{key: getattr(comparison, key) for key in _COMPARISON_KEYS},
        "repeats": len(robust.tests) if robust else None,
        "lower_is_better": robust.score.lower_is_better if robust else None,
        **_flatten_interval("carbon_change", comparison.carbon_interval),
        **_flatten_interval("robustness_change", comparison.robustness_interval),
        **_flatten_interval("rcti", comparison.rcti_interval),
        **_flatten_interval("serving_change", comparison.serving_change_interval),
        **_flatten_interval("training_change", comparison.training_change_interval),
        **_flatten_side("", robust),
        **_flatten_side("baseline_", comparison.baseline_profile),
        "excessive_accuracy_loss": comparison.excessive_accuracy_loss,
    }


def _flatten_side(prefix: str, side: SideSummary | None) -> Row:
    accuracy: Score | None = side.accuracy if side else None
    return {
        **{prefix + key: getattr(side, key, None) for key in _SIDE_KEYS},
        **_flatten_interval(f"{prefix}training_joules", side.training_interval if side else None),
        **_flatten_interval(f"{prefix}robustness", side.score.interval if side else None),
        f"{prefix}accuracy": accuracy.value if accuracy else None,
        **_flatten_interval(f"{prefix}accuracy", accuracy.interval if accuracy else None),
    }


def _flatten_interval(key: str, interval: Interval | None) -> Row:
    low, high = interval or (None, None)
    return {f"{key}_low": low, f"{key}_high": high}
