"""Waits for the queued work of initialized frameworks, and lists their accelerators.

This module never imports or initializes a framework: that takes seconds and raises the power of
an idle GPU.
"""

import sys
from contextlib import suppress
from enum import StrEnum
from functools import cache
from typing import Any

from . import cuda_driver


class Accelerator(StrEnum):
    """The known kinds of accelerator. Any other kind is a plain string that describes it."""

    NVIDIA_GPU = "an NVIDIA GPU"
    AMD_GPU = "an AMD GPU"
    INTEL_GPU = "an Intel GPU"
    APPLE_GPU = "an Apple GPU"
    TPU = "a TPU"


_JAX_PLATFORMS = {
    "cuda": Accelerator.NVIDIA_GPU,
    "rocm": Accelerator.AMD_GPU,
    "metal": Accelerator.APPLE_GPU,
    "tpu": Accelerator.TPU,
}


def synchronize(result: object = None) -> bool:
    """Wait until all queued work has finished.

    Args:
        result: The return value of the measured call, which may be an unfinished JAX array.

    Returns:
        True if any framework has an asynchronous queue.
    """
    has_queue = False
    modules = sys.modules
    if "torch" in modules:
        has_queue |= _synchronize_torch()
    if "jax" in modules:
        has_queue |= _synchronize_jax(result)
    if "tensorflow" in modules:
        has_queue |= _synchronize_tensorflow()
    if "cupy" in modules:
        has_queue |= _synchronize_cupy()
    # The driver is last, because a framework may hold work that it has not yet submitted.
    return cuda_driver.synchronize() or has_queue


def get_active_accelerators() -> list[str]:
    """Return the kinds of accelerator that this process has opened."""
    accelerators: list[str] = [Accelerator.NVIDIA_GPU] if cuda_driver.list_opened_uuids() else []
    modules = sys.modules
    if "torch" in modules:
        accelerators += _get_torch_backends().keys()
    if "jax" in modules:
        platforms = [name.lower() for name in _get_jax_backends() if name != "cpu"]
        accelerators += [_JAX_PLATFORMS.get(name, f"JAX's {name} device") for name in platforms]
    if "tensorflow" in modules:
        accelerators += _get_tensorflow_accelerators()
    if "cupy" in modules and _is_cupy_on_rocm():
        accelerators.append(Accelerator.AMD_GPU)
    return accelerators


def list_used_torch_devices() -> list[int]:
    """Return the indices of the CUDA or ROCm devices on which torch has reserved memory."""
    backends = _get_torch_backends() if "torch" in sys.modules else {}
    cuda = backends.get(Accelerator.NVIDIA_GPU) or backends.get(Accelerator.AMD_GPU)
    return list(filter(cuda.memory_reserved, range(cuda.device_count()))) if cuda else []


def _get_torch_backends() -> dict[Accelerator, Any]:
    """Return torch's initialized device modules."""
    # Bypass torch's __getattr__, which may import submodules.
    torch = getattr(sys.modules["torch"], "__dict__", {})
    backends = {}
    if (cuda := torch.get("cuda")) and cuda.is_initialized():
        is_rocm = getattr(torch.get("version"), "hip", None)
        backends[Accelerator.AMD_GPU if is_rocm else Accelerator.NVIDIA_GPU] = cuda
    if (xpu := torch.get("xpu")) and xpu.is_initialized():
        backends[Accelerator.INTEL_GPU] = xpu
    if (mps := torch.get("mps")) and mps.is_available() and mps.current_allocated_memory():
        backends[Accelerator.APPLE_GPU] = mps
    return backends


def _synchronize_torch() -> bool:
    backends = _get_torch_backends()
    for accelerator, backend in backends.items():
        if accelerator is Accelerator.APPLE_GPU:
            backend.synchronize()
            continue
        device_count = backend.device_count()
        for device in range(device_count):
            # Synchronizing an unused device would initialize it and raise its power.
            if device_count == 1 or backend.memory_reserved(device):
                backend.synchronize(device)
    return bool(backends)


def _get_jax_backends() -> dict[str, Any]:
    """Return the initialized backends by platform. JAX's public API would initialize them."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})


def _synchronize_jax(result: object) -> bool:
    jax, backends = sys.modules["jax"], _get_jax_backends()
    is_jax_result = hasattr(type(result), "block_until_ready")
    if is_jax_result:
        jax.block_until_ready(result)
    for platform, backend in backends.items():
        jax.block_until_ready(jax.live_arrays(platform))
        if platform == "cpu":
            # A discarded result is not a live array, but a new computation is queued after it.
            negate = _compile_jax_negation()
            jax.block_until_ready(
                [negate(jax.device_put(0, device)) for device in backend.local_devices()]
            )
    return is_jax_result or bool(backends)


@cache
def _compile_jax_negation() -> Any:
    return sys.modules["jax"].jit(lambda number: -number)


def _get_tensorflow_context() -> Any:
    """Return the eager context, or None if it is uninitialized. The public API initializes it."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return context if getattr(context, "_initialized", False) else None


def _get_tensorflow_accelerators() -> list[str]:
    context = _get_tensorflow_context()
    types = {device.device_type for device in context.list_logical_devices()} if context else set()
    accelerators = [f"TensorFlow's {name} device" for name in sorted(types - {"CPU", "GPU"})]
    if "GPU" in types:
        accelerators.append(_identify_tensorflow_gpu())
    return accelerators


def _identify_tensorflow_gpu() -> str:
    build_info = sys.modules["tensorflow"].test
    if build_info.is_built_with_cuda():
        return Accelerator.NVIDIA_GPU
    if build_info.is_built_with_rocm():
        return Accelerator.AMD_GPU
    return Accelerator.APPLE_GPU if sys.platform == "darwin" else "TensorFlow's GPU device"


def _synchronize_tensorflow() -> bool:
    context = _get_tensorflow_context()
    # In graph mode, Session.run is synchronous.
    if context is None or not context.executing_eagerly():
        return False
    if context.is_async() or _get_tensorflow_accelerators():
        sys.modules["tensorflow"].test.experimental.sync_devices()
        return True
    return False


def _get_cupy_runtime() -> Any:
    return getattr(getattr(sys.modules["cupy"], "cuda", None), "runtime", None)


def _is_cupy_on_rocm() -> bool:
    return bool(getattr(_get_cupy_runtime(), "is_hip", False))


def _synchronize_cupy() -> bool:
    # CuPy cannot list its opened GPUs without opening one, so prefer the CUDA driver.
    runtime = _get_cupy_runtime()
    if runtime and (_is_cupy_on_rocm() or not cuda_driver.is_installed()):
        with suppress(RuntimeError):  # There is no GPU.
            runtime.deviceSynchronize()
            return True
    return False
