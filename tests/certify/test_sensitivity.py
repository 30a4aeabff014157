import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pytest_rcti.certify import (
    Gaussian,
    Laplace,
    Smoothed,
    TiedAutoencoder,
    normalize_columns,
    parseval_step,
    pixeldp_predict,
)
from pytest_rcti.certify.sensitivity import compute_sensitivity

from .models import ScriptedVoter


def compute_jacobian_norm(layer, image, norm_in, norm_out):
    matrix = torch.func.jacrev(layer)(image).detach().reshape(-1, image.numel()).double()
    if norm_in == 1:
        return matrix.norm(norm_out, dim=0).max()
    if norm_out == 2:
        return torch.linalg.matrix_norm(matrix, 2)
    return matrix.sign().sum(dim=1).sign().matmul(matrix).norm()  # A lower bound for l2 to l1.


@st.composite
def generate_convolutions(draw):
    dimensions = draw(st.integers(1, 3))

    def draw_sizes(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * dimensions))

    groups, kernel, dilations = (
        draw(st.integers(1, 2)),
        draw_sizes(1, 6 - dimensions),
        draw_sizes(1, 4 - dimensions),
    )
    torch.manual_seed(draw(st.integers(0, 99)))
    channels = [groups * draw(st.integers(1, 2)) for _ in range(2)]
    layer_type = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dimensions - 1]
    layer = layer_type(*channels, kernel, draw_sizes(1, 3), draw_sizes(0, 2), dilations, groups)
    if draw(st.booleans()):
        layer.weight.data.abs_()
    size = [
        (k - 1) * dilation + extra
        for k, dilation, extra in zip(kernel, dilations, draw_sizes(1, 3), strict=True)
    ]
    return layer, torch.zeros(1, channels[0], *size)


@settings(max_examples=200)
@given(generate_convolutions(), st.sampled_from([(1, 1), (1, 2), (2, 2), (2, 1)]))
def test_sensitivity_is_at_least_jacobian_norm(case, norms):
    assert compute_sensitivity(*case, *norms) >= compute_jacobian_norm(*case, *norms)


@pytest.mark.parametrize("norms", [(1, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize(
    "build_layer",
    [
        lambda: nn.Conv2d(2, 4, 4, stride=2, padding=1),
        lambda: nn.Conv2d(2, 4, 3, padding="same", groups=2),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(288, 7)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(12, 5)),
    ],
)
def test_sensitivity_is_within_10_percent_of_jacobian_norm(build_layer, norms):
    torch.manual_seed(0)
    layer, image = build_layer(), torch.zeros(1, 2, 12, 12)
    assert (
        1
        <= compute_sensitivity(layer, image, *norms) / compute_jacobian_norm(layer, image, *norms)
        < 1.1
    )


def test_sensitivity_without_front_is_norm_ratio():
    image = torch.zeros(1, 1, 4, 4)
    assert Smoothed(nn.Identity(), Gaussian(1), norm=1).sensitivity(image) == 1
    assert Smoothed(nn.Identity(), Laplace(1), norm=2).sensitivity(image) == pytest.approx(4, 1e-5)


@pytest.mark.usefixtures("skip_net_validation")
def test_radius_uses_current_weights():
    model = Smoothed(ScriptedVoter([0]), Gaussian(1), front=nn.Conv2d(1, 2, 3))
    images = torch.zeros(1, 1, 5, 5)
    before = pixeldp_predict(model, images).radius.item()
    model.front.weight.data.mul_(4)
    assert pixeldp_predict(model, images).radius.item() == pytest.approx(before / 4)


class DoubledConvolution(nn.Conv2d):
    def forward(self, images):
        return 2 * super().forward(images)


def build_hooked_layer():
    layer = nn.Conv2d(1, 1, 3)
    layer.register_forward_hook(lambda layer, inputs, output: 2 * output)
    return layer


@pytest.mark.parametrize(
    "front",
    [
        nn.BatchNorm2d(1),
        nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"),
        nn.Sequential(nn.Conv2d(1, 1, 3), nn.Dropout()),
        nn.ConvTranspose2d(1, 1, 3),
        DoubledConvolution(1, 1, 3),
        build_hooked_layer(),
    ],
)
def test_unbounded_front_is_rejected(front):
    with pytest.raises(ValueError, match="cannot bound"):
        Smoothed(nn.Identity(), Gaussian(1), front=front)


@pytest.mark.parametrize(
    "build_layer", [lambda: nn.Conv2d(4, 6, 4, 2, groups=2), lambda: nn.Linear(8, 5)]
)
def test_training_steps_constrain_sensitivity(build_layer):
    torch.manual_seed(0)
    layer, image = build_layer(), torch.zeros(1, 4, 8, 8)
    for norm in (1, 2):
        normalize_columns(layer, norm)
        assert compute_jacobian_norm(layer, image, 1, norm) == pytest.approx(1, rel=1e-5)
    layer.weight.data.mul_(50)
    for _ in range(20):
        parseval_step(layer)
    assert 0.5 < compute_sensitivity(layer, image, 2, 2) < 1.001


@pytest.mark.parametrize("size", [(32, 32), (28, 28), (21, 34)])
def test_autoencoder_ties_weights_and_preserves_shape(size):
    autoencoder, images = TiedAutoencoder(Gaussian(0.1), size=size), torch.rand(2, 3, *size)
    assert autoencoder(images).shape == images.shape
    kernels = [tuple(weight.shape) for weight in autoencoder.parameters() if weight.ndim == 4]
    assert kernels == [(32, 3, 10, 10), (32, 32, 8, 8), (32, 32, 5, 5)]
    assert autoencoder.stack(nn.Flatten()).sensitivity(images) == pytest.approx(1, rel=1e-5)


@pytest.mark.usefixtures("skip_net_validation")
def test_front_never_runs_in_half_precision():
    model = Smoothed(ScriptedVoter([0]), Gaussian(1), front=nn.Linear(2, 2))
    images, observed = torch.rand(1, 2), []
    model.net.register_forward_pre_hook(lambda _, inputs: observed.append(inputs[0].dtype))
    with torch.autocast("cpu"):
        pixeldp_predict(model, images, draws=5)
    assert observed == [torch.float32]
    with pytest.raises(ValueError, match="rounding of a front"):
        pixeldp_predict(model.bfloat16(), images.bfloat16())


@pytest.mark.parametrize("step", [normalize_columns, parseval_step])
def test_training_steps_reject_parametrized_weight(step):
    with pytest.raises(ValueError, match="a computed tensor"):
        step(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))
