"""Step 3: one revision to one destination. A retry sends the bytes that were stored first."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from clinical.errors import PermanentError, RetriableError, UnreachableError
from clinical.identity import Identities
from clinical.report import Report
from clinical.study import new_uid
from config.destinations import Destination, DicomDestination
from config.settings import Settings
from db import audit, deliveries, revisions, work
from db.database import DatabaseUnavailableError, Transaction
from db.deliveries import DeliveryRow, Outage, OutputRow, State
from db.work import Lease
from dicom_io import sender as dicom
from hl7_io import sender as hl7
from worker import outbox
from worker.analysis import pixels_of
from worker.rendering import render
from worker.site import Site

log = logging.getLogger(__name__)

Sender = dicom.Sender | hl7.Sender


def sender_for(settings: Settings, destination: Destination) -> Sender:
    if isinstance(destination, DicomDestination):
        return dicom.Sender(destination, settings.dicom.ae_title)
    return hl7.Sender(destination)


class Courier:
    """Serves one destination, over one connection for as long as there is work."""

    def __init__(self, site: Site, destination: Destination) -> None:
        self.site = site
        self.destination = destination
        self._connection = ExitStack()
        self._sender: Sender | None = None

    def run(self, lease: Lease) -> None:
        started = time.monotonic()
        with self.site.db.read() as tx:
            row = deliveries.get(tx, lease.id)
            stored = deliveries.rendered(tx, lease.id)
        if row is None:
            return
        sent = 0
        try:
            outputs = stored or self._render(row)
            if not self._expose(lease, row, [] if stored else outputs):
                return
            files = [output.data for output in outputs if output.data and not output.committed]
            for data in files:
                self._connected().send(data)
                sent += 1
            self._succeed(lease, row, files, time.monotonic() - started)
        except DatabaseUnavailableError:
            raise
        except (PermanentError, RetriableError) as error:
            self.rest()
            untouched = not sent and isinstance(error, PermanentError | UnreachableError)
            self._fail(lease, row, error, exposed=row.exposed or not untouched)

    def give_up(self, tx: Transaction, lease: Lease, reason: str) -> None:
        work.finish(tx, lease, state=State.REFUSED, reason=reason)

    def rest(self) -> None:
        self._sender = None
        self._connection.close()

    def _connected(self) -> Sender:
        if self._sender is None:
            self._sender = sender_for(self.site.settings, self.destination)
            self._connection.enter_context(self._sender)
        return self._sender

    def _render(self, row: DeliveryRow) -> list[OutputRow]:
        with self.site.db.read() as tx:
            line = deliveries.of_study(tx, row.study_id, row.destination)
            seen = outbox.last_seen([other for other in line if other.id < row.id])
            report = revisions.get(tx, row.revision_id)
            previous = revisions.get(tx, seen.revision_id) if seen else None
        if report.withdrawn and previous:
            # What this destination has may be older than the last revision.
            report = replace(
                report, patient=previous.patient, study=previous.study, eyes=previous.eyes
            )
        rendered = render(
            self._addressed(report),
            previous and self._addressed(previous),
            self.destination,
            partial(pixels_of, self.site),
        )
        return [OutputRow(output.kind, output.uid, output.data) for output in rendered]

    def _addressed(self, report: Report) -> Report:
        """Under the authority that the destination expects, if that is the patient's issuer."""
        authority, issuer = self.destination.authority, report.patient.issuer
        if not authority:
            return report
        names = Identities(aliases=self.site.settings.issuer_aliases)
        if issuer and names.issuer(issuer) != names.issuer(authority):
            raise PermanentError(
                f"it expects ids issued by {authority!r}, and this one is from {issuer!r}; if they "
                "are the same, list both in issuer_aliases and run `opticdisc deliveries retry`"
            )
        return replace(report, patient=replace(report.patient, issuer=authority))

    def _expose(self, lease: Lease, row: DeliveryRow, outputs: Sequence[OutputRow]) -> bool:
        """Note that the peer may have it from now on, unless it must not go after all."""
        now = self.site.clock()
        with self.site.db.write() as tx:
            if not work.holds(tx, lease):
                return False
            others = [
                r for r in deliveries.of_study(tx, row.study_id, row.destination) if r.id != row.id
            ]
            if not row.withdrawal and any(o.id > row.id and o.exposed for o in others):
                deliveries.close(tx, row.id, State.SUPERSEDED, "a newer revision has been sent")
                deliveries.advance(tx, row.study_id, row.destination)
                return False
            if any(o.id < row.id and o.lease and (o.due_at or 0) > now for o in others):
                work.finish(tx, lease, due_at=now + 1)
                return False
            deliveries.keep_rendered(tx, row.id, outputs)
            # It has been rendered, and whatever goes wrong from here on is not the study's fault.
            return work.change(tx, lease, exposed=True, attempts=0)

    def _succeed(self, lease: Lease, row: DeliveryRow, files: list[bytes], seconds: float) -> None:
        site, destination, now = self.site, self.destination, self.site.clock()
        values: dict[str, object] = {"state": State.DELIVERED, "reason": None, "delivered_at": now}
        transaction_uid = new_uid()
        commits = isinstance(destination, DicomDestination) and destination.commitment and files
        if commits and isinstance(destination, DicomDestination):
            values |= {
                "state": State.COMMITTING,
                "due_at": now + destination.commitment_wait_seconds,
                "transaction_uid": transaction_uid,
                "commitment_requests": row.commitment_requests + 1,
            }
            if row.commitment_requests >= site.settings.timing.max_attempts:
                raise PermanentError(
                    "the archive stores it but never confirms it; check that it knows this "
                    "worker's AE title and address, or set commitment = false"
                )
        with site.db.write() as tx:
            work.finish(tx, lease, **values)
            deliveries.advance(tx, row.study_id, row.destination)
            deliveries.end_outage(tx, row.destination)
            detail = f"revision {row.revision}"
            audit.record(
                tx,
                "delivered",
                detail,
                study_id=row.study_id,
                actor=row.destination,
                seconds=seconds,
            )
        log.info(
            "delivered",
            extra={"study": row.study_id, "to": row.destination, "revision": row.revision},
        )
        if commits and isinstance(self._sender, dicom.Sender):
            self._ask_commitment(self._sender, row, transaction_uid, files)

    def _ask_commitment(
        self, sender: dicom.Sender, row: DeliveryRow, transaction_uid: str, files: list[bytes]
    ) -> None:
        try:
            sender.request_commitment(transaction_uid, files, partial(outbox.confirm, self.site))
        except (PermanentError, RetriableError) as error:
            self.rest()
            with self.site.db.write() as tx:
                deliveries.update(tx, row.id, reason=str(error))

    def _fail(self, lease: Lease, row: DeliveryRow, error: Exception, *, exposed: bool) -> None:
        now, reason = self.site.clock(), str(error)
        with self.site.db.write() as tx:
            if isinstance(error, PermanentError):
                values: dict[str, object] = {"state": State.REFUSED}
            else:
                values = {"due_at": self._back_off(tx, row, error, now)}
            if not work.finish(tx, lease, **values, reason=reason, exposed=exposed):
                return
            if not exposed or isinstance(error, PermanentError):
                outbox.make_way(tx, row.id, now)
            if reason != row.reason:
                action = "refused" if isinstance(error, PermanentError) else "postponed"
                audit.record(tx, action, reason, study_id=row.study_id, actor=row.destination)
                log.warning(
                    action, extra={"study": row.study_id, "to": row.destination, "reason": reason}
                )

    def _back_off(self, tx: Transaction, row: DeliveryRow, error: Exception, now: float) -> float:
        """Wait half as long as the trouble has lasted. Return when this delivery is due again."""
        longest = self.site.settings.timing.max_backoff_seconds
        known = deliveries.current_outages(tx).get(row.destination)
        since = known.since if known else now
        shortest = min(0.5, longest)
        unreachable = isinstance(error, UnreachableError)
        # A peer that answers may object to this one alone, which then must not hold up the rest.
        wait = min(max(shortest, (now - (since if unreachable else row.planned_at)) / 2), longest)
        pause = wait if unreachable else shortest
        deliveries.set_outage(tx, Outage(row.destination, since, now + pause, str(error)))
        return now + wait
