"""Measuring a test's own rounds."""

import pytest


def test_pair_produces_comparison(suite):
    suite.pair()
    result = suite.run("--rcti-intensity=360", "-v")
    (row,) = result.rows
    assert (result.ret, result.json["version"]) == (0, 2)
    assert (row["carbon_change"], row["robustness_change"], row["rcti"]) == (1, 0.5, 2)
    assert (row["score"], row["eco_class"]) == (None, "eco-costly")
    robust = result.measured["test_robust"]
    assert (robust["joules"], robust["co2_grams"]) == (20, pytest.approx(0.002))
    assert robust["devices"] == [{"name": "cpu", "joules": 20, "measured": True}]
    result.stdout.fnmatch_lines(
        ["meter: exact, measured*", "grid: as given, 360 g*", "*20 J vs 10 J*2 mg vs 1 mg*+100%*"]
    )


@pytest.mark.parametrize(
    ("call", "flags"),
    [
        ("rcti(consume_energy, 2)", []),
        (
            "rcti(consume_energy, joules=2)",
            ["--benchmark-warmup=on", "--benchmark-warmup-iterations=3"],
        ),
        ("rcti(consume_energy, 2)", ["--benchmark-cprofile=tottime"]),
        ("rcti(consume_energy, 2)", ["--benchmark-disable-gc"]),
        ("rcti.pedantic(consume_energy, (2,), rounds=5, iterations=3, warmup_rounds=2)", []),
        (
            "rcti.pedantic(lambda: consume_energy(2), setup=lambda: consume_energy(99), rounds=3)",
            [],
        ),
        (
            "rcti.pedantic(consume_energy, (2,), teardown=lambda _: consume_energy(99), rounds=3)",
            [],
        ),
        (
            "cost = [2, 2, 99]; "
            "rcti.pedantic(lambda: consume_energy(cost.pop()), rounds=2, warmup_rounds=1)",
            [],
        ),
    ],
)
def test_only_timed_calls_are_measured(suite, call, flags):
    suite.write(f"def test_it(rcti):\n    consume_energy(99)\n    {call}\n    consume_energy(99)")
    result = suite.run("--benchmark-max-time=0.01", *flags)
    assert result.measured["test_it"]["joules"] == pytest.approx(2)


def test_named_scores_share_one_measurement(suite):
    suite.pair((10, {"a": [1, 0], "b": 0.8}), (20, {"a": [1, 1], "b": 0.8, "c": 1}))
    rows = suite.run().rows
    assert [row["eco_class"] for row in rows] == ["eco-neutral", "eco-critical", None]
    assert "did not change" in rows[1]["reason"]
    assert "no score 'c'" in rows[2]["reason"]


@pytest.mark.parametrize("score", ["None", "-1", "float('nan')"])
def test_invalid_score_fails_its_test(suite, score):
    suite.write(f"""
        def test_base(rcti): run(rcti, 10, {score})
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 20, 1)
    """)
    result = suite.run()
    result.assert_outcomes(failed=1, passed=1)
    assert "set `rcti.robustness`" in result.text
    assert "not compared: the baseline failed" in result.text


@pytest.mark.parametrize(
    ("mark", "body", "reason"),
    [
        ("", "run(rcti, 10, 1); assert False", "the baseline failed"),
        ("", "pytest.skip()", "the baseline was skipped"),
        ("@pytest.mark.skip", "pass", "the baseline was skipped"),
        ("@pytest.mark.xfail", "1 / 0", "the baseline failed"),
        ("@pytest.mark.usefixtures('missing')", "pass", "the baseline failed"),
        ("", "run(rcti, 0, 1)", "read 0 J"),
        ("", "run(rcti, [5, -1, 5], 1)", "read -1 J"),
        ("", "run(rcti, 1, 1); Meter.joules['cpu'] = float('nan')", "read nan J"),
        ("", "Meter.joules['gpu'] = float('inf'); run(rcti, 1, 1)", "read nan J"),
    ],
)
@pytest.mark.parametrize("gate", ["", "fail_above=99"])
def test_missing_side_gives_no_class_and_fails_gate(suite, mark, body, reason, gate):
    suite.write(f"""
        {mark}
        def test_base(rcti): {body}
        @pytest.mark.rcti(baseline="test_base", {gate})
        def test_robust(rcti): run(rcti, 20, 1)
    """)
    result = suite.run("-v")
    assert result.rows[0]["eco_class"] is None
    assert reason in result.rows[0]["reason"]
    # A baseline's exception is one failure of the run, and not one for each of its pairs.
    is_run_failure = bool(gate) and reason == "the baseline failed"
    assert ("1 pair was not compared" in result.text) == is_run_failure
    outcome = "FAILED" if gate and not is_run_failure else "PASSED"
    result.stdout.fnmatch_lines([f"*test_robust {outcome}*"])
    assert result.ret == 1 or not gate


def test_coarse_counter_gets_enough_calls_or_reports_too_short(suite):
    suite.write("""
        import time
        Meter.resolution = 0.01
        Meter.read = lambda self: {"cpu": time.perf_counter() // 0.01}
        def test_calibrated(rcti): rcti(time.sleep, 0.001)
        def test_back_to_back(rcti): rcti.pedantic(time.sleep, (0.002,), rounds=100)
        def test_short(rcti): rcti.pedantic(lambda: None, rounds=3)
        def test_interrupted(rcti): rcti.pedantic(lambda: time.sleep(0.002), setup=list, rounds=60)
    """)
    measured = suite.run("--benchmark-max-time=0.2").measured
    for name in ("test_calibrated", "test_back_to_back"):
        assert measured[name]["joules"] == pytest.approx(100 * measured[name]["seconds"], rel=0.25)
    for name in ("test_short", "test_interrupted"):
        assert measured[name]["joules"] is None
        assert "too short" in measured[name]["reason"]


def test_cold_first_round_is_excluded(suite):
    suite.pair(base=([50, 10, 10], 1), robust=([22, 19, 19], 1))
    result = suite.run()
    assert result.rows[0]["carbon_change"] == 1
    assert "test_base: its first round, of 50 J, is excluded" in result.text


def test_incomplete_custom_meter_is_usage_error(suite):
    suite.write("del Meter.resolution\ndef test_it(rcti): run(rcti, 1, 1)")
    result = suite.run()
    assert result.ret == 4
    assert "has no resolution" in result.text


@pytest.mark.parametrize(("setting", "recorded"), [(None, "passive"), ("ACTIVE", "active")])
def test_wait_policy_is_set_before_conftest_and_recorded(suite, monkeypatch, setting, recorded):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if setting:
        monkeypatch.setenv("OMP_WAIT_POLICY", setting)
    suite.pytester.makeconftest(
        f"import os\nassert os.environ['OMP_WAIT_POLICY'] == {setting or recorded!r}"
    )
    suite.write("def test_it(rcti): rcti.pedantic(sum, (range(10_000),))")
    assert suite.run(subprocess=True).measured["test_it"]["setup"]["wait_policy"] == recorded
