"""Compatibility with other plugins and with pytest's own options."""

import json
from xml.etree import ElementTree

import pytest


def test_benchmark_fixture_needs_only_marker_and_score(suite):
    suite.write("""
        def test_base(benchmark):
            benchmark.pedantic(consume_energy, (10,))
            benchmark.extra_info["robustness"] = 0.5
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(benchmark):
            benchmark.pedantic(consume_energy, (20,))
            benchmark.extra_info["robustness"] = 0.75
        def test_unrelated(benchmark):
            benchmark.pedantic(consume_energy, (20,))
    """)
    result = suite.run("--benchmark-json=times.json", "--junitxml=junit.xml", "-Werror")
    assert (result.ret, set(result.measured)) == (0, {"test_base", "test_robust"})
    benchmarks = json.loads((suite.path / "times.json").read_text())["benchmarks"]
    assert [entry["extra_info"].get("rcti_joules") for entry in benchmarks] == [10, 20, None]
    junit = ElementTree.parse(suite.path / "junit.xml")
    assert junit.find(".//property[@name='rcti_eco_class']").get("value") == "eco-costly"


def test_benchmark_json_holds_means_of_outcomes(suite):
    suite.write("""
        import numpy

        def test_base(benchmark):
            benchmark.pedantic(consume_energy, (10,))
            benchmark.extra_info["robustness"] = {"pgd": numpy.array([True, False])}

        @pytest.mark.rcti(min_robustness=0)
        def test_alone(benchmark):
            benchmark.pedantic(consume_energy, (10,))
            benchmark.extra_info["robustness"] = numpy.array([True, True])

        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 20, {"pgd": 1})
    """)
    suite.run("--benchmark-json=times.json")
    benchmarks = json.loads((suite.path / "times.json").read_text())["benchmarks"]
    assert [entry["extra_info"].get("robustness") for entry in benchmarks] == [
        {"pgd": 0.5},
        1,
        None,
    ]


def test_rerun_replaces_first_result(suite):
    suite.write("""
        costs = [20, 90]
        def test_base(rcti): run(rcti, 10, 0.5)
        @pytest.mark.rcti(baseline="test_base", fail_above=2)
        def test_robust(rcti): run(rcti, costs.pop(), 0.75)
    """)
    result = suite.run("-p", "pytest_rerunfailures", "--reruns=1", "--junitxml=junit.xml")
    assert (result.ret, [row["joules"] for row in result.rows]) == (0, [20])
    cases = ElementTree.parse(suite.path / "junit.xml").findall(".//testcase[@name='test_robust']")
    assert [element.get("value") for element in cases[-1].findall(".//*[@name='rcti_joules']")] == [
        "20.0"
    ]


@pytest.mark.parametrize("seed", range(4))
def test_shuffling_keeps_baselines_first(suite, seed):
    suite.pair(marker="fail_above=2")
    assert suite.run("-p", "pytest_randomly", f"--randomly-seed={seed}").ret == 0


def test_coverage_tracing_adds_note(suite):
    suite.pair()
    result = suite.run("-p", "pytest_cov.plugin", "--cov=exact", subprocess=True)
    assert result.ret == 0
    assert "coverage tracing is on" in result.text


def test_exitfirst_reports_pair_as_not_compared(suite):
    suite.pair(base=(10, None))
    assert "did not finish" in suite.run("-x").rows[0]["reason"]


def test_collect_only_checks_the_pairs_and_writes_nothing(suite):
    suite.pair()
    assert suite.run("--collect-only", "--rcti-fail-above=1").ret == 0
    assert not (suite.path / "run.json").exists()


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_failed_subtest_fails_baseline(suite):
    suite.write("""
        def test_base(rcti, subtests):
            run(rcti, 10, 1)
            with subtests.test(): assert False
        @pytest.mark.rcti(baseline="test_base")
        def test_robust(rcti): run(rcti, 10, 1)
    """)
    assert suite.run().rows[0]["reason"] == "the baseline failed"


def test_the_fixture_can_be_requested_late(suite):
    suite.write("def test_it(request): run(request.getfixturevalue('rcti'), 3, 1)")
    assert suite.run().measured["test_it"]["joules"] == 3


def test_codspeed_option_is_usage_error(suite):
    suite.pair()
    suite.pytester.makeconftest(
        "def pytest_addoption(parser): parser.addoption('--codspeed', action='store_true')"
    )
    result = suite.run("--codspeed")
    assert result.ret == 4
    assert "--codspeed replaces pytest-benchmark's fixture" in result.text
