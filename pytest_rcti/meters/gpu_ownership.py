"""Determines which GPUs this process and its descendants have opened."""

import os
import sys
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from . import cuda_driver
from .cpu_clock import list_descendant_processes, may_have_children
from .nvml_driver import GpuDevice
from .synchronization import Accelerator, get_active_accelerators

if TYPE_CHECKING:
    import psutil

# Substrings of their command lines. The second also matches joblib's resource tracker.
_MULTIPROCESSING_SERVICES = ("multiprocessing.forkserver import", ".resource_tracker import")
_HOST_PID_NAMESPACE_INODE = 0xEFFFFFFC  # Linux's PROC_PID_INIT_INO


class Owner(IntEnum):
    """Who has opened a GPU, in increasing order of the evidence that it is this process tree."""

    FOREIGN_OR_NONE = 0
    UNLISTED = 1  # NVML lists no process, which a container or WSL can cause.
    UNKNOWN = 2
    PROCESS_TREE = 3


class GpuOwnership(NamedTuple):
    """The owner of a GPU, and whether unrelated processes share it."""

    owner: Owner
    is_shared: bool


class GpuProcessResolver:
    """Matches GPUs to this process tree, even in a container where NVML lists host process ids."""

    def __init__(self, gpus: list[GpuDevice]) -> None:
        self._gpus = gpus
        self._foreign_pids: set[int] = set()

    def may_use_gpu(self) -> bool:
        """Return False if neither this process nor a child can be using a GPU. It is fast."""
        return bool(
            not cuda_driver.is_installed() or cuda_driver.list_opened_uuids() or may_have_children()
        )

    def resolve_ownership(self, visible_gpus: list[GpuDevice]) -> dict[GpuDevice, GpuOwnership]:
        """Return the ownership of every GPU, given the GPUs that CUDA may open."""
        pids_by_gpu = {gpu: gpu.list_pids() for gpu in self._gpus}
        listed_pids = {pid for pids in pids_by_gpu.values() for pid in pids or ()}
        processes = list_descendant_processes()
        tree_pids = {os.getpid(), *(process.pid for process in processes)}
        has_workers = not all(map(_is_multiprocessing_service, processes))
        opened_uuids = cuda_driver.list_opened_uuids()
        opened_gpus = [gpu for gpu in self._gpus if gpu.uuid in opened_uuids]
        are_opened_known = cuda_driver.is_installed() and len(opened_gpus) == len(set(opened_uuids))
        if are_opened_known and not has_workers and not opened_gpus:
            self._foreign_pids = listed_pids
        are_pids_comparable = bool(tree_pids & listed_pids) or (
            are_opened_known and _is_in_host_pid_namespace()
        )
        uses_unidentified_gpu = (
            not are_opened_known and Accelerator.NVIDIA_GPU in get_active_accelerators()
        )

        def find_owner(gpu: GpuDevice, pids: list[int] | None) -> Owner:
            if gpu in opened_gpus or tree_pids.intersection(pids or ()):
                return Owner.PROCESS_TREE
            if gpu not in visible_gpus or (are_opened_known and not has_workers):
                return Owner.FOREIGN_OR_NONE
            if pids is None:
                return Owner.UNKNOWN
            if are_pids_comparable or (pids and self._foreign_pids.issuperset(pids)):
                return Owner.FOREIGN_OR_NONE
            return Owner.UNKNOWN if pids or uses_unidentified_gpu else Owner.UNLISTED

        return {
            gpu: GpuOwnership(find_owner(gpu, pids), _is_shared(pids or [], tree_pids))
            for gpu, pids in pids_by_gpu.items()
        }


def _is_multiprocessing_service(process: "psutil.Process") -> bool:
    """Return True for a fork server or resource tracker, which is long-lived and uses no GPU."""
    import psutil

    with suppress(psutil.Error):
        command = " ".join(process.cmdline())
        # A fork server's workers have its command line, but a different parent.
        is_direct_child = process.ppid() == os.getpid()
        return is_direct_child and any(service in command for service in _MULTIPROCESSING_SERVICES)
    return False


def _is_shared(pids: list[int], tree_pids: set[int]) -> bool:
    return len(pids) > max(1, sum(pid in tree_pids for pid in pids))


def _is_in_host_pid_namespace() -> bool:
    with suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE_INODE
    return sys.platform == "win32"
