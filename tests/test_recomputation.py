import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_rcti import load
from pytest_rcti.comparison.builder import IndexConfig, build_comparisons
from pytest_rcti.comparison.results import FinishedPair, InterleavedResult
from pytest_rcti.comparison.statistics import Estimate
from pytest_rcti.direction import lower_is_better
from pytest_rcti.saved_runs import apply_options
from pytest_rcti.storage import schema

from .helpers import build_finished_test
from .reports.runs import assemble_run, build_study

JOULES = st.floats(0.01, 100)
VOLUMES, FLOORS = st.integers(1, 10**12), st.sampled_from([0, 0.01, 0.1, 0.5])


@st.composite
def generate_repeats(draw):
    """One pair, or its repeats, with every kind of cost, score and interval."""
    has_training, has_items, is_given, is_interleaved, is_inverted = (
        draw(st.booleans()) for _ in range(5)
    )
    has_call = draw(st.booleans()) or not has_training
    scores = draw(
        st.sampled_from(
            [st.lists(st.booleans(), min_size=12, max_size=12), st.sampled_from([0, 0.05, 0.5, 1])]
        )
    )

    def generate_test(name):
        extras = {
            "training_joules": draw(JOULES) * 1e4 if has_training else None,
            "training_given": has_training and is_given,
            "items": draw(st.floats(0.5, 1000)) if has_items else None,
            "accuracy": draw(st.sampled_from([0.1, 0.9])),
        }
        rounds = draw(st.lists(JOULES, min_size=1, max_size=4)) if has_call else None
        score = draw(scores)
        score = lower_is_better(score) if is_inverted else score
        return build_finished_test(name, rounds, score, extras)

    def generate_pair(seed):
        ratio = Estimate.exact(draw(JOULES)).widen_by_factor(1.1)
        return FinishedPair(
            generate_test(f"t.py::robust[{seed}]"),
            generate_test(f"t.py::base[{seed}]"),
            InterleavedResult(ratio if is_interleaved and has_call else None),
        )

    return list(map(generate_pair, range(draw(st.integers(1, 3)))))


def build_live_run(repeats, config):
    tests = [test for pair in repeats for test in (pair.robust, pair.baseline)]
    return assemble_run([test.measurement for test in tests], build_comparisons(repeats, config))


@settings(deadline=None, max_examples=200)
@given(generate_repeats(), st.tuples(VOLUMES, FLOORS), st.tuples(VOLUMES, FLOORS), st.data())
def test_recomputed_run_equals_live_run(repeats, saved_values, new_values, data):
    config = IndexConfig(*saved_values, drift=data.draw(st.sampled_from([0, 0.5])))
    saved = schema.parse_run(schema.serialize_run(build_live_run(repeats, config)))
    names = data.draw(st.sets(st.sampled_from(["volume", "floor"]), min_size=1))
    options = {
        name: value
        for name, value in zip(("volume", "floor"), new_values, strict=True)
        if name in names
    }
    recomputed = apply_options(saved, {name: str(options[name]) for name in names}, (), "--")
    assert recomputed == build_live_run(repeats, config._replace(**options))


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_version_are_recomputed(version):
    path = Path(__file__).parent / "data" / f"version-{version}.json"
    saved, run = load(path), load(path, volume=5e7, intensity=100, pue=2, floor=0.05)
    for before, after in zip(saved.comparisons, run.comparisons, strict=True):
        assert after.joules == before.joules
        assert after.co2_grams == pytest.approx(after.joules / 3.6e6 * 200)
        assert after.volume == (before.volume and 5e7)
    assert run.recommendations[0].ranges[-1].max_volume is None
    assert "approximate" in run.notes[-1]


def test_file_without_inputs_gets_exact_values_and_wider_intervals():
    run = build_study(seeds=(0, 1, 2))
    content = json.loads(schema.serialize_run(run))
    for comparison in content["comparisons"]:
        del comparison["repeat_energies"], comparison["score_basis"]
    options = {"volume": "5e7", "floor": "0.2"}
    expected = apply_options(run, options, (), "--")
    actual = apply_options(schema.parse_run(json.dumps(content)), options, (), "--")
    for approximate, exact in zip(actual.comparisons, expected.comparisons, strict=True):
        assert (approximate.rcti, approximate.eco_class) == (
            pytest.approx(exact.rcti),
            exact.eco_class,
        )
        low, high = approximate.carbon_interval
        assert low <= exact.carbon_interval[0] + 1e-3
        assert high >= exact.carbon_interval[1] - 1e-3


def test_damaged_inputs_are_rejected():
    run = build_study()
    [repeat] = run.comparisons[0].repeat_energies
    damaged = replace(repeat, baseline=replace(repeat.baseline, joules=0))
    run = replace(run, comparisons=(replace(run.comparisons[0], repeat_energies=(damaged,)),))
    with pytest.raises(ValueError, match="damaged"):
        schema.parse_run(schema.serialize_run(run))
