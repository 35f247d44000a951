"""A camera and a PACS to play with, for the demo, the benchmarks and the tests."""

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pynetdicom import evt
from pynetdicom.presentation import build_context

from clinical.patient import Eye, Patient
from clinical.study import Study
from dicom_io.classes import TRANSFER_SYNTAXES
from dicom_io.transport import TUNING, keep_answers_from_the_reactor, new_ae, release

_ARCHIVED = (
    uid.UID("1.2.840.10008.1.1"),  # Verification
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.SegmentationStorage,
    uid.SecondaryCaptureImageStorage,
)


def photograph(
    picture: NDArray[np.uint8], patient: Patient, study: Study, eye: Eye, *, jpeg: bool = True
) -> Dataset:
    """A VL Photographic object, as a Visucam would send it."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "", "COLOR"]
    dataset.SOPClassUID = uid.VLPhotographicImageStorage
    dataset.SOPInstanceUID = uid.generate_uid(None)
    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.StudyInstanceUID = study.uid
    dataset.StudyDate = dataset.ContentDate = f"{study.date or dt.date.today():%Y%m%d}"
    dataset.StudyTime = dataset.ContentTime = f"{study.time or dt.time(9):%H%M%S}"
    dataset.StudyDescription = study.description
    dataset.AccessionNumber = study.accession
    dataset.Modality = "XC"
    dataset.ManufacturerModelName = "Stand-in camera"
    dataset.PatientID = patient.id
    dataset.IssuerOfPatientID = patient.issuer
    dataset.PatientName = patient.name
    dataset.PatientBirthDate = f"{patient.birth_date:%Y%m%d}" if patient.birth_date else ""
    dataset.PatientSex = patient.sex
    dataset.Laterality = eye.value
    dataset.set_pixel_data(picture, "RGB", 8, generate_instance_uid=False)
    if jpeg:
        _, stream = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98])
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.PixelData = encapsulate([stream.tobytes()])
        dataset["PixelData"].is_undefined_length = True
    return dataset


def as_file(dataset: Dataset) -> bytes:
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def send(
    datasets: list[Dataset], port: int, caller: str = "CAMERA", called: str = "OPTICDISC"
) -> list[int | None]:
    """Store them in one association on loopback. A status is None where no answer came."""
    pairs = {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}
    contexts = [build_context(*pair) for pair in pairs]
    ae = new_ae(caller)
    ae.dimse_timeout = 10
    association = ae.associate("127.0.0.1", port, contexts, called, evt_handlers=TUNING)
    keep_answers_from_the_reactor(association)
    statuses = [
        association.send_c_store(dataset).get("Status") if association.is_established else None
        for dataset in datasets
    ]
    release(association)
    return statuses


@contextmanager
def pacs(port: int, on_object: Callable[[Dataset, bytes], None]) -> Iterator[None]:
    """Takes results on loopback, and hands on each as a data set and as a file."""

    def store(event: evt.Event) -> int:
        try:
            on_object(event.dataset, event.encoded_dataset())
        except OSError:
            return 0xA700
        return 0

    ae = new_ae("PACS")
    for sop_class in _ARCHIVED:
        ae.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
    ae.start_server(("127.0.0.1", port), False, evt_handlers=[*TUNING, (evt.EVT_C_STORE, store)])
    try:
        yield
    finally:
        ae.shutdown()
