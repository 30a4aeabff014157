"""A model with useless gradients gets an error, and never a score that is too high."""

import pytest
import torch

from pytest_rcti.attacks import GradientMaskingError

from .models import EPSILON, reduce_bit_depth


@pytest.mark.parametrize(
    ("mask", "evidence"),
    [
        (reduce_bit_depth, "unbounded attack|gradient was zero"),
        (lambda images: 2 * images.detach() - images, "an unbounded attack left"),
        (lambda images: images + (0 * images).sqrt(), "unbounded attack|gradient was zero"),
        (lambda images: images.detach(), "has no gradient"),
        (lambda images: torch.from_numpy(images.numpy()), "rejects an input that requires grad"),
        (lambda images: 0 * images + 0.7, "ignores its input"),
    ],
    ids=["rounded", "negated", "NaN", "detached", "NumPy", "constant"],
)
def test_masked_input_raises_with_the_remedy(problem, mask, evidence):
    with pytest.raises(GradientMaskingError, match=f"gradient masking.*({evidence}).*preprocess="):
        problem.evaluate(lambda images: problem.net(mask(images)))


@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_saturated_softmax_raises(problem, scale):
    with pytest.raises(GradientMaskingError, match="return logits"):
        problem.evaluate(lambda images: (scale * problem.net(images)).softmax(dim=1))


@pytest.mark.parametrize(
    ("slope", "evidence"), [(0, "the gradient was zero"), (-1, "a gradient-free attack broke")]
)
def test_masking_only_near_the_images_raises(problem, slope, evidence):
    def predict(images):
        distances = torch.cdist(images.detach().flatten(1), problem.images.flatten(1), p=torch.inf)
        is_near = distances.amin(dim=1).view(-1, 1, 1, 1) < 10 * EPSILON
        masked = images.detach() + slope * (images - images.detach())
        return problem.net(masked.where(is_near, images))

    with pytest.raises(GradientMaskingError, match=evidence):
        problem.evaluate(predict, 2 * EPSILON)


def test_unrelated_runtime_error_is_not_reported_as_masking(problem):
    def predict(images):
        if images.requires_grad:
            raise RuntimeError("out of memory")
        return problem.net(images)

    with pytest.raises(RuntimeError, match="out of memory"):
        problem.evaluate(predict)
