"""Reading a patient's exams and merges, telling studies what changed, and erasing."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, and_, bindparam, exists, or_, select, text

from clinical.identity import Identities, Merge
from clinical.measurements import Exam
from clinical.patient import PatientId
from clinical.records import is_deletion, occasion, reconcile
from db.database import Transaction
from db.measurements import tables
from db.measurements.batches import Route
from db.measurements.tables import CONTENT, SAME_OCCASION, batches, parts, records, to_exams

Touch = Callable[[Transaction, Collection[str] | Select[Any], float | None], object]

_ANNOUNCED_AT_ONCE = 10_000  # records; keeps the write lock short after a large import
_PENDING = text("pending = true")  # spelt as in the partial index, or SQLite would not use it
_IDS = bindparam("ids", type_=records.c.patient_id.type, expanding=True)
_merges = tables.merges.c
_MERGES_NAMING = (
    select(tables.merges)
    .join(batches, batches.c.id == _merges.batch_id)
    .where(batches.c.withdrawn_at.is_(None))
    .where(or_(_merges.retired_id.in_(_IDS), _merges.surviving_id.in_(_IDS)))
    .order_by(_merges.id)
)
_ARRIVAL = (batches.c.id, batches.c.route, batches.c.source, batches.c.received_at)
_RECORDS_OF = (
    select(*_ARRIVAL, batches.c.withdrawn_at, *records.c[CONTENT])
    .join_from(records, batches, batches.c.id == records.c.batch_id)
    .where(records.c.patient_id.in_(_IDS))
    .order_by(records.c.batch_id, records.c.id)
)


class State(StrEnum):
    CURRENT = "current"
    REPLACED = "replaced"
    DELETED = "deleted"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True, kw_only=True)
class Version:
    """An exam as one batch stated it."""

    exam: Exam
    batch_id: int
    received_at: float
    state: State
    corrects: bool = False


@dataclass(frozen=True, kw_only=True)
class PatientHistory:
    ids: frozenset[str]  # the one asked for, and all that merges link to it
    merges: tuple[Merge, ...]  # oldest first
    known: frozenset[PatientId]
    versions: tuple[Version, ...]  # oldest first

    @property
    def exams(self) -> tuple[Exam, ...]:
        """Those that hold now, refused ones included, under any issuer."""
        return tuple(version.exam for version in self.versions if version.state is State.CURRENT)


def history(
    tx: Transaction, patient_id: str, aliases: Sequence[Sequence[str]] = ()
) -> PatientHistory:
    """With the issuers' `aliases`, a correction may name another alias than the exam did."""
    ids, merged = _linked(tx, {patient_id})
    rows = tx.execute(_RECORDS_OF, {"ids": sorted(ids)}).all()
    known = {PatientId(row.patient_id, row.issuer) for row in rows if row.withdrawn_at is None}
    known |= {patient for merge in merged for patient in (merge.retired, merge.surviving)}
    identities = Identities(aliases=aliases, known=known, merges=merged)
    versions = _versions(rows, {patient: identities.person(patient) for patient in known})
    return PatientHistory(
        ids=frozenset(ids), merges=tuple(merged), known=frozenset(known), versions=tuple(versions)
    )


def related_ids(tx: Transaction, patient_id: str) -> set[str]:
    return _linked(tx, {patient_id})[0]


def merges(tx: Transaction, patient_id: str) -> list[Merge]:
    return _linked(tx, {patient_id})[1]


def last_stated(tx: Transaction, ids: Collection[str], source: str) -> dict[object, Exam]:
    """What one source holds by its own account, whatever merges say; by patient and occasion."""
    rows = tx.execute(_RECORDS_OF, {"ids": sorted(ids)})
    valid = (row for row in rows if row.source == source and row.withdrawn_at is None)
    last = {(e.patient, occasion(e)): e for row in valid for e in to_exams(row[5:], source)}
    return {key: exam for key, exam in last.items() if not is_deletion(exam)}


def _linked(tx: Transaction, ids: set[str]) -> tuple[set[str], list[Merge]]:
    while True:
        rows = tx.execute(_MERGES_NAMING, {"ids": sorted(ids)}).all()
        named = {name for row in rows for name in (row.retired_id, row.surviving_id)}
        if named <= ids:
            return ids, [Merge(PatientId(*row[2:4]), PatientId(*row[4:6])) for row in rows]
        ids = ids | named


def _versions(rows: Sequence[Row[Any]], persons: dict[PatientId, PatientId]) -> list[Version]:
    versions: list[Version] = []
    lineages: dict[object, list[int]] = {}  # positions in `versions`, by exam
    for (batch_id, route, source, at, withdrawn_at), group in groupby(rows, lambda row: row[:5]):
        stated = reconcile(exam for row in group for exam in to_exams(row[5:], source))
        # Deletions first: an exam that moves to a merged id is deleted under the other one.
        for exam in sorted(stated, key=lambda exam: not is_deletion(exam)):
            version = Version(exam=exam, batch_id=batch_id, received_at=at, state=State.CURRENT)
            if withdrawn_at is not None:
                versions.append(replace(version, state=State.WITHDRAWN))
                continue
            lineage = lineages.setdefault((persons[exam.patient], occasion(exam)), [])
            # Files come in any order, so one that repeats an old value undoes no correction.
            if route == Route.FILE and any(versions[index].exam == exam for index in lineage):
                continue
            if lineage and versions[lineage[-1]].state is State.CURRENT:
                fate = State.DELETED if is_deletion(exam) else State.REPLACED
                versions[lineage[-1]] = replace(versions[lineage[-1]], state=fate)
            if not is_deletion(exam):
                versions.append(replace(version, corrects=True) if lineage else version)
                lineage.append(len(versions) - 1)
    return versions


def has_news(tx: Transaction) -> bool:
    return tx.scalar(select(parts.c.id).where(_PENDING).limit(1)) is not None


def announce(tx: Transaction, now: float, recent_days: float, touch: Touch) -> bool:
    """Name the patients whose studies need another look. False if there was no news.

    A large import takes many calls, and smaller news overtakes it.
    """
    size = (parts.c.last_record - parts.c.first_record + 1).label("size")
    pending = select(parts, size, batches.c.source, batches.c.withdrawn_at).where(_PENDING)
    pending = pending.join(batches, batches.c.id == parts.c.batch_id)
    news = tx.execute(pending.order_by(size, parts.c.id).limit(20)).all()
    room = _ANNOUNCED_AT_ONCE
    for part in news:
        if room < part.size and room < _ANNOUNCED_AT_ONCE:
            break
        room -= part.size
        _announce(tx, part, now - recent_days * 86400, touch)
        tx.execute(parts.update().where(parts.c.id == part.id).values(pending=False))
    return bool(news)


def _announce(tx: Transaction, part: Row[Any], recent: float, touch: Touch) -> None:
    patients = select(records.c.patient_id).where(
        records.c.id.between(part.first_record, part.last_record),
        records.c.batch_id == part.batch_id,
    )
    withdrawn = part.withdrawn_at is not None
    touch(tx, patients, None if withdrawn else recent)
    corrected = patients.where(restated(records, part.source, lambda batch: batch < part.batch_id))
    if not withdrawn and tx.scalar(corrected.limit(1)) is not None:
        touch(tx, corrected, None)

    # Few patients have other ids, so those who do are looked at one by one.
    name = records.c.patient_id
    merged = or_(*(exists().where(c == name) for c in (_merges.retired_id, _merges.surviving_id)))
    for patient_id in tx.scalars(patients.where(merged).distinct()).all():
        past = history(tx, patient_id)
        stated = [v for v in past.versions if v.batch_id == part.batch_id]
        new = not withdrawn and stated and not any(version.corrects for version in stated)
        touch(tx, past.ids, recent if new else None)

    pairs = select(_merges.retired_id, _merges.surviving_id)
    if ids := {
        i for pair in tx.execute(pairs.where(_merges.batch_id == part.batch_id)) for i in pair
    }:
        touch(tx, _linked(tx, ids)[0], None)


def restated(
    row: Any, source: str, among: Callable[[ColumnElement[int]], ColumnElement[bool]]
) -> ColumnElement[bool]:
    """Whether a batch of `source` whose number passes `among` also states an exam of `row`."""
    other = records.alias()
    return (
        exists()
        .where(
            *(other.c[name] == row.c[name] for name in SAME_OCCASION),
            other.c.kinds.bitwise_and(row.c.kinds) != 0,
            among(other.c.batch_id),
            in_force(other.c.batch_id, source),
        )
        .correlate_except(other)
    )


def in_force(batch_id: ColumnElement[int], source: str) -> ColumnElement[bool]:
    batch = batches.alias()
    valid = (batch.c.id == batch_id, batch.c.source == source, batch.c.withdrawn_at.is_(None))
    return exists().where(*valid).correlate_except(batch)


def erase(tx: Transaction, patients: Collection[PatientId]) -> int:
    """Remove every record and merge of exactly these ids; returns how many there were."""
    emptied: list[int] = []
    for patient in patients:
        own = and_(records.c.patient_id == patient.id, records.c.issuer == patient.issuer)
        emptied += tx.scalars(records.delete().where(own).returning(records.c.batch_id))
        named = or_(
            and_(_merges.retired_id == patient.id, _merges.retired_issuer == patient.issuer),
            and_(_merges.surviving_id == patient.id, _merges.surviving_issuer == patient.issuer),
        )
        emptied += tx.scalars(tables.merges.delete().where(named).returning(_merges.batch_id))
    for batch_id in set(emptied):
        # A digest could confirm a guess at the message that it was made from.
        tx.execute(batches.update().where(batches.c.id == batch_id).values(digest=None))
    return len(emptied)
