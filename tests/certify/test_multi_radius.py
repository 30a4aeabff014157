"""A list of radii: the exact probability of a false certificate, and the certified radii."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats

from pytest_rcti.certify import Gaussian, Smoothed, sequential, sequential_predict
from pytest_rcti.certify.multi_radius_boundaries import (
    StoppingBoundary,
    compute_stopping_boundaries,
)
from pytest_rcti.certify.sequential import build_sequential_rule
from pytest_rcti.certify.single_radius_boundary import compute_boundary
from pytest_rcti.certify.stopping_rule import RadiusConverter, VoteCounts

from .models import ScriptedVoter, SignClassifier, create_generator


def compute_pass_probability(boundary, p):
    """Return the untruncated probability that a class of probability `p` ever passes."""
    pending, previous_draws, passed = np.ones(1), 0, 0.0
    for draws, opposing in zip(boundary.draws, boundary.max_opposing_votes, strict=True):
        added_pmf = stats.binom.pmf(
            np.arange(boundary.max_opposing_votes[-1] + 1), draws - previous_draws, 1 - p
        )
        pending, previous_draws = np.convolve(pending, added_pmf)[: len(added_pmf)], draws
        passed += pending[: opposing + 1].sum()
        pending[: opposing + 1] = 0
    return passed


def compute_max_error(boundaries, thresholds):
    """Return the union bound for a top class at each threshold or a tie, and 1 or 9 others."""
    return max(
        compute_pass_probability(boundary, top_probability)
        + other_class_count
        * compute_pass_probability(boundaries[0], (1 - top_probability) / other_class_count)
        for boundary, top_probability in [
            (boundaries[0], 0.5),
            *zip(boundaries, thresholds, strict=True),
        ]
        for other_class_count in (1, 9)
    )


def enumerate_outcomes(rule, probabilities):
    """Run the rule on every vote path. Return the label, radius and probability of each."""
    pending_states, outcomes = {rule.initial_draws: {(0,) * len(probabilities): 1.0}}, []
    while pending_states:
        draws = min(pending_states)
        states = {}
        for votes, probability in pending_states.pop(draws).items():
            added_draws = draws - sum(votes)
            prefixes = [
                prefix
                for prefix in product(range(added_draws + 1), repeat=len(votes) - 1)
                if sum(prefix) <= added_draws
            ]
            splits = np.array([(*prefix, added_draws - sum(prefix)) for prefix in prefixes])
            split_masses = stats.multinomial.pmf(splits, added_draws, probabilities)
            for next_votes, fraction in zip(map(tuple, splits + votes), split_masses, strict=True):
                states[next_votes] = states.get(next_votes, 0) + probability * fraction
        scores = np.array(list(states), float)
        counts = VoteCounts(np.full(len(scores), draws), np.stack([scores] * 3, axis=1), scores)
        columns = states.items(), rule.count_next_draws(counts), *rule.compute_certificates(counts)
        for (votes, probability), added_draws, label, radius in zip(*columns, strict=True):
            if added_draws:
                pending_states.setdefault(draws + added_draws, {})[votes] = probability
            else:
                outcomes.append((label, radius, probability))
    return np.array(outcomes).T


def compute_error_probability(rule, probabilities):
    labels, radii, masses = enumerate_outcomes(rule, probabilities)
    assert masses.sum() == pytest.approx(1)
    margins = stats.norm.ppf(probabilities)[labels.astype(int)]
    return masses[(radii > 0) & (radii > margins - 1e-9)].sum()


@pytest.mark.parametrize("alpha", [1e-12, 0.001, 0.05, 0.6])
@pytest.mark.parametrize(
    "radii", [(0.001, 0.002, 1), (0.2, 0.21, 0.22, 0.23, 0.24), (0.5, 1, 1.5), (1,)], ids=str
)
def test_boundary_error_is_close_to_but_below_alpha(alpha, radii):
    thresholds = tuple(stats.norm.cdf(radii))
    boundaries = compute_stopping_boundaries(thresholds, alpha, 600)
    assert 0.7 * alpha < compute_max_error(boundaries, thresholds) <= alpha
    for boundary in boundaries:
        assert (boundary.draws > 2 * boundary.max_opposing_votes).all()
        assert (np.diff([boundary.draws, boundary.max_opposing_votes]) > 0).all()
        assert boundary.draws[-1] <= 600


def test_default_boundary_error_is_at_most_alpha():
    thresholds = tuple(stats.norm.cdf([2, 3, 3.5]))
    assert (
        0.00099
        < compute_max_error(compute_stopping_boundaries(thresholds, 0.001, 200_000), thresholds)
        <= 0.001
    )


@pytest.mark.parametrize("radius", [3.8, 4.2])
def test_strided_boundary_error_is_at_most_alpha(radius):
    p0 = stats.norm.cdf(radius)
    boundary_draws = compute_boundary(p0, 0.05, 1_000_000)
    assert (
        0.045
        < compute_pass_probability(
            StoppingBoundary(boundary_draws, np.arange(len(boundary_draws))), p0
        )
        <= 0.05
    )


@pytest.mark.parametrize("radii", [(0.001, 0.3), (0.2, 0.25, 0.3, 0.8)], ids=str)
@pytest.mark.parametrize(("other_class_count", "max_draws"), [(1, 100), (2, 24)])
def test_rule_error_over_all_paths_is_at_most_alpha(radii, other_class_count, max_draws):
    rule = build_sequential_rule(radii, 1, 0.1, max_draws, RadiusConverter(1, 0))
    top_probabilities = [1 / (other_class_count + 1), *stats.norm.cdf(radii)]
    masses = [
        compute_error_probability(rule, [p, *[(1 - p) / other_class_count] * other_class_count])
        for p in top_probabilities
    ]
    assert 0.03 < max(masses) <= 0.1


def test_boundary_that_ignores_other_classes_exceeds_alpha(monkeypatch):
    radii = (0.001, 0.002)
    thresholds = tuple(stats.norm.cdf(radii))
    # Five unanimous votes keep alpha for a preselected class, but not for the top class.
    unsound = [StoppingBoundary(np.array([5]), np.array([0]))] * 2
    assert (
        compute_pass_probability(unsound[0], thresholds[0])
        < 0.05
        < compute_max_error(unsound, thresholds)
    )
    monkeypatch.setattr(sequential, "compute_stopping_boundaries", lambda *_: unsound)
    assert (
        compute_error_probability(
            build_sequential_rule(radii, 1, 0.05, 100, RadiusConverter(1, 0)), [0.5, 0.5]
        )
        > 0.05
    )


def test_maximum_over_separate_calls_exceeds_alpha():
    radii = (0.2, 0.21, 0.22, 0.23, 0.24)
    p, no_error_probability = stats.norm.cdf(radii[0]), 1.0
    for radius in radii:
        rule = build_sequential_rule((radius,), 1, 0.05, 100, RadiusConverter(1, 0))
        no_error_probability *= 1 - compute_error_probability(rule, [p, 1 - p])
    joint_rule = build_sequential_rule(radii, 1, 0.05, 100, RadiusConverter(1, 0))
    assert (
        compute_error_probability(joint_rule, [p, 1 - p]) <= 0.05 < (1 - no_error_probability) / 2
    )


def test_radius_distribution_matches_exact_calculation():
    radii, p = (0.2, 0.5, 0.8), stats.norm.cdf(0.7)
    _, exact, masses = enumerate_outcomes(
        build_sequential_rule(radii, 1, 0.1, 80, RadiusConverter(1, 0)), [1 - p, p]
    )
    model, images = Smoothed(SignClassifier(), Gaussian(1)), torch.full((20_000, 1), 0.7)
    result = sequential_predict(
        model, images, radius=radii, alpha=0.1, max_draws=80, generator=create_generator()
    )
    for radius in (0, *radii):
        fraction = (result.radius == radius).double().mean()
        assert fraction == pytest.approx(masses[exact == radius].sum(), abs=0.012)
    assert result.draws.max() <= 80


def test_radius_requires_all_lower_boundaries():
    strict, lenient = (
        StoppingBoundary(np.array([10]), np.array([max_votes])) for max_votes in (0, 2)
    )
    scores = np.array([[10.0, 0], [9, 1]])
    counts = VoteCounts(np.array([10, 10]), np.stack([scores] * 3, axis=1), scores)
    assert sequential._compute_certificates([strict, lenient], [1, 2], counts)[1].tolist() == [2, 0]


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, iter])
def test_image_gets_largest_provable_listed_radius(convert):
    model = Smoothed(SignClassifier(), Gaussian(0.25))
    images = torch.tensor([[0.1], [-0.3], [0.6], [-0.85], [9]])
    radii = convert([0.5, 0.25, 0.75, 0.5])
    result = sequential_predict(
        model, images, radius=radii, alpha=0.001, generator=create_generator()
    )
    assert result.radius.tolist() == [0, 0.25, 0.5, 0.75, 0.75]
    assert result.label.tolist() == [1, 0, 1, 0, 1]
    assert result.draws.sum() < 60_000


@pytest.mark.parametrize("radius", [0.5, [0.5, 3]], ids=str)
def test_default_max_draws_matches_certify_at_small_alpha(radius):
    # CERTIFY's 100,000 draws prove a margin of 0.525 to be above 0.5 nearly always.
    model, images = Smoothed(SignClassifier(), Gaussian(1)), torch.full((20, 1), 0.525)
    result = sequential_predict(
        model, images, radius=radius, alpha=0.001, generator=create_generator()
    )
    assert (result.radius == 0.5).sum() >= 19


@pytest.mark.usefixtures("skip_net_validation")
def test_single_element_list_equals_scalar_radius():
    model, image = Smoothed(ScriptedVoter([3]), Gaussian.for_dp(0.1)), torch.zeros(1, 4)
    assert sequential_predict(model, image, radius=[0.05]).draws == 7


def test_tie_stops_before_first_point_of_large_radius():
    # At 3 sigma, even a unanimous image needs over 5,000 draws.
    model, images = Smoothed(SignClassifier(), Gaussian(1)), torch.tensor([[0.0], [9]])
    result = sequential_predict(model, images, radius=3, alpha=0.001, generator=create_generator())
    assert result.radius.tolist() == [0, 3]
    assert result.draws[0] <= 100


@pytest.mark.usefixtures("skip_net_validation")
def test_early_opposing_vote_does_not_stop_sampling():
    model = Smoothed(ScriptedVoter([1] + [0] * 50_000), Gaussian(1))
    assert sequential_predict(model, torch.zeros(1, 1), radius=[1, 3], alpha=0.001).radius == 3
