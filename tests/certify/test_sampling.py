import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from pytest_rcti.certify import Gaussian, Laplace, Smoothed, pixeldp_predict, sequential_predict
from pytest_rcti.certify.batch_independence import PROBE_BATCH_SIZE
from pytest_rcti.certify.pre_noise import FeatureExtractor
from pytest_rcti.certify.sampling import Sampler, get_default_batch_size

from .models import (
    PREDICTORS,
    SignClassifier,
    assert_results_equal,
    create_generator,
    parametrize_predictors,
    requires_cuda,
)


def build_small_model():
    torch.manual_seed(0)
    net = nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3))
    return Smoothed(net, Gaussian(0.3), front=nn.Conv2d(2, 4, 3))


def record_batch_sizes(layer):
    sizes = []
    layer.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


@parametrize_predictors
def test_prediction_is_reproducible_and_has_no_side_effects(predict):
    model, images = build_small_model(), torch.rand(20, 2, 6, 6)
    model.net[1].eval()
    originals, state = images.clone(), torch.get_rng_state()
    first, repeated, other = (
        predict(model, images, generator=create_generator(seed)) for seed in (1, 1, 2)
    )
    assert_results_equal(repeated, first)
    assert not torch.equal(other.votes, first.votes)
    assert [layer.training for layer in (model, *model.net)] == [True, True, False, True, True]
    assert model.net[0].num_batches_tracked == 0
    assert torch.equal(images, originals)
    assert torch.equal(state, torch.get_rng_state())


@parametrize_predictors
@pytest.mark.parametrize("batch_size", [1, 7, None])
def test_results_are_in_image_order(predict, batch_size):
    values = torch.tensor([9, -9, 0, -9, 0, 9, 9, 0, -9] * 3).float()
    model = Smoothed(SignClassifier(), Gaussian(1))
    result = predict(
        model, values[:, None], batch_size=batch_size, alpha=1e-3, generator=create_generator()
    )
    assert torch.equal(result.radius > 0, values != 0)
    assert torch.equal(result.label[values != 0], (values[values != 0] > 0).long())


@parametrize_predictors
@pytest.mark.usefixtures("skip_net_validation")
def test_front_runs_once_per_image_and_host_synchronizes_once_per_round(predict, monkeypatch):
    model, images, observed, synchronizations = (
        build_small_model(),
        torch.rand(200, 2, 6, 6),
        [],
        [],
    )
    model.sensitivity(images)
    convolve, to_numpy = nn.functional.conv2d, torch.Tensor.numpy
    monkeypatch.setattr(
        nn.functional, "conv2d", lambda x, *a: observed.append(len(x)) or convolve(x, *a)
    )
    monkeypatch.setattr(torch.Tensor, "numpy", lambda x: synchronizations.append(x) or to_numpy(x))
    batch_sizes = record_batch_sizes(model.net)
    result = predict(model, images, generator=create_generator())
    assert (sum(observed), sum(batch_sizes)) == (200 + PROBE_BATCH_SIZE, result.draws.sum())
    assert 1 <= len(synchronizations) <= 12


@pytest.mark.parametrize("wrap", [lambda images: images, lambda images: iter(images.split(3))])
def test_sequential_keeps_its_batches_full(wrap):
    model, images = (
        Smoothed(SignClassifier(), Gaussian(1)),
        torch.rand(2000, 1, generator=create_generator()) * 2,
    )
    sizes = record_batch_sizes(model.net)
    sequential_predict(model, wrap(images), radius=0.2, batch_size=50, generator=create_generator())
    assert max(sizes) == 50
    assert np.mean(sizes) > 40


@pytest.mark.parametrize(("images", "max_sync_count"), [(1, 40), (200, 60), (2000, 100)])
@pytest.mark.usefixtures("skip_net_validation")
def test_radius_list_fills_large_batches_with_few_synchronizations(
    images, max_sync_count, monkeypatch
):
    model, synchronizations, to_numpy = (
        Smoothed(SignClassifier(), Gaussian(1)),
        [],
        torch.Tensor.numpy,
    )
    monkeypatch.setattr(torch.Tensor, "numpy", lambda x: synchronizations.append(x) or to_numpy(x))
    sizes, margins = record_batch_sizes(model.net), torch.linspace(3.5, 0, images)[:, None]
    sequential_predict(
        model, margins, radius=[1, 2, 3], alpha=1e-3, batch_size=1365, generator=create_generator()
    )
    assert len(synchronizations) <= max_sync_count
    assert np.mean(sizes) > 1365 * (0.7 if images == 1 else 0.98)


@pytest.mark.parametrize(("images", "draws"), [(10_000, 10), (1, 100_000)])
def test_memory_is_bounded_by_batch_size(images, draws):
    model = Smoothed(nn.Linear(64, 100), Gaussian(1))
    batch = torch.zeros(images, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        pixeldp_predict(model, batch, draws=draws, batch_size=128)
        host_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # All the logits at once would take 40 MB.
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 6e6
    assert host_peak < 6e6


@pytest.fixture(params=["meta", "cuda"])
def fake_device(request):
    """A device whose tensors hold no data, so that any read raises, as does mixing devices."""
    with FakeTensorMode():
        try:
            torch.empty(1, device=request.param).uniform_()
        except (AssertionError, RuntimeError):
            pytest.skip("this torch cannot fake CUDA tensors")
        yield request.param


@pytest.mark.parametrize("noise", [Gaussian(1), Laplace(1)], ids=repr)
@pytest.mark.parametrize("softmax", [False, True])
def test_round_never_copies_from_device(noise, softmax, fake_device):
    with torch.no_grad():
        net = nn.Sequential(nn.Flatten(), nn.Linear(32, 3, device=fake_device))
        extractor = FeatureExtractor(nn.Conv2d(1, 2, 3, device=fake_device), noise)
        features = extractor.compute_features(torch.zeros(5, 1, 6, 6, device=fake_device))
        sampler = Sampler(net, noise, torch.float32, None, 8, softmax)
        totals = sampler.sample_totals(features, np.full(5, 30))
    assert (totals.device.type, totals.shape) == (fake_device, (5, 3 + softmax, 3))


@requires_cuda
@parametrize_predictors
def test_cuda_prediction_is_reproducible(predict):
    model, images = build_small_model().cuda(), torch.rand(20, 2, 6, 6, device="cuda")
    first, repeated = (
        predict(model, images, generator=torch.Generator("cuda").manual_seed(0)) for _ in "ab"
    )
    assert first.radius.is_cuda
    assert torch.equal(first.radius, repeated.radius)


@parametrize_predictors
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_net_that_calls_view_receives_input_dtype(predict, dtype):
    class ViewNet(nn.Module):
        def forward(self, batch):
            assert batch.dtype == dtype
            return batch.view(len(batch), -1)

    images = torch.zeros(1, 3, 2, 2, dtype=dtype)
    images[0, 1, 0, 1] = 9
    assert predict(Smoothed(ViewNet(), Gaussian(0.5)), images).label == 5


@parametrize_predictors
def test_empty_batch_returns_empty_result(predict):
    result = predict(build_small_model(), torch.zeros(0, 2, 6, 6))
    assert result.label.shape == result.radius.shape == result.draws.shape == (0,)


@parametrize_predictors
@pytest.mark.parametrize(
    ("net", "images", "settings", "message"),
    [
        (SignClassifier(), torch.tensor([[0, torch.nan]]), {}, "images contain NaN"),
        (SignClassifier(), torch.zeros(3), {}, "shape"),
        (SignClassifier(), torch.zeros(3, 2, dtype=torch.uint8), {}, "floating point"),
        (SignClassifier(), torch.zeros(1, 2), {"alpha": 5}, "alpha"),
        (SignClassifier(), torch.zeros(1, 2), {"alpha": float("nan")}, "alpha"),
        (SignClassifier(), torch.zeros(1, 2), {"batch_size": 0}, "batch_size"),
        (nn.Threshold(0, torch.nan), torch.zeros(1, 2), {}, "logits contain NaN"),
        (SignClassifier(), torch.full((1, 2), 1e6), {}, "below the precision"),
        (nn.Linear(2, 1), torch.zeros(1, 2), {}, "2 classes or more"),
        (nn.BatchNorm1d(2, track_running_stats=False), torch.zeros(1, 2), {}, "mixes the images"),
    ],
)
def test_invalid_input_is_rejected(predict, net, images, settings, message):
    with pytest.raises(ValueError, match=message):
        predict(Smoothed(net, Gaussian(1)), images, generator=create_generator(), **settings)
    assert net.training


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pixeldp", {"draws": 0}, "draws must be from 1"),
        ("pixeldp", {"draws": 10**9}, "1,000,000"),
        ("pixeldp", {"draws": 2.5}, "an integer"),
        ("pixeldp", {"bound": "wald"}, "one of hoeffding"),
        ("pixeldp", {"bound": "clopper-pearson", "scores": "softmax"}, "votes only"),
        ("fast", {"threshold": -1}, "threshold"),
        ("sequential", {"radius": 0}, "radius"),
        ("sequential", {"radius": 50}, "lower the radius"),
        ("sequential", {"max_draws": 3}, "raise max_draws"),
        ("radii", {"radius": []}, "from 1 to 100 radii"),
        ("radii", {"radius": itertools.count(1)}, "from 1 to 100 radii"),
        ("radii", {"radius": [0, 0.5]}, "above 0"),
        ("radii", {"radius": [0.5, float("nan")]}, "above 0"),
        ("radii", {"radius": [0.5, 50]}, "certify radius 50"),
        ("radii", {"radius": [1e-4, 0.01], "alpha": 0.07, "max_draws": 4}, "raise max_draws"),
        ("cohen", {"draws": 0}, "draws must be from 1"),
        ("cohen", {"selection_draws": 0}, "selection_draws"),
    ],
)
def test_invalid_settings_are_rejected(name, settings, message):
    with pytest.raises(ValueError, match=message):
        PREDICTORS[name](Smoothed(SignClassifier(), Gaussian(1)), torch.zeros(1, 2), **settings)


def test_gaussian_noise_rejects_epsilon_above_1():
    with pytest.raises(ValueError, match="epsilon <= 1"):
        Gaussian.for_dp(L=0.1, epsilon=2)


@parametrize_predictors
def test_numpy_scalar_settings_are_accepted(predict):
    model, images = Smoothed(SignClassifier(), Gaussian(np.float32(1))), torch.full((2, 1), 9.0)
    assert predict(model, images, alpha=np.array(0.05), batch_size=np.uint8(16)).radius.all()


def test_overridden_train_method_is_called_on_entry_and_exit():
    class ModeDependentNet(SignClassifier):
        def train(self, mode=True):
            self.flip = mode
            return super().train(mode)

        def forward(self, batch):
            return super().forward(-batch if self.flip else batch)

    net = ModeDependentNet().train()
    assert pixeldp_predict(Smoothed(net, Gaussian(1)), torch.full((1, 1), 9.0)).label == 1
    assert net.flip


def build_batch_norm_net(**settings):
    return nn.Sequential(nn.BatchNorm1d(2, **settings), nn.Linear(2, 2))


def predict_labels(net):
    images = torch.linspace(-9, 9, 8).reshape(4, 2)
    generator = torch.Generator().manual_seed(0)
    return pixeldp_predict(Smoothed(net, Gaussian(1)), images, generator=generator).label.tolist()


def assert_rejected(net):
    with pytest.raises(ValueError, match="mixes the images"):
        predict_labels(net)


@pytest.mark.filterwarnings("ignore")
def test_dynamic_quantization_and_plain_functions_are_rejected():
    assert_rejected(torch.ao.quantization.quantize_dynamic(build_batch_norm_net()))
    with pytest.raises(TypeError, match="must be a torch"):
        Smoothed(build_batch_norm_net().forward, Gaussian(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_torchscript_is_certified_unless_it_mixes_images():
    net, example = build_batch_norm_net(), torch.rand(4, 2)
    assert_rejected(torch.jit.trace(build_batch_norm_net(), example))
    assert_rejected(torch.jit.script(build_batch_norm_net(track_running_stats=False)))
    assert predict_labels(torch.jit.script(net)) == predict_labels(net)
    assert predict_labels(torch.jit.freeze(torch.jit.script(net).eval())) == predict_labels(net)
    assert predict_labels(torch.jit.trace(net.eval(), example)) == predict_labels(net)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["plain", "decomposed", "unflattened"])
def test_exported_net_is_certified_unless_it_mixes_images(form):
    def export_net(net):
        dynamic_batch = ({0: torch.export.Dim("batch")},)
        program = torch.export.export(net, (torch.rand(4, 2),), dynamic_shapes=dynamic_batch)
        if form == "unflattened":
            return torch.export.unflatten(program)
        return (program.run_decompositions() if form == "decomposed" else program).module()

    class Wrapper(nn.Sequential):
        sign = -1

        def train(self, mode=True):
            super().train(mode)
            self.sign = -1 if mode else 1

        def forward(self, batch):
            return self.sign * super().forward(batch)

    assert_rejected(export_net(build_batch_norm_net()))
    assert_rejected(export_net(build_batch_norm_net(track_running_stats=False).eval()))
    net = build_batch_norm_net().eval()
    assert predict_labels(export_net(net)) == predict_labels(net)
    # Its fixed mode must not leave the enclosing layers in training mode.
    assert predict_labels(Wrapper(export_net(net))) == predict_labels(net)
    following_net = build_batch_norm_net()
    assert predict_labels(nn.Sequential(export_net(net), following_net)) == predict_labels(
        nn.Sequential(net, following_net)
    )
    assert following_net[0].training
    assert following_net[0].num_batches_tracked == 0


def test_batch_statistics_in_fx_graph_are_rejected():
    assert_rejected(
        torch.fx.symbolic_trace(lambda x: nn.functional.batch_norm(x, None, None, training=True))
    )


def test_certifying_leaves_no_process_running():
    program = """
import multiprocessing, psutil, torch
from pytest_rcti.certify import Gaussian, Smoothed, pixeldp_predict
multiprocessing.set_start_method("spawn")
pixeldp_predict(Smoothed(torch.nn.Linear(2, 2), Gaussian(1)), torch.rand(1, 2))
print(psutil.Process().children())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_gpu_batches_are_padded_to_powers_of_two(fake_device):
    net = nn.Linear(2, 3, device=fake_device)
    sizes, features = record_batch_sizes(net), torch.zeros(2, 2, device=fake_device)
    sampler = Sampler(net, Gaussian(1), torch.float32, None, 48)
    with torch.no_grad():
        for count in range(1, 55):
            sampler.sample_totals(features, np.array([count, 0]))
    assert set(sizes) == {1, 2, 4, 8, 16, 32, 48}


def test_padding_rows_are_not_counted(monkeypatch):
    monkeypatch.setattr(
        "pytest_rcti.certify.sampling._count_padding", lambda rows, size, _: -rows % size
    )
    sampler = Sampler(SignClassifier(), Gaussian(0.1), torch.float32, create_generator(), 16)
    totals = sampler.sample_totals(torch.tensor([[9.0], [-9], [9]]), np.array([20, 3, 0]))
    assert totals[:, 0].tolist() == [[0, 20], [3, 0], [0, 0]]


@pytest.mark.parametrize(
    ("shape", "expected"), [((1, 28, 28), 4096), ((3, 32, 32), 1024), ((3, 224, 224), 128)]
)
def test_default_gpu_batch_size_is_a_large_power_of_two(shape, expected):
    assert get_default_batch_size(nn.Identity(), torch.empty(1, *shape, device="meta")) == expected


class MemoryLimitedNet(SignClassifier):
    def __init__(self, max_batch_size, successful_calls=0):
        super().__init__()
        self.max_batch_size, self.successful_calls = max_batch_size, successful_calls

    def forward(self, batch):
        self.successful_calls -= 1
        if self.successful_calls < 0 and len(batch) > self.max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(batch)


@parametrize_predictors
@pytest.mark.parametrize(("max_batch_size", "successful_calls"), [(1, 0), (5, 0), (20, 0), (5, 6)])
def test_out_of_memory_halves_the_batch(predict, max_batch_size, successful_calls, caplog):
    labels = torch.randint(2, (40,), generator=create_generator())
    images = (labels * 18.0 - 9).view(-1, 1, 1, 1)
    expected = predict(Smoothed(SignClassifier(), Gaussian(1)), images)
    model = Smoothed(MemoryLimitedNet(max_batch_size, successful_calls), Gaussian(1))
    assert_results_equal(predict(model, images, batch_size=64), expected)
    assert "retrying with batch_size=32" in caplog.text


def test_out_of_memory_at_batch_size_1_is_propagated():
    with pytest.raises(torch.OutOfMemoryError):
        pixeldp_predict(Smoothed(MemoryLimitedNet(0), Gaussian(1)), torch.zeros(1, 1))
