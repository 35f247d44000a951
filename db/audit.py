"""The append-only trail. Nothing that is recorded here may name a patient."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select

from db.database import Transaction
from db.tables import audit, studies


@dataclass(frozen=True)
class Entry:
    at: float
    action: str
    study_uid: str | None
    actor: str
    detail: str
    seconds: float | None


def record(
    tx: Transaction,
    action: str,
    detail: str = "",
    *,
    study_id: int | None = None,
    actor: str = "service",
    seconds: float | None = None,
) -> None:
    row = {"action": action, "detail": detail, "study_id": study_id, "actor": actor}
    tx.execute(audit.insert(), row | {"at": time.time(), "seconds": seconds})


def entries(
    tx: Transaction,
    *,
    study_id: int | None = None,
    action: str | None = None,
    since: float | None = None,
    limit: int | None = None,
) -> Iterator[Entry]:
    """Newest first."""
    c = audit.c
    query = select(c.at, c.action, studies.c.uid, c.actor, c.detail, c.seconds)
    query = query.outerjoin(studies, studies.c.id == c.study_id).limit(limit)
    if study_id is not None:
        query = query.where(c.study_id == study_id)
    if action:
        query = query.where(c.action == action)
    if since is not None:
        query = query.where(c.at >= since)
    return (Entry(*row) for row in tx.execute(query.order_by(c.at.desc(), c.id.desc())))
