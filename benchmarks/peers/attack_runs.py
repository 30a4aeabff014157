"""The cases on which attacks are compared, the peers' attacks, and what one run costs."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from art.attacks.evasion import AutoProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from pyautoattack import AutoAttack
from torch import nn

from pytest_rcti.attacks import evaluate_robustness

from ..workloads.data import load_dataset
from ..workloads.models import CLASS_COUNT
from ..workloads.runtime import DEVICE
from .attack_models import MODELS, load_model

IMAGE_COUNT = 200


@dataclass(frozen=True)
class Case:
    model: str
    norm: float
    epsilon: float


CASES = {
    "mnist_pgd_linf": Case("mnist_pgd", math.inf, 0.3),
    "mnist_pgd_l2": Case("mnist_pgd", 2, 2.0),
    "cifar_pgd_linf": Case("cifar_pgd", math.inf, 8 / 255),
    "cifar_pgd_l2": Case("cifar_pgd", 2, 0.5),
    "mnist_standard_linf": Case("mnist_standard", math.inf, 0.1),
    "mnist_standard_l2": Case("mnist_standard", 2, 1.5),
    "cifar_noise_linf": Case("cifar_noise", math.inf, 4 / 255),
    "cifar_noise_l2": Case("cifar_noise", 2, 0.5),
}


@dataclass(frozen=True)
class AttackRun:
    """Each image's outcome, and the cost. One pass is one image through the model."""

    is_robust: np.ndarray
    forward_passes: int
    backward_passes: int
    cpu_seconds: float
    wall_seconds: float

    @property
    def total_passes(self):
        return self.forward_passes + self.backward_passes


class PassCounter(nn.Module):
    """A model that counts the images in its forward and backward passes."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.forward_passes = self.backward_passes = 0

    def forward(self, images):
        self.forward_passes += len(images)
        logits = self.model(images)
        if logits.requires_grad:
            logits.register_hook(self._count_backward_pass)
        return logits

    def _count_backward_pass(self, gradient):
        self.backward_passes += len(gradient)


def measure_attack(attack, case):
    """Run `attack(model, images, labels, case)`, and score the images that it returns."""
    model = load_model(case.model)
    test = load_dataset(MODELS[case.model].dataset).test[:IMAGE_COUNT]
    images, counter = test.images.contiguous(), PassCounter(model).eval()
    # The first pass initializes the backend, which is no attack's cost.
    model(images.clone().requires_grad_()).sum().backward()
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    attacked = attack(counter, images, test.labels, case)
    seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    assert (attacked - images).flatten(1).norm(case.norm, dim=1).max() <= case.epsilon * 1.0001
    assert 0 <= attacked.min() <= attacked.max() <= 1
    is_robust = (model(attacked).argmax(dim=1) == test.labels).cpu().numpy()
    return AttackRun(is_robust, counter.forward_passes, counter.backward_passes, *seconds)


def run_autoattack(model, images, labels, case):
    """Run standard AutoAttack."""
    norm = "L2" if case.norm == 2 else "Linf"
    attack = AutoAttack(model, norm=norm, eps=case.epsilon, seed=0, device=DEVICE)
    return attack.run_standard_evaluation(images, labels, batch_size=IMAGE_COUNT)[0]


def run_art_pair(model, images, labels, case):
    """Run ART's two Auto-PGD attacks for 100 steps, each on the images that are still correct."""
    np.random.seed(0)
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        input_shape=tuple(images.shape[1:]),
        nb_classes=CLASS_COUNT,
        clip_values=(0.0, 1.0),
        preprocessing=None,
    )
    attacked, labels = images.cpu().numpy().copy(), labels.cpu().numpy()
    for loss_type in ("cross_entropy", "difference_logits_ratio"):
        attack = AutoProjectedGradientDescent(
            classifier,
            norm=case.norm,
            eps=case.epsilon,
            eps_step=2 * case.epsilon,
            max_iter=100,
            nb_random_init=1,
            batch_size=IMAGE_COUNT,
            loss_type=loss_type,
            verbose=False,
        )
        is_correct = classifier.predict(attacked).argmax(axis=1) == labels
        attacked[is_correct] = attack.generate(images.cpu().numpy()[is_correct], labels[is_correct])
    return torch.from_numpy(attacked).to(DEVICE)


def run_evaluate_robustness(model, images, labels, case, seed=0):
    """Run `evaluate_robustness` at its defaults."""
    result = evaluate_robustness(
        model,
        (images, labels),
        case.epsilon,
        case.norm,
        seed=seed,
        progress=False,
        return_examples=True,
    )
    (attacked,) = result.adversarial_examples.values()
    return attacked
