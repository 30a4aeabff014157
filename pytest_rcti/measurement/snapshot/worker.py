"""The processes of a snapshot. They only call the target, and never return to the test."""

import faulthandler
import posix
import posixpath
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NoReturn

from ...meters.base import BaseMeter
from ..activity import TargetActivity, count_page_faults
from ..sampling import CallRunner, format_exception, measure_sample
from ..window import Window, measure_window
from .channel import Channel, Command
from .fork_hook import run_first_in_child
from .heap import Heap
from .linux import Forker, call_libc, open_pidfd, wait_until_readable
from .sandbox import Sandbox

_PR_SET_CHILD_SUBREAPER = 36
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")
_VIRTUAL_DIRECTORIES = ("/proc/", "/sys/", "/dev/")


class Worker:
    def __init__(
        self, channel: Channel, run_calls: CallRunner, meter: BaseMeter, activity: TargetActivity
    ) -> None:
        self._channel = channel
        self._run_calls = run_calls
        self._meter = meter
        self._fork = Forker().fork
        self._heap = Heap(activity)
        self._pytest_pidfd: int
        self._sandbox: Sandbox

    def launch(self) -> int:
        """Fork the launcher from pytest. Return its pid, which is the snapshot's process group."""
        self._pytest_pidfd = open_pidfd(posix.getpid())
        try:
            with run_first_in_child(self._isolate):
                if pid := self._fork():
                    return pid
            with self._exit_on_error():
                if not self._fork():
                    self._supervise()
            posix._exit(0)
        finally:
            posix.close(self._pytest_pidfd)

    def _isolate(self) -> None:
        with self._exit_on_error():
            posix.setsid()
            self._heap.retain_garbage()
            _report_crashes(self._channel)
            self._sandbox = Sandbox({*self._channel.descriptors, self._pytest_pidfd})

    def _supervise(self) -> NoReturn:
        # Workers outlive their parents, and a container's first process may never reap them.
        call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        supervisor_pid = posix.getpid()
        if not self._fork():
            self._serve(supervisor_pid)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        self._channel.close()
        wait_until_readable(self._pytest_pidfd)
        posix.kill(0, signal.SIGKILL)
        posix._exit(0)

    def _serve(self, supervisor_pid: int) -> NoReturn:
        self._heap.fix_malloc_thresholds()
        self._channel.send(supervisor_pid=supervisor_pid)
        while True:
            request = self._channel.receive()
            self._sandbox.discard_output()
            match request["command"]:
                case Command.CHECK_FILES:
                    self._check_files()
                case Command.RESTART:
                    if not self._heap.is_private:
                        self._continue_in_new_process()
                    # Through the meter, so that its pages are copied before the samples too.
                    measure_window(self._meter, partial(self._run_calls, request["call_count"]))
                    self._channel.send()
                case Command.MEASURE:
                    self._channel.send(window=self._measure(request["call_count"]))

    def _measure(self, call_count: int) -> Window:
        initial_fault_count = count_page_faults()
        window = measure_sample(self._meter, self._run_calls, call_count)
        if not self._heap.is_distorted(window, count_page_faults() - initial_fault_count):
            return window
        self._channel.send(is_copying_heap=True)
        self._heap.make_private()
        return measure_sample(self._meter, self._run_calls, call_count)

    def _continue_in_new_process(self) -> None:
        """Each process has a bias from its heap and its pages, which only new ones average out."""
        predecessor = open_pidfd(posix.getpid())
        if self._fork():
            posix._exit(0)
        wait_until_readable(predecessor)  # Its exit must not overlap a sample.
        posix.close(predecessor)
        self._heap.randomize_layout()

    def _check_files(self) -> None:
        """Reply with a path that one call reads, and that has changed since the snapshot."""
        self._sandbox.disable_modified_files()
        paths: list[str] = []

        def record_path(event: str, arguments: tuple[object, ...]) -> None:
            if event in _PROCESS_EVENTS:  # These block the signal that would report them.
                signal.raise_signal(signal.SIGSYS)
            if event in ("open", "os.listdir", "os.scandir"):
                with suppress(TypeError):  # It is a descriptor.
                    path = posix.fspath(arguments[0] or ".")  # type: ignore[call-overload]
                    path = path if isinstance(path, str) else path.decode(errors="surrogateescape")
                    paths.append(posixpath.join(posix.getcwd(), path))

        # In a process of its own, because an audit hook is permanent and would slow the samples.
        if pid := self._fork():
            if posix.waitpid(pid, 0)[1]:
                posix._exit(1)
            if self._heap.is_private:  # The fork has write-protected its pages again.
                self._channel.send(is_copying_heap=True)
                self._heap.make_private()
            self._channel.send()
            return
        sys.addaudithook(record_path)
        self._run_calls(1)
        if modified_path := next(filter(self._is_modified, paths), None):
            self._channel.send(modified_path=modified_path)
            posix._exit(1)
        posix._exit(0)

    def _is_modified(self, path: str) -> bool:
        if path.startswith(_VIRTUAL_DIRECTORIES):
            return False
        try:
            return self._sandbox.is_modified(posix.stat(path))
        except OSError:  # Deleting it would have changed its directory.
            return self._is_modified(posixpath.dirname(path))

    @contextmanager
    def _exit_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            try:
                self._channel.send(
                    exception=format_exception(error),
                    error_number=error.errno if isinstance(error, OSError) else None,
                )
            finally:
                posix._exit(1)


def _report_crashes(channel: Channel) -> None:
    """Send pytest a traceback at a forbidden system call or a crash, and then terminate."""
    output = channel.descriptors[1]
    faulthandler.unregister(signal.SIGSYS)
    signal.signal(signal.SIGSYS, signal.SIG_DFL)
    faulthandler.register(signal.SIGSYS, output, all_threads=False, chain=True)
    faulthandler.enable(output, all_threads=False)
