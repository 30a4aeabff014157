"""The thesis' experiment: a noisy autoencoder stacked on a wide ResNet, against l1 attacks."""

import pytest
import torch

from pytest_rcti.certify import fast_dp_predict, pixeldp_predict, sequential_predict

from .workloads.certification import CertificationStudy, compute_score_radii
from .workloads.data import DIGITS, load_dataset, select_dataset
from .workloads.runtime import INTERLEAVE
from .workloads.smoothing import THESIS_L, load_thesis_model

DATA = select_dataset("cifar10")
compare_with_pixeldp = pytest.mark.rcti(baseline="test_pixeldp", interleave=INTERLEAVE)
extended = pytest.mark.extended
DRAWS = (10, 20, 30, 40, 50)


@pytest.fixture(
    scope="module",
    params=[THESIS_L, pytest.param(0.1, marks=extended)],
    ids=lambda L: f"{DATA}-L{L}",
)
def L(request):
    return request.param


@pytest.fixture(scope="module")
def study(L, scale):
    # The embedded digits are only a smoke test.
    image_count = 100 if DATA == DIGITS else scale.test_image_count
    return CertificationStudy(
        load_thesis_model(DATA, L, scale),
        load_dataset(DATA).test[:image_count],
        compute_score_radii(L),
    )


def test_pixeldp(rcti, study):
    accuracy = study.measure_predictor(
        rcti, pixeldp_predict, metered_images=1, draws=300, bound="hoeffding"
    )
    assert accuracy >= 0.5


@compare_with_pixeldp
@pytest.mark.parametrize(
    "draws", [n if n == 30 else pytest.param(n, marks=extended) for n in DRAWS]
)
def test_fast(rcti, study, draws):
    study.measure_predictor(rcti, fast_dp_predict, metered_images=8, draws=draws, threshold=0.01)


@compare_with_pixeldp
@extended
@pytest.mark.parametrize("draws", DRAWS)
def test_fast_at_threshold_a_tenth(rcti, study, draws):
    study.measure_predictor(rcti, fast_dp_predict, metered_images=8, draws=draws, threshold=0.1)


@compare_with_pixeldp
def test_sequential(rcti, study, L):
    study.measure_predictor(rcti, sequential_predict, metered_images=32, radius=L / 2)


@extended
@pytest.mark.parametrize("job", ["one-pass", "300-passes", "pixeldp", "fast-30", "pixeldp-60"])
def test_one_image(rcti, study, job):
    """Tables 3.1 and 4.3. 60 draws represent FAST with a repeat of 30."""
    model, image = study.model, study.test[:1].images
    jobs = {
        "one-pass": lambda: model(image),
        "300-passes": lambda: [model(image.expand(60, -1, -1, -1)) for _ in range(5)],
        "pixeldp": lambda: pixeldp_predict(model, image),
        "fast-30": lambda: fast_dp_predict(model, image, threshold=0.5),
        "pixeldp-60": lambda: pixeldp_predict(model, image, draws=60),
    }
    with torch.no_grad():
        jobs[job]()  # Warms up the kernels for this batch size.
        rcti(jobs[job])
