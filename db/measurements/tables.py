"""The tables of measurements, and how a record becomes a row."""

import datetime as dt
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Boolean, Column, Date, Double, Index, Integer, Table, Text, text

from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye
from clinical.records import Record
from db.tables import metadata

# One import, message, DICOM object or answer of the hospital's database.
batches = Table(
    "measurement_batches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("route", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("digest", Text, index=True),  # by which a resend is known
    Column("received_at", Double, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("complete", Boolean, nullable=False),
    Column("withdrawn_at", Double),
    Index(None, "route", "id"),
    sqlite_autoincrement=True,  # the audit trail names batches, so ids never return
)

# The records of a batch that were committed together. This spares `records` a second index,
# and bounds the work of telling studies about a large import.
parts = Table(
    "measurement_parts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("batch_id", Integer, nullable=False, index=True),
    Column("first_record", Integer, nullable=False),
    Column("last_record", Integer, nullable=False),
    Column("pending", Boolean, nullable=False),
    Index(
        "ix_measurement_parts_pending",
        "id",
        sqlite_where=text("pending = true"),
        postgresql_where=text("pending = true"),
    ),
)


def content() -> list[Column[Any]]:
    """The columns that `to_row` fills, in its order."""
    return [
        Column("patient_id", Text, nullable=False),
        Column("issuer", Text, nullable=False),
        Column("eye", Text, nullable=False),
        Column("date", Date, nullable=False),
        Column("time", Text, nullable=False),  # empty rather than NULL, so that it compares
        Column("birth_date", Date),
        Column("device", Text, nullable=False),
        Column("reference", Text, nullable=False),
        Column("kinds", Integer, nullable=False),  # one bit for each kind of exam that it states
        Column("refusals", Text, nullable=False),  # JSON, by kind
        *(Column(m.value, Double) for m in Measurement),
    ]


CONTENT = tuple(column.name for column in content())
SAME_OCCASION = ("patient_id", "date", "eye", "time", "reference")

records = Table(
    "measurement_records",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("batch_id", Integer, nullable=False),
    *content(),
    Index(None, "patient_id", "date"),
)

merges = Table(
    "patient_merges",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("batch_id", Integer, nullable=False, index=True),
    Column("retired_id", Text, nullable=False, index=True),
    Column("retired_issuer", Text, nullable=False),
    Column("surviving_id", Text, nullable=False, index=True),
    Column("surviving_issuer", Text, nullable=False),
)

# These bits are stored, so they must not follow the order of the enumeration.
_BITS = {
    ExamKind.RNFL: 1,
    ExamKind.BMO: 2,
    ExamKind.HRT: 4,
    ExamKind.FIELD: 8,
    ExamKind.REFRACTION: 16,
    ExamKind.RATIOS: 32,
}
_MEASUREMENTS = tuple(Measurement)
_EYES = {eye: eye.value for eye in Eye}  # drivers bind a plain str far faster than a subclass


def to_row(record: Record, also: tuple[ExamKind, ...] = ()) -> tuple[object, ...]:
    """A kind that stands only in `also` is stated to be deleted."""
    patient_id, issuer, eye, date, time, birth_date, device, reference, values, refusals = record
    return (
        patient_id,
        issuer,
        _EYES[eye],
        date,
        time.isoformat() if time else "",
        birth_date,
        device,
        reference,
        _kinds((*values, *refusals, *also)),
        json.dumps(refusals, sort_keys=True) if refusals else "",
        *map(values.get, _MEASUREMENTS),
    )


def exam_row(exam: Exam) -> tuple[object, ...]:
    refusals = {exam.kind: exam.refusal} if exam.refusal else {}
    who = (exam.patient.id, exam.patient.issuer, exam.eye)
    when = (exam.date, exam.time, exam.birth_date)
    record = Record(*who, *when, exam.device, exam.reference, exam.values, refusals)
    return to_row(record, (exam.kind,))


def to_exams(row: Sequence[Any], source: str) -> Iterable[Exam]:
    patient_id, issuer, eye, date, time, birth, device, reference, kinds, refused, *numbers = row
    values = {m: n for m, n in zip(_MEASUREMENTS, numbers, strict=True) if n is not None}
    refusals = json.loads(refused) if refused else {}
    when = (date, dt.time.fromisoformat(time) if time else None, birth)
    record = Record(patient_id, issuer, Eye(eye), *when, device, reference, values, refusals)
    return (record.exam(kind, source) for kind, bit in _BITS.items() if kinds & bit)


@lru_cache(4096)
def _kinds(stated: tuple[Measurement | ExamKind, ...]) -> int:
    return sum({_BITS[s.spec.exam if isinstance(s, Measurement) else s] for s in stated})
