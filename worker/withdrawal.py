"""Taking back a result that cannot merely be superseded, because it stands where it is wrong."""

from dataclasses import replace

from clinical.review import may_be_same_patient
from clinical.study import new_uid
from db import audit, revisions, studies
from db.database import Transaction
from worker import outbox
from worker.case import Case
from worker.site import Site


def reason_to_withdraw(case: Case) -> str | None:
    if case.latest is None or case.latest.report.withdrawn:
        return None
    if not case.objects:
        return case.row.closed or "its photographs did not belong to this study"
    last = case.latest.report
    # A corrected birth date leaves the result in the same chart.
    patient = replace(last.patient, birth_date=None)
    images = {image.photograph.uid: image.photograph for image in case.images}
    for eye in last.eyes:
        if (photograph := images.get(eye.photograph.uid)) is None:
            return "a photograph did not belong to this study"
        if not may_be_same_patient(patient, photograph.patient, case.chart.identities):
            return "the photographs were filed under the wrong patient"
        if eye.eye not in (None, photograph.eye):
            return "a photograph was filed under the wrong eye"
    return None


def withdraw_if_misfiled(tx: Transaction, site: Site, case: Case) -> bool:
    if (reason := reason_to_withdraw(case)) is None or case.latest is None:
        return False
    last = case.latest.report
    report = replace(
        last, uid=new_uid(), revision=last.revision + 1, issued=site.moment(), withdrawn=reason
    )
    outbox.plan(tx, site, case, revisions.add(tx, case.row.id, report), at_once=True)
    audit.record(tx, "withdrawn", f"revision {report.revision}", study_id=case.row.id)
    # The patient's later reports list it among their earlier results.
    for other in studies.of_patients(tx, {last.patient.id}):
        if other.date and case.row.date and other.date > case.row.date and not other.closed:
            studies.touch(tx, other.id, site.clock())
    return True
