"""One study's whole story, as plain data for `studies show`."""

from collections.abc import Mapping
from typing import Any

from clinical import review, wording
from clinical.assessment import Refusal
from clinical.join import Join
from clinical.report import EyeReport, Report
from db import audit, deliveries, objects, revisions, studies
from db.objects import ObjectRow
from worker.case import Case
from worker.site import Site


def story(site: Site, uid: str) -> dict[str, Any]:
    """Only looking takes the logs' number as well: a mistyped one is another patient's study."""
    with site.db.read() as tx:
        study = studies.find(tx, uid) or studies.numbered(tx, uid) or studies.require(tx, uid)
        case = Case.load(tx, site.settings, study.id)
        reports = [revision.report for revision in revisions.of_study(tx, study.id)]
        images = objects.of_study(tx, study.id)
        sent = deliveries.of_study(tx, study.id)
        events = list(audit.entries(tx, study_id=study.id))
    # Joined afresh, as an exam that is refused or passed over makes no revision.
    best = review.best_of_each_eye(case.images) if case.objects and not case.obstacle() else []
    return {
        "study": study,
        "photographs": [_photograph(row) for row in images],
        "candidates": [
            c for image in best for c in _candidates(image.photograph.eye, case.join(image))
        ],
        "revisions": [_revision(report) for report in reports],
        "text": wording.summary(reports[-1], None) if reports else [],
        "deliveries": sent,
        "timeline": events[::-1],
    }


def _photograph(row: ObjectRow) -> dict[str, Any]:
    photograph, outcome = row.photograph, row.copy.outcome
    return {
        "uid": row.uid,
        "patient_id": photograph.patient.id,
        "issuer": photograph.patient.issuer,
        "eye": photograph.eye,
        "camera": photograph.camera,
        "sender": row.sender,
        "state": row.state,
        "reason": outcome.reason if isinstance(outcome, Refusal) else row.reason,
        "uid_clash": row.clashes,
        "file": row.file,
    }


def _candidates(eye: object, join: Join) -> list[Mapping[str, Any]]:
    if join.blocked:
        return [{"eye": eye, "exam": None, "date": None, "source": None, "verdict": join.blocked}]
    verdicts = [(e.kind, e.date, e.source, "used") for e in join.used]
    verdicts += [(e.kind, e.date, e.source, e.reason) for e in join.passed_over]
    return [
        {"eye": eye, "exam": kind, "date": day, "source": source, "verdict": verdict}
        for kind, day, source, verdict in verdicts
    ]


def _revision(report: Report) -> dict[str, Any]:
    return {
        "revision": report.revision,
        "issued": report.issued.isoformat(),
        "patient_id": report.patient.id,
        "issuer": report.patient.issuer,
        "model_version": report.model_version,
        "withdrawn": report.withdrawn,
        "eyes": [] if report.withdrawn else [eye_figures(eye) for eye in report.eyes],
    }


def eye_figures(eye: EyeReport) -> dict[str, Any]:
    """With the keys that `analyze --json` uses."""
    disc, assessment = eye.disc, eye.assessment
    return {
        "eye": eye.eye,
        "finding": eye.finding,
        "reason": eye.refusal.reason if eye.refusal else None,
        "probabilities": assessment.probabilities if assessment else None,
        "image_score": disc.image_score if disc else None,
        "cdr_vertical": disc.cdr_vertical if disc else None,
        "cdr_horizontal": disc.cdr_horizontal if disc else None,
        "review": [*wording.warnings(eye), *(assessment.review if assessment else ())],
        "measurements": {
            measurement: {"value": value, "date": exam.date, "source": exam.source}
            for exam in eye.join.used
            for measurement, value in exam.values.items()
        },
        "missing": eye.join.missing if assessment else [],
    }
