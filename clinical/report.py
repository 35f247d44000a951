"""The one value from which every output is rendered. Stored as JSON: new fields need defaults."""

import datetime as dt
from dataclasses import dataclass

from clinical.assessment import Assessment, Disc, Finding, Refusal
from clinical.join import Join
from clinical.patient import Eye, Patient
from clinical.study import Photograph, Study


def figure(value: float) -> str:
    """A probability or ratio as every report writes it."""
    return f"{value:.2f}"


@dataclass(frozen=True, kw_only=True)
class EarlierResult:
    date: dt.date
    finding: Finding
    glaucoma_probability: float
    cdr_vertical: float


@dataclass(frozen=True, kw_only=True)
class EyeReport:
    """Either `disc` and `assessment`, or `refusal`."""

    photograph: Photograph
    disc: Disc | None = None
    assessment: Assessment | None = None
    refusal: Refusal | None = None
    join: Join = Join()
    earlier: tuple[EarlierResult, ...] = ()  # newest first

    @property
    def eye(self) -> Eye | None:
        return self.photograph.eye

    @property
    def finding(self) -> Finding | None:
        return self.assessment.finding if self.assessment else None

    @property
    def other_eye_shown(self) -> bool:
        """The picture clearly contradicts its label."""
        shown = self.disc.shown_eye if self.disc else None
        return None not in (shown, self.eye) and shown is not self.eye

    def figures(self) -> tuple[object, ...]:
        """Everything whose change makes a revision, rounded as reports show it."""
        numbers = []
        if self.assessment and self.disc:
            numbers = [self.assessment.probabilities[finding] for finding in Finding]
            numbers += [self.disc.cdr_vertical, self.disc.cdr_horizontal]
        used = [
            (exam.date, sorted((m, m.number(value)) for m, value in exam.values.items()))
            for exam in self.join.used
        ]
        cause = self.refusal.cause if self.refusal else None
        return (cause, [figure(number) for number in numbers], used)


@dataclass(frozen=True, kw_only=True)
class Report:
    uid: str  # a DICOM UID of this revision; output UIDs and control ids derive from it
    order_id: str  # the filler order number or one of ours; the same until a withdrawal
    revision: int
    issued: dt.datetime  # with its offset
    study: Study
    patient: Patient  # after merges and reassignment: use this, not a photograph's
    # Right, left, then each photograph whose eye is unknown; so there may be more than two.
    eyes: tuple[EyeReport, ...]
    model_version: str
    simulated_cohort: bool
    notes: tuple[str, ...] = ()  # such as a measurement source that could not be reached
    withdrawn: str | None = None  # why; `eyes` then repeats what is being withdrawn

    def _identity(self) -> tuple[object, ...]:
        patient, study = self.patient, self.study
        return (patient.key, patient.name, patient.birth_date, study.uid, study.accession)

    def findings(self) -> tuple[object, ...]:
        """Identity and findings: a change here goes out at once."""
        eyes = [(eye.eye, eye.finding, eye.other_eye_shown) for eye in self.eyes]
        return (self._identity(), self.withdrawn is not None, eyes)

    def inputs(self) -> tuple[object, ...]:
        """What it rests on, apart from the models and their settings."""
        return (self._identity(), [(eye.photograph.uid, eye.join.used) for eye in self.eyes])

    def says_the_same_as(self, last: "Report") -> bool:
        figures, others = ([eye.figures() for eye in r.eyes] for r in (self, last))
        listed, before = (
            {(e.eye, r.date) for e in x.eyes for r in e.earlier} for x in (self, last)
        )
        # An earlier result that is gone was another person's.
        return self.findings() == last.findings() and figures == others and listed >= before
