"""An association that we open to an archive, and what its failures mean."""

import contextlib
import ssl
from collections.abc import Iterator, Sequence
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from clinical.errors import PermanentError, RetriableError, UnreachableError
from config.destinations import DicomDestination
from dicom_io.transport import TUNING, keep_answers_from_the_reactor, new_ae, release

UNCOMPRESSED: list[str] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_REJECTIONS = {  # by source and reason (PS3.8 9.3.4)
    (1, 3): "it does not know our AE title; register it there",
    (1, 7): "it does not answer to that AE title; check `ae_title`",
}
# Processing failure, resource limitation, out of resources (PS3.7 annex C, PS3.4 B.2.3).
_PASSING = (range(0x0110, 0x0111), range(0x0213, 0x0214), range(0xA700, 0xA800))
_WARNINGS = (range(0x0000, 0x0002), range(0x0107, 0x0108), range(0xB000, 0xC000))


class Link:
    """One association, opened at the first use and again after the peer has closed it."""

    def __init__(
        self,
        destination: DicomDestination,
        calling_ae: str,
        contexts: list[PresentationContext],
        handlers: Sequence[evt.EventHandlerType] = (),
        roles: Sequence[Any] = (),
    ) -> None:
        self.peer = (
            f"{destination.name} ({destination.ae_title} at {destination.host}:{destination.port})"
        )
        self._destination = destination
        self._contexts, self._handlers, self._roles = contexts, [*TUNING, *handlers], list(roles)
        self._association: Association | None = None
        self._ae = ae = new_ae(calling_ae)
        ae.connection_timeout = ae.acse_timeout = destination.timeout_seconds
        ae.dimse_timeout = ae.network_timeout = destination.timeout_seconds

    @contextlib.contextmanager
    def use(self, sop_class: str, remedy: str) -> Iterator[Association]:
        if self._association is None or not self._association.is_established:
            self._association = self._associate()
        if not self.syntaxes(sop_class):
            raise PermanentError(f"{self.peer} does not accept {uid.UID(sop_class).name}; {remedy}")
        try:
            yield self._association
        except RuntimeError:  # pynetdicom's word for an association that has just ended
            if self._association.is_established:
                raise
            raise RetriableError(f"{self.peer} closed the association; look in its log") from None

    def syntaxes(self, sop_class: str) -> set[str]:
        accepted = self._association.accepted_contexts if self._association else []
        return {c.transfer_syntax[0] for c in accepted if c.abstract_syntax == sop_class}

    def check(self, answer: Dataset, request: str) -> None:
        """Raise unless the status is success or a warning. Its comment may name a patient."""
        status = answer.get("Status")
        if status is None:
            self.abort()
            raise RetriableError(
                f"{self.peer} aborted or did not answer {request}; "
                "look in its log, or raise `timeout_seconds`"
            )
        if any(status in codes for codes in _WARNINGS):
            return
        refusal = f"{self.peer} refused {request} with status 0x{status:04X}"
        if any(status in codes for codes in _PASSING):
            raise RetriableError(f"{refusal}; it is busy, full or faulty")
        raise PermanentError(f"{refusal}; its log says why. Mend that, then retry")

    def abort(self) -> None:
        if self._association and self._association.is_established:
            self._association.abort()
        self._association = None

    def close(self) -> None:
        if self._association and self._association.is_established:
            release(self._association)
        self._association = None

    def _associate(self) -> Association:
        target = self._destination
        distrust: list[str] = []
        tls = (
            (_watched(target.tls.context(server=False), distrust), target.host)
            if target.tls
            else None
        )
        unreachable = "check that it runs, and `host`, `port` and `tls`"
        try:
            association = self._ae.associate(
                target.host,
                target.port,
                self._contexts,
                target.ae_title,
                max_pdu=self._ae.maximum_pdu_size,
                ext_neg=self._roles,
                tls_args=tls,
                evt_handlers=self._handlers,
            )
        except (OSError, UnicodeError) as error:  # the latter for a malformed host name
            raise UnreachableError(f"cannot find {self.peer}: {error}; {unreachable}") from None
        if association.is_established:
            association.network_timeout_response = "A-RELEASE"  # when idle, part politely
            keep_answers_from_the_reactor(association)
            return association
        if distrust:
            raise PermanentError(
                f"the certificate of {self.peer} is not trusted ({distrust[0]}); "
                "check `host` and `tls.ca`"
            )
        answer = association.acceptor.primitive
        if association.is_rejected and answer:
            if answer.result != 1 or answer.result_source == 3:
                raise UnreachableError(f"{self.peer} is too busy to take an association")
            why = _REJECTIONS.get((answer.result_source or 0, answer.diagnostic or 0))
            raise PermanentError(f"{self.peer} rejected us: {why or 'check both AE titles'}")
        if association.rejected_contexts:
            raise PermanentError(f"{self.peer} accepts none of our SOP classes; enable them there")
        raise UnreachableError(f"no association with {self.peer} came about; {unreachable}")


def _watched(context: ssl.SSLContext, distrust: list[str]) -> ssl.SSLContext:
    """pynetdicom shakes hands in another thread and keeps the reason for a failure to itself."""

    class Watched(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            try:
                super().do_handshake(block)
            except ssl.SSLCertVerificationError as error:
                distrust.append(error.verify_message)
                raise

    context.sslsocket_class = Watched
    return context
