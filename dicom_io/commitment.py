"""Storage Commitment Push Model, as its user (PS3.4 annex J)."""

from collections.abc import Callable, Sequence
from io import BytesIO

from pydicom import Dataset, dcmread
from pydicom.uid import UID
from pynetdicom import AE, evt

SOP_CLASS = UID("1.2.840.10008.1.20.1")
INSTANCE = UID("1.2.840.10008.1.20.1.1")
REQUEST = 1

# The transaction's UID, and the SOP Instance UIDs that the archive has taken into its keeping.
OnAnswer = Callable[[str, frozenset[str]], None]

_INVALID_ARGUMENT = 0x0115


def request(transaction_uid: str, files: Sequence[bytes]) -> Dataset:
    action = Dataset()
    action.TransactionUID = transaction_uid
    action.ReferencedSOPSequence = [_reference(file) for file in files]
    return action


def attach(ae: AE, on_answer: OnAnswer) -> list[evt.EventHandlerType]:
    """Let a listener take answers that come on a new association; bind what this returns."""
    # The archive opens that association, yet stays the provider of the service.
    ae.add_supported_context(SOP_CLASS, scu_role=True, scp_role=True)
    return handlers(on_answer)


def handlers(on_answer: OnAnswer) -> list[evt.EventHandlerType]:
    def on_report(event: evt.Event) -> tuple[int, None]:
        answer = event.event_information
        if not answer.get("TransactionUID"):
            return _INVALID_ARGUMENT, None
        committed = _uids(answer, "ReferencedSOPSequence") - _uids(answer, "FailedSOPSequence")
        on_answer(str(answer.TransactionUID), committed)
        return 0x0000, None

    return [(evt.EVT_N_EVENT_REPORT, on_report)]


def _reference(file: bytes) -> Dataset:
    dataset = dcmread(BytesIO(file), specific_tags=["SOPClassUID", "SOPInstanceUID"])
    item = Dataset()
    item.ReferencedSOPClassUID = dataset.SOPClassUID
    item.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
    return item


def _uids(answer: Dataset, keyword: str) -> frozenset[str]:
    return frozenset(
        str(item.get("ReferencedSOPInstanceUID")) for item in answer.get(keyword) or ()
    )
