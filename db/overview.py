"""Counts for `status`, /health and /metrics. Each reads an index of open work or recent events."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import case, func, select

from clinical.study import StudyState
from db import deliveries as outbox
from db.database import Transaction
from db.tables import audit, deliveries, objects, studies
from db.work import Priority


@dataclass(frozen=True)
class Queue:
    destination: str
    pending: int
    committing: int
    refused: int
    overdue_since: float | None
    failing_since: float | None
    reason: str | None


@dataclass(frozen=True)
class Overview:
    photographs_waiting: int
    studies_waiting: int
    oldest_waiting_since: float | None
    live_waiting_since: float | None  # a bulk reprocess may rightly take all night
    held: int
    parked: int
    uid_clashes: int
    destinations: list[Queue]


@dataclass(frozen=True)
class Activity:
    action: str
    actor: str
    detail: str
    count: int
    seconds: float


def overview(tx: Transaction, destinations: Sequence[str], now: float) -> Overview:
    s, o = studies.c, objects.c
    open_states = s.state.in_((StudyState.WAITING, StudyState.HELD, StudyState.PARKED))
    by_state = select(s.state, func.count(), func.min(s.waiting_since)).where(open_states)
    states = {row[0]: row for row in tx.execute(by_state.group_by(s.state))}
    counts = {state: states[state][1] if state in states else 0 for state in StudyState}
    live = select(func.min(s.waiting_since)).where(
        s.state == StudyState.WAITING, s.priority == int(Priority.LIVE)
    )
    return Overview(
        photographs_waiting=tx.scalar(select(func.count()).where(o.state == "waiting")) or 0,
        studies_waiting=counts[StudyState.WAITING],
        oldest_waiting_since=states[StudyState.WAITING][2] if counts[StudyState.WAITING] else None,
        live_waiting_since=tx.scalar(live),
        held=counts[StudyState.HELD],
        parked=counts[StudyState.PARKED],
        uid_clashes=tx.scalar(select(func.count()).where(o.clashes)) or 0,
        destinations=_queues(tx, destinations, now),
    )


def _queues(tx: Transaction, names: Sequence[str], now: float) -> list[Queue]:
    d = deliveries.c
    live = case((d.priority == int(Priority.LIVE), d.planned_at), else_=now)
    query = select(d.destination, d.state, func.count(), func.min(live))
    rows = tx.execute(query.where(d.state.in_(outbox.OPEN)).group_by(d.destination, d.state)).all()
    counts = {(row[0], row[1]): row[2] for row in rows}
    overdue = {row[0]: row[3] for row in rows if row[1] == outbox.State.PENDING and row[3] < now}
    outages = outbox.current_outages(tx)
    queues = []
    # A destination that has left the configuration still shows while something is owed to it.
    for name in dict.fromkeys([*names, *(row[0] for row in rows)]):
        pending, committing, refused = (counts.get((name, state), 0) for state in outbox.OPEN)
        outage = outages.get(name) if pending else None
        reason = outage.reason if outage else None
        if name not in names:
            reason = "it is not in the configuration; restore it, or cancel its deliveries"
        since = outage.since if outage else None
        queues.append(Queue(name, pending, committing, refused, overdue.get(name), since, reason))
    return queues


def activity(tx: Transaction, since: float) -> list[Activity]:
    """The timed steps of the audit trail, summed."""
    a = audit.c
    keys = (a.action, a.actor, a.detail)
    query = select(*keys, func.count(), func.sum(a.seconds)).where(a.at >= since)
    return [
        Activity(*row) for row in tx.execute(query.where(a.seconds.is_not(None)).group_by(*keys))
    ]


def bulk_waiting(tx: Transaction) -> int:
    waiting = studies.c.state == StudyState.WAITING, studies.c.priority == int(Priority.BULK)
    return tx.scalar(select(func.count()).where(*waiting)) or 0
