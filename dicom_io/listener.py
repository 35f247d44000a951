"""The Storage SCP. Success is answered only after `Receiver.store` has returned."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from socketserver import BaseServer
from typing import Any, Protocol, cast

from pydicom import Dataset
from pydicom.uid import UID, AllTransferSyntaxes, DeflatedExplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import Verification, register_uid, uid_to_service_class  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from clinical.errors import PermanentError, RetriableError
from config.settings import MEGABYTE, DicomListener, DicomSender
from dicom_io import commitment
from dicom_io.arrival import Origin
from dicom_io.classes import MEASUREMENT_CLASSES, PHOTOGRAPH_CLASSES, TRANSFER_SYNTAXES
from dicom_io.spooler import Spool, Spooler
from dicom_io.transport import TUNING, new_ae

log = logging.getLogger(__name__)

_OUT_OF_RESOURCES = 0xA700
_CANNOT_UNDERSTAND = 0xC000
_HANDSHAKE_SECONDS = 10
_DRAIN_SECONDS = 10
_KEEPABLE = frozenset(AllTransferSyntaxes) - {DeflatedExplicitVRLittleEndian}


class Receiver(Protocol):
    def begin(self) -> Spool: ...

    def store(self, incoming: Any, origin: Origin) -> int | None:
        """Make what `begin` gave durable, and return the study that it joined, if any."""

    def released(self, studies: set[int]) -> None: ...

    def committed(self, transaction_uid: str, uids: frozenset[str]) -> None: ...


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 128  # the default of 5 makes a sixth simultaneous caller wait a second


class _Scp:
    def __init__(self, settings: DicomListener, receiver: Receiver) -> None:
        self.settings = settings
        self.receiver = receiver
        self.spoolers: dict[Association, Spooler] = {}
        self.studies: dict[Association, set[int]] = {}

    def sender(self, association: Association) -> DicomSender | None:
        peer = association.requestor
        title = peer.primitive.calling_ae_title.strip()  # type: ignore[union-attr]
        return next(
            (s for s in self.settings.senders if s.ae_title == title and s.at(peer.address)), None
        )

    def requested(self, event: evt.Event) -> None:
        association = event.assoc
        called = association.requestor.primitive.called_ae_title.strip()  # type: ignore[union-attr]
        if self.settings.senders and self.sender(association) is None:
            return _reject(association, 0x03, "its AE title and address are not in dicom.senders")
        if called not in (self.settings.ae_title, *self.settings.other_ae_titles):
            return _reject(association, 0x07, f"it called {called}, which is not dicom.ae_title")
        # Built from what is proposed: copying every class and syntax would cost 50 ms each time.
        syntaxes: dict[UID, list[UID]] = {}
        for context in association.requestor.requested_contexts:
            if (sop_class := context.abstract_syntax) and _is_storage(sop_class):
                read = sop_class in (*PHOTOGRAPH_CLASSES, *MEASUREMENT_CLASSES)
                usable = TRANSFER_SYNTAXES if read else _KEEPABLE
                # In the sender's order: the first is its own, so that it need not transcode.
                syntaxes.setdefault(sop_class, []).extend(
                    syntax for syntax in context.transfer_syntax if syntax in usable
                )
        storage = [build_context(uid, list(found)) for uid, found in syntaxes.items() if found]
        association.acceptor.supported_contexts = association.acceptor.supported_contexts + storage

    def opened(self, event: evt.Event) -> None:
        limit = self.settings.max_object_mb * MEGABYTE
        self.spoolers[event.assoc] = Spooler(event.assoc, self.receiver.begin, limit)

    def closed(self, event: evt.Event) -> None:
        if spooler := self.spoolers.pop(event.assoc, None):
            spooler.close()

    def store(self, event: evt.Event) -> int | Dataset:
        request, peer = cast(Any, event.request), event.assoc.requestor
        sender = self.sender(event.assoc)
        origin = Origin(
            calling_ae=peer.ae_title,
            called_ae=peer.primitive.called_ae_title.strip(),  # type: ignore[union-attr]
            issuer=sender.issuer if sender else "",
            move_originator=request.MoveOriginatorApplicationEntityTitle or "",
        )
        try:
            if (spooler := self.spoolers.get(event.assoc)) is None:
                raise RetriableError("the connection closed")
            with spooler.file_of(request, event.context.transfer_syntax) as file:
                study = self.receiver.store(file, origin)
        except PermanentError as error:
            return _failure(_CANNOT_UNDERSTAND, str(error), origin)
        except RetriableError as error:
            return _failure(_OUT_OF_RESOURCES, str(error), origin)
        except Exception:
            log.exception("store_failed")
            return _failure(_OUT_OF_RESOURCES, "internal error; see the worker's log", origin)
        if study is not None:
            self.studies.setdefault(event.assoc, set()).add(study)
        return 0

    def ended(self, event: evt.Event) -> None:
        studies = self.studies.pop(event.assoc, None)
        if studies and event.assoc.is_released:
            self.receiver.released(studies)


def _is_storage(sop_class: UID) -> bool:
    if uid_to_service_class(sop_class) is StorageServiceClass:
        return True
    if sop_class.is_private and sop_class.is_valid:
        # A PACS that forwards everything sends vendors' own classes, and retries if refused.
        register_uid(sop_class, f"Private_{sop_class.replace('.', '_')}", StorageServiceClass)
        return True
    return False


def _reject(association: Association, diagnostic: int, reason: str) -> None:
    peer = association.requestor
    caller = peer.primitive.calling_ae_title  # type: ignore[union-attr]
    log.warning(
        "association_rejected", extra={"caller": caller, "from": peer.address, "reason": reason}
    )
    association.acse.send_reject(0x01, 0x01, diagnostic)
    association.kill()


def _failure(status: int, reason: str, origin: Origin) -> Dataset:
    log.warning("object_refused", extra={"sender": origin.calling_ae, "reason": reason})
    answer = Dataset()
    answer.Status = status
    answer.ErrorComment = reason.encode("ascii", "replace").decode()[:64]
    return answer


def _gate(settings: DicomListener) -> Callable[..., RequestHandler]:
    tls = settings.tls.context(server=True) if settings.tls else None

    class Gate(RequestHandler):
        """In the connection's own thread, where a silent TLS client cannot block the others."""

        def handle(self) -> None:
            connection: socket.socket = self.request
            address = self.client_address[0]
            try:
                if settings.senders and not any(s.at(address) for s in settings.senders):
                    raise ConnectionRefusedError("the address is not in dicom.senders")
                if tls:
                    connection.settimeout(_HANDSHAKE_SECONDS)
                    self.request = tls.wrap_socket(connection, server_side=True)
            except OSError as error:
                log.warning("connection_refused", extra={"from": address, "reason": str(error)})
                connection.close()
                return
            super().handle()

    return Gate


@contextmanager
def listening(settings: DicomListener, receiver: Receiver) -> Iterator[None]:
    """Serve until the block ends, then let running associations finish."""
    scp = _Scp(settings, receiver)
    ae = new_ae(settings.ae_title)
    ae.maximum_associations = settings.max_associations
    ae.network_timeout = settings.idle_seconds
    ae.acse_timeout = min(_HANDSHAKE_SECONDS, settings.idle_seconds)
    ae.add_supported_context(Verification)
    handlers = [
        *TUNING,
        *commitment.attach(ae, receiver.committed),
        (evt.EVT_REQUESTED, scp.requested),
        (evt.EVT_REJECTED, lambda _: log.warning("too_many_associations")),
        (evt.EVT_CONN_OPEN, scp.opened),
        (evt.EVT_CONN_CLOSE, scp.closed),
        (evt.EVT_C_STORE, scp.store),
        (evt.EVT_RELEASED, scp.ended),
        (evt.EVT_ABORTED, scp.ended),
    ]
    try:
        server = ae.make_server(
            (settings.host, settings.port),
            evt_handlers=handlers,
            server_class=_Server,
            request_handler=_gate(settings),
        )
    except OSError as error:
        raise PermanentError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; "
            "stop what uses it, or change dicom.host and dicom.port"
        ) from None
    threading.Thread(target=server.serve_forever, name="dicom", daemon=True).start()
    try:
        yield
    finally:
        BaseServer.shutdown(server)
        server.server_close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for association in server.active_associations:
            association.join(max(0, deadline - time.monotonic()))
        ae.shutdown()
