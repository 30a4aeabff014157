"""Noise-trained models, one for each position of the noise layer."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import nn

from pytest_rcti.certify import (
    Gaussian,
    Smoothed,
    TiedAutoencoder,
    normalize_columns,
    parseval_step,
)

from .data import Dataset, load_dataset
from .models import build_small_cnn, build_wide_resnet
from .runtime import HAS_BFLOAT16
from .training import Stage, train_model

THESIS_L = 0.001


@dataclass(frozen=True)
class Scale:
    """The size of the thesis' experiment."""

    depth: int
    width: int
    classifier: Stage
    autoencoder: Stage
    fine_tuning: Stage
    test_image_count: int | None


_NARROW = Scale(
    depth=10,
    width=1,
    classifier=Stage("wrn", 2, 0.15, batch_size=64, autocast=HAS_BFLOAT16),
    autoencoder=Stage("autoencoder", 1, 2e-3, reconstruct=True, batch_size=32),
    fine_tuning=Stage("stack", 1, 0.08, batch_size=64, autocast=HAS_BFLOAT16),
    test_image_count=100,
)
SCALES = {
    "default": _NARROW,
    "extended": replace(_NARROW, test_image_count=None),
    "full": Scale(
        depth=28,
        width=10,
        classifier=Stage("wrn", 30, 0.2, batch_size=256, max_shift=4, autocast=True),
        # In float32, since bfloat16 would round its features by about as much as the noise.
        autoencoder=Stage("autoencoder", 20, 1e-3, reconstruct=True, max_shift=4),
        fine_tuning=Stage("stack", 15, 0.05, batch_size=256, max_shift=4, autocast=True),
        test_image_count=None,
    ),
}


@cache
def load_input_noise_model(data_name: str, L: float) -> Smoothed:
    """Load or train a small CNN with noise on its input, for l2 attacks of size `L`."""
    data = load_dataset(data_name)
    torch.manual_seed(0)
    model = Smoothed(build_small_cnn(data.train.pixels.shape[1]), Gaussian.for_dp(L))
    train_model(model, data, Stage("image-noise", 10, 0.3, autocast=HAS_BFLOAT16), model.noise)
    return model


@cache
def load_first_layer_noise_model(data_name: str, L: float) -> Smoothed:
    """Load or train that CNN with noise after a Parseval-constrained convolution."""
    data = load_dataset(data_name)
    torch.manual_seed(0)
    front = nn.Conv2d(data.train.pixels.shape[1], 12, kernel_size=2, stride=2)
    model = Smoothed(build_small_cnn(12, first_stride=1), Gaussian.for_dp(L), front=front)
    stage = Stage("first-layer-noise", 10, 0.3)
    train_model(model, data, stage, model.noise, after_step=lambda: parseval_step(front))
    return model


@cache
def load_thesis_model(data_name: str, L: float, scale: Scale) -> Smoothed:
    return train_thesis_model(load_dataset(data_name), L, scale)


def train_thesis_model(data: Dataset, L: float, scale: Scale) -> Smoothed:
    """Train an autoencoder and a wide ResNet, then fine-tune their stack, for l1 attacks."""
    _, channels, rows, columns = data.train.pixels.shape
    torch.manual_seed(0)
    classifier = build_wide_resnet(channels, scale.depth, scale.width)
    autoencoder = TiedAutoencoder(Gaussian.for_dp(L), channels=channels, size=(rows, columns))
    front = autoencoder.front
    assert isinstance(front, nn.Conv2d)
    keys = (
        train_model(classifier, data, scale.classifier),
        train_model(
            autoencoder, data, scale.autoencoder, L, after_step=lambda: normalize_columns(front)
        ),
    )
    autoencoder.requires_grad_(False)
    model = autoencoder.stack(classifier)
    train_model(model, data, scale.fine_tuning, keys)
    return model
