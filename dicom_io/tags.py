"""Lenient reading of attributes: real devices pad, repeat and misspell them."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import DA, TM

from clinical.errors import OpticdiscError, UnreadableError
from clinical.patient import Patient

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")
_LONGEST_TEXT = 256  # four times what the standard allows a name or an id


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Damaged input makes pydicom raise almost anything, in words that may quote a patient."""
    try:
        yield
    except (OpticdiscError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise UnreadableError(
            f"{what} cannot be read ({type(error).__name__}); export or send it again"
        ) from None


def texts(dataset: Dataset, keyword: str) -> list[str]:
    value = dataset.get(keyword)
    items = value if isinstance(value, MultiValue) else [] if value is None else [value]
    return [_CONTROL_CHARACTERS.sub("", str(item)).strip() for item in items]


def text(dataset: Dataset, keyword: str) -> str:
    value = "\\".join(texts(dataset, keyword))
    if len(value) > _LONGEST_TEXT and keyword.endswith(("ID", "Number")):
        raise UnreadableError(f"{keyword} is longer than DICOM allows; correct it and send again")
    return value[:_LONGEST_TEXT]


def date(value: str) -> dt.date | None:
    try:
        parsed = DA(value)
    except ValueError:
        return None
    return dt.date(parsed.year, parsed.month, parsed.day) if parsed else None


def time(value: str) -> dt.time | None:
    try:
        parsed = TM(value.replace(":", ""))
    except ValueError:
        return None
    return dt.time(parsed.hour, parsed.minute, parsed.second) if parsed else None


def acquired(dataset: Dataset) -> tuple[dt.date | None, dt.time | None]:
    """The most specific date that is present, and the time that goes with it."""
    stamp = re.split("[+-]", text(dataset, "AcquisitionDateTime"))[0]
    if day := date(stamp[:8]):
        return day, time(stamp[8:])
    found = [
        (date(text(dataset, f"{level}Date")), time(text(dataset, f"{level}Time")))
        for level in ("Acquisition", "Content", "Series", "Study")
    ]
    day = next((day for day, _ in found if day), None)
    return day, next((clock for other, clock in found if clock and other == day), None)


def patient(dataset: Dataset, default_issuer: str = "") -> Patient:
    return Patient(
        id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID") or default_issuer,
        name=text(dataset, "PatientName").rstrip("^"),
        birth_date=date(text(dataset, "PatientBirthDate")),
        sex=text(dataset, "PatientSex"),
    )
