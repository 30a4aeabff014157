"""False certificates, counted on models with known class probabilities."""

from collections import defaultdict
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits
from torch import nn

from pytest_rcti.certify import (
    Gaussian,
    Laplace,
    Smoothed,
    cohen_predict,
    fast_dp_predict,
    pixeldp_predict,
    sequential_predict,
)
from pytest_rcti.certify.single_radius_boundary import compute_boundary, compute_min_draws

from .models import ScriptedVoter, SignClassifier, create_generator


def compute_error_probability(boundary_draws, probabilities, p0):
    """Return the exact probability that the first certified class has probability <= p0."""
    certifying_states = {
        (int(draws), int(draws) - opposing) for opposing, draws in enumerate(boundary_draws)
    }
    pending, error = {(0,) * len(probabilities): 1.0}, 0.0
    for draws in range(1, boundary_draws[-1] + 1):
        next_pending = defaultdict(float)
        for votes, probability in pending.items():
            for label, p in enumerate(probabilities):
                next_votes = (*votes[:label], votes[label] + 1, *votes[label + 1 :])
                if (draws, next_votes[label]) in certifying_states:
                    error += probability * p * (p <= p0)
                elif draws - max(next_votes) < len(boundary_draws):
                    next_pending[next_votes] += probability * p
        pending = next_pending
    return error


def compute_crossing_probability(boundary_draws, p):
    """Return the exact probability of reaching the boundary, for each value in `p`."""
    pending, crossed = np.ones((1, len(p))), np.zeros(len(p))
    opposing_by_draws = {int(draws): opposing for opposing, draws in enumerate(boundary_draws)}
    for draws in range(1, boundary_draws[-1] + 1):
        pending = np.pad(pending * p, ((0, 1), (0, 0))) + np.pad(
            pending * (1 - p), ((1, 0), (0, 0))
        )
        if draws in opposing_by_draws:
            crossed += pending[: opposing_by_draws[draws] + 1].sum(axis=0)
            pending[: opposing_by_draws[draws] + 1] = 0
    return crossed


def compute_max_error(boundary_draws, p0):
    """Return the union bound for a top class and 1 to 999 equal classes, none above p0."""
    top_probabilities = np.linspace(0.5, p0, 12)
    other_class_counts = np.array([1, 2, 9, 999])[:, None]
    masses = compute_crossing_probability(
        boundary_draws,
        np.vstack([top_probabilities, (1 - top_probabilities) / other_class_counts]).ravel(),
    )
    masses = masses.reshape(-1, len(top_probabilities))
    return (masses[0] + other_class_counts * masses[1:]).max()


@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.3, 0.9])
@pytest.mark.parametrize("radius", [1e-6, 0.02, 0.1, 0.197, 0.4, 0.8, 1.5])
@pytest.mark.parametrize("max_draws_multiplier", [1, 5, 300])
def test_single_radius_boundary_error_is_at_most_alpha(alpha, radius, max_draws_multiplier):
    p0 = stats.norm.cdf(radius)
    boundary_draws = compute_boundary(
        p0,
        alpha,
        300 if max_draws_multiplier == 300 else max_draws_multiplier * compute_min_draws(p0, alpha),
    )
    assert alpha / 3 < compute_max_error(boundary_draws, p0) <= alpha


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("p0", [0.51, 0.578, 0.7])
def test_error_including_class_selection_is_at_most_alpha(classes, p0):
    boundary_draws, rng = compute_boundary(p0, 0.2, 18), np.random.default_rng(0)
    other_probabilities = [(1 - p0) / (classes - 1)] * (classes - 1)
    for probabilities in (
        [p0, *other_probabilities],
        [1 / classes] * classes,
        *rng.dirichlet([1] * classes, 3),
    ):
        assert compute_error_probability(boundary_draws, probabilities, p0) <= 0.2


def test_unsound_boundaries_exceed_alpha():
    def build_uncorrected_boundary(p0, alpha, max_draws):
        """Test Clopper-Pearson's fixed-n bound after every draw."""
        boundary_draws = []
        for draws in range(1, max_draws + 1):
            if stats.binom.cdf(len(boundary_draws), draws, 1 - p0) <= alpha:
                boundary_draws.append(draws)
        return boundary_draws

    assert compute_max_error(build_uncorrected_boundary(0.578, 0.05, 300), 0.578) > 0.15
    # One point, sound for a preselected class but not for the top class.
    assert compute_max_error(build_uncorrected_boundary(0.51, 0.05, 5), 0.51) > 0.05


def test_false_certificate_rate_matches_boundary_error():
    radius, images = 0.2, torch.full((40_000, 1), 0.2 - 1e-6)
    result = sequential_predict(
        Smoothed(SignClassifier(), Gaussian(1)), images, radius=radius, generator=create_generator()
    )
    p0 = stats.norm.cdf(radius)
    max_error = compute_error_probability(compute_boundary(p0, 0.05, 30), [p0, 1 - p0], p0)
    assert max_error / 2 < (result.radius > 0).float().mean() <= max_error + 0.003
    assert result.draws.max() <= 30


@pytest.mark.usefixtures("skip_net_validation")
def test_sequential_stops_early_and_higher_max_draws_certifies_more():
    predict = partial(sequential_predict, radius=0.05)
    noise, image = Gaussian.for_dp(0.1), torch.zeros(1, 4)
    unanimous = predict(Smoothed(ScriptedVoter([3]), noise), image)
    assert (unanimous.label, unanimous.radius, unanimous.draws) == (3, 0.05, 7)
    assert predict(Smoothed(ScriptedVoter([0, 1, 2]), noise), image).draws == 7
    for max_draws, radius in ((None, 0), (1000, 0.05)):
        assert (
            predict(Smoothed(ScriptedVoter([0, 0, 1]), noise), image, max_draws=max_draws).radius
            == radius
        )


PREDICTORS = {
    "hoeffding": partial(pixeldp_predict, draws=100),
    "clopper-pearson": partial(pixeldp_predict, draws=100, bound="clopper-pearson"),
    "bernstein": partial(pixeldp_predict, draws=200, bound="bernstein", scores="softmax"),
    "fast": fast_dp_predict,
    "sequential": partial(sequential_predict, radius=0.1),
    "radii": partial(sequential_predict, radius=[0.1, 0.15, 0.501, 1.001], max_draws=300),
    "cohen": partial(cohen_predict, draws=100, selection_draws=10),
}


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("noise", [Gaussian(1.5), Laplace(1.5)], ids=repr)
@pytest.mark.parametrize("gain", [1, 3])
def test_linear_models_get_false_certificates_at_most_alpha(name, noise, gain):
    if name in ("sequential", "radii", "cohen") and isinstance(noise, Laplace):
        with pytest.raises(ValueError, match="needs Gaussian noise"):
            PREDICTORS[name](Smoothed(SignClassifier(), noise), torch.zeros(1, 1))
        return
    front = nn.Linear(1, 1, bias=False)
    front.weight.data.fill_(gain)
    # The true radius is the value itself, and the true class is 1.
    true_radii = torch.tensor([0.001, 0.099, 0.5, 1, 2, 4])
    images = true_radii.repeat_interleave(1500)[:, None]
    model = Smoothed(SignClassifier(), noise, front=front)
    result = PREDICTORS[name](model, images, alpha=0.1, generator=create_generator())
    error = (result.radius > 0) & ((result.label == 0) | (result.radius > images[:, 0]))
    # The sequential rules and CERTIFY use nearly all of alpha, so allow for sampling variance.
    assert error.view(len(true_radii), -1).sum(dim=1).max() <= stats.binom.isf(0.001, 1500, 0.1)
    assert (result.radius[-1500:] > 0).float().mean() > 0.5


@pytest.fixture(scope="module")
def trained_model():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 10))
    model = Smoothed(net, Gaussian(0.25))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[150:]), labels[150:]).backward()
        optimizer.step()
    return model, images[:150]


def compute_pgd_flip_rate(model, images, labels, radii):
    """Return the fraction of images whose smoothed class a noise-averaging l2 attack changes."""
    perturbation = torch.zeros_like(images)
    for _ in range(20):
        perturbation.requires_grad_()
        scores = (
            model((images + perturbation).repeat(32, 1)).softmax(dim=1).view(32, -1, 10).mean(dim=0)
        )
        (gradient,) = torch.autograd.grad(
            nn.functional.nll_loss(scores.log(), labels), perturbation
        )
        perturbation = (
            perturbation.detach()
            + nn.functional.normalize(gradient, eps=1e-30) * radii[:, None] / 5
        )
        perturbation *= (radii / perturbation.norm(dim=1)).clamp(max=1)[:, None]
    votes = pixeldp_predict(model, images + perturbation, draws=1000, generator=create_generator())
    return (votes.label != labels).float().mean()


@pytest.mark.parametrize("name", ["clopper-pearson", "fast", "sequential"])
def test_pgd_inside_the_radius_flips_no_more_than_alpha(trained_model, name):
    model, images = trained_model
    torch.manual_seed(0)
    result = PREDICTORS[name](model, images, alpha=0.05)
    certified = result.radius > 0
    case = model, images[certified], result.label[certified]
    assert certified.float().mean() > 0.6
    assert compute_pgd_flip_rate(*case, result.radius[certified].float()) <= 0.05
    assert compute_pgd_flip_rate(*case, result.radius[certified].float() + 1) > 0.8
