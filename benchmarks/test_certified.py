"""The energy and certified accuracy of FAST_DP_PREDICT and sequential certification.

A predictor whose draws vary between images is metered on more of them.
"""

from contextlib import nullcontext

import pytest

from pytest_rcti.certify import cohen_predict, fast_dp_predict, pixeldp_predict, sequential_predict

from .workloads.background_training import train_thesis_model_in_background
from .workloads.certification import CertificationStudy, compute_score_radii
from .workloads.data import DIGITS, load_dataset, locate_archive, select_dataset
from .workloads.runtime import DEVICE, INTERLEAVE
from .workloads.smoothing import load_first_layer_noise_model, load_input_noise_model

L = 0.1
RADII = [0.25, 0.5, 0.75]
DATA = select_dataset("cifar10")
compare_with_pixeldp = pytest.mark.rcti(baseline="test_pixeldp", interleave=INTERLEAVE)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(load_input_noise_model, id=DATA),
        pytest.param(
            load_first_layer_noise_model, id=f"{DATA}-first_layer", marks=pytest.mark.extended
        ),
    ],
)
def study(request, pytestconfig):
    image_count = 1000
    if pytestconfig.getoption("scale") == "default":
        image_count = 200 if DATA == DIGITS else 500
    has_thesis = any(item.path.name == "test_thesis.py" for item in request.session.items)
    background_training = train_thesis_model_in_background(DATA, pytestconfig.getoption("scale"))
    with background_training if has_thesis and DEVICE.type == "cpu" else nullcontext():
        model = request.param(DATA, L)
    return CertificationStudy(model, load_dataset(DATA).test[:image_count], compute_score_radii(L))


def test_pixeldp(rcti, study):
    accuracy = study.measure_predictor(
        rcti, pixeldp_predict, metered_images=3, draws=300, bound="hoeffding"
    )
    assert accuracy >= 0.7


@compare_with_pixeldp
def test_fast(rcti, study):
    study.measure_predictor(rcti, fast_dp_predict, metered_images=20, draws=30)


@compare_with_pixeldp
def test_sequential(rcti, study):
    study.measure_predictor(rcti, sequential_predict, metered_images=128, radius=L / 2)


@pytest.fixture(scope="module", params=[DATA])
def radii_study(request):
    radii = {f"cert-{radius}": radius for radius in RADII}
    return CertificationStudy(
        load_input_noise_model(request.param, L), load_dataset(request.param).test[:100], radii
    )


@pytest.mark.extended
def test_certify(rcti, radii_study):
    radii_study.measure_predictor(
        rcti, cohen_predict, metered_images=1, draws=100_000, selection_draws=100, alpha=0.001
    )


@pytest.mark.extended
@pytest.mark.rcti(baseline="test_certify", interleave=INTERLEAVE)
def test_listed_radii(rcti, radii_study):
    radii_study.measure_predictor(
        rcti, sequential_predict, metered_images=100, radius=RADII, alpha=0.001
    )


if locate_archive("cifar10") is None:

    def test_on_cifar10():
        pytest.skip("no CIFAR-10: put cifar10.npz in $RCTI_DATA, or unset RCTI_DATA to download it")
