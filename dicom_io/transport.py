"""What every association shares: our identity, and sockets tuned for large objects."""

import socket
from functools import partial
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, _config, evt
from pynetdicom.association import Association

from clinical import PRODUCT, VERSION

IMPLEMENTATION_UID = UID("2.25.197254380916542718239460178823415960331")
MAX_PDU_BYTES = 1 << 20
_RELEASE_SECONDS = 2

_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = False
_config.LOG_RESPONSE_IDENTIFIERS = False


def new_ae(title: str) -> AE:
    ae = AE(title)
    ae.maximum_pdu_size = MAX_PDU_BYTES
    ae.implementation_class_uid = IMPLEMENTATION_UID
    ae.implementation_version_name = f"{PRODUCT}_{VERSION}"[:16]
    return ae


def keep_answers_from_the_reactor(association: Any) -> None:
    """Closes two races in how pynetdicom 3.0 pauses its reactor thread during a request.

    When one request closely follows another the reactor may still run, take the answer and
    drop it. It is the only reader that does not block, and has nothing to serve here.
    And serving a commitment answer marks a paused reactor as running, for which a request
    would wait for ever.
    """
    read, serve = association.dimse.get_msg, association._serve_request

    def serve_and_stay_paused(*request: object) -> None:
        serve(*request)
        association._is_paused = True

    association.dimse.get_msg = lambda block=False: read(block) if block else (None, None)
    association._serve_request = serve_and_stay_paused


def release(association: Association) -> None:
    """Everything has been answered by now, so a peer that has just died is not waited for."""
    association.acse_timeout = _RELEASE_SECONDS
    association.release()


def fill(connection: socket.socket, view: memoryview) -> None:
    """Raises OSError if the peer closes or falls silent first."""
    while view:
        if not (count := connection.recv_into(view)):
            raise ConnectionError("the peer closed the connection")
        view = view[count:]


def receive(connection: socket.socket, size: int) -> bytearray:
    """In place of pynetdicom's, which reads 4,096 bytes a call and believes any length."""
    if size > 4 * MAX_PDU_BYTES:
        raise ConnectionError("the PDU is far longer than was agreed")
    fill(connection, memoryview(data := bytearray(size)))
    if size < 1024 and hasattr(socket, "TCP_QUICKACK"):
        # A peer that leaves Nagle's algorithm on would wait 40 ms for our delayed ACK.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    return data


def _tune(event: evt.Event) -> None:
    transport = event.assoc.dul.socket
    assert transport is not None and transport.socket is not None
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Without this a peer that stops in the middle of a PDU would hold a thread for ever.
    transport.socket.settimeout(event.assoc.network_timeout)
    transport.recv = partial(receive, transport.socket)  # type: ignore[method-assign]


TUNING: list[evt.EventHandlerType] = [(evt.EVT_CONN_OPEN, _tune)]
