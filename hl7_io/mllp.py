"""MLLP framing (0x0B, message, 0x1C 0x0D) over a socket, with a size cap and deadlines."""

import socket
import time

from clinical.errors import UnreadableError

START = b"\x0b"
END = b"\x1c\r"


def frame(message: bytes) -> bytes:
    return START + message + END


class Channel:
    """Whole messages over a connected socket, which stays the caller's to close."""

    def __init__(self, connection: socket.socket, max_bytes: int) -> None:
        self._connection = connection
        self._max_bytes = max_bytes
        self._buffer = bytearray()  # what follows a message belongs to the next

    def write(self, message: bytes, seconds: float) -> None:
        """Raises OSError, of which TimeoutError is one, unless all of it is sent in time."""
        self._connection.settimeout(seconds)
        self._connection.sendall(frame(message))

    def read(self, seconds: float) -> bytes | None:
        """The next message without its framing; None if the peer closed between messages.

        The deadline covers the whole message, so a trickle cannot hold the connection. Raises
        TimeoutError past it, ConnectionError if the peer closes inside a message, and
        UnreadableError for bytes that are no MLLP or too many.
        """
        deadline = time.monotonic() + seconds
        searched = 0
        while (end := self._end(searched)) < 0:
            searched = max(len(self._buffer) - 1, 0)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError("no whole message arrived in time")
            self._connection.settimeout(left)
            if chunk := self._connection.recv(1 << 16):
                self._buffer += chunk
            elif self._buffer:
                raise ConnectionError("the connection closed inside a message")
            else:
                return None
        message = bytes(self._buffer[len(START) : end])
        del self._buffer[: end + len(END)]
        return message

    def _end(self, searched: int) -> int:
        if not self._buffer.startswith(START):
            # Some senders put line ends or padding between frames.
            self._buffer = self._buffer.lstrip(b"\r\n\x00 ")
        if self._buffer and not self._buffer.startswith(START):
            raise UnreadableError("the bytes are not framed as MLLP; check the port and TLS")
        end = self._buffer.find(END, searched)
        size = end if end >= 0 else len(self._buffer) - 1
        if size - len(START) > self._max_bytes:
            raise UnreadableError(f"a message is longer than {self._max_bytes} bytes")
        return end
