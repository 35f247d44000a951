"""Removing a person: photographs, reports, measurements and labels, under all their ids."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from clinical.errors import PermanentError
from clinical.patient import PatientId
from db import audit, deliveries, fetches, labels, objects, revisions, studies
from db.database import Transaction
from db.measurements import store
from worker.case import Chart
from worker.site import Site, admin_name


@dataclass(frozen=True)
class Erased:
    studies: int
    files: int
    measurements: int


def erase(site: Site, patient: PatientId) -> Erased:
    with site.db.write() as tx:
        keys = _keys(tx, site, patient)
        ids = {key.id for key in keys}
        received = [
            r for r in objects.of_patients(tx, ids) if PatientId(r.patient_id, r.issuer) in keys
        ]
        study_ids = {row.study_id for row in received if row.study_id}
        study_ids.update(*(revisions.studies_naming(tx, patient_id) for patient_id in ids))
        study_ids.update(row.id for row in studies.of_patients(tx, ids))
        files = [row.file for row in received if row.study_id is None and row.file]
        for row in received:
            if row.study_id is None:
                objects.delete(tx, row.id)
        removed = [_erase_from(tx, site, study_id, keys, files) for study_id in study_ids]
        for key in keys:
            labels.erase(tx, key)
        erased = Erased(sum(removed), len(files), store.erase(tx, keys))
        audit.record(tx, "patient_erased", f"{erased.studies} studies", actor=admin_name())
        # Before the commit: after a crash in between, running it again finishes the job.
        for name in files:
            site.files.remove(name)
    site.db.purge_log()
    return erased


def _keys(tx: Transaction, site: Site, patient: PatientId) -> set[PatientId]:
    chart = Chart.load(tx, site.settings, [patient.id])
    merged = [key for merge in chart.identities.merges for key in (merge.retired, merge.surviving)]
    seen = {*chart.identities.known, *merged}
    seen.update(PatientId(row.patient_id, row.issuer) for row in objects.of_patients(tx, chart.ids))
    seen.update(label.patient for label in labels.of_patients(tx, chart.ids))
    for study_id in revisions.studies_naming(tx, patient.id):
        seen.update(revision.report.patient.key for revision in revisions.of_study(tx, study_id))
    identities = replace(chart.identities, known=seen)
    issuers = {identities.issuer(key.issuer) for key in seen if key.id == patient.id and key.issuer}
    if len(issuers) > 1 and not patient.issuer:
        raise PermanentError(f"this id is known from {sorted(issuers)}; name one with --issuer")
    keys = {key for key in seen if identities.same(key, patient)}
    if not keys:
        raise PermanentError("nothing is stored under this patient id")
    return keys


def _erase_from(
    tx: Transaction, site: Site, study_id: int, keys: Collection[PatientId], files: list[str]
) -> bool:
    """Return whether the whole study went. One that was reassigned is also another person's."""
    study = studies.get(tx, study_id)
    if any(r.withdrawal and r.state in deliveries.OPEN for r in deliveries.of_study(tx, study_id)):
        # Without the report, a wrong result could never be taken out of a chart.
        raise PermanentError("a withdrawal has yet to be delivered; wait for it, or cancel it")
    rows = objects.of_study(tx, study_id)
    theirs = [row for row in rows if row.photograph.patient.key in keys]
    others = [row for row in rows if row not in theirs and row.photograph.patient.id]
    concerned = theirs or any(PatientId(row.patient_id, row.issuer) in keys for row in rows)
    if not others and (concerned or PatientId(study.patient_id, study.issuer) in keys):
        files += [row.file for row in rows if row.file]
        for uid in studies.uids(tx, study_id):
            fetches.forget(tx, uid)
        studies.delete(tx, study_id)
        return True
    revisions.erase(tx, study_id, lambda report: report.patient.key in keys)
    for row in rows:
        misfiled = PatientId(row.patient_id, row.issuer) in keys
        if (row in theirs or misfiled) and row.file:
            files.append(row.file)  # its header names the person
        if row in theirs:
            objects.delete(tx, row.id)
        elif misfiled:
            right = row.photograph.patient
            relabelled = {
                "patient_id": right.id,
                "issuer": right.issuer,
                "tags": row.corrected_tags,
            }
            objects.update(tx, row.id, file=None, **relabelled)
    if theirs:
        left = others[0].photograph
        identity = {"patient_id": left.patient.id, "issuer": left.patient.issuer}
        studies.update(tx, study_id, **identity, accession=left.study.accession)
        studies.touch(tx, study_id, site.clock())
    return False
