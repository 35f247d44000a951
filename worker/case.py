"""Everything known about one study at one moment, and the eyes' reports that follow from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from clinical import review
from clinical.assessment import Disc, Finding
from clinical.identity import Identities
from clinical.join import Join, join
from clinical.measurements import Exam
from clinical.patient import Patient
from clinical.report import EarlierResult, EyeReport
from clinical.review import Copy
from clinical.study import Study, StudyState
from config.settings import Settings
from db import objects, revisions, studies
from db.database import Transaction
from db.measurements import store
from db.objects import ObjectRow
from db.revisions import Revision
from db.studies import StudyRow

if TYPE_CHECKING:
    from models.hybrid import Hybrid

_EARLIER_VISITS = 4


@dataclass(frozen=True)
class Chart:
    """What is on file under some patient ids and those merged with them."""

    ids: frozenset[str]
    identities: Identities
    exams: tuple[Exam, ...]

    @classmethod
    def load(cls, tx: Transaction, settings: Settings, patient_ids: Collection[str]) -> Self:
        ids: set[str] = set()
        histories = []
        for patient_id in sorted(patient_ids):
            if patient_id and patient_id not in ids:
                histories.append(store.history(tx, patient_id, settings.issuer_aliases))
                ids |= {patient_id, *histories[-1].ids}
        identities = Identities(
            aliases=settings.issuer_aliases,
            known=studies.known_patients(tx, ids).union(*(h.known for h in histories)),
            merges=[merge for history in histories for merge in history.merges],
        )
        return cls(frozenset(ids), identities, tuple(e for h in histories for e in h.exams))


@dataclass(frozen=True)
class Case:
    settings: Settings
    row: StudyRow
    objects: Sequence[ObjectRow]  # those that count
    twins: Sequence[ObjectRow]
    chart: Chart
    latest: Revision | None

    @classmethod
    def load(cls, tx: Transaction, settings: Settings, study_id: int) -> Self:
        row = studies.get(tx, study_id)
        own = [item for item in objects.of_study(tx, study_id) if item.counts]
        twins = [item for item in objects.twins(tx, study_id) if item.counts]
        ids = {row.patient_id, *(item.photograph.patient.id for item in (*own, *twins))}
        chart = Chart.load(tx, settings, ids)
        return cls(settings, row, own, twins, chart, revisions.latest(tx, study_id))

    @cached_property
    def images(self) -> list[Copy]:
        return review.distinct((item.copy for item in self.objects), self.chart.identities)

    @cached_property
    def patient(self) -> Patient:
        return review.patient_of(self.images, self.chart.identities)

    @cached_property
    def study(self) -> Study:
        """As its newest photograph describes it, preferring one with an order."""
        described = [image.photograph.study for image in reversed(self.images)]
        best = max(described, key=lambda study: (study.uid == self.row.uid, bool(study.accession)))
        return replace(best, uid=self.row.uid)

    def obstacle(self) -> tuple[StudyState, str] | None:
        """Why there can be no report until a person acts."""
        if self.row.closed:
            return (
                StudyState.HELD,
                "a photograph came after it was closed; `studies release` takes it",
            )
        copies, elsewhere = ([item.copy for item in rows] for rows in (self.objects, self.twins))
        if reason := review.hold_reason(
            copies, elsewhere, self.chart.identities, self.row.vouched_at
        ):
            return StudyState.HELD, reason
        unanalysed = {image.photograph.uid for image in self.images if image.outcome is None}
        for item in self.objects:
            if item.uid in unanalysed:
                return StudyState.PARKED, f"image {item.uid}: {item.reason}"
        return None

    def join(self, image: Copy) -> Join:
        photograph, disc = image.photograph, image.outcome
        if photograph.eye is None:
            return Join(blocked="the photograph does not say which eye it shows")
        if isinstance(disc, Disc) and disc.shown_eye not in (None, photograph.eye):
            return Join(blocked="the picture shows the other eye than its label says")
        if photograph.date is None:
            return Join(blocked="the photograph has no date")
        chart, window = self.chart, self.settings.measurements.window_days
        return join(
            self.patient, photograph.eye, photograph.date, chart.exams, chart.identities, window
        )

    def eyes(self, hybrid: "Hybrid") -> tuple[EyeReport, ...]:
        return tuple(self._eye(image, hybrid) for image in review.best_of_each_eye(self.images))

    def _eye(self, image: Copy, hybrid: "Hybrid") -> EyeReport:
        if not isinstance(image.outcome, Disc):
            return EyeReport(photograph=image.photograph, refusal=image.outcome)
        joined = self.join(image)
        assessment = hybrid.assess(image.outcome, joined.values)
        return EyeReport(
            photograph=image.photograph, disc=image.outcome, assessment=assessment, join=joined
        )

    def earlier_eyes(self, tx: Transaction) -> list[EyeReport]:
        """The graded eyes of this patient's last visits, newest first."""
        day, identities = self.row.date, self.chart.identities
        visits = [
            (row.date, row.id)
            for row in studies.of_patients(tx, self.chart.ids)
            if row.state == StudyState.REPORTED and row.date and day and row.date < day
        ]
        latest = (
            revisions.latest(tx, row) for _, row in sorted(visits)[: -_EARLIER_VISITS - 1 : -1]
        )
        return [
            eye
            for report in (revision.report for revision in latest if revision)
            if identities.same(report.patient.key, self.patient.key)
            and review.may_be_same_patient(report.patient, self.patient, identities)
            for eye in report.eyes
            if eye.eye and not eye.other_eye_shown
        ]


def with_history(eye: EyeReport, earlier: Sequence[EyeReport]) -> EyeReport:
    results = (
        EarlierResult(
            date=then.photograph.date,
            finding=then.assessment.finding,
            glaucoma_probability=then.assessment.probabilities[Finding.GLAUCOMATOUS],
            cdr_vertical=then.disc.cdr_vertical,
        )
        for then in earlier
        if then.eye is eye.eye and then.assessment and then.disc and then.photograph.date
    )
    return eye if eye.other_eye_shown else replace(eye, earlier=tuple(results))


def summary(eyes: Sequence[EyeReport]) -> str:
    return " ".join(f"{eye.eye or '?'}={eye.finding or 'none'}" for eye in eyes)
