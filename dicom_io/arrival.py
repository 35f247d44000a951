"""A received object, read just far enough to file it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import xxhash
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from clinical.errors import UnreadableError
from clinical.patient import PatientId
from clinical.study import Photograph
from dicom_io import photographs, tags
from dicom_io.classes import MEASUREMENT_CLASSES, PHOTOGRAPH_CLASSES
from dicom_io.transport import IMPLEMENTATION_UID

_PIXEL_DATA = 0x7FE00010


@dataclass(frozen=True, kw_only=True)
class Origin:
    calling_ae: str
    called_ae: str = ""
    issuer: str = ""  # for patient ids that come without one
    move_originator: str = ""


@dataclass(frozen=True, kw_only=True)
class Arrival:
    parts: Sequence[bytes]  # joined, they are a DICOM file
    uid: str
    digest: str  # of the pixels alone where there are any, because archives rewrite tags
    patient: PatientId
    photograph: Photograph | None  # for every object of a photograph's class
    not_for_us: str | None
    own: bool
    may_hold_measurements: bool
    _dataset: Dataset = field(repr=False)

    def attribute(self, keyword: str) -> str:
        with tags.reading(keyword):
            return tags.text(self._dataset, keyword)


def is_keyword(keyword: str) -> bool:
    return tag_for_keyword(keyword) is not None


def from_stream(sop_class: str, uid: str, syntax: str, stream: bytes, issuer: str) -> Arrival:
    """From a C-STORE's data set, which is kept byte for byte."""
    return _read((_header(sop_class, uid, syntax), stream), stream, 0, UID(syntax), issuer)


def from_file(file: bytes | Path, issuer: str = "") -> Arrival:
    content = file.read_bytes() if isinstance(file, Path) else file
    with tags.reading("the DICOM file"):
        source = BytesIO(content)
        read_preamble(source, False)
        meta = read_dataset(source, False, True, stop_when=lambda tag, *_: tag.group != 2)
        return _read((content,), content, source.tell(), meta.TransferSyntaxUID, issuer)


def _read(parts: Sequence[bytes], content: bytes, start: int, syntax: UID, issuer: str) -> Arrival:
    with tags.reading("the DICOM object"):
        if syntax == DeflatedExplicitVRLittleEndian:
            raise UnreadableError("deflated objects are not accepted; send it uncompressed")
        source = BytesIO(content)
        source.seek(start)
        dataset = read_dataset(
            source,
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, *_: tag >= _PIXEL_DATA,
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        uid, sop_class = tags.text(dataset, "SOPInstanceUID"), tags.text(dataset, "SOPClassUID")
        if not (uid and sop_class):
            raise UnreadableError("the object has no SOP Class or Instance UID; export it again")
        is_picture = sop_class in PHOTOGRAPH_CLASSES
        photograph = photographs.describe(dataset, issuer) if is_picture else None
        own = photographs.is_own(dataset)
        pixels_at = source.tell()
        return Arrival(
            parts=parts,
            uid=uid,
            digest=xxhash.xxh3_128_hexdigest(
                memoryview(content)[pixels_at if pixels_at < len(content) else start :]
            ),
            patient=(photograph.patient if photograph else tags.patient(dataset, issuer)).key,
            photograph=photograph,
            not_for_us=photographs.not_for_us(dataset),
            own=own,
            may_hold_measurements=sop_class in MEASUREMENT_CLASSES and not own,
            _dataset=dataset,
        )


def _header(sop_class: str, uid: str, syntax: str) -> bytes:
    meta = create_file_meta(
        sop_class_uid=UID(sop_class),
        sop_instance_uid=UID(uid),
        transfer_syntax=UID(syntax),
        implementation_uid=IMPLEMENTATION_UID,
    )
    return bytes(128) + b"DICM" + encode_file_meta(meta)
