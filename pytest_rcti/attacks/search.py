"""The state of the attacks on a group of examples at one epsilon."""

import math
from enum import Enum, auto

import torch

from .classifier import Classifier
from .losses import UNTARGETED, compute_margins, compute_relative_logits
from .pgd import approach_region, run_pgd
from .square import run_square
from .threat import Region

_TARGET_COUNT = 9


class Start(Enum):
    """The point at which a run of PGD starts."""

    CLEAN = auto()
    RANDOM = auto()
    DISTANT = auto()  # The end of an ascent that starts far outside the epsilon ball.


class Search:
    """Runs attacks, and keeps each example's input with the largest margin.

    A margin is the largest wrong-class logit minus the true class's. An example is "broken" once it
    is misclassified, and a "survivor" until then.

    Attributes:
        effort: The factor on the number of target classes and of runs.
        points: Each example's input with the largest margin so far.
        margins: The margins of `points`.
        is_broken: Whether the served model is confirmed to misclassify each of `points`.
        has_gradient: Whether any step on the example had a nonzero gradient.
        targets: The wrong classes with the largest clean logits, of shape (example, rank).
        target_margins: The largest margin that a run towards each of `targets` reached.
    """

    def __init__(
        self,
        classifier: Classifier,
        region: Region,
        labels: torch.Tensor,
        generator: torch.Generator,
        max_row_count: int,
        effort: float,
    ) -> None:
        self.classifier, self.region, self.labels = classifier, region, labels
        self._generator, self._max_row_count = generator, max_row_count
        self.effort = effort
        self.points = region.images.clone()
        logits = classifier.estimate_logits(self.points)
        target_count = min(math.ceil(effort * _TARGET_COUNT), classifier.class_count - 1)
        relative = compute_relative_logits(logits, labels).to(self.points.dtype)
        self.target_margins, self.targets = relative.topk(target_count)
        self.margins = self.target_margins[:, 0].clone()
        self.is_broken = torch.zeros_like(labels, dtype=torch.bool)
        self.has_gradient = torch.zeros_like(self.is_broken)

    def find_survivors(self) -> torch.Tensor:
        """Return the indices of the unbroken examples, nearest to the decision boundary first."""
        order = self.margins.argsort(descending=True, stable=True)
        return order[~self.is_broken[order]]

    def find_nearest_targets(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the examples and ranks of the survivors' `count` largest target margins."""
        survivors, target_count = self.find_survivors(), self.targets.shape[1]
        order = self.target_margins[survivors].flatten().argsort(descending=True, stable=True)
        return survivors[order[:count] // target_count], order[:count] % target_count

    def apply_pgd(
        self,
        examples: torch.Tensor,
        ranks: torch.Tensor | None,
        start: Start,
        step_count: int,
    ) -> None:
        """Run PGD once per entry of `examples`, towards the target of its rank or untargeted."""
        for chunk in torch.arange(len(examples), device=examples.device).split(self._max_row_count):
            chunk = chunk[~self.is_broken[examples[chunk]]]
            if not len(chunk):
                continue
            rows = examples[chunk]
            region = self.region.select_rows(rows)
            if ranks is None:
                targets = torch.full_like(rows, UNTARGETED)
            else:
                targets = self.targets[rows, ranks[chunk]]
            labels = self.labels[rows]
            match start:
                case Start.CLEAN:
                    points = region.images
                case Start.RANDOM:
                    points = region.sample_points(self._generator)
                case Start.DISTANT:
                    points = approach_region(
                        self.classifier, region, labels, targets, self._generator
                    )
            result = run_pgd(self.classifier, region, points, labels, targets, step_count)
            self.has_gradient[rows[result.has_gradient]] = True
            if ranks is not None:
                cells = rows * self.targets.shape[1] + ranks[chunk]
                self.target_margins.view(-1).scatter_reduce_(
                    0, cells, result.target_margins, "amax"
                )
            self._record_points(rows, result.points, result.margins)

    def apply_square(self, examples: torch.Tensor, query_count: int) -> None:
        """Run the gradient-free attack on `examples`, from their best points."""
        if not len(examples):
            return
        region, labels = self.region.select_rows(examples), self.labels[examples]
        points = run_square(
            self.classifier, region, self.points[examples], labels, query_count, self._generator
        )
        logits = self.classifier.estimate_logits(points)
        self._record_points(examples, points, compute_margins(logits, labels).to(points.dtype))

    def decide_survivors(self) -> None:
        """Vote once, on fresh noise, on the best point of each survivor of a randomized model."""
        survivors = self.find_survivors()
        if self.classifier.is_randomized and len(survivors):
            predictions = self.classifier.predict_labels(self.points[survivors])
            self.is_broken[survivors] = predictions != self.labels[survivors]

    def count_broken(self) -> int:
        """Return the number of examples with a confirmed error."""
        return int(self.is_broken.sum())

    def _record_points(
        self, examples: torch.Tensor, points: torch.Tensor, margins: torch.Tensor
    ) -> None:
        is_confirmed = margins >= 0
        (suspected,) = is_confirmed.nonzero(as_tuple=True)
        if len(suspected):
            is_confirmed[suspected] = self.classifier.confirm_errors(
                points[suspected], self.labels[examples[suspected]]
            )
        # A confirmed error replaces any other point, whatever the margins are.
        scores = margins.nan_to_num(-torch.inf).masked_fill(is_confirmed, torch.inf)
        best_scores = self.margins.scatter_reduce(0, examples, scores, "amax")
        is_best = (scores == best_scores[examples]) & (scores > self.margins[examples])
        # An example may have several equal rows. Choosing the last one is deterministic.
        (best_rows,) = is_best.nonzero(as_tuple=True)
        sources = torch.full_like(self.labels, -1)
        sources.scatter_reduce_(0, examples[best_rows], best_rows, "amax")
        self.points[sources >= 0] = points[sources[sources >= 0]]
        self.margins = best_scores
        self.is_broken[examples[is_confirmed]] = True
