"""The exports for Bencher and github-action-benchmark, against the rules of their input formats."""

import json
import re

import pytest
from pydantic import BaseModel, ConfigDict, TypeAdapter

from pytest_rcti import lower_is_better
from pytest_rcti.cli import main
from pytest_rcti.models import Run
from pytest_rcti.reports import TRACKER_FORMATS, get_renderer

from ..helpers import build_paired_run
from ..reports.runs import build_study
from .runs import TEST, build_commit_run, build_step_runs, save_runs

ACTION = "github-action-benchmark"


class StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class BencherMetric(StrictModel):
    """bencher.dev/bmf.json. An optional key may be absent, but not null."""

    value: float
    lower_value: float = 0
    upper_value: float = 0


class ActionEntry(StrictModel):
    """BenchmarkResult in that action's src/extract.ts."""

    name: str
    unit: str
    value: float
    range: str = ""
    extra: str = ""


def export_run(format_name, run):
    return json.loads(get_renderer(format_name)(run))


def test_bencher_export_matches_the_schema():
    content = export_run("bencher", build_study(seeds=(0, 1, 2)))
    benchmarks = TypeAdapter(dict[str, dict[str, BencherMetric]]).validate_python(content)
    assert len(benchmarks) == 6
    for measures in benchmarks.values():
        assert list(measures) == [
            *("cost-ratio", "serving-ratio", "training-ratio", "accuracy"),
            *("score pgd-0.3", "score pgd-0.2", "score pgd-0.1"),
        ]
        assert (cost := measures["cost-ratio"]).lower_value < cost.value < cost.upper_value


def test_bencher_export_has_the_ratio_and_the_score():
    measures = export_run("bencher", build_commit_run(0, ratio=0.5))[TEST]
    assert {name: metric["value"] for name, metric in measures.items()} == {
        "cost-ratio": 0.5,
        "score robustness": 0.75,
    }


def test_bencher_names_stay_distinct_within_the_length_limits():
    scores = {f"{'σ' * 64}{suffix}": 0.75 for suffix in "ab"}
    run = build_commit_run(0, score=scores, name="σ" * 1024)
    ((benchmark, measures),) = export_run("bencher", run).items()
    assert len(benchmark.encode()) <= 1024
    assert [len(name.encode()) <= 64 for name in measures] == [True] * 3


def test_action_export_matches_the_schema():
    content = export_run(ACTION, build_study(seeds=(0, 1, 2)))
    entries = TypeAdapter(list[ActionEntry]).validate_python(content)
    assert len({entry.name for entry in entries}) == len(entries) == 6 * 7
    assert re.fullmatch(r"± [\d.]+", entries[0].range)


@pytest.mark.parametrize(
    ("score", "expected_name", "expected_value"),
    [(0.75, "1 - score robustness", 0.25), (40, "1 / score robustness", 0.025)],
)
def test_action_export_inverts_a_score_where_higher_is_better(score, expected_name, expected_value):
    entries = export_run(ACTION, build_paired_run(("defence", (1, score / 2), (2, score))))
    assert {entry["name"]: entry["value"] for entry in entries} == {
        f"{TEST}: cost-ratio": 2,
        f"{TEST}: {expected_name}": expected_value,
    }


def test_action_export_keeps_a_score_where_lower_is_better():
    run = build_paired_run(("defence", (1, lower_is_better(0.5)), (2, lower_is_better(0.125))))
    entry = export_run(ACTION, run)[1]
    assert (entry["name"], entry["value"]) == (f"{TEST}: score robustness", 0.125)


@pytest.mark.parametrize("format_name", TRACKER_FORMATS)
def test_show_replaces_an_earlier_export(tmp_path, format_name):
    output_path = tmp_path / "export.json"
    runs = build_step_runs(length=1)
    for path in save_runs(runs, tmp_path):
        assert main(["show", path, f"--format={format_name}", "-o", str(output_path)]) == 0
    assert json.loads(output_path.read_bytes()) == export_run(format_name, runs[-1])


@pytest.mark.parametrize("format_name", TRACKER_FORMATS)
def test_history_exports_the_latest_commit(run_history, format_name):
    runs = build_step_runs()
    output = run_history(runs[::-1], f"--format={format_name}")
    assert json.loads(output) == export_run(format_name, runs[-1])


@pytest.mark.parametrize("format_name", TRACKER_FORMATS)
def test_run_without_pairs_is_a_usage_error(tmp_path, capsys, format_name):
    assert main(["show", *save_runs([Run()], tmp_path), f"--format={format_name}"]) == 4
    assert "0 compared pairs" in capsys.readouterr().err
