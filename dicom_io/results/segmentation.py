"""Disc and cup as a binary Segmentation of the photograph."""

from collections.abc import Sequence

import cv2
import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from numpy.typing import NDArray
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian

from clinical import PRODUCT, VERSION, wording
from clinical.assessment import Point
from clinical.report import EyeReport, Report
from dicom_io.results import codes
from dicom_io.results.edition import Edition, derived_uid, fitted, restore_classes
from dicom_io.unchecked import put

_STAND_IN = 8  # pixels a side
_FRACTION_BITS = 4


def segmented(report: Report) -> list[EyeReport]:
    return [
        eye
        for eye in report.eyes
        if eye.finding and eye.disc and eye.disc.disc_contour
        if eye.photograph.rows and eye.photograph.columns
    ]


def build(edition: Edition, eye: EyeReport, number: int) -> bytes:
    """A withdrawal is an empty segment that says so, since a Segmentation has no status."""
    assert eye.disc is not None
    photograph = eye.photograph
    segments = [("Optic disc", codes.DISC, eye.disc.disc_contour)]
    if edition.withdrawn:
        segments = [("WITHDRAWN: disregard earlier outlines", codes.WITHDRAWN, ())]
    elif eye.disc.cup_contour:
        segments.append(("Optic cup", codes.CUP, eye.disc.cup_contour))
    # highdicom would check and copy millions of pixels several times, so it describes a tiny
    # stand-in, and the real frames take its place afterwards.
    source = put(edition.stand_in(photograph), Rows=_STAND_IN, Columns=_STAND_IN)
    segmentation = seg.Segmentation(
        source_images=[source],
        pixel_array=np.ones((1, _STAND_IN, _STAND_IN, len(segments)), bool),
        segmentation_type="BINARY",
        segment_descriptions=[
            _description(edition, place, label, kind)
            for place, (label, kind, _) in enumerate(segments, 1)
        ],
        device_serial_number=PRODUCT,
        content_label="WITHDRAWN" if edition.withdrawn else "DISC_AND_CUP",
        content_description=_what(edition, eye),
        transfer_syntax_uid=ExplicitVRLittleEndian,
        coding_schemes=[codes.private_scheme()],
        **edition.header("seg", photograph.uid, number),
    )
    restore_classes(segmentation, [photograph])
    frames = np.zeros((len(segments), photograph.rows, photograph.columns), np.uint8)
    for frame, (_, _, points) in zip(frames, segments, strict=True):
        _fill(frame, points)
    bits = np.packbits(frames, bitorder="little").tobytes()
    segmentation.PixelData = bits + b"\0" * (len(bits) % 2)
    put(
        segmentation,
        Rows=photograph.rows,
        Columns=photograph.columns,
        PatientOrientation="",
        LossyImageCompression="01" if photograph.lossy else "00",
    )
    # highdicom draws this UID at random, and the same report should give the same bytes.
    for item in (*segmentation.DimensionOrganizationSequence, *segmentation.DimensionIndexSequence):
        item.DimensionOrganizationUID = derived_uid(segmentation.SOPInstanceUID, "dimensions")
    if eye.eye:
        put(segmentation, ImageLaterality=eye.eye.value)
    before = segmented(edition.previous) if edition.previous else []
    for replaced in before:
        if replaced.photograph.uid == photograph.uid or (eye.eye and replaced.eye is eye.eye):
            edition.cite_replaced_image(segmentation, "seg", replaced.photograph.uid)
    return edition.encode(segmentation)


def _what(edition: Edition, eye: EyeReport) -> str:
    doubt = ", CHECK LATERALITY" if wording.warnings(eye) else ""
    state = "withdrawn" if edition.withdrawn else "unverified, research use"
    return f"{wording.eye_name(eye)}{doubt}; {state}"


def _description(edition: Edition, number: int, label: str, kind: Code) -> seg.SegmentDescription:
    return seg.SegmentDescription(
        segment_number=number,
        segment_label=label,
        segmented_property_category=codes.ANATOMICAL_STRUCTURE,
        segmented_property_type=kind,
        algorithm_type="AUTOMATIC",
        algorithm_identification=AlgorithmIdentificationSequence(
            name=PRODUCT,
            family=codes.ARTIFICIAL_INTELLIGENCE,
            version=fitted(f"{VERSION}, model {edition.report.model_version}", 64),
        ),
    )


def _fill(frame: NDArray[np.uint8], points: Sequence[Point]) -> None:
    if points:
        corners = np.rint(np.array(points) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.fillPoly(frame, [corners], (1,), shift=_FRACTION_BITS)
