"""Specialists' diagnoses, for training. They never reach a report."""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from clinical.patient import PatientId
from db.database import Transaction
from db.tables import labels


@dataclass(frozen=True)
class Label:
    patient_id: str
    issuer: str
    eye: str
    date: dt.date
    label: str
    birth_date: dt.date | None

    @property
    def patient(self) -> PatientId:
        return PatientId(self.patient_id, self.issuer)


_SAME = labels.delete().where(*(key == bindparam(key.name) for key in labels.primary_key))


def put(tx: Transaction, rows: Sequence[Label]) -> None:
    """A later diagnosis of the same patient, eye and date replaces the earlier."""
    if rows:
        values = [vars(row) for row in rows]
        tx.execute(_SAME, values)
        tx.execute(labels.insert(), values)


def of_patients(tx: Transaction, patient_ids: Collection[str]) -> list[Label]:
    query = select(labels).where(labels.c.patient_id.in_(patient_ids))
    return [Label(*row) for row in tx.execute(query)]


def erase(tx: Transaction, patient: PatientId) -> None:
    own = labels.c.patient_id == patient.id, labels.c.issuer == patient.issuer
    tx.execute(labels.delete().where(*own))
