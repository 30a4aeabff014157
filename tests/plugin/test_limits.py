from xml.etree import ElementTree

import pytest


@pytest.mark.parametrize(
    ("baseline", "robust", "marker", "message"),
    [
        ((10, 0.5), (20, 0.75), "fail_above=2", None),
        ((10, 0.5), (20, 0.75), "fail_above=1.9", "RCTI is 2, above fail_above=1.9"),
        ((10, 0.5), (2, 0.4), "fail_above=0.3", None),
        ((10, 0.5), (8, 0.1), "fail_above=3", "over carbon saved) is 16"),
        ((10, 0.5), (1, 0.5), "fail_above=0", None),
        ((10, 0.5), (10.1, 0.5), "fail_above=0", None),
        ((10, 0.5), (11, 0.1), "fail_above=99", "eco-critical"),
        ((10, 0), (8, 0.86), "fail_above=1", None),
        ((10, 0.002), (100, 0.03), "fail_above=1", "RCTI is 32.1"),
        ((10, 0), (20, 7), "fail_above=99", "the baseline's robustness is 0"),
        ((10, 0), (5, 7), "fail_above=0", None),
        (([9, 10, 11], 0.5), ([9.3, 10.3, 11.3], 0.5), "fail_above=1", None),
        (([9, 10, 11], 0.5), ([8, 9, 10], 0.49), "fail_above=99", "eco-critical"),
        ((10, 0.5), ([20, 20, 200], 0.5), "fail_above=99", "eco-critical"),
        (
            (10, 0.5),
            ([18, 23, 28], 0.8),
            "fail_above=2",
            "lower end of the carbon interval would pass",
        ),
        ((10, {"a": 1, "b": 1}), (20, {"a": 0.9, "b": 0.1}), "min_robustness={'a': 0.8}", None),
        ((10, {0.3: 1}), (20, {0.3: 0.7}), "min_robustness={0.3: 0.8}", "0.3 is 0.7, below"),
        ((10, {"a": 1}), (20, {"a": 1}), "min_robustness={'b': 0}", "the test's scores are a"),
        ((10, 50), (20, 40), "min_robustness=0.7", "a percentage against a fraction"),
        ((10, 0.8), (100, 40.0), "", "a percentage against a fraction"),
        ((10, 0.5), (20, 0.7), "max_accuracy_drop=0.1", "without rcti.accuracy"),
        ((10, 0), (20, 0.9), "min_robustness=0.9, max_joules=20", None),
        ((10, 0.5), (20, 0.7), "min_robustness=0.8", "0.7, below min_robustness=0.8"),
        ((10, 0.5), (20, 0.7), "max_joules=19", "20 J, above max_joules=19"),
        ((10, 0.5), (0, 0.7), "max_joules=19", "without a measurement"),
    ],
)
def test_exceeded_limit_fails_the_robust_test(suite, baseline, robust, marker, message):
    suite.pair(baseline, robust, marker)
    result = suite.run("--junitxml=junit.xml")
    failed_cases = ElementTree.parse(suite.path / "junit.xml").findall(".//testcase[failure]")
    assert result.ret == len(failed_cases) == bool(message)
    if message:
        assert failed_cases[0].get("name") == "test_robust"
        assert message in failed_cases[0].find("failure").text


@pytest.mark.parametrize(
    ("ini", "flag", "marker", "expected_code"),
    [(1, None, "", 1), (1, 3, "", 0), (3, 1, "", 1), (1, 1, "fail_above=3", 0)],
)
def test_fail_above_precedence_is_marker_then_flag_then_ini(
    suite, ini, flag, marker, expected_code
):
    suite.pair(marker=marker)
    suite.pytester.makeini(f"[pytest]\nrcti_fail_above = {ini}")
    assert suite.run(*[f"--rcti-fail-above={flag}"] * bool(flag)).ret == expected_code


def test_xfailed_gate_failure_still_serves_as_a_baseline(suite):
    suite.write("""
        @pytest.mark.xfail(strict=True)
        @pytest.mark.rcti(max_joules=1)
        def test_a(rcti): run(rcti, 10, 1)
        @pytest.mark.rcti(baseline="test_a", fail_above=1)
        def test_b(rcti): run(rcti, 10, 2)
    """)
    suite.run().assert_outcomes(xfailed=1, passed=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-k", "test_base"], "no pair was compared"),
        (["-k", "nothing"], "no pair was compared"),
        (["--benchmark-skip"], "no pair was compared"),
        (["--benchmark-disable"], "benchmarks are disabled"),
    ],
)
def test_gate_fails_without_a_compared_pair(suite, flags, message):
    suite.pair()
    result = suite.run("--rcti-fail-above=99", *flags)
    assert result.ret == 1
    assert message in result.text


@pytest.mark.parametrize(
    "skip_decorator",
    [
        "@pytest.mark.skip",
        "@pytest.mark.xfail(run=False)",
        "@pytest.mark.usefixtures('missing_module')",
    ],
)
@pytest.mark.parametrize(
    "gate",
    [
        "max_joules=99",
        "min_robustness=0",
        "baseline='test_base', fail_above=99",
        "baseline='test_base', max_accuracy_drop=0.5",
    ],
)
def test_skipping_a_gated_test_is_an_error(suite, skip_decorator, gate):
    suite.write(f"""
        @pytest.fixture
        def missing_module(): pytest.importorskip("nothing_of_this_name")
        def test_base(rcti): run(rcti, 10, 1)
        @pytest.mark.rcti(baseline="test_base", fail_above=99)
        def test_other(rcti): run(rcti, 10, 1)
        {skip_decorator}
        @pytest.mark.rcti({gate})
        def test_gated(rcti): run(rcti, 10, 1)
    """)
    result = suite.run()
    result.assert_outcomes(passed=2, errors=1)
    assert "cannot pass" in result.measured["test_gated"]["failures"][0]
    assert suite.run("-k", "not gated").ret == 0


def test_skipped_test_without_a_gate_stays_skipped(suite):
    suite.pair()
    result = suite.run("--benchmark-skip")
    result.assert_outcomes(skipped=2)
    assert "test_robust: not compared: the test was skipped" in result.text


@pytest.mark.parametrize(
    ("accuracy", "attack_success", "message"),
    [
        (0.97, 0.2, None),
        (0.96, 0.2, "a drop of 3 points, above max_accuracy_drop=0.02"),
        (0.99, 0.21, "attack_success is 0.21, above min_robustness=0.2"),
    ],
)
def test_limits_apply_to_accuracy_drop_and_to_lower_is_better_scores(
    suite, accuracy, attack_success, message
):
    suite.write(f"""
        from pytest_rcti import lower_is_better
        def test_base(rcti):
            run(rcti, 10, dict(attack_success=lower_is_better(0.9)))
            rcti.accuracy = 0.99
        @pytest.mark.rcti(baseline="test_base", fail_above=1, max_accuracy_drop=0.02,
                          min_robustness=dict(attack_success=0.2))
        def test_robust(rcti):
            run(rcti, 15, dict(attack_success=lower_is_better({attack_success})))
            rcti.accuracy = {accuracy}
    """)
    result = suite.run()
    assert [(row["score"], row["eco_class"]) for row in result.rows] == [
        ("attack_success", "eco-efficient")
    ]
    assert result.ret == bool(message)
    assert (message or "") in result.text


def test_max_joules_applies_to_the_baseline_case_of_a_sweep(suite):
    suite.write("""
        @pytest.mark.rcti(baseline="test_it", params={"joules": 99}, max_joules=50)
        @pytest.mark.parametrize("joules", [99, 10])
        def test_it(rcti, joules): run(rcti, joules, 1)
    """)
    suite.run().assert_outcomes(passed=1, failed=1)
