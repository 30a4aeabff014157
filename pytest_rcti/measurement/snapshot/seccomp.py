"""A seccomp filter that ends a snapshot at any system call that could act outside it.

Landlock only returns an error, which a target could catch and then look cheap. It also leaves out
UDP, Unix sockets, file locks and file metadata. The filter covers C code too, and unlike a Python
audit hook it does not slow the measured code.
"""

import ctypes
import errno
import posix
import struct
from collections.abc import Collection, Iterable

from . import syscalls
from .linux import call_libc

_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
# Classic BPF opcodes, and the offsets in `struct seccomp_data`.
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _TRAP, _RETURN_ERRNO = 0x7FFF0000, 0x00030000, 0x00050000
_SKIP = _RETURN_ERRNO  # Error number 0 reports success without making the call.

_WRITE_FLAGS = posix.O_WRONLY | posix.O_RDWR | posix.O_CREAT | posix.O_TRUNC
_CLONE_VFORK = 0x4000
# F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK and F_DUPFD_CLOEXEC.
_FCNTL_COMMANDS = (0, 1, 2, 3, 4, 5, 1030)
_FCNTL_LOCK_COMMANDS = (6, 7)  # F_SETLK and F_SETLKW
# TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
_IOCTL_REQUESTS = (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)

type _Instruction = tuple[int, int, int, int]  # opcode, jump if true, jump if false, operand
type _Program = list[_Instruction]


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def install_filter(unwritable_descriptors: Collection[int]) -> None:
    """Raise SIGSYS at each forbidden system call, and at a write to `unwritable_descriptors`."""
    program = _build_program(syscalls.ARCHITECTURES[posix.uname().machine], unwritable_descriptors)
    code = b"".join(struct.pack("HBBI", *instruction) for instruction in program)
    header = _FilterProgram(len(program), code)
    call_libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(header), 0, 0)


def _build_program(
    architecture: syscalls.Architecture, unwritable_descriptors: Collection[int]
) -> _Program:
    numbers = syscalls.parse_numbers(syscalls.RESTRICTED, architecture)
    unrestricted = syscalls.parse_numbers(syscalls.UNRESTRICTED, architecture)
    program = [_load(_ARCHITECTURE_OFFSET), *_trap_unless_equal(architecture.audit_code)]
    program += [_load(_NUMBER_OFFSET), *_return_if_among(unrestricted.values(), _ALLOW)]
    checks = {
        "open": _trap_if_flag_set(1, _WRITE_FLAGS),
        "openat": _trap_if_flag_set(2, _WRITE_FLAGS),
        # A reader, such as SQLite's, may go on without its lock, since it can write nothing.
        "fcntl": [
            _load_argument(1),
            *_return_if_among(_FCNTL_LOCK_COMMANDS, _SKIP),
            *_require_argument(1, _FCNTL_COMMANDS),
        ],
        # The filter cannot tell one of its own threads from another process.
        "sched_setaffinity": [_load_argument(0), *_return_if_among([0], _ALLOW), _return(_SKIP)],
        "ioctl": _require_argument(1, _IOCTL_REQUESTS),
        "kill": _require_argument(0, [0]),  # only its own process group
        "prlimit64": _require_argument(0, [0]),
        "clone": _trap_if_flag_set(0, _CLONE_VFORK),  # how a subprocess starts
        # A filter cannot read this call's flags. On ENOSYS, libc falls back to clone.
        "clone3": [_return(_RETURN_ERRNO | errno.ENOSYS)],
    }
    for name in checks.keys() & numbers.keys():
        body = [*checks[name], _return(_ALLOW)]
        program += [(_JUMP_IF_EQUAL, 0, len(body), numbers[name]), *body]
    # The remaining calls write to a descriptor. sendto must also have no destination address.
    write_check = [
        *_trap_unless_equal(numbers["sendto"]),
        _load_argument(5),
        *_trap_unless_equal(0),
    ]
    for name in ("write", "writev", "pwrite64"):
        write_check.insert(0, (_JUMP_IF_EQUAL, len(write_check), 0, numbers[name]))
    descriptor_check = [_load_argument(0), *_return_if_among(unwritable_descriptors, _TRAP)]
    return [*program, *write_check, *descriptor_check, _return(_ALLOW)]


def _load(offset: int) -> _Instruction:
    return _LOAD, 0, 0, offset


def _load_argument(index: int) -> _Instruction:
    """Load its low 32 bits, which hold all of an `int`."""
    return _load(_ARGUMENTS_OFFSET + 8 * index)


def _return(action: int) -> _Instruction:
    return _RETURN, 0, 0, action


def _trap_unless_equal(value: int) -> _Program:
    return [(_JUMP_IF_EQUAL, 1, 0, value), _return(_TRAP)]


def _return_if_among(values: Iterable[int], action: int) -> _Program:
    return [step for value in values for step in ((_JUMP_IF_EQUAL, 0, 1, value), _return(action))]


def _trap_if_flag_set(index: int, flags: int) -> _Program:
    return [_load_argument(index), (_JUMP_IF_ANY_BIT, 0, 1, flags), _return(_TRAP)]


def _require_argument(index: int, values: Iterable[int]) -> _Program:
    return [_load_argument(index), *_return_if_among(values, _ALLOW), _return(_TRAP)]
