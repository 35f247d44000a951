"""Which exams belong with a photograph. The result never depends on the order of the exams."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from clinical.identity import Identities
from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye, Patient


@dataclass(frozen=True, order=True)
class PassedOver:
    """An exam that was not used. It holds no values, as they may be another person's."""

    kind: ExamKind
    date: dt.date
    source: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Join:
    used: tuple[Exam, ...] = ()  # at most one of each kind
    passed_over: tuple[PassedOver, ...] = ()  # nearest first within a kind
    blocked: str | None = None  # why no exam was even considered

    @property
    def values(self) -> Mapping[Measurement, float]:
        return {m: value for exam in self.used for m, value in exam.values.items()}

    @property
    def missing(self) -> tuple[ExamKind, ...]:
        found = {exam.kind for exam in self.used}
        return tuple(kind for kind in ExamKind if kind not in found)


def join(
    patient: Patient,
    eye: Eye,
    photographed: dt.date,
    exams: Iterable[Exam],
    identities: Identities,
    window_days: int,
) -> Join:
    """Take, of each kind, the patient's reliable exam of this eye nearest the photograph."""
    exams = list(exams)
    own = {key for key in {exam.patient for exam in exams} if identities.same(patient.key, key)}
    births = {exam.birth_date for exam in exams if exam.patient in own} | {patient.birth_date}
    doubtful_id = len(births - {None}) > 1

    def objection(exam: Exam) -> str | None:
        if exam.patient not in own:
            return "filed under the same id with another or an ambiguous issuer"
        # Once an id has two birth dates, only an exam that repeats the photograph's is safe.
        if doubtful_id and (exam.birth_date is None or exam.birth_date != patient.birth_date):
            return "birth dates under this patient id disagree"
        if abs((exam.date - photographed).days) > window_days:
            return f"more than {window_days} days from the photograph"
        return exam.refusal or (None if exam.values else "no values")

    used: dict[ExamKind, Exam] = {}
    passed_over = []
    candidates = (
        e for e in exams if e.eye is eye and (e.patient in own or e.patient.id == patient.id)
    )
    for exam in sorted(candidates, key=lambda exam: _preference(exam, photographed)):
        reason = objection(exam)
        if reason is None and exam.kind not in used:
            used[exam.kind] = exam
        else:
            reason = reason or "a nearer or later exam was used"
            passed_over.append(PassedOver(exam.kind, exam.date, exam.source, reason))
    return Join(used=tuple(used.values()), passed_over=tuple(passed_over))


def _preference(exam: Exam, photographed: dt.date) -> tuple[object, ...]:
    """Nearest day first; between two days the earlier; on one day the latest."""
    clock = exam.time or dt.time.min
    return (
        list(ExamKind).index(exam.kind),
        abs(exam.date - photographed),
        exam.date,
        dt.datetime.max - dt.datetime.combine(exam.date, clock),
        # The rest only makes a tie fall the same way whatever the order of arrival.
        -len(exam.values),
        sorted(exam.values.items()),
        (exam.source, exam.device, exam.reference, exam.patient),
        (str(exam.time), str(exam.birth_date), str(exam.refusal)),
    )
