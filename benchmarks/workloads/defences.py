"""Inference-time defences for a digit classifier, with the forms that attacks need."""

import torch
from art.defences.preprocessor import FeatureSqueezing, Preprocessor
from torch import nn

from pytest_rcti.certify import Gaussian

NOISE = Gaussian(0.5)

_VOTE_COUNT = 16


class Defence(nn.Module):
    """A net with no inference-time defence. Subclasses add work to every prediction.

    `predict` is the served function, which is metered. Attacks run `preprocess`, then `forward`.
    """

    preprocess: Preprocessor | None = None
    eot_samples = 1

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    @torch.no_grad()
    def predict(self, images: torch.Tensor) -> torch.Tensor:
        if self.preprocess is not None:
            images = torch.from_numpy(self.preprocess(images.cpu().numpy())[0]).to(images)
        return self.forward(images).argmax(dim=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.net(images)
        return logits


class SqueezingDefence(Defence):
    """ART's feature squeezing, which rounds each pixel to black or white."""

    preprocess = FeatureSqueezing(clip_values=(0.0, 1.0), bit_depth=1)


class VotingDefence(Defence):
    """Randomized smoothing: the majority class over noisy copies of the image."""

    eot_samples = 2

    @torch.no_grad()
    def predict(self, images: torch.Tensor) -> torch.Tensor:
        votes = [self.forward(images).argmax(dim=1) for _ in range(_VOTE_COUNT)]
        return torch.stack(votes).mode(dim=0).values

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return super().forward(NOISE.add_to(images, None))
