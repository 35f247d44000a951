"""Finding and retrieving past photographs (Study Root C-FIND, C-GET and C-MOVE)."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Self

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import build_context, build_role, evt

from clinical import PRODUCT
from clinical.errors import PermanentError, RetriableError
from config.destinations import DicomDestination
from dicom_io import tags
from dicom_io.classes import PHOTOGRAPH_CLASSES, TRANSFER_SYNTAXES
from dicom_io.link import UNCOMPRESSED, Link
from dicom_io.unchecked import put

FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
GET = UID("1.2.840.10008.5.1.4.1.2.2.3")

_MODALITIES = ("OP", "XC", "OT", "SC")
_PENDING = (0xFF00, 0xFF01)
_OUT_OF_RESOURCES = 0xA700
_UNKNOWN_DESTINATION = 0xA801
_UNABLE = 0xC000
_CUT_SHORT = (_OUT_OF_RESOURCES, 0xFE00)  # Orthanc says "cancelled" at its limit
_LAST_SECOND = 24 * 3600 - 1
_FIRST_DAY, _LAST_DAY = dt.date(1900, 1, 1).toordinal(), dt.date(2199, 12, 31).toordinal()


@dataclass(frozen=True)
class _Period:
    """Days as ordinals and, once it is down to one day, seconds. Both include their ends."""

    days: tuple[int, int]
    seconds: tuple[int, int] = (0, _LAST_SECOND)

    def keys(self) -> dict[str, str]:
        days = "-".join(f"{dt.date.fromordinal(day):%Y%m%d}" for day in self.days)
        start, end = (f"{s // 3600:02}{s // 60 % 60:02}{s % 60:02}" for s in self.seconds)
        # Some archives compare times as text, in which 0800 comes before 080000.
        if start.endswith("00"):
            start = start[:4].removesuffix("00")
        return {
            "StudyDate": "" if self.days == (_FIRST_DAY, _LAST_DAY) else days,
            "StudyTime": "" if self.seconds == (0, _LAST_SECOND) else f"{start}-{end}.999999",
        }

    def parts(self, studies: list[Dataset]) -> list["_Period"]:
        """Before, at and after the middle one of these studies; empty if it cannot be split."""
        if self.days[0] < self.days[1]:
            dates = (tags.date(tags.text(study, "StudyDate")) for study in studies)
            days = [date.toordinal() for date in dates if date] or [sum(self.days) // 2]
            return [replace(self, days=part) for part in _around(self.days, days)]
        times = [tags.time(tags.text(study, "StudyTime")) for study in studies]
        if None in times:  # no range of times would match the others of its kind
            return []
        seconds = [t.hour * 3600 + t.minute * 60 + t.second for t in times if t]
        return [replace(self, seconds=part) for part in _around(self.seconds, seconds)]


def _around(span: tuple[int, int], values: list[int]) -> list[tuple[int, int]]:
    first, last = span
    inside = [value for value in values if first <= value <= last]
    if first == last or not inside:
        return []
    middle = median_low(inside)
    parts = ((first, middle - 1), (middle, middle), (middle + 1, last))
    return [(start, end) for start, end in parts if start <= end]


class Archive:
    """Keeps one association until the block ends."""

    def __init__(self, destination: DicomDestination, calling_ae: str) -> None:
        contexts = [build_context(model, UNCOMPRESSED) for model in (FIND, MOVE, GET)]
        # A context for each syntax, so that the archive need not transcode.
        contexts += [build_context(c, s) for c in PHOTOGRAPH_CLASSES for s in TRANSFER_SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in PHOTOGRAPH_CLASSES]
        handlers = [(evt.EVT_C_STORE, self._on_store)]
        self._link = Link(destination, calling_ae, contexts, handlers, roles)
        self._on_file: Callable[[bytes], None] | None = None
        self._failure: Exception | None = None
        self._received = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an interruption the archive may still be answering, and would not release.
        self._link.abort() if kind else self._link.close()

    def find(
        self, patient_id: str | None, since: dt.date | None, until: dt.date | None
    ) -> list[str]:
        """The studies that can hold photographs, oldest first."""
        first = since.toordinal() if since else _FIRST_DAY
        last = until.toordinal() if until else _LAST_DAY
        if first > last:
            return []
        # DICOM cannot escape a wildcard, so ask for one character and compare afterwards.
        pattern = (patient_id or "").replace("*", "?")
        studies = self._studies(pattern, _Period((first, last)))
        return [
            tags.text(study, "StudyInstanceUID")
            for study in sorted(studies, key=lambda study: tags.text(study, "StudyDate"))
            if patient_id is None or tags.text(study, "PatientID") == patient_id
            if _can_hold_photographs(tags.texts(study, "ModalitiesInStudy"))
        ]

    def get(self, study_uid: str, on_file: Callable[[bytes], None]) -> int:
        """Hands over each photograph as a Part 10 file, and raises whatever `on_file` does."""
        self._on_file, self._failure, self._received = on_file, None, 0
        for wanted in self._photographs(study_uid):
            with self._link.use(GET, 'set `retrieve = "move"`') as association:
                answer = _last(association.send_c_get(wanted, GET))
            if self._failure:
                raise self._failure
            self._check(answer, "C-GET")
        return self._received

    def move(self, study_uid: str, to_ae: str) -> int:
        """Has the archive send each photograph to an AE title that it knows."""
        moved = 0
        for wanted in self._photographs(study_uid):
            with self._link.use(MOVE, 'set `retrieve = "get"`') as association:
                answer = _last(association.send_c_move(wanted, to_ae, MOVE))
            # Orthanc says no more than this, and nothing at all to a title that it does not know.
            if answer.get("Status", _UNABLE) == _UNABLE:
                raise RetriableError(
                    f"{self._link.peer} did not send to {to_ae}; "
                    "check that it knows that AE title and that the listener runs"
                )
            if answer.get("Status") == _UNKNOWN_DESTINATION:
                raise PermanentError(f"{self._link.peer} does not know {to_ae}; register it there")
            self._check(answer, "C-MOVE")
            moved += answer.get("NumberOfCompletedSuboperations") or 0
            moved += answer.get("NumberOfWarningSuboperations") or 0
        return moved

    def _studies(self, patient_id: str, whole: _Period) -> Iterable[Dataset]:
        """Archives cut long answers short, and some still report success.

        No answer is longer than that limit, so only one as long as the longest yet can have
        been cut, and its period is asked for again in parts.
        """
        found: dict[str, Dataset] = {}
        longest, unsplit, periods = 2, 0, [whole]
        while periods:
            period = periods.pop()
            keys = {"PatientID": patient_id, "StudyInstanceUID": "", "ModalitiesInStudy": ""}
            studies, cut = self._find("STUDY", **keys, **period.keys())
            found |= {tags.text(study, "StudyInstanceUID"): study for study in studies}
            longest = max(longest, len(studies))
            if cut or len(studies) == longest:
                parts = period.parts(studies)
                if cut and not parts:
                    raise self._incomplete()
                periods += parts
                unsplit = unsplit if parts else len(studies)
        if unsplit == longest < len(found):
            raise self._incomplete()
        return [study for uid, study in found.items() if uid]

    def _photographs(self, study_uid: str) -> Iterator[Dataset]:
        """What to retrieve. A whole study would fail on its scans and reports, or waste time."""
        series: dict[str, Dataset] = {}
        for modality in _MODALITIES:
            keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": "", "Manufacturer": ""}
            matches, cut = self._find("SERIES", **keys, Modality=modality)
            if cut:
                yield _identifier("STUDY", StudyInstanceUID=study_uid)
                return
            series |= {tags.text(match, "SeriesInstanceUID"): match for match in matches}
        for series_uid, match in series.items():
            if tags.text(match, "Manufacturer") == PRODUCT:
                continue
            keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid}
            instances, cut = self._find("IMAGE", **keys, SOPInstanceUID="", SOPClassUID="")
            wanted = [
                tags.text(instance, "SOPInstanceUID")
                for instance in instances
                if tags.text(instance, "SOPClassUID") in ("", *PHOTOGRAPH_CLASSES)
            ]
            if cut or len(wanted) == len(instances):
                yield _identifier("SERIES", **keys)
            else:
                yield from (_identifier("IMAGE", **keys, SOPInstanceUID=uid) for uid in wanted)

    def _find(self, level: str, **keys: str) -> tuple[list[Dataset], bool]:
        """The matches, and whether the archive admits that there are more."""
        with self._link.use(FIND, "allow Study Root queries there") as association:
            answers = list(association.send_c_find(_identifier(level, **keys), FIND))
        cut = _last(answers).get("Status") in _CUT_SHORT
        if not cut:
            self._link.check(_last(answers), "C-FIND")
        return [match for status, match in answers if status.Status in _PENDING and match], cut

    def _incomplete(self) -> PermanentError:
        return PermanentError(
            f"{self._link.peer} does not list all the studies of one date and time; "
            "raise its limit on answers, or fetch by patient"
        )

    def _check(self, answer: Dataset, request: str) -> None:
        if failed := answer.get("NumberOfFailedSuboperations"):
            raise RetriableError(
                f"{self._link.peer} could not send {failed} of the photographs by {request}; "
                "look in its log and in ours"
            )
        self._link.check(answer, request)

    def _on_store(self, event: evt.Event) -> int:
        if self._on_file is None or self._failure:
            return _OUT_OF_RESOURCES
        try:
            self._on_file(event.encoded_dataset())
        except Exception as error:  # pynetdicom would only log it; `get` raises it again
            self._failure = error
            return _OUT_OF_RESOURCES
        self._received += 1
        return 0x0000


def _can_hold_photographs(modalities: Iterable[str]) -> bool:
    known = set(modalities) - {""}
    return not known or not known.isdisjoint(_MODALITIES)


def _identifier(level: str, **keys: str) -> Dataset:
    identifier = put(Dataset(), QueryRetrieveLevel=level, **keys)
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _last(answers: Iterable[tuple[Dataset, Dataset | None]]) -> Dataset:
    """The final status; an empty one if the archive fell silent."""
    return [Dataset(), *(status for status, _ in answers)][-1]
