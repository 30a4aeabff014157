import pytest

from pytest_rcti.reports.export import build_flat_rows
from pytest_rcti.saved_runs import apply_options

from ..helpers import build_finished_test
from .runs import build_run, render_flat

OPTIONS = {"intensity": "100", "pue": "1.5", "embodied": "10"}


def build_pair(options, **overrides):
    """The defence trains with 1 kWh in 1 h, and serves 1,000,000 items with 2 kWh in 4 h."""
    extras = {"training_joules": 3.6e6, "training_seconds": 3600, "items": 100, "seconds": 1.44}
    run = build_run(
        build_finished_test("t.py::base", 360, 0.5, extras | overrides),
        build_finished_test("t.py::robust", 720, 0.9, extras | overrides),
    )
    return apply_options(run, options, (), "--")


def test_statement_adds_operational_and_embodied_carbon():
    [row] = build_flat_rows(build_pair(OPTIONS))
    assert row["whole_co2_grams"] == pytest.approx(3 * 100 * 1.5)
    assert row["embodied_co2_grams"] == pytest.approx(5 * 10)
    assert row["total_co2_grams"] == pytest.approx(500)
    assert row["co2_grams_per_1000_items"] == pytest.approx(0.5)
    [default] = build_flat_rows(build_pair({}))
    for key in ("whole_joules", "joules", "rcti", "carbon_change"):
        assert row[key] == default[key]


@pytest.mark.parametrize("format_name", ["text", "markdown", "latex"])
def test_report_gives_the_figures_and_their_basis(format_name):
    text = render_flat(format_name, build_pair(OPTIONS))
    for expected in (
        *("450 g", "500 mg", "500 g", "boundary: the training and the benchmarked calls"),
        "energy measured by exact; grid as given at 100 g CO2/kWh; PUE 1.5",
        *("embodied carbon: 10 g per hour", "SCI score"),
    ):
        assert expected in text


@pytest.mark.parametrize("omitted", OPTIONS)
def test_missing_option_gives_no_sci_score(omitted):
    options = {name: value for name, value in OPTIONS.items() if name != omitted}
    assert "SCI" not in render_flat("text", build_pair(options))


@pytest.mark.parametrize("omitted", ["items", "training_seconds"])
def test_missing_measurement_gives_no_sci_score(omitted):
    assert "SCI" not in render_flat("text", build_pair(OPTIONS, **{omitted: None}))
