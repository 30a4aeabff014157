"""pytest's handle on a snapshot."""

import errno
import posix
import re
import signal
from contextlib import suppress
from typing import Any, ClassVar, NoReturn

from ...meters.base import BaseMeter
from ..activity import TargetActivity
from ..sampling import USE_IN_PROCESS, CallRunner, SamplingError
from ..window import Window
from .channel import Command, PeerCrashError, create_channels
from .linux import open_pidfd, read_anonymous_bytes, wait_until_readable
from .worker import Worker

_TIMEOUT_SECONDS = 3.0
_MIN_COPY_BYTES_PER_SECOND = 1e8
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class SnapshotSampler:
    """Samples a target in a fork of the calling process. After an error, every method raises it."""

    live_count: ClassVar[int] = 0

    def __init__(self, run_calls: CallRunner, meter: BaseMeter, activity: TargetActivity) -> None:
        """Take the snapshot."""
        self._activity = activity
        self._copy_seconds = read_anonymous_bytes() / _MIN_COPY_BYTES_PER_SECOND
        self._error_message: str | None = None
        self._process_group: int | None = None
        self._supervisor_pidfd: int | None = None
        self._is_open = True
        self._channel, worker_channel = create_channels()
        SnapshotSampler.live_count += 1
        try:
            try:
                self._process_group = Worker(worker_channel, run_calls, meter, activity).launch()
            finally:
                worker_channel.close()
            self._supervisor_pidfd = open_pidfd(self._request(None)["supervisor_pid"])
            with suppress(ChildProcessError):  # The test handles SIGCHLD itself.
                posix.waitpid(self._process_group, 0)
        except BaseException:
            self.close()
            raise

    def prepare(self) -> None:
        if path := self._request(Command.CHECK_FILES, 1).get("modified_path"):
            self._fail(
                f"reads {path}, and that path or its directory has changed since its metered call. "
                "Give each test its own files, and keep them until the pair has finished"
            )

    def warm_up(self, call_count: int) -> None:
        self._request(Command.RESTART, call_count)

    def measure(self, meter: BaseMeter, call_count: int) -> Window:
        """The snapshot reads its own copy of the meter."""
        return Window(*self._request(Command.MEASURE, call_count)["window"])

    def close(self) -> None:
        """Kill the snapshot and wait for it, so that its exit enters no later measurement."""
        if not self._is_open:
            return
        self._is_open = False
        SnapshotSampler.live_count -= 1
        if self._process_group:
            with suppress(ProcessLookupError, PermissionError):
                posix.killpg(self._process_group, signal.SIGKILL)
            self._channel.wait_until_closed(_TIMEOUT_SECONDS)
        self._channel.close()
        if self._supervisor_pidfd is not None:
            wait_until_readable(self._supervisor_pidfd, _TIMEOUT_SECONDS)
            posix.close(self._supervisor_pidfd)
        # A failed launcher is pytest's child, as are orphans if it is a container's first process.
        with suppress(ChildProcessError):
            while self._process_group:
                posix.waitpid(-self._process_group, 0)

    def _request(self, command: Command | None, call_count: int = 0) -> dict[str, Any]:
        if not self._is_open:
            raise SamplingError(self._error_message or "has a snapshot that was already released")
        expected_seconds = max(
            call_count * self._activity.call_seconds, self._activity.max_round_seconds
        )
        timeout = _TIMEOUT_SECONDS + 2 * expected_seconds
        try:
            if command:
                self._channel.send(command=command, call_count=call_count)
            reply = self._channel.receive(timeout)
            if reply.get("is_copying_heap"):
                reply = self._channel.receive(timeout + self._copy_seconds)
        except TimeoutError:
            self._fail(
                f"did not return within {timeout:.0f} s in its snapshot, where the test's other "
                "threads do not exist. Start any thread pool inside the target, or "
                f"{USE_IN_PROCESS}"
            )
        except PeerCrashError as crash:
            self._fail(_describe_crash(str(crash)))
        if reply.get("error_number") == errno.EBADF:
            self._fail(
                "uses an event loop, a connection or a modified file that was opened before its "
                f"snapshot. Open it inside the target, as asyncio.run does, or {USE_IN_PROCESS}"
            )
        if exception := reply.get("exception"):
            self._fail(
                f"raised {exception} in its snapshot. Make the target repeatable and free of "
                f"side effects, or {USE_IN_PROCESS}"
            )
        return reply

    def _fail(self, message: str) -> NoReturn:
        self._error_message = message
        self.close()
        raise SamplingError(message)


def _describe_crash(traceback: str) -> str:
    frame = _FRAME.search(traceback)
    location = f" (at {frame[1]}:{frame[2]})" if frame else ""
    if not traceback:
        return (
            f"lost its snapshot, which exited or was killed. Free some memory, or {USE_IN_PROCESS}"
        )
    if traceback.startswith("Fatal"):
        action = "crashed, or wrote to shared memory,"
    else:
        action = "wrote to a file, or used a socket, a lock or a subprocess,"
    return (
        f"{action} in its snapshot{location}. Move that step out of the target, or {USE_IN_PROCESS}"
    )
