"""Selection of the fastest inference configuration for a model on its device."""

import copy
import logging
import math
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from .dtypes import promote_to_float32
from .eval_mode import use_eval_mode
from .images import Images, ImageStream
from .logits import compute_logits
from .optimized_net import Candidate, OptimizedNet
from .pre_noise import FeatureExtractor
from .sampling import Sampler, get_default_batch_size, read_totals
from .smoothed import Smoothed, validate_model
from .timeout import call_with_timeout
from .validation import validate_count

_LOGGER = logging.getLogger(__name__)
_SUPPORTED_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_MAX_EXAMPLE_IMAGES = 64
# Agreement is checked on this many draws, or on fewer whole batches if they take longer than this.
_AGREEMENT_DRAWS = 1024
_MAX_AGREEMENT_SECONDS = 0.5
_MIN_VOTE_AGREEMENT = 0.99
# The RMS difference between logits, relative to their RMS deviation from each row's mean.
_MAX_LOGIT_ERROR = 0.05
_TIMING_SAMPLE_SECONDS = 0.05
_TIMING_SAMPLE_COUNT = 3
_CONFIRMATION_SAMPLE_COUNT = 5
# A smaller speedup may be timing noise.
_MIN_SPEEDUP = 1.03


@dataclass(frozen=True)
class Trial:
    """The result of testing one candidate.

    Attributes:
        candidate: The optimizations, or None for the original net.
        setup_seconds: The time for conversion, compilation, warm-up and the agreement check.
        draws_per_second: The throughput including noise and vote counting, or None if rejected.
        vote_agreement: The fraction of draws with the same vote as the original net, if measured.
        error_message: Why the candidate was rejected, or None.
    """

    candidate: Candidate | None
    setup_seconds: float
    draws_per_second: float | None = None
    vote_agreement: float | None = None
    error_message: str | None = None

    def __str__(self) -> str:
        outcome = f"rejected: {self.error_message}"
        if self.draws_per_second is not None:
            outcome = f"{self.draws_per_second:,.0f} draws/s, {self.vote_agreement:.2%} agreement"
        return f"{self.candidate or 'original'}: {outcome} (setup {self.setup_seconds:.1f} s)"


@dataclass(frozen=True)
class OptimizationReport:
    """The selected trial, all trials in the order tested, and the batch size that they used."""

    selected: Trial
    trials: tuple[Trial, ...]
    batch_size: int

    def __str__(self) -> str:
        lines = [f"{'*' if trial == self.selected else ' '} {trial}" for trial in self.trials]
        return "\n".join([f"batch_size={self.batch_size}, * = selected", *lines])


class OptimizedSmoothed(Smoothed):
    """The result of `optimize_for_inference`, whose `report` lists the tested candidates."""

    report: OptimizationReport


def optimize_for_inference(
    model: Smoothed,
    example_images: Images,
    dtype: torch.dtype | None = None,
    *,
    batch_size: int | None = None,
    compile_timeout: float = 90.0,
) -> OptimizedSmoothed:
    """Time several inference optimizations on the model's device, and keep the fastest.

    The candidates combine folded batch norm, channels-last layout, half precision, `torch.compile`
    and CUDA graphs. One that fails or disagrees with `model` on noisy inputs is skipped. The result
    rounds differently from `model`, so certify and serve the result.

    Args:
        model: The model to optimize. It is copied and not modified.
        example_images: Representative images, in any format that the predictors accept. The first
            64 are used.
        dtype: The only dtype to try for the net. By default, half precision is tried if the device
            supports it. The noise and `front` keep their precision.
        batch_size: The batch size to optimize for, which becomes the predictors' default.
        compile_timeout: The seconds after which `torch.compile` is abandoned. 0 disables it.

    Returns:
        A model in evaluation mode, with a `report` attribute. Its net is an unmodified copy if no
        candidate is faster.

    Raises:
        TypeError: If `model` or `example_images` has an unsupported type.
        ValueError: If an argument is out of range, or the model or images cannot be certified.
    """
    validate_model(model)
    if dtype not in (None, *_SUPPORTED_DTYPES):
        raise ValueError(f"dtype must be None or one of {_SUPPORTED_DTYPES}, got {dtype!r}")
    if batch_size is not None:
        batch_size = validate_count("batch_size", batch_size)
    if not compile_timeout >= 0:
        raise ValueError(f"compile_timeout must be at least 0 seconds, got {compile_timeout!r}")
    stream = ImageStream(example_images, model, model.net)
    if (images := stream.read_images(_MAX_EXAMPLE_IMAGES)) is None:
        raise ValueError("example_images must contain at least 1 image, got 0")
    with torch.inference_mode(False), use_eval_mode(model):
        original = copy.deepcopy(model)
        for parameter in original.parameters():
            parameter.requires_grad_(False)
        features = FeatureExtractor(original.front, original.noise).compute_features(images)
        search = _CandidateSearch(original, features, stream.dtype, batch_size)
        search.try_eager_candidates(dtype)
        if compile_timeout:
            search.try_extension(compile_timeout, compiled=True)
        if features.is_cuda:
            search.try_extension(math.inf, cuda_graph=True)
        net, report = search.select_fastest()
    _LOGGER.info("selected %s", report.selected)
    optimized = OptimizedSmoothed(net, original.noise, original.front, original.norm)
    optimized.report = report
    return optimized


class _CandidateSearch:
    """A greedy search that keeps only the original net and the fastest candidate in memory."""

    def __init__(
        self, model: Smoothed, features: torch.Tensor, dtype: torch.dtype, batch_size: int | None
    ) -> None:
        start = time.perf_counter()
        self._original, self._noise, self._dtype = model.net, model.noise, dtype
        self._features = features
        self._generator = torch.Generator(features.device).manual_seed(0)
        self._batch_size = batch_size or get_default_batch_size(model.net, features)
        sampler = self._create_sampler(model.net)
        sampler.validate_net(features)
        self._time_batches(sampler, 1)  # Warms up, and halves the batch if memory is insufficient.
        self._batch_size = sampler.batch_size
        self._batch_shape = torch.Size([self._batch_size, *features.shape[1:]])
        batch_count = min(
            math.ceil(_AGREEMENT_DRAWS / self._batch_size),
            math.ceil(_MAX_AGREEMENT_SECONDS / self._time_batches(sampler, 1)),
        )
        indices = torch.arange(batch_count * self._batch_size, device=features.device)
        clean = features[indices % len(features)]
        noisy = model.noise.add_to(clean, self._generator, promote_to_float32(dtype))
        self._noisy = noisy.to(dtype).contiguous()
        self._expected_logits = self._compute_logits(model.net)
        trial = Trial(None, time.perf_counter() - start, self._measure_throughput(model.net), 1.0)
        _LOGGER.info("%s", trial)
        self._trials = [trial]
        self._best: tuple[OptimizedNet, Trial] | None = None

    def try_eager_candidates(self, dtype: torch.dtype | None) -> None:
        """Try batch norm folding, both memory layouts, and half precision."""
        base = Candidate(dtype or self._dtype, folded_batch_norm=_has_batch_norm(self._original))
        is_valid = self._try_conversion(base)
        if not is_valid and base.folded_batch_norm:
            base = replace(base, folded_batch_norm=False)
            self._try_conversion(base)
        layouts = [base]
        channels_last = replace(base, channels_last=True)
        if self._features.ndim == 4 and self._try_conversion(channels_last):
            layouts.insert(0, channels_last)
        # The half-precision types have the same speed, so only the first accurate one is timed.
        for half_dtype in [] if dtype else _list_half_dtypes(self._features.device):
            if half_dtype != base.dtype and self._try_conversion(
                replace(layouts[0], dtype=half_dtype)
            ):
                break

    def try_extension(self, timeout: float, **changes: bool) -> None:
        """Try the fastest candidate so far with `changes` applied."""
        if self._best is not None:
            net = self._best[0].copy_with(**changes)
            self._try_candidate(net.candidate, lambda: net, timeout)

    def select_fastest(self) -> tuple[nn.Module, OptimizationReport]:
        """Return the fastest candidate if alternating measurements confirm its speedup."""
        net, trial = self._original, self._trials[0]
        if self._best is not None:
            speedups = [
                self._measure_throughput(self._best[0], 1) / self._measure_throughput(net, 1)
                for _ in range(_CONFIRMATION_SAMPLE_COUNT)
            ]
            if statistics.median(speedups) >= _MIN_SPEEDUP:
                net, trial = self._best
        return net, OptimizationReport(trial, tuple(self._trials), self._batch_size)

    def _try_conversion(self, candidate: Candidate) -> bool:
        build_net = partial(_convert_net, self._original, candidate, self._batch_shape)
        return self._try_candidate(candidate, build_net, math.inf)

    def _try_candidate(
        self, candidate: Candidate, build_net: Callable[[], OptimizedNet], timeout: float
    ) -> bool:
        """Record a trial of one candidate, and return whether the candidate is valid."""
        start, agreement = time.perf_counter(), None
        try:
            net = build_net()
            call_with_timeout(lambda: net(self._noisy[: self._batch_size].clone()), timeout)
            logits = self._compute_logits(net)
            agreement = _compute_vote_agreement(logits, self._expected_logits)
            _validate_agreement(agreement, _compute_logit_error(logits, self._expected_logits))
            setup_seconds = time.perf_counter() - start
            throughput = self._measure_throughput(net)
        except Exception as error:  # Tracers and compilers raise many types on unsupported nets.
            _LOGGER.debug("%s failed", candidate, exc_info=True)
            message = " ".join([f"{type(error).__name__}:", *str(error).strip().splitlines()[:2]])
            if isinstance(error, TimeoutError):
                message += "; raise compile_timeout"
            trial = Trial(candidate, time.perf_counter() - start, None, agreement, message)
        else:
            trial = Trial(candidate, setup_seconds, throughput, agreement)
            if not self._best or throughput > _MIN_SPEEDUP * (self._best[1].draws_per_second or 0):
                self._best = net, trial
        _LOGGER.info("%s", trial)
        self._trials.append(trial)
        return trial.error_message is None

    def _compute_logits(self, net: nn.Module) -> torch.Tensor:
        # Copy both ways, because a net may modify its input or reuse its output buffer.
        batches = self._noisy.split(self._batch_size)
        logits = [compute_logits(net, batch.clone()).to("cpu", copy=True) for batch in batches]
        return torch.cat(logits).double()

    def _create_sampler(self, net: nn.Module) -> Sampler:
        return Sampler(net, self._noise, self._dtype, self._generator, self._batch_size)

    def _measure_throughput(
        self, net: nn.Module, sample_count: int = _TIMING_SAMPLE_COUNT
    ) -> float:
        """Return the median draws per second, through the same code as the predictors."""
        sampler = self._create_sampler(net)
        batch_count = math.ceil(_TIMING_SAMPLE_SECONDS / self._time_batches(sampler, 1))
        seconds = [self._time_batches(sampler, batch_count) for _ in range(sample_count)]
        return batch_count * self._batch_size / statistics.median(seconds)

    def _time_batches(self, sampler: Sampler, batch_count: int) -> float:
        counts = np.array([batch_count * self._batch_size])
        start = time.perf_counter()
        read_totals(sampler.sample_totals(self._features[:1], counts))
        return time.perf_counter() - start


def _list_half_dtypes(device: torch.device) -> list[torch.dtype]:
    """Return the half-precision types that `device` accelerates, the most precise first."""
    if device.type == "cpu":
        has_bfloat16 = (
            torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
        return [torch.bfloat16] if has_bfloat16 else []
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return [torch.float16]
    return [torch.float16, torch.bfloat16]


def _convert_net(net: nn.Module, candidate: Candidate, batch_shape: torch.Size) -> OptimizedNet:
    net = copy.deepcopy(net)
    if candidate.folded_batch_norm:
        net = _fold_batch_norm(net)
    net.to(candidate.dtype)
    for parameter in net.parameters():
        if candidate.channels_last and parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return OptimizedNet(net, candidate, batch_shape)


def _has_batch_norm(net: nn.Module) -> bool:
    return any(isinstance(layer, _BatchNorm) and layer is not net for layer in net.modules())


def _fold_batch_norm(net: nn.Module) -> nn.Module:
    """Merge batch norm into the preceding layers, in each submodule that torch.fx can trace."""
    if not _has_batch_norm(net):
        return net
    # This import uses TorchScript, which torch has deprecated.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from torch.fx.experimental.optimization import fuse
    try:
        return fuse(net).eval()
    except Exception:  # Tracing runs the user's code on proxies, which may raise any type.
        for name, child in net.named_children():
            setattr(net, name, _fold_batch_norm(child))
        return net


def _compute_vote_agreement(logits: torch.Tensor, expected: torch.Tensor) -> float:
    return float((logits.argmax(dim=1) == expected.argmax(dim=1)).double().mean())


def _compute_logit_error(logits: torch.Tensor, expected: torch.Tensor) -> float:
    # A masked class has a logit of -inf in both nets.
    error = torch.where(logits == expected, 0, logits - expected).norm()
    finite = expected.nan_to_num(neginf=0)
    return float(error / (finite - finite.mean(dim=1, keepdim=True)).norm()) if error else 0.0


def _validate_agreement(vote_agreement: float, logit_error: float) -> None:
    if not (vote_agreement >= _MIN_VOTE_AGREEMENT and logit_error <= _MAX_LOGIT_ERROR):
        raise ValueError(
            f"vote agreement is {vote_agreement:.2%} (minimum {_MIN_VOTE_AGREEMENT:.0%}) and "
            f"relative logit error is {logit_error:.2%} (maximum {_MAX_LOGIT_ERROR:.0%})"
        )
