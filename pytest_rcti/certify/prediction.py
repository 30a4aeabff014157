"""The result of a predictor, and the metrics and files derived from it."""

import csv
import math
import os
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch

# Radii within a few float32 roundings compare equal: a tensor stores 0.7 as 0.69999999.
_RADIUS_TOLERANCE_FACTOR = 1 - 3e-7
# The columns and the abstention label of the logs in locuslab/smoothing.
_CSV_COLUMNS = ("idx", "label", "predict", "radius", "correct", "time")
_ABSTAIN_LABEL = -1


@dataclass(frozen=True)
class Prediction:
    """A predictor's result. Each tensor has one entry per image, on the images' device.

    Attributes:
        label: The predicted class.
        radius: The certified radius, or 0 if the image is not certified.
        draws: The number of noisy forward passes.
        votes: How many of those draws voted for `label`. Every predictor sets it.
        listed_radii: The radii that `sequential_predict` tested, or None for other predictors.
        seconds: The wall time of the prediction, summed over resumed runs.
    """

    label: torch.Tensor
    radius: torch.Tensor
    draws: torch.Tensor
    _: KW_ONLY
    votes: torch.Tensor | None = None
    listed_radii: tuple[float, ...] | None = None
    seconds: float = 0.0

    def certified(self, labels: Any, radius: float) -> torch.Tensor:
        """Return whether each image has its true label and a certificate of at least `radius`.

        Args:
            labels: The true class of each image.
            radius: The required radius. Radii are compared with float32 precision.

        Returns:
            One boolean per image. Their mean is the certified accuracy.

        Raises:
            ValueError: If `labels` has the wrong shape, or `radius` is negative, not finite, or
                above the largest of `listed_radii`.
        """
        if not 0 <= radius < math.inf:
            raise ValueError(f"radius must be a finite number of at least 0, got {radius!r}")
        min_radius = float(radius) * _RADIUS_TOLERANCE_FACTOR
        if self.listed_radii and min_radius > (max_radius := max(self.listed_radii)):
            raise ValueError(
                f"radius must be at most {max_radius:.8g}, the largest that sequential_predict "
                f"tested, got {float(radius):.8g}; add it to that call's radius list"
            )
        is_correct: torch.Tensor = self.label == self._convert_labels(labels)
        return is_correct & (self.radius > 0) & (self.radius >= min_radius)

    def certified_curve(self, labels: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Compute the certified accuracy as a function of the radius.

        Args:
            labels: The true class of each image.

        Returns:
            Increasing radii and the certified accuracy at each, as float64 tensors on the CPU. The
            radii are `listed_radii` if set, and otherwise each radius after which the curve drops.

        Raises:
            ValueError: If `labels` has the wrong shape.
        """
        certified_radii = self._select_certified_radii(labels).sort().values
        radii = certified_radii.unique()
        if self.listed_radii:
            radii = torch.tensor(self.listed_radii, dtype=torch.float64)
        below_count = torch.searchsorted(certified_radii, radii * _RADIUS_TOLERANCE_FACTOR)
        return radii, (len(certified_radii) - below_count).double() / max(len(self.label), 1)

    def average_radius(self, labels: Any) -> float:
        """Compute the average certified radius.

        Args:
            labels: The true class of each image.

        Returns:
            The mean radius over all images, with 0 for a misclassified image.

        Raises:
            ValueError: If `labels` has the wrong shape.
        """
        return float(self._select_certified_radii(labels).sum()) / max(len(self.label), 1)

    def to_csv(self, path: str | os.PathLike[str], labels: Any = None) -> None:
        """Write one line per image, with the columns idx, label, predict, radius, correct and time.

        An uncertified image has predict = -1 and correct = 0. The time is `seconds`, divided among
        the images in proportion to their draws.

        Args:
            path: The output file. It is comma-separated if its name ends in `.csv`, and otherwise
                tab-separated, as the analysis script of locuslab/smoothing expects.
            labels: The true class of each image. Without it, label and correct are empty.

        Raises:
            ValueError: If `labels` has the wrong shape.
            OSError: If the file cannot be written.
        """
        true_labels = is_correct = [""] * len(self.label)
        if labels is not None:
            true_labels = self._convert_labels(labels).long().tolist()
            is_correct = self.certified(labels, 0).long().tolist()
        predicted = self.label.where(self.radius > 0, _ABSTAIN_LABEL).tolist()
        seconds_per_draw = self.seconds / max(int(self.draws.sum()), 1)
        times = [timedelta(seconds=draws * seconds_per_draw) for draws in self.draws.tolist()]
        columns = true_labels, predicted, self.radius.tolist(), is_correct, times
        path = Path(path)
        with path.open("w", newline="", encoding="utf-8") as file:
            delimiter = "," if path.suffix.lower() == ".csv" else "\t"
            writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
            writer.writerow(_CSV_COLUMNS)
            writer.writerows(zip(range(len(self.label)), *columns, strict=True))

    def _convert_labels(self, labels: Any) -> torch.Tensor:
        tensor = labels if isinstance(labels, torch.Tensor) else torch.from_numpy(np.array(labels))
        if tensor.shape != self.label.shape:
            raise ValueError(
                f"labels must contain one class for each of the {len(self.label)} images, got "
                f"shape {tuple(tensor.shape)}"
            )
        return tensor.to(self.label.device)

    def _select_certified_radii(self, labels: Any) -> torch.Tensor:
        return self.radius[self.certified(labels, 0)].cpu().double()


# Allows torch.load with its default weights_only=True.
torch.serialization.add_safe_globals([Prediction])
