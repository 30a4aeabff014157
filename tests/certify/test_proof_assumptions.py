"""Real tensors and nets that could violate the assumptions of the proofs."""

from fractions import Fraction

import pytest
import torch
from torch import nn
from torch.nn.modules import module as module_globals

from pytest_rcti.certify import Gaussian, Laplace, Smoothed, cohen_predict, pixeldp_predict
from pytest_rcti.certify.pre_noise import FeatureExtractor

from .models import ScriptedVoter, SignClassifier, create_generator, parametrize_predictors


class MeanThresholdClassifier(nn.Module):
    def __init__(self, threshold):
        super().__init__()
        self.threshold = threshold

    def forward(self, batch):
        return SignClassifier()(
            (batch.flatten(1).double() - self.threshold).mean(dim=1, keepdim=True)
        )


def create_shift_layer(offset, layer=None):
    layer = layer or nn.Linear(1, 1)
    layer.weight.data.fill_(1)
    layer.bias.data.fill_(offset)
    return layer


@parametrize_predictors
def test_net_with_reused_output_buffer_is_certified(predict):
    buffer = torch.empty(16, 2, dtype=torch.float64)

    class BufferReusingNet(SignClassifier):
        def forward(self, batch):
            return buffer[: len(batch)].copy_(super().forward(batch))

    labels = torch.randint(2, (60,), generator=create_generator())
    model, images = Smoothed(BufferReusingNet(), Gaussian(0.1)), labels[:, None] * 2.0 - 1
    assert predict(model, images, batch_size=16).certified(labels, 0).all()


@parametrize_predictors
@pytest.mark.parametrize(
    ("front", "threshold", "sigma", "image"),
    [
        (create_shift_layer(100), 100.25, 0.1, torch.full((1,), 0.249, dtype=torch.bfloat16)),
        (create_shift_layer(1000), 1000.25, 0.1, torch.full((1,), 0.2498, dtype=torch.float16)),
        (
            create_shift_layer(2**14, nn.Conv1d(1, 1, 1)),
            2**14 + 2**-10,
            0.2,
            torch.full((1, 100_000), 2**-10 - 1e-8),
        ),
        (
            nn.Sequential(create_shift_layer(2**24), create_shift_layer(-(2**24))),
            1,
            0.25,
            torch.full((1,), 0.999),
        ),
    ],
    ids=["bfloat16", "float16", "many features", "a large value inside"],
)
def test_front_rounding_does_not_certify_a_tie(predict, front, threshold, sigma, image):
    model = Smoothed(MeanThresholdClassifier(threshold), Gaussian(sigma), front=front)
    assert predict(model, image[None], alpha=1e-3, generator=create_generator()).radius == 0


@pytest.mark.parametrize("noise", [Gaussian(0.25), Laplace(0.25)], ids=repr)
def test_rounding_beyond_float64_precision_is_rejected(noise):
    hidden = nn.Sequential(create_shift_layer(2**60), create_shift_layer(-(2**60)))
    with pytest.raises(ValueError, match="rounding inside front"):
        pixeldp_predict(Smoothed(SignClassifier(), noise, front=hidden), torch.ones(1, 1))


def test_rounding_bound_grows_with_feature_count():
    layers = (create_shift_layer(offset, nn.Conv1d(1, 1, 1)) for offset in (2**26, -(2**26)))
    model = Smoothed(SignClassifier(), Gaussian(0.25), front=nn.Sequential(*layers))
    assert pixeldp_predict(model, torch.ones(1, 1, 4), draws=30).radius > 0
    with pytest.raises(ValueError, match="rounding inside front"):
        pixeldp_predict(model, torch.ones(1, 1, 40_000), draws=30)


@pytest.mark.parametrize("size", [1, 2**20, 2**30, 2**40, 2**50])
def test_accepted_features_are_within_rounding_tolerance(size):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(4, 1), create_shift_layer(size), create_shift_layer(-size))
    extractor, image = FeatureExtractor(layers, Gaussian(0.25)), torch.rand(1, 4)
    terms = zip(layers[0].weight[0].tolist(), image[0].tolist(), strict=True)
    exact = sum(Fraction(w) * Fraction(x) for w, x in terms) + Fraction(layers[0].bias.item())
    error = abs(Fraction(extractor.compute_features(image).item()) - exact)
    if error <= extractor.rounding_tolerance:
        extractor.validate_rounding(torch.float32)
    else:
        with pytest.raises(ValueError, match="rounding inside front"):
            extractor.validate_rounding(torch.float32)
    assert (error > extractor.rounding_tolerance) == (size >= 2**40)


@pytest.mark.usefixtures("skip_net_validation")
def test_radius_is_reduced_by_rounding_tolerance():
    without_front, with_front = (
        cohen_predict(Smoothed(ScriptedVoter([0]), Gaussian(1), front), torch.ones(1, 1), draws=20)
        for front in (None, create_shift_layer(0))
    )
    assert 1e-5 < without_front.radius - with_front.radius < 2e-5


@pytest.mark.parametrize(
    "register",
    [module_globals.register_module_forward_hook, module_globals.register_module_forward_pre_hook],
)
def test_global_hooks_are_rejected_only_with_a_front(register):
    with_front, image = (
        Smoothed(SignClassifier(), Gaussian(1), front=create_shift_layer(0)),
        torch.full((1, 1), 9.0),
    )
    assert pixeldp_predict(with_front, image).radius > 0
    with register(lambda *_: None):
        assert pixeldp_predict(Smoothed(SignClassifier(), Gaussian(1)), image).radius > 0
        with pytest.raises(ValueError, match="global forward hooks"):
            pixeldp_predict(with_front, image)


@parametrize_predictors
@pytest.mark.parametrize("change", ["subclass", "pre-hook", "hook"])
def test_model_with_modified_forward_is_rejected(predict, change):
    class Negated(Smoothed):
        def forward(self, images):
            return super().forward(-images)

    model = (Negated if change == "subclass" else Smoothed)(SignClassifier(), Gaussian(1))
    if change == "pre-hook":
        model.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    elif change == "hook":
        model.register_forward_hook(lambda _, inputs, logits: -logits)
    with pytest.raises(ValueError, match="move that step into its net"):
        predict(model, torch.ones(1, 1))


@parametrize_predictors
def test_stream_cannot_enable_training_mode(predict):
    norm = nn.BatchNorm1d(1)
    model = Smoothed(nn.Sequential(norm, SignClassifier()), Gaussian(0.1))

    def generate_attacked_batches():
        for value in (5.0, 6.0, 7.0, 8.0):
            model.train()
            yield torch.full((1, 1), value)

    assert predict(model, generate_attacked_batches()).certified([1] * 4, 0).all()
    assert norm.num_batches_tracked == 0


@parametrize_predictors
@pytest.mark.parametrize("failing_call", [1, 2])
@pytest.mark.parametrize(
    "message", ["DefaultCPUAllocator: can't allocate memory", "unrelated error"]
)
@pytest.mark.usefixtures("skip_net_validation")
def test_net_error_is_propagated(predict, failing_call, message):
    class FailsOnce(SignClassifier):
        call_count = 0

        def forward(self, batch):
            self.call_count += 1
            if self.call_count == failing_call:
                raise RuntimeError(message)
            return super().forward(batch)

    with pytest.raises(RuntimeError, match=message):
        predict(Smoothed(FailsOnce(), Gaussian(1)), torch.zeros(2, 3, 2, 2), batch_size=2)


@pytest.mark.usefixtures("skip_net_validation")
def test_contiguous_fallback_reuses_the_same_noise():
    observed = []

    class ViewNet(nn.Module):
        def forward(self, batch):
            observed.append(batch.clone())
            return batch.add_(1).view(len(batch), -1)

    pixeldp_predict(Smoothed(ViewNet(), Gaussian(1)), torch.zeros(1, 3, 2, 2), draws=4)
    assert torch.equal(*observed)


@pytest.mark.parametrize("compiled", [False, True])
def test_stride_error_selects_contiguous_layout(compiled):
    class ComplexViewNet(nn.Module):
        def forward(self, batch):
            if compiled:
                return batch.view(len(batch), -1)
            return torch.view_as_complex(batch).real.flatten(1)

    net = torch.compile(ComplexViewNet(), backend="eager") if compiled else ComplexViewNet()
    image = torch.zeros(1, 3, 2, 2)
    image[0, 0, 0, 0] = 20
    assert pixeldp_predict(Smoothed(net, Gaussian(1)), image).certified([0], 0)
