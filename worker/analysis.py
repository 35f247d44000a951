"""Step 1: one photograph through the quality checks and the networks."""

import hashlib
import logging
import time
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from clinical import VERSION
from clinical.assessment import Disc, Refusal
from clinical.errors import PermanentError, RetriableError, UnreadableError
from clinical.identity import Identities
from clinical.review import UNREADABLE, contradict
from clinical.study import Photograph
from db import audit, codec, objects, revisions, studies, work
from db.database import Transaction
from db.objects import ObjectRow
from db.work import Lease
from dicom_io.photographs import claims_an_eye
from dicom_io.pixels import decode
from models.bundle import Bundle
from models.image_stage import ImageStage
from worker import library
from worker.site import Site

log = logging.getLogger(__name__)

_NO_FUNDUS = ("not_colour", "wrong_colours", "no_disc", "too_small")


class PixelsClearedError(PermanentError):
    """Says nothing about the photograph, so it must not become its outcome."""


def _is_foreign(row: ObjectRow, outcome: Disc | Refusal) -> bool:
    """A printout or another department's picture: no fundus, and not labelled as one either."""
    if row.corrected_tags or isinstance(outcome, Disc) or outcome.cause not in _NO_FUNDUS:
        return False
    return not row.photograph.refusal and not claims_an_eye(row.photograph)


def read(site: Site, stage: ImageStage, row: ObjectRow) -> Disc | Refusal:
    if row.photograph.refusal:
        return row.photograph.refusal
    if row.file is None:
        raise PixelsClearedError("retention has cleared its pixels; reprocess it, or send it again")
    try:
        return stage.analyse(decode(site.files.path(row.file)))
    except UnreadableError as error:
        return Refusal(UNREADABLE, f"The photograph could not be analysed: {error}.")


def pixels_of(site: Site, photograph: Photograph) -> NDArray[np.uint8] | None:
    """Of the copy that the report rests on, since its contours would not fit other content."""
    with site.db.read() as tx:
        rows = [row for row in objects.with_uid(tx, photograph.uid) if row.counts]
    copies = [
        r
        for r in rows
        if r.copy.readable and not contradict(r.photograph, photograph, Identities())
    ]
    for row in copies:
        if row.file and row.copy.may_be_same_picture(copies[0].copy):
            with suppress(UnreadableError, FileNotFoundError):
                return decode(site.files.path(row.file))
    return None


def fingerprint(site: Site, bundle: Bundle) -> str:
    """Of all that an outcome depends on; while it holds, the networks need not run again."""
    parts = (VERSION, bundle.image_hash, site.settings.quality.model_dump_json())
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]


def bundle_for(site: Site, version: str) -> Bundle:
    """A damaged bundle is the site's fault, and must not count against a study."""
    try:
        return library.installed(site, version)
    except PermanentError as error:
        raise RetriableError(str(error)) from None


def _set_aside(tx: Transaction, lease: Lease, study_id: int) -> None:
    reason = "neither its tags nor its pixels are those of a fundus photograph"
    work.finish(
        tx, lease, state=objects.State.SET_ASIDE, reason=reason, study_id=None, clashes=False
    )
    audit.record(tx, "set_aside", reason, study_id=study_id)
    if objects.of_study(tx, study_id) or revisions.latest(tx, study_id):
        studies.schedule(tx, study_id)
    else:
        studies.delete(tx, study_id)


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
        try:
            outcome = read(site, self.stage(version), row)
        except PixelsClearedError as error:
            with site.db.write() as tx:
                return self.give_up(tx, lease, str(error))
        values = {
            "state": objects.State.ANALYSED,
            "reason": outcome.cause if isinstance(outcome, Refusal) else None,
            "outcome": codec.encode(outcome),
            "analysed_with": fingerprint(site, bundle_for(site, version)),
        }
        with site.db.write(durable=False) as tx:
            if not work.holds(tx, lease):
                return
            study_id = objects.study_of(tx, lease.id)
            if _is_foreign(row, outcome):
                return _set_aside(tx, lease, study_id)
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
