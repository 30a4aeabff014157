"""The net that `optimize_for_inference` builds: fixed dtype, memory layout and batch shape."""

import threading
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from .dtypes import promote_to_float32
from .logits import compute_logits

type _BatchFunction = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Candidate:
    """One combination of inference optimizations."""

    dtype: torch.dtype
    folded_batch_norm: bool = False
    channels_last: bool = False
    compiled: bool = False
    cuda_graph: bool = False

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    @property
    def has_fixed_shape(self) -> bool:
        """Whether batches are padded. In half precision, rounding depends visibly on the shape."""
        return self.compiled or self.cuda_graph or self.dtype.itemsize < 4

    def __str__(self) -> str:
        options = (name for name, value in vars(self).items() if value is True)
        return " + ".join([str(self.dtype).removeprefix("torch."), *options])


class OptimizedNet(nn.Module):
    """Runs `module` as `candidate` specifies, always in evaluation mode and without autocast.

    `module` must already have the candidate's dtype and layout. Compilation and graph capture
    occur in the first call, and again after pickling or a change of device.
    """

    def __init__(self, module: nn.Module, candidate: Candidate, batch_shape: torch.Size) -> None:
        super().__init__()
        self.training = False
        self.module = module
        self.candidate = candidate
        self.batch_shape = batch_shape
        self._function: _BatchFunction | None = None
        self._executor: _FixedShapeExecutor | None = None

    def copy_with(self, **changes: Any) -> Self:
        """Return a net with a changed candidate, which shares the weights and compiled code."""
        net = type(self)(self.module, replace(self.candidate, **changes), self.batch_shape)
        if net.candidate.compiled == self.candidate.compiled:
            net._function = self._function
        return net

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[1:] != self.batch_shape[1:]:
            raise ValueError(
                f"net is optimized for inputs of shape {tuple(self.batch_shape[1:])}, got "
                f"{tuple(inputs.shape[1:])}; call optimize_for_inference with images of that size"
            )
        candidate = self.candidate
        output_dtype = promote_to_float32(candidate.dtype)
        needs_gradient = torch.is_grad_enabled() and inputs.requires_grad
        with torch.autocast(inputs.device.type, enabled=False):
            if needs_gradient or not candidate.has_fixed_shape:
                inputs = inputs.to(candidate.dtype).contiguous(
                    memory_format=candidate.memory_format
                )
                return compute_logits(self.module, inputs).to(output_dtype)
            # torch.compile would recompile for each gradient mode of the caller.
            with torch.inference_mode(False), torch.no_grad():
                executor = self._get_executor(inputs.device)
                chunks = inputs.split(self.batch_shape[0])
                return torch.cat([executor.run(chunk, output_dtype) for chunk in chunks])

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, which folding and compilation have made permanent."""
        return self

    def extra_repr(self) -> str:
        return f"{self.candidate}, batch_shape={tuple(self.batch_shape)}"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_function": None, "_executor": None}

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        # A CUDA graph holds the addresses of the weights, so it is invalid after they move.
        weights = [tensor.detach() for tensor in (*self.parameters(), *self.buffers())]
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        pairs = zip(weights, (*self.parameters(), *self.buffers()), strict=True)
        if any(before.data_ptr() != after.data_ptr() for before, after in pairs):
            self._executor = None
        return self

    def _get_executor(self, device: torch.device) -> "_FixedShapeExecutor":
        if self._executor is None or self._executor.inputs.device != device:
            candidate = self.candidate
            self._function = self._function or _build_function(self.module, candidate.compiled)
            inputs = torch.empty(
                self.batch_shape,
                dtype=candidate.dtype,
                device=device,
                memory_format=candidate.memory_format,
            )
            uses_graph = candidate.cuda_graph and device.type == "cuda"
            self._executor = _FixedShapeExecutor(self._function, inputs.zero_(), uses_graph)
        return self._executor


class _FixedShapeExecutor:
    """Runs a function on one static input buffer, whose unused rows are zero."""

    def __init__(self, function: _BatchFunction, inputs: torch.Tensor, uses_graph: bool) -> None:
        self.inputs = inputs
        self._lock = threading.Lock()
        with _enable_cudnn_autotuning():
            function(inputs)
            self._function = _capture_cuda_graph(function, inputs) if uses_graph else function

    def run(self, chunk: torch.Tensor, output_dtype: torch.dtype) -> torch.Tensor:
        row_count = len(chunk)
        with self._lock:
            self.inputs[:row_count].copy_(chunk)
            self.inputs[row_count:].zero_()
            return self._function(self.inputs)[:row_count].to(output_dtype, copy=True)


def _build_function(module: nn.Module, is_compiled: bool) -> _BatchFunction:
    def run_module(inputs: torch.Tensor) -> torch.Tensor:
        return compute_logits(module, inputs)

    if not is_compiled:
        return run_module
    # Dynamo's recompilation limit is per code object, so each net gets a separate one.
    code = run_module.__code__.replace()
    function = types.FunctionType(code, globals(), closure=run_module.__closure__)
    return torch.compile(function, dynamic=False)


def _capture_cuda_graph(function: _BatchFunction, inputs: torch.Tensor) -> _BatchFunction:
    """Return a function that replays `function` on the buffer `inputs`."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(inputs.device):
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        # The outer stream context restores the caller's stream even if capture fails.
        with torch.cuda.stream(stream):
            function(inputs)  # Allocates this stream's library workspaces.
            # A failed capture corrupts torch's CUDA generator, so detect its usual cause first.
            with _forbid_synchronization():
                function(inputs)
            # In the default mode, a DataLoader's pin-memory thread would invalidate the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                logits = function(inputs)
        torch.cuda.synchronize()

    def replay_graph(_: torch.Tensor) -> torch.Tensor:
        graph.replay()
        return logits

    return replay_graph


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)


@contextmanager
def _enable_cudnn_autotuning() -> Iterator[None]:
    """Let cuDNN time its convolution kernels. It caches the selection for each shape."""
    previous_value = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous_value
