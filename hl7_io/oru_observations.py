"""What an ORU says about a report: one observation for each OBX segment."""

import datetime as dt
import hashlib
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from clinical import wording
from clinical.assessment import Finding
from clinical.measurements import RATIO, Exam, Measurement
from clinical.patient import Eye
from clinical.report import EyeReport, Report, figure

SCHEME = "99OPTICDISC"

_LINE_LENGTH = 180  # many receivers keep 199 characters of a text value, escapes included
_ESCAPES = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"})


def escape(text: str) -> str:
    """hl7apy's own escaping would let a literal \\F\\ through, to be read as a delimiter."""
    return wording.plain(text).translate(_ESCAPES)


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Fields as they stand in the message, already escaped."""

    value_type: str
    code: str
    sub_id: str = ""
    value: str
    unit: str = ""
    flag: str = ""
    observed: dt.date | None = None
    method: str = ""
    equipment: str = ""

    @property
    def identity(self) -> tuple[str, str]:
        """By this a receiver knows which earlier observation a revision replaces."""
        return (self.code, self.sub_id)


@dataclass(frozen=True)
class Codes:
    """A site's own codes first, then standard ones, then ours."""

    configured: Mapping[str, str]

    def of(self, name: str, meaning: str, eye: Eye | None = None, standard: str = "") -> str:
        sided = self.configured.get(f"{name}_{eye.side}") if eye else None
        ours = f"{name.upper()}^{escape(meaning)}^{SCHEME}"
        return sided or self.configured.get(name) or standard or ours


def observations(report: Report, codes: Codes) -> list[Observation]:
    """The coded part of a report."""
    study = codes.of("study", "", standard="113014^DICOM Study^DCM")
    model = codes.of("model", "Model version")
    return [
        Observation(value_type="ST", code=study, value=escape(report.study.uid)),
        Observation(value_type="ST", code=model, value=escape(report.model_version)),
        *(observation for eye in report.eyes for observation in _eye(eye, codes)),
    ]


def text_lines(lines: list[str], codes: Codes) -> list[Observation]:
    code = codes.of("summary", "Report text")
    wrapped = (part for line in lines for part in textwrap.wrap(line, _LINE_LENGTH))
    return [
        Observation(value_type="TX", code=code, sub_id=str(number), value=escape(line))
        for number, line in enumerate(wrapped, 1)
    ]


def _sub_id(eye: EyeReport) -> str:
    if eye.eye:
        return eye.eye.value
    # By photograph and not by position, so that it survives a revision.
    digest = hashlib.sha256(eye.photograph.uid.encode(errors="replace"))
    return f"U{digest.hexdigest()[:8].upper()}"


def _eye(eye: EyeReport, codes: Codes) -> Iterator[Observation]:
    def observed(
        name: str, meaning: str, value_type: str, value: str, unit: str = "", flag: str = ""
    ) -> Observation:
        return Observation(
            value_type=value_type,
            code=codes.of(name, f"{meaning}, {wording.eye_name(eye).lower()}", eye.eye),
            sub_id=_sub_id(eye),
            value=value,
            unit=unit and f"{unit}^^UCUM",
            flag=flag,
            observed=eye.photograph.date,
        )

    for warning in wording.warnings(eye):
        yield observed("warning", "Laterality warning", "TX", escape(warning), flag="A")
    if eye.assessment is None or eye.disc is None:
        yield observed("no_finding", "Reason for no finding", "TX", escape(wording.refusal(eye)))
        return
    finding = eye.assessment.finding
    flag = {Finding.GLAUCOMATOUS: "A", Finding.PHYSIOLOGIC: "N"}.get(finding, "")
    value = codes.of(finding.value, finding.label)
    yield observed("finding", "Optic disc finding", "CE", value, flag=flag)
    for each in Finding:
        chance = figure(eye.assessment.probabilities[each])
        yield observed(f"p_{each}", f"Probability of {each}", "NM", chance, "1")
    ratios = {"vertical": eye.disc.cdr_vertical, "horizontal": eye.disc.cdr_horizontal}
    for way, ratio in ratios.items():
        meaning = f"Photograph's {way} cup-disc ratio"
        yield observed(f"photo_cdr_{way}", meaning, "NM", figure(ratio), RATIO.ucum)
    yield observed("exams_used", "Exams used", "NM", str(len(eye.join.used)), "1")
    for exam in eye.join.used:
        for measurement in exam.kind.measurements:
            if measurement in exam.values:
                yield _measured(eye, exam, measurement, codes)


def _measured(eye: EyeReport, exam: Exam, measurement: Measurement, codes: Codes) -> Observation:
    spec = measurement.spec
    meaning = f"{spec.label}, {wording.eye_name(eye).lower()}"
    standard = ""
    if spec.loinc and eye.eye:
        standard = f"{spec.loinc[eye.eye is Eye.LEFT]}^{escape(meaning)}^LN"
    return Observation(
        value_type="NM",
        code=codes.of(measurement.value, meaning, eye.eye, standard),
        sub_id=_sub_id(eye),
        value=measurement.number(exam.values[measurement]),
        unit=f"{spec.unit.ucum}^^UCUM",
        observed=exam.date,
        method=f"^{escape(exam.source)}",
        equipment=escape(exam.device),
    )
