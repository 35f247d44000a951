"""Rows of studies: finding them, and marking them for assessment."""

import datetime as dt
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Double,
    Integer,
    Select,
    Update,
    bindparam,
    case,
    exists,
    func,
    null,
    select,
)

from clinical.assessment import Finding
from clinical.errors import PermanentError
from clinical.patient import PatientId
from clinical.study import Photograph, StudyState
from db.database import Transaction
from db.measurements.store import related_ids
from db.tables import objects, studies, study_uids
from db.work import Priority


class Sending(StrEnum):
    """What the next assessment sends."""

    CHANGES = "changes"
    NOTHING = "nothing"
    ALWAYS = "always"  # the latest revision, to whoever lacks it


@dataclass(frozen=True)
class StudyRow:
    id: int
    uid: str
    patient_id: str
    issuer: str
    accession: str
    date: dt.date | None
    state: str
    reason: str | None
    findings: str  # such as "R=suspect L=none"
    model_version: str | None
    sending: str
    closed: str | None
    received_at: float
    waiting_since: float | None
    vouched_at: float
    priority: int
    offered: int | None


@dataclass(frozen=True)
class Filter:
    uids: Collection[str] = ()
    patient_id: str | None = None  # or any id that a merge links to it
    accession: str | None = None
    since: dt.date | None = None
    until: dt.date | None = None
    state: StudyState | None = None
    finding: Finding | None = None
    model_version: str | None = None
    closed_too: bool = True  # retracted and dismissed ones

    def conditions(self, tx: Transaction) -> Iterator[ColumnElement[bool]]:
        c = studies.c
        if self.uids:
            yield c.id.in_(select(study_uids.c.study_id).where(study_uids.c.uid.in_(self.uids)))
        if self.patient_id is not None:
            yield c.patient_id.in_(related_ids(tx, self.patient_id))
        for name in ("accession", "state", "model_version"):
            if (value := getattr(self, name)) is not None:
                yield c[name] == value
        if not self.closed_too:
            yield c.state.not_in((StudyState.RETRACTED, StudyState.DISMISSED))
        if self.since:
            yield c.date >= self.since
        if self.until:
            yield c.date <= self.until
        if self.finding:
            yield c.findings.contains(f"={self.finding}")


_ROWS = select(*(studies.c[field.name] for field in fields(StudyRow)))
_BY_ID = _ROWS.where(studies.c.id == bindparam("study"))
_BY_UID = _ROWS.join(study_uids).where(study_uids.c.uid == bindparam("uid"))
_UPDATE = studies.update().where(studies.c.id == bindparam("study"))
# A study falls due only once its photographs are analysed, so the queue never holds dead wood.
# Adding "" or 0 to a column keeps the planner off its index where that would be the slower way.
_ANALYSING = exists().where(objects.c.study_id == studies.c.id, objects.c.state + "" == "waiting")
_SCHEDULE = _UPDATE.values(due_at=case((_ANALYSING, null()), else_=studies.c.settles_at))
_ADOPT = _UPDATE.values(
    model_version=func.coalesce(studies.c.model_version, bindparam("version"))
).returning(studies.c.model_version)


def get(tx: Transaction, study_id: int) -> StudyRow:
    return StudyRow(*tx.execute(_BY_ID, {"study": study_id}).one())


def find(tx: Transaction, uid: str) -> StudyRow | None:
    row = tx.execute(_BY_UID, {"uid": uid}).first()
    return StudyRow(*row) if row else None


def numbered(tx: Transaction, number: str) -> StudyRow | None:
    if not re.fullmatch("[0-9]{1,9}", number):
        return None
    row = tx.execute(_BY_ID, {"study": int(number)}).first()
    return StudyRow(*row) if row else None


def require(tx: Transaction, uid: str) -> StudyRow:
    if study := find(tx, uid):
        return study
    raise PermanentError("no study has this UID; `opticdisc studies list` shows those known")


def matching(
    tx: Transaction, wanted: Filter, limit: int | None = None, before: int | None = None
) -> list[StudyRow]:
    """Newest first; `before` is the id at which the last page ended."""
    query = _ROWS.where(*wanted.conditions(tx)).order_by(studies.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(studies.c.id < before)
    return [StudyRow(*row) for row in tx.execute(query)]


def count(tx: Transaction, wanted: Filter) -> int:
    return tx.scalar(select(func.count()).select_from(studies).where(*wanted.conditions(tx))) or 0


def of_patients(tx: Transaction, patient_ids: Collection[str]) -> list[StudyRow]:
    query = _ROWS.where(studies.c.patient_id.in_(patient_ids))
    return [StudyRow(*row) for row in tx.execute(query)]


def known_patients(tx: Transaction, patient_ids: Collection[str]) -> set[PatientId]:
    """The issuers under which these ids have come in any DICOM object that still counts."""
    received = select(objects.c.patient_id, objects.c.issuer).where(
        objects.c.patient_id.in_(patient_ids),
        objects.c.study_id.is_not(None),
        objects.c.corrected_tags.is_(None),
    )
    filed = select(studies.c.patient_id, studies.c.issuer).where(
        studies.c.patient_id.in_(patient_ids)
    )
    return {PatientId(*row) for row in tx.execute(received.union(filed))}


def create(tx: Transaction, photograph: Photograph, now: float, priority: Priority) -> int:
    row = {
        "uid": photograph.study.uid,
        "patient_id": photograph.patient.id,
        "issuer": photograph.patient.issuer,
        "accession": photograph.study.accession,
        "date": photograph.study.date or photograph.date,
        "state": StudyState.WAITING,
        "sending": Sending.CHANGES,
        "received_at": now,
        "settles_at": now,
        "priority": int(priority),
    }
    study_id: int = tx.execute(studies.insert().returning(studies.c.id), row).scalar_one()
    alias(tx, study_id, photograph.study.uid)
    return study_id


def alias(tx: Transaction, study_id: int, uid: str) -> None:
    tx.execute(study_uids.insert(), {"uid": uid, "study_id": study_id})


def uids(tx: Transaction, study_id: int) -> list[str]:
    return list(tx.scalars(select(study_uids.c.uid).where(study_uids.c.study_id == study_id)))


def update(tx: Transaction, study_id: int, **values: object) -> None:
    tx.execute(_UPDATE, values | {"study": study_id})


def adopt_model(tx: Transaction, study_id: int, version: str) -> str:
    """Return the study's bundle, which is `version` unless it already has one."""
    adopted: str = tx.execute(_ADOPT, {"study": study_id, "version": version}).scalar_one()
    return adopted


def schedule(tx: Transaction, study_id: int) -> None:
    tx.execute(_SCHEDULE, {"study": study_id})


def _touching(*conditions: ColumnElement[bool]) -> Update:
    """Live work is never demoted, and a pending send is never silenced."""
    c, priority = studies.c, bindparam("rank", type_=Integer)
    now, at = bindparam("now", type_=Double), bindparam("at", type_=Double)
    waiting = c.state == StudyState.WAITING
    sending = case(
        (c.sending == Sending.ALWAYS, c.sending),
        ((c.state != StudyState.REPORTED) & (bindparam("send") == Sending.NOTHING), c.sending),
        else_=bindparam("send"),
    )
    settles_at = case((waiting & (c.settles_at > at), c.settles_at), else_=at)
    return (
        studies.update()
        .where(*conditions)
        .values(
            state=StudyState.WAITING,
            priority=case((waiting & (c.priority < priority), c.priority), else_=priority),
            sending=sending,
            waiting_since=func.coalesce(c.waiting_since, now),
            settles_at=settles_at,
            due_at=case((_ANALYSING, null()), else_=settles_at),
            lease=None,
            attempts=0,
        )
    )


_TOUCH = _touching(studies.c.id == bindparam("study"))


def touch(
    tx: Transaction,
    study_id: int,
    now: float,
    *,
    delay: float = 0,
    priority: Priority = Priority.LIVE,
    sending: Sending = Sending.CHANGES,
) -> None:
    """Its inputs have changed: assess it again, and void any assessment under way."""
    values = {"study": study_id, "now": now, "at": now + delay, "rank": int(priority)}
    tx.execute(_TOUCH, values | {"send": str(sending)})


def touch_patients(
    tx: Transaction,
    patient_ids: Collection[str] | Select[Any],
    received_since: float | None,
    *,
    now: float,
) -> None:
    """Measurements or ids have changed for studies received since then, or for all."""
    c = studies.c
    concerned = (c.patient_id.in_(patient_ids), c.closed.is_(None))
    values = {"now": now, "at": now, "rank": int(Priority.LIVE), "send": str(Sending.CHANGES)}
    tx.execute(_touching(*concerned, c.received_at + 0 >= (received_since or 0)), values)
    # An older one that is being assessed anyway takes them in, but is neither sent nor hurried.
    values |= {"rank": int(Priority.BULK), "send": str(Sending.NOTHING)}
    tx.execute(_touching(*concerned, c.state + "" == StudyState.WAITING), values)


def settle(tx: Transaction, study_id: int, at: float) -> None:
    """The sender has finished, so the quiet period may end early."""
    waiting = (studies.c.state == StudyState.WAITING) & studies.c.lease.is_(None)
    early = _UPDATE.where(waiting, studies.c.settles_at > at)
    if tx.execute(early, {"study": study_id, "settles_at": at}).rowcount:
        schedule(tx, study_id)


def delete(tx: Transaction, study_id: int) -> None:
    tx.execute(studies.delete().where(studies.c.id == study_id))
