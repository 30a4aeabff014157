"""How `pytest-rcti history` orders and groups runs, and which change points it reports."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_rcti.cli import main
from pytest_rcti.models import Comparison, Run

from ..helpers import ROOT, build_paired_run
from .runs import TEST, build_commit_run, build_step_runs, make_commit, save_runs, stamp_run


@pytest.fixture
def load_history(run_history):
    return lambda runs: json.loads(run_history(runs, "--format=json"))


def get_step_commits(history):
    return [step["commit"] for step in history["change_points"]]


def test_step_names_its_first_commit_in_any_file_order(load_history):
    (step,) = load_history(build_step_runs()[::-1])["change_points"]
    assert (step["test"], step["commit"], step["metric"]) == (TEST, make_commit(5), "serving")
    assert step["previous_commit"] == make_commit(4)
    assert (step["before"], step["after"]) == pytest.approx((2, 2.2))


def test_change_of_both_sides_is_not_a_step(load_history):
    runs = [
        stamp_run(build_paired_run(("defence", (joules, 0.5), (2 * joules, 0.75))), index)
        for index, joules in enumerate([10] * 5 + [30] * 5)
    ]
    assert load_history(runs)["change_points"] == []


def test_score_step_names_the_score(load_history):
    scores = [{"pgd": 0.8 if index < 4 else 0.7, "fgsm": 0.9} for index in range(8)]
    runs = [build_commit_run(index, score=score) for index, score in enumerate(scores)]
    (step,) = load_history(runs)["change_points"]
    assert (step["commit"], step["metric"], step["score"]) == (make_commit(4), "score", "pgd")


def test_serving_step_is_found_under_a_large_training_and_a_changing_volume(load_history):
    def build_lifetime_run(index):
        extras = {"training_joules": 1e9, "items": 1}
        sides = (10, 0.5, extras), (20 if index < 6 else 24, 0.75, extras)
        return stamp_run(build_paired_run(("defence", *sides), volume=10 ** (index // 3)), index)

    (step,) = load_history(map(build_lifetime_run, range(12)))["change_points"]
    assert (step["commit"], step["metric"]) == (make_commit(6), "serving")


def test_times_are_ordered_across_time_zones(load_history):
    times = ["2026-03-01T10:00:00Z", "2026-03-01T11:00:00+02:00", "2026-03-01 09:30:00"]
    history = load_history(build_commit_run(index, time=time) for index, time in enumerate(times))
    assert [entry["commit"] for entry in history["revisions"]] == list(map(make_commit, (1, 2, 0)))


@pytest.mark.parametrize(
    "environment", [{"meter": "rapl"}, {"cpu": "Other CPU"}, {"gpus": ("Some GPU",)}], ids=str
)
def test_change_of_meter_or_hardware_is_not_a_step(load_history, environment):
    runs = [build_commit_run(index) for index in range(5)]
    runs += [build_commit_run(index, 3, environment=environment) for index in range(5, 10)]
    assert load_history(runs)["change_points"] == []


def test_step_on_alternating_hardware_is_reported_once(load_history):
    runs = [
        build_commit_run(
            index, (2 + index % 2) * (1.1 if index >= 9 else 1), environment={"cpu": str(index % 2)}
        )
        for index in range(20)
    ]
    (step,) = load_history(runs)["change_points"]
    assert (step["previous_commit"], step["commit"]) == (make_commit(8), make_commit(9))


def test_commits_that_lack_the_pair_widen_the_range_of_a_step(load_history):
    runs = build_step_runs()
    uncompared = Comparison.create_uncompared(TEST, "t.py::base", "the baseline failed")
    runs[4], runs[5] = stamp_run(Run(), 4), replace(runs[5], comparisons=(uncompared,))
    (step,) = load_history(runs)["change_points"]
    assert (step["previous_commit"], step["commit"]) == (make_commit(3), make_commit(6))


def test_runs_of_one_commit_give_their_median_at_the_first_time(load_history):
    reruns = [build_commit_run(20 + ratio, ratio, commit=make_commit(0)) for ratio in (3, 50)]
    first, second = load_history([*build_step_runs(length=1), *reruns])["pairs"][0]["points"]
    assert (first["commit"], first["runs"], first["cost"]) == (make_commit(0), 3, 3)
    assert second["commit"] == make_commit(1)


def test_repeated_runs_of_one_commit_are_not_a_lasting_step(load_history):
    runs = [build_commit_run(index) for index in range(5)]
    runs += [build_commit_run(index, 3, commit=make_commit(5)) for index in range(5, 10)]
    assert load_history(runs)["change_points"] == []


def test_step_in_runs_without_a_commit_names_the_file(load_history):
    (step,) = load_history(replace(run, commit=None) for run in build_step_runs())["change_points"]
    assert (step["commit"], Path(step["path"]).name) == (None, "run-5.json")


def test_runs_without_a_time_keep_their_order_with_a_note(load_history, run_history):
    runs = [replace(run, time=None) for run in build_step_runs()[::-1]]
    assert get_step_commits(load_history(runs)) == [make_commit(4)]
    assert "no time recorded" in run_history(runs)


def test_file_named_twice_counts_once(tmp_path, capsys):
    assert main(["history", *save_runs([build_commit_run(0)], tmp_path) * 2]) == 0
    assert "1 run, 1 commit" in capsys.readouterr().out


def test_both_format_versions_open(capsys):
    paths = [str(ROOT / "tests" / "data" / f"version-{version}.json") for version in (1, 2)]
    assert main(["history", *paths, "--format=json"]) == 0
    points = [
        point for pair in json.loads(capsys.readouterr().out)["pairs"] for point in pair["points"]
    ]
    assert {point["path"] for point in points} == set(paths)


def test_invalid_time_is_a_usage_error(tmp_path, capsys):
    assert main(["history", *save_runs([build_commit_run(0, time="01/03/2026")], tmp_path)]) == 4
    assert "run-0.json: its \"time\" is '01/03/2026'" in capsys.readouterr().err


def test_missing_extra_is_a_usage_error(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pytest_rcti.history_command.find_spec", lambda name: None)
    assert main(["history", *save_runs([build_commit_run(0)], tmp_path)]) == 4
    assert "install pytest-rcti[history]" in capsys.readouterr().err
