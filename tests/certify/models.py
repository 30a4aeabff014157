"""Models whose smoothed behaviour is known exactly."""

from functools import partial

import pytest
import torch
from torch import nn

from pytest_rcti.certify import cohen_predict, fast_dp_predict, pixeldp_predict, sequential_predict

PREDICTORS = {
    "pixeldp": partial(pixeldp_predict, draws=40),
    "fast": fast_dp_predict,
    "sequential": partial(sequential_predict, radius=0.02, max_draws=60),
    "radii": partial(sequential_predict, radius=[0.02, 0.1], max_draws=60),
    "cohen": partial(cohen_predict, draws=40, selection_draws=5),
}
parametrize_predictors = pytest.mark.parametrize("predict", PREDICTORS.values(), ids=PREDICTORS)


requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


class ScriptedVoter(nn.Module):
    """Returns the given votes cyclically, regardless of its input. Needs `skip_net_validation`."""

    def __init__(self, votes, classes=10):
        super().__init__()
        self.votes, self.classes, self.draw_count = torch.tensor(votes), classes, 0

    def forward(self, batch):
        indices = (self.draw_count + torch.arange(len(batch))) % len(self.votes)
        self.draw_count += len(batch)
        return nn.functional.one_hot(self.votes[indices], self.classes).float()


class SignClassifier(nn.Module):
    """Class 1 where the first value is positive. Smoothing preserves that boundary."""

    def forward(self, batch):
        value = batch.flatten(1)[:, 0]
        return torch.stack([-value, value], dim=1) * 1e3


def assert_results_equal(result, expected):
    assert type(result) is type(expected)
    for name, value in vars(expected).items():
        actual = getattr(result, name)
        if name != "seconds":
            assert torch.equal(actual, value) if torch.is_tensor(value) else actual == value, name
