"""Measuring a predictor's energy and certified accuracy on test images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from pytest_rcti.certify import FastPrediction, Prediction, Smoothed
from pytest_rcti.fixture import RctiFixture

from .data import Split
from .runtime import DEVICE, create_generator, log_progress

_PROGRESS_STEPS = 5
# A batch that suits a CPU would leave a GPU mostly idle.
_BATCH_MULTIPLIER = 32 if DEVICE.type == "cuda" else 1


@dataclass(frozen=True)
class CertificationStudy:
    model: Smoothed
    test: Split
    radii: Mapping[str, float]  # by score name, the primary score first

    def measure_predictor(
        self,
        rcti: RctiFixture,
        predictor: Callable[..., Prediction],
        metered_images: int,
        **settings: object,
    ) -> float:
        """Meter one batch, score the whole test set, and return the clean accuracy.

        `metered_images` is the batch's size on a CPU. A GPU gets a multiple of it.
        """
        predict = partial(predictor, self.model, **settings)
        batch = self.test[: metered_images * _BATCH_MULTIPLIER].images
        predict(batch, generator=create_generator())  # Warms up cuDNN and the stopping boundaries.
        # The same noise on every call, since the noise determines the number of draws.
        metered = rcti(lambda: predict(batch, generator=create_generator()))

        generator = create_generator()
        parts = log_progress("predicting", self.test.images.tensor_split(_PROGRESS_STEPS))
        result = _concatenate_predictions([predict(part, generator=generator) for part in parts])
        rcti.accuracy = correct = result.label == self.test.labels
        rcti.robustness = {
            name: result.certified(self.test.labels, radius) for name, radius in self.radii.items()
        }
        rcti.extra_info["mean_draws"] = mean_draws = float(result.draws.float().mean())
        # One hard image can double a call, so items are counted in units of the mean draws.
        rcti.items = int(metered.draws.sum()) / mean_draws
        if isinstance(result, FastPrediction):
            for name in ("repeat_rate", "mean_repeat", "max_repeat"):
                rcti.extra_info[name] = getattr(result, name)
        return float(correct.float().mean())


def compute_score_radii(L: float) -> dict[str, float]:
    """Return the radii at which a model for attacks of size `L` is scored, by score name."""
    return {"cert-L/2": L / 2, "cert-L/4": L / 4}


def _concatenate_predictions(results: list[Prediction]) -> Prediction:
    columns: dict[str, Any] = {
        name: torch.cat([getattr(result, name) for result in results])
        for name, value in vars(results[0]).items()
        if isinstance(value, torch.Tensor)
    }
    return replace(results[0], **columns, seconds=sum(result.seconds for result in results))
