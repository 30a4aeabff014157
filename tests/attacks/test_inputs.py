"""The accepted forms of data and models, and the errors for wrong arguments."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from pytest_rcti.attacks import evaluate_robustness, evaluation

from .models import EPSILON, build_problem


def iterate_dictionaries(images, labels):
    for pixels, classes in zip(images.split(25), labels.split(25), strict=True):
        yield {"pixel_values": pixels, "labels": classes}


@pytest.mark.parametrize(
    "convert",
    [
        lambda images, labels: (images.double().numpy(), labels.numpy().astype(np.uint8)),
        lambda images, labels: [images, labels.tolist()],
        lambda images, labels: DataLoader(TensorDataset(images, labels), batch_size=7),
        lambda images, labels: [(images[:9], labels[:9]), (images[9:], labels[9:])],
        iterate_dictionaries,
    ],
    ids=["arrays", "list", "loader", "two batches", "dictionaries"],
)
def test_each_data_form_gets_the_exact_outcomes(problem, convert):
    result = evaluate_robustness(problem.net, convert(problem.images, problem.labels), EPSILON)
    assert result.robustness["linf-0.02"].tolist() == problem.compute_exact_outcomes()


@pytest.mark.parametrize("shape", [(48,), (4, 12), (2, 2, 3, 4)])
def test_any_input_shape_gets_the_exact_outcomes(shape):
    problem = build_problem(shape=shape)
    assert problem.compute_outcomes() == problem.compute_exact_outcomes()


def test_other_bounds_get_the_exact_outcomes(problem):
    def predict(pixels):
        return SimpleNamespace(logits=problem.net(pixels.div_(255)))

    data = problem.images * 255, problem.labels
    result = evaluate_robustness(predict, data, 255 * EPSILON, bounds=(0, 255))
    assert result.robustness["linf-5.1"].tolist() == problem.compute_exact_outcomes()


def test_bfloat16_model_misclassifies_its_examples(problem):
    net = problem.net.bfloat16()
    result = problem.evaluate(return_examples=True)
    points, outcomes = result.adversarial_examples["linf-0.02"], result.robustness["linf-0.02"]
    assert 0 < outcomes.sum() < result.accuracy.sum()
    assert (net(points.bfloat16()).argmax(dim=1) == problem.labels).tolist() == outcomes.tolist()


def test_stream_is_read_one_group_at_a_time_in_bounded_batches(problem, monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_GROUP_SIZE", 30)
    read_counts, batch_sizes, read_count = set(), set(), 0

    def iterate_examples():
        nonlocal read_count
        for read_count in range(1, 61):
            yield problem.images[read_count - 1, None], problem.labels[read_count - 1, None]

    def predict(images):
        read_counts.add(read_count)
        batch_sizes.add(len(images))
        return problem.net(images)

    result = evaluate_robustness(predict, iterate_examples(), EPSILON, batch_size=20)
    assert result.robustness["linf-0.02"].tolist() == problem.compute_exact_outcomes()
    assert (read_counts, max(batch_sizes)) == ({31, 60}, 20)


def test_effort_scales_the_number_of_passes(problem):
    batch_sizes, pass_counts = [], []
    problem.net.register_forward_hook(lambda net, inputs, logits: batch_sizes.append(len(logits)))
    for effort in (0.25, 1, 2):
        batch_sizes.clear()
        assert problem.compute_outcomes(effort=effort) == problem.compute_exact_outcomes()
        pass_counts.append(sum(batch_sizes))
    assert pass_counts[0] < pass_counts[1] < pass_counts[2]


def test_model_without_correct_predictions_scores_zero(problem):
    problem.labels = problem.net(problem.images).argmin(dim=1)
    assert not any(problem.compute_outcomes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 8}, "epsilon=8/255"),
        ({"epsilon": [0.01, 1]}, "epsilon=1/255"),
        ({"epsilon": 128, "norm": 2}, "epsilon=128/255"),
        ({"epsilon": -0.1}, "epsilon must be a finite number above 0"),
        ({"epsilon": []}, "one or more numbers"),
        ({"epsilon": [0.1, 0.1 + 1e-9]}, "differ within 6 digits"),
        ({"norm": 1}, 'norm must be "inf" or 2'),
        ({"bounds": (1, 0)}, "bounds must be two finite numbers"),
        ({"eot_samples": 0}, "eot_samples must be from 1"),
        ({"effort": 0}, "effort must be a finite number above 0"),
        ({"batch_size": 0}, "batch_size must be from 1"),
        ({"seed": -1}, "seed must be an integer from 0"),
        ({"preprocess": lambda images: images[..., :2]}, "preprocess must keep the shape"),
        ({"model": lambda images: images.flatten(1) * torch.nan}, "model returned NaN"),
    ],
)
def test_invalid_argument_raises(problem, options, message):
    with pytest.raises(ValueError, match=message):
        problem.evaluate(**options)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x, y: ((x - 0.5) / 0.25, y), "move the normalization into the model"),
        (lambda x, y: [(x, y), (x + 1, y)], r"within bounds=\(0.0, 1.0\)"),
        (lambda x, y: (x, y[:-1]), "59 labels for a batch of 60"),
        (lambda x, y: (x[:-1], y), "60 labels for a batch of 59"),
        (lambda x, y: (x, torch.eye(10)[y]), "convert one-hot labels"),
        (lambda x, y: (x, y + 1), "labels must be from 0 to 9"),
        (lambda x, y: (x[:0], y[:0]), "at least one example"),
        (lambda x, y: DataLoader(TensorDataset(x, y), shuffle=True), "shuffle=False"),
        (lambda x, y: x, "without labels"),
    ],
)
def test_invalid_data_raises(problem, convert, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate_robustness(problem.net, convert(problem.images, problem.labels), EPSILON)


def test_art_preprocessor_for_training_only_raises(problem):
    preprocessors = pytest.importorskip("art.defences.preprocessor")
    with pytest.raises(ValueError, match="apply_predict=True"):
        problem.evaluate(preprocess=preprocessors.GaussianAugmentation())
