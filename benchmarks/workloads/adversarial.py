"""Adversarial training on digits, in a plain torch loop or with ART, and its evaluation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import PyTorchClassifier
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from pytest_rcti.attacks import evaluate_robustness

from .data import Split
from .defences import NOISE, Defence
from .models import CLASS_COUNT, build_digit_cnn
from .runtime import DEVICE, log_progress
from .training import compute_learning_rate_factor

EPSILONS = (0.1, 0.2, 0.3)

_BATCH_SIZE = 128
_BATCHES_PER_PHASE = 8
_LEARNING_RATE = 4e-3
# Training at the full epsilon from the start can collapse to a constant classifier.
_EPSILON_RAMP_FRACTION = 0.5
_PREDICTION_BATCH_SIZE = 250
_ATTACK_EFFORT = 0.2

type Outcomes = NDArray[np.bool_]


@dataclass(frozen=True)
class TrainingConfig:
    """`steps` is 0 for standard training, 1 for FGSM, and more for PGD with a random start."""

    epochs: int
    steps: int = 0
    epsilon: float = 0.0
    noisy: bool = False  # train under the noise that `VotingDefence` adds
    seed: int = 0

    def compute_step_size(self, epsilon: float) -> float:
        return epsilon * min(1, 2 / self.steps)


def train_with_torch(data: Split, config: TrainingConfig) -> nn.Module:
    """Train the digit CNN in a plain torch loop."""
    model, optimizer = _build_model_and_optimizer(config.seed)
    for phase, epsilon in _iterate_phases(data, config, optimizer):
        for images, labels in zip(
            phase.images.split(_BATCH_SIZE), phase.labels.split(_BATCH_SIZE), strict=True
        ):
            if config.steps:
                images = _perturb_images(model, images, labels, epsilon, config)
            if config.noisy:
                images = NOISE.add_to(images, None)
            optimizer.zero_grad()
            functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.eval()


def train_with_art(data: Split, config: TrainingConfig) -> nn.Module:
    """Train with ART's `AdversarialTrainer`, which attacks every image of each batch."""
    model, optimizer = _build_model_and_optimizer(config.seed)
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        input_shape=(1, 28, 28),
        nb_classes=CLASS_COUNT,
        optimizer=optimizer,
        clip_values=(0.0, 1.0),
        preprocessing=None,
    )
    for phase, epsilon in _iterate_phases(data, config, optimizer):
        attack = ProjectedGradientDescent(
            classifier,
            eps=epsilon,
            eps_step=config.compute_step_size(epsilon),
            max_iter=config.steps,
            num_random_init=1,
            batch_size=_BATCH_SIZE,
            verbose=False,
        )
        trainer = AdversarialTrainer(classifier, attack, ratio=1.0)
        images, labels = phase.images.cpu().numpy(), phase.labels.cpu().numpy()
        trainer.fit(images, labels, batch_size=_BATCH_SIZE, nb_epochs=1)
    return model.eval()


def compute_clean_outcomes(defence: Defence, test: Split) -> Outcomes:
    predictions = [defence.predict(batch) for batch in test.images.split(_PREDICTION_BATCH_SIZE)]
    return (torch.cat(predictions) == test.labels).cpu().numpy()


def evaluate_attacks(
    defence: Defence, test: Split, epsilons: Iterable[float] = EPSILONS
) -> dict[str, Outcomes]:
    """Return each image's outcome under all attacks, by score name, largest epsilon first.

    Raises:
        GradientMaskingError: The model's gradients are useless to the attacks.
    """
    result = evaluate_robustness(
        defence,
        (test.images, test.labels),
        epsilons,
        preprocess=defence.preprocess,
        eot_samples=defence.eot_samples,
        effort=_ATTACK_EFFORT,
    )
    return {name.replace("linf", "pgd"): outcomes for name, outcomes in result.robustness.items()}


def _build_model_and_optimizer(seed: int) -> tuple[nn.Sequential, torch.optim.Optimizer]:
    torch.manual_seed(seed)
    np.random.seed(seed)  # ART draws from NumPy's global generator.
    model = build_digit_cnn().to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model, torch.optim.Adam(model.parameters(), fused=True)


def _iterate_phases(
    data: Split, config: TrainingConfig, optimizer: torch.optim.Optimizer
) -> Iterator[tuple[Split, float]]:
    """Yield groups of batches with their epsilon, and set each group's learning rate."""
    order = torch.cat([torch.randperm(len(data)) for _ in range(config.epochs)]).to(DEVICE)
    phases = order.split(_BATCH_SIZE * _BATCHES_PER_PHASE)
    for index, indices in enumerate(log_progress("training", phases)):
        progress = (index + 0.5) / len(phases)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * compute_learning_rate_factor(progress)
        yield data[indices], config.epsilon * min(1, progress / _EPSILON_RAMP_FRACTION)


def _perturb_images(
    model: nn.Sequential,
    images: torch.Tensor,
    labels: torch.Tensor,
    epsilon: float,
    config: TrainingConfig,
) -> torch.Tensor:
    low, high = (images - epsilon).clamp_(min=0), (images + epsilon).clamp_(max=1)
    if config.steps > 1:
        images = torch.empty_like(images).uniform_(-epsilon, epsilon).add_(images).clamp_(low, high)
    for _ in range(config.steps):
        candidate = images.detach().requires_grad_()
        loss = functional.cross_entropy(model(candidate), labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, candidate)
        step_size = config.compute_step_size(epsilon)
        images = images.add(gradient.sign(), alpha=step_size).clamp_(low, high)
    return images
