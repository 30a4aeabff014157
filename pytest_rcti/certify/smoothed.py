"""A user's model with a noise layer."""

import torch
from torch import nn

from .dtypes import promote_to_float32
from .noise import Gaussian, Noise
from .sensitivity import (
    WeightedLayer,
    compute_sensitivity,
    is_unmodified_instance,
    iterate_bounded_layers,
)


class Smoothed(nn.Module):
    """The model `net(front(images) + noise)`.

    Calling the module makes one noisy forward pass, in both training and evaluation mode.

    Args:
        net: A module that maps noisy features to logits, or to an object with `.logits`.
        noise: `Gaussian` or `Laplace` noise.
        front: The pre-noise layers. By default the noise is added to the images.
        norm: The attack norm, 1 or 2. Defaults to 2 for Gaussian noise and 1 for Laplace noise.

    Raises:
        TypeError: If `net` or `noise` has an unsupported type.
        ValueError: If `norm` is invalid, or the sensitivity of `front` cannot be bounded.
    """

    def __init__(
        self, net: nn.Module, noise: Noise, front: nn.Module | None = None, norm: int | None = None
    ) -> None:
        super().__init__()
        if not isinstance(net, nn.Module):
            # The layers inside a plain function could not be put in evaluation mode.
            raise TypeError(f"net must be a torch.nn.Module, got {type(net).__name__}")
        if not isinstance(noise, Noise):
            raise TypeError(f"noise must be Gaussian(...) or Laplace(...), got {noise!r}")
        if norm not in (None, 1, 2):
            raise ValueError(f"norm must be 1 or 2, got {norm!r}")
        self.training = getattr(net, "training", False)
        self.front = nn.Identity().train(self.training) if front is None else front
        self.net = net
        self.noise = noise
        self.norm = norm or noise.norm
        self._sensitivity_cache: tuple[object, list[torch.Tensor], float] = (None, [], 0.0)
        list(iterate_bounded_layers(self.front))

    def forward(
        self, images: torch.Tensor, generator: torch.Generator | None = None
    ) -> torch.Tensor:
        """Return the logits of one noisy forward pass, with noise from `generator`."""
        features = images if isinstance(self.front, nn.Identity) else self.front(images)
        noisy = self.noise.add_to(features.to(promote_to_float32(features.dtype)), generator)
        output = self.net(noisy.to(features.dtype))
        return getattr(output, "logits", output)  # type: ignore[no-any-return]

    @torch.no_grad()
    def sensitivity(self, images: torch.Tensor) -> float:
        """Bound the sensitivity of `front` for its current weights.

        Args:
            images: A batch that gives the image shape and dtype.

        Returns:
            An upper bound on |front(x) - front(y)| / |x - y|.

        Raises:
            ValueError: If the sensitivity cannot be bounded.
        """
        layers = list(iterate_bounded_layers(self.front))
        key = images.shape[1:], self.norm, self.noise.norm, images.dtype, list(map(repr, layers))
        # Comparing values detects writes through `.data`, which version counters miss.
        weights = [layer.weight.cpu() for layer in layers if isinstance(layer, WeightedLayer)]
        cached_key, cached_weights, bound = self._sensitivity_cache
        if key != cached_key or not all(map(torch.equal, weights, cached_weights)):
            bound = compute_sensitivity(self.front, images, self.norm, self.noise.norm)
            self._sensitivity_cache = (key, [weight.clone() for weight in weights], bound)
        return bound


def validate_model(model: object) -> None:
    """Raise unless `model` is a `Smoothed` that computes exactly `net(front(images) + noise)`."""
    if not isinstance(model, Smoothed):
        raise TypeError(f"model must be Smoothed(net, noise), got {type(model).__name__}")
    # Predictors call `front` and `net` directly, so they would certify a different function.
    has_hooks = model._forward_hooks or model._forward_pre_hooks
    if has_hooks or not is_unmodified_instance(model, Smoothed):
        raise ValueError(
            "model has forward hooks or an overridden forward, which cannot be certified; "
            "move that step into its net"
        )


def get_gaussian_sigma(model: Smoothed, predictor_name: str) -> float:
    """Return the model's sigma, or raise ValueError if its noise is not Gaussian."""
    validate_model(model)
    if not isinstance(model.noise, Gaussian):
        raise ValueError(
            f"{predictor_name} needs Gaussian noise, got {type(model.noise).__name__}; "
            "use pixeldp_predict"
        )
    return model.noise.sigma
