"""Filing what arrives by DICOM. When `store` returns, the object survives any crash."""

import datetime as dt
import logging
from contextlib import closing
from dataclasses import dataclass

from clinical.errors import UnreadableError
from clinical.patient import Eye
from clinical.review import Copy
from db import audit, codec, fetches, objects, studies
from db.database import DatabaseUnavailableError, Transaction
from db.fetches import Purpose
from db.files import Incoming
from db.objects import ObjectRow
from db.studies import Sending
from db.work import Priority
from dicom_io.arrival import Arrival, Origin, from_file
from worker import outbox, routing
from worker.filing import admit, expect
from worker.measurements import devices
from worker.site import Site

log = logging.getLogger(__name__)

_MOVE_SECONDS = 600  # how long after a C-MOVE request its objects are expected


@dataclass(frozen=True)
class Intake:
    site: Site

    def begin(self) -> Incoming:
        return self.site.files.begin()

    def take(self, file: bytes, origin: Origin) -> int | None:
        with closing(self.begin()) as incoming:
            incoming.write(file)
            return self.store(incoming, origin)

    def store(self, incoming: Incoming, origin: Origin) -> int | None:
        site, now = self.site, self.site.clock()
        arrival = from_file(incoming.path, origin.issuer)
        route = routing.choose(site.settings.routes, arrival, origin, dt.date.fromtimestamp(now))
        aside = routing.reason_to_set_aside(arrival, route)
        file = incoming.keep()
        try:
            if arrival.may_hold_measurements:
                aside = self._read_measurements(file, origin)
            row = {
                "uid": arrival.uid,
                "digest": arrival.digest,
                "file": file,
                "patient_id": arrival.patient.id,
                "issuer": arrival.patient.issuer,
                "sender": origin.calling_ae,
                "from_archive": any(
                    a.ae_title == origin.calling_ae for a in site.settings.archives
                ),
                "tags": codec.encode(arrival.photograph),
                "route": codec.encode(routing.recipients(route, site.settings)),
                "received_at": now,
            }
            with site.db.write() as tx:
                study_id, kept = self._file(tx, arrival, origin, row, aside)
        except DatabaseUnavailableError:
            raise  # the commit may have gone through; if not, housekeeping removes the file
        except BaseException:
            site.files.remove(file)
            raise
        if not kept:
            site.files.remove(file)
        site.wake()
        log.info("received", extra={"study": study_id, "sender": origin.calling_ae, "aside": aside})
        return study_id

    def released(self, study_ids: set[int]) -> None:
        at = self.site.clock() + self.site.settings.timing.settle_seconds
        with self.site.db.write(durable=False) as tx:
            for study_id in study_ids:
                if {row.photograph.eye for row in objects.of_study(tx, study_id)} >= set(Eye):
                    studies.settle(tx, study_id, at)
        self.site.wake()

    def committed(self, transaction_uid: str, uids: frozenset[str]) -> None:
        outbox.confirm(self.site, transaction_uid, uids)

    def _read_measurements(self, file: str, origin: Origin) -> str:
        try:
            found = devices.receive(self.site, self.site.files.path(file), origin.issuer)
        except UnreadableError as error:
            return f"its measurements were not taken: {error}"
        return "its measurements were taken" if found else "it holds no measurement that is used"

    def _file(
        self,
        tx: Transaction,
        arrival: Arrival,
        origin: Origin,
        row: dict[str, object],
        aside: str | None,
    ) -> tuple[int | None, bool]:
        """Return the study that it joined, and whether its file is needed."""
        known = objects.with_uid(tx, arrival.uid)
        fetch = self._fetch_of(tx, arrival, origin)
        if fetch and fetch.purpose == Purpose.RESTORE:
            return None, _restore(tx, arrival, known, row["file"])
        same = next((k for k in known if (k.digest, k.tags) == (row["digest"], row["tags"])), None)
        if same and (aside or same.study_id):
            audit.record(tx, "received_again", study_id=same.study_id, actor=origin.calling_ae)
            return same.study_id, self._again(tx, same, known, row, fetch)
        row = row | {"fetched": fetch is not None and fetch.purpose == Purpose.KEEP}
        if aside or arrival.photograph is None:
            objects.add(tx, **row, state=objects.State.SET_ASIDE, reason=aside)
            audit.record(tx, "set_aside", aside or "", actor=origin.calling_ae)
            return None, True
        copy = Copy(photograph=arrival.photograph, digest=arrival.digest, received_at=0)
        priority = Priority.BULK if fetch else Priority.LIVE
        study_id, values = admit(tx, self.site, copy, known, bool(row["from_archive"]), priority)
        objects.add(tx, **row, **values, study_id=study_id)
        expect(tx, self.site, study_id, priority, tell=not row["fetched"])
        detail = "other content under a known UID" if values["clashes"] else ""
        audit.record(tx, "received", detail, study_id=study_id, actor=origin.calling_ae)
        return study_id, True

    def _again(
        self,
        tx: Transaction,
        same: ObjectRow,
        known: list[ObjectRow],
        row: dict[str, object],
        fetch: fetches.Fetch | None,
    ) -> bool:
        """A resent object changes nothing, unless it can heal something."""
        now = self.site.clock()
        restores = same.file is None or not self.site.files.path(same.file).exists()
        if restores:
            objects.update(tx, same.id, file=row["file"])
        if same.study_id is not None and same.counts and _overruled(same, known):
            # Its labels were changed and are now changed back, which is news.
            objects.update(tx, same.id, received_at=now)
            for study_id in {k.study_id for k in known if k.study_id and k.counts}:
                studies.touch(tx, study_id, now)
        if same.study_id is not None and same.state == objects.State.PARKED:
            objects.update(tx, same.id, **objects.waiting(now, Priority.LIVE))
            studies.touch(tx, same.study_id, now)
        if (
            same.study_id is not None
            and same.fetched
            and (fetch is None or fetch.purpose == Purpose.REPORT)
        ):
            objects.update(tx, same.id, fetched=False, route=row["route"])
            studies.touch(tx, same.study_id, now, sending=Sending.ALWAYS)
        return restores

    def _fetch_of(self, tx: Transaction, arrival: Arrival, origin: Origin) -> fetches.Fetch | None:
        """The request that this object answers, if `opticdisc fetch` asked for it."""
        photograph, now = arrival.photograph, self.site.clock()
        if photograph is None:
            return None
        ours = origin.move_originator == self.site.settings.dicom.ae_title
        fetch = fetches.get(tx, photograph.study.uid)
        if not fetch or fetch.done or fetch.asked_at < now - _MOVE_SECONDS:
            # An archive may answer late, or with more than was asked for; neither is live work.
            stray = fetches.Fetch(photograph.study.uid, Purpose.KEEP, now, done=False)
            return stray if ours else None
        # Not every archive names the originator, but a live photograph is one of today.
        return fetch if ours or photograph.date != dt.date.fromtimestamp(now) else None


def _overruled(same: ObjectRow, known: list[ObjectRow]) -> bool:
    later = (k for k in known if k.counts and k.received_at > same.received_at)
    return any(k.sender == same.sender and k.tags != same.tags for k in later)


def _restore(tx: Transaction, arrival: Arrival, known: list[ObjectRow], file: object) -> bool:
    """Whatever else comes with a study that is fetched again stays with the archive."""
    assert arrival.photograph is not None
    copy = Copy(photograph=arrival.photograph, digest=arrival.digest, received_at=0)
    for row in known:
        if row.counts and row.file is None and row.copy.may_be_same_picture(copy):
            objects.update(tx, row.id, file=file)
            return True
    return False
