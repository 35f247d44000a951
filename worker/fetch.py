"""Pulling past studies from an archive."""

import datetime as dt
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from clinical.errors import OpticdiscError, PermanentError
from config.destinations import DicomDestination
from db import audit, fetches, objects, work
from db.fetches import Fetch, Purpose
from db.studies import StudyRow
from db.work import Lane, Priority, Step
from dicom_io.arrival import Origin
from dicom_io.query import Archive
from worker.intake import Intake
from worker.site import Site, admin_name

_YIELD_SECONDS = 30  # to live work, for each study; no worker may be running at all


def archive_named(site: Site, name: str | None) -> DicomDestination:
    archives = [archive for archive in site.settings.archives if name in (None, archive.name)]
    if len(archives) != 1:
        names = ", ".join(archive.name for archive in site.settings.archives) or "none"
        raise PermanentError(f"name one DICOM destination with --from (configured: {names})")
    return archives[0]


@dataclass(frozen=True)
class Fetcher:
    site: Site
    destination: DicomDestination
    archive: Archive

    def find(
        self, patient_id: str | None, since: dt.date | None, until: dt.date | None
    ) -> list[str]:
        return self.archive.find(patient_id, since, until)

    def fetch(self, study_uid: str, purpose: Purpose) -> int | None:
        """Return how many objects came, or None if an earlier run has fetched the study."""
        site = self.site
        with site.db.read() as tx:
            before = fetches.get(tx, study_uid)
        if before and before.done and purpose in (before.purpose, Purpose.KEEP):
            return None
        _yield_to_live_work(site)
        request = Fetch(study_uid, purpose, site.clock(), done=False)
        with site.db.write() as tx:
            fetches.put(tx, request)
        count, outcome = 0, before
        try:
            count = self._retrieve(study_uid)
            if purpose != Purpose.RESTORE:
                outcome = replace(request, done=True)
        finally:
            with site.db.write() as tx:
                fetches.forget(tx, study_uid)
                if outcome and outcome.done:
                    fetches.put(tx, outcome)
                audit.record(tx, "fetched", f"{count} objects, to {purpose}", actor=admin_name())
        return count

    def _retrieve(self, study_uid: str) -> int:
        dicom, title = self.site.settings.dicom, self.destination.ae_title
        if self.destination.retrieve == "move":
            return self.archive.move(study_uid, dicom.ae_title)
        issuer = next((sender.issuer for sender in dicom.senders if sender.ae_title == title), "")
        origin = Origin(
            calling_ae=title,
            called_ae=dicom.ae_title,
            issuer=issuer,
            move_originator=dicom.ae_title,
        )
        intake = Intake(self.site)
        joined: set[int | None] = set()
        count = self.archive.get(study_uid, lambda file: joined.add(intake.take(file, origin)))
        intake.released({study for study in joined if study is not None})
        return count


@contextmanager
def fetcher(site: Site, destination: DicomDestination) -> Iterator[Fetcher]:
    with Archive(destination, site.settings.dicom.ae_title) as archive:
        yield Fetcher(site, destination, archive)


def restore_pixels(site: Site, study: StudyRow) -> None:
    """Fetch again what retention has cleared, or say why that cannot be done."""
    problem = "no DICOM destination has them"
    for destination in site.settings.archives:
        if _has_pixels(site, study):
            return
        try:
            with fetcher(site, destination) as source:
                source.fetch(study.uid, Purpose.RESTORE)
        except OpticdiscError as error:
            problem = f"{destination.name}: {error}"
    if not _has_pixels(site, study):
        raise PermanentError(f"retention has cleared its pixels, and {problem}")


def _has_pixels(site: Site, study: StudyRow) -> bool:
    with site.db.read() as tx:
        rows = [row for row in objects.of_study(tx, study.id) if row.counts]
    return {row.uid for row in rows} == {row.uid for row in rows if row.file}


def _yield_to_live_work(site: Site) -> None:
    deadline = time.monotonic() + _YIELD_SECONDS
    while time.monotonic() < deadline:
        with site.db.read() as tx:
            if work.next_due(tx, Lane(Step.ANALYSE), [Priority.LIVE]) is None:
                return
        time.sleep(0.2)
