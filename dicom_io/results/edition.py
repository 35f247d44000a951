"""What every DICOM result shares: its UIDs, its patient and study, and its encoding."""

import datetime as dt
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

from highdicom.sr import CodedConcept
from pydicom.dataset import Dataset
from pydicom.uid import VLPhotographicImageStorage

from clinical import PRODUCT, VERSION
from clinical.report import Report
from clinical.study import Photograph
from clinical.wording import plain
from config.destinations import DicomDestination
from dicom_io.results import codes
from dicom_io.unchecked import put

CHARACTER_SET = "ISO_IR 192"
_SERIES = {  # number, description
    "sr": (9100, "Optic disc measurements"),
    "pdf": (9200, "Optic disc report"),
    "sc": (9300, "Optic disc summary"),
    "seg": (9400, "Optic disc and cup"),
}


def derived_uid(*parts: str) -> str:
    """The same parts always give the same UID (PS3.5 B.2)."""
    name = "/".join((PRODUCT, *map(plain, parts)))
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}"


def source_uid(uid: str) -> str:
    """A sender's UID, kept even if it breaks the rules, since the archive knows it so."""
    return uid if re.fullmatch(r"[!-\[\]-~]{1,64}", uid) else derived_uid("unusable", uid)


def cite(photograph: Photograph) -> Dataset:
    return put(
        Dataset(),
        ReferencedSOPClassUID=source_uid(photograph.sop_class or VLPhotographicImageStorage),
        ReferencedSOPInstanceUID=source_uid(photograph.uid),
    )


def restore_classes(dataset: Dataset, photographs: Iterable[Photograph]) -> None:
    true = {item.ReferencedSOPInstanceUID: item for item in map(cite, photographs)}
    for element in dataset.iterall():
        for item in element.value if element.VR == "SQ" else ():
            item.update(true.get(item.get("ReferencedSOPInstanceUID"), {}))


def fitted(text: str, size: int) -> str:
    """One value of at most `size` bytes; some archives count bytes, not letters."""
    return plain(text).replace("\\", "/").encode()[:size].decode(errors="ignore")


@dataclass(frozen=True)
class Edition:
    """One revision of a report, for one destination."""

    report: Report
    previous: Report | None
    destination: DicomDestination

    @property
    def withdrawn(self) -> bool:
        return self.report.withdrawn is not None

    @property
    def predecessor(self) -> Self | None:
        return type(self)(self.previous, None, self.destination) if self.previous else None

    def instance_uid(self, kind: str, part: str = "") -> str:
        return derived_uid(self.report.uid, self.destination.name, kind, "instance", part)

    def series_uid(self, kind: str) -> str:
        # A series of its own for each revision, because viewers list series, not instances.
        return derived_uid(self.report.uid, self.destination.name, kind, "series")

    def header(self, kind: str, part: str = "", number: int = 1) -> dict[str, Any]:
        """The arguments that all of highdicom's constructors take."""
        base, description = _SERIES[kind]
        revision = self.report.revision
        return {
            "series_instance_uid": self.series_uid(kind),
            "series_number": base + min(revision, 99),
            "series_description": (
                f"WITHDRAWN: {description}" if self.withdrawn else f"{description}, rev. {revision}"
            ),
            "sop_instance_uid": self.instance_uid(kind, part),
            "instance_number": number,
            "manufacturer": PRODUCT,
            "manufacturer_model_name": PRODUCT,
            "software_versions": (VERSION, fitted(f"model {self.report.model_version}", 64)),
            "specific_character_set": CHARACTER_SET,
        }

    def stand_in(self, photograph: Photograph) -> Dataset:
        """A source image for highdicom, which would ask much more of a multi-frame class.

        `restore_classes` puts the true class back, and `encode` adds the patient.
        """
        return put(
            Dataset(),
            SOPClassUID=VLPhotographicImageStorage,
            SOPInstanceUID=source_uid(photograph.uid),
            SeriesInstanceUID=source_uid(photograph.series_uid),
            StudyInstanceUID=source_uid(self.report.study.uid),
            **dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex")),
            **dict.fromkeys(("AccessionNumber", "StudyID", "StudyDate", "StudyTime")),
        )

    def reference(self, kind: str, sop_class: str, part: str = "") -> Dataset:
        return put(
            Dataset(),
            ReferencedSOPClassUID=sop_class,
            ReferencedSOPInstanceUID=self.instance_uid(kind, part),
        )

    def cite_predecessor(self, document: Dataset, kind: str) -> None:
        if before := self.predecessor:
            series = put(
                Dataset(),
                SeriesInstanceUID=before.series_uid(kind),
                ReferencedSOPSequence=[before.reference(kind, document.SOPClassUID)],
            )
            study = source_uid(before.report.study.uid)
            document.PredecessorDocumentsSequence = [
                put(Dataset(), StudyInstanceUID=study, ReferencedSeriesSequence=[series])
            ]

    def cite_replaced_image(self, image: Dataset, kind: str, part: str = "") -> None:
        """Images have no predecessors in DICOM, so this is a reference with a purpose."""
        if before := self.predecessor:
            reference = before.reference(kind, image.SOPClassUID, part)
            reference.PurposeOfReferenceCodeSequence = [CodedConcept.from_code(codes.REPLACED)]
            image.ReferencedInstanceSequence = [reference]

    def stamp(self, dataset: Dataset) -> None:
        """Identifiers stay as they came, even over-long: a shortened one could be another's."""
        patient, study, issued = self.report.patient, self.report.study, self.report.issued
        put(
            dataset,
            SpecificCharacterSet=CHARACTER_SET,
            PatientID=plain(patient.id),
            PatientName=_name(patient.name),
            PatientBirthDate=dicom_date(patient.birth_date),
            PatientSex=patient.sex if patient.sex in ("F", "M", "O") else "",
            StudyInstanceUID=source_uid(study.uid),
            StudyDate=dicom_date(study.date),
            StudyTime=f"{study.time:%H%M%S}" if study.time else "",
            StudyID=fitted(study.id, 16),
            AccessionNumber=plain(study.accession),
            ReferringPhysicianName=_name(study.referring_physician),
        )
        if patient.issuer:
            put(dataset, IssuerOfPatientID=plain(patient.issuer))
        if study.description:
            put(dataset, StudyDescription=fitted(study.description, 64))
        for moment in ("InstanceCreation", "Series", "Content"):
            times = {f"{moment}Date": f"{issued:%Y%m%d}", f"{moment}Time": f"{issued:%H%M%S}"}
            put(dataset, **times)
        # It would name highdicom alone, and the time of rendering.
        dataset.pop("ContributingEquipmentSequence", None)

    def encode(self, dataset: Dataset) -> bytes:
        """The whole Part 10 file."""
        self.stamp(dataset)
        file = BytesIO()
        dataset.save_as(file, enforce_file_format=True)
        return file.getvalue()


def dicom_date(date: dt.date | None) -> str:
    return date.isoformat().replace("-", "") if date else ""


def _name(name: str) -> str:
    groups = ("^".join(group.split("^")[:5]) for group in name.split("=")[:3])
    # The standard counts letters. Counting bytes would cut many a valid Cyrillic name short.
    return "=".join(plain(group).replace("\\", "/")[:64] for group in groups)
