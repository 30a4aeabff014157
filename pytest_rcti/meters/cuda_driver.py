"""Queries the CUDA driver for the GPUs that this process has opened, through any framework."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from typing import Any
from uuid import UUID

_LIBRARY_NAME = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"

# This runs in a subprocess, because a process that has initialized CUDA cannot fork workers.
_PRINT_UUIDS_SCRIPT = f"""
import ctypes, uuid
cuda = ctypes.CDLL({_LIBRARY_NAME!r})
count, device, buffer = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
for ordinal in range(count.value):
    assert not cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    assert not cuda.cuDeviceGetUuid(buffer, device)
    print("GPU-" + str(uuid.UUID(bytes=buffer.raw)))
"""


def is_installed() -> bool:
    """Return True if the CUDA driver library can be loaded."""
    return _load_library() is not None


def list_visible_uuids() -> list[str]:
    """Return the UUIDs of the GPUs that a new process would see, in CUDA's order."""
    command = [sys.executable, "-I", "-c", _PRINT_UUIDS_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if result.returncode else result.stdout.split()


def list_opened_uuids() -> list[str]:
    """Return the UUIDs of the GPUs that this process has opened."""
    uuids = []
    for device in _list_opened_devices():
        buffer = ctypes.create_string_buffer(16)
        # Unlike cuDeviceGetUuid_v2, this gives a MIG instance its parent's UUID, as NVML does.
        _load_library().cuDeviceGetUuid(buffer, device)
        uuids.append(f"GPU-{UUID(bytes=buffer.raw)}")
    return uuids


def synchronize() -> bool:
    """Wait for every stream of every opened GPU. Return True if any GPU is open."""
    cuda, devices = _load_library(), _list_opened_devices()
    for device in devices:
        context = ctypes.c_void_p()
        if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
            continue
        if not cuda.cuCtxPushCurrent_v2(context):
            cuda.cuCtxSynchronize()
            cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
        cuda.cuDevicePrimaryCtxRelease_v2(device)
    return bool(devices)


def _list_opened_devices() -> list[ctypes.c_int]:
    """Return the devices with an active primary context, which all CUDA runtime users share."""
    cuda = _load_library()
    if cuda is None:
        return []
    count = ctypes.c_int()
    # Driver calls return 0 on success. This call fails until a framework has initialized CUDA.
    if cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    devices = []
    for ordinal in range(count.value):
        device, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        if not cuda.cuDeviceGet(ctypes.byref(device), ordinal):
            cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active.value:
            devices.append(device)
    return devices


@cache
def _load_library() -> Any:
    try:
        return ctypes.CDLL(_LIBRARY_NAME)
    except OSError:
        return None
