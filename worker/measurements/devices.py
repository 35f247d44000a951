"""Measurements that arrive by DICOM."""

import hashlib
from pathlib import Path

from clinical.errors import UnreadableError
from db import audit
from db.measurements import batches
from dicom_io.measurements import read_measurements
from worker.measurements.rows import read_cells
from worker.site import Site


def receive(site: Site, path: Path, default_issuer: str) -> bool:
    """Commit the object's exams, and say whether it held any."""
    source, eyes = read_measurements(path)
    limits = site.settings.measurements.reliability
    try:
        records = [read_cells(cells, limits, default_issuer)[0] for cells in eyes]
    except ValueError as error:
        raise UnreadableError(f"{error} (correct it on the device and send it again)") from None
    exams = [exam for record in records for exam in record.exams(source)]
    if not exams:
        return False
    # By content, because archives give an object new UIDs and devices export it anew.
    digest = hashlib.sha256(repr(exams).encode()).hexdigest()
    with site.db.write() as tx:
        if not batches.seen(tx, digest):
            now = site.clock()
            number = batches.add(tx, batches.Route.DICOM, source, now, exams=exams, digest=digest)
            audit.record(tx, "measurements_received", f"import {number}: {source}")
    site.wake()
    return True
