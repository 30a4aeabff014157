import json
import sys
from xml.etree import ElementTree

import pytest

from pytest_rcti import load


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
def test_killed_run_keeps_its_finished_pairs(suite, signal):
    suite.pair()
    suite.write(
        f"import os, signal\ndef test_last(): os.kill(os.getpid(), signal.{signal})", name="test_z"
    )
    result = suite.run(subprocess=True)
    assert result.ret < 0
    run = load(suite.path / "run.json")
    assert (run.complete, run.kind, [row.rcti for row in run.comparisons]) == (False, "run", [2])


def test_finished_run_is_marked_complete(suite):
    suite.pair()
    content = suite.run().json
    assert (content["complete"], content["kind"], content["commit"]) == (True, "run", None)
    assert content["time"].endswith("+00:00")


def test_usage_error_preserves_the_previous_report(suite):
    suite.pair()
    suite.run()
    suite.pair(marker="fail_abov=1")
    assert suite.pytester.runpytest("--rcti-json=run.json").ret == 4
    assert json.loads((suite.path / "run.json").read_text())["complete"]


def test_report_is_appended_to_the_job_summary(suite, monkeypatch):
    summary = suite.path / "summary"
    summary.write_text("from an earlier command")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    suite.pair()
    for _ in range(2):
        assert suite.run(f"--rcti-markdown={summary}").ret == 0
    text = summary.read_text("utf-8")
    assert text.startswith("from an earlier command\n")
    assert text.count("\n### The carbon cost") == 2


@pytest.mark.parametrize("flags", [[], ["-p", "xdist.plugin", "-n1"]])
def test_control_characters_in_a_score_name_keep_files_valid(suite, flags):
    name = "\x1b[1m\ud800\x00"
    suite.pair((10, {name: 0.5}), (20, {name: 0.75}), "fail_above=1")
    outputs = ["--junitxml=r.xml", "--rcti-markdown=r.md", "--rcti-html=r.html", "--rcti-csv=r.csv"]
    result = suite.run(*outputs, *flags, subprocess=True)
    result.assert_outcomes(passed=1, failed=1)
    assert result.rows[0]["score"] == name
    assert "RCTI is 2" in ElementTree.parse(suite.path / "r.xml").find(".//failure").text
