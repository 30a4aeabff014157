import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from pytest_rcti.comparison.recommendation import build_recommendations
from pytest_rcti.comparison.statistics import Estimate
from pytest_rcti.direction import lower_is_better
from pytest_rcti.reports import dominance

from ..helpers import build_finished_test, build_paired_run
from .runs import add_regression, assemble_run, build_run, build_study, render, render_flat, require


def parse_first_table(run):
    """The first table's lines, from its heading to its notes, split into words."""
    lines = render("text", run).split("\n\n")[1].splitlines()[1:]
    return [line.split() for line in lines if not line.startswith(" ")]


def test_typical_study_fits_one_block_cheapest_first():
    heading, *lines = parse_first_table(build_study(seeds=(0, 1, 2)))
    assert " ".join(heading) == (
        "defence cost CO2 training per item accuracy pgd-0.3 pgd-0.2 pgd-0.1 RCTI class"
    )
    assert [line[0] for line in lines] == [
        *("standard", "fgsm-training", "squeezing", "pgd-training", "art-pgd", "jpeg", "smoothing")
    ]
    assert " ".join(lines[3]) == (
        "pgd-training 361 J 47.6 mg 311 J 50 µJ 0.980 0.870 0.920 0.960 0.344^ eco-efficient"
    )
    assert [line[0] for line in lines if line[1] == "*"] == ["art-pgd", "jpeg"]


def test_many_scores_continue_in_another_block():
    scores = {f"attack-{i}": 0.5 for i in range(20, 0, -1)}
    text = render("text", build_paired_run(("a", (1, scores), (2, scores))))
    headings = [line.split() for line in text.splitlines() if line.startswith("defence")]
    assert len(headings) > 1
    assert [word for line in headings for word in line if "attack" in word] == list(scores)


def test_break_even_volume_is_reported():
    text = render_flat("text", require(build_study(), "pgd-0.3>=0.6"))
    # (308 J - 60 J) / (2.6 mJ - 50 µJ)
    assert "smoothing below 97,300 items; pgd-training above 97,300 items" in text
    assert "volume: 1,000,000 items" in text
    assert "a training that was measured only once" in text
    assert "measured only once" not in render_flat("text", build_study(seeds=(0, 1)))


def test_costs_within_noise_have_no_break_even():
    def build_pair(joules):
        trained = build_finished_test("t.py::a", joules, 0.9, {"training_joules": 200.0})
        return build_run(
            build_finished_test("t.py::b", 1, 0.5, {"training_joules": 100.0}), trained
        )

    assert "b below 1,000 calls" in render_flat("text", build_pair(0.9))
    assert "b below" not in render_flat("text", build_pair([0.989, 0.99, 0.991]))
    assert "b below" not in render_flat("text", build_pair([0.7, 0.95, 1.2]))


def test_wide_interval_of_two_repeats_keeps_break_even():
    run = require(build_study(seeds=(0, 50)), "pgd-0.3>=0.6")
    assert "by volume: smoothing below" in render_flat("text", run)


def test_energy_is_per_call_without_training_or_items():
    run = build_paired_run(("a", (10, 0.5), (20, 0.75)))
    assert parse_first_table(run)[2] == [
        "a",
        "20",
        "J",
        "2.64",
        "mg",
        "+100%",
        "0.750",
        "2",
        "eco-costly",
    ]
    assert "energy: 20 J vs 10 J" in render_flat("detail", run)
    assert "volume" not in render_flat("detail", run)


ESTIMATES = st.builds(Estimate.from_half_width, st.integers(0, 4), st.integers(0, 1))


@given(st.lists(st.tuples(*[ESTIMATES] * 3), max_size=30), st.sampled_from([1, 4, 4096]))
def test_dominance_agrees_with_its_definition(vectors, batch_size):
    def dominates(first, second):
        pairs = list(zip(first, second, strict=True))
        return all(x.value >= y.value for x, y in pairs) and any(x.low > y.high for x, y in pairs)

    expected = [next((i for i, a in enumerate(vectors) if dominates(a, b)), None) for b in vectors]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dominance, "_BATCH_SIZE", batch_size)
        assert dominance.find_dominators(vectors) == expected


def test_dominance_uses_accuracy_and_score_direction():
    def build_test(name, joules, attack_success, accuracy):
        return build_finished_test(
            f"t.py::{name}", joules, lower_is_better(attack_success), {"accuracy": accuracy}
        )

    defences = (
        build_test("a", 2, 0.1, 0.8),
        build_test("weaker", 3, 0.2, 0.8),
        build_test("accurate", 4, 0.2, 0.85),
    )
    text = render_flat("text", build_run(build_test("base", 1, 0.9, 0.9), *defences))
    assert "beyond the intervals): weaker by a Recommendation" in text


def test_shards_from_different_machines_are_ranked_by_their_change():
    slow = build_run(
        build_finished_test("t.py::b", 10, 0.5), build_finished_test("t.py::lower", 20, 0.9)
    )
    fast = build_run(
        build_finished_test("t.py::b", 1, 0.5), build_finished_test("t.py::higher", 5, 0.9)
    )
    merged = assemble_run(
        [*slow.measurements, fast.measurements[1]], slow.comparisons + fast.comparisons
    )
    assert [line[:2] for line in parse_first_table(merged)[2:]] == [["lower", "&"], ["higher", "*"]]


@pytest.mark.parametrize(
    ("tests", "names"),
    [
        (["t.py::f[mnist-none-0]", "t.py::f[mnist-pgd-0]", "t.py::f[mnist-a-b-0]"], "none pgd a-b"),
        (["u.py::base", "t.py::f[1e-05]", "t.py::f[2e-05]"], "base 1e-05 2e-05"),
        (["t.py::base", "t.py::f[1]", "t.py::g[1]"], "base f[1] g[1]"),
        (["t.py::base", "t.py::f", "u.py::f"], "base t.py::f u.py::f"),
        (["u.py::f", "t.py::f", "t.py::g"], "u.py::f f g"),
    ],
)
def test_row_labels_omit_common_parts(tests, names):
    run = build_run(*(build_finished_test(test, i + 1, i + 1) for i, test in enumerate(tests)))
    assert " ".join(line[0] for line in parse_first_table(run)[1:]) == names


@pytest.mark.parametrize("baseline_value", [0, None])
def test_baseline_row_names_its_parameter_like_other_rows(baseline_value):
    tests = [
        build_finished_test(f"t.py::f[{eps}]", index, index, {"params": {"eps": eps}})
        for index, eps in enumerate([baseline_value, 0.1, 0.2], start=1)
    ]
    labels = [line[0] for line in parse_first_table(build_run(*tests))[1:]]
    assert labels == [f"eps={baseline_value}", "eps=0.1", "eps=0.2"]


def test_legend_defines_rcti_and_only_the_classes_shown():
    run = build_paired_run(("a", (10, {"x": 0.5, "y": 0.5}), (20, {"x": 0.75, "y": 0.4})))
    for format_name, expected in [
        ("text", ["eco-costly"]),
        ("detail", ["eco-costly", "eco-critical"]),
    ]:
        text = render(format_name, run)
        assert "RCTI (Robustness-Carbon Trade-off Index): " in text
        assert re.findall(r"^(eco-\w+): ", text, re.MULTILINE) == expected


def build_trained_pair(training_joules, drift):
    baseline = build_finished_test("t.py::b", 1, 0.5, {"training_joules": 100.0})
    robust = build_finished_test("t.py::a", 0.1, 0.9, {"training_joules": training_joules})
    return build_run(baseline, robust, drift=drift)


@pytest.mark.parametrize("format_name", ["text", "markdown", "html", "latex"])
def test_report_states_drift_only_if_intervals_include_it(format_name):
    assert "drift: 50% (--rcti-drift)" in render(format_name, build_trained_pair(200.0, 0.5))
    assert "drift" not in render(format_name, build_trained_pair(200.0, 0))


def test_trainings_within_drift_have_no_break_even():
    def count_ranges(training_joules, drift):
        return len(build_recommendations(build_trained_pair(training_joules, drift))[0].ranges)

    assert [count_ranges(130.0, 0), count_ranges(130.0, 0.5), count_ranges(200.0, 0.5)] == [2, 1, 2]


def test_wide_characters_keep_columns_aligned():
    run = build_run(
        build_finished_test("t.py::base", 1, 0.5),
        build_finished_test("t.py::漢字漢字漢字", 2, 0.75),
    )
    rows = [line for line in render("text", run).splitlines() if " J " in line]
    assert [wcswidth(row.partition(" J ")[0]) for row in rows] == [18, 18]


def test_each_sequential_reason_is_printed_once():
    run = build_study()
    rows = [replace(row, why_not_in_turns="it uses pedantic") for row in run.comparisons[:6]]
    text = render_flat("text", replace(run, comparisons=(*rows, *run.comparisons[6:])))
    assert text.count("measured sequentially: it uses pedantic") == 1
    assert "art-pgd *~" in text
    assert text.count("~") == 3


def test_detail_is_shown_when_verbose_or_failed():
    run = add_regression(build_study(), "smoothing", "pgd-0.2")
    counts = [
        render_flat(format_name, run).count("total cost at")
        for format_name in ("text", "detail", "without-table")
    ]
    assert counts == [1, 6, 1]
    assert (
        render_flat("text", add_regression(build_study(), "standard", None)).count("total cost at")
        == 6
    )
    assert render("without-table", build_study()) == ""


def test_detail_shows_points_and_tradeoff_ratio():
    text = render_flat("detail", build_paired_run(("a", (100, 0.555), (10.8, 0.035))))
    assert "0.555 0.035 -52.0 -93.7%" in text
    assert "based on the trade-off ratio, 1.8 " in text


def test_manual_examples_match_real_output():
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    examples = [block.split("```")[0] for block in manual.split("```text\n")[1:]]
    assert len(examples) == 2
    run = build_study(seeds=(0, 1, 2))
    assert examples[0] == render("text", run)
    assert examples[1] in render("detail", run)
