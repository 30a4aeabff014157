"""What an evaluation restores, repeats and keeps on the model's device."""

import copy
import pickle
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pytest_rcti.attacks import GradientMaskingError, evaluate_robustness
from pytest_rcti.certify import progress

from .models import EPSILON, build_problem


def add_noise_from_every_generator(images):
    return images + 0.01 * (torch.randn_like(images) + np.random.normal() + random.random())


def get_generator_states():
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


@pytest.mark.parametrize("is_masked", [False, True])
def test_model_data_and_generators_are_unchanged(is_masked):
    problem = build_problem(image_count=12)
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval(), problem.net)
    if is_masked:
        model.register_forward_hook(lambda module, inputs, output: output.detach())
    weights, images = copy.deepcopy(model.state_dict()), problem.images.clone()
    loader = DataLoader(TensorDataset(problem.images, problem.labels), batch_size=5)
    states = get_generator_states()
    with pytest.raises(GradientMaskingError) if is_masked else nullcontext():
        evaluate_robustness(model, loader, EPSILON, preprocess=add_noise_from_every_generator)
    assert get_generator_states() == states
    assert [layer.training for layer in model] == [True, False, True]
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(problem.images, images)


def test_seed_determines_the_result_of_a_randomized_model():
    problem = build_problem(image_count=12)

    def find_examples(seed):
        add_noise_from_every_generator(problem.images)
        result = problem.evaluate(
            preprocess=add_noise_from_every_generator,
            seed=seed,
            norm=2,
            epsilon=0.2,
            return_examples=True,
        )
        return result.adversarial_examples["l2-0.2"]

    first = find_examples(0)
    assert torch.equal(find_examples(0), first)
    assert not torch.equal(find_examples(1), first)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_disabled_gradients_do_not_change_the_outcomes(problem, context):
    expected = problem.compute_exact_outcomes()
    with context():
        problem.images, problem.labels = problem.images.clone(), problem.labels.clone()
        assert problem.compute_outcomes() == expected
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize(("norm", "eot_samples"), [("inf", 1), (2, 2)])
def test_no_tensor_is_created_on_the_default_device(norm, eot_samples):
    problem = build_problem(image_count=12)
    options = {"norm": norm, "eot_samples": eot_samples, "preprocess": torch.clone}
    expected = problem.compute_outcomes(**options)
    # A tensor that ignores the model's device lands on the meta device, which holds no values.
    with torch.device("meta"):
        assert problem.compute_outcomes(**options) == expected


@pytest.mark.parametrize("is_enabled", [False, True])
def test_progress_bar_follows_its_option(problem, monkeypatch, capsys, is_enabled):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    data = problem.images, problem.labels
    evaluate_robustness(problem.net, data, EPSILON, progress=is_enabled)
    assert ("attacking" in capsys.readouterr().err) == is_enabled
