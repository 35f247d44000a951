"""Who and which eye."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum


class Eye(StrEnum):
    RIGHT = "R"
    LEFT = "L"

    @property
    def side(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, order=True)
class PatientId:
    """An id is text (007 is not 7) and means something only with its issuer."""

    id: str
    issuer: str = ""


@dataclass(frozen=True, kw_only=True)
class Patient:
    id: str
    issuer: str = ""
    name: str = ""  # DICOM form, Family^Given^Middle^Prefix^Suffix; shown, never matched
    birth_date: date | None = None
    sex: str = ""

    @property
    def key(self) -> PatientId:
        return PatientId(self.id, self.issuer)
