"""What an admin can decide about a study. Each marks it for assessment, which does the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from clinical.errors import PermanentError
from clinical.patient import Eye, Patient
from clinical.study import OWN_RESULT, Photograph, StudyState
from db import audit, codec, objects, revisions, studies
from db.database import Transaction
from db.objects import ObjectRow
from db.studies import Sending, StudyRow
from db.work import Priority
from worker import outbox
from worker.case import Case
from worker.filing import admit, expect
from worker.site import Site, admin_name
from worker.withdrawal import withdraw_if_misfiled

_UNQUEUED = {"due_at": None, "lease": None}


@contextmanager
def _deciding(site: Site, uid: str, action: str) -> Iterator[tuple[Transaction, StudyRow]]:
    with site.db.write() as tx:
        study, now = studies.require(tx, uid), site.clock()
        yield tx, study
        outbox.recall(tx, study.id)
        # Here and not in the assessment, which a photograph arriving meanwhile could hold up.
        withdraw_if_misfiled(tx, site, Case.load(tx, site.settings, study.id))
        studies.touch(tx, study.id, now, sending=Sending.ALWAYS)
        # A study that was held for sharing an image with this one may be free now.
        for twin in {row.study_id for row in objects.twins(tx, study.id) if row.study_id}:
            if studies.get(tx, twin).state == StudyState.HELD:
                studies.touch(tx, twin, now)
        audit.record(tx, action, study_id=study.id, actor=admin_name())


def _images(tx: Transaction, study: StudyRow, image: str | None) -> list[ObjectRow]:
    rows = [row for row in objects.of_study(tx, study.id) if image in (None, row.uid)]
    if not rows:
        raise PermanentError("the study has no such image; `opticdisc studies show` lists them")
    return rows


def retract(site: Site, uid: str, reason: str) -> None:
    """Withdraw its result from every destination that may have it."""
    with _deciding(site, uid, "retracted") as (tx, study):
        _close(tx, study, reason)


def dismiss(site: Site, uid: str, image: str | None) -> None:
    with _deciding(site, uid, "dismissed") as (tx, study):
        if image:
            for row in _images(tx, study, image):
                objects.update(tx, row.id, state=objects.State.DISMISSED, **_UNQUEUED)
        elif (latest := revisions.latest(tx, study.id)) and not latest.report.withdrawn:
            raise PermanentError("the study has a result; withdraw it with `studies retract`")
        else:
            _close(tx, study, "dismissed by an admin")


def _close(tx: Transaction, study: StudyRow, reason: str) -> None:
    for row in objects.of_study(tx, study.id):
        if row.counts:
            objects.update(tx, row.id, state=objects.State.CLOSED, **_UNQUEUED)
    studies.update(tx, study.id, closed=reason.strip() or "retracted by an admin")


def _in_state(tx: Transaction, study: StudyRow, state: objects.State) -> list[ObjectRow]:
    return [row for row in objects.of_study(tx, study.id) if row.state == state]


def _reopen(tx: Transaction, site: Site, study: StudyRow, revived: list[ObjectRow]) -> None:
    for row in (*revived, *_in_state(tx, study, objects.State.PARKED)):
        objects.update(tx, row.id, **objects.waiting(site.clock(), Priority.LIVE))
        if row.outcome is not None:
            objects.update(tx, row.id, state=objects.State.ANALYSED, **_UNQUEUED)
    studies.update(tx, study.id, closed=None, vouched_at=site.clock())


def release(site: Site, uid: str, image: str | None = None) -> None:
    """Report it as it stands; of an image that came twice, the later labels count."""
    with _deciding(site, uid, "released") as (tx, study):
        revived = []
        if image:
            revived = [row for row in _images(tx, study, image) if not row.counts]
        elif study.state in (StudyState.RETRACTED, StudyState.DISMISSED):
            revived = _in_state(tx, study, objects.State.CLOSED)
        flagged = [row for row in objects.of_study(tx, study.id) if row.clashes]
        for row in flagged:
            objects.update(tx, row.id, clashes=False)
        if not (revived or flagged or study.state in (StudyState.HELD, StudyState.PARKED)):
            raise PermanentError(f"the study is {study.state}, and nothing in it awaits release")
        _reopen(tx, site, study, revived)
        obstacle = Case.load(tx, site.settings, study.id).obstacle()
        if obstacle and obstacle[0] == StudyState.HELD:
            raise PermanentError(obstacle[1])


def reassign(
    site: Site,
    uid: str,
    *,
    patient: Patient | None = None,
    accession: str | None = None,
    eye: Eye | None = None,
    image: str | None = None,
    swap_eyes: bool = False,
) -> None:
    """File the study under another patient, or an image under another eye."""
    with _deciding(site, uid, "reassigned") as (tx, study):
        if eye and len({row.uid for row in _images(tx, study, image)}) > 1:
            raise PermanentError("the study has several images; name one with --image")
        if patient:
            patient = _completed(tx, study, patient)
        _reopen(tx, site, study, _in_state(tx, study, objects.State.CLOSED))
        for row in objects.of_study(tx, study.id):
            if not row.counts:
                continue
            photograph = _refiled(row.photograph, patient) if patient else row.photograph
            if accession is not None:
                photograph = replace(
                    photograph, study=replace(photograph.study, accession=accession)
                )
            side = eye if eye and image in (None, row.uid) else photograph.eye
            if swap_eyes and side:
                side = Eye.LEFT if side is Eye.RIGHT else Eye.RIGHT
            objects.update(tx, row.id, corrected_tags=codec.encode(replace(photograph, eye=side)))
        if patient:
            studies.update(tx, study.id, patient_id=patient.id, issuer=patient.issuer)


def _completed(tx: Transaction, study: StudyRow, given: Patient) -> Patient:
    """Details come from that patient's own photographs, never from the wrong label."""
    if not given.id:
        raise PermanentError("--patient-id is empty")
    given = replace(given, issuer=given.issuer or study.issuer)
    rows = [row for row in objects.of_patients(tx, [given.id]) if row.counts]
    known = next((p for row in rows if (p := row.photograph.patient).key == given.key), given)
    if given.birth_date and known.birth_date not in (None, given.birth_date):
        known = given
    if not (name := given.name or known.name):
        raise PermanentError(
            "no photograph on file names a patient with this id and birth date, so a typing "
            "mistake would go unseen; check the id, and add --name Family^Given"
        )
    birth_date = given.birth_date or known.birth_date
    return replace(given, name=name, birth_date=birth_date, sex=known.sex)


def _refiled(photograph: Photograph, patient: Patient) -> Photograph:
    study = photograph.study
    if photograph.patient.id and photograph.patient.key != patient.key:
        # The order was the other patient's, and an EHR may file a result by it.
        study = replace(study, accession="", placer_order="", filler_order="")
    return replace(photograph, patient=patient, study=study)


def release_object(site: Site, uid: str) -> str:
    """Analyse a picture that was set aside, and return its study's UID."""
    with site.db.write() as tx:
        known = objects.with_uid(tx, uid)
        row = next((r for r in reversed(known) if r.state == objects.State.SET_ASIDE), None)
        if row is None:
            raise PermanentError("no such object is set aside; see `opticdisc objects list`")
        if row.tags is None or row.reason == OWN_RESULT:
            raise PermanentError(f"it cannot be analysed: {row.reason}")
        photograph = replace(row.photograph, refusal=None)  # the pixels are still checked
        copy = replace(row.copy, photograph=photograph)
        study_id, values = admit(tx, site, copy, known, row.from_archive, Priority.LIVE)
        objects.update(
            tx,
            row.id,
            **values,
            study_id=study_id,
            corrected_tags=codec.encode(photograph),
            route=None,
        )
        expect(tx, site, study_id, Priority.LIVE, tell=True)
        audit.record(tx, "object_released", study_id=study_id, actor=admin_name())
        return studies.get(tx, study_id).uid
