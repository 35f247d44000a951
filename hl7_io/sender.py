"""Sends messages over MLLP and checks each acknowledgement."""

import re
import socket
import ssl
import time
from dataclasses import dataclass
from typing import Self

from clinical.errors import PermanentError, RetriableError, UnreachableError, UnreadableError
from config.destinations import Hl7Destination
from hl7_io.mllp import Channel

_MAX_ACK_BYTES = 1 << 20
# HL7 table 0357. From 200 to 205 the message itself is at fault, whatever MSA-1 says.
_CONDITIONS = {
    "100": "segment sequence error",
    "101": "required field missing",
    "102": "data type error",
    "103": "table value not found",
    "200": "unsupported message type",
    "201": "unsupported event code",
    "202": "unsupported processing id",
    "203": "unsupported version id",
    "204": "unknown key identifier",
    "205": "duplicate key identifier",
    "206": "application record locked",
    "207": "application internal error",
}
_PASSING = ("206", "207")


@dataclass(frozen=True)
class _Acknowledgement:
    code: str
    control_id: str
    condition: str  # a key of _CONDITIONS, or empty; the peer's free text may name a patient


class Sender:
    """Connects at the first use and keeps the connection until the block ends."""

    def __init__(self, destination: Hl7Destination) -> None:
        self._destination = destination
        self._peer = f"{destination.name} ({destination.host}:{destination.port})"
        self._open: tuple[socket.socket, Channel] | None = None
        self._acknowledged: set[str] = set()  # on this connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._open:
            self._open[0].close()
        self._open = None
        self._acknowledged.clear()

    def echo(self) -> None:
        """HL7 has no harmless message, so this only connects."""
        self.close()
        self._channel()

    def send(self, data: bytes) -> None:
        """Returns once the peer has accepted the message."""
        control_id = data.split(b"\r", 1)[0].split(b"|")[9].decode()
        if self._open and not _alive(self._open[0]):
            self.close()
        reused = self._open is not None
        answer = self._exchange(data, control_id)
        if answer is None and reused:
            # Many receivers hang up after each ACK, perhaps just as this message left.
            try:
                answer = self._exchange(data, control_id)
            except UnreachableError as error:
                raise RetriableError(str(error)) from None
        if answer is None:
            raise RetriableError(f"{self._peer} hung up without an ACK; look in its log")
        self._judge(answer)
        self._acknowledged.add(control_id)

    def _channel(self) -> Channel:
        if self._open is None:
            connection = self._connect()
            self._open = (connection, Channel(connection, _MAX_ACK_BYTES))
        return self._open[1]

    def _connect(self) -> socket.socket:
        target = self._destination
        context = target.tls.context(server=False) if target.tls else None
        try:
            plain = socket.create_connection((target.host, target.port), target.timeout_seconds)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return context.wrap_socket(plain, server_hostname=target.host) if context else plain
        except ssl.SSLCertVerificationError as error:
            raise PermanentError(
                f"the certificate of {self._peer} is not trusted ({error.verify_message}); "
                "check `host` and `tls.ca`"
            ) from None
        except (OSError, UnicodeError) as error:  # the latter for a malformed host name
            raise UnreachableError(
                f"cannot connect to {self._peer}: {error}; "
                "check that it runs, and `host`, `port` and `tls`"
            ) from None

    def _exchange(self, data: bytes, control_id: str) -> _Acknowledgement | None:
        """The peer's answer to this message, or None if it hung up."""
        channel = self._channel()
        seconds = self._destination.timeout_seconds
        answer = None
        try:
            channel.write(data, seconds)
            answer = self._answer(channel, control_id, time.monotonic() + seconds)
        except TimeoutError:
            raise RetriableError(
                f"{self._peer} sent no ACK in {seconds:g} s; check it, or raise `timeout_seconds`"
            ) from None
        except UnreadableError as error:
            raise RetriableError(f"{self._peer} sent an unreadable answer: {error}") from None
        except OSError:
            return None
        finally:
            if answer is None:
                self.close()  # or a late ACK would be taken for the next message's
        return answer

    def _answer(
        self, channel: Channel, control_id: str, deadline: float
    ) -> _Acknowledgement | None:
        while (message := channel.read(deadline - time.monotonic())) is not None:
            answer = _read(message)
            if answer.control_id == control_id:
                return answer
            # In enhanced mode an earlier message is acknowledged twice.
            if answer.control_id not in self._acknowledged:
                raise RetriableError(
                    f"{self._peer} acknowledged another message; it must copy MSH-10 to MSA-2"
                )
        return None

    def _judge(self, answer: _Acknowledgement) -> None:
        if answer.code in ("AA", "CA"):
            return
        condition = answer.condition
        cause = f"{answer.code}, {_CONDITIONS[condition]}" if condition else answer.code
        # AE and CR fault the message; AR and CE also stand for a receiver that is down.
        if condition in _PASSING or (not condition and answer.code in ("AR", "CE")):
            raise RetriableError(f"{self._peer} refused the message for now ({cause})")
        raise PermanentError(
            f"{self._peer} refused the message ({cause}); its log says why. Mend that, then retry"
        )


def _alive(connection: socket.socket) -> bool:
    """Whether an idle connection is still open, as far as can be told without writing."""
    connection.setblocking(False)
    try:
        # The plain socket's recv, because a TLS socket cannot peek.
        return socket.socket.recv(connection, 1, socket.MSG_PEEK) != b""
    except BlockingIOError:
        return True
    except OSError:
        return False


def _read(message: bytes) -> _Acknowledgement:
    """Lenient, since real ACKs break every rule that does not concern MSA-1 and MSA-2."""
    text = message.decode("latin-1")
    if not text.startswith("MSH") or len(text) < 8:
        raise UnreadableError("it is no HL7 message")
    rows = [line.split(text[3]) + [""] * 6 for line in re.split("[\r\n]+", text)]
    verdict = next((row for row in rows if row[0] == "MSA"), None)
    if verdict is None or verdict[1] not in ("AA", "AE", "AR", "CA", "CE", "CR"):
        raise UnreadableError("it has no acknowledgement code in MSA-1")
    coded = (
        field.split(text[4])[0] for field in [r[3] for r in rows if r[0] == "ERR"] + [verdict[6]]
    )
    return _Acknowledgement(
        verdict[1], verdict[2].strip(), next((c for c in coded if c in _CONDITIONS), "")
    )
