import copy

import numpy as np
import pytest
import torch

from benchmarks.workloads.adversarial import TrainingConfig, evaluate_attacks, train_with_torch
from benchmarks.workloads.data import DIGITS, load_dataset
from benchmarks.workloads.defences import Defence, SqueezingDefence, VotingDefence
from pytest_rcti.attacks import GradientMaskingError


@pytest.fixture(scope="module")
def digits():
    return load_dataset(DIGITS)


@pytest.fixture(scope="module")
def net(digits):
    return train_with_torch(digits.train, TrainingConfig(epochs=3))


@pytest.fixture
def images(digits):
    return digits.test[:40]


def test_logit_scaling_does_not_increase_robustness(net, images):
    scaled = copy.deepcopy(net)
    with torch.no_grad():
        scaled[-1].weight *= 1000
        scaled[-1].bias *= 1000
    original, masked = (evaluate_attacks(Defence(model), images) for model in (net, scaled))
    assert list(masked) == ["pgd-0.3", "pgd-0.2", "pgd-0.1"]
    assert original["pgd-0.1"].any()
    assert not masked["pgd-0.3"].any()
    assert masked["pgd-0.1"].mean() <= original["pgd-0.1"].mean() + 0.1


@pytest.mark.parametrize(
    "mask",
    [
        lambda batch: (batch * 255).round() / 255,
        lambda batch: 2 * batch.detach() - batch,
    ],
    ids=["zero gradient", "negated gradient"],
)
def test_gradient_masking_raises(net, images, mask):
    class Masked(Defence):
        def forward(self, batch):
            return self.net(mask(batch))

    with pytest.raises(GradientMaskingError):
        evaluate_attacks(Masked(net), images)


def test_squeezing_predicts_on_rounded_pixels(net, images):
    batch = images.images
    assert torch.equal(SqueezingDefence(net).predict(batch), net(batch.round()).argmax(dim=1))


@pytest.mark.parametrize("defence_type", [SqueezingDefence, VotingDefence])
def test_attacks_pass_through_each_defence(net, images, defence_type):
    large, middle, small = evaluate_attacks(defence_type(net), images).values()
    assert np.all((large <= middle) & (middle <= small))
    assert large.sum() < small.sum()
