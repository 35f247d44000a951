"""A report as an HL7 v2.5.1 ORU^R01."""

import base64
import datetime as dt
import hashlib
import unicodedata
from dataclasses import replace

from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.core import Segment

from clinical import wording
from clinical.report import Report
from config.destinations import Hl7Destination
from hl7_io.oru_observations import Codes, Observation, escape, observations, text_lines

VERSION = "2.5.1"
_UTF8 = "UNICODE UTF-8"
_NULL = '""'  # tells a receiver to clear the value that it holds
_NAMELESS = "^^^^^^U"  # PID-5 is required; this gives only the name's type, "unspecified"
_CODECS = {
    _UTF8: "utf-8",
    "8859/1": "iso8859-1",
    "8859/2": "iso8859-2",
    "8859/15": "iso8859-15",
    "ASCII": "ascii",
}
_STAND_INS = {"µ": "u", "ß": "ss", "–": "-", "—": "-", "−": "-", "’": "'", "°": " deg", "×": "x"}


def control_id(report: Report, destination: Hl7Destination) -> str:
    """MSH-10, which has room for 20 characters."""
    return hashlib.sha256(f"{report.uid}/{destination.name}".encode()).hexdigest()[:20].upper()


def build(
    report: Report, previous: Report | None, destination: Hl7Destination, pdf: bytes | None = None
) -> bytes:
    """The encoded message, without MLLP framing."""
    order_status: str
    if report.withdrawn is not None:
        status, order_status = "W", destination.withdrawn_status
    else:
        # Only a final result can be "corrected"; a preliminary one is simply replaced.
        corrected = previous is not None and destination.status == "F"
        status = order_status = "C" if corrected else destination.status
    character_set = _character_set(report, destination)
    segments = [
        _header(report, destination, character_set),
        _patient(report, destination),
        _segment("PV1", pv1_1="1", pv1_2=destination.patient_class),
        *_order(report, destination, order_status),
    ]
    for number, (observation, state) in enumerate(
        _results(report, previous, destination, pdf, status), 1
    ):
        segments.append(_result(number, observation, state))
    return _encode("\r".join(segments) + "\r", _CODECS[character_set])


def _results(
    report: Report,
    previous: Report | None,
    destination: Hl7Destination,
    pdf: bytes | None,
    status: str,
) -> list[tuple[Observation, str]]:
    codes = Codes(destination.codes)
    withdrawn = report.withdrawn is not None
    current = observations(replace(report, eyes=()) if withdrawn else report, codes)
    current += text_lines(wording.summary(report, previous), codes)
    if pdf is not None:
        value = f"^{destination.pdf_type}^PDF^Base64^{base64.b64encode(pdf).decode()}"
        current.append(
            Observation(value_type="ED", code=codes.of("pdf", "Report as PDF"), value=value)
        )
    dropped = []
    if held := previous or (report if withdrawn else None):
        kept = {observation.identity for observation in current}
        sent = observations(held, codes) + text_lines(wording.summary(held, None), codes)
        dropped = [replace(o, value=_NULL, flag="") for o in sent if o.identity not in kept]
    return [(o, status) for o in current] + [(o, "W" if withdrawn else "D") for o in dropped]


def _segment(name: str, **fields: str) -> str:
    # Tolerant, because strict hl7apy refuses over-long values that must go out unchanged.
    segment = Segment(name, version=VERSION, validation_level=VALIDATION_LEVEL.TOLERANT)
    for field, value in fields.items():
        if value:
            setattr(segment, field, value)
    return str(segment.to_er7())


def _header(report: Report, destination: Hl7Destination, character_set: str) -> str:
    return _segment(
        "MSH",
        msh_1="|",
        msh_2="^~\\&",
        msh_3=destination.sending_application,
        msh_4=destination.sending_facility,
        msh_5=destination.receiving_application,
        msh_6=destination.receiving_facility,
        msh_7=_instant(report.issued),
        msh_9="ORU^R01^ORU_R01",
        msh_10=control_id(report, destination),
        msh_11=destination.processing_id,
        msh_12=VERSION,
        msh_18=character_set,
    )


def _patient(report: Report, destination: Hl7Destination) -> str:
    patient = report.patient
    return _segment(
        "PID",
        pid_1="1",
        pid_3=f"{escape(patient.id)}^^^{escape(patient.issuer)}^{destination.patient_id_type}",
        pid_5=_name(patient.name) or _NAMELESS,
        pid_7=_day(patient.birth_date),
        pid_8=patient.sex if patient.sex in ("F", "M", "O") else "",
    )


def _order(report: Report, destination: Hl7Destination, status: str) -> list[str]:
    study = report.study
    placer = escape(study.placer_order)
    filler = escape(report.order_id)
    taken = _day(study.date or next((e.photograph.date for e in report.eyes), None))
    if study.date and study.time:
        taken += f"{study.time:%H%M%S}"
    referrer = _name(study.referring_physician)
    request = _segment(
        "OBR",
        obr_1="1",
        obr_2=placer,
        obr_3=filler,
        obr_4=Codes(destination.codes).of("service", wording.TITLE),
        obr_7=taken,
        obr_16=referrer and f"^{referrer}",
        obr_18=escape(study.accession),
        obr_22=_instant(report.issued),
        obr_25=status,
    )
    return [_segment("ORC", orc_1="RE", orc_2=placer, orc_3=filler), request]


def _result(number: int, observation: Observation, status: str) -> str:
    """Joined by hand: as hl7apy objects, a two-eye study's OBX take longer than its analysis."""
    fields = {
        1: str(number),
        2: observation.value_type,
        3: observation.code,
        4: observation.sub_id,
        5: observation.value,
        6: observation.unit,
        8: observation.flag,
        11: status,
        14: _day(observation.observed),
        17: observation.method,
        18: observation.equipment,
    }
    return "|".join(["OBX", *(fields.get(place, "") for place in range(1, 19))]).rstrip("|")


def _name(name: str) -> str:
    """DICOM puts the prefix before the suffix, and HL7 after it."""
    group = next((group for group in name.split("=") if group.strip("^ ")), "")
    family, given, middle, prefix, suffix = [*group.split("^"), "", "", "", ""][:5]
    return "^".join(map(escape, (family, given, middle, suffix, prefix))).rstrip("^")


def _day(date: dt.date | None) -> str:
    return date.isoformat().replace("-", "") if date else ""


def _instant(moment: dt.datetime) -> str:
    return f"{moment:%Y%m%d%H%M%S%z}"


def _character_set(report: Report, destination: Hl7Destination) -> str:
    """A name may lose its accents, but a changed id could be another patient's."""
    study = report.study
    identifiers = (report.patient.id, report.patient.issuer, study.placer_order, study.filler_order)
    try:
        "".join((*identifiers, study.accession)).encode(_CODECS[destination.character_set])
    except UnicodeEncodeError:
        return _UTF8
    return destination.character_set


def _encode(message: str, codec: str) -> bytes:
    try:
        return message.encode(codec)
    except UnicodeEncodeError:
        foreign = (letter for letter in set(message) if not letter.encode(codec, "ignore"))
        return message.translate({ord(f): _stand_in(f) for f in foreign}).encode(codec)


def _stand_in(letter: str) -> str:
    bare = unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode()
    # A full-width ｜ would decompose into a delimiter.
    return _STAND_INS.get(letter) or (bare if bare.isalnum() else "?")
