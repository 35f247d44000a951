"""The hospital's own database. Its answers are stored like any route's, so they outlast outages."""

import logging
import time
from collections.abc import Iterator
from functools import cache, partial

from clinical.errors import OpticdiscError, PermanentError, RetriableError
from clinical.measurements import Exam
from clinical.patient import Patient
from clinical.records import deletion, occasion, reconcile
from config.cells import parse_moment
from config.measurements import HospitalDatabase, Measurements
from config.tables import column_name
from db import audit
from db.database import Transaction
from db.measurements import batches, store
from db.measurements.hospital import Source
from worker.measurements import formats
from worker.measurements.rows import RowReader
from worker.site import Site

log = logging.getLogger(__name__)

SOURCE = "hospital database"
_NOBODY = "0"  # an id that a column of any type accepts


class _Client:
    def __init__(self, settings: HospitalDatabase) -> None:
        self._settings = settings
        self._source = Source(settings.reveal() or "", settings.query, settings.timeout_seconds)
        self.paused_until = 0.0

    def exams(self, patient_id: str, settings: Measurements) -> Iterator[Exam]:
        headings, rows = self._source.ask(patient_id)
        positions = formats.own_columns([column_name(heading) for heading in headings])
        if lack := formats.lack(positions):
            raise PermanentError(f"{lack}; name the columns in measurements.hospital.query with AS")
        moment = partial(parse_moment, order=settings.date_order)
        reader = RowReader(
            positions, settings.reliability, issuer=self._settings.issuer, moment=moment
        )
        for row in rows:
            try:
                record, _ = reader.read(row)
            except ValueError as error:
                # Past the colon the message may quote the cell.
                log.warning("hospital_row_unreadable", extra={"in": str(error).partition(":")[0]})
                continue
            # A numeric column finds patient 7 when it is asked for 007.
            if record.patient_id == patient_id:
                yield from record.exams(SOURCE)
            else:
                log.warning("hospital_row_of_another_id")


_client = cache(_Client)


def refresh(site: Site, patient: Patient) -> None:
    """Store what has changed there. Raises RetriableError while it gives no usable answer."""
    settings = site.settings.measurements
    if settings.hospital is None or not patient.id:
        return
    with site.db.read() as tx:
        ids = store.related_ids(tx, patient.id)
    answer = _ask(settings, settings.hospital, ids)
    with site.db.read() as tx:
        if not _changes(tx, ids, answer):
            return
    with site.db.write() as tx:
        if changes := _changes(tx, ids, answer):
            number = batches.add(tx, batches.Route.HOSPITAL, SOURCE, site.clock(), exams=changes)
            audit.record(tx, "measurements_received", f"import {number}: {SOURCE}")
    site.wake()


def check(site: Site) -> None:
    """Run the query once, and raise unless it answers with the columns that are needed."""
    settings = site.settings.measurements
    if settings.hospital:
        list(_client(settings.hospital).exams(_NOBODY, settings))


def _ask(settings: Measurements, hospital: HospitalDatabase, ids: set[str]) -> list[Exam]:
    client = None
    try:
        client = _client(hospital)
        if time.monotonic() >= client.paused_until:
            return reconcile(exam for each in sorted(ids) for exam in client.exams(each, settings))
    except OpticdiscError as error:
        # A wrong query must not cost the study its report either.
        if client:
            client.paused_until = time.monotonic() + hospital.pause_seconds
        log.warning("hospital_database_failed", extra={"reason": str(error)})
        raise RetriableError(str(error)) from None
    raise RetriableError("the hospital database failed a moment ago")


def _changes(tx: Transaction, asked: set[str], answer: list[Exam]) -> list[Exam]:
    held = store.last_stated(tx, asked, SOURCE)
    changed = [exam for exam in answer if held.pop((exam.patient, occasion(exam)), None) != exam]
    return changed + [deletion(exam) for exam in held.values()]
