"""Which photographs of a study count, whose they are, and when a person has to decide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from clinical.assessment import Disc, Refusal
from clinical.identity import Identities
from clinical.patient import Eye, Patient
from clinical.study import Photograph

UNREADABLE = "unreadable"  # the cause of a refusal that another copy may heal


@dataclass(frozen=True, kw_only=True)
class Copy:
    """One arrival of a photograph. A camera and an archive may each send their own."""

    photograph: Photograph
    digest: str  # of the encoded pixels
    received_at: float
    outcome: Disc | Refusal | None = None  # None until it has been analysed

    def may_be_same_picture(self, other: "Copy") -> bool:
        """Archives transcode, so digests tell pictures apart only within one transfer syntax."""
        mine, theirs = self.photograph, other.photograph
        if mine.transfer_syntax == theirs.transfer_syntax:
            return self.digest == other.digest
        return (mine.rows, mine.columns) == (theirs.rows, theirs.columns)

    @property
    def readable(self) -> bool:
        broken = isinstance(self.outcome, Refusal) and self.outcome.cause == UNREADABLE
        return self.outcome is not None and not broken


def may_be_same_patient(one: Patient, other: Patient, identities: Identities) -> bool:
    """For two labels on one picture or study, where a blank contradicts nothing."""
    if one.birth_date and other.birth_date and one.birth_date != other.birth_date:
        return False
    if not one.id or not other.id or (one.id == other.id and not (one.issuer and other.issuer)):
        return True
    return identities.same(one.key, other.key)


def contradict(one: Photograph, other: Photograph, identities: Identities) -> bool:
    eyes = {one.eye, other.eye} - {None}
    return len(eyes) > 1 or not may_be_same_patient(one.patient, other.patient, identities)


def same_labels(one: Photograph, other: Photograph, identities: Identities) -> bool:
    """They agree, and neither has a patient id or an eye where the other has a blank."""
    equally_full = one.eye is other.eye and bool(one.patient.id) == bool(other.patient.id)
    return equally_full and not contradict(one, other, identities)


def hold_reason(
    copies: Sequence[Copy], elsewhere: Sequence[Copy], identities: Identities, vouched_at: float
) -> str | None:
    """`elsewhere` are copies in other studies; a person has seen all up to `vouched_at`."""
    # Another picture that merely reuses a UID casts no doubt on the one that came first.
    outside = [
        (mine, other)
        for mine in copies
        for other in elsewhere
        if mine.may_be_same_picture(other) or other.received_at < mine.received_at
    ]
    for one, other in (*combinations(copies, 2), *outside):
        unseen = max(one.received_at, other.received_at) > vouched_at
        same_uid = one.photograph.uid == other.photograph.uid
        if unseen and same_uid and contradict(one.photograph, other.photograph, identities):
            return (
                "a known image came back under another patient or eye; "
                "`studies release` the right study and `studies retract` a wrong one"
            )
    patients = [copy.photograph.patient for copy in distinct(copies, identities)]
    if not all(patient.id for patient in patients):
        return "a photograph has no patient id; name the patient with `studies reassign`"
    if not all(may_be_same_patient(a, b, identities) for a, b in combinations(patients, 2)):
        return "the study names two patients; use `studies reassign` or `studies dismiss --image`"
    return None


def distinct(copies: Iterable[Copy], identities: Identities) -> list[Copy]:
    """One entry for each image: its newest complete labels, and its first readable pixels."""
    images: dict[str, list[Copy]] = {}
    for copy in sorted(copies, key=lambda copy: copy.received_at):
        images.setdefault(copy.photograph.uid, []).append(copy)
    merged = []
    for arrivals in images.values():
        fullest = max(reversed(arrivals), key=_completeness)
        labels = fullest.photograph
        # Blanks are filled only from a copy of the same picture: another may reuse the UID.
        agreeing = [
            copy
            for copy in arrivals
            if same_labels(copy.photograph, labels, identities)
            or (
                copy.may_be_same_picture(fullest)
                and not contradict(copy.photograph, labels, identities)
            )
        ]
        first = max(agreeing, key=lambda copy: (copy.readable, copy.outcome is not None))
        photograph = replace(
            first.photograph,
            patient=labels.patient,
            eye=labels.eye,
            study=labels.study,
            series_uid=labels.series_uid,
        )
        merged.append(replace(first, photograph=photograph))
    return merged


def _completeness(copy: Copy) -> tuple[bool, ...]:
    patient = copy.photograph.patient
    return bool(patient.id), copy.photograph.eye is not None, bool(patient.issuer)


def patient_of(images: Sequence[Copy], identities: Identities) -> Patient:
    """The patient of a study that is not held, under the id that survived any merge."""
    patients = [image.photograph.patient for image in reversed(images)]
    patient = max(patients, key=lambda patient: bool(patient.issuer))
    birth_date = next((p.birth_date for p in patients if p.birth_date), None)
    survivor = identities.survivor(patient.key)
    return replace(patient, id=survivor.id, issuer=survivor.issuer, birth_date=birth_date)


def best_of_each_eye(images: Sequence[Copy]) -> list[Copy]:
    """Right, left, then every photograph whose eye is unknown, since they may show either."""
    chosen = []
    for eye in Eye:
        if candidates := [image for image in images if image.photograph.eye is eye]:
            chosen.append(max(candidates, key=_merit))
    unknown = [image for image in images if image.photograph.eye is None]
    gradable = [image for image in unknown if isinstance(image.outcome, Disc)]
    return chosen + (gradable or unknown[-1:])


def _merit(image: Copy) -> tuple[object, ...]:
    """By quality and never by score, which would favour one finding."""
    photograph, disc = image.photograph, image.outcome
    taken = (str(photograph.date or ""), str(photograph.time or ""), photograph.uid)
    if isinstance(disc, Disc):
        return (True, disc.shown_eye in (None, photograph.eye), disc.quality, taken)
    # The refusal of a colour photograph helps with the retake; that of an angiogram does not.
    return (False, photograph.refusal is None, 0.0, taken)
