"""Input formats, net output formats and progress output."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

from pytest_rcti.certify import (
    Gaussian,
    Prediction,
    Smoothed,
    pixeldp_predict,
    progress,
    sequential_predict,
)

from .models import SignClassifier, assert_results_equal, create_generator, parametrize_predictors

IMAGES = torch.randn(23, 2, generator=create_generator())
PAIRS = TensorDataset(IMAGES, torch.zeros(23, dtype=torch.long))
MODEL = Smoothed(SignClassifier(), Gaussian(1))


def iterate_with_reused_buffer():
    buffer = torch.empty(3, 2)
    return (buffer[: len(batch)].copy_(batch) for batch in IMAGES.split(3))


INPUT_FORMATS = {
    "array": IMAGES.numpy,
    "read-only array": lambda: np.broadcast_to(IMAGES.numpy(), (23, 2)),
    "reversed array": lambda: IMAGES.flip(0).numpy()[::-1],
    "loader of pairs": lambda: DataLoader(PAIRS, batch_size=4),
    "loader of images": lambda: DataLoader(IMAGES, batch_size=50),
    "loader of one shard": lambda: DataLoader(
        PAIRS, 4, sampler=data.DistributedSampler(PAIRS, 1, 0, shuffle=False)
    ),
    "uneven arrays": lambda: np.split(IMAGES.numpy(), [0, 1, 1, 20]),
    "dictionaries": lambda: ({"pixel_values": batch} for batch in IMAGES.split(5)),
    "one buffer": iterate_with_reused_buffer,
}


@parametrize_predictors
@pytest.mark.parametrize("convert", INPUT_FORMATS.values(), ids=INPUT_FORMATS)
def test_input_format_matches_tensor_result(predict, convert):
    result, expected = (
        predict(MODEL, x, generator=create_generator(), batch_size=8) for x in (convert(), IMAGES)
    )
    assert_results_equal(result, expected)


@parametrize_predictors
@pytest.mark.usefixtures("skip_net_validation")
def test_stream_is_read_lazily(predict):
    observed, read_ahead_counts = set(), []

    def generate_batches():
        for start in range(0, 300, 5):
            read_ahead_counts.append(start - len(observed))
            yield torch.arange(start + 9.0, start + 14)[:, None]

    model = Smoothed(SignClassifier(), Gaussian(0.1))
    model.net.register_forward_pre_hook(
        lambda _, x: observed.update(x[0].round().flatten().tolist())
    )
    assert (
        len(predict(model, generate_batches(), batch_size=10, generator=create_generator()).label)
        == 300
    )
    assert max(read_ahead_counts) <= 15


def test_chunked_array_keeps_its_order():
    labels = np.random.default_rng(0).integers(2, size=700)
    images = np.repeat(labels[:, None] * 20 - 10, 4000, axis=1).astype(np.float32)
    assert pixeldp_predict(MODEL, images, draws=1).label.tolist() == labels.tolist()


@pytest.mark.parametrize("front", [None, nn.Linear(2, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_arrays_are_cast_to_net_dtype(front, dtype):
    model = Smoothed(nn.Linear(2, 3, dtype=dtype), Gaussian(1), front)
    assert len(pixeldp_predict(model, np.zeros((4, 2))).label) == 4


def test_stream_can_compute_gradients():
    def generate_attacked_batches():
        for batch in IMAGES.split(5):
            batch = batch.clone().requires_grad_()
            yield batch + torch.autograd.grad(batch.sum(), batch)[0]

    assert (
        len(pixeldp_predict(MODEL, generate_attacked_batches(), batch_size=4, draws=2).label) == 23
    )


@parametrize_predictors
def test_empty_stream_returns_empty_result(predict):
    assert predict(MODEL, iter([])).label.shape == (0,)


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (PAIRS, TypeError, "such as a DataLoader"),
        ("images.npy", TypeError, "each batch"),
        ([{"image": IMAGES}], TypeError, "pixel_values"),
        (DataLoader(PAIRS, 4, shuffle=True), ValueError, "shuffle=False"),
        ([IMAGES, torch.zeros(2, 3)], ValueError, "same image shape and dtype"),
        ([IMAGES, IMAGES.double()], ValueError, "same image shape and dtype"),
        ([IMAGES, IMAGES * torch.nan], ValueError, "NaN"),
        (np.zeros((2, 2), np.uint8), ValueError, "floating point"),
    ],
)
def test_invalid_images_are_rejected(images, error, message):
    with pytest.raises(error, match=message):
        pixeldp_predict(MODEL, images)


@pytest.mark.parametrize(
    "order",
    [
        {"sampler": data.SubsetRandomSampler(range(9))},
        {"sampler": data.WeightedRandomSampler([1] * 23, 9)},
        {"sampler": data.DistributedSampler(PAIRS, 1, 0)},
        {"batch_sampler": data.BatchSampler(data.RandomSampler(PAIRS), 4, drop_last=False)},
    ],
)
def test_loader_with_random_sampler_is_rejected(order):
    with pytest.raises(ValueError, match="no random sampler"):
        pixeldp_predict(MODEL, DataLoader(PAIRS, **order))


@parametrize_predictors
def test_output_with_logits_attribute_is_accepted(predict):
    class WrappedOutputNet(SignClassifier):
        def forward(self, batch):
            return SimpleNamespace(logits=super().forward(batch))

    model, images = Smoothed(WrappedOutputNet(), Gaussian(1)), torch.tensor([[9.0], [-9]])
    assert predict(model, images).certified([1, 0], 0).all()
    assert model(images).argmax(dim=1).tolist() == [1, 0]


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_certified_requires_true_label_and_radius(convert):
    radii = torch.tensor([0.3, 0.3, 0.1, 0], dtype=torch.float64)
    result, labels = Prediction(torch.tensor([1, 2, 3, 4]), radii, radii), convert([1, 0, 3, 4])
    assert result.certified(labels, 0).tolist() == [True, False, True, False]
    assert result.certified(labels, 0.1 * 3).tolist() == [True, False, False, False]
    assert not result.certified(labels, 0.30001).any()
    with pytest.raises(ValueError, match="each of the 4 images"):
        result.certified(convert([[1], [0], [3], [4]]), 0.1)
    with pytest.raises(ValueError, match="radius"):
        result.certified(labels, float("nan"))


@pytest.mark.parametrize("radius", [0.1, 0.7])  # float32 rounds one up and the other down
@pytest.mark.parametrize("listed_type", [float, np.float32, torch.tensor])
@pytest.mark.parametrize("query_type", [float, np.float32, torch.tensor])
def test_listed_radius_is_certified_in_float32_and_float64(radius, listed_type, query_type):
    result = sequential_predict(MODEL, torch.full((1, 1), 9.0), radius=listed_type(radius))
    assert result.certified([1], query_type(radius))
    with pytest.raises(ValueError, match="largest that sequential_predict tested"):
        result.certified([1], query_type(radius * 1.000001))


def test_progress_bar_appears_only_in_long_runs(capsys, monkeypatch):
    pixeldp_predict(MODEL, IMAGES)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    pixeldp_predict(MODEL, IMAGES, progress=False)
    assert capsys.readouterr() == ("", "")
    pixeldp_predict(MODEL, DataLoader(PAIRS, 4))
    assert "/23" in capsys.readouterr().err


def test_importing_the_package_frees_no_large_block():
    # Freeing one raises glibc's thresholds, and so changes the cost of all code in the process.
    script = """
import scipy.special, torch, tqdm, tracemalloc
tracemalloc.start()
import pytest_rcti.certify
current, peak = tracemalloc.get_traced_memory()
assert peak - current < 2**21, peak - current
"""
    subprocess.run([sys.executable, "-c", script], check=True)
