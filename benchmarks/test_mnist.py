"""The training energy, inference energy and robustness of five defences on MNIST."""

from dataclasses import replace
from functools import cache

import pytest

from pytest_rcti import measure

from .workloads.adversarial import (
    EPSILONS,
    TrainingConfig,
    compute_clean_outcomes,
    evaluate_attacks,
    train_with_art,
    train_with_torch,
)
from .workloads.data import DIGITS, load_dataset, select_dataset
from .workloads.defences import Defence, SqueezingDefence, VotingDefence
from .workloads.runtime import INTERLEAVE

pytestmark = pytest.mark.parametrize("data", [select_dataset("mnist")])
compare_with_standard = pytest.mark.rcti(
    baseline="test_standard", repeat_over="seed", interleave=INTERLEAVE
)


@cache
def measure_training(data, seed, trainer=train_with_torch, **settings):
    """Return a trained net and the measurement of its training."""
    images = load_dataset(data).train
    config = TrainingConfig(epochs=15 if data == DIGITS else 3, seed=seed, **settings)
    # The warm-up keeps lazy imports, thread pools and CUDA initialization out of the measurement.
    trainer(images[:2048], replace(config, epochs=1))
    with measure() as cost:
        net = trainer(images, config)
    return net, cost


@pytest.fixture
def evaluate_defence(rcti, seed, data, pytestconfig):
    """Return a function that trains a net, meters its predictions and scores it under attack."""
    epsilons = (0.1, 0.3) if pytestconfig.getoption("scale") == "default" else EPSILONS

    def evaluate(defence_type=Defence, **training_settings):
        net, rcti.training = measure_training(data, seed, **training_settings)
        defence, test = defence_type(net), load_dataset(data).test
        batch = test[:250].images
        defence.predict(batch)  # Warms up the kernels for this batch size.
        rcti(defence.predict, batch)
        rcti.items = len(batch)
        rcti.accuracy = is_correct = compute_clean_outcomes(defence, test)
        attacked = test[: 500 if data == DIGITS else 1000]
        rcti.robustness = scores = evaluate_attacks(defence, attacked, epsilons)
        assert is_correct.mean() >= (0.92 if data == DIGITS else 0.97)
        return scores

    return evaluate


def test_standard(evaluate_defence):
    evaluate_defence()


@compare_with_standard
def test_fgsm(evaluate_defence):
    evaluate_defence(steps=1, epsilon=0.1)


@compare_with_standard
def test_pgd(evaluate_defence, data):
    scores = evaluate_defence(steps=5, epsilon=0.3)
    assert scores["pgd-0.3"].mean() >= (0.55 if data == DIGITS else 0.78)


@compare_with_standard
def test_pgd_art(evaluate_defence):
    evaluate_defence(steps=5, epsilon=0.3, trainer=train_with_art)


@compare_with_standard
def test_squeezing(evaluate_defence):
    evaluate_defence(SqueezingDefence)


@compare_with_standard
def test_voting(evaluate_defence):
    evaluate_defence(VotingDefence, noisy=True)
