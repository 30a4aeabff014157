"""A tied autoencoder with a noise layer, which can precede any image classifier."""

import torch
from torch import nn
from torch.nn import functional

from .noise import Noise
from .smoothed import Smoothed
from .training import normalize_columns

_KERNEL_SIZES = (10, 8, 5)
_STRIDE = 2
_NEGATIVE_SLOPE = 0.5
_PIXEL_MIDPOINT = 0.5


class TiedAutoencoder(Smoothed):
    """Three convolutions with noise after the first, and their transposes as the decoder.

    Calling the module returns the reconstruction from one noisy forward pass.

    Args:
        noise: The noise added after the first convolution.
        channels: The number of image channels.
        size: The image height and width, in pixels.
        filters: The number of output channels of each convolution.
        norm: The attack norm, 1 or 2.

    Raises:
        ValueError: If `norm` is not 1 or 2.
    """

    def __init__(
        self,
        noise: Noise,
        *,
        channels: int = 3,
        size: tuple[int, int] = (32, 32),
        filters: int = 32,
        norm: int = 1,
    ) -> None:
        encoder = [
            nn.Conv2d(in_channels, filters, kernel_size, _STRIDE, padding=(kernel_size - 1) // 2)
            for in_channels, kernel_size in zip(
                (channels, filters, filters), _KERNEL_SIZES, strict=True
            )
        ]
        normalize_columns(encoder[0], noise.norm)
        # Map the pixel midpoint to 0, because each kernel sums hundreds of positive pixels.
        kernel_sums = encoder[0].weight.detach().sum(dim=(1, 2, 3))
        encoder[0].bias = nn.Parameter(-_PIXEL_MIDPOINT * kernel_sums)
        super().__init__(_PostNoiseLayers(encoder, size), noise, front=encoder[0], norm=norm)

    def stack(self, classifier: nn.Module) -> Smoothed:
        """Build a model that classifies the reconstructions.

        Args:
            classifier: A module that maps images to logits.

        Returns:
            A `Smoothed` that shares its weights with this autoencoder and `classifier`.
        """
        return Smoothed(nn.Sequential(self.net, classifier), self.noise, self.front, self.norm)


class _PostNoiseLayers(nn.Module):
    def __init__(self, encoder: list[nn.Conv2d], size: tuple[int, int]) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(encoder)
        self.decoder_biases = nn.ParameterList(
            torch.full([layer.in_channels], 0.0 if depth else _PIXEL_MIDPOINT)
            for depth, layer in enumerate(encoder)
        )
        self.size = size
        # The sensitivity constraint fixes the first layer's scale, and its transpose amplifies by
        # about the square of its spectral norm. This learned gain compensates.
        self.log_gain = nn.Parameter(torch.tensor(0.1).log())

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        sizes: list[tuple[int, ...]] = [self.size]
        for layer in self.encoder[1:]:
            sizes.append(tuple(hidden.shape[2:]))
            hidden = layer(functional.leaky_relu(hidden, _NEGATIVE_SLOPE))
        for depth in reversed(range(len(sizes))):
            weight = self.encoder[depth].get_parameter("weight")
            kernel_size = weight.shape[-1]
            padding = (kernel_size - 1) // 2
            output_padding = [
                (length + 2 * padding - kernel_size) % _STRIDE for length in sizes[depth]
            ]
            hidden = functional.conv_transpose2d(
                functional.leaky_relu(hidden, _NEGATIVE_SLOPE),
                weight if depth else weight * self.log_gain.exp(),
                self.decoder_biases[depth],
                _STRIDE,
                padding,
                output_padding,
            )
        return hidden
