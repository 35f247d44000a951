"""A received object, read just far enough to file it."""

import mmap
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

import xxhash
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from clinical.errors import UnreadableError
from clinical.patient import PatientId
from clinical.study import Photograph
from dicom_io import photographs, tags
from dicom_io.classes import MEASUREMENT_CLASSES, PHOTOGRAPH_CLASSES

_PIXEL_DATA = 0x7FE00010
_LONGEST_VALUE = 1 << 16  # that is read; documents and private data are skipped
_UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True, kw_only=True)
class Origin:
    calling_ae: str
    called_ae: str = ""
    issuer: str = ""  # for patient ids that come without one
    move_originator: str = ""


@dataclass(frozen=True, kw_only=True)
class Arrival:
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


def from_file(path: Path, issuer: str = "") -> Arrival:
    """Mapped and not read, so that a large object takes no memory."""
    with (
        path.open("rb") as source,
        tags.reading("the DICOM object"),
        mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        head = cast(BinaryIO, content)
        read_preamble(head, False)
        meta = read_dataset(head, False, True, stop_when=lambda tag, *_: tag.group != 2)
        syntax, start = meta.TransferSyntaxUID, head.tell()
        if syntax == DeflatedExplicitVRLittleEndian:
            raise UnreadableError("deflated objects are not accepted; send it uncompressed")
        dataset = read_dataset(
            head,
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, *_: tag >= _PIXEL_DATA,
            defer_size=_LONGEST_VALUE,
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        uid, sop_class = tags.text(dataset, "SOPInstanceUID"), tags.text(dataset, "SOPClassUID")
        if not (uid and sop_class):
            raise UnreadableError("the object has no SOP Class or Instance UID; export it again")
        is_picture = sop_class in PHOTOGRAPH_CLASSES
        photograph = photographs.describe(dataset, issuer) if is_picture else None
        own = photographs.is_own(dataset)
        return Arrival(
            uid=uid,
            digest=_digest(content, start, syntax),
            patient=(photograph.patient if photograph else tags.patient(dataset, issuer)).key,
            photograph=photograph,
            not_for_us=photographs.not_for_us(dataset),
            own=own,
            may_hold_measurements=sop_class in MEASUREMENT_CLASSES and not own,
            _dataset=dataset,
        )


def _digest(content: mmap.mmap, start: int, syntax: UID) -> str:
    """Of the pixels' value, at which `content` stands; of everything if there are none.

    Archives add offset tables, padding and private tags, and it is still the same picture.
    """
    digest, order = xxhash.xxh3_128(), "<" if syntax.is_little_endian else ">"
    element = content.read(8 if syntax.is_implicit_VR else 12)
    if element[:4] != struct.pack(f"{order}HH", *divmod(_PIXEL_DATA, 0x10000)):
        digest.update(memoryview(content)[start:])
    elif (length := struct.unpack(f"{order}L", element[-4:])[0]) != _UNDEFINED_LENGTH:
        digest.update(memoryview(content)[content.tell() :][:length])
    else:
        parse_basic_offsets(cast(BinaryIO, content))
        for fragment in generate_fragments(cast(BinaryIO, content)):
            digest.update(fragment)
    return digest.hexdigest()
