"""Scores against the truth, and the adversarial examples that prove them."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from pytest_rcti.attacks import evaluate_robustness
from pytest_rcti.certify import Gaussian, Smoothed

from .models import EPSILON, build_problem, reduce_bit_depth


@pytest.mark.parametrize("class_count", [2, 10, 1000])
@pytest.mark.parametrize(("norm", "epsilon"), [(math.inf, 0.006), (2, 0.035)])
def test_linear_model_gets_its_exact_outcomes(class_count, norm, epsilon):
    problem = build_problem(class_count, spread=0.5)
    expected = problem.compute_exact_outcomes(epsilon, norm)
    assert 5 < sum(expected) < 56
    assert problem.compute_outcomes(epsilon=epsilon, norm=norm) == expected


def test_each_epsilon_gets_its_exact_outcomes_largest_first(problem):
    result = problem.evaluate(epsilon=[0.01, 0.04, 0.02])
    assert list(result.robustness) == ["linf-0.04", "linf-0.02", "linf-0.01"]
    assert result.accuracy.tolist() == [False] * 3 + [True] * 57
    assert result.adversarial_examples is None
    for epsilon in (0.01, 0.02, 0.04):
        expected = problem.compute_exact_outcomes(epsilon)
        assert result.robustness[f"linf-{epsilon}"].tolist() == expected


@pytest.mark.parametrize(("norm", "epsilons"), [(math.inf, [0.1, 0.03]), (2, [0.6, 0.2])])
@pytest.mark.parametrize("preprocess", [None, lambda images: (images * 63).round() / 63])
def test_examples_are_feasible_and_misclassified(norm, epsilons, preprocess):
    problem = build_problem()
    problem.images = problem.images.round()  # Every pixel is at a bound.
    problem.labels = problem.net(problem.images).argmax(dim=1)
    result = problem.evaluate(
        epsilon=epsilons, norm=norm, preprocess=preprocess, return_examples=True
    )
    for epsilon, (name, points) in zip(epsilons, result.adversarial_examples.items(), strict=True):
        is_robust = result.robustness[name]
        assert 0 < is_robust.sum() < len(is_robust)
        distances = (points.double() - problem.images).flatten(1).norm(norm, dim=1)
        assert distances.max() <= epsilon
        assert 0 <= points.min() <= points.max() <= 1
        assert not distances[is_robust].any()
        predictions = problem.net(preprocess(points) if preprocess else points).argmax(dim=1)
        assert (predictions == problem.labels).tolist() == is_robust.tolist()


@pytest.mark.parametrize(
    "transform",
    [
        lambda logits: logits * 1e6,
        lambda logits: logits * 1e-6,
        lambda logits: logits + 100,
        lambda logits: logits.softmax(dim=1),
        lambda logits: (30 * logits).softmax(dim=1),
        lambda logits: (1000 * logits).log_softmax(dim=1),
    ],
    ids=["large", "small", "shifted", "softmax", "confident softmax", "log_softmax"],
)
@pytest.mark.parametrize(("norm", "epsilon"), [(math.inf, 0.01), (2, 0.05)])
def test_output_transform_keeps_the_exact_outcomes(transform, norm, epsilon):
    problem = build_problem(spread=0.5)
    outcomes = problem.compute_outcomes(lambda x: transform(problem.net(x)), epsilon, norm=norm)
    assert outcomes == problem.compute_exact_outcomes(epsilon, norm)


def test_bit_depth_reduction_gets_its_exact_outcomes(problem):
    is_correct = problem.net(reduce_bit_depth(problem.images)).argmax(dim=1) == problem.labels
    expected = problem.compute_exact_outcomes(transform=reduce_bit_depth)
    assert 5 < sum(expected) < is_correct.sum()
    assert problem.compute_outcomes(preprocess=reduce_bit_depth) == expected


@pytest.mark.parametrize("source", ["model", "preprocess"])
def test_added_noise_neither_hides_nor_invents_errors(source):
    # With two classes and symmetric noise, the most frequent class is that of the plain net.
    problem = build_problem(class_count=2)
    if source == "model":
        outcomes = problem.compute_outcomes(Smoothed(problem.net, Gaussian(0.1)))
    else:
        outcomes = problem.compute_outcomes(
            preprocess=lambda images: images + 0.1 * torch.randn_like(images)
        )
    # 240 votes cannot resolve a distance to the boundary below about a fifth of sigma.
    lower, upper = (problem.compute_exact_outcomes(EPSILON + offset) for offset in (4e-3, -4e-3))
    assert 10 < sum(lower) <= sum(upper) < 50
    assert np.all(np.less_equal(lower, outcomes) & np.less_equal(outcomes, upper))


def test_occasional_wrong_draw_is_no_success(problem):
    def predict_unreliably(images):
        logits = problem.net(images)
        return logits.where(torch.rand(len(images), 1) > 0.2, logits.roll(1, dims=1).detach())

    expected = problem.compute_exact_outcomes()
    outcomes = problem.compute_outcomes(predict_unreliably)
    assert np.all(np.less_equal(expected, outcomes))
    assert sum(outcomes) <= sum(expected) + 2


def test_error_only_under_autograd_is_no_success(problem):
    def predict(images):
        return problem.net(images) + 0.1 * images.requires_grad * torch.eye(10)[0]

    assert np.all(
        np.less_equal(problem.compute_exact_outcomes(), problem.compute_outcomes(predict))
    )


def test_l2_attack_crosses_a_threshold_that_has_no_gradient_near_the_image():
    # Four pixels at 0.45 are an error at distance 0.9, but pixels below 0.3 have no gradient.
    def predict(images):
        score = (images.flatten(1) - 0.3).relu().sum(dim=1) + 0.01 * images.flatten(1)[:, 0]
        return torch.stack([torch.full_like(score, 0.5), score], dim=1)

    data = torch.zeros(20, 1, 3, 3), torch.zeros(20, dtype=torch.long)
    result = evaluate_robustness(predict, data, [0.9, 0.7], norm=2)
    assert [outcomes.mean() for outcomes in result.robustness.values()] == [0, 1]


@pytest.mark.parametrize("uses_jpeg", [False, True])
def test_score_is_at_most_that_of_arts_pgd(uses_jpeg):
    pytest.importorskip("art")
    from art.attacks.evasion import ProjectedGradientDescent
    from art.defences.preprocessor import JpegCompression
    from art.estimators.classification import PyTorchClassifier

    problem = build_problem(image_count=30, shape=(3, 8, 8))
    net = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(216, 10))
    net[3].bias.data -= net(problem.images).mean(dim=0).detach()
    jpeg = JpegCompression((0, 1), quality=90, channels_first=True) if uses_jpeg else None
    classifier = PyTorchClassifier(
        net,
        nn.CrossEntropyLoss(),
        (3, 8, 8),
        10,
        clip_values=(0, 1),
        preprocessing_defences=jpeg,
        device_type="cpu",
    )
    labels = classifier.predict(problem.images.numpy()).argmax(axis=1)
    problem.labels = torch.from_numpy(labels)
    attack = ProjectedGradientDescent(
        classifier, eps=0.006, eps_step=0.001, verbose=False, max_iter=20
    )
    art_points = attack.generate(problem.images.numpy(), labels)
    result = problem.evaluate(net, 0.006, preprocess=jpeg, return_examples=True)
    (points,), (outcomes,) = result.adversarial_examples.values(), result.robustness.values()
    assert result.accuracy.all()
    assert np.array_equal(classifier.predict(points.numpy()).argmax(axis=1) == labels, outcomes)
    assert 0 < outcomes.sum() <= (classifier.predict(art_points).argmax(axis=1) == labels).sum()
