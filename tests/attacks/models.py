"""Linear classifiers, whose robust accuracy has a closed form."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from pytest_rcti.attacks import evaluate_robustness

EPSILON = 0.02


@dataclass
class Problem:
    net: nn.Sequential
    images: torch.Tensor
    labels: torch.Tensor

    def evaluate(self, model=None, epsilon=EPSILON, **options):
        data = self.images, self.labels
        return evaluate_robustness(model or self.net, data, epsilon, progress=False, **options)

    def compute_outcomes(self, model=None, epsilon=EPSILON, **options):
        (outcomes,) = self.evaluate(model, epsilon, **options).robustness.values()
        return outcomes.tolist()

    def compute_exact_outcomes(self, epsilon=EPSILON, norm=math.inf, transform=lambda x: x):
        """Return the true outcomes. `transform` must be elementwise and monotonic.

        In the l2 norm, the bounds must be too distant to constrain the attack.
        """
        weight, bias = (values.detach().double() for values in self.net[1].parameters())
        slopes = weight - weight[self.labels, None]
        images = self.images.flatten(1).double()[:, None]
        if norm == 2:
            worst = images + epsilon * nn.functional.normalize(slopes, dim=2)
        else:
            worst = transform((images + epsilon * slopes.sign()).clamp(0, 1))
        margins = (slopes * worst).sum(dim=2) + bias - bias[self.labels, None]
        return (margins <= 0).all(dim=1).tolist()


def build_problem(class_count=10, image_count=60, shape=(3, 4, 4), spread=1.0):
    """Build a problem in which the first three labels are wrong. Pixels span `spread`."""
    torch.manual_seed(0)
    linear = nn.Linear(math.prod(shape), class_count)
    linear.bias.data = -linear.weight.data.sum(dim=1) / 2
    net = nn.Sequential(nn.Flatten(), linear)
    images = 0.5 + spread * (torch.rand(image_count, *shape) - 0.5)
    labels = net(images).argmax(dim=1)
    labels[:3] = (labels[:3] + 1) % class_count
    return Problem(net, images, labels)


def reduce_bit_depth(images):
    return (images * 7).round() / 7
