"""A cached, resumable training loop for the certified models."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from .cache import Checkpoint
from .data import Dataset, Split
from .runtime import DEVICE, log_progress, logger

_VALIDATION_DIVISOR = 10  # 5,000 of CIFAR-10's 50,000


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    learning_rate: float
    reconstruct: bool = False  # the target is the image and not its label
    batch_size: int = 128
    max_shift: int = 0  # random translation in pixels, which helps only long trainings
    autocast: bool = False  # compute in bfloat16, which needs no loss scaling


def train_model(
    model: nn.Module,
    data: Dataset,
    stage: Stage,
    *settings: object,
    after_step: Callable[[], None] = lambda: None,
) -> str:
    """Train `model`, restore its epoch of lowest validation loss, and return the checkpoint key.

    `settings` are the result's other inputs, such as the noise or an earlier stage's key.
    """
    checkpoint = Checkpoint(f"{data.name}-{stage.name}", data.fingerprint, stage, model, settings)
    model.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = (
        torch.optim.AdamW(trainable, weight_decay=0.05)
        if stage.reconstruct
        else torch.optim.SGD(trainable, momentum=0.9, nesterov=True, weight_decay=5e-4)
    )
    validation_count = len(data.train) // _VALIDATION_DIVISOR
    training, validation = data.train[:-validation_count], data.train[-validation_count:]

    state = checkpoint.load() or {"epochs": 0, "loss": math.inf}
    if 0 < state["epochs"] < stage.epochs:
        model.load_state_dict(state["latest"])
        optimizer.load_state_dict(state["optimizer"])
    for epoch in range(state["epochs"], stage.epochs):
        title = f"training {stage.name} on {data.name}, epoch {epoch + 1} of {stage.epochs}"
        torch.manual_seed(epoch)
        batches = torch.randperm(len(training)).to(DEVICE).split(stage.batch_size)
        model.train()
        for step, indices in enumerate(log_progress(title, batches)):
            progress = (epoch + (step + 0.5) / len(batches)) / stage.epochs
            factor = compute_learning_rate_factor(progress)
            optimizer.param_groups[0]["lr"] = factor * stage.learning_rate
            batch = training[indices]
            images = _augment_images(batch.images, stage.max_shift, flip=data.name == "cifar10")
            optimizer.zero_grad()
            outputs = _compute_outputs(model, images, stage)
            _compute_loss(outputs, images, batch.labels, stage).backward()
            optimizer.step()
            after_step()
        loss = _validate_model(model, validation, stage, title)
        if loss < state["loss"]:
            state |= {"loss": loss, "best": copy.deepcopy(model.state_dict())}
        state |= {"latest": model.state_dict(), "optimizer": optimizer.state_dict()}
        state["epochs"] = epoch + 1
        checkpoint.save(state)
    model.load_state_dict(state["best"])
    model.eval()
    return checkpoint.key


def compute_learning_rate_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress` (0 to 1) of the training."""
    return min(progress / 0.2, (1 - progress) / 0.8)


def _compute_outputs(model: nn.Module, images: torch.Tensor, stage: Stage) -> torch.Tensor:
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=stage.autocast):
        outputs: torch.Tensor = model(images)
    return outputs.float()


def _compute_loss(
    outputs: torch.Tensor, images: torch.Tensor, labels: torch.Tensor, stage: Stage
) -> torch.Tensor:
    if stage.reconstruct:
        return functional.mse_loss(outputs, images)
    return functional.cross_entropy(outputs, labels)


@torch.no_grad()
def _validate_model(model: nn.Module, validation: Split, stage: Stage, title: str) -> float:
    """Log the validation loss and accuracy, and return the loss."""
    model.eval()
    images, labels = validation.images, validation.labels
    outputs = torch.cat(
        [_compute_outputs(model, batch, stage) for batch in images.split(stage.batch_size)]
    )
    loss = float(_compute_loss(outputs, images, labels, stage))
    line = f"{title}: validation loss {loss:.4f}"
    if not stage.reconstruct:
        line += f", accuracy {(outputs.argmax(dim=1) == labels).float().mean():.1%}"
    logger.info(line)
    return loss


def _augment_images(images: torch.Tensor, max_shift: int, flip: bool) -> torch.Tensor:
    """Translate the batch by up to `max_shift` pixels, and mirror half of it if `flip`."""
    rows, columns = torch.randint(-max_shift, max_shift + 1, (2,)).tolist()
    images = images.roll((rows, columns), dims=(2, 3))
    if flip:
        images[::2] = images[::2].flip(3)
    return images.contiguous(memory_format=torch.channels_last)
