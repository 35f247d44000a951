"""What sources say about exams, and which of two statements about one exam holds."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye, PatientId


class Column(StrEnum):
    """What a source can say besides the measurements. The value is the name in import files."""

    PATIENT_ID = "patient_id"
    EYE = "eye"
    DATE = "date"
    ISSUER = "issuer"
    BIRTH_DATE = "birth_date"
    TIME = "time"
    DEVICE = "device"
    EXAM_ID = "exam_id"

    SPHERE = "sphere"
    CYLINDER = "cylinder"
    MEAN_DEFECT = "mean_defect"

    OCT_QUALITY = "oct_quality"
    CIRCLE_DIAMETER = "circle_diameter"
    HRT_SD = "hrt_sd"
    FIELD_PATTERN = "field_pattern"
    FIXATION_LOSSES = "fixation_losses"
    FALSE_POSITIVES = "false_positives"
    FALSE_NEGATIVES = "false_negatives"


COLUMNS: tuple[str, ...] = tuple(column.value for column in (*Column, *Measurement))
REQUIRED = (Column.PATIENT_ID, Column.EYE, Column.DATE)
IDENTITY = (*REQUIRED, Column.ISSUER, Column.BIRTH_DATE, Column.TIME, Column.DEVICE, Column.EXAM_ID)

# Unchecked text by column. Each route gets this far by itself, and all share the checks after it.
Cells = Mapping[str, str]


class Record(NamedTuple):
    """One checked row: one eye at one time, with any kinds of exam.

    A tuple, because an import makes millions.
    """

    patient_id: str
    issuer: str
    eye: Eye
    date: dt.date
    time: dt.time | None
    birth_date: dt.date | None
    device: str
    reference: str
    values: Mapping[Measurement, float]
    refusals: Mapping[ExamKind, str]

    def exams(self, source: str) -> list[Exam]:
        stated = {m.spec.exam for m in self.values} | self.refusals.keys()
        return [self.exam(kind, source) for kind in ExamKind if kind in stated]

    def exam(self, kind: ExamKind, source: str) -> Exam:
        return Exam(
            patient=PatientId(self.patient_id, self.issuer),
            eye=self.eye,
            kind=kind,
            date=self.date,
            time=self.time,
            birth_date=self.birth_date,
            device=self.device,
            reference=self.reference,
            source=source,
            values={m: value for m, value in self.values.items() if m.spec.exam is kind},
            refusal=self.refusals.get(kind),
        )


def occasion(exam: Exam) -> tuple[object, ...]:
    """Two statements of one patient with the same occasion are about the same exam."""
    return (exam.source, exam.eye, exam.kind, exam.date, exam.time, exam.reference)


def deletion(exam: Exam) -> Exam:
    """The statement that an exam no longer exists: it has neither values nor a refusal."""
    return replace(exam, values={}, refusal=None)


def is_deletion(exam: Exam) -> bool:
    return not exam.values and exam.refusal is None


CONTRADICTION = "the source gives different results for one exam; add a time or an exam_id"


def reconcile(exams: Iterable[Exam]) -> list[Exam]:
    """One statement for each exam, out of those that came together and so have no order.

    A reliable result beats a refused one, as when a test was repeated. Reliable results that
    differ are refused, since one of them may be the other eye's.
    """
    rivals: dict[object, list[Exam]] = {}
    for exam in exams:
        rivals.setdefault((exam.patient, occasion(exam)), []).append(exam)
    return [group[0] if len(group) == 1 else _prevailing(group) for group in rivals.values()]


def _prevailing(rivals: list[Exam]) -> Exam:
    best = min(rivals, key=lambda exam: (is_deletion(exam), exam.refusal is not None, repr(exam)))
    reliable = [exam for exam in rivals if exam.values and exam.refusal is None]
    if any((exam.values, exam.birth_date) != (best.values, best.birth_date) for exam in reliable):
        return replace(best, values={}, refusal=CONTRADICTION)
    return best
