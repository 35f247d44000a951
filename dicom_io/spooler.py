"""Streaming C-STORE data sets from the socket to disk.

pynetdicom copies each fragment six times and holds the whole object in memory. Here the middle
fragments go straight into the file; commands, last fragments and anything unusual still go to it.
"""

import logging
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from typing import Any, Protocol

from pydicom.uid import UID
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from clinical.errors import OpticdiscError
from dicom_io import tags
from dicom_io.transport import IMPLEMENTATION_UID, fill, receive

log = logging.getLogger(__name__)

_PDU = struct.Struct(">BxL")  # type, length (PS3.8 9.3.5)
_ITEM = struct.Struct(">LxB")  # length, and the control header: 0 for data with more to follow
_P_DATA = 4
_CHUNK_BYTES = 1 << 18
_MAX_OTHER_BYTES = 1 << 24  # of a message that is no C-STORE
_MAX_UNANSWERED = 4


class Spool(Protocol):
    def write(self, data: bytes | memoryview) -> None: ...

    def close(self) -> None: ...


class _Transfer:
    """After a failure it swallows the rest, so that the sender still gets a status."""

    def __init__(self, begin: Callable[[], Spool], command: Any, syntax: UID) -> None:
        self.size = 0
        self.spool: Spool | None = None
        self.error: OpticdiscError | None = None
        try:
            with tags.reading("the C-STORE request"):
                meta = create_file_meta(
                    sop_class_uid=command.AffectedSOPClassUID,
                    sop_instance_uid=command.AffectedSOPInstanceUID,
                    transfer_syntax=syntax,
                    implementation_uid=IMPLEMENTATION_UID,
                )
                header = bytes(128) + b"DICM" + encode_file_meta(meta)
            self.spool = begin()
            self.write(header)
        except OpticdiscError as error:
            self.error = error

    def write(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if self.spool and not self.error:
            try:
                self.spool.write(data)
            except OpticdiscError as error:
                self.error = error

    def close(self) -> None:
        if self.spool:
            self.spool.close()


class Spooler:
    """Takes over the reading of one association, whose reader asks for header and body in turn."""

    def __init__(self, association: Any, begin: Callable[[], Spool], max_bytes: int) -> None:
        self._association, self._begin, self._max_bytes = association, begin, max_bytes
        self._connection = association.dul.socket.socket
        self._chunk = memoryview(bytearray(_CHUNK_BYTES))
        self._transfers: dict[int, _Transfer] = {}  # by message id
        self._body: bytearray | None = None  # what has been read of it, once a header is handed on
        association.dul.socket.recv = self._receive

    @contextmanager
    def file_of(self, request: Any, syntax: UID) -> Iterator[Spool]:
        """The whole object of a C-STORE request; raises what went wrong while it was written."""
        started = self._transfers.pop(request.MessageID, None)
        with closing(started or _Transfer(self._begin, request, syntax)) as transfer:
            transfer.write(request.DataSet.getvalue())
            if transfer.error:
                raise transfer.error
            assert transfer.spool is not None
            yield transfer.spool

    def close(self) -> None:
        with suppress(KeyError):
            while True:
                self._transfers.popitem()[1].close()

    def _receive(self, size: int) -> bytearray:
        if self._body is not None:
            start, self._body = self._body, None
            return start + receive(self._connection, size - len(start))
        while True:
            header = receive(self._connection, _PDU.size)
            kind, length = _PDU.unpack(header)
            transfer = self._current() if kind == _P_DATA and length > _ITEM.size else None
            start = receive(self._connection, _ITEM.size) if transfer else bytearray()
            if transfer and transfer.size + length > self._max_bytes:
                log.warning("object_too_large", extra={"remedy": "raise dicom.max_object_mb"})
                raise ConnectionError
            if not transfer or _ITEM.unpack(start) != (length - 4, 0):
                self._body = start
                return header
            self._copy(length - _ITEM.size, transfer)

    def _copy(self, size: int, transfer: _Transfer) -> None:
        for done in range(0, size, _CHUNK_BYTES):
            chunk = self._chunk[: size - done]
            fill(self._connection, chunk)
            transfer.write(chunk)
        self._association.dul._idle_timer.restart()

    def _current(self) -> _Transfer | None:
        """The transfer under way, brought up to date with what pynetdicom has read of it."""
        association = self._association
        message = association.dimse.message
        if message is None:
            return None
        if not isinstance(message, C_STORE_RQ):
            if message.data_set.tell() + message.encoded_command_set.tell() > _MAX_OTHER_BYTES:
                raise ConnectionError("the message is too long")
            return None
        if not association.dul._recv_pdu.empty():
            return None  # an earlier fragment is still on its way through pynetdicom
        number = message.command_set.get("MessageID")
        if (transfer := self._transfers.get(number)) is None:
            context = association._accepted_cx.get(message.context_id)
            if context is None or len(self._transfers) >= _MAX_UNANSWERED:
                raise ConnectionError("the peer does not keep to what was agreed")
            transfer = _Transfer(self._begin, message.command_set, context.transfer_syntax[0])
            self._transfers[number] = transfer
        if message.data_set and message.data_set.tell():
            transfer.write(message.data_set.getvalue())
            message.data_set = BytesIO()
        return transfer
