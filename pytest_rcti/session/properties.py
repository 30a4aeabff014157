"""A test's results in other tools' files: pytest-benchmark's JSON and JUnit's properties."""

from collections.abc import Sequence
from typing import Any

import pytest

from ..formatting import escape_control_characters
from ..models import Comparison, Measurement

_PREFIX = "rcti_"
_COMPARISON_FIELDS = ("carbon_change", "robustness_change", "rcti", "eco_class")


def add_properties(
    item: pytest.Item, benchmark: Any, measurement: Measurement, comparisons: Sequence[Comparison]
) -> None:
    values: dict[str, object] = {
        "joules": measurement.joules,
        "co2_grams": measurement.co2_grams,
        "seconds": measurement.seconds,
        "training_joules": measurement.training_joules,
        "items": measurement.items,
        "accuracy": measurement.accuracy,
        "meter": escape_control_characters(measurement.setup.meter),
        "measured": measurement.setup.measured,
    }
    values |= {_format_key("robustness", score.name): score.value for score in measurement.scores}
    for comparison in comparisons:
        values["baseline"] = escape_control_characters(comparison.baseline)
        for field in _COMPARISON_FIELDS:
            values[_format_key(field, comparison.score)] = getattr(comparison, field)
    properties = {
        _PREFIX + escape_control_characters(key): value
        for key, value in values.items()
        if value is not None
    }
    benchmark.extra_info.update(properties)
    item.user_properties += properties.items()
    if "robustness" in benchmark.extra_info and getattr(benchmark, "robustness", None) is None:
        # pytest-benchmark would write an array of outcomes as its repr.
        means = {score.name: score.value for score in measurement.scores}
        benchmark.extra_info["robustness"] = means.get(None, means or None)


def remove_properties(item: pytest.Item) -> None:
    item.user_properties[:] = [
        entry for entry in item.user_properties if not str(entry[0]).startswith(_PREFIX)
    ]


def _format_key(field: str, score_name: str | None) -> str:
    return field if score_name is None else f"{field}[{score_name}]"
