import numpy as np
import pytest
import torch
from scipy import stats

from pytest_rcti.certify import Gaussian, Smoothed, cohen_predict

from .models import ScriptedVoter, SignClassifier, create_generator

IMAGE = torch.zeros(1, 4)


@pytest.mark.usefixtures("skip_net_validation")
def test_unanimous_image_gets_maximum_radius_at_defaults():
    result = cohen_predict(Smoothed(ScriptedVoter([7]), Gaussian(0.5)), IMAGE)
    assert (result.label, result.draws) == (7, 100_100)
    assert result.radius.item() == pytest.approx(0.5 * stats.norm.ppf(0.001 ** (1 / 100_000)))


@pytest.mark.usefixtures("skip_net_validation")
def test_selection_draws_are_excluded_from_the_bound():
    model = Smoothed(ScriptedVoter([1] * 10 + [2] * 200), Gaussian(1))
    result = cohen_predict(model, IMAGE, draws=200, selection_draws=10)
    assert (result.label, result.radius) == (2, 0)


@pytest.mark.parametrize("alpha", [0.001, 0.05])
@pytest.mark.parametrize("top_probability", [0.3, 0.52, 0.6, 0.9, 0.995, 1])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("skip_net_validation")
def test_cohen_predict_matches_art_on_identical_votes(alpha, top_probability):
    smoothing = pytest.importorskip("art.estimators.certification.randomized_smoothing")
    votes = np.random.default_rng(0).choice(
        [4, 1, 8],
        1020,
        p=[top_probability, 0.8 * (1 - top_probability), 0.2 * (1 - top_probability)],
    )
    art = smoothing.PyTorchRandomizedSmoothing(
        ScriptedVoter(votes), torch.nn.CrossEntropyLoss(), (4,), 10,
        device_type="cpu", sample_size=20, scale=0.25, alpha=alpha,
    )  # fmt: skip
    (label,), (radius,) = art.certify(IMAGE.numpy(), n=1000)
    model = Smoothed(ScriptedVoter(votes), Gaussian(0.25))
    result = cohen_predict(model, IMAGE, draws=1000, selection_draws=20, alpha=alpha)
    assert result.radius.item() == pytest.approx(radius, rel=1e-9)
    assert label == (result.label if result.radius > 0 else -1)


def test_draws_across_rounds_are_attributed_to_their_image():
    margins = torch.tensor([0.5, -1, 2, -0.25, 1.5, 1, -2])
    model = Smoothed(SignClassifier(), Gaussian(1))
    result = cohen_predict(
        model, margins[:, None], draws=5000, batch_size=4, generator=create_generator()
    )
    assert result.draws.tolist() == [5100] * 7
    assert torch.equal(result.label, (margins > 0).long())
    assert (margins.abs() - result.radius).tolist() == pytest.approx([0.125] * 7, abs=0.125)
