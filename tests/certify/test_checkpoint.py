"""Resuming from a checkpoint: identical results, the error rate, and rejected files."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader

from pytest_rcti.certify import (
    Gaussian,
    Smoothed,
    cohen_predict,
    fast_dp_predict,
    pixeldp_predict,
    sequential_predict,
)
from pytest_rcti.certify.checkpoint import Checkpoint
from pytest_rcti.certify.sampling import Sampler

from .models import (
    SignClassifier,
    assert_results_equal,
    create_generator,
    parametrize_predictors,
    requires_cuda,
)

IMAGES = torch.randn(30, 2, 2, 2, generator=create_generator())


class ScaledNet(nn.Module):
    """Calls `view`, so it also covers the fallback from channels-last layout."""

    def __init__(self, scale=1.0, seed=0):
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(torch.randn(8, 3, generator=create_generator(seed)))

    def forward(self, batch):
        return self.scale * batch.view(len(batch), -1) @ self.weight


MODEL = Smoothed(ScaledNet(), Gaussian(0.5))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results" / "run.checkpoint"


@contextmanager
def interrupt_after_rounds(round_count):
    """Raise KeyboardInterrupt in the next round, after it has consumed random numbers."""
    sample_totals, draw_counts = Sampler.sample_totals, []

    def sample_or_interrupt(sampler, features, counts):
        totals = sample_totals(sampler, features, counts)
        if len(draw_counts) == round_count:
            raise KeyboardInterrupt
        draw_counts.append(counts.sum())
        return totals

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Sampler, "sample_totals", sample_or_interrupt)
        yield draw_counts


def run_one_round_per_call(predict):
    """Call `predict(attempt)` until it finishes. Return its result and each saved round's draws."""
    all_draw_counts = []
    for attempt in range(1000):
        with interrupt_after_rounds(1) as draw_counts:
            try:
                return predict(attempt), all_draw_counts + draw_counts
            except KeyboardInterrupt:
                all_draw_counts += draw_counts
    raise AssertionError("the prediction made no progress")


def run_until_interrupted(predict):
    with interrupt_after_rounds(1), pytest.raises(KeyboardInterrupt):
        predict()


def read_directory(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


@parametrize_predictors
@pytest.mark.parametrize("images", [IMAGES, DataLoader(IMAGES, 7)], ids=["tensor", "loader"])
def test_resumed_result_equals_uninterrupted_result(predict, images, path):
    torch.manual_seed(0)
    model = Smoothed(ScaledNet(), Gaussian(0.5), front=nn.Conv2d(2, 2, 1))
    predict = partial(predict, model, images, batch_size=8)
    expected = predict(generator=create_generator())
    # Only the first call's seed matters.
    result, draw_counts = run_one_round_per_call(
        lambda attempt: predict(generator=create_generator(attempt), checkpoint=path)
    )
    assert_results_equal(result, expected)
    assert len(draw_counts) >= 4
    assert sum(draw_counts) == expected.draws.sum()
    with interrupt_after_rounds(0):
        reloaded = predict(checkpoint=str(path))
    assert_results_equal(reloaded, expected)
    assert list(read_directory(path)) == [path.name]


@pytest.mark.parametrize("has_generator", [False, True])
def test_reseeding_the_global_generator_does_not_repeat_draws(path, has_generator):
    class RandomNet(SignClassifier):
        def forward(self, batch):
            return super().forward(batch + torch.randn_like(batch))

    def predict(attempt=0, **settings):
        torch.manual_seed(0)
        # A resumed run uses the saved kind of generator, whatever it is given.
        generator = create_generator(1) if has_generator != bool(attempt) else None
        model = Smoothed(RandomNet(), Gaussian(1))
        return cohen_predict(
            model, IMAGES[:2], draws=2000, batch_size=2, generator=generator, **settings
        )

    result, draw_counts = run_one_round_per_call(partial(predict, checkpoint=path))
    assert torch.equal(torch.get_rng_state(), create_generator(0).get_state())
    assert len(draw_counts) > 4
    assert_results_equal(result, predict())


def test_softmax_scores_are_resumed(path):
    predict = partial(pixeldp_predict, MODEL, IMAGES[:3], draws=700, scores="softmax", batch_size=2)
    result, _ = run_one_round_per_call(
        lambda _: predict(generator=create_generator(), checkpoint=path)
    )
    assert_results_equal(result, predict(generator=create_generator()))


def test_batch_size_and_input_format_may_change(path):
    labels = torch.randint(2, (50,), generator=create_generator())
    images = labels[:, None] * 18.0 - 9
    result, _ = run_one_round_per_call(
        lambda attempt: cohen_predict(
            Smoothed(SignClassifier(), Gaussian(1)),
            [images, images.numpy(), iter(images.split(3))][attempt % 3],
            draws=50,
            batch_size=[20, 3, 7][attempt % 3],
            checkpoint=path,
        )
    )
    assert torch.equal(result.label, labels)
    assert (result.votes == 150).all()


# The true radius of these images is just below 0.5, so every certificate is false.
BORDERLINE_IMAGES = torch.full((4000, 1), 0.5 - 1e-6)
MAX_FALSE_COUNT = stats.binom.isf(0.001, len(BORDERLINE_IMAGES), 0.1)
predict_borderline = partial(
    sequential_predict, Smoothed(SignClassifier(), Gaussian(1)), alpha=0.1, max_draws=300
)


@pytest.mark.parametrize("radius", [0.5, [0.5, 0.6]], ids=str)
def test_resuming_with_other_batch_sizes_keeps_alpha(path, radius):
    predict = partial(predict_borderline, BORDERLINE_IMAGES, radius=radius, checkpoint=path)
    for attempt in range(12):
        with interrupt_after_rounds(2), suppress(KeyboardInterrupt):
            predict(batch_size=4000 - attempt, generator=create_generator())
    assert MAX_FALSE_COUNT / 4 < predict().radius.count_nonzero() <= MAX_FALSE_COUNT


def test_restarting_unfinished_images_would_exceed_alpha(path, monkeypatch):
    finished, generator = [], create_generator()
    monkeypatch.setattr(Checkpoint, "save_round", lambda _, results, *__: finished.append(results))
    predict = partial(predict_borderline, radius=0.5, batch_size=4000, checkpoint=path)
    for _ in range(12):
        with interrupt_after_rounds(2), suppress(KeyboardInterrupt):
            predict(BORDERLINE_IMAGES[sum(map(len, finished)) :], generator=generator)
    assert np.count_nonzero(np.concatenate(finished)["radius"]) > MAX_FALSE_COUNT


def modify_image(index):
    images = IMAGES.clone()
    images[index, 1, 1, 1] += 1e-3
    return images


MISMATCHES = {
    "weights": ({"model": Smoothed(ScaledNet(seed=1), Gaussian(0.5))}, "weights digest"),
    "layers": ({"model": Smoothed(nn.Sequential(MODEL.net), Gaussian(0.5))}, "structure digest"),
    "attribute": ({"model": Smoothed(ScaledNet(scale=1.01), Gaussian(0.5))}, "logits"),
    "noise": ({"model": Smoothed(MODEL.net, Gaussian(0.25))}, r"noise=Gaussian\(sigma=0.5\)"),
    "norm": ({"model": Smoothed(MODEL.net, Gaussian(0.5), norm=1)}, "norm=2"),
    "alpha": ({"alpha": 0.02}, "alpha=.* but this call has 0.02"),
    "first image": ({"images": modify_image(0)}, "images digest"),
    "last image": ({"images": modify_image(-1)}, "images digest"),
    "streamed image": ({"images": [modify_image(3)]}, "first 8 images differ"),
    "image order": ({"images": [IMAGES[[0, 2, 1]], IMAGES[3:]]}, "first 8 images differ"),
    "image count": ({"images": DataLoader(IMAGES[:20], 4)}, "image count=30"),
    "shorter stream": ({"images": [IMAGES[:5]]}, "first 8 images differ"),
    "stream prefix": ({"images": [IMAGES[:8]]}, "exactly 8 images"),
    "image shape": ({"images": IMAGES.flatten(2)}, "image shape"),
    "no images": ({"images": IMAGES[:0]}, "at least 1 image"),
}


@parametrize_predictors
@pytest.mark.parametrize(("changes", "message"), MISMATCHES.values(), ids=MISMATCHES)
def test_checkpoint_of_another_run_is_rejected_and_unmodified(predict, path, changes, message):
    predict = partial(predict, model=MODEL, images=IMAGES, batch_size=8, checkpoint=path)
    run_until_interrupted(predict)
    files = read_directory(path)
    with pytest.raises(ValueError, match=message):
        predict(**changes)
    assert read_directory(path) == files


@pytest.mark.parametrize(
    ("predict", "changes"),
    [
        (partial(cohen_predict, draws=9), {"draws": 8, "selection_draws": 5}),
        (pixeldp_predict, {"draws": 8, "bound": "bernstein", "scores": "softmax"}),
        (fast_dp_predict, {"draws": 8, "threshold": 0.1}),
        (partial(sequential_predict, radius=0.1), {"radius": 0.2, "max_draws": 99}),
    ],
)
def test_each_predictor_setting_is_compared(predict, changes, path):
    predict(MODEL, IMAGES, checkpoint=path)
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"saved with {name}="):
            predict(MODEL, IMAGES, checkpoint=path, **{name: value})
    with pytest.raises(ValueError, match="saved with autocast=False"), torch.autocast("cpu"):
        predict(MODEL, IMAGES, checkpoint=path)
    other_predictor = pixeldp_predict if predict is fast_dp_predict else fast_dp_predict
    with pytest.raises(ValueError, match="saved with predictor="):
        other_predictor(MODEL, IMAGES, checkpoint=path)


@pytest.mark.parametrize("kind", ["text", "one byte", "database", "truncated", "flipped bit"])
def test_foreign_or_corrupt_file_is_rejected_and_unmodified(path, kind):
    predict = partial(pixeldp_predict, MODEL, IMAGES, checkpoint=path)
    radius_bytes = predict().radius.max().numpy().tobytes()
    content = bytearray(path.read_bytes())
    if kind == "flipped bit":
        content[content.index(radius_bytes)] ^= 1
    replacements = {"text": b"idx,label\n", "one byte": b"\n", "truncated": content[:-5000]}
    path.write_bytes(b"" if kind == "database" else replacements.get(kind, content))
    if kind == "database":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE users (name)")
    content = path.read_bytes()
    with pytest.raises(ValueError, match="corrupt or in another format"):
        predict()
    assert path.read_bytes() == content


def test_checkpoint_with_missing_results_is_rejected(path):
    predict = partial(pixeldp_predict, MODEL, IMAGES, batch_size=8, checkpoint=path)
    predict()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM results WHERE rowid = 1")
    with pytest.raises(ValueError, match="corrupt"):
        predict()


def test_masked_class_does_not_hide_a_changed_model(path):
    class MaskedNet(ScaledNet):
        def forward(self, batch):
            return super().forward(batch).index_fill(1, torch.tensor(0), -1e9)

    pixeldp_predict(Smoothed(MaskedNet(), Gaussian(1)), IMAGES, checkpoint=path)
    with pytest.raises(ValueError, match="logits"):
        pixeldp_predict(Smoothed(MaskedNet(scale=-1), Gaussian(1)), IMAGES, checkpoint=path)


def test_half_precision_net_is_resumed_despite_other_rounding(path):
    def predict(scale):
        model = Smoothed(ScaledNet(scale).bfloat16(), Gaussian(1))
        return pixeldp_predict(model, [IMAGES], checkpoint=path)

    # Another kernel can change the logits by two units in the last place.
    assert_results_equal(predict(1), predict(1 + 2 * torch.finfo(torch.bfloat16).eps))
    with pytest.raises(ValueError, match="logits"):
        predict(1.2)


def test_concurrent_use_and_directories_are_rejected(path):
    def generate_batches():
        yield from IMAGES.split(4)
        with pytest.raises(OSError, match="no other run has open"):
            pixeldp_predict(MODEL, IMAGES, checkpoint=path)

    pixeldp_predict(MODEL, generate_batches(), batch_size=4, checkpoint=path)
    with pytest.raises(OSError, match="use a writable file"):
        pixeldp_predict(MODEL, IMAGES, checkpoint=path.parent)


def test_round_that_changed_a_buffer_is_not_saved(path):
    class LateObserver(SignClassifier):
        def __init__(self):
            super().__init__()
            self.register_buffer("max_batch_size", torch.tensor(10))

        def forward(self, batch):
            self.max_batch_size.clamp_(min=len(batch))
            return super().forward(batch)

    for _ in range(2):
        with pytest.raises(ValueError, match="changed its buffer"):
            pixeldp_predict(Smoothed(LateObserver(), Gaussian(1)), IMAGES, checkpoint=path)


def test_weights_of_any_dtype_and_layout_are_fingerprinted(path):
    net = ScaledNet()
    net.register_buffer("empty", torch.zeros(0, 2))
    net.register_buffer("strided", torch.ones(4, dtype=torch.bfloat16)[::4])
    net.register_buffer("sparse", torch.eye(2).to_sparse())
    net.register_buffer("mask", torch.tensor(True), persistent=False)
    predict = partial(pixeldp_predict, Smoothed(net, Gaussian(1)), IMAGES, checkpoint=path)
    assert_results_equal(predict(), predict())
    net.mask.fill_(False)
    with pytest.raises(ValueError, match="weights digest"):
        predict()


def test_killed_process_keeps_its_finished_images(path):
    program = """
import os, sys
from tests.certify.test_checkpoint import *
with interrupt_after_rounds(3):
    Checkpoint.__exit__ = lambda *_: os._exit(9)
    pixeldp_predict(
        MODEL, IMAGES, batch_size=8, generator=create_generator(), checkpoint=sys.argv[1]
    )
"""
    command = [sys.executable, "-c", program, path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == 9
    predict, files = partial(pixeldp_predict, MODEL, IMAGES, batch_size=8), read_directory(path)
    with pytest.raises(ValueError, match="another run"):
        predict(draws=5, checkpoint=path)
    assert read_directory(path) == files
    with interrupt_after_rounds(1) as draw_counts:
        result = predict(checkpoint=path)
    assert draw_counts == [6 * 300]
    assert_results_equal(result, predict(generator=create_generator()))


@requires_cuda
@parametrize_predictors
def test_cuda_run_is_resumed(predict, path):
    model = Smoothed(ScaledNet().cuda(), Gaussian(0.5))

    def predict_with_seed(attempt, **settings):
        torch.manual_seed(attempt)
        return predict(model, IMAGES.cuda(), batch_size=8, **settings)

    result, _ = run_one_round_per_call(partial(predict_with_seed, checkpoint=path))
    assert_results_equal(result, predict_with_seed(0))
