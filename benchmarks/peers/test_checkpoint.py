"""The cost of `checkpoint=`, as a fraction of the prediction's wall time."""

import statistics
import time
from functools import partial

import pytest
import torch

from pytest_rcti.certify import (
    Gaussian,
    Smoothed,
    cohen_predict,
    pixeldp_predict,
    runner,
    sequential_predict,
)
from pytest_rcti.certify.checkpoint import Checkpoint

from ..workloads.models import build_small_cnn
from ..workloads.runtime import DEVICE, create_generator

PAIR_COUNT = 2
# Each case runs for about this long, 2 * PAIR_COUNT times.
RUN_SECONDS = 3.0
CALIBRATION_SECONDS = 0.3
PREDICTORS = {
    "pixeldp": pixeldp_predict,
    "cohen": partial(cohen_predict, draws=2000),
    "radii": partial(sequential_predict, radius=[0.125, 0.25], alpha=0.001, max_draws=1000),
    # The worst case: about ten draws for each hashed image, and the shortest rounds.
    "quick-check": partial(sequential_predict, radius=0.05),
}


def create_images(count):
    return torch.rand(count, 3, 32, 32, generator=create_generator(), device=DEVICE)


@pytest.fixture(scope="module")
def model():
    """An untrained CNN, whose batch norm is calibrated so that its votes vary."""
    torch.manual_seed(0)
    model = Smoothed(build_small_cnn(3), Gaussian(0.25)).to(DEVICE)
    with torch.no_grad():
        for _ in range(30):
            logits = model(create_images(64))
        model.net[-1].bias -= logits.mean(dim=0)
    return model


@pytest.fixture
def checkpoint_seconds(monkeypatch):
    """The duration of each call into the checkpoint code, which has less noise than a ratio."""
    durations = []

    def add_timer(owner, name):
        function = getattr(owner, name)

        def call_timed(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            durations.append(time.perf_counter() - start)
            return result

        monkeypatch.setattr(owner, name, call_timed)

    add_timer(runner, "compute_fingerprint")
    add_timer(runner.BufferSnapshot, "validate_unchanged")
    for name in ("__enter__", "resume", "read_images", "save_round", "__exit__"):
        add_timer(Checkpoint, name)
    return durations


@pytest.mark.parametrize("name", PREDICTORS)
def test_checkpoint_overhead(record_metric, checkpoint_seconds, model, tmp_path, name):
    def predict(images, checkpoint=None):
        return PREDICTORS[name](
            model, images, generator=create_generator(), progress=False, checkpoint=checkpoint
        )

    image_count = 1
    predict(create_images(image_count))
    while (seconds := predict(create_images(image_count)).seconds) < CALIBRATION_SECONDS:
        image_count *= 2
    images = create_images(max(round(image_count * RUN_SECONDS / seconds), 1))

    fractions, ratios = [], []
    for pair_index in range(PAIR_COUNT):
        results = {}
        for is_saved in (True, False) if pair_index % 2 else (False, True):
            checkpoint_seconds.clear()
            results[is_saved] = predict(images, tmp_path / str(pair_index) if is_saved else None)
            if is_saved:
                overhead = sum(checkpoint_seconds)
        assert torch.equal(results[True].radius, results[False].radius)
        fractions.append(overhead / (results[True].seconds - overhead))
        ratios.append(results[True].seconds / results[False].seconds)

    record_metric("images", len(images))
    record_metric("seconds per run", results[False].seconds)
    record_metric("time in checkpoint code, %", 100 * statistics.median(fractions), at_most=2)
    record_metric("end-to-end overhead, with noise, %", 100 * (statistics.median(ratios) - 1))
