"""A run in the input formats of two benchmark trackers: Bencher and github-action-benchmark."""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from ..comparison.metrics import ACCURACY, COST, SERVING, TRAINING, Metric, extract_metrics
from ..errors import InputError
from ..formatting import escape_control_characters, format_score_name
from ..models import Interval, Run, Score
from .pairs import Pair, group_by_pair

# Bencher rejects longer names.
_MAX_BENCHMARK_BYTES, _MAX_MEASURE_BYTES = 1024, 64
_DIGEST_LENGTH = 8


class _Value(NamedTuple):
    name: str
    value: float
    interval: Interval | None
    is_ratio: bool = False
    lower_is_better: bool = True


def render_bencher(run: Run) -> str:
    """Return Bencher Metric Format JSON, with one benchmark for each pair.

    Raises:
        InputError: `run` has no compared pair.
    """
    content = {
        _truncate_name(escape_control_characters(pair.comparisons[0].test), _MAX_BENCHMARK_BYTES): {
            _truncate_name(value.name, _MAX_MEASURE_BYTES): _build_bencher_metric(value)
            for value in _collect_values(pair)
        }
        for pair in _get_compared_pairs(run)
    }
    return json.dumps(content, allow_nan=False, indent=1) + "\n"


def render_github_action_benchmark(run: Run) -> str:
    """Return the entries of that action's `customSmallerIsBetter` tool.

    Raises:
        InputError: `run` has no compared pair.
    """
    entries = [
        _build_action_entry(pair, value)
        for pair in _get_compared_pairs(run)
        for value in _collect_values(pair)
    ]
    return json.dumps(entries, allow_nan=False, indent=1) + "\n"


def _get_compared_pairs(run: Run) -> list[Pair]:
    if pairs := [pair for pair in group_by_pair(run) if pair.compared]:
        return pairs
    raise InputError(
        "the run has 0 compared pairs, and this format needs at least 1: "
        "run `pytest-rcti show` without --format to see why"
    )


def _collect_values(pair: Pair) -> Iterator[_Value]:
    """Costs are ratios and not changes, because both trackers divide one value by another."""
    first, values = pair.compared[0], extract_metrics(pair.compared)
    intervals: dict[Metric, Interval | None] = {COST: first.carbon_interval}
    if SERVING in values and TRAINING in values:
        intervals[SERVING] = first.serving_change_interval
        intervals[TRAINING] = first.training_change_interval
    for metric, interval in intervals.items():
        if interval:
            low, high = interval
            interval = 1 + low, None if high is None else 1 + high
        yield _Value(f"{metric.kind}-ratio", values[metric], interval, is_ratio=True)
    if accuracy := first.profiles[0].accuracy:
        yield _convert_score(ACCURACY.kind, accuracy)
    for comparison in pair.compared:
        name = escape_control_characters(format_score_name(comparison.score))
        yield _convert_score(f"score {name}", comparison.profiles[0].score)


def _convert_score(name: str, score: Score) -> _Value:
    return _Value(name, score.value, score.interval, lower_is_better=score.lower_is_better)


def _build_bencher_metric(value: _Value) -> dict[str, float]:
    low, high = value.interval or (None, None)
    fields = {"value": value.value, "lower_value": low, "upper_value": high}
    return {key: number for key, number in fields.items() if number is not None}


def _build_action_entry(pair: Pair, value: _Value) -> dict[str, str | float]:
    """One file has one direction, so a score where higher is better is inverted."""
    low, high = value.interval or (None, None)
    half_width = None if low is None or high is None else (high - low) / 2
    name, number = value.name, value.value
    if not value.lower_is_better and number <= 1:
        name, number = f"1 - {name}", 1 - number
    elif not value.lower_is_better:
        name, number, half_width = f"1 / {name}", 1 / number, half_width and half_width / number**2
    first = pair.compared[0]
    entry: dict[str, str | float] = {
        "name": f"{escape_control_characters(first.test)}: {name}",
        "unit": "x baseline" if value.is_ratio else "score",
        "value": number,
        "extra": f"against {escape_control_characters(first.baseline)}",
    }
    return entry | {"range": f"± {half_width:.3g}"} if half_width else entry


def _truncate_name(name: str, max_bytes: int) -> str:
    """Shorten a long name, and append a digest that keeps it distinct."""
    encoded = name.encode()
    if len(encoded) <= max_bytes:
        return name
    prefix = encoded[: max_bytes - _DIGEST_LENGTH - 1].decode(errors="ignore")
    return f"{prefix} {hashlib.sha256(encoded).hexdigest()[:_DIGEST_LENGTH]}"
