"""What the models say about one photograph and one eye.

These values are stored as JSON, so a new field needs a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from clinical.patient import Eye

Point = tuple[float, float]  # x, y in the photograph's pixels; the first pixel's centre is 0, 0


class Finding(StrEnum):
    GLAUCOMATOUS = "glaucomatous"
    SUSPECT = "suspect"
    PHYSIOLOGIC = "physiologic"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Finding.GLAUCOMATOUS: "glaucomatous-looking disc",
    # The paper's suspects were judged healthy, so "glaucoma suspect" would mislead.
    Finding.SUSPECT: "suspect-looking disc (large cup), glaucoma not favoured",
    Finding.PHYSIOLOGIC: "physiologic-looking disc",
}


@dataclass(frozen=True)
class Refusal:
    """Why a photograph gets no finding."""

    cause: str  # a stable word for scripts and metrics, such as "blur"
    reason: str  # a sentence that tells the photographer what to do


@dataclass(frozen=True)
class Box:
    """A square in the photograph's pixels; it may reach past the edge."""

    left: float
    top: float
    side: float


@dataclass(frozen=True, kw_only=True)
class Disc:
    """The networks' reading of one gradable photograph."""

    image_score: float
    cdr_vertical: float
    cdr_horizontal: float
    quality: float  # higher is better; picks among photographs of one eye
    crop: Box
    disc_contour: tuple[Point, ...]
    cup_contour: tuple[Point, ...]  # empty where there is no cup
    unclear_edge: bool = False  # the outline, and so the crop and the ratios, may be wrong
    activation: tuple[tuple[float, ...], ...] = ()  # rows over `crop`, 0 to 1, towards glaucoma
    shown_eye: Eye | None = None  # only when the picture leaves no doubt
    features: Mapping[str, float] = field(default_factory=dict)  # further hybrid inputs


@dataclass(frozen=True)
class Contribution:
    """How far one input moved the log-odds of glaucoma; positive is towards it."""

    feature: str  # a `Measurement` value, or a feature of the photograph
    label: str
    log_odds: float


@dataclass(frozen=True, kw_only=True)
class Assessment:
    finding: Finding
    probabilities: Mapping[Finding, float]
    contributions: tuple[Contribution, ...] = ()  # largest first
    review: tuple[str, ...] = ()  # reasons for a second look
    prevalence: float | None = None  # of glaucoma, as the probabilities assume it
