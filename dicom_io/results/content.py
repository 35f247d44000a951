"""SR content items, as encoded bytes.

highdicom builds and checks each item and pydicom encodes it, once: most items recur in every
report, and a tree of datasets would be copied and searched several times on its way to the file.
"""

import datetime as dt
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NewType

import numpy as np
from highdicom import sr
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from clinical.assessment import Point
from clinical.study import Photograph
from clinical.wording import plain
from dicom_io.results.edition import CHARACTER_SET, cite
from dicom_io.unchecked import put

Item = NewType("Item", bytes)  # explicit VR, little endian

CONTAINS = "CONTAINS"
MODIFIER = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"

_CONTENT_SEQUENCE = Tag("ContentSequence")


def code(name: Code, value: Code, relationship: str = CONTAINS, *children: Item) -> Item:
    return _parent(_leaf(sr.CodeContentItem, relationship, name, value), children)


def text(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return _leaf(sr.TextContentItem, relationship, name, plain(value) or "not stated")


def uid(name: Code, value: str, relationship: str = CONTEXT) -> Item:
    return _leaf(sr.UIDRefContentItem, relationship, name, value)


def date(name: Code, value: dt.date, relationship: str = CONTEXT) -> Item:
    return _leaf(sr.DateContentItem, relationship, name, value)


def number(name: Code, value: str, unit: Code) -> Item:
    """The value comes as text, rounded as every other format shows it."""
    amount = float(value) if "." in value else int(value)
    return _leaf(sr.NumContentItem, CONTAINS, name, amount, unit)


def container(name: Code, children: Iterable[Item], template: str | None = None) -> Item:
    return _parent(_leaf(sr.ContainerContentItem, CONTAINS, name, False, template), list(children))


def image(name: Code, source: Photograph) -> Item:
    return _encode(_image(name, source, CONTAINS))


def outline(name: Code, points: Sequence[Point], source: Photograph, image_name: Code) -> Item:
    # DICOM puts 0, 0 at the first pixel's corner, and closes a polyline by repeating its start.
    corners = np.array([*points, points[0]], dtype=float) + 0.5
    item = sr.ScoordContentItem(name, "POLYLINE", corners, relationship_type=CONTAINS)
    return _encode(put(item, ContentSequence=[_image(image_name, source, "SELECTED FROM")]))


def attach(document: Dataset, children: Iterable[Item]) -> None:
    """Make these the content of a document's root."""
    value = _items(children)
    document[_CONTENT_SEQUENCE] = RawDataElement(
        _CONTENT_SEQUENCE, "SQ", len(value), value, 0, False, True
    )
    # Told that nothing needs converting, pydicom writes raw elements without parsing them.
    document.set_original_encoding(False, True, ["UTF8"])


def _image(name: Code, source: Photograph, relationship: str) -> Dataset:
    # highdicom's own reference would insist on a valid UID.
    item = sr.ContentItem("IMAGE", name, relationship)
    return put(item, ReferencedSOPSequence=[cite(source)])


@lru_cache(maxsize=4096, typed=True)
def _leaf(kind: Callable[..., Dataset], relationship: str, name: Code, *values: Any) -> Item:
    return _encode(kind(name, *values, relationship_type=relationship))


def _encode(item: Dataset) -> Item:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_dataset(buffer, item, CHARACTER_SET)
    return Item(buffer.getvalue())


def _parent(item: Item, children: Sequence[Item]) -> Item:
    """Content Sequence has the highest tag of these items, so it goes at the end (PS3.5 7.5)."""
    if not children:
        return item
    value = _items(children)
    tag = _CONTENT_SEQUENCE
    return Item(item + struct.pack("<HH2s2xI", tag.group, tag.element, b"SQ", len(value)) + value)


def _items(items: Iterable[Item]) -> bytes:
    return b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in items)
