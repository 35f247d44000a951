"""The codes in DICOM results. docs/dicom-conformance.md lists the private ones."""

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from clinical import PRODUCT
from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement, Unit
from clinical.patient import Eye

SCHEME = "99OPTICDISC"


def private(value: str, meaning: str) -> Code:
    return Code(value, SCHEME, meaning)


def private_scheme() -> CodingSchemeIdentificationItem:
    return CodingSchemeIdentificationItem(SCHEME, name=f"{PRODUCT} private codes")


REPORT = codes.DCM.ImagingMeasurementReport
LANGUAGE = codes.DCM.LanguageOfContentItemAndDescendants
ENGLISH = Code("en", "RFC5646", "English")
OBSERVER_TYPE = codes.DCM.ObserverType
DEVICE = codes.DCM.Device
DEVICE_UID = codes.DCM.DeviceObserverUID
DEVICE_NAME = codes.DCM.DeviceObserverName
PROCEDURE = codes.DCM.ProcedureReported
MEASUREMENTS = codes.DCM.ImagingMeasurements
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
GROUP = codes.DCM.MeasurementGroup
TRACKING_ID = codes.DCM.TrackingIdentifier
TRACKING_UID = codes.DCM.TrackingUniqueIdentifier
ALGORITHM_NAME = codes.DCM.AlgorithmName
ALGORITHM_VERSION = codes.DCM.AlgorithmVersion
ALGORITHM_PARAMETERS = codes.DCM.AlgorithmParameters
ARTIFICIAL_INTELLIGENCE = codes.DCM.ArtificialIntelligence
FINDING = codes.DCM.Finding
CONCLUSION = codes.DCM.Conclusion
SUMMARY = codes.DCM.Summary
IMAGE_QUALITY = codes.DCM.ImageQuality
UNUSABLE = Code("111235", "DCM", "Unusable - Quality renders image unusable")
REGION = codes.DCM.ImageRegion
SOURCE = codes.DCM.SourceOfMeasurement
DIAGNOSTIC_IMAGING_REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
METHOD = Code("370129005", "SCT", "Measurement Method")
LATERALITY = Code("272741003", "SCT", "Laterality")
EYE = Code("81745001", "SCT", "Eye")
SIDES = {Eye.RIGHT: Code("24028007", "SCT", "Right"), Eye.LEFT: Code("7771000", "SCT", "Left")}
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
DISC = Code("81016008", "SCT", "Optic nerve head")
NO_UNITS = Code("1", "UCUM", "no units")

# Supplement 247, which pydicom does not know yet.
CDR_VERTICAL = Code("131257", "DCM", "Cup to disc ratio vertical")
CDR_HORIZONTAL = Code("131258", "DCM", "Cup to disc ratio horizontal")

ASSESSMENT = private("ASSESSMENT", "Optic disc assessment from a fundus photograph")
CUP = private("CUP", "Optic cup")
EXAMS_USED = private("EXAMS_USED", "Exams used")
EXAM_DATE = private("EXAM_DATE", "Exam date")
EXAM_SOURCE = private("EXAM_SOURCE", "Exam source")
WARNING = private("WARNING", "Laterality warning")
NO_FINDING = private("NO_FINDING", "Reason for no finding")
WITHDRAWN = private("WITHDRAWN", "Result withdrawn")
REPLACED = private("REPLACED", "Replaced or withdrawn result")

# A code value has room for 16 characters.
_SHORTER = {Measurement.SPHERICAL_EQUIVALENT: "SPHERICAL_EQUIV"}
_MEANINGS = {code.value: code.meaning for code in (CDR_VERTICAL, CDR_HORIZONTAL)}


def finding(finding: Finding) -> Code:
    return private(finding.name, finding.label)


def probability(finding: Finding) -> Code:
    return private(f"P_{finding.name}", f"Probability of {finding.value}")


def measurement(measurement: Measurement) -> Code:
    spec = measurement.spec
    if spec.dcm:
        return Code(spec.dcm, "DCM", _MEANINGS.get(spec.dcm, spec.label))
    return private(_SHORTER.get(measurement, measurement.name), spec.label)


def exam(kind: ExamKind) -> Code:
    return private(f"EXAM_{kind.name}", kind.label)


def unit(unit: Unit) -> Code:
    return Code(unit.ucum, "UCUM", unit.ucum.strip("{}[]"))
