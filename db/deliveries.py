"""The outbox: a row for each revision and destination, and the bytes that were rendered for it.

The rows of one study and destination form a line, and only its head has a due time.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from sqlalchemy import Select, bindparam, select

from db.database import Transaction
from db.tables import deliveries, outages, outputs, revisions, studies


class State(StrEnum):
    PENDING = "pending"
    COMMITTING = "committing"  # stored, and the archive has yet to confirm it
    DELIVERED = "delivered"
    REFUSED = "refused"  # waits for an admin
    SUPERSEDED = "superseded"
    CANCELLED = "cancelled"


OPEN = (State.PENDING, State.COMMITTING, State.REFUSED)


@dataclass(frozen=True)
class DeliveryRow:
    id: int
    study_id: int
    revision_id: int
    destination: str
    state: str
    reason: str | None
    exposed: bool
    planned_at: float
    delivered_at: float | None
    commitment_requests: int
    due_at: float | None
    lease: str | None
    revision: int
    withdrawal: bool
    study_uid: str


@dataclass(frozen=True)
class OutputRow:
    kind: str
    uid: str
    data: bytes | None
    committed: bool = False


@dataclass(frozen=True)
class Outage:
    destination: str
    since: float
    retry_at: float
    reason: str


_OWN = [deliveries.c[field.name] for field in fields(DeliveryRow) if field.name in deliveries.c]
_ROWS: Select[*tuple[Any, ...]] = (
    select(*_OWN, revisions.c.number, revisions.c.withdrawal, studies.c.uid)
    .join(revisions, revisions.c.id == deliveries.c.revision_id)
    .join(studies, studies.c.id == deliveries.c.study_id)
)
_BY_ID = _ROWS.where(deliveries.c.id == bindparam("row"))
_OF_STUDY = _ROWS.where(deliveries.c.study_id == bindparam("study")).order_by(deliveries.c.id)
_UPDATE = deliveries.update().where(deliveries.c.id == bindparam("row"))
_OUTPUTS = (
    select(outputs.c.kind, outputs.c.uid, outputs.c.data, outputs.c.committed)
    .where(outputs.c.delivery_id == bindparam("row"))
    .order_by(outputs.c.id)
)
_END_OUTAGE = outages.delete().where(outages.c.destination == bindparam("name"))


def get(tx: Transaction, delivery_id: int) -> DeliveryRow | None:
    row = tx.execute(_BY_ID, {"row": delivery_id}).first()
    return DeliveryRow(*row) if row else None


def of_study(tx: Transaction, study_id: int, destination: str | None = None) -> list[DeliveryRow]:
    rows = (DeliveryRow(*row) for row in tx.execute(_OF_STUDY, {"study": study_id}))
    return [row for row in rows if destination in (None, row.destination)]


def matching(
    tx: Transaction, states: Collection[State], destination: str | None, limit: int | None
) -> list[DeliveryRow]:
    query = _ROWS.order_by(deliveries.c.id.desc()).limit(limit)
    if states:
        query = query.where(deliveries.c.state.in_(states))
    if destination:
        query = query.where(deliveries.c.destination == destination)
    return [DeliveryRow(*row) for row in tx.execute(query)]


def add(tx: Transaction, **values: object) -> None:
    tx.execute(deliveries.insert(), values | {"state": State.PENDING})


def update(tx: Transaction, delivery_id: int, **values: object) -> None:
    tx.execute(_UPDATE, values | {"row": delivery_id})


def close(tx: Transaction, delivery_id: int, state: State, reason: str | None = None) -> None:
    update(tx, delivery_id, state=state, reason=reason, due_at=None, lease=None)


def advance(tx: Transaction, study_id: int, destination: str) -> None:
    """Give the head of the line its due time. A refused head keeps the rest waiting."""
    line = of_study(tx, study_id, destination)
    head = next((row for row in line if row.state in (State.PENDING, State.REFUSED)), None)
    if head and head.state == State.PENDING and head.due_at is None:
        update(tx, head.id, due_at=head.planned_at)


def rendered(tx: Transaction, delivery_id: int) -> list[OutputRow]:
    return [OutputRow(*row) for row in tx.execute(_OUTPUTS, {"row": delivery_id})]


def keep_rendered(tx: Transaction, delivery_id: int, rows: Iterable[OutputRow]) -> None:
    for row in rows:
        tx.execute(outputs.insert(), vars(row) | {"delivery_id": delivery_id})


def discard_rendered(tx: Transaction, delivery_id: int) -> None:
    tx.execute(outputs.delete().where(outputs.c.delivery_id == delivery_id))


def awaiting_commitment(tx: Transaction, transaction_uid: str) -> DeliveryRow | None:
    row = tx.execute(_ROWS.where(deliveries.c.transaction_uid == transaction_uid)).first()
    return DeliveryRow(*row) if row else None


def confirm(tx: Transaction, delivery_id: int, uids: Collection[str]) -> bool:
    """Note what the archive has committed to, and return whether that is everything."""
    own = outputs.c.delivery_id == delivery_id
    tx.execute(outputs.update().where(own, outputs.c.uid.in_(uids)), {"committed": True})
    return tx.scalar(select(outputs.c.id).where(own, ~outputs.c.committed).limit(1)) is None


def current_outages(tx: Transaction) -> dict[str, Outage]:
    return {row.destination: Outage(*row) for row in tx.execute(select(outages))}


def set_outage(tx: Transaction, outage: Outage) -> None:
    end_outage(tx, outage.destination)
    tx.execute(outages.insert(), vars(outage))


def end_outage(tx: Transaction, destination: str) -> None:
    tx.execute(_END_OUTAGE, {"name": destination})
