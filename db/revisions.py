"""Reports, which are added and never changed."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from clinical.report import Report
from db import codec
from db.database import Transaction
from db.tables import revisions


@dataclass(frozen=True)
class Revision:
    id: int
    report: Report


_ROWS = select(revisions.c.id, revisions.c.report)
_OF_STUDY = _ROWS.where(revisions.c.study_id == bindparam("study"))
_LATEST = _OF_STUDY.order_by(revisions.c.number.desc()).limit(1)
_BY_ID = _ROWS.where(revisions.c.id == bindparam("row"))
_INSERT = revisions.insert().returning(revisions.c.id)


def add(tx: Transaction, study_id: int, report: Report) -> Revision:
    row = {
        "study_id": study_id,
        "number": report.revision,
        "report": codec.encode(report),
        "withdrawal": report.withdrawn is not None,
        "patient_id": report.patient.id,
    }
    return Revision(tx.execute(_INSERT, row).scalar_one(), report)


def get(tx: Transaction, revision_id: int) -> Report:
    return codec.report(tx.execute(_BY_ID, {"row": revision_id}).one().report)


def latest(tx: Transaction, study_id: int) -> Revision | None:
    row = tx.execute(_LATEST, {"study": study_id}).first()
    return Revision(row.id, codec.report(row.report)) if row else None


def of_study(tx: Transaction, study_id: int) -> list[Revision]:
    rows = tx.execute(_OF_STUDY.order_by(revisions.c.number), {"study": study_id})
    return [Revision(row.id, codec.report(row.report)) for row in rows]


def studies_naming(tx: Transaction, patient_id: str) -> set[int]:
    return set(tx.scalars(select(revisions.c.study_id).where(revisions.c.patient_id == patient_id)))


def erase(tx: Transaction, study_id: int, concerned: Callable[[Report], bool]) -> None:
    ids = [revision.id for revision in of_study(tx, study_id) if concerned(revision.report)]
    tx.execute(revisions.delete().where(revisions.c.id.in_(ids)))
