"""The numbers of the Linux system calls that a snapshot may make.

Each entry is `name=x86_64,aarch64`. A number is missing where the architecture lacks the call.
"""

from typing import NamedTuple


class Architecture(NamedTuple):
    audit_code: int  # AUDIT_ARCH_* in linux/audit.h
    column: int


ARCHITECTURES = {"x86_64": Architecture(0xC000003E, 0), "aarch64": Architecture(0xC00000B7, 1)}

_FILE_READING = """
    read=0,63 readv=19,65 pread64=17,67 preadv=295,69 preadv2=327,286 lseek=8,62 stat=4,
    lstat=6, fstat=5,80 newfstatat=262,79 statx=332,291 statfs=137,43 fstatfs=138,44 access=21,
    faccessat=269,48 faccessat2=439,439 readlink=89, readlinkat=267,78 getdents64=217,61
    getcwd=79,17 chdir=80,49 fchdir=81,50 fadvise64=221,223
"""
_PRIVATE_DESCRIPTORS = """
    close=3,57 dup=32,23 dup2=33, dup3=292,24 pipe=22, pipe2=293,59 eventfd2=290,19
    socketpair=53,199 recvfrom=45,207 getsockname=51,204 getpeername=52,205 getsockopt=55,209
    memfd_create=319,279 ftruncate=77,46 poll=7, ppoll=271,73 select=23, pselect6=270,72
    epoll_create1=291,20 epoll_ctl=233,21 epoll_wait=232, epoll_pwait=281,22
    epoll_pwait2=441,441
"""
_MEMORY = """
    brk=12,214 mmap=9,222 munmap=11,215 mremap=25,216 mprotect=10,226 madvise=28,233
    mincore=27,232 mlock=149,228 munlock=150,229 mbind=237,235 get_mempolicy=239,236
    set_mempolicy=238,237 membarrier=324,283
"""
_THREADS_AND_SIGNAL_HANDLERS = """
    futex=202,98 set_robust_list=273,99 set_tid_address=218,96 rseq=334,293 sched_yield=24,124
    sched_getaffinity=204,123 sched_getparam=143,121
    sched_getscheduler=145,120 sched_get_priority_min=147,126 sched_get_priority_max=146,125
    rt_sigaction=13,134 rt_sigprocmask=14,135 rt_sigreturn=15,139 sigaltstack=131,132
    restart_syscall=219,128 prctl=157,167 arch_prctl=158, wait4=61,260 waitid=247,95
    pidfd_open=434,434 exit=60,93 exit_group=231,94
"""
_CLOCKS_AND_INFORMATION = """
    nanosleep=35,101 clock_nanosleep=230,115 clock_gettime=228,113 clock_getres=229,114
    gettimeofday=96,169 time=201, times=100,153 getitimer=36,102 setitimer=38,103 alarm=37,
    getrusage=98,165 getrlimit=97,163 getpriority=140,141 sysinfo=99,179 uname=63,160
    getpid=39,172 getppid=110,173 gettid=186,178 getuid=102,174 geteuid=107,175 getgid=104,176
    getegid=108,177 getgroups=115,158 getcpu=309,168 getrandom=318,278
"""
UNRESTRICTED = (
    _FILE_READING
    + _PRIVATE_DESCRIPTORS
    + _MEMORY
    + _THREADS_AND_SIGNAL_HANDLERS
    + _CLOCKS_AND_INFORMATION
)
# The filter also checks the arguments of these.
RESTRICTED = """
    open=2, openat=257,56 write=1,64 writev=20,66 pwrite64=18,68 sendto=44,206 fcntl=72,25
    ioctl=16,29 clone=56,220 clone3=435,435 kill=62,129 prlimit64=302,261
    sched_setaffinity=203,122
"""


def parse_numbers(table: str, architecture: Architecture) -> dict[str, int]:
    """Return the number of each system call in `table` that `architecture` has."""
    entries = (entry.split("=") for entry in table.split())
    numbers = {name: columns.split(",")[architecture.column] for name, columns in entries}
    return {name: int(number) for name, number in numbers.items() if number}
