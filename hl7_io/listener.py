"""The MLLP listener: who may connect, how many, how long, and one answer for each message."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from clinical.errors import PermanentError, RetriableError, UnreadableError
from config.measurements import Hl7Listener
from hl7_io.inbound import Fault, Message, MessageError, acknowledgement, parse
from hl7_io.mllp import Channel

log = logging.getLogger(__name__)

# Given a message and its sender's default issuer. It returns only once the message is stored.
Receiver = Callable[[Message, str], None]

_EXCHANGE_SECONDS = 10  # for a TLS handshake, or for the peer to take an answer


@contextmanager
def listening(settings: Hl7Listener, port: int, receiver: Receiver) -> Iterator[None]:
    """On leaving, messages that have arrived whole are still stored and answered."""
    try:
        server = _Server(settings, port, receiver)
    except OSError as error:
        raise PermanentError(
            f"cannot listen for HL7 on {settings.host}:{port} ({error.strerror}); "
            "stop the program that has this port, or change hl7.port or hl7.host"
        ) from None
    threading.Thread(target=server.serve_forever, args=[0.1], name="mllp", daemon=True).start()
    try:
        yield
    finally:
        server.drain()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, settings: Hl7Listener, port: int, receiver: Receiver) -> None:
        self._settings = settings
        self._receiver = receiver
        self._tls = settings.tls.context(server=True) if settings.tls else None
        self._open: set[socket.socket] = set()
        self._closing = False
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        super().__init__((settings.host, port), BaseRequestHandler)

    def drain(self) -> None:
        self.shutdown()
        self._closing = True
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if self._issuer(client_address[0]) is None:
            reason = "not in hl7.senders"
        elif len(self._open) >= self._settings.max_connections:
            reason = "more than hl7.max_connections"
        else:
            self._open.add(request)
            return True
        log.warning("hl7_connection_refused", extra={"peer": client_address[0], "reason": reason})
        return False

    def finish_request(self, request: Any, client_address: Any) -> None:
        peer = client_address[0]
        try:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            # TLS takes over the socket that it wraps, and `drain` needs the plain one.
            connection = request.dup()
            connection.settimeout(_EXCHANGE_SECONDS)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                self._converse(connection, peer)
        except OSError as error:
            reason = getattr(error, "reason", None) or type(error).__name__
            log.info("hl7_connection_ended", extra={"peer": peer, "reason": reason})
        finally:
            self._open.discard(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        self._open.discard(request)
        log.exception("hl7_connection_failed", extra={"peer": client_address[0]})

    def _issuer(self, peer: str) -> str | None:
        """None for a stranger."""
        senders, default = self._settings.senders, self._settings.issuer
        if not senders:
            return default
        return next((sender.issuer or default for sender in senders if sender.at(peer)), None)

    def _converse(self, connection: socket.socket, peer: str) -> None:
        channel = Channel(connection, int(self._settings.max_message_mb * 1_000_000))
        try:
            while (raw := channel.read(self._settings.idle_seconds)) is not None:
                if answer := self._answer(raw, peer):
                    channel.write(answer, _EXCHANGE_SECONDS)
                if self._closing:
                    return
        except UnreadableError as error:
            log.warning("hl7_unreadable", extra={"peer": peer, "reason": str(error)})
            refusal = MessageError(Fault.NOT_HL7, str(error))
            channel.write(acknowledgement(None, refusal), _EXCHANGE_SECONDS)

    def _answer(self, raw: bytes, peer: str) -> bytes | None:
        message = None
        try:
            message = parse(raw)
            if message.type[0] == "ACK":
                return None  # or two listeners would answer each other for ever
            self._receiver(message, self._issuer(peer) or "")
            return acknowledgement(message)
        except MessageError as error:
            refusal = error
        except RetriableError:
            refusal = MessageError(Fault.INTERNAL, "it cannot be stored now; send it again later")
        except Exception:
            log.exception("hl7_message_failed", extra={"peer": peer})
            refusal = MessageError(Fault.INTERNAL, "an internal error; see the receiver's log")
        log.warning("hl7_refused", extra={"peer": peer, "fault": refusal.fault.name.lower()})
        return acknowledgement(message, refusal)
