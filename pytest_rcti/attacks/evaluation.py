"""`evaluate_robustness`, which attacks a stream of examples one group at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..certify.dtypes import promote_to_float32
from ..certify.eval_mode import use_eval_mode
from ..certify.progress import create_progress_bar
from ..certify.validation import validate_count, validate_positive
from .classifier import Classifier, ServedModel
from .examples import Data, ExampleStream
from .masking import check_unbounded_attack
from .schedule import run_attacks
from .search import Search
from .seeding import seed_global_generators
from .threat import Bounds, create_region
from .validation import (
    name_epsilons,
    validate_bounds,
    validate_epsilon_scale,
    validate_image_range,
    validate_label_range,
    validate_norm,
    validate_seed,
)

type Outcomes = NDArray[np.bool_]

_MAX_BATCH_SIZE = 256
_MAX_BATCH_ELEMENTS = 2**22
# A group is several batches, so that its survivors still fill them.
_MAX_GROUP_SIZE = 1024
_MAX_GROUP_ELEMENTS = 2**25


@dataclass(frozen=True)
class RobustnessResult:
    """Outcomes in the order of the data. True means that the prediction is correct.

    Attributes:
        accuracy: One outcome per example, on clean inputs.
        robustness: One outcome per example under attack, by names such as "linf-0.3" and
            "l2-0.5", with the largest epsilon first.
        adversarial_examples: The inputs that were found, by the same names, or None without
            `return_examples`. An example that survived, or was wrong already, is unchanged.
    """

    accuracy: Outcomes
    robustness: dict[str, Outcomes]
    adversarial_examples: dict[str, torch.Tensor] | None = None


def evaluate_robustness(
    model: Callable[[torch.Tensor], Any],
    data: Data,
    epsilon: float | Iterable[float],
    norm: str | float = "inf",
    *,
    preprocess: Callable[..., Any] | None = None,
    eot_samples: int | None = None,
    effort: float = 1.0,
    bounds: Bounds = (0, 1),
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool = True,
    return_examples: bool = False,
) -> RobustnessResult:
    """Attack a classifier, and return an upper bound on its robust accuracy.

    The model runs in evaluation mode. Its modes and the global generators are restored.

    Args:
        model: A module that maps images within `bounds` to logits, probabilities, or an object
            with `.logits`. Any normalization belongs inside it.
        data: An `(images, labels)` pair of tensors or arrays, or an iterable of such pairs or of
            dictionaries with "pixel_values" and "labels", such as an unshuffled DataLoader.
        epsilon: One perturbation size or several, in the images' units.
        norm: "inf" or 2.
        preprocess: A step before the model that has no gradient: a callable on tensors, or an
            ART preprocessor. The backward pass treats it as the identity (BPDA).
        eot_samples: The passes that each gradient averages. Defaults to 8 if the model's output
            is random, and to 1 otherwise.
        effort: A factor on the number of target classes and of runs after the first attack.
            A lower value is faster, and may give a higher score.
        bounds: The lowest and the highest valid input value.
        seed: The seed of the attacks and of the model's own noise.
        batch_size: The most images in one pass. Defaults to 256, or fewer for large images.
        progress: Whether a long run shows a progress bar on standard error.
        return_examples: Whether to keep the adversarial examples, one copy of the data per epsilon.

    Returns:
        Each example's outcome on its clean input and at each epsilon.

    Raises:
        GradientMaskingError: If the model's gradients are useless, so a score would be too high.
        TypeError: If `model`, `data` or `preprocess` has an unsupported type.
        ValueError: If an argument is out of range, or an image is outside `bounds`.
    """
    norm, bounds, seed = validate_norm(norm), validate_bounds(bounds), validate_seed(seed)
    epsilons = name_epsilons(epsilon, norm)
    effort = validate_positive("effort", effort)
    if eot_samples is not None:
        eot_samples = validate_count("eot_samples", eot_samples)
    if batch_size is not None:
        batch_size = validate_count("batch_size", batch_size)
    served = ServedModel(model, preprocess)
    # The outer seeding covers the loader, which starts before the images' device is known.
    with torch.inference_mode(False), seed_global_generators(seed, torch.device("cpu")):
        stream = ExampleStream(data, served)
        first_image = stream.images.peek_images(1)
        if not len(first_image):
            raise ValueError("data must contain at least one example, got none")
        element_count, device = first_image.numel(), first_image.device
        validate_epsilon_scale(max(epsilons.values()), norm, bounds, element_count)
        validate_image_range(first_image, bounds)
        batch_size = batch_size or max(
            1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS // element_count)
        )
        group_size = max(batch_size, min(_MAX_GROUP_SIZE, _MAX_GROUP_ELEMENTS // element_count))
        with (
            # A different seed keeps the model's noise independent of the attacks' random starts.
            seed_global_generators(seed ^ 1 << 31, device),
            use_eval_mode(served),
            create_progress_bar("attacking", stream.length, progress) as progress_bar,
        ):
            evaluator = _Evaluator(
                epsilons,
                norm,
                bounds,
                effort,
                group_size,
                torch.Generator(device).manual_seed(seed),
                stream.images.source_device if return_examples else None,
                lambda count: progress_bar.update(count - progress_bar.n),
            )
            classifier = None
            while group := stream.read_examples(group_size):
                images, labels = group
                validate_image_range(images, bounds)
                images = images.to(promote_to_float32(images.dtype))
                classifier = classifier or Classifier(
                    served, images, stream.images.dtype, batch_size, eot_samples
                )
                evaluator.attack_group(classifier, images, labels)
    return evaluator.build_result()


@dataclass
class _Evaluator:
    """Attacks each group of examples at every epsilon, and collects the outcomes."""

    epsilons: dict[str, float]
    norm: float
    bounds: Bounds
    effort: float
    group_size: int
    generator: torch.Generator
    example_device: torch.device | None  # None discards the adversarial examples.
    show_finished_count: Callable[[int], object]
    _accuracy: list[Outcomes] = field(default_factory=list)
    _robustness: dict[str, list[Outcomes]] = field(default_factory=dict)
    _examples: dict[str, list[torch.Tensor]] = field(default_factory=dict)

    def attack_group(
        self, classifier: Classifier, images: torch.Tensor, labels: torch.Tensor
    ) -> None:
        validate_label_range(labels, classifier.class_count)
        is_correct = classifier.predict_labels(images) == labels
        (rows,) = is_correct.nonzero(as_tuple=True)
        if len(rows):
            check_unbounded_attack(
                classifier, images[rows], labels[rows], self.bounds, self.generator
            )
        for index, (name, epsilon) in enumerate(self.epsilons.items()):
            report_progress = partial(self._report_progress, len(images), index)
            is_robust, points = is_correct.clone(), images.clone()
            if len(rows):
                region = create_region(images[rows], self.norm, epsilon, self.bounds)
                search = Search(
                    classifier, region, labels[rows], self.generator, self.group_size, self.effort
                )
                run_attacks(search, report_progress)
                # An example that survives this epsilon is not attacked at a smaller one.
                rows = rows[search.is_broken]
                is_robust[rows], points[rows] = False, search.points[search.is_broken]
            self._robustness.setdefault(name, []).append(is_robust.cpu().numpy())
            if self.example_device is not None:
                self._examples.setdefault(name, []).append(points.to(self.example_device))
            report_progress(1)
        self._accuracy.append(is_correct.cpu().numpy())

    def build_result(self) -> RobustnessResult:
        return RobustnessResult(
            np.concatenate(self._accuracy),
            {name: np.concatenate(parts) for name, parts in self._robustness.items()},
            {name: torch.cat(parts) for name, parts in self._examples.items()} or None,
        )

    def _report_progress(self, image_count: int, epsilon_index: int, fraction: float) -> None:
        group_fraction = (epsilon_index + fraction) / len(self.epsilons)
        self.show_finished_count(sum(map(len, self._accuracy)) + int(group_fraction * image_count))
