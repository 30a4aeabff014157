"""The classifiers that the benchmarks use."""

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

CLASS_COUNT = 10


def build_digit_cnn() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 4, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 100),
        nn.ReLU(inplace=True),
        nn.Linear(100, CLASS_COUNT),
    )


def build_small_cnn(channels: int, first_stride: int = 2) -> nn.Sequential:
    """Build five convolutions, for images or for the features of a pre-noise layer."""
    layers: list[nn.Module] = []
    for width, stride in ((32, first_stride), (64, 2), (64, 1), (128, 2), (128, 1)):
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), *_build_activation(width)]
        channels = width
    return nn.Sequential(*layers, *_build_head(channels))


def build_wide_resnet(channels: int, depth: int, width: int) -> nn.Sequential:
    """Build WRN-`depth`-`width` (Zagoruyko and Komodakis 2016)."""
    layers: list[nn.Module] = [nn.Conv2d(channels, 16, 3, padding=1, bias=False)]
    channels = 16
    for filters, stride in ((16 * width, 1), (32 * width, 2), (64 * width, 2)):
        for block in range((depth - 4) // 6):
            layers.append(_ResidualBlock(channels, filters, 1 if block else stride))
            channels = filters
    return nn.Sequential(*layers, *_build_activation(channels), *_build_head(channels))


def build_resnet(depth: int) -> nn.Sequential:
    """Build the CIFAR-10 ResNet of `depth` layers (He et al. 2016), with projection shortcuts."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False), *_build_activation(16)]
    channels = 16
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        projection = nn.Conv2d(channels, filters, 1, stride, bias=False)
        shortcut = nn.Sequential(projection, nn.BatchNorm2d(filters)) if stride > 1 else None
        layers.append(BasicBlock(channels, filters, stride, shortcut))
        layers += [BasicBlock(filters, filters) for _ in range((depth - 2) // 6 - 1)]
        channels = filters
    return nn.Sequential(*layers, *_build_head(channels))


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(*_build_activation(in_channels))
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
            *_build_activation(out_channels),
            nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False),
        )
        changes_shape = in_channels != out_channels or stride != 1
        self.project = (
            nn.Conv2d(in_channels, out_channels, 1, stride, bias=False) if changes_shape else None
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        activated = self.activate(values)
        shortcut = values if self.project is None else self.project(activated)
        total: torch.Tensor = self.residual(activated).add_(shortcut)
        return total


def _build_activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def _build_head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASS_COUNT)]
