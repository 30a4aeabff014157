"""The served model, as the attacks query it: logits, gradients and confirmed predictions."""

from collections.abc import Callable, Sequence
from itertools import batched, starmap
from typing import Any

import torch
from torch import nn

from ..certify.dtypes import promote_to_float32
from ..certify.logits import compute_logits
from .errors import GradientMaskingError
from .losses import compute_logit_scales, compute_objectives
from .preprocessing import Preprocessing

DEFAULT_EOT_SAMPLES = 8

_BATCHES_PER_CALL = 4
_PROBE_IMAGE_COUNT = 16
_PROBE_REPEATS = 3
# Differences below this fraction of the logits' spread are rounding, as from atomic additions.
_ROUNDING_TOLERANCE = 1e-4
_MIN_RANKING_SAMPLES = 6
_DRAWS_PER_ROUND = 12
_MAX_PREDICTION_ROUNDS = 20
# An undecided point stays under attack, so a confirmation needs fewer draws than a prediction.
_MAX_CONFIRMATION_ROUNDS = 3
_DECISIVE_Z_SCORE = 3


class ServedModel(nn.Module):
    """The user's preprocessing and model, as one module that returns logits."""

    def __init__(self, model: Callable[..., Any], preprocess: Callable[..., Any] | None) -> None:
        super().__init__()
        if not callable(model):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
        self.model = model
        self.preprocess = None if preprocess is None else Preprocessing(preprocess)

    def forward(self, images: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if self.preprocess is not None:
            images = self.preprocess(images)
        # Copy, because the model may normalize its input in place.
        logits = compute_logits(self.model, images.to(dtype, copy=True))
        return logits.to(promote_to_float32(logits.dtype))


class Classifier:
    """Runs the served model on any number of rows, in batches of `batch_size`.

    Attributes:
        is_randomized: Whether repeated passes over one input differ.
        sample_count: The passes that one gradient averages.
        class_count: The number of the model's outputs.
    """

    def __init__(
        self,
        model: ServedModel,
        images: torch.Tensor,
        dtype: torch.dtype,
        batch_size: int,
        eot_samples: int | None,
    ) -> None:
        self._model, self._dtype = model, dtype
        self._batch_size = batch_size
        probe = images[: min(batch_size, _PROBE_IMAGE_COUNT)]
        outputs = torch.stack([model(probe, dtype) for _ in range(_PROBE_REPEATS)])
        self.class_count = outputs.shape[2]
        # The tolerance admits a softmax in bfloat16.
        sums_to_one = ((outputs.sum(dim=2) - 1).abs() < 0.01).all()
        self._returns_probabilities = bool(sums_to_one & (outputs >= 0).all())
        outputs = self._convert_to_logits(outputs)
        tolerances = _ROUNDING_TOLERANCE * compute_logit_scales(outputs[0])[:, None]
        differs = bool(((outputs - outputs[0]).abs() > tolerances).any())
        self.is_randomized = differs or (eot_samples or 1) > 1
        self.sample_count = eot_samples or (DEFAULT_EOT_SAMPLES if differs else 1)

    def compute_logits(self, points: torch.Tensor) -> torch.Tensor:
        """Return the logits of one pass."""
        return self._sample_logits(points, 1)[0]

    def estimate_logits(self, points: torch.Tensor) -> torch.Tensor:
        """Return the mean logits of enough passes to rank the points."""
        sample_count = max(self.sample_count, _MIN_RANKING_SAMPLES) if self.is_randomized else 1
        return self._sample_logits(points, sample_count).mean(dim=0)

    def compute_gradients(
        self, points: torch.Tensor, labels: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the mean logits, and the objective's gradient summed over the samples (EOT)."""
        # Several samples of a few rows share batches.
        samples_per_call = max(1, _BATCHES_PER_CALL * self._batch_size // len(points))
        totals: list[torch.Tensor] = []
        for samples in batched(range(self.sample_count), samples_per_call):
            inputs = (_repeat_rows(values, len(samples)) for values in (points, labels, targets))
            batches = zip(*(values.split(self._batch_size) for values in inputs), strict=True)
            results = zip(*starmap(self._differentiate_batch, batches), strict=True)
            sums = [_sum_repeats(parts, len(samples)) for parts in results]
            totals = list(map(torch.add, totals, sums)) if totals else sums
        logits, gradients = totals
        return logits / self.sample_count, gradients

    def predict_labels(self, points: torch.Tensor) -> torch.Tensor:
        """Return the served predictions: for a randomized model, its most frequent classes."""
        if self.is_randomized:
            return self._count_votes(points, None).argmax(dim=1)
        return self._predict_once(points, 1)[0]

    def confirm_errors(self, points: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return whether the served model misclassifies each point, beyond sampling error."""
        if self.is_randomized:
            return _compute_lead_z_scores(self._count_votes(points, labels), labels) > (
                _DECISIVE_Z_SCORE
            )
        return self.predict_labels(points) != labels

    def _count_votes(self, points: torch.Tensor, labels: torch.Tensor | None) -> torch.Tensor:
        """Count votes on fresh noise until `labels`, or else the top class, wins or loses."""
        votes = points.new_zeros(len(points), self.class_count)
        rows = torch.arange(len(points), device=points.device)
        for _ in range(_MAX_PREDICTION_ROUNDS if labels is None else _MAX_CONFIRMATION_ROUNDS):
            predictions = self._predict_once(points[rows], _DRAWS_PER_ROUND).T
            votes[rows] = counts = votes[rows].scatter_add(
                1, predictions, votes.new_ones(predictions.shape)
            )
            classes = counts.argmax(dim=1) if labels is None else labels[rows]
            rows = rows[_compute_lead_z_scores(counts, classes).abs() <= _DECISIVE_Z_SCORE]
            if not len(rows):
                break
        return votes

    def _predict_once(self, points: torch.Tensor, sample_count: int) -> torch.Tensor:
        logits = self._sample_logits(points, sample_count)
        if logits.isnan().any():
            raise ValueError("model returned NaN for an input within bounds; expected logits")
        return logits.argmax(dim=2)

    def _sample_logits(self, points: torch.Tensor, sample_count: int) -> torch.Tensor:
        rows = torch.arange(len(points), device=points.device).repeat(sample_count)
        logits = [
            self._run_model(points.index_select(0, batch)) for batch in rows.split(self._batch_size)
        ]
        return torch.cat(logits).view(sample_count, len(points), -1)

    @torch.enable_grad()
    def _differentiate_batch(
        self, points: torch.Tensor, labels: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        points = points.detach().requires_grad_()
        try:
            logits = self._run_model(points)
        except RuntimeError as error:
            if "requires grad" not in str(error):
                raise
            raise GradientMaskingError("the model rejects an input that requires grad") from error
        gradient = None
        if logits.requires_grad:
            objective = compute_objectives(logits, labels, targets).sum()
            (gradient,) = torch.autograd.grad(objective, points, allow_unused=True)
        if gradient is None:
            raise GradientMaskingError("the model's output has no gradient for its input")
        return logits.detach(), gradient.nan_to_num(0, 0, 0)

    def _run_model(self, points: torch.Tensor) -> torch.Tensor:
        return self._convert_to_logits(self._model(points, self._dtype))

    def _convert_to_logits(self, outputs: torch.Tensor) -> torch.Tensor:
        if not self._returns_probabilities:
            return outputs
        return outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()


def _repeat_rows(values: torch.Tensor, count: int) -> torch.Tensor:
    return torch.cat([values] * count) if count > 1 else values


def _sum_repeats(batches: Sequence[torch.Tensor], count: int) -> torch.Tensor:
    """Join `batches`, which list all rows `count` times, and sum each row's values."""
    values = torch.cat(list(batches)) if len(batches) > 1 else batches[0]
    return values.unflatten(0, (count, -1)).sum(dim=0) if count > 1 else values


def _compute_lead_z_scores(votes: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """Return the sign test's z-score of the most frequent other class against `classes`."""
    class_votes = votes.gather(1, classes[:, None])[:, 0]
    other_votes = votes.scatter(1, classes[:, None], 0).amax(dim=1)
    return (other_votes - class_votes) / (other_votes + class_votes).sqrt()
