"""Isolating a forked process, so that it changes nothing outside itself."""

import ctypes
import fcntl
import mmap
import posix
import resource
import signal
import stat
import sys
from collections.abc import Collection
from contextlib import suppress

from . import seccomp
from .linux import MemoryMapping, call_libc, list_memory_mappings

_PR_SET_NO_NEW_PRIVS = 38
_MAP_FIXED = 0x10
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
# Every right of Landlock's first version but reading files and directories.
_LANDLOCK_DENIED_RIGHTS = 0b1_1111_1111_0011
# A limit of 1 also disables the core dumps that are piped to a program, which 0 does not.
_NO_CORE_DUMP = 1

_fcntl = fcntl.fcntl


class Sandbox:
    """Creating one isolates the calling process and its later forks, irreversibly."""

    def __init__(self, kept_descriptors: Collection[int]) -> None:
        sys.dont_write_bytecode = True
        signal.set_wakeup_fd(-1)
        _prefer_for_oom_kill()
        with suppress(ValueError):  # The hard limit is 0.
            resource.setrlimit(resource.RLIMIT_CORE, (_NO_CORE_DUMP, _NO_CORE_DUMP))
        inherited = [number for number in _list_descriptors() if number not in kept_descriptors]
        # Writing to memory costs about what writing to a file does, and /dev/null costs nothing.
        self._output = call_libc("memfd_create", b"rcti-output", 0)
        _fcntl(self._output, fcntl.F_SETFL, posix.O_APPEND)
        self._unusable = posix.open("/dev/null", posix.O_PATH)
        self._creation_time = posix.fstat(self._output).st_ctime_ns
        self._reopened: dict[int, posix.stat_result] = {}
        unwritable = self._replace_descriptors(inherited)
        _detach_shared_memory()
        call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _enforce_landlock()
        seccomp.install_filter(unwritable)

    def discard_output(self) -> None:
        posix.ftruncate(self._output, 0)

    def is_modified(self, status: posix.stat_result) -> bool:
        """Return whether a file or directory has changed since the sandbox was created."""
        return status.st_ctime_ns > self._creation_time

    def disable_modified_files(self) -> None:
        """Make reading an inherited file fail if another process has since written to it."""
        for descriptor, original in self._reopened.items():
            with suppress(OSError):  # The target has closed it.
                current = posix.fstat(descriptor)
                if (
                    _identify(current) == _identify(original)
                    and current.st_mtime_ns != original.st_mtime_ns
                ):
                    posix.dup2(self._unusable, descriptor)

    def _replace_descriptors(self, descriptors: Collection[int]) -> list[int]:
        """Detach each descriptor from the test's process. Return those that are not writable."""
        console_files = _identify_console_files()
        unwritable = []
        for descriptor in descriptors:
            status = posix.fstat(descriptor)
            is_write_only = _fcntl(descriptor, fcntl.F_GETFL) & posix.O_ACCMODE == posix.O_WRONLY
            is_log = is_write_only and stat.S_ISREG(status.st_mode)
            if is_log or _identify(status) in console_files:
                posix.dup2(self._output, descriptor)
                continue
            unwritable.append(descriptor)
            if not self._reopen_read_only(descriptor, status):
                posix.dup2(self._unusable, descriptor)
        return unwritable

    def _reopen_read_only(self, descriptor: int, status: posix.stat_result) -> bool:
        """Give a file its own offset, which a fork would otherwise share with its parent."""
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            with suppress(OSError):
                offset = posix.lseek(descriptor, 0, 1)
                reopened = posix.open(f"/proc/self/fd/{descriptor}", posix.O_RDONLY)
                posix.dup2(reopened, descriptor)
                posix.close(reopened)
                posix.lseek(descriptor, offset, 0)
                self._reopened[descriptor] = status
                return True
        return False


def _list_descriptors() -> list[int]:
    descriptors = []
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        with suppress(OSError):  # The listing's own descriptor.
            posix.fstat(descriptor)
            descriptors.append(descriptor)
    return descriptors


def _identify(status: posix.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _identify_console_files() -> set[tuple[int, int]]:
    """Return the files behind standard output and error, which pytest may be capturing."""
    descriptors = [1, 2]
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # It is closed, or is in memory.
            descriptors.append(stream.fileno())
    files = {_identify(posix.stat("/dev/null"))}
    for descriptor in descriptors:
        with suppress(OSError, TypeError):
            files.add(_identify(posix.fstat(descriptor)))
    return files


def _prefer_for_oom_kill() -> None:
    with suppress(OSError):
        descriptor = posix.open("/proc/self/oom_score_adj", posix.O_WRONLY)
        posix.write(descriptor, b"1000")
        posix.close(descriptor)


def _detach_shared_memory() -> None:
    """Keep writes to memory maps, shared tensors and locks from reaching other processes."""
    for mapping in list_memory_mappings():
        start, end, permissions, _, path = mapping
        if permissions[0] != "r" or permissions[3] != "s":
            continue
        if path.startswith("/dev/shm/sem."):  # tqdm takes such a lock for every progress bar.
            content = ctypes.string_at(start, end - start)
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            call_libc("mmap", start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
            ctypes.memmove(start, content, len(content))
        elif not _remap_file(mapping) and permissions[1] == "w":
            call_libc("mprotect", start, end - start, mmap.PROT_READ)


def _remap_file(mapping: MemoryMapping) -> bool:
    """Map a file again, read-only. An inherited mapping would keep the test's flock held."""
    start, end, permissions, offset, path = mapping
    with suppress(OSError):  # It is anonymous, or has been deleted.
        if "x" not in permissions and stat.S_ISREG(posix.stat(path).st_mode):
            descriptor, flags = posix.open(path, posix.O_RDONLY), mmap.MAP_SHARED | _MAP_FIXED
            call_libc("mmap", start, end - start, mmap.PROT_READ, flags, descriptor, offset)
            posix.close(descriptor)
            return True
    return False


def _enforce_landlock() -> None:
    rights = ctypes.c_uint64(_LANDLOCK_DENIED_RIGHTS)
    size = ctypes.sizeof(rights)
    ruleset = call_libc("syscall", _LANDLOCK_CREATE_RULESET, ctypes.byref(rights), size, 0)
    call_libc("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    posix.close(ruleset)


def is_landlock_available() -> bool:
    with suppress(OSError):
        return call_libc("syscall", _LANDLOCK_CREATE_RULESET, None, 0, 1) > 0  # Get the version.
    return False
