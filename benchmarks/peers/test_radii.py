"""A table of radii from `sequential_predict`, against Cohen et al.'s CERTIFY."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from scipy import stats

import pytest_rcti
from pytest_rcti.certify import Gaussian, Prediction, Smoothed, sequential_predict
from pytest_rcti.certify.sequential import build_sequential_rule
from pytest_rcti.certify.stopping_rule import RadiusConverter, VoteCounts

from ..workloads.data import load_dataset, select_dataset
from ..workloads.runtime import create_generator, log_progress
from ..workloads.smoothing import load_input_noise_model
from .machine import measure_seconds

ALPHA = 0.001
DRAWS, SELECTION_DRAWS = 100_000, 100
REPEATS = 400
IMAGES, ART_IMAGES = 1000, 30

# Each model's sigma and radii, and a lower bound, from backward induction, on the mean
# draws of any sound rule that is as accurate as CERTIFY on its vote fractions.
PUBLISHED = {
    "cifar10_0.25": (0.25, 0.25 * np.arange(1, 4), 5740),
    "cifar10_0.5": (0.5, 0.25 * np.arange(1, 8), 8028),
    "imagenet_1.0": (1.0, 0.5 * np.arange(1, 7), 5789),
}


class Sign(torch.nn.Module):
    def forward(self, values):
        return torch.cat([-values, values], dim=1)


@pytest.fixture
def votes(name):
    """For each image, the top class's fraction of the votes, and whether that class is correct."""
    directory = os.environ.get("RCTI_DATA")
    if not directory or not (path := Path(directory, "vote_shares.npz").expanduser()).exists():
        pytest.skip("no vote_shares.npz in $RCTI_DATA")
    with np.load(path) as archive:
        return archive[f"{name}_p"], archive[f"{name}_correct"]


def simulate_rule(fractions, sigma, radii):
    """Run the default rule on binomial votes; return the radii and draws of each repeat."""
    rule = build_sequential_rule(radii, sigma, ALPHA, None, RadiusConverter(1, 0))
    random, fractions = np.random.default_rng(0), np.tile(fractions, REPEATS)
    draws, votes = np.zeros((2, len(fractions)), np.int64)

    def build_vote_counts(indices):
        scores = np.stack([draws[indices] - votes[indices], votes[indices]], axis=1).astype(float)
        return VoteCounts(draws[indices], np.stack([scores] * 3, axis=1), scores)

    undecided, next_draws = np.arange(len(fractions)), np.full(len(fractions), rule.initial_draws)
    while len(undecided):
        votes[undecided] += random.binomial(next_draws, fractions[undecided])
        draws[undecided] += next_draws
        next_draws = rule.count_next_draws(build_vote_counts(undecided))
        undecided, next_draws = undecided[next_draws > 0], next_draws[next_draws > 0]
    label, radius = rule.compute_certificates(build_vote_counts(slice(None)))
    return (radius * label).reshape(REPEATS, -1), draws.reshape(REPEATS, -1)


def compute_gap_to_certify(certified_radii, votes, sigma, radius):
    """Return the points above CERTIFY's exact accuracy, assuming it selects the top class."""
    fractions, correct = votes
    max_failing_votes = stats.binom.isf(ALPHA, DRAWS, stats.norm.cdf(radius / sigma))
    probabilities = stats.binom.sf(max_failing_votes, DRAWS, fractions)
    return 100 * np.mean(correct * ((certified_radii >= radius) - probabilities))


@pytest.mark.parametrize("name", PUBLISHED)
def test_draws_for_a_table(record_metric, name, votes):
    sigma, radii, lower_bound = PUBLISHED[name]
    certified_radii, draws = simulate_rule(votes[0], sigma, radii)
    gaps = [compute_gap_to_certify(certified_radii, votes, sigma, radius) for radius in radii]
    record_metric("thousand draws per image", draws.mean() / 1000)
    record_metric("largest gap to CERTIFY, points", np.abs(gaps).max(), at_most=0.1)
    record_metric("times the lower bound", draws.mean() / lower_bound, at_most=1.4)
    # The target of 12 applies where 1.4 times the lower bound reaches it.
    certify = DRAWS + SELECTION_DRAWS
    record_metric(
        "times fewer draws",
        certify / draws.mean(),
        12 if 12 * 1.4 * lower_bound <= certify else None,
    )

    # Scalar images with the same vote fractions check the simulation against the predictor.
    images = torch.from_numpy(sigma * stats.norm.ppf(votes[0]).clip(max=9))[:, None]
    model, generator = Smoothed(Sign(), Gaussian(sigma)), torch.Generator().manual_seed(0)
    result = sequential_predict(model, images, radius=radii, alpha=ALPHA, generator=generator)
    means = draws.mean(axis=1)
    assert abs(result.draws.double().mean() - means.mean()) < 4 * means.std()


@pytest.mark.parametrize("name", PUBLISHED)
def test_draws_for_one_radius(record_metric, name, votes):
    sigma, radii, _ = PUBLISHED[name]
    gaps = [
        compute_gap_to_certify(simulate_rule(votes[0], sigma, [r])[0], votes, sigma, r)
        for r in radii
    ]
    record_metric("largest gap to CERTIFY, points", np.abs(gaps).max(), at_most=0.1)


@pytest.mark.parametrize("data", [select_dataset("cifar10")])
def test_joules_against_art(record_metric, data):
    model, test = load_input_noise_model(data, 0.1), load_dataset(data).test[:IMAGES]
    images, sigma = test.images, model.noise.sigma
    radii = [sigma, 2 * sigma, 3 * sigma]
    art = PyTorchRandomizedSmoothing(
        model.net, torch.nn.CrossEntropyLoss(), images.shape[1:], 10,
        preprocessing=None, sample_size=SELECTION_DRAWS, scale=sigma, alpha=ALPHA,
    )  # fmt: skip
    art_images = images[:ART_IMAGES, None].cpu().numpy()
    np.random.seed(0)
    certify_sample = partial(art.certify, art_images[0], 4096)
    best_batch_size = min(
        (32, 64, 128, 256, 512, 1024, 4096),
        key=lambda size: min(measure_seconds(certify_sample, size) for _ in range(2)),
    )

    with pytest_rcti.measure() as art_cost:
        outputs = [
            art.certify(array, DRAWS, best_batch_size) for array in log_progress("ART", art_images)
        ]
    with pytest_rcti.measure() as rcti_cost:
        rcti_result = sequential_predict(
            model, images, radius=radii, alpha=ALPHA, generator=create_generator()
        )

    label, radius = (
        torch.from_numpy(np.concatenate(array)) for array in zip(*outputs, strict=True)
    )
    art_result = Prediction(label, radius, torch.full_like(label, DRAWS + SELECTION_DRAWS))
    difference_count = unexplained_count = 0
    for multiple, listed in enumerate(radii, 1):
        certified = rcti_result.certified(test.labels, listed).cpu()
        record_metric(f"certified at {multiple} sigma, %", 100 * certified.double().mean().item())
        differs = (
            certified[: len(art_images)]
            != art_result.certified(test.labels[: len(art_images)], listed)
        ).numpy()
        # Sampling error explains a difference where ART's bound is near the required probability.
        required_probability, bound = (
            stats.norm.cdf(multiple),
            stats.norm.cdf(radius.numpy() / sigma),
        )
        is_near_threshold = abs(bound - required_probability) < 4 * np.sqrt(
            required_probability * (1 - required_probability) / DRAWS
        )
        difference_count += differs.sum()
        unexplained_count += (differs & ~is_near_threshold).sum()

    rcti_joules, art_joules = rcti_cost.joules / len(images), art_cost.joules / len(art_images)
    record_metric("ART's best batch size", best_batch_size)
    record_metric("thousand draws per image", rcti_result.draws.double().mean().item() / 1000)
    record_metric("outcomes that differ from ART's", difference_count)
    record_metric("of those, beyond sampling error", unexplained_count, at_most=0)
    record_metric("ART's joules per image", art_joules)
    record_metric("our joules per image", rcti_joules)
    record_metric("times fewer joules per image", art_joules / rcti_joules, at_least=15)
