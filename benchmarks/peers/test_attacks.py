"""`evaluate_robustness` against standard AutoAttack and ART's two Auto-PGD attacks.

Select cases with -k, as in `-k cifar_pgd_linf` or `-k "art and l2"`. The first run trains the
models into the cache.
"""

from functools import cache

import pytest

from ..workloads.data import locate_archive
from .attack_models import MODELS
from .attack_runs import (
    CASES,
    measure_attack,
    run_art_pair,
    run_autoattack,
    run_evaluate_robustness,
)


@cache
def measure_evaluate_robustness(case):
    return measure_attack(run_evaluate_robustness, case)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize(
    ("run_peer", "min_speedup"),
    [pytest.param(run_autoattack, 15, id="autoattack"), pytest.param(run_art_pair, 2, id="art")],
)
def test_strength_and_speed(record_metric, case, run_peer, min_speedup):
    dataset = MODELS[case.model].dataset
    if not locate_archive(dataset):
        pytest.skip(f"needs {dataset}.npz in RCTI_DATA")
    run, peer_run = measure_evaluate_robustness(case), measure_attack(run_peer, case)
    for name, attack_run in (("evaluate_robustness", run), ("peer", peer_run)):
        record_metric(f"{name}, robust accuracy in %", 100 * attack_run.is_robust.mean())
        record_metric(f"{name}, thousands of forward passes", attack_run.forward_passes / 1000)
        record_metric(f"{name}, thousands of backward passes", attack_run.backward_passes / 1000)
        record_metric(f"{name}, CPU seconds", attack_run.cpu_seconds)
        record_metric(f"{name}, seconds", attack_run.wall_seconds)
    excess_count = int(run.is_robust.sum()) - int(peer_run.is_robust.sum())
    record_metric("points above the peer", 100 * excess_count / len(run.is_robust), at_most=0.5)
    record_metric("images that only the peer breaks", (run.is_robust & ~peer_run.is_robust).sum())
    record_metric(
        "ratio of passes, peer to evaluate_robustness", peer_run.total_passes / run.total_passes
    )
    speedup = peer_run.wall_seconds / run.wall_seconds
    record_metric("ratio of seconds, peer to evaluate_robustness", speedup, at_least=min_speedup)
