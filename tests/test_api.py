"""measure(), compare() and load() outside a pytest run."""

from pathlib import Path

import pandas as pd
import pytest

from pytest_rcti import compare, load, measure
from pytest_rcti.measurement.context import MeterContext


class Meter:
    name, measured, resolution, joules = "exact", True, 0, 0

    def read(self):
        return {"cpu": self.joules}


@pytest.fixture(autouse=True)
def outside_pytest_run(monkeypatch):
    monkeypatch.setattr(MeterContext, "active_contexts", [])


def test_nested_blocks_can_be_passed_to_compare():
    meter = Meter()
    with measure(meter=meter, intensity=360) as outer_block:
        meter.joules += 10
        with measure(meter=meter) as inner_block:
            meter.joules += 10
    assert (outer_block.joules, outer_block.co2_grams, inner_block.joules) == (
        20,
        pytest.approx(0.002),
        10,
    )
    assert outer_block.seconds >= inner_block.seconds > 0
    comparison = compare(baseline=(inner_block, 0.5), robust=(outer_block, 0.75))
    assert (comparison.carbon_change, comparison.robustness_change, comparison.rcti) == (1, 0.5, 2)


def test_cpu_time_meter_measures_a_block():
    with measure(meter="cpu-time", country="France") as cost:
        sum(range(10**6))
    assert cost.problem is None
    assert 0 < cost.co2_grams / cost.joules * 3.6e6 < 100


@pytest.mark.parametrize(
    ("baseline", "robust", "message"),
    [
        ((0, 0.5), (1, 0.5), "its energy is 0 J"),
        ((-1, 0.5), (1, 0.5), "joules as a finite number"),
        ((1, 0.8), (1, 40), "a percentage against a fraction"),
        ((1, {"a": 1, "b": 1}), (1, {"a": 1, "b": 1}), "one score for each side"),
        (0.5, (1, 0.5), r"must be \(joules, score\)"),
    ],
)
def test_compare_rejects_invalid_arguments(baseline, robust, message):
    with pytest.raises(ValueError, match=message):
        compare(baseline=baseline, robust=robust)


def test_compare_rejects_a_block_below_the_meters_resolution():
    meter = Meter()
    meter.resolution = 100
    with measure(meter=meter) as cost:
        meter.joules += 1
    with pytest.raises(ValueError, match="too short"):
        compare(baseline=(cost, 1), robust=(1, 1))


@pytest.mark.parametrize("version", [1, 2])
def test_saved_run_converts_to_a_data_frame(version):
    run = load(Path(__file__).parent / "data" / f"version-{version}.json")
    table = pd.DataFrame(run.rows())
    assert list(table["score"]) == [comparison.score for comparison in run.comparisons] != []
    assert table["rcti"][0] == run.comparisons[0].rcti
