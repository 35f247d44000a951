"""Rows of received DICOM objects: photographs in a study, and whatever was set aside."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property

from sqlalchemy import ColumnElement, bindparam, select

from clinical.review import Copy
from clinical.study import Photograph
from db import codec
from db.database import Transaction
from db.tables import objects
from db.work import Priority


class State(StrEnum):
    WAITING = "waiting"
    ANALYSED = "analysed"
    PARKED = "parked"
    DISMISSED = "dismissed"  # by itself, as a stray
    CLOSED = "closed"  # together with its study
    SET_ASIDE = "set_aside"


@dataclass(frozen=True)
class ObjectRow:
    id: int
    study_id: int | None
    uid: str
    digest: str
    file: str | None
    patient_id: str  # as received
    issuer: str
    state: str
    reason: str | None
    clashes: bool
    sender: str
    from_archive: bool
    fetched: bool
    tags: str | None
    corrected_tags: str | None
    route: str | None
    outcome: str | None
    analysed_with: str | None
    received_at: float

    @cached_property
    def photograph(self) -> Photograph:
        """With an admin's corrections."""
        return codec.photograph(self.corrected_tags or self.tags or "")

    @cached_property
    def copy(self) -> Copy:
        return Copy(
            photograph=self.photograph,
            digest=self.digest,
            received_at=self.received_at,
            outcome=codec.outcome(self.outcome),
        )

    @property
    def counts(self) -> bool:
        return self.state in (State.WAITING, State.ANALYSED, State.PARKED)


_ROWS = select(*(objects.c[field.name] for field in fields(ObjectRow))).order_by(objects.c.id)
_BY_ID = _ROWS.where(objects.c.id == bindparam("row"))
_BY_UID = _ROWS.where(objects.c.uid == bindparam("uid"))
_BY_STUDY = _ROWS.where(objects.c.study_id == bindparam("study"))
_own = objects.alias("own")
_TWINS = _ROWS.where(
    objects.c.uid.in_(select(_own.c.uid).where(_own.c.study_id == bindparam("study"))),
    objects.c.study_id != bindparam("study"),
)
_STUDY_OF = select(objects.c.study_id).where(objects.c.id == bindparam("row"))
_INSERT = objects.insert().returning(objects.c.id)
_UPDATE = objects.update().where(objects.c.id == bindparam("row"))


def get(tx: Transaction, object_id: int) -> ObjectRow | None:
    row = tx.execute(_BY_ID, {"row": object_id}).first()
    return ObjectRow(*row) if row else None


def with_uid(tx: Transaction, uid: str) -> list[ObjectRow]:
    return [ObjectRow(*row) for row in tx.execute(_BY_UID, {"uid": uid})]


def of_study(tx: Transaction, study_id: int) -> list[ObjectRow]:
    return [ObjectRow(*row) for row in tx.execute(_BY_STUDY, {"study": study_id})]


def twins(tx: Transaction, study_id: int) -> list[ObjectRow]:
    """Objects of other studies that share a UID with one of this study's."""
    return [ObjectRow(*row) for row in tx.execute(_TWINS, {"study": study_id})]


def of_patients(tx: Transaction, patient_ids: Collection[str]) -> list[ObjectRow]:
    return _newest(tx, objects.c.patient_id.in_(patient_ids), None)


def set_aside(tx: Transaction, limit: int | None, except_for: str | None = None) -> list[ObjectRow]:
    wanted = objects.c.reason.is_distinct_from(except_for)
    return _newest(tx, (objects.c.state == State.SET_ASIDE) & wanted, limit)


def clashing(tx: Transaction, limit: int | None) -> list[ObjectRow]:
    return _newest(tx, objects.c.clashes, limit)


def _newest(tx: Transaction, condition: ColumnElement[bool], limit: int | None) -> list[ObjectRow]:
    query = _ROWS.where(condition).order_by(None).order_by(objects.c.id.desc()).limit(limit)
    return [ObjectRow(*row) for row in tx.execute(query)]


def add(tx: Transaction, **values: object) -> int:
    object_id: int = tx.execute(_INSERT, values).scalar_one()
    return object_id


def update(tx: Transaction, object_id: int, **values: object) -> None:
    tx.execute(_UPDATE, values | {"row": object_id})


def waiting(now: float, priority: Priority) -> dict[str, object]:
    """The values that put an object in the queue, voiding an analysis under way."""
    state = {"state": State.WAITING, "reason": None, "priority": int(priority)}
    return state | {"due_at": now, "lease": None, "attempts": 0}


def delete(tx: Transaction, object_id: int) -> None:
    tx.execute(objects.delete().where(objects.c.id == object_id))


def files_in_use(tx: Transaction, names: Collection[str]) -> set[str]:
    return set(tx.scalars(select(objects.c.file).where(objects.c.file.in_(names))))


def study_of(tx: Transaction, object_id: int) -> int:
    study_id: int = tx.execute(_STUDY_OF, {"row": object_id}).scalar_one()
    return study_id
