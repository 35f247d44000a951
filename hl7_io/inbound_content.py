"""What a message says that matters here: observations (ORU^R01) and merges (ADT)."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from clinical import PRODUCT
from clinical.identity import Merge
from clinical.measurements import Measurement
from clinical.patient import Eye, PatientId
from config.measurements import ObservationCode
from hl7_io.inbound import NULL, Fault, Message, MessageError, Segment
from hl7_io.oru_observations import SCHEME

_MERGE_EVENTS = {"A40", "A47", "A34", "A18"}  # the last two are older names for A40
_RECORD_NUMBERS = {"MR", "PI", ""}  # as against social security, account and other numbers
_NO_RESULT = {"I", "N", "O", "X"}
_LOINC = {
    code: ObservationCode(column=measurement.value, eye=eye)
    for measurement in Measurement
    for code, eye in zip(measurement.spec.loinc or (), (Eye.RIGHT, Eye.LEFT), strict=False)
}
_SIDES = {
    **dict.fromkeys(("R", "OD", "RIGHT", "18944008", "24028007"), Eye.RIGHT),
    **dict.fromkeys(("L", "OS", "LEFT", "8966001", "7771000"), Eye.LEFT),
}


@dataclass(frozen=True, kw_only=True)
class Observation:
    column: str
    eye: Eye
    value: str | None  # with its unit; None takes the value back
    corrects: bool
    moment: str  # in ISO form; empty if the message has none
    device: str


@dataclass(frozen=True, kw_only=True)
class Order:
    patient: PatientId
    birth_date: str
    number: str
    cancelled: bool
    observations: tuple[Observation, ...]


def merges(message: Message, issuer: str) -> list[Merge]:
    if message.type[0] != "ADT" or message.type[1] not in _MERGE_EVENTS:
        return []
    found: list[Merge] = []
    pairs = [segment for segment in message.segments if segment.name in ("PID", "MRG")]
    if not pairs or [segment.name for segment in pairs] != ["PID", "MRG"] * (len(pairs) // 2):
        raise MessageError(Fault.SEQUENCE, "a merge needs one MRG after each PID")
    for pid, mrg in zip(pairs[::2], pairs[1::2], strict=True):
        surviving, retired = _ids(pid, 3, issuer), _ids(mrg, 1, issuer)
        heirs = {patient.issuer: patient for patient in reversed(surviving)}
        matched = [Merge(old, heirs[old.issuer]) for old in retired if old.issuer in heirs]
        found += matched or [Merge(retired[0], surviving[0])]
    return [merge for merge in found if merge.retired != merge.surviving]


def orders(message: Message, issuer: str, codes: Mapping[str, ObservationCode]) -> list[Order]:
    """Those that have an observation with a known code, or are cancelled."""
    if message.type != ("ORU", "R01") or _is_own(message):
        return []
    found = []
    for pid, obr, results in _groups(message):
        observed = tuple(o for obx in results if (o := _observation(obx, obr, codes)))
        number = obr.get(3) or obr.get(2)
        cancelled = obr.get(25) == "X" and bool(number)
        if observed or cancelled:
            found.append(
                Order(
                    patient=_ids(pid, 3, issuer)[0],
                    birth_date=_birth_date(pid.get(7)),
                    number=number,
                    cancelled=cancelled,
                    observations=observed,
                )
            )
    return found


def _is_own(message: Message) -> bool:
    """Our results repeat the measurements that they used, and engines may send them back."""
    coded = (segment.get(3, 3) for segment in message.segments if segment.name == "OBX")
    return message.header.get(3).casefold() == PRODUCT or SCHEME in coded


def _groups(message: Message) -> Iterator[tuple[Segment, Segment, list[Segment]]]:
    pid, obr = (Segment((name,), message.header.delimiters) for name in ("PID", "OBR"))
    no_order = obr
    results: list[Segment] = []
    for segment in message.segments[1:]:
        if segment.name == "MSH":
            raise MessageError(Fault.SEQUENCE, "send each message in an MLLP frame of its own")
        if segment.name == "OBX":
            results.append(segment)
        elif segment.name in ("PID", "OBR"):
            yield pid, obr, results
            results = []
            pid, obr = (segment, no_order) if segment.name == "PID" else (pid, segment)
    yield pid, obr, results


def _ids(segment: Segment, field: int, issuer: str) -> list[PatientId]:
    """Record numbers, with those of the expected issuer first."""
    repeats = [[*components, "", "", "", ""] for components in segment.repeats(field)]
    repeats = [parts for parts in repeats if parts[0] not in ("", NULL)]
    usable = [parts for parts in repeats if parts[4] in _RECORD_NUMBERS or parts[3] == issuer != ""]
    ids = [PatientId(parts[0], parts[3] or issuer) for parts in usable or repeats[:1]]
    if not ids or not all(f"{each.id}{each.issuer}".isprintable() for each in ids):
        raise MessageError(Fault.MISSING, f"{segment.name}-{field} holds no patient id")
    return sorted(ids, key=lambda patient: patient.issuer != issuer) if issuer else ids


def _observation(
    obx: Segment, obr: Segment, codes: Mapping[str, ObservationCode]
) -> Observation | None:
    names = [obx.get(3, 1), obx.get(3, 4)]
    code = next((table[n] for table in (codes, _LOINC) for n in names if n in table), None)
    if code is None:
        return None
    status, value = obx.get(11).upper(), _value(obx)
    deleted = status in ("D", "W") or value == NULL
    if not deleted and (status in _NO_RESULT or not value):
        return None
    stated = [obx.get(4), obx.get(20), obx.get(20, 2).partition(" ")[0]]
    eyes = {code.eye, *(_SIDES.get(text.upper()) for text in stated)} - {None}
    if len(eyes) != 1 or (eye := eyes.pop()) is None:
        raise MessageError(
            Fault.CONTENT,
            f"OBX {obx.get(1)} names no eye or both; say R or L in OBX-4 or OBX-20, "
            "or give the code an eye in hl7.codes",
        )
    unit = "" if obx.get(6) in ("1", NULL) else obx.get(6)  # UCUM writes 1 for none
    return Observation(
        column=code.column,
        eye=eye,
        value=None if deleted else f"{value} {unit}".strip(),
        corrects=deleted or "C" in (status, obr.get(25)),
        moment=_moment(obx.get(14) or obr.get(7)),
        device=obx.get(18),
    )


def _value(obx: Segment) -> str:
    """A repeated value or a range keeps its separators, so that it is not taken for a number."""
    joint = "" if obx.get(2) == "SN" else " "
    return "~".join(joint.join(parts).strip().removeprefix("=") for parts in obx.repeats(5))


def _moment(stamp: str) -> str:
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?(\.\d+)?([+-]\d{4})?", stamp)
    if match is None:
        return stamp.replace(NULL, "")
    return "{}-{}-{}T{}:{}:{}".format(*match.groups("00"))


def _birth_date(stamp: str) -> str:
    """A year or a month alone is valid HL7, but nothing to compare."""
    return "" if re.fullmatch(r"\d{4}|\d{6}", stamp) else _moment(stamp)
