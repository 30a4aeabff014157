"""Training and serving, repeats, and baselines in other files."""

import pytest

COMPARE, SAVE = "--rcti-compare=ref.json", "--rcti-save=ref.json"
XDIST = ("-p", "xdist.plugin", "-n2")
STUDY = """
    from pytest_rcti import measure
    TRAINING, SERVING = {training}, {serving}

    @pytest.mark.rcti(baseline="test_it", params=dict(defence=0), repeat_over="seed", {marker})
    @pytest.mark.parametrize("seed", [0, 1, 2])
    @pytest.mark.parametrize("defence", [0, 1])
    def test_it(rcti, defence, seed):
        with measure() as rcti.training:
            consume_energy(TRAINING[defence] * (0.9, 1, 1.1)[seed if defence else 1])
        run(rcti, SERVING[defence], 0.5 + defence * (0.2, 0.25, 0.3)[seed])
        rcti.items, rcti.accuracy = 100, 0.9
"""


def write_study(suite, training=(1000, 3000), serving=(0.1, 0.1), marker=""):
    suite.write(STUDY.format(training=training, serving=serving, marker=marker))


def write_pair(suite, baseline, robust):
    suite.write(f"""
        from pytest_rcti import measure
        @pytest.fixture(scope="session")
        def trained():
            with measure(country="Iceland") as cost: consume_energy(500)
            return cost
        def test_base(rcti, trained): {baseline}; rcti.robustness = 0.5
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti, trained): {robust}; rcti.robustness = 0.75
    """)


@pytest.mark.parametrize(
    ("flags", "change"), [([], 3000 / 1500 - 1), (["--rcti-volume=10,000,000"], 21000 / 10500 - 1)]
)
def test_total_cost_is_training_plus_volume_times_energy_per_item(suite, flags, change):
    write_pair(
        suite,
        "rcti.training = trained; run(rcti, 0.1, 1); rcti.items = 100",
        "rcti.training = 1000; run(rcti, 0.02, 1); rcti.items = 10",
    )
    result = suite.run(*flags)
    assert result.rows[0]["carbon_change"] == pytest.approx(change)
    assert result.rows[0]["volume"] == (1e7 if flags else 1e6)
    baseline, robust = result.measured.values()
    assert (baseline["training_joules"], baseline["items"], baseline["training_given"]) == (
        500,
        100,
        False,
    )
    assert (robust["joules"], robust["training_given"]) == (pytest.approx(0.02), True)
    assert baseline["setup"]["grid"] == "world average"


def test_training_needs_no_metered_call(suite):
    write_pair(suite, "rcti.training = trained", "rcti.training = 750")
    (comparison,) = suite.run("-Werror").rows
    assert (comparison["rcti"], comparison["joules"], comparison["carbon_interval"]) == (
        1,
        None,
        None,
    )
    assert suite.pytester.runpytest("-Werror").ret == 0


@pytest.mark.parametrize(
    ("robust", "message"),
    [
        ("rcti.training = 0", "test_robust sets rcti.training and test_it.py::test_base does not"),
        ("rcti.items = 3", "sets rcti.items and"),
        ("rcti.accuracy = 1", "sets rcti.accuracy and"),
        ("rcti.items = 0", "a number above 0"),
        ("rcti.training = '5 J'", "must be what measure() yielded, or joules"),
        ("rcti.training = measure()", "block has not ended"),
    ],
)
def test_one_sided_or_invalid_cost_part_fails_the_test(suite, robust, message):
    write_pair(suite, "run(rcti, 1, 1)", f"run(rcti, 1, 1); {robust}")
    result = suite.run()
    result.assert_outcomes(passed=1, failed=1)
    assert message in result.text


def test_repeats_form_one_comparison_and_follow_their_baselines(suite):
    write_study(suite)
    result = suite.run("-v")
    order = [f"*test_it[[]{defence}-{seed}] PASSED*" for seed in range(3) for defence in range(2)]
    result.stdout.fnmatch_lines(order)
    (comparison,) = result.rows
    assert (comparison["carbon_change"], comparison["robustness"]) == pytest.approx((1, 0.75))
    # Student's t for three values that lie 300 J apart.
    assert comparison["profile"]["training_interval"] == pytest.approx([2254.8, 3745.2], abs=0.1)
    assert comparison["carbon_interval"][0] < 0.7 < 1.3 < comparison["carbon_interval"][1]
    assert comparison["robustness_interval"] == pytest.approx([0.2516, 0.7484], abs=1e-3)
    assert result.measured["test_it[1-2]"]["params"] == {"defence": 1, "seed": 2}


@pytest.mark.parametrize(
    "flags", [["--lf"], ["-k", "1-0"], XDIST, ["-p", "pytest_randomly", "--randomly-seed=1"]]
)
def test_last_repeat_fails_when_the_mean_exceeds_a_limit(suite, flags):
    write_study(suite, marker="min_robustness=0.76")
    full_result = suite.run()
    selected_result = suite.run(*flags, subprocess=flags == XDIST)
    for result in (full_result, selected_result):
        result.assert_outcomes(passed=5, failed=1)
        assert "robustness is 0.75, below" in result.measured["test_it[1-2]"]["failures"][0]


def test_failed_repeat_leaves_the_pair_uncompared(suite):
    suite.write(
        STUDY.format(training=(1, 1), serving=(1, 1), marker="")
        + "        assert seed != 1 or not defence"
    )
    assert suite.run().rows[0]["reason"] == "the repeat test_it[1-1] failed"


@pytest.mark.parametrize(
    ("training", "serving", "message"),
    [
        ((2000, 6000), (0.05, 0.05), None),
        ((1000, 3600), (0.1, 0.001), "training cost relative to the baseline regressed by +20.0%"),
        ((1000, 1000), (0.1, 0.12), "serving cost relative to the baseline regressed by +20.0%"),
        ((3000, 3000), (0.1, 0.1), "the baseline's training energy rose 3 times"),
    ],
)
def test_training_and_serving_are_gated_separately(suite, training, serving, message):
    write_study(suite)
    suite.run(SAVE)
    write_study(suite, training, serving)
    result = suite.run(COMPARE)
    assert result.ret == bool(message)
    assert (message or "") in result.text


@pytest.mark.parametrize(
    ("training", "serving", "expected_code"), [(1000, 0.05, 0), (1200, 0.1, 1)]
)
def test_training_is_gated_when_the_baseline_has_none(suite, training, serving, expected_code):
    def write_training(training, serving):
        call = f"run(rcti, {serving}, 1)"
        measured = (
            f"rcti.training = m = measure().__enter__(); consume_energy({training}); m.__exit__()"
        )
        write_pair(suite, f"rcti.training = 0; {call}", f"{measured}; {call}")

    write_training(1000, 0.1)
    suite.run(SAVE)
    write_training(training, serving)
    assert suite.run(COMPARE).ret == expected_code


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("100, 0.9", "100, 0.8", "accuracy regressed to 0.8"),
        ("rcti.items, rcti.accuracy", "rcti.items, _", "accuracy is in the reference"),
        (" as rcti.training", "", "rcti.training is in the reference"),
        ("[0, 1, 2]", "[2]", "other repeats"),
    ],
)
def test_removing_a_referenced_value_fails_the_gate(suite, old_text, new_text, message):
    write_study(suite)
    suite.run(SAVE)
    suite.write(
        STUDY.format(training=(1000, 3000), serving=(0.1, 0.1), marker="").replace(
            old_text, new_text
        )
    )
    result = suite.run(COMPARE)
    assert result.ret == 1
    assert message in result.text


@pytest.mark.parametrize(
    "flags",
    [[], ["a/test_a.py"], ["-k", "robust"], ["--lf"], XDIST, [*XDIST, "--dist=loadfile", "a"]],
    ids=["all", "path", "-k", "--lf", "xdist", "loadfile"],
)
def test_baseline_in_another_directory_is_measured_once(suite, flags):
    robust = """
        @pytest.mark.rcti(baseline="../z/test_z.py::TestIt::test_base", fail_above=1)
        def test_robust(rcti): run(rcti, 20, 0.75)
    """
    suite.write(robust, name="a/test_a")
    suite.write(robust, name="a/test_b")
    suite.write("@pytest.fixture\ndef joules(): return 10", name="z/fixtures")
    suite.pytester.makepyfile(**{"z/__init__": "", "z/conftest": "from .fixtures import joules"})
    suite.write(
        "class TestIt:\n def test_base(self, rcti, joules): run(rcti, joules, 0.5)", name="z/test_z"
    )
    if "--lf" in flags:
        suite.run()
    result = suite.run(*flags, subprocess="-n2" in flags)
    robust_count = 1 if "a/test_a.py" in flags else 2
    result.assert_outcomes(passed=1, failed=robust_count)
    assert [comparison["rcti"] for comparison in result.rows] == [2] * robust_count
