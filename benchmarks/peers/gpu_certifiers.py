"""The nets and certifiers that the GPU validation compares.

Each certifier is a function that makes about `draws` draws and returns the exact number made.
"""

import copy
import math

import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from scipy import stats
from torchvision.models.resnet import BasicBlock, Bottleneck, resnet50

from pytest_rcti.certify import cohen_predict, sequential_predict

from ..workloads.models import build_resnet, build_wide_resnet
from ..workloads.runtime import DEVICE
from .gpu_loads import IS_GPU

SIGMA = 0.25
ALPHA = 0.001

_SELECTION_DRAWS = 100 if IS_GPU else 2
_RADII = [SIGMA, 2 * SIGMA, 3 * SIGMA] if IS_GPU else [SIGMA / 8, SIGMA / 4]
# A little more than an image with unanimous votes needs for the largest radius.
_DRAWS_PER_IMAGE = 6000

# Each net's constructor, its image size, and the batch sizes that the peers try.
NETS = (
    {
        "resnet110": (lambda: build_resnet(110), 32, (512, 2048, 8192)),
        "wrn28-10": (lambda: build_wide_resnet(3, 28, 10), 32, (128, 512, 2048)),
        "resnet50": (resnet50, 224, (64, 256, 512)),
    }
    if IS_GPU
    else {"resnet8": (lambda: build_resnet(8), 8, (4, 16))}
)


def build_net_and_images(name):
    """Return an untrained net that is as numerically stable as a trained one, and 32 images."""
    build_net, image_size, _ = NETS[name]
    torch.manual_seed(0)
    net = build_net().to(DEVICE)
    images = torch.rand(32, 3, image_size, image_size, device=DEVICE)
    # Residual branches at full scale amplify rounding errors with depth.
    for block in net.modules():
        if isinstance(block, BasicBlock | Bottleneck):
            last_norm = block.bn3 if isinstance(block, Bottleneck) else block.bn2
            torch.nn.init.constant_(last_norm.weight, 0.2)
    # Random logits are nearly tied. With one leading class, every image needs the same draws.
    *_, classifier = net.modules()
    torch.nn.init.constant_(classifier.bias[0], 5)
    # With the initial statistics, the activations of a deep residual net overflow half precision.
    torch.optim.swa_utils.update_bn([images + SIGMA * torch.randn_like(images)], net)
    return net.eval(), images


def create_art_certifier(net, images, batch_size):
    """Return ART's randomized smoothing."""
    image = images[:1].cpu().numpy()
    with torch.no_grad():
        class_count = net(images[:1]).shape[1]
    smoothed = PyTorchRandomizedSmoothing(
        net, torch.nn.CrossEntropyLoss(), image.shape[1:], class_count,
        preprocessing=None, sample_size=_SELECTION_DRAWS, scale=SIGMA, alpha=ALPHA,
    )  # fmt: skip

    def certify(draws):
        smoothed.certify(image, draws, batch_size)
        return draws + _SELECTION_DRAWS

    return certify


def create_loop_certifier(net, images, batch_size, half_precision=False):
    """Return CERTIFY as a plain torch loop that keeps its noise and counts on the device."""
    memory_format = torch.channels_last if half_precision else torch.contiguous_format
    dtype = torch.float16 if half_precision and IS_GPU else torch.float32
    net = copy.deepcopy(net).to(dtype, memory_format=memory_format)

    @torch.inference_mode()
    def sample_labels(draws):
        labels = []
        for start in range(0, draws, batch_size):
            clean = images[:1].expand(min(batch_size, draws - start), -1, -1, -1)
            noisy = torch.randn_like(clean, memory_format=memory_format).mul_(SIGMA).add_(clean)
            labels.append(net(noisy.to(dtype)).argmax(dim=1))
        return torch.cat(labels)

    def certify(draws):
        label = sample_labels(_SELECTION_DRAWS).mode().values
        votes = int((sample_labels(draws) == label).sum())
        stats.norm.ppf(stats.beta.ppf(ALPHA, votes, draws - votes + 1))
        return draws + _SELECTION_DRAWS

    return certify


def create_cohen_certifier(model, images):
    """Return `cohen_predict` at its default batch size."""

    def certify(draws):
        result = cohen_predict(
            model, images[:1], draws=draws, selection_draws=_SELECTION_DRAWS, alpha=ALPHA
        )
        return int(result.draws.sum())

    return certify


def create_sequential_certifier(model, images):
    """Return `sequential_predict` for a table of radii, at its default batch size."""

    def certify(draws):
        indices = torch.arange(math.ceil(draws / _DRAWS_PER_IMAGE)) % len(images)
        result = sequential_predict(model, images[indices], radius=_RADII, alpha=ALPHA)
        return int(result.draws.sum())

    return certify
