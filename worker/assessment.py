"""Step 2: a settled study becomes a report revision, committed together with its deliveries."""

import datetime as dt
import logging
import time
import uuid
from dataclasses import replace
from functools import lru_cache

from clinical.errors import RetriableError
from clinical.report import Report
from clinical.review import may_be_same_patient
from clinical.study import StudyState
from db import audit, revisions, studies, work
from db.database import Transaction
from db.studies import Sending
from db.work import Lease, Priority
from models.hybrid import Hybrid
from worker import outbox
from worker.analysis import bundle_for
from worker.case import Case, summary, with_history
from worker.measurements import hospital
from worker.site import Site

log = logging.getLogger(__name__)

_DAY = 86400
_ASK_AGAIN_SECONDS = 2
_SETTLED: dict[str, object] = {"reason": None, "waiting_since": None, "sending": Sending.CHANGES}
_HOSPITAL_DOWN = (
    "The hospital's measurement database could not be reached. "
    "A corrected report follows if it holds further measurements."
)


def new_uid() -> str:
    return f"2.25.{uuid.uuid4().int}"


class Assessor:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.hybrid = lru_cache(4)(self._load)

    def _load(self, version: str) -> Hybrid:
        return Hybrid(bundle_for(self.site, version), self.site.settings.decision)

    def run(self, lease: Lease) -> None:
        started = time.monotonic()
        case = self._case(lease)
        if case is None:
            return
        if not case.objects:
            return self._close(lease, case)
        if obstacle := case.obstacle():
            with self.site.db.write() as tx:
                return _stop(tx, lease, *obstacle)
        notes: tuple[str, ...] = ()
        if source := self.site.settings.measurements.hospital:
            try:
                hospital.refresh(self.site, case.patient)
            except RetriableError:
                if self.site.clock() < (case.row.waiting_since or 0) + source.wait_seconds:
                    with self.site.db.write() as tx:
                        work.finish(tx, lease, due_at=self.site.clock() + _ASK_AGAIN_SECONDS)
                    return
                notes = (_HOSPITAL_DOWN,)
            if (case := self._case(lease)) is None:
                return
        self._commit(lease, case, self._draft(case, notes), started)

    def give_up(self, tx: Transaction, lease: Lease, reason: str) -> None:
        _stop(tx, lease, StudyState.PARKED, reason)

    def rest(self) -> None:
        """Its boosters stay loaded."""

    def _case(self, lease: Lease) -> Case | None:
        with self.site.db.read() as tx:
            return Case.load(tx, self.site.settings, lease.id) if work.holds(tx, lease) else None

    def _draft(self, case: Case, notes: tuple[str, ...]) -> Report:
        version, last = case.row.model_version, case.latest.report if case.latest else None
        assert version is not None, "an analysed study has a bundle"
        with self.site.db.read() as tx:
            earlier = case.earlier_eyes(tx)
        same_chart = last is not None and not last.withdrawn and not _misfiled(last, case)
        return Report(
            uid=new_uid(),
            order_id=last.order_id if last and same_chart else uuid.uuid4().hex[:20].upper(),
            revision=last.revision + 1 if last else 1,
            issued=self._now(),
            study=case.study,
            patient=case.patient,
            eyes=tuple(with_history(eye, earlier) for eye in case.eyes(self.hybrid(version))),
            model_version=version,
            simulated_cohort=bundle_for(self.site, version).simulated_cohort,
            notes=notes,
        )

    def _commit(self, lease: Lease, case: Case, report: Report, started: float) -> None:
        site, latest, sending = self.site, case.latest, case.row.sending
        values = {
            "state": StudyState.REPORTED,
            "patient_id": report.patient.id,
            "issuer": report.patient.issuer,
            "accession": report.study.accession,
            "findings": summary(report.eyes),
        }
        with site.db.write() as tx:
            if not work.finish(tx, lease, **_SETTLED | values | self._recheck(case, report)):
                return
            if latest and not latest.report.withdrawn and (why := _misfiled(latest.report, case)):
                latest = self._withdraw(tx, case, why)
                report = replace(report, revision=report.revision + 1)
            changed = latest is None or not report.says_the_same_as(latest.report)
            if changed or latest is None:
                latest = revisions.add(tx, lease.id, report)
            if sending == Sending.ALWAYS or (changed and sending == Sending.CHANGES):
                outbox.plan(tx, site, case, latest, at_once=sending == Sending.ALWAYS)
            if changed or case.row.state == StudyState.WAITING:
                detail = f"revision {report.revision}" if changed else "no change"
                seconds = time.monotonic() - started
                audit.record(tx, "assessed", detail, study_id=lease.id, seconds=seconds)
        if changed:
            log.info("assessed", extra={"study": lease.id, "revision": report.revision})

    def _recheck(self, case: Case, report: Report) -> dict[str, object]:
        """The hospital's database sends no news, so it is asked again while a study is recent."""
        settings, now = self.site.settings.measurements, self.site.clock()
        if not settings.hospital or now > case.row.received_at + settings.recent_days * _DAY:
            return {}
        wait = settings.hospital.recheck_seconds
        return {
            "due_at": now + (min(wait, 60) if report.notes else wait),
            "priority": Priority.BULK,
        }

    def _close(self, lease: Lease, case: Case) -> None:
        """No photograph is left, so whatever was reported is taken back."""
        state = StudyState.RETRACTED if case.latest else StudyState.DISMISSED
        why = case.row.closed or "its photographs belong to another study"
        with self.site.db.write() as tx:
            values = _SETTLED | {"state": state, "reason": why, "findings": ""}
            if (
                work.finish(tx, lease, **values)
                and case.latest
                and not case.latest.report.withdrawn
            ):
                self._withdraw(tx, case, why)

    def _withdraw(self, tx: Transaction, case: Case, why: str) -> revisions.Revision:
        assert case.latest is not None
        last = case.latest.report
        report = replace(
            last, uid=new_uid(), revision=last.revision + 1, issued=self._now(), withdrawn=why
        )
        revision = revisions.add(tx, case.row.id, report)
        outbox.plan(tx, self.site, case, revision, at_once=True)
        audit.record(tx, "withdrawn", f"revision {report.revision}", study_id=case.row.id)
        return revision

    def _now(self) -> dt.datetime:
        return dt.datetime.fromtimestamp(int(self.site.clock())).astimezone()


def _stop(tx: Transaction, lease: Lease, state: StudyState, reason: str) -> None:
    """Nothing more goes out until a person has acted; then whatever is owed goes."""
    if work.finish(tx, lease, state=state, reason=reason, waiting_since=None):
        if state == StudyState.HELD and outbox.recall(tx, lease.id):
            studies.update(tx, lease.id, sending=Sending.ALWAYS)
        audit.record(tx, state, study_id=lease.id)
        log.warning(state.value, extra={"study": lease.id, "reason": reason})


def _misfiled(last: Report, case: Case) -> str | None:
    """Why the last report cannot merely be superseded: it stands in a chart where it is wrong."""
    identities = case.chart.identities
    # A corrected birth date leaves the result in the same chart.
    before = replace(last.patient, birth_date=None)
    if not may_be_same_patient(before, case.patient, identities):
        return "the photographs were filed under the wrong patient"
    eyes = {image.photograph.uid: image.photograph.eye for image in case.images}
    for eye in last.eyes:
        if eye.photograph.uid not in eyes:
            return "a photograph did not belong to this study"
        if eye.eye not in (None, eyes[eye.photograph.uid]):
            return "a photograph was filed under the wrong eye"
    return None
