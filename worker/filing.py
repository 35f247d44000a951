"""Which study a photograph belongs to, when the same image may come by two routes."""

from clinical.review import Copy, contradict, same_labels
from clinical.study import Photograph
from db import objects, studies
from db.database import Transaction
from db.objects import ObjectRow
from db.studies import Sending
from db.work import Priority
from worker.case import Chart
from worker.site import Site


def admit(
    tx: Transaction,
    site: Site,
    copy: Copy,
    known: list[ObjectRow],
    from_archive: bool,
    priority: Priority,
) -> tuple[int, dict[str, object]]:
    """Find or make the photograph's study, and return it with the values for the object's row."""
    photograph, now, timing = copy.photograph, site.clock(), site.settings.timing
    known = [row for row in known if row.study_id is not None]
    study = studies.find(tx, photograph.study.uid)
    study_id = study.id if study else None
    values = objects.waiting(now, priority)
    for row in (row for row in known if row.copy.may_be_same_picture(copy)):
        assert row.study_id is not None
        patient_ids = {row.photograph.patient.id, photograph.patient.id}
        identities = Chart.load(tx, site.settings, patient_ids).identities
        if not row.counts:
            if same_labels(row.photograph, photograph, identities):
                # An admin's decision is about the image, by whichever route it comes again.
                if study_id is None:
                    studies.alias(tx, row.study_id, photograph.study.uid)
                return row.study_id, {"clashes": False, "state": row.state}
        elif row.study_id == study_id:
            continue
        elif contradict(row.photograph, photograph, identities):
            studies.touch(tx, row.study_id, now, delay=timing.settle_seconds)
        elif study_id is None:
            study_id = row.study_id
            studies.alias(tx, study_id, photograph.study.uid)
            if not _filed_by_archive(row, photograph, from_archive):
                studies.update(tx, study_id, uid=photograph.study.uid)
        elif _filed_by_archive(row, photograph, from_archive):
            study_id = row.study_id
        else:
            # The archive has gathered it into a study that is known already.
            objects.update(tx, row.id, study_id=study_id)
            studies.touch(tx, row.study_id, now, delay=timing.quiet_seconds)
    if study_id is None:
        study_id = studies.create(tx, photograph, now, priority)
    return study_id, values | {"clashes": any(not r.copy.may_be_same_picture(copy) for r in known)}


def expect(tx: Transaction, site: Site, study_id: int, priority: Priority, *, tell: bool) -> None:
    """A photograph has joined the study, so its quiet period starts anew."""
    now, quiet = site.clock(), site.settings.timing.quiet_seconds
    sending = Sending.CHANGES if tell else Sending.NOTHING
    studies.touch(tx, study_id, now, delay=quiet, priority=priority, sending=sending)
    if tell:
        studies.update(tx, study_id, received_at=now)


def _filed_by_archive(known: ObjectRow, new: Photograph, from_archive: bool) -> bool:
    """Whether the known copy has the archive's study UID. Without a sign, the later one has."""
    if known.photograph.study.uid in new.former_study_uids:
        return False
    rewritten = new.study.uid in known.photograph.former_study_uids
    return rewritten or (known.from_archive and not from_archive)
