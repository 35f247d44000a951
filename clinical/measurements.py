"""The 14 measurements, declared once, and the exams that supply them."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from clinical.patient import Eye, PatientId


class ExamKind(StrEnum):
    RNFL = "rnfl"
    BMO = "bmo"
    HRT = "hrt"
    FIELD = "field"
    REFRACTION = "refraction"
    RATIOS = "ratios"

    @property
    def label(self) -> str:
        return _EXAM_LABELS[self]

    @property
    def measurements(self) -> tuple["Measurement", ...]:
        return tuple(m for m in Measurement if m.spec.exam is self)


_EXAM_LABELS = {
    ExamKind.RNFL: "OCT RNFL",
    ExamKind.BMO: "OCT BMO",
    ExamKind.HRT: "HRT",
    ExamKind.FIELD: "visual field",
    ExamKind.REFRACTION: "refraction",
    ExamKind.RATIOS: "clinician's cup-disc ratios",
}


@dataclass(frozen=True)
class Unit:
    symbol: str
    ucum: str
    decimals: int  # on reports; a change below this makes no revision


RATIO = Unit("", "{ratio}", 2)
DECIBEL = Unit("dB", "dB", 2)
DIOPTRE = Unit("D", "[diop]", 2)
MICROMETRE = Unit("µm", "um", 0)
SQUARE_MILLIMETRE = Unit("mm²", "mm2", 2)


@dataclass(frozen=True)
class Spec:
    label: str
    exam: ExamKind
    unit: Unit
    lowest: float  # what an eye can have, not what is normal
    highest: float
    dcm: str | None = None  # DICOM Supplement 247
    loinc: tuple[str, str] | None = None  # right, left


class Measurement(StrEnum):
    """The value is the column name in import and cohort files."""

    CDR_HORIZONTAL = "cdr_horizontal"
    CDR_VERTICAL = "cdr_vertical"
    MD = "md"
    SPHERICAL_EQUIVALENT = "spherical_equivalent"
    BMO_MRW = "bmo_mrw"
    RNFL_GLOBAL = "rnfl_global"
    RNFL_NS = "rnfl_ns"
    RNFL_N = "rnfl_n"
    RNFL_NI = "rnfl_ni"
    RNFL_TI = "rnfl_ti"
    RNFL_T = "rnfl_t"
    RNFL_TS = "rnfl_ts"
    BMO_AREA = "bmo_area"
    DISC_AREA = "disc_area"

    @property
    def spec(self) -> Spec:
        return _SPECS[self]

    def number(self, value: float) -> str:
        """The value as every report writes it."""
        return f"{value:z.{self.spec.unit.decimals}f}"

    def text(self, value: float) -> str:
        return f"{self.number(value)} {self.spec.unit.symbol}".strip()

    def impossible(self, value: float) -> str | None:
        """Why no eye can have this value, or None if one can."""
        spec = self.spec
        if spec.lowest <= value <= spec.highest:
            return None
        limits = f"{spec.lowest:g} to {spec.highest:g} {spec.unit.symbol}".strip()
        return f"{self.value} {value:g} is outside {limits}; check the unit"


def _rnfl(sector: str, highest: float, dcm: str, right: str, left: str) -> Spec:
    # A floor of 2 µm refuses millimetres, and the 0 that devices write for "not measured".
    return Spec(f"RNFL {sector}", ExamKind.RNFL, MICROMETRE, 2, highest, dcm, (right, left))


_SPECS = {
    Measurement.CDR_HORIZONTAL: Spec(
        "Clinician's horizontal cup-disc ratio", ExamKind.RATIOS, RATIO, 0, 1, "131258"
    ),
    Measurement.CDR_VERTICAL: Spec(
        "Clinician's vertical cup-disc ratio", ExamKind.RATIOS, RATIO, 0, 1, "131257"
    ),
    Measurement.MD: Spec(
        "Visual field MD", ExamKind.FIELD, DECIBEL, -40, 6, "131248", ("111632-6", "111631-8")
    ),
    Measurement.SPHERICAL_EQUIVALENT: Spec(
        "Spherical equivalent", ExamKind.REFRACTION, DIOPTRE, -35, 25
    ),
    Measurement.BMO_MRW: Spec("BMO minimum rim width", ExamKind.BMO, MICROMETRE, 10, 900),
    Measurement.RNFL_GLOBAL: _rnfl("global", 250, "131264", "86301-9", "86290-4"),
    Measurement.RNFL_NS: _rnfl("nasal-superior", 400, "131269", "86280-5", "86281-3"),
    Measurement.RNFL_N: _rnfl("nasal", 400, "131268", "86284-7", "86279-7"),
    Measurement.RNFL_NI: _rnfl("nasal-inferior", 400, "131270", "86282-1", "86272-2"),
    Measurement.RNFL_TI: _rnfl("temporal-inferior", 400, "131271", "86287-0", "86289-6"),
    Measurement.RNFL_T: _rnfl("temporal", 400, "131267", "86273-0", "86278-9"),
    Measurement.RNFL_TS: _rnfl("temporal-superior", 400, "131272", "86274-8", "86275-5"),
    Measurement.BMO_AREA: Spec("BMO area", ExamKind.BMO, SQUARE_MILLIMETRE, 0.3, 10),
    Measurement.DISC_AREA: Spec(
        "HRT disc area", ExamKind.HRT, SQUARE_MILLIMETRE, 0.3, 10, "131262"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Exam:
    """One examination of one eye. Every route ends in this record."""

    patient: PatientId
    eye: Eye
    kind: ExamKind
    date: dt.date
    values: Mapping[Measurement, float]  # only those of `kind`; a missing one is absent
    source: str  # the route, as reports show it; never a file name, which may name a patient
    time: dt.time | None = None
    birth_date: dt.date | None = None
    device: str = ""
    reference: str = ""  # the source's own id for the exam, where it has one
    refusal: str | None = None  # why it is unreliable; it is then shown but never used
