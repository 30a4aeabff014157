"""The small classifiers on which attacks are compared. Each is trained once and cached."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from ..workloads.cache import Checkpoint
from ..workloads.data import Split, load_dataset
from ..workloads.models import CLASS_COUNT, build_digit_cnn
from ..workloads.runtime import DEVICE, log_progress
from ..workloads.training import compute_learning_rate_factor

_BATCH_SIZE = 128
_LEARNING_RATE = 4e-3


@dataclass(frozen=True)
class ModelConfig:
    """A training with `steps` of l-infinity PGD at `epsilon`, and Gaussian noise of `sigma`."""

    dataset: str
    architecture: str
    epochs: int
    steps: int = 0
    epsilon: float = 0.0
    sigma: float = 0.0


MODELS = {
    "mnist_pgd": ModelConfig("mnist", "digit", epochs=2, steps=5, epsilon=0.3),
    "cifar_pgd": ModelConfig("cifar10", "strided", epochs=3, steps=2, epsilon=8 / 255),
    "mnist_standard": ModelConfig("mnist", "digit", epochs=1),
    "cifar_noise": ModelConfig("cifar10", "pooled", epochs=3, sigma=0.12),
}


def load_model(name: str) -> nn.Module:
    """Return the model `name` of MODELS in evaluation mode, and train it if it is not cached."""
    config = MODELS[name]
    data = load_dataset(config.dataset)
    torch.manual_seed(0)
    model = _build_model(config.architecture).to(DEVICE, memory_format=torch.channels_last)
    checkpoint = Checkpoint(f"attacked-{name}", data.fingerprint, config, model)
    if state := checkpoint.load():
        model.load_state_dict(state)
    else:
        _train_model(model, data.train, config)
        checkpoint.save(model.state_dict())
    return model.eval().requires_grad_(False)


def _build_model(architecture: str) -> nn.Module:
    if architecture == "digit":
        return build_digit_cnn()
    layers, channels = [], 3
    for width in (16, 32, 64):
        stride = 1 if architecture == "pooled" and width == 32 else 2
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers += [nn.MaxPool2d(2), nn.SiLU()] if stride == 1 else [nn.ReLU()]
        channels = width
    head = nn.Flatten(), nn.Linear(channels * 16, 128), nn.ReLU(), nn.Linear(128, CLASS_COUNT)
    return nn.Sequential(*layers, *head)


def _train_model(model: nn.Module, data: Split, config: ModelConfig) -> None:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    order = torch.cat([torch.randperm(len(data)) for _ in range(config.epochs)])
    batches = order.to(DEVICE).split(_BATCH_SIZE)
    for index, indices in enumerate(log_progress("training", batches)):
        progress = (index + 0.5) / len(batches)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * compute_learning_rate_factor(progress)
        batch = data[indices]
        images = batch.images
        if config.steps:
            # Training at the full epsilon from the start can collapse to a constant classifier.
            epsilon = config.epsilon * min(1, 2 * progress)
            images = _perturb_images(model, images, batch.labels, epsilon, config.steps)
        if config.sigma:
            images = images + config.sigma * torch.randn_like(images)
        optimizer.zero_grad()
        functional.cross_entropy(model(images), batch.labels).backward()
        optimizer.step()


def _perturb_images(model, images, labels, epsilon, steps):
    low, high = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    images = (images + epsilon * (2 * torch.rand_like(images) - 1)).clamp(low, high)
    for _ in range(steps):
        loss = functional.cross_entropy(model(images.requires_grad_()), labels)
        (gradient,) = torch.autograd.grad(loss, images)
        images = (images.detach() + 2 * epsilon / steps * gradient.sign()).clamp(low, high)
    return images
