"""Synchronization with frameworks, and rejection of accelerators that the meter does not read."""

import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pytest_rcti.meters import cuda_driver, synchronization
from pytest_rcti.meters.base import CustomMeterAdapter
from pytest_rcti.meters.factory import create_meter

FRAMEWORKS = ("torch", "jax", "tensorflow", "cupy")


@pytest.fixture(autouse=True)
def install_module(monkeypatch):
    for name in FRAMEWORKS:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(cuda_driver, "_load_library", lambda: None)
    return lambda name, **attributes: monkeypatch.setitem(
        sys.modules, name, SimpleNamespace(**attributes)
    )


def get_usage_error(meter=None):
    return (meter or create_meter("cpu-time")).begin_observation()().error_message


def create_torch_backend():
    return Mock(device_count=lambda: 2, memory_reserved=lambda device: device)


def install_fake_tensorflow(install_module, sync_devices, is_initialized=True):
    context = Mock(_initialized=is_initialized, is_async=bool)
    context.list_logical_devices.return_value = [Mock(device_type="CPU"), Mock(device_type="GPU")]
    install_module("tensorflow.python.eager.context", _context=context)
    build_info = Mock(experimental=SimpleNamespace(sync_devices=sync_devices))
    install_module("tensorflow", test=build_info, executing_eagerly=context.executing_eagerly)


def test_synchronize_imports_no_framework():
    assert (synchronization.synchronize([1]), get_usage_error()) == (False, None)
    assert not sys.modules.keys() & FRAMEWORKS


def test_torch_synchronizes_only_used_devices(install_module):
    cuda = create_torch_backend()
    install_module("torch", cuda=cuda)
    assert synchronization.synchronize()
    cuda.synchronize.assert_called_once_with(1)


def test_cuda_driver_synchronizes_open_gpus_without_opening_others(nvml):
    assert not synchronization.synchronize()
    nvml.gpus[1].open()
    assert synchronization.synchronize()
    assert (nvml.cuda.synchronized_devices, nvml.cuda.context_stack, nvml.cuda.retain_count) == (
        [1],
        [],
        0,
    )
    assert [gpu.is_open for gpu in nvml.gpus] == [False, True, False]
    assert "uses an NVIDIA GPU, which the cpu-time meter does not read" in get_usage_error()


@pytest.mark.parametrize(
    ("backend", "hip", "vendor"),
    [
        ("cuda", None, "NVIDIA"),
        ("cuda", "6", "AMD"),
        ("xpu", None, "Intel"),
        ("mps", None, "Apple"),
    ],
)
def test_unsupported_accelerator_invalidates_measurement(install_module, backend, hip, vendor):
    install_module("torch", version=SimpleNamespace(hip=hip), **{backend: create_torch_backend()})
    assert f"uses an {vendor} GPU, which the cpu-time meter does not read" in get_usage_error()
    assert get_usage_error(CustomMeterAdapter(Mock(resolution=0))) is None


@pytest.mark.parametrize("is_initialized", [False, True])
def test_tensorflow_is_synchronized_only_if_initialized(install_module, is_initialized):
    sync_devices = Mock()
    install_fake_tensorflow(install_module, sync_devices, is_initialized)
    assert (
        synchronization.synchronize()
        == sync_devices.called
        == bool(get_usage_error())
        == is_initialized
    )


def test_jax_on_tpu_is_synchronized_and_invalidates_measurement(install_module):
    block = Mock()
    install_module("jax", block_until_ready=block, live_arrays=lambda platform: [platform])
    install_module("jax._src.xla_bridge", _backends={"tpu": Mock()})
    assert synchronization.synchronize()
    block.assert_called_once_with(["tpu"])
    assert "a TPU" in get_usage_error()


@pytest.mark.parametrize("is_hip", [False, True])
def test_cupy_is_synchronized_directly_only_on_rocm(install_module, nvml, is_hip):
    runtime = Mock(is_hip=is_hip)
    install_module("cupy", cuda=SimpleNamespace(runtime=runtime))
    assert synchronization.synchronize() == runtime.deviceSynchronize.called == is_hip


SETUP_SCRIPTS = {
    "jax": """
import jax
assert not synchronize() and not jax._src.xla_bridge.backends_are_initialized()
x, product = jax.numpy.ones((900, 900)), jax.jit(lambda x: x @ x @ x)
""",
    "tensorflow": """
import tensorflow as tf
assert not synchronize()
tf.config.threading.set_inter_op_parallelism_threads(1)  # This raises after initialization.
tf.config.experimental.set_synchronous_execution(False)
x, product = tf.ones((900, 900)), lambda x: x @ x @ x
""",
}
DISCARD_RESULTS_SCRIPT = """
for _ in range(2):  # The first iteration compiles.
    start = time.process_time()
    for _ in range(6):
        product(x)
    assert synchronize()
    end = time.process_time()
time.sleep(0.3)
assert time.process_time() - end < (end - start) / 5
"""


@pytest.mark.parametrize("framework", SETUP_SCRIPTS)
def test_real_framework_finishes_discarded_results(framework):
    if not find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    header = "import time\nfrom pytest_rcti.meters.synchronization import synchronize"
    subprocess.run(
        [sys.executable, "-c", header + SETUP_SCRIPTS[framework] + DISCARD_RESULTS_SCRIPT],
        check=True,
    )
