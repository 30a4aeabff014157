"""Our certifiers against PixelDP and ART's randomized smoothing. Needs --rcti-report."""

import time
from functools import partial

import pytest
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

from pytest_rcti.certify import Prediction, fast_dp_predict, pixeldp_predict, sequential_predict

from ..workloads.certification import CertificationStudy, compute_score_radii
from ..workloads.data import load_dataset, select_dataset
from ..workloads.runtime import DEVICE, INTERLEAVE
from ..workloads.smoothing import THESIS_L, load_input_noise_model, load_thesis_model
from .machine import measure_seconds

L = 0.1
DATA = select_dataset("cifar10")
ART_DRAWS = 32 + 300  # It selects the class from 32 separate draws.
# Images in a metered call. A predictor with a fixed number of draws needs few.
FIXED_DRAW_IMAGES, SEQUENTIAL_IMAGES = 5, 200
CERTIFIED_KEY = "rcti_robustness[cert-L/2]"

pytestmark = pytest.mark.parametrize("data", [DATA], scope="module")
both_models = pytest.mark.parametrize("L", [L, THESIS_L], scope="module")
small_cnn = pytest.mark.parametrize("L", [L], scope="module")


@pytest.fixture(scope="module")
def study(data, L, scale):
    model = load_thesis_model(data, L, scale) if L == THESIS_L else load_input_noise_model(data, L)
    return CertificationStudy(model, load_dataset(data).test[:1000], compute_score_radii(L))


@pytest.fixture
def measure_predictor(rcti, request, study, L, results_by_test):
    def measure(predictor, metered_images, **settings):
        study.measure_predictor(rcti, predictor, metered_images, **settings)
        results_by_test[request.node.originalname, L] = rcti.extra_info

    return measure


@pytest.fixture(scope="module")
def art_predict(study):
    """ART's certifier at its fastest batch size, with our predictors' signature."""
    sample_images = study.test[:10].images
    smoothed = PyTorchRandomizedSmoothing(
        study.model.net, torch.nn.CrossEntropyLoss(), sample_images.shape[1:], 10,
        preprocessing=None, scale=study.model.noise.sigma, alpha=0.05,
    )  # fmt: skip

    def predict(model, images, generator, batch_size):
        outputs = smoothed.certify(images.cpu().numpy(), n=300, batch_size=batch_size)
        label, radius = (torch.from_numpy(array).to(DEVICE) for array in outputs)
        return Prediction(label, radius, torch.full_like(label, ART_DRAWS))

    def time_batch_size(size):
        return min(measure_seconds(predict, None, sample_images, None, size) for _ in range(3))

    return partial(predict, batch_size=min((32, 50, 75, 100, 150, 300), key=time_batch_size))


@both_models
def test_pixeldp(measure_predictor, L):
    measure_predictor(pixeldp_predict, 1 if L == THESIS_L else FIXED_DRAW_IMAGES)


@pytest.mark.rcti(baseline="test_pixeldp", interleave=INTERLEAVE)
@both_models
def test_sequential(measure_predictor, L):
    measure_predictor(sequential_predict, 40 if L == THESIS_L else SEQUENTIAL_IMAGES, radius=L / 2)


@small_cnn
def test_art(measure_predictor, art_predict, record_metric):
    measure_predictor(art_predict, FIXED_DRAW_IMAGES)
    record_metric("ART's best batch size", art_predict.keywords["batch_size"])


@pytest.mark.rcti(baseline="test_art", interleave=INTERLEAVE)
@small_cnn
def test_sequential_300(measure_predictor, L):
    measure_predictor(sequential_predict, SEQUENTIAL_IMAGES, radius=L / 2, max_draws=300)


@pytest.mark.rcti(baseline="test_art", interleave=INTERLEAVE)
@small_cnn
def test_fixed(measure_predictor):
    measure_predictor(pixeldp_predict, FIXED_DRAW_IMAGES, draws=ART_DRAWS, bound="clopper-pearson")


@pytest.mark.parametrize(("L", "draws", "joules"), [(L, 30, 25), (THESIS_L, 35, 30)])
def test_targets_against_pixeldp(results_by_test, record_metric, data, L, draws, joules):
    result, peer = results_by_test["test_sequential", L], results_by_test["test_pixeldp", L]
    record_metric("times fewer draws", peer["mean_draws"] / result["mean_draws"], at_least=draws)
    record_metric("times fewer joules", compute_energy_saving(result), at_least=joules)
    record_metric(
        "points of certified accuracy",
        compute_point_difference(result, peer, CERTIFIED_KEY),
        at_least=0,
    )
    record_metric(
        "points of accuracy", compute_point_difference(result, peer, "rcti_accuracy"), at_least=-1.5
    )


def test_targets_against_art(results_by_test, record_metric, data):
    art, result, fixed = (
        results_by_test[f"test_{name}", L] for name in ("art", "sequential_300", "fixed")
    )
    record_metric("mean draws", result["mean_draws"])
    record_metric("times fewer joules", compute_energy_saving(result), at_least=10)
    record_metric(
        "points of certified accuracy",
        compute_point_difference(result, art, CERTIFIED_KEY),
        at_least=-1.5,
    )
    record_metric("times fewer joules at equal draws", compute_energy_saving(fixed), at_least=2)
    record_metric(
        "times faster at equal draws", art["rcti_seconds"] / fixed["rcti_seconds"], at_least=2
    )


def compute_energy_saving(result):
    return 1 / (1 + result["rcti_carbon_change[cert-L/2]"])


def compute_point_difference(result, peer, key):
    return round(100 * (result[key] - peer[key]), 6)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="hooks time the host, not a GPU's queue")
@pytest.mark.parametrize(
    ("name", "images"),
    [("pixeldp", 1), ("pixeldp", 100), ("fast", 1), ("sequential", 1), ("sequential", 10_000)],
)
@both_models
def test_forward_pass_dominates_runtime(record_metric, data, study, L, name, images):
    predictor = {
        "pixeldp": pixeldp_predict,
        "fast": fast_dp_predict,
        "sequential": partial(sequential_predict, radius=L / 2),
    }[name]
    model, signed_timestamps = study.model, []
    batches = load_dataset(data).train[: max(images, 100)].images.split(images)
    predictor(model, batches[0][:8])
    with (
        model.net.register_forward_pre_hook(
            lambda *_: signed_timestamps.append(-time.perf_counter())
        ),
        model.net.register_forward_hook(lambda *_: signed_timestamps.append(time.perf_counter())),
    ):
        seconds = measure_seconds(lambda: [predictor(model, batch) for batch in batches])
    record_metric("milliseconds per image", 1e3 * seconds / sum(map(len, batches)))
    record_metric("fraction of the time", sum(signed_timestamps) / seconds, at_least=0.85)
