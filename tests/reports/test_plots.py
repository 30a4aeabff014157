import random
import re
from dataclasses import replace

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_rcti.models import Requirement
from pytest_rcti.reports import get_renderer
from pytest_rcti.reports.html.axes import fit_axis
from pytest_rcti.reports.html.drawing import draw_plot
from pytest_rcti.reports.html.figure import Axis, Curve, Plot, PlotPoint
from pytest_rcti.reports.html.plots import build_plots
from pytest_rcti.reports.html.series import find_series
from pytest_rcti.reports.pairs import group_by_pair
from pytest_rcti.reports.ranking import build_rankings

from ..helpers import build_finished_test, build_paired_run
from .runs import build_run, build_study, build_sweep
from .studies import build_failed_study


def index_plots(run):
    pairs = group_by_pair(run)
    return {
        plot.title: plot for plot in build_plots(build_rankings(pairs), pairs, run.requirements)[0]
    }


def test_study_plots_each_score_volume_and_epsilon():
    actual = index_plots(build_study())
    assert list(actual) == [
        *("pgd-0.3 against cost", "Total cost against volume", "RCTI against ε"),
        *("pgd-0.2 against cost", "pgd-0.1 against cost"),
    ]
    curve = next(curve for curve in actual["RCTI against ε"].curves if curve.name == "pgd-training")
    assert [x for x, _ in curve.points] == [0.1, 0.2, 0.3]
    assert curve.points[-1][1] == pytest.approx((358 / 90 - 1) / 8.7)
    curve = next(
        curve for curve in actual["Total cost against volume"].curves if curve.name == "jpeg"
    )
    for volume, ratio in curve.points:
        assert ratio == pytest.approx((40 + volume * 9e-4) / (40 + volume * 5e-5))


def test_volume_plot_highlights_the_cheapest_qualifying_defence():
    run = replace(build_study(), requirements=(Requirement("pgd-0.3", ">=", 0.5),))
    plot = index_plots(run)["Total cost against volume"]
    names = {curve.style: curve.name for curve in plot.curves if curve.name}
    first, second = (curve for curve in plot.curves if curve.is_highlight)
    assert [names[first.style], names[second.style]] == ["smoothing", "pgd-training"]
    break_even_volume = pytest.approx((308 - 60) / (2.6e-3 - 5e-5))
    assert first.points[-1][0] == break_even_volume == second.points[0][0]
    assert "smoothing, then pgd-training." in plot.caption


def test_volume_plot_without_requirement_highlights_a_defence():
    caption = index_plots(build_study())["Total cost against volume"].caption
    assert "the cheapest defence: squeezing, then fgsm-training." in caption


def test_defence_that_rejects_every_input_is_hollow():
    points = index_plots(build_failed_study())["pgd-0.3 against cost"].points
    hollow_names = {point.name for point in points if point.hollow}
    assert hollow_names & {"reject-all", "pgd-training"} == {"reject-all"}


def test_sweep_is_connected_in_order_with_score_intervals():
    run = build_sweep()
    plot = index_plots(run)["certified against energy"]
    assert [score for _, score in plot.curves[0].points] == [0.625, 0.65, 0.7, 0.75, 1]
    assert {point.y_interval for point in plot.points} == {
        measurement.scores[0].interval for measurement in run.measurements
    }
    assert max(point.y_interval[1] for point in plot.points) == 1


def test_sweep_across_baselines_is_plotted_despite_plot_limit():
    cases = [
        (f"f[{eps}]", (1, 0.5), (1 + eps, 1.0, {"params": {"eps": eps}})) for eps in range(1, 40)
    ]
    run = build_paired_run(*cases)
    assert index_plots(run)["RCTI against eps"].curves[0].points == [(e, e) for e in range(1, 40)]
    assert "Only 24 plots are drawn" in get_renderer("html")(run)


def test_models_of_a_sweep_share_one_plot():
    cases = [
        (
            f"f[{model}-{eps}]",
            (1, 0.5),
            (1 + factor * eps, 1.0, {"params": {"model": model, "eps": eps}}),
        )
        for model, factor in (("cnn", 1), ("resnet18", 2), ("vit", 3))
        for eps in (1, 2)
    ]
    assert {
        curve.name: curve.points
        for curve in index_plots(build_paired_run(*cases))["RCTI against eps"].curves
    } == {
        "f[cnn]": [(1, 1), (2, 2)],
        "f[resnet18]": [(1, 2), (2, 4)],
        "f[vit]": [(1, 3), (2, 6)],
    }


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["pgd-0.3", "pgd-0.05", "fgsm-0.1", "clean"], [[0.05, 0.3]]),
        (["8/255", "16/255", "2/255"], [[2, 8, 16]]),
        ([0.5, -1, True, None], [[-1, 0.5]]),
        (["l1", "l2", "resnet18", "resnet50"], []),
    ],
)
def test_values_differing_in_one_number_form_series(values, numbers):
    actual = find_series((None, {"x": value}, value) for value in values)
    assert [[number for number, _ in series.members] for series in actual] == numbers


def test_seeds_form_no_series():
    assert find_series((None, {"seed": seed}, seed) for seed in range(3)) == []


SCORES = st.just(0.0) | st.floats(1e-9, 1e6)
VALUES = st.tuples(st.floats(1e-9, 1e12), st.just(0.0) | st.floats(1e-6, 1e9), SCORES, SCORES)


@given(st.lists(VALUES, min_size=2, max_size=3))
def test_any_values_are_inside_axis_limits(cases):
    tests = [
        build_finished_test(
            f"t.py::f[{i}]", joules, {"1": a, "2": b}, {"training_joules": training}
        )
        for i, (joules, training, a, b) in enumerate(cases)
    ]
    for plot in index_plots(build_run(*tests)).values():
        for index, axis in enumerate((plot.x, plot.y)):
            vertices = [*plot.points, *(vertex for curve in plot.curves for vertex in curve.points)]
            values = [vertex[index] for vertex in vertices]
            layout = fit_axis(axis, values)
            assert all(0 < layout.normalize(value) < 1 for value in values)
            assert len(set(layout.labels)) == len(layout.labels) > 0


def make_plot(points=(), curves=(), x_axis=None):
    return Plot("title", "subject", "caption", x_axis or Axis("x"), Axis("y"), points, curves)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [(0, 0), (1, 1), (1e-9, 1e18), (-5, 5)])
def test_extreme_values_and_unbounded_intervals_give_finite_coordinates(values):
    points = [PlotPoint(value, value, 0, "name", (0, None), (value, None)) for value in values]
    assert not re.search(r"nan|inf", draw_plot(make_plot(points)).svg)


def test_svg_is_reproducible_and_ignores_rc_params():
    plot = make_plot([PlotPoint(1, 2, 0, "a")], [Curve([(1, 2), (3, 4)], 1, "b")])
    expected = draw_plot(plot)
    with matplotlib.rc_context({"text.usetex": True, "lines.marker": "x", "font.size": 30}):
        assert draw_plot(plot) == expected
        assert matplotlib.rcParams["font.size"] == 30
    assert "http" not in expected.svg


def test_svg_size_is_bounded_for_many_points():
    uniform = random.Random(0).uniform
    points = [PlotPoint(uniform(1, 2), uniform(1, 2), 0, y_interval=(1, 2)) for _ in range(50_000)]
    assert len(draw_plot(make_plot(points)).svg) < 400_000


@pytest.mark.parametrize("count", [1, 2, 3, 1000])
def test_index_axis_has_ticks_only_at_existing_indices(count):
    layout = fit_axis(Axis("commit", is_index=True), range(count))
    assert layout.ticks
    assert set(layout.ticks) <= set(range(count))
