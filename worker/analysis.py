"""Step 1: one photograph through the quality checks and the networks."""

import logging
import time
from functools import lru_cache

from models.image_stage import ImageStage

from clinical.assessment import Disc, Refusal
from clinical.errors import PermanentError, RetriableError, UnreadableError
from clinical.review import UNREADABLE
from db import audit, codec, objects, studies, work
from db.database import Transaction
from db.objects import ObjectRow
from db.work import Lease
from dicom_io.pixels import decode
from models.bundle import Bundle
from worker import library
from worker.site import Site

log = logging.getLogger(__name__)


def read(site: Site, stage: ImageStage, row: ObjectRow) -> Disc | Refusal:
    if row.photograph.refusal:
        return row.photograph.refusal
    try:
        if row.file is None:
            raise UnreadableError("retention has cleared its pixels; send it again")
        return stage.analyse(decode(site.files.path(row.file)))
    except UnreadableError as error:
        return Refusal(UNREADABLE, f"The photograph could not be analysed: {error}.")


def bundle_for(site: Site, version: str) -> Bundle:
    """A damaged bundle is the site's fault, and must not count against a study."""
    try:
        return library.installed(site, version)
    except PermanentError as error:
        raise RetriableError(str(error)) from None


class Analyst:
    """Holds its own interpreters, so each serves one thread at a time."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.stage = lru_cache(2)(self._load)

    def _load(self, version: str) -> ImageStage:
        return ImageStage(bundle_for(self.site, version), self.site.settings.quality)

    def run(self, lease: Lease) -> None:
        site, started = self.site, time.monotonic()
        with site.db.read() as tx:
            row = objects.get(tx, lease.id)
            if row is None or row.study_id is None:
                return
            version = studies.get(tx, row.study_id).model_version or library.for_new_studies(tx)
        outcome = read(site, self.stage(version), row)
        values = {
            "state": objects.State.ANALYSED,
            "reason": outcome.cause if isinstance(outcome, Refusal) else None,
            "outcome": codec.encode(outcome),
            "analysed_with": bundle_for(site, version).image_hash,
        }
        with site.db.write() as tx:
            if not work.holds(tx, lease):
                return
            study_id = objects.study_of(tx, lease.id)
            if studies.adopt_model(tx, study_id, version) != version:
                # Another bundle was activated while the other eye was being analysed.
                work.finish(tx, lease, due_at=site.clock())
                return
            work.finish(tx, lease, **values)
            studies.schedule(tx, study_id)
            audit.record(
                tx,
                "analysed",
                values["reason"] or "gradable",
                study_id=study_id,
                actor=row.photograph.camera or row.sender,
                seconds=time.monotonic() - started,
            )
        log.info("analysed", extra={"study": study_id, "refused": values["reason"]})

    def give_up(self, tx: Transaction, lease: Lease, reason: str) -> None:
        if work.finish(tx, lease, state=objects.State.PARKED, reason=reason):
            studies.schedule(tx, objects.study_of(tx, lease.id))

    def rest(self) -> None:
        """Its interpreters stay loaded."""
