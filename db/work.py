"""Claiming rows of work under expiring leases.

A row is due when `due_at` has passed. Claiming counts an attempt and moves `due_at` to the
lease's expiry, so the work of a killed process falls due again by itself. Whoever changes a
row's inputs clears its lease, and the holder's commit then finds that it no longer holds it.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cache
from typing import Any

from sqlalchemy import Select, Table, Update, bindparam, select

from db.database import Transaction
from db.tables import deliveries, objects, outages, studies


class Priority(IntEnum):
    LIVE = 0
    BULK = 1


class Step(StrEnum):
    ANALYSE = "analyse"
    ASSESS = "assess"
    DELIVER = "deliver"

    @property
    def table(self) -> Table:
        return {Step.ANALYSE: objects, Step.ASSESS: studies, Step.DELIVER: deliveries}[self]


@dataclass(frozen=True)
class Lane:
    """A queue. Each destination has its own, so that a dead one delays no other."""

    step: Step
    destination: str | None = None


@dataclass(frozen=True, kw_only=True)
class Lease:
    step: Step
    id: int
    token: str
    attempt: int
    priority: Priority


# Statements on the path of every study are built once; building costs more than running.
@cache
def _first(lane: Lane) -> Select[Any]:
    c = lane.step.table.c
    query = select(c.id, c.due_at, c.attempts).where(c.due_at.is_not(None))
    if lane.destination is not None:
        query = query.where(c.destination == lane.destination)
    return query.where(c.priority == bindparam("rank")).order_by(c.due_at).limit(1)


@cache
def _update(step: Step, *, leased: bool) -> Update:
    c = step.table.c
    statement = step.table.update().where(c.id == bindparam("row"))
    return statement.where(c.lease == bindparam("token")) if leased else statement


@cache
def _holder(step: Step) -> Select[Any]:
    return select(step.table.c.lease).where(step.table.c.id == bindparam("row"))


_PAUSE = select(outages.c.retry_at).where(outages.c.destination == bindparam("name"))


def _paused_until(tx: Transaction, lane: Lane) -> float:
    if lane.destination is None:
        return 0
    return tx.scalar(_PAUSE, {"name": lane.destination}) or 0


def next_due(
    tx: Transaction, lane: Lane, priorities: Sequence[Priority] = tuple(Priority)
) -> float | None:
    rows = (tx.execute(_first(lane), {"rank": int(rank)}).first() for rank in priorities)
    due: float | None = min((row.due_at for row in rows if row), default=None)
    return None if due is None else max(due, _paused_until(tx, lane))


def claim(
    tx: Transaction, lane: Lane, now: float, until: float, priorities: Sequence[Priority]
) -> Lease | None:
    if _paused_until(tx, lane) > now:
        return None
    for priority in priorities:
        row = tx.execute(_first(lane), {"rank": int(priority)}).first()
        if row and row.due_at <= now:
            token, attempt = uuid.uuid4().hex, row.attempts + 1
            values = {"row": row.id, "lease": token, "due_at": until, "attempts": attempt}
            tx.execute(_update(lane.step, leased=False), values)
            return Lease(step=lane.step, id=row.id, token=token, attempt=attempt, priority=priority)
    return None


def holds(tx: Transaction, lease: Lease) -> bool:
    return bool(tx.scalar(_holder(lease.step), {"row": lease.id}) == lease.token)


def change(tx: Transaction, lease: Lease, /, **values: object) -> bool:
    """Update the row and return True, unless the lease has been lost."""
    values |= {"row": lease.id, "token": lease.token}
    return tx.execute(_update(lease.step, leased=True), values).rowcount == 1


def renew(tx: Transaction, leases: Collection[Lease], until: float) -> None:
    for lease in leases:
        change(tx, lease, due_at=until)


def finish(tx: Transaction, lease: Lease, /, **values: object) -> bool:
    """Give the row up with its attempts forgiven; pass `due_at` for it to come round again."""
    return change(tx, lease, **{"due_at": None, "lease": None, "attempts": 0} | values)
