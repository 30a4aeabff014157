"""Saved runs of consecutive commits, with exact joules."""

import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pytest_rcti.storage import schema

from ..helpers import ENVIRONMENT, build_paired_run

START_TIME = datetime(2026, 3, 1, tzinfo=UTC)
TEST = "t.py::defence"


def make_commit(index):
    return hashlib.sha1(str(index).encode()).hexdigest()


def stamp_run(run, index, **fields):
    """Return `run` as an interleaved run of commit `index`. `fields` override those of the run."""
    comparisons = tuple(replace(comparison, in_turns=True) for comparison in run.comparisons)
    time = (START_TIME + timedelta(hours=index)).isoformat()
    defaults = {"comparisons": comparisons, "time": time, "commit": make_commit(index)}
    return replace(run, **defaults | fields)


def build_commit_run(index, ratio=2, score=0.75, name="defence", environment=None, **fields):
    """Return a run with one pair. `environment` overrides fields of its Environment."""
    extras = {"setup": replace(ENVIRONMENT, **environment or {})}
    baseline_score = dict.fromkeys(score, 0.5) if isinstance(score, dict) else 0.5
    run = build_paired_run((name, (10, baseline_score, extras), (10 * ratio, score, extras)))
    return stamp_run(run, index, **fields)


def build_step_runs(before=2, after=2.2, length=5):
    """Return `length` runs at each of two cost ratios."""
    ratios = [before] * length + [after] * length
    return [build_commit_run(index, ratio) for index, ratio in enumerate(ratios)]


def save_runs(runs, directory):
    """Write each run to its own file, and return the paths as strings."""
    paths = []
    for index, run in enumerate(runs):
        path = directory / f"run-{index}.json"
        path.write_text(schema.serialize_run(run), "utf-8")
        paths.append(str(path))
    return paths
