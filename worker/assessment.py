"""Step 2: a settled study becomes a report revision, committed together with its deliveries."""

import logging
import time
import uuid
from dataclasses import replace
from functools import lru_cache

from clinical.errors import RetriableError
from clinical.report import Report
from clinical.study import StudyState, new_uid
from db import audit, revisions, studies, work
from db.database import Transaction
from db.revisions import Revision
from db.studies import Sending
from db.work import Lease, Priority
from models.hybrid import Hybrid
from worker import outbox
from worker.analysis import bundle_for
from worker.case import Case, summary, with_history
from worker.measurements import hospital
from worker.site import Site
from worker.withdrawal import reason_to_withdraw, withdraw_if_misfiled

log = logging.getLogger(__name__)

_DAY = 86400
_ASK_AGAIN_SECONDS = 2
_SETTLED: dict[str, object] = {"reason": None, "waiting_since": None, "sending": Sending.CHANGES}
_HOSPITAL_DOWN = (
    "The hospital's measurement database could not be reached. "
    "A corrected report follows if it holds further measurements."
)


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
        same_chart = last is not None and not last.withdrawn and not reason_to_withdraw(case)
        return Report(
            uid=new_uid(),
            order_id=last.order_id if last and same_chart else _order_id(case),
            revision=last.revision + 1 if last else 1,
            issued=self.site.moment(),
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
        # Nobody learns of the revision before its delivery's own commit, which is durable.
        with site.db.write(durable=False) as tx:
            if not work.finish(tx, lease, **_SETTLED | values | self._recheck(case, report)):
                return
            withdrawn = withdraw_if_misfiled(tx, site, case)
            report = replace(report, revision=report.revision + withdrawn)
            if latest is None or withdrawn or not report.says_the_same_as(latest.report):
                latest = revisions.add(tx, lease.id, report)
            changed = latest is not case.latest
            owed = sending == Sending.CHANGES and (changed or _unoffered(tx, case, latest))
            if owed or sending == Sending.ALWAYS:
                outbox.plan(tx, site, case, latest, at_once=sending == Sending.ALWAYS)
                studies.update(tx, lease.id, offered=latest.id)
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
        why = case.row.closed or "no photograph of it is left"
        with self.site.db.write() as tx:
            if work.finish(tx, lease, **_SETTLED | {"state": state, "reason": why, "findings": ""}):
                withdraw_if_misfiled(tx, self.site, case)


def _order_id(case: Case) -> str:
    """Chosen once, as an EHR would take a result under another number for a second one."""
    return case.study.filler_order or uuid.uuid4().hex[:20].upper()


def _unoffered(tx: Transaction, case: Case, latest: Revision) -> bool:
    """Whether a silent reprocess took in news, such as a correction, that destinations are owed."""
    if case.row.state != StudyState.WAITING or case.row.offered in (None, latest.id):
        return False
    offered = (r for r in revisions.of_study(tx, case.row.id) if r.id == case.row.offered)
    return any(revision.report.inputs() != latest.report.inputs() for revision in offered)


def _stop(tx: Transaction, lease: Lease, state: StudyState, reason: str) -> None:
    """Nothing more goes out until a person has acted; then whatever is owed goes."""
    if work.finish(tx, lease, state=state, reason=reason, waiting_since=None):
        if state == StudyState.HELD and outbox.recall(tx, lease.id):
            studies.update(tx, lease.id, sending=Sending.ALWAYS)
        audit.record(tx, state, study_id=lease.id)
        log.warning(state.value, extra={"study": lease.id, "reason": reason})
