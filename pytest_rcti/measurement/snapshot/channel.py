"""The messages between pytest and a snapshot: one line of JSON each, over two pipes."""

import posix
from enum import StrEnum, auto
from json import JSONDecoder, JSONEncoder
from typing import Any

from ...meters.clocks import get_wall_seconds
from .linux import wait_until_readable

_CHUNK_BYTES = 2**16
_encode, _decode = JSONEncoder().encode, JSONDecoder().decode


class Command(StrEnum):
    CHECK_FILES = auto()
    RESTART = auto()
    MEASURE = auto()


class PeerCrashError(Exception):
    """The other process has ended. The argument is the text that it left in the pipe."""


class Channel:
    def __init__(self, input_descriptor: int, output_descriptor: int) -> None:
        self.descriptors = self._input, self._output = input_descriptor, output_descriptor
        self._unread = b""

    def send(self, **message: object) -> None:
        try:
            posix.write(self._output, f"{_encode(message)}\n".encode())
        except BrokenPipeError:
            raise PeerCrashError("") from None

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """Return the next message. Raise TimeoutError after `timeout` seconds."""
        start, data = get_wall_seconds(), self._unread
        # Anything but a message is faulthandler's traceback, which lasts until the process ends.
        while not (data.startswith(b"{") and b"\n" in data):
            remaining = None if timeout is None else timeout - (get_wall_seconds() - start)
            is_readable = wait_until_readable(self._input, remaining)
            if not (is_readable or data):
                raise TimeoutError
            chunk = posix.read(self._input, _CHUNK_BYTES) if is_readable else b""
            if not chunk:
                raise PeerCrashError(data.decode(errors="replace"))
            data += chunk
        line, _, self._unread = data.partition(b"\n")
        message: dict[str, Any] = _decode(line.decode())
        return message

    def wait_until_closed(self, timeout: float) -> None:
        """Wait until every process at the other end has exited."""
        while wait_until_readable(self._input, timeout) and posix.read(self._input, _CHUNK_BYTES):
            pass

    def close(self) -> None:
        for descriptor in self.descriptors:
            posix.close(descriptor)


def create_channels() -> tuple[Channel, Channel]:
    """Return the two ends of a new channel."""
    command_input, command_output = posix.pipe()
    reply_input, reply_output = posix.pipe()
    return Channel(reply_input, command_output), Channel(command_input, reply_output)
