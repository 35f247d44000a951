"""What the tags say about a photograph, and whether it is one for us."""

from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.uid import UID

from clinical import PRODUCT
from clinical.assessment import Refusal
from clinical.errors import UnreadableError
from clinical.patient import Eye
from clinical.study import OWN_RESULT, Photograph, Study
from dicom_io import tags
from dicom_io.classes import PHOTOGRAPH_CLASSES

_MODALITIES = {"OP", "XC", "OT", "SC", ""}
_OTHER_BODY_PARTS = {
    "ABDOMEN",
    "ARM",
    "BACK",
    "BREAST",
    "CHEST",
    "EAR",
    "FACE",
    "FOOT",
    "HAND",
    "LEG",
    "MOUTH",
    "NECK",
    "SCALP",
    "SKIN",
}
_OTHER_SUBJECTS = {"SCLERA", "IRIS", "CORNEA", "ANTERIOR", "SCREEN SAVE", "LOCALIZER"}
_OTHER_LIGHT = {
    "REDFREE": "a red-free picture",
    "RED": "a red-light picture",
    "GREEN": "a green-light picture",
    "BLUE": "a blue-light picture",
    "FA": "a fluorescein angiogram",
    "ICG": "an indocyanine green angiogram",
    "FAF": "an autofluorescence picture",
    "IR": "an infrared picture",
    "INFRARED": "an infrared picture",
}
_EYES = {"R": Eye.RIGHT, "OD": Eye.RIGHT, "L": Eye.LEFT, "OS": Eye.LEFT}


def read_photograph(path: Path) -> Photograph:
    """For an object that is not for us, `refusal` says why."""
    with tags.reading("the DICOM file"):
        return describe(dcmread(path, stop_before_pixels=True))


def describe(dataset: Dataset, default_issuer: str = "") -> Photograph:
    uid, study_uid = tags.text(dataset, "SOPInstanceUID"), tags.text(dataset, "StudyInstanceUID")
    if not (uid and study_uid):
        raise UnreadableError("the object has no SOP or Study Instance UID; export it again")
    syntax = UID(tags.text(dataset.file_meta, "TransferSyntaxUID"))
    day, clock = tags.acquired(dataset)
    return Photograph(
        uid=uid,
        sop_class=tags.text(dataset, "SOPClassUID"),
        series_uid=tags.text(dataset, "SeriesInstanceUID"),
        study=_study(dataset, study_uid),
        patient=tags.patient(dataset, default_issuer),
        eye=_eye(dataset),
        date=day,
        time=clock,
        rows=int(dataset.get("Rows") or 0),
        columns=int(dataset.get("Columns") or 0),
        camera=tags.text(dataset, "ManufacturerModelName") or tags.text(dataset, "Manufacturer"),
        lossy=tags.text(dataset, "LossyImageCompression") == "01" or _always_lossy(syntax),
        transfer_syntax=str(syntax),
        former_study_uids=tuple(_former_study_uids(dataset)),
        refusal=_refusal(dataset),
    )


def is_own(dataset: Dataset) -> bool:
    return tags.text(dataset, "Manufacturer") == PRODUCT


def claims_an_eye(photograph: Photograph) -> bool:
    """Secondary Captures never do: OCT and perimetry printouts have a laterality too."""
    kind = UID(photograph.sop_class).keyword
    return kind.startswith("Ophthalmic") or (kind.startswith("VL") and photograph.eye is not None)


def not_for_us(dataset: Dataset) -> str | None:
    """Why the object should cause no report at all."""
    sop_class = UID(tags.text(dataset, "SOPClassUID"))
    if is_own(dataset):
        return OWN_RESULT
    if sop_class not in PHOTOGRAPH_CLASSES:
        return f"its class, {sop_class.name}, is not that of a photograph"
    if tags.text(dataset, "Modality").upper() not in _MODALITIES:
        return "its modality is not photography"
    if not _image_type(dataset).isdisjoint(_OTHER_SUBJECTS):
        return "its image type says that it does not show the fundus"
    if tags.text(dataset, "BodyPartExamined").upper() in _OTHER_BODY_PARTS:
        return "it shows another part of the body"
    if _is_grey(dataset) and not _from_fundus_camera(dataset):
        # OCT scanners, perimeters and biometers all send grey pictures beside their own data.
        return "it is a grey picture, and only colour photographs are analysed"
    return None


def _refusal(dataset: Dataset) -> Refusal | None:
    remedy = "A colour photograph of the optic disc is needed."
    if reason := not_for_us(dataset):
        return Refusal("not_fundus", f"{reason[:1].upper()}{reason[1:]}. {remedy}")
    if light := sorted(_image_type(dataset) & _OTHER_LIGHT.keys()):
        return Refusal("not_colour", f"This is {_OTHER_LIGHT[light[0]]}. {remedy}")
    return None


def _image_type(dataset: Dataset) -> set[str]:
    return {value.upper() for value in tags.texts(dataset, "ImageType")[2:]}


def _is_grey(dataset: Dataset) -> bool:
    return tags.text(dataset, "PhotometricInterpretation").startswith("MONOCHROME")


def _from_fundus_camera(dataset: Dataset) -> bool:
    modes = _image_type(dataset) & {"REDFREE", "FA", "ICG"}
    return bool(modes) or tags.text(dataset, "Modality") == "XC"


def _always_lossy(syntax: UID) -> bool:
    return syntax.keyword in ("JPEGBaseline8Bit", "JPEGExtended12Bit", "JPEGLSNearLossless")


def _eye(dataset: Dataset) -> Eye | None:
    stated = {tags.text(dataset, key).upper() for key in ("ImageLaterality", "Laterality")}
    eyes = {_EYES.get(value) for value in stated - {""}}
    return eyes.pop() if len(eyes) == 1 else None


def _study(dataset: Dataset, uid: str) -> Study:
    request = next(iter(dataset.get("RequestAttributesSequence") or ()), Dataset())

    def order(keyword: str) -> str:
        return tags.text(dataset, keyword) or tags.text(request, keyword)

    return Study(
        uid=uid,
        date=tags.date(tags.text(dataset, "StudyDate")),
        time=tags.time(tags.text(dataset, "StudyTime")),
        id=tags.text(dataset, "StudyID"),
        accession=order("AccessionNumber"),
        description=tags.text(dataset, "StudyDescription"),
        referring_physician=tags.text(dataset, "ReferringPhysicianName").rstrip("^"),
        placer_order=order("PlacerOrderNumberImagingServiceRequest"),
        filler_order=order("FillerOrderNumberImagingServiceRequest"),
    )


def _former_study_uids(dataset: Dataset) -> list[str]:
    return [
        uid
        for change in dataset.get("OriginalAttributesSequence") or ()
        for former in change.get("ModifiedAttributesSequence") or ()
        if (uid := tags.text(former, "StudyInstanceUID"))
    ]
