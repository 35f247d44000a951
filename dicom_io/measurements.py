"""Visual fields and refractions in DICOM objects."""

from pathlib import Path

from pydicom import Dataset, dcmread, uid

from clinical.errors import UnreadableError
from clinical.measurements import Measurement
from clinical.records import Cells, Column
from dicom_io import tags

_PATTERNS = {"111800": "24-2", "111801": "10-2", "111802": "30-2", "111810": "G"}
_PATTERN_CODES = range(111800, 111815)  # CID 4250; the strategies follow
_HUMPHREY_GROUP = 0x7717
_REFRACTIONS = {
    uid.AutorefractionMeasurementsStorage: ("DICOM autorefraction", "Autorefraction"),
    uid.SubjectiveRefractionMeasurementsStorage: ("DICOM refraction", "SubjectiveRefraction"),
}


def read_measurements(path: Path) -> tuple[str, list[Cells]]:
    """The source as reports name it, and what the object says about each eye."""
    with tags.reading("the DICOM object"):
        dataset = dcmread(path, defer_size="64 KB")  # an enclosed PDF is never needed
        sop_class = uid.UID(tags.text(dataset, "SOPClassUID"))
        if sop_class == uid.OphthalmicVisualFieldStaticPerimetryMeasurementsStorage:
            source, eyes = "DICOM visual field", _field(dataset)
        elif sop_class in _REFRACTIONS:
            source, prefix = _REFRACTIONS[sop_class]
            eyes = _refraction(dataset, prefix)
        else:
            source, eyes = "Humphrey report", _humphrey(dataset)
        return source, [{**_occasion(dataset), **eye} for eye in eyes]


def _occasion(dataset: Dataset) -> Cells:
    patient = tags.patient(dataset)
    day, clock = tags.acquired(dataset)
    maker = (tags.text(dataset, key) for key in ("Manufacturer", "ManufacturerModelName"))
    return {
        Column.PATIENT_ID: patient.id,
        Column.ISSUER: patient.issuer,
        Column.BIRTH_DATE: str(patient.birth_date or ""),
        Column.DATE: str(day or ""),
        Column.TIME: str(clock or ""),
        Column.DEVICE: " ".join(maker),
    }


def _tested(dataset: Dataset, date: str = "", time: str = "") -> Cells:
    """A field's object may be made years after the test, and is then dated anew itself."""
    stated = [(date, time)] + [
        (tags.text(dataset, f"{level}Date"), tags.text(dataset, f"{level}Time"))
        for level in ("PerformedProcedureStepStart", "Acquisition", "Study")
    ]
    stamp = tags.text(dataset, "AcquisitionDateTime")
    stated.insert(2, (stamp[:8], stamp[8:14]))
    for day, clock in stated:
        if parsed := tags.date(day.replace("-", "")):
            return {Column.DATE: str(parsed), Column.TIME: str(tags.time(clock) or "")}
    return {}


def _field(dataset: Dataset) -> list[Cells]:
    deviation = _number(_item(dataset, "ResultsNormalsSequence"), "GlobalDeviationFromNormal")
    if not deviation:
        return []
    fixation = _item(dataset, "FixationSequence")
    catches = _item(dataset, "VisualFieldCatchTrialSequence")

    def caught(errors: str, trials: str) -> str:
        estimate = _number(catches, f"{errors}Estimate")
        counted = _share(_number(catches, f"{errors}Quantity"), _number(catches, trials))
        return f"{estimate} %" if estimate else counted

    cells: Cells = {
        **_tested(dataset),
        Column.EYE: _eye(dataset),
        Measurement.MD: deviation,
        Column.FIELD_PATTERN: _pattern(dataset),
        Column.FIXATION_LOSSES: _share(
            _number(fixation, "PatientNotProperlyFixatedQuantity"),
            _number(fixation, "FixationCheckedQuantity"),
        ),
        Column.FALSE_POSITIVES: caught("FalsePositives", "PositiveCatchTrialsQuantity"),
        Column.FALSE_NEGATIVES: caught("FalseNegatives", "NegativeCatchTrialsQuantity"),
    }
    return [cells]


def _pattern(dataset: Dataset) -> str:
    protocol = dataset.get("PerformedProtocolCodeSequence") or ()
    meanings = []
    for item in protocol:
        code, meaning = tags.text(item, "CodeValue"), tags.text(item, "CodeMeaning")
        if tags.text(item, "CodingSchemeDesignator") != "DCM":
            meanings.append(meaning)  # newer patterns, such as 24-2C, have makers' codes
        elif code.isdecimal() and int(code) in _PATTERN_CODES:
            meanings = [_PATTERNS.get(code) or meaning or code]
            break
    colour = tags.text(_item(dataset, "StimulusColorCodeSequence"), "CodeMeaning")
    return f"{' '.join(meanings).strip() or 'not stated'} {colour}"


def _humphrey(dataset: Dataset) -> list[Cells]:
    """Zeiss repeats the printout's figures in a private block, which may stand anywhere."""
    creators = dataset.private_creators(_HUMPHREY_GROUP)
    creator = next((name for name in creators if "HFA" in str(name).upper()), None)
    if creator is None:
        return []
    block = dataset.private_block(_HUMPHREY_GROUP, creator)

    def private(offset: int) -> str:
        value = block[offset].value if offset in block else None
        if isinstance(value, bytes):  # with implicit VR, a private element has no type
            value = value.decode("latin-1")
        return "" if value is None else str(value).strip("\0 ")

    def percent(offset: int) -> str:
        return f"{value.rstrip('%')} %" if (value := private(offset)) else ""

    if not private(0x16):
        return []
    cells: Cells = {
        **_tested(dataset, private(0x32), private(0x33)),
        Column.EYE: _eye(dataset),
        Measurement.MD: private(0x16),
        Column.FIELD_PATTERN: f"{private(0x01) or 'not stated'} {private(0x04)}",
        Column.FIXATION_LOSSES: _share(private(0x09), private(0x08)),
        Column.FALSE_POSITIVES: percent(0x10),
        Column.FALSE_NEGATIVES: percent(0x13),
    }
    return [cells]


def _refraction(dataset: Dataset, prefix: str) -> list[Cells]:
    eyes = {side: _item(dataset, f"{prefix}{side}EyeSequence") for side in ("Right", "Left")}
    return [
        {
            Column.EYE: side,
            Column.SPHERE: sphere,
            Column.CYLINDER: _number(_item(eye, "CylinderSequence"), "CylinderPower"),
        }
        for side, eye in eyes.items()
        if (sphere := _number(eye, "SpherePower"))
    ]


def _eye(dataset: Dataset) -> str:
    keywords = ("MeasurementLaterality", "ImageLaterality", "Laterality")
    stated = {tags.text(dataset, keyword).upper() for keyword in keywords} - {""}
    if stated not in ({"R"}, {"L"}):
        raise UnreadableError("its laterality is not one eye; correct it and send it again")
    return stated.pop()


def _item(dataset: Dataset, keyword: str) -> Dataset:
    return next(iter(dataset.get(keyword) or ()), Dataset())


def _number(dataset: Dataset, keyword: str) -> str:
    """Six digits, since a 32-bit -2.1 reads as -2.0999999."""
    value = dataset.get(keyword)
    return "" if value is None else f"{float(value):.6g}"


def _share(errors: str, trials: str) -> str:
    return f"{errors}/{trials}" if errors and trials else ""
