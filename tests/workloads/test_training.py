from dataclasses import replace
from functools import partial
from itertools import count

import pytest
import torch
from torch import nn

from benchmarks.workloads import cache
from benchmarks.workloads.data import Dataset, Split
from benchmarks.workloads.runtime import DEVICE
from benchmarks.workloads.smoothing import SCALES, THESIS_L, train_thesis_model
from benchmarks.workloads.training import Stage, train_model
from pytest_rcti.certify import fast_dp_predict, pixeldp_predict

STAGE = Stage("tiny", epochs=3, learning_rate=0.01, batch_size=6)


@pytest.fixture
def images():
    torch.manual_seed(0)
    pixels = torch.randint(256, (10, 3, 32, 32), dtype=torch.uint8, device=DEVICE)
    split = Split(pixels, torch.arange(10, device=DEVICE))
    return Dataset("random", split, split[:2], "fingerprint")


def train_linear_model(images, *settings, stop_at=None, stage=STAGE):
    torch.manual_seed(0)
    model, steps = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10)), count(1)

    def interrupt_at_step():
        if next(steps) == stop_at:
            raise KeyboardInterrupt

    key = train_model(model, images, stage, *settings, after_step=interrupt_at_step)
    state = torch.load(cache.get_cache_directory() / f"{key}.pt")
    return state["latest"]["1.weight"], next(steps) - 1


@pytest.mark.parametrize("autocast", [False, True])
def test_training_resumes_and_is_cached_by_settings(images, autocast):
    run = partial(train_linear_model, images, stage=replace(STAGE, autocast=autocast))
    uninterrupted, steps = run("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        run("interrupted", stop_at=4)
    resumed, remaining = run("interrupted")
    assert (steps, remaining, run("interrupted")[1]) == (6, 4, 0)
    assert torch.allclose(uninterrupted, resumed)


@pytest.mark.parametrize("corruption", ["truncated", "flipped bit", "code"])
def test_corrupt_checkpoint_error_names_the_file(images, corruption):
    train_linear_model(images)
    (path,) = cache.get_cache_directory().iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:100] if corruption == "truncated" else content)
    if corruption == "code":
        torch.save({"epochs": nn.Identity()}, path)
    with pytest.raises(ValueError, match=f"{path.name} is corrupt"):
        train_linear_model(images)


def shorten_schedule(scale, **changes):
    stages = {name: getattr(scale, name) for name in ("classifier", "autoencoder", "fine_tuning")}
    return replace(
        scale, **{name: replace(stage, epochs=1, **changes) for name, stage in stages.items()}
    )


def test_full_schedule_computes_in_bfloat16_and_returns_float32_model(images, monkeypatch):
    output_dtypes, linear = set(), nn.functional.linear

    def record_output_dtype(*arguments):
        output = linear(*arguments)
        output_dtypes.add(output.dtype)
        return output

    monkeypatch.setattr(nn.functional, "linear", record_output_dtype)
    narrow = replace(shorten_schedule(SCALES["full"]), depth=10, width=1)
    model = train_thesis_model(images, THESIS_L, narrow)
    assert output_dtypes == {torch.bfloat16}
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert model(images.test.images).isfinite().all()


def test_thesis_architecture_trains_and_certifies(images, monkeypatch):
    monkeypatch.setattr(cache.Checkpoint, "save", lambda self, state: None)  # 600 MB a stage
    # A net this wide is slow in bfloat16 on most CPUs.
    model = train_thesis_model(images, THESIS_L, shorten_schedule(SCALES["full"], autocast=False))
    assert sum(weight.numel() for weight in model.net[1].parameters()) == 36_479_194
    assert model.sensitivity(images.test.images) == pytest.approx(1, rel=1e-5)
    for predict in (pixeldp_predict, fast_dp_predict):
        result = predict(model, images.test.images[:1], draws=20)
        assert 0 < result.radius.item() < THESIS_L
