import getpass
import json
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest

COMPARE, SAVE = "--rcti-compare=ref.json", "--rcti-save=ref.json"


@pytest.fixture
def reference_path(suite):
    suite.pair()
    assert suite.run(SAVE).ret == 0
    return suite.path / "ref.json"


@pytest.mark.parametrize(
    ("baseline", "robust", "flags", "message"),
    [
        ((20, 0.5), (40, 0.75), [], None),
        ((10, 0.5), (22, 0.74), [], None),
        ((10, 0.5), (25, 0.75), [], "2.5 times the baseline's (reference 2, limit 2.2). This test"),
        ((8, 0.5), (20, 0.75), [], "its baseline from 10 J to 8 J"),
        ((10, 0.5), (25, 0.75), ["--rcti-carbon-tolerance=30%"], None),
        ((10, 0.5), (20, 0.7), [], "regressed to 0.7 (reference 0.75, limit 0.735)"),
        ((10, 0.5), (20, 0.7), ["--rcti-robustness-tolerance=0.05"], None),
        ((10, 0.5), (20, 0.7), ["--rcti-robustness-tolerance=5%"], "limit 0.7125"),
        ((10, 0.5), ([10, 40, 70], 0.75), [], "regressed by +100%"),
        ((10, 0.5), ([25], 0.75), [], "regressed by +25.0%"),
        ((10, 0.5), ([25, 29, 33], 0.75), [], "The limit is within the measurement noise"),
        ((24, 0.5), (50, 0.75), [], "energy per call rose 2.5 times, from 20 J to 50 J"),
    ],
)
def test_regression_gate_checks_the_cost_ratio_and_each_score(
    suite, reference_path, baseline, robust, flags, message
):
    suite.pair(baseline, robust)
    result = suite.run(COMPARE, *flags)
    result.assert_outcomes(passed=1 if message else 2, failed=1 if message else 0)
    assert (message or "test_robust passed") in result.text


@pytest.mark.parametrize("ini", ["", "rcti_compare=ref.json", "addopts=--rcti-compare=ref.json"])
def test_accept_command_makes_the_gate_pass(suite, reference_path, ini):
    suite.pytester.makeini(f"[pytest]\n{ini}")
    suite.pair(robust=(30, 0.75))
    command = suite.run(COMPARE).measured["test_robust"]["failures"][-1].partition("run: ")[2]
    assert suite.pytester.runpytest(*shlex.split(command)[1:]).ret == 0
    assert suite.run(COMPARE).ret == 0


@pytest.mark.parametrize(
    ("baseline", "robust", "test", "message"),
    [
        ((60, 0.5), (20, 0.75), "test_base", "energy per call rose 6 times"),
        ((10, 0.01), (20, 0.75), "test_base", "robustness regressed to 0.01"),
        ((10, 50), (20, 8), "test_robust", "a percentage against a fraction"),
        ((10, {"new": 0.5}), (20, {"new": 0.75}), "test_robust", "is no longer set"),
    ],
)
def test_regression_gate_checks_the_baseline_and_score_units(
    suite, reference_path, baseline, robust, test, message
):
    suite.pair(baseline, robust)
    result = suite.run(COMPARE)
    assert result.ret == 1
    assert message in result.measured[test]["failures"][0]


@pytest.mark.parametrize(
    ("outcomes", "message"), [([1, 1], "has 2 examples"), (1, "single number")]
)
def test_smaller_evaluation_set_fails_the_gate(suite, outcomes, message):
    suite.pair(robust=(20, [1, 1, 1, 0] * 25))
    suite.run(SAVE)
    suite.pair(robust=(20, outcomes))
    assert message in suite.run(COMPARE).measured["test_robust"]["failures"][0]


def test_absolute_energy_is_not_gated_on_other_hardware(suite, reference_path):
    reference_path.write_text(re.sub(r'"cpu": ".*"', '"cpu": "Other"', reference_path.read_text()))
    suite.pair((100, 0.5), (200, 0.75))
    result = suite.run(COMPARE)
    assert result.ret == 0
    assert result.text.index("other hardware") < result.text.index("eco-costly")


def test_accept_command_keeps_options_and_redacts_secrets(suite, reference_path):
    with (suite.path / "conftest.py").open("a") as file:
        file.write("\ndef pytest_addoption(parser): parser.addoption('--hf-token'); ")
        file.write("parser.addoption('--max-tokens')")
    suite.pair(robust=(30, 0.75))
    flags = "--rcti-country", "FR", "--rcti-meter=cpu-time", "-krobust or x", "--max-tokens=9"
    result = suite.run(*flags, "--hf-token", "s3cret", "--rcti-compare", "ref.json")
    command = shlex.split(result.measured["test_robust"]["failures"][-1].partition("run: ")[2])
    assert command[2:9] == [*flags, "--hf-token", "HIDDEN"]
    assert command[-1] == SAVE


def test_gated_run_fails_after_pytest_exit(suite, reference_path):
    suite.write("def test_last(): pytest.exit('no GPU', returncode=0)", name="test_last")
    assert suite.run(COMPARE, subprocess=True).ret == 1


def test_saving_fails_if_the_baseline_lacks_a_score(suite):
    suite.pair((10, {"a": 0.5}), (20, {"a": 0.75, "b": 0.1}))
    result = suite.run(SAVE)
    assert result.ret == 1
    assert "the baseline has no score 'b'" in result.measured["test_robust"]["failures"][0]


def test_transient_energy_spike_triggers_more_rounds(suite):
    source = """
        import itertools, time
        costs = itertools.chain({}, itertools.repeat(10))
        def test_base(rcti):
            rcti(lambda: (consume_energy(next(costs)), time.sleep(0.02)))
            rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): rcti(consume_energy, 20); rcti.robustness = 1
    """
    flags = "--benchmark-max-time=0.01", "--benchmark-min-rounds=4", "--rcti-budget=20"
    suite.write(source.format([]))
    suite.run(SAVE, *flags)
    suite.write(source.format([30, 40] * 3))
    result = suite.run(COMPARE, *flags)
    assert (result.ret, result.measured["test_base"]["rounds"] > 4) == (0, True)


def test_saving_warns_about_a_noisy_pair(suite):
    suite.pair()
    assert "too noisy" not in suite.run(SAVE).text
    suite.pair(robust=([15, 20, 25], 0.75))
    assert (
        "1 too noisy for --rcti-carbon-tolerance=10%, such as test_it.py::test_robust"
        in suite.run(SAVE).text
    )


def test_version_1_reference_supports_compare_and_save(suite):
    shutil.copy(Path(__file__).parents[1] / "data" / "version-1.json", suite.path / "ref.json")
    source = """
        def test_standard(rcti): run(rcti, 10, {{"pgd-0.1": 0.5, "pgd-0.3": 0}})
        @pytest.mark.rcti(baseline="test_standard")
        def test_adversarial(rcti): run(rcti, {}, {{"pgd-0.1": 0.75, "pgd-0.3": 0.5}})
    """
    for joules, expected_code in ((25, 1), (20, 0)):
        suite.write(source.format(joules), name="test_model")
        assert suite.run(COMPARE).ret == expected_code
    suite.pair()
    assert suite.run(SAVE, "test_it.py").ret == 0
    content = json.loads((suite.path / "ref.json").read_text())
    assert (content["version"], content["kind"], len(content["comparisons"])) == (2, "reference", 3)
    assert not content.keys() & {"time", "commit", "complete"}
    assert suite.run(COMPARE).ret == 0


def test_saving_adds_no_rounds(suite):
    suite.write("""
        import itertools, time
        @pytest.mark.rcti(interleave=False)
        def test_base(rcti):
            costs = itertools.cycle([5, 15])
            rcti(lambda: (consume_energy(next(costs)), time.sleep(0.06)))
            rcti.robustness = 1
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, [10, 30], 2)
    """)
    flags = "--benchmark-max-time=0.01", "--benchmark-min-rounds=2", "--rcti-budget=0.2"
    assert suite.run(SAVE, *flags).measured["test_base"]["rounds"] == 2


@pytest.mark.parametrize(
    ("field", "value", "expected_code", "message"),
    [
        ("meter", "rapl", 1, "meter is rapl (measured) and this run's is exact"),
        ("gpus", ["H100"], 1, "on 1 x H100"),
        ("cpu", "Other", 0, "another CPU: Other"),
        ("grid", "France", 0, "another grid: France"),
    ],
)
def test_environment_difference_fails_or_adds_a_note(
    suite, reference_path, field, value, expected_code, message
):
    content = json.loads(reference_path.read_text())
    for measurement in content["measurements"]:
        measurement["setup"][field] = value
    reference_path.write_text(json.dumps(content))
    result = suite.run(COMPARE)
    assert result.ret == expected_code
    assert message in result.text


def test_partial_save_merges_into_the_reference(suite, reference_path):
    (suite.path / "test_two.py").write_text((suite.path / "test_it.py").read_text())
    suite.run(SAVE, "test_two.py")
    text = reference_path.read_text()
    tests = [row["test"] for row in json.loads(text)["comparisons"]]
    assert tests == ["test_it.py::test_robust", "test_two.py::test_robust"]
    for private_name in (socket.gethostname(), getpass.getuser()):
        assert f'"{private_name}"' not in text
    assert str(suite.path) not in text
    assert suite.run(COMPARE, "test_two.py").json["notes"] == []


@pytest.mark.parametrize(
    "body", ["assert False", "raise KeyboardInterrupt", "pytest.exit('stop', returncode=0)"]
)
def test_failed_or_interrupted_run_is_reported_but_not_saved(suite, reference_path, body):
    saved_bytes = reference_path.read_bytes()
    suite.pair(robust=(99, 0.75))
    suite.write(f"def test_last(): {body}", name="test_last")
    assert suite.run(SAVE, subprocess=True).rows[0]["joules"] == 99
    assert reference_path.read_bytes() == saved_bytes


@pytest.mark.parametrize("flag", ["-knothing", "--benchmark-disable", "--collect-only"])
def test_empty_run_is_not_saved(suite, flag):
    suite.pair()
    suite.run(SAVE, flag)
    assert not (suite.path / "ref.json").exists()


def test_uncompared_pair_leaves_the_reference_unchanged(suite, reference_path):
    saved_bytes = reference_path.read_bytes()
    suite.pair(base=(0, 0.5), robust=(99, 0.75))
    assert suite.run(SAVE).ret == 0
    assert reference_path.read_bytes() == saved_bytes


def test_xfailed_gate_failure_is_not_saved(suite, reference_path):
    suite.pair(robust=(200, 0.75), marker="fail_above=3)\n            @pytest.mark.xfail(")
    assert suite.run(SAVE).ret == 0
    assert json.loads(reference_path.read_text())["comparisons"][0]["joules"] == 20
