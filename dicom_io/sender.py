"""C-STORE of results, C-ECHO and requests for storage commitment."""

import threading
from collections.abc import Sequence
from io import BytesIO
from typing import Self

from pydicom import dcmread, uid
from pynetdicom import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from config.destinations import DicomDestination
from dicom_io import commitment
from dicom_io.link import UNCOMPRESSED, Link

RESULT_CLASSES = (
    uid.Comprehensive3DSRStorage,
    uid.ComprehensiveSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.SegmentationStorage,
    uid.SecondaryCaptureImageStorage,
)


class Sender:
    """Keeps one association for every send until the block ends."""

    def __init__(self, destination: DicomDestination, calling_ae: str) -> None:
        others = (Verification, commitment.SOP_CLASS)
        contexts = [build_context(name, UNCOMPRESSED) for name in (*RESULT_CLASSES, *others)]
        contexts.append(build_context(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit))
        handlers = commitment.handlers(self._answered)
        self._link = Link(destination, calling_ae, contexts, handlers)
        self._linger_seconds = destination.commitment_linger_seconds
        self._on_answer: commitment.OnAnswer | None = None
        self._unanswered: set[str] = set()
        self._change = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._change:
            self._change.wait_for(lambda: not self._unanswered, self._linger_seconds)
            self._unanswered.clear()
        self._link.close()

    def echo(self) -> None:
        with self._link.use(Verification, "allow C-ECHO there") as association:
            self._link.check(association.send_c_echo(), "C-ECHO")

    def send(self, data: bytes) -> None:
        """Returns once the archive has stored this Part 10 file."""
        dataset = dcmread(BytesIO(data))
        sop_class = dataset.SOPClassUID
        remedy = "enable it there, or take it out of `outputs`"
        if sop_class == uid.Comprehensive3DSRStorage:
            remedy = 'enable it there, or set `sr_class = "comprehensive"`'
        with self._link.use(sop_class, remedy) as association:
            syntax = dataset.file_meta.TransferSyntaxUID
            if syntax.is_compressed and syntax not in self._link.syntaxes(sop_class):
                dataset.decompress(generate_instance_uid=False, decoding_plugin="pillow")
            self._link.check(association.send_c_store(dataset), "C-STORE")

    def request_commitment(
        self, transaction_uid: str, files: Sequence[bytes], on_answer: commitment.OnAnswer
    ) -> None:
        """`on_answer` is called, in another thread, if the answer comes on this association."""
        request = commitment.request(transaction_uid, files)
        self._on_answer = on_answer
        with self._link.use(commitment.SOP_CLASS, "set `commitment = false`") as association:
            with self._change:
                self._unanswered.add(transaction_uid)
            status, _ = association.send_n_action(
                request, commitment.REQUEST, commitment.SOP_CLASS, commitment.INSTANCE
            )
            self._link.check(status, "storage commitment")

    def _answered(self, transaction_uid: str, committed: frozenset[str]) -> None:
        if self._on_answer:
            self._on_answer(transaction_uid, committed)
        with self._change:
            self._unanswered.discard(transaction_uid)
            self._change.notify()
