"""The drawn page, as Encapsulated PDF and as Secondary Capture."""

import cv2
import numpy as np
from highdicom.base import SOPClass
from highdicom.sr import CodedConcept
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from clinical import wording
from dicom_io.results import codes
from dicom_io.results.edition import Edition, cite, dicom_date, source_uid
from dicom_io.unchecked import put

# YBR_FULL_422 promises this sampling, which is not OpenCV's default.
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 92),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422),
)


def encapsulated_pdf(edition: Edition, pdf: bytes) -> bytes:
    document = put(
        _instance(edition, "pdf", uid.EncapsulatedPDFStorage, "DOC", uid.ExplicitVRLittleEndian),
        AcquisitionDateTime=dicom_date(edition.report.study.date),
        DocumentTitle=f"WITHDRAWN: {wording.TITLE}" if edition.withdrawn else wording.TITLE,
        ConceptNameCodeSequence=[CodedConcept.from_code(codes.DIAGNOSTIC_IMAGING_REPORT)],
        VerificationFlag="UNVERIFIED",
        SourceInstanceSequence=_photographs(edition),
        MIMETypeOfEncapsulatedDocument="application/pdf",
        EncapsulatedDocument=pdf + b"\0" * (len(pdf) % 2),
        EncapsulatedDocumentLength=len(pdf),
    )
    edition.cite_predecessor(document, "pdf")
    return edition.encode(document)


def secondary_capture(edition: Edition, page: NDArray[np.uint8]) -> bytes:
    """`page` has blue first. The sender decompresses for an archive that takes no JPEG."""
    jpeg = cv2.imencode(".jpg", page, _JPEG)[1].tobytes()
    image = put(
        _instance(edition, "sc", uid.SecondaryCaptureImageStorage, "OT", uid.JPEGBaseline8Bit),
        ImageType=["DERIVED", "SECONDARY"],
        Laterality="",
        PatientOrientation="",
        SourceImageSequence=_photographs(edition),
        Rows=page.shape[0],
        Columns=page.shape[1],
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        LossyImageCompression="01",
        LossyImageCompressionRatio=f"{page.size / len(jpeg):.1f}",
        LossyImageCompressionMethod="ISO_10918_1",
    )
    image.add_new("PixelData", "OB", encapsulate([jpeg]))
    edition.cite_replaced_image(image, "sc")
    return edition.encode(image)


def _instance(edition: Edition, kind: str, sop_class: str, modality: str, syntax: str) -> Dataset:
    instance = SOPClass(
        study_instance_uid=source_uid(edition.report.study.uid),
        sop_class_uid=sop_class,
        modality=modality,
        transfer_syntax_uid=syntax,
        **edition.header(kind),
    )
    return put(instance, ConversionType="WSD", BurnedInAnnotation="YES")


def _photographs(edition: Edition) -> list[Dataset]:
    return [cite(eye.photograph) for eye in edition.report.eyes]
