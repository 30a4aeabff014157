"""The history command: its error rates on simulated commits, and its speed."""

import math
import random
from functools import partial

import pytest

from pytest_rcti import reports
from pytest_rcti.comparison.change_points import find_change_points
from pytest_rcti.comparison.history import Conditions, PairHistory, Point
from pytest_rcti.comparison.metrics import SERVING
from pytest_rcti.comparison.steps import MIN_SEGMENT_LENGTH
from tests.helpers import build_paired_run
from tests.history.runs import save_runs, stamp_run

from .machine import measure_seconds, run_python

COMMIT_COUNT = 30
HISTORY_COUNT = 2_000
# An outlier is 5% to 30% above or below the true ratio.
OUTLIER_PROBABILITY, OUTLIER_RANGE = 0.03, (0.05, 0.3)
# Standard deviations of the log ratio between runs, on an idle and on a busy machine.
INTERLEAVED_NOISE, SEQUENTIAL_NOISE = (0.01, 0.025), (0.04, 0.08, 0.12)
CONDITIONS = Conditions("baseline", "cpu-time", False, "CPU", (), None, None, False)
CLI_PROGRAM = "import sys, pytest_rcti.cli as cli; sys.exit(cli.main())"


def simulate_pair(rng, name, noise, step_index=COMMIT_COUNT, is_irregular=False):
    """Return a pair whose ratio rises or falls by 10% at `step_index`.

    With `is_irregular`, 10% of the commits lack the pair, and the CPU changes once, which changes
    the ratio by 20%.
    """
    step_factor = rng.choice((0.9, 1.1))
    cpu_change_index = rng.randrange(COMMIT_COUNT) if is_irregular else COMMIT_COUNT
    points = []
    for index in range(COMMIT_COUNT):
        ratio = 2 * math.exp(rng.gauss(0, noise)) * (step_factor if index >= step_index else 1)
        if rng.random() < OUTLIER_PROBABILITY:
            ratio *= (1 + rng.uniform(*OUTLIER_RANGE)) ** rng.choice((-1, 1))
        conditions = CONDITIONS
        if index >= cpu_change_index:
            ratio, conditions = ratio * 1.2, CONDITIONS._replace(cpu="another CPU")
        if not (is_irregular and rng.random() < 0.1):
            points.append(Point(index, conditions, None, 1, {SERVING: ratio}))
    return PairHistory(name, (name,), points)


@pytest.mark.parametrize(
    ("noise", "pair_count", "is_irregular"),
    [
        *((noise, 1, False) for noise in (*INTERLEAVED_NOISE, *SEQUENTIAL_NOISE)),
        *((noise, 20, False) for noise in INTERLEAVED_NOISE),
        *((noise, 1, True) for noise in INTERLEAVED_NOISE),
    ],
)
def test_error_rates(record_metric, noise, pair_count, is_irregular):
    rng = random.Random(f"holdout {noise} {pair_count} {is_irregular}")
    simulate = partial(simulate_pair, rng, noise=noise, is_irregular=is_irregular)
    detected_count = false_count = additional_count = 0
    for _ in range(HISTORY_COUNT):
        pairs = [simulate(str(index)) for index in range(pair_count)]
        false_count += bool(find_change_points(pairs))
        step_index = rng.randint(MIN_SEGMENT_LENGTH, COMMIT_COUNT - MIN_SEGMENT_LENGTH)
        pairs[0] = simulate("0", step_index=step_index)
        matches = [
            step.test == "0" and abs(step.revision_index - step_index) <= 1
            for step in find_change_points(pairs)
        ]
        detected_count += any(matches)
        additional_count += not all(matches)
    # A step beside a change of hardware cannot be detected, so irregular histories have no target.
    has_target = noise in INTERLEAVED_NOISE and not is_irregular
    percent = 100 / HISTORY_COUNT
    record_metric("% of steps found", detected_count * percent, at_least=95 if has_target else None)
    record_metric("% of histories without a step that report one", false_count * percent, at_most=5)
    record_metric("% of histories with a step that name another commit", additional_count * percent)


def build_large_history(run_count=1_000, pair_count=20):
    """Yield runs whose pairs each have their own baseline, a noisy cost and one step."""
    rng = random.Random(0)
    for index in range(run_count):
        pairs = []
        for pair_index in range(pair_count):
            joules = 20 * rng.gauss(1, 0.01) * (1.1 if index > 40 * (pair_index + 1) else 1)
            extras = {"accuracy": rng.gauss(0.95, 0.003)}
            robust = joules, rng.gauss(0.75, 0.005), extras
            pairs.append((f"test_defence[{pair_index}]", (10, 0.5, extras), robust))
        yield stamp_run(build_paired_run(*pairs), index)


def test_speed(tmp_path, record_metric):
    paths = save_runs(build_large_history(), tmp_path)
    for format_name in reports.HISTORY_FORMATS:
        arguments = "-c", CLI_PROGRAM, "history", *paths, f"--format={format_name}"
        seconds = measure_seconds(run_python, tmp_path, *arguments)
        record_metric(f"{format_name}: seconds", seconds, at_most=10)
