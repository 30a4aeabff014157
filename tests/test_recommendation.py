import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_rcti.comparison.recommendation import build_recommendations
from pytest_rcti.comparison.requirements import parse_requirement
from pytest_rcti.direction import lower_is_better
from pytest_rcti.errors import InputError
from pytest_rcti.models import Limits, Requirement, VolumeRange
from pytest_rcti.storage import schema

from .helpers import build_finished_test, read_code_blocks
from .reports.runs import build_run, build_study, make_outcomes, render, render_flat, require


def build_test(name, training, joules, score, **extras):
    extras = {"training_joules": training, "training_given": True, **extras}
    return build_finished_test(f"t.py::{name}", joules, score, extras)


COSTS = st.tuples(st.integers(0, 10**6), st.integers(1, 100), st.sampled_from([0.2, 0.5, 0.9]))


@settings(deadline=None)
@given(st.lists(COSTS, min_size=2, max_size=10), st.integers(1, 10**7))
def test_ranges_cover_all_volumes_with_the_cheapest_test(costs, volume):
    tests = [build_test(index, *cost) for index, cost in enumerate(costs)]
    run = require(build_run(*tests, volume=volume), "robustness>=0.5")
    [recommendation] = build_recommendations(run)
    ranges = recommendation.ranges
    assert (ranges[0].min_volume, ranges[-1].max_volume) == (0, None)
    assert all(low.max_volume == high.min_volume for low, high in pairwise(ranges))
    qualifying = {f"t.py::{index}": cost for index, cost in enumerate(costs) if cost[2] >= 0.5}
    if not qualifying:
        assert (recommendation.test, ranges) == (None, (VolumeRange(None, 0, None),))
        return
    claims = [(recommendation.test, volume)]
    claims += [(entry.test, entry.min_volume) for entry in ranges]
    claims += [(entry.test, entry.max_volume or 1e12) for entry in ranges]
    for test, at_volume in claims:
        totals = {name: cost[0] + at_volume * cost[1] for name, cost in qualifying.items()}
        assert totals[test] == pytest.approx(min(totals.values()))


def test_noise_in_serving_gives_no_break_even():
    run = build_run(
        build_test("base", 10, [0.9, 1, 1.1], 0.1),
        build_test("short", 20, [0.95, 1.05, 1.15], 0.9),
        build_test("long", 200, [0.9, 1, 1.1], 0.9),
    )
    [recommendation] = build_recommendations(require(run, "robustness>=0.9"))
    assert recommendation.ranges == (VolumeRange("t.py::short", 0, None),)


def test_identical_work_is_tied_and_not_dominated():
    tests = (
        build_finished_test(f"t.py::copy{index}", [0.9 + index / 100, 1, 1.1], 0.5)
        for index in range(4)
    )
    text = render_flat("text", build_run(*tests))
    assert "dominated" not in text
    assert "tied with copy1, copy2, copy3" in text


def test_dominance_names_the_volumes_at_which_it_holds():
    text = render_flat("text", build_study())
    assert "* dominated at 1,000,000 items" in text
    # (95 J - 40 J) / (900 µJ - 50 µJ)
    assert "art-pgd by pgd-training, jpeg by fgsm-training (only above 64,700)" in text


@pytest.mark.parametrize("format_name", ["text", "markdown", "latex"])
def test_report_names_recommendation_and_ranges(format_name):
    text = render_flat(format_name, require(build_study(), "pgd-0.3>=0.6", "accuracy>=97%"))
    assert "Recommendation: pgd-training (47.2 mg CO2) is the cheapest" in text
    assert "smoothing below 97,300 items; pgd-training above 97,300 items" in text


def test_manual_example_matches_real_output():
    run = require(build_study(), "pgd-0.3>=0.6", "accuracy>=0.97")
    assert read_code_blocks("docs/decisions.md", "text")[0] in render("text", run)


def test_unmet_requirements_report_the_nearest_values():
    text = render_flat("text", require(build_study(), "pgd-0.3>=0.85", "accuracy>=0.985"))
    assert "no defence qualifies" in text
    assert "the best pgd-0.3 that meets the other requirements is 0.4 (squeezing)" in text


def test_requirement_inside_the_interval_is_reported_as_uncertain():
    assert "is uncertain: it scores" in render_flat("text", require(build_study(), "pgd-0.3>=0.85"))
    assert "it scores" not in render_flat("text", require(build_study(), "pgd-0.3>=0.7"))


def test_levels_follow_a_score_where_lower_is_better():
    costs = {"base": (1, 0.9), "filter": (2, 0.4), "slow": (3, 0.5), "judge": (4, 0.1)}
    tests = (
        build_finished_test(f"t.py::{name}", joules, lower_is_better(score))
        for name, (joules, score) in costs.items()
    )
    lines = render("text", build_run(*tests)).splitlines()
    levels = [line.partition(" (")[0].strip() for line in lines if line.startswith("  <=")]
    assert levels == ["<= 0.9: base", "<= 0.4: filter", "<= 0.1: judge"]


@pytest.mark.parametrize(
    ("accuracy", "max_drop", "is_eligible"),
    [(0, None, False), (0.39, None, False), (0.4, None, True), (0.1, 0.7, True), (0.1, 0.6, False)],
)
def test_loss_of_over_half_the_accuracy_is_critical(accuracy, max_drop, is_eligible):
    limits = Limits(max_accuracy_drop=max_drop)
    run = build_run(
        build_finished_test("t.py::none", 10, make_outcomes(0), {"accuracy": 0.8}),
        build_finished_test(
            "t.py::block", 1, make_outcomes(1), {"accuracy": accuracy, "limits": limits}
        ),
    )
    assert run.comparisons[0].eco_class == ("eco-ideal" if is_eligible else "eco-critical")
    assert build_recommendations(run)[0].test == ("t.py::block" if is_eligible else "t.py::none")
    text = render("text", run)
    assert (text.index("\nblock") < text.index("\nnone")) == is_eligible
    content = json.loads(schema.serialize_run(run))
    del content["comparisons"][0]["excessive_accuracy_loss"]
    assert build_recommendations(schema.parse_run(json.dumps(content))) == build_recommendations(
        run
    )


def test_json_has_recommendations_except_in_a_reference():
    run = require(build_study(), "pgd-0.3>=0.85")
    test = "t.py::test_defence[pgd-training-0]"
    assert json.loads(schema.serialize_run(run))["recommendations"] == [
        {
            "baseline": "t.py::test_defence[standard-0]",
            "test": test,
            "ranges": [{"test": test, "min_volume": 0, "max_volume": None}],
        }
    ]
    assert "recommendations" not in schema.serialize_run(replace(run, kind="reference"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pgd-0.3>=0.85", ("pgd-0.3", ">=", 0.85)),
        (" accuracy ≥ 97 % ", ("accuracy", ">=", 0.97)),
        ("ε<=8/255<=.1", ("ε<=8/255", "<=", 0.1)),
    ],
)
def test_requirement_is_parsed(text, expected):
    assert parse_requirement("--require", text) == Requirement(*expected)


@pytest.mark.parametrize(
    "text",
    [
        *("", "accuracy", "accuracy>0.9", "accuracy=0.9", "accuracy=>0.9", ">=0.9", "accuracy>="),
        *("accuracy>=0,9", "accuracy>=nan", "accuracy>=1e999", "accuracy>=-1", "pgd>=0.5"),
    ],
)
def test_invalid_requirement_lists_the_valid_names(text):
    with pytest.raises(InputError, match=r"pgd-0\.3, pgd-0\.2, pgd-0\.1, accuracy"):
        require(build_study(), text)


def test_percentage_without_its_sign_is_rejected():
    with pytest.raises(InputError, match=r"write 0\.97 or 97%"):
        require(build_study(), "accuracy>=97")
