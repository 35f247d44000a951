"""Who is owed which revision, and when it should go."""

from collections.abc import Sequence

from clinical.errors import PermanentError
from clinical.report import Report
from config.destinations import Destination
from db import audit, codec, deliveries, revisions
from db.database import Transaction
from db.deliveries import DeliveryRow, State
from db.revisions import Revision
from worker.case import Case
from worker.site import Site, admin_name

_ABANDONED = (State.SUPERSEDED, State.CANCELLED)
_RESEND_SECONDS = 2  # after an archive has said that it lacks something


def last_seen(line: Sequence[DeliveryRow]) -> DeliveryRow | None:
    """The delivery that may stand in the destination's chart; none after a withdrawal."""
    last = next((row for row in reversed(line) if row.exposed), None)
    return None if last is None or last.withdrawal else last


def plan(tx: Transaction, site: Site, case: Case, revision: Revision, *, at_once: bool) -> None:
    """Queue the revision for each destination that wants it, in place of any not yet sent."""
    report, now = revision.report, site.clock()
    rows = deliveries.of_study(tx, case.row.id)
    for destination in site.settings.destinations:
        line = [row for row in rows if row.destination == destination.name]
        if any(r.revision_id == revision.id and r.state not in _ABANDONED for r in line):
            continue
        for row in line:
            # A withdrawal concerns another chart, so no later revision stands in for it.
            unsent = row.state == State.PENDING and not row.exposed
            if (unsent or row.state == State.REFUSED) and not row.withdrawal:
                deliveries.close(tx, row.id, State.SUPERSEDED)
        withdrawals = [index for index, row in enumerate(line) if row.withdrawal]
        seen = last_seen(line[withdrawals[-1] + 1 :] if withdrawals else line)
        if seen or (not report.withdrawn and _wanted(case, destination, report)):
            before = revisions.get(tx, seen.revision_id) if seen else None
            planned_at = now if at_once else _when(destination, case, report, before, now)
            deliveries.add(
                tx,
                study_id=case.row.id,
                revision_id=revision.id,
                destination=destination.name,
                planned_at=planned_at,
                priority=case.row.priority,
            )
        deliveries.advance(tx, case.row.id, destination.name)


def _wanted(case: Case, destination: Destination, report: Report) -> bool:
    findings = {eye.finding for eye in report.eyes}
    for routing in (codec.routing(row.route) for row in case.objects if not row.fetched):
        if routing is None:
            return True
        if destination.name in routing:
            only = routing[destination.name]
            if only is None or findings.intersection(only):
                return True
    return False


def _when(
    destination: Destination, case: Case, report: Report, before: Report | None, now: float
) -> float:
    if before is not None:
        urgent = before.findings() != report.findings()
        return now if urgent else now + destination.revision_wait_seconds
    # A refusal goes at once, while the patient can still be photographed again.
    joinable = [eye.join for eye in report.eyes if not eye.join.blocked]
    lacking = any(set(destination.wait_for).intersection(join.missing) for join in joinable)
    if lacking and all(eye.assessment for eye in report.eyes):
        return max(now, case.row.received_at + destination.wait_for_seconds)
    return now


def make_way(tx: Transaction, delivery_id: int, now: float) -> None:
    """A delivery has come to nothing; a revision queued behind it meanwhile takes its place."""
    row = deliveries.get(tx, delivery_id)
    assert row is not None
    line = deliveries.of_study(tx, row.study_id, row.destination)
    behind = [other for other in line if other.id > row.id and other.state == State.PENDING]
    if row.withdrawal or not behind:
        return
    deliveries.close(tx, row.id, State.SUPERSEDED, row.reason)
    if behind[0].withdrawal and last_seen([r for r in line if r.id <= row.id]) is None:
        deliveries.close(tx, behind[0].id, State.CANCELLED, "nothing had reached it")
    else:
        deliveries.update(tx, behind[0].id, planned_at=now)
    deliveries.advance(tx, row.study_id, row.destination)


def recall(tx: Transaction, study_id: int) -> bool:
    """Stop results that have not left yet, and return whether there were any."""
    rows = deliveries.of_study(tx, study_id)
    unsent = [r for r in rows if r.state == State.PENDING and not (r.exposed or r.withdrawal)]
    for row in unsent:
        deliveries.close(tx, row.id, State.SUPERSEDED, "the study was held or corrected")
    return bool(unsent)


def confirm(site: Site, transaction_uid: str, uids: frozenset[str]) -> None:
    """Take an archive's answer to a Storage Commitment request."""
    with site.db.write() as tx:
        row = deliveries.awaiting_commitment(tx, transaction_uid)
        if row is None or row.state != State.COMMITTING:
            return
        if deliveries.confirm(tx, row.id, uids):
            deliveries.close(tx, row.id, State.DELIVERED)
            audit.record(tx, "committed", row.destination, study_id=row.study_id)
        elif row.lease is None:
            reason = "the archive does not have all of it"
            deliveries.update(tx, row.id, due_at=site.clock() + _RESEND_SECONDS, reason=reason)
    site.wake()


def retry(site: Site, ids: Sequence[int], destination: str | None) -> int:
    """Try these, or all that were refused or are failing, again now. Return how many."""
    now = site.clock()
    with site.db.write() as tx:
        rows = [r for r in _chosen(tx, ids, destination) if r.lease is None and (ids or r.reason)]
        for row in rows:
            if row.state == State.REFUSED and not row.exposed:
                # Nobody has these bytes, and the settings that caused the refusal may be mended.
                deliveries.discard_rendered(tx, row.id)
            values = {"due_at": None, "attempts": 0, "commitment_requests": 0}
            deliveries.update(tx, row.id, state=State.PENDING, planned_at=now, **values)
            deliveries.end_outage(tx, row.destination)
            audit.record(
                tx, "delivery_retried", row.destination, study_id=row.study_id, actor=admin_name()
            )
        for row in rows:
            deliveries.advance(tx, row.study_id, row.destination)
    return len(rows)


def cancel(site: Site, ids: Sequence[int], destination: str | None) -> int:
    with site.db.write() as tx:
        rows = _chosen(tx, ids, destination)
        for row in rows:
            deliveries.close(tx, row.id, State.CANCELLED, row.reason)
            audit.record(
                tx, "delivery_cancelled", row.destination, study_id=row.study_id, actor=admin_name()
            )
        for row in rows:
            deliveries.advance(tx, row.study_id, row.destination)
    return len(rows)


def _chosen(tx: Transaction, ids: Sequence[int], destination: str | None) -> list[DeliveryRow]:
    if not ids:
        return deliveries.matching(tx, deliveries.OPEN, destination, None)
    rows = []
    for delivery_id in ids:
        row = deliveries.get(tx, delivery_id)
        if row is None or row.state not in deliveries.OPEN:
            raise PermanentError(f"delivery {delivery_id} is not open; see `deliveries list`")
        rows.append(row)
    return rows
