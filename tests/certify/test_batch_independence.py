"""Nets whose logits are not a fixed function of one image are rejected by their behaviour."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from pytest_rcti.certify import Gaussian, Smoothed, pixeldp_predict

from .models import assert_results_equal, create_generator, parametrize_predictors

IMAGES = torch.rand(9, 4, generator=create_generator())


class FunctionNet(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def quantize_dynamically(batch):
    scale = batch.abs().max() / 127
    return (batch / scale).round() * scale


MIXING_FUNCTIONS = {
    "batch mean": lambda batch: batch - batch.mean(dim=0),
    "batch norm": lambda batch: functional.batch_norm(batch, None, None, training=True),
    "batch maximum": lambda batch: batch / batch.abs().max(),
    "dynamic quantization": quantize_dynamically,
    "attention over the batch": lambda batch: (batch @ batch.T).softmax(dim=1) @ batch,
    "weak leakage": lambda batch: batch + 1e-4 * batch.sum(dim=0),
    "first row": lambda batch: batch + batch[0],
    "reversal": lambda batch: batch.flip(0),
    "rotation": lambda batch: batch.roll(2, 0),
    "cumulative sum": lambda batch: batch.cumsum(dim=0),
    "batch size": lambda batch: batch + len(batch) * torch.arange(4),
    "row index": lambda batch: batch + torch.arange(len(batch))[:, None] * torch.arange(4),
    "shared randomness": lambda batch: batch + torch.randn(4),
    "shared coin flip": lambda batch: batch if torch.rand(()) < 0.5 else -batch,
    "shared and separate randomness": lambda batch: (
        batch + torch.randn(4) + 0.3 * torch.randn_like(batch)
    ),
    "shared coin flip and separate randomness": lambda batch: (
        batch * torch.randn(()).sign() + 0.01 * torch.randn_like(batch)
    ),
    "masked class": lambda batch: (batch - batch.mean(dim=0)).index_fill(1, torch.tensor(3), -1e9),
    "random and mixing": lambda batch: functional.dropout(batch, 0.1) - batch.mean(dim=0),
}


@parametrize_predictors
@pytest.mark.parametrize("function", MIXING_FUNCTIONS.values(), ids=MIXING_FUNCTIONS)
@pytest.mark.parametrize("image_count", [1, 9])
def test_net_that_mixes_images_is_rejected(predict, function, image_count):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match="mixes the images"):
        predict(Smoothed(FunctionNet(function), Gaussian(0.25)), IMAGES[:image_count])


@pytest.mark.parametrize("batch_size", [2, 3, 5])
def test_mixing_is_detected_within_a_small_batch_size(batch_size):
    def subtract_mean(batch):
        assert len(batch) <= batch_size
        return batch - batch.mean(dim=0)

    model = Smoothed(FunctionNet(subtract_mean), Gaussian(1))
    with pytest.raises(ValueError, match="mixes the images"):
        pixeldp_predict(model, IMAGES, batch_size=batch_size)


def test_shared_randomness_is_detected_with_two_rows():
    model = Smoothed(FunctionNet(MIXING_FUNCTIONS["shared randomness"]), Gaussian(1))
    with pytest.raises(ValueError, match="share random numbers"):
        pixeldp_predict(model, IMAGES, batch_size=2)


@pytest.mark.parametrize("batch_size", [1, None])
def test_net_that_reseeds_the_global_generator_is_rejected(batch_size):
    net = FunctionNet(lambda batch: batch + torch.randn(4, generator=torch.manual_seed(0)))
    net(IMAGES)
    with pytest.raises(ValueError, match="reseeds"):
        pixeldp_predict(Smoothed(net, Gaussian(1)), IMAGES, batch_size=batch_size)


def test_net_with_hidden_state_is_rejected():
    history, rng = [], random.Random(0)
    for function in (
        lambda batch: history.append(batch.mean()) or batch + sum(history),
        lambda batch: batch * rng.random(),
    ):
        with pytest.raises(ValueError, match="different logits for the same batch"):
            pixeldp_predict(Smoothed(FunctionNet(function), Gaussian(1)), IMAGES)


def test_net_that_quantizes_with_the_range_of_earlier_batches_is_rejected():
    peaks = [torch.tensor(5.0)]

    def quantize_with_delay(batch):
        scale = max(peaks) / 1000
        peaks.append(batch.abs().max())
        return (batch / scale).round() * scale

    with pytest.raises(ValueError, match="different logits for the same batch"):
        pixeldp_predict(Smoothed(FunctionNet(quantize_with_delay), Gaussian(1)), IMAGES)


def test_known_mixing_layer_is_rejected_although_the_probe_is_saturated():
    saturate = FunctionNet(lambda batch: (batch > 100).float())
    net = nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), saturate)
    with pytest.raises(ValueError, match="track_running_stats=False"):
        pixeldp_predict(Smoothed(net, Gaussian(1)), IMAGES)


BUFFER_UPDATES = {
    "in place": lambda net, batch: net.peak.add_(batch.max()),
    "through data": lambda net, batch: net.peak.data.add_(1),
    "resized": lambda net, batch: net.peak.resize_(3).zero_(),
    "reassigned": lambda net, batch: setattr(net, "peak", batch.max()),
    "initialized": lambda net, batch: setattr(net, "cache", batch.max()),
    "after the probe": lambda net, batch: net.peak.add_(len(batch) > 10),
}


@pytest.mark.parametrize("update", BUFFER_UPDATES.values(), ids=BUFFER_UPDATES)
def test_net_that_changes_a_buffer_is_rejected_and_restored(update):
    net = FunctionNet(lambda batch: (update(net, batch), batch)[1])
    net.register_buffer("peak", peak := torch.ones(1), persistent=False)
    net.register_buffer("cache", None)
    with pytest.raises(ValueError, match=r"changed its buffer '(peak|cache)'"):
        pixeldp_predict(Smoothed(net, Gaussian(1)), IMAGES)
    assert (net.peak is peak, peak.tolist(), net.cache) == (True, [1], None)


@parametrize_predictors
@pytest.mark.filterwarnings("ignore")
def test_quantization_aware_net_is_certified_only_with_frozen_observers(predict):
    quantization = pytest.importorskip("torch.ao.quantization")
    torch.manual_seed(0)
    net = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3), quantization.DeQuantStub())
    net.qconfig = quantization.get_default_qat_qconfig("x86")
    net = quantization.prepare_qat(net)
    net(IMAGES)
    model, state = Smoothed(net, Gaussian(0.25)), copy.deepcopy(net.state_dict())
    with pytest.raises(ValueError, match="disable quantization observers"):
        predict(model, IMAGES)
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    net.apply(quantization.disable_observer)
    assert predict(model, IMAGES, generator=create_generator()).radius.any()


INDEPENDENT_NETS = {
    "instance norm": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.InstanceNorm1d(1)),
    "attention": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 4)), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    ),
    "batch norm": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(inplace=True)),
    "randomness per row": lambda: FunctionNet(lambda batch: functional.dropout(batch, 0.3)),
    "rare randomness": lambda: FunctionNet(
        lambda batch: batch + (torch.rand(len(batch), 1) < 0.05)
    ),
    "unused randomness": lambda: FunctionNet(lambda batch: batch + 0 * torch.rand(())),
    "masked class": lambda: FunctionNet(lambda batch: batch + torch.tensor([0, 0, 0, -torch.inf])),
    "integer logits": lambda: FunctionNet(lambda batch: batch.round().long()),
}


@pytest.mark.parametrize("build_net", INDEPENDENT_NETS.values(), ids=INDEPENDENT_NETS)
@pytest.mark.parametrize("use_autocast", [False, True])
def test_probe_accepts_independent_net_and_changes_no_draw(build_net, use_autocast, request):
    net = nn.Sequential(build_net(), nn.Flatten())
    net.register_buffer("unused", torch.tensor(torch.nan))

    def predict():
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=use_autocast):
            return pixeldp_predict(Smoothed(net, Gaussian(1)), IMAGES)

    result = predict()
    request.getfixturevalue("skip_net_validation")
    assert_results_equal(result, predict())
