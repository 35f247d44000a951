"""A study and its photographs, as their DICOM tags describe them."""

import datetime as dt
import uuid
from dataclasses import dataclass
from enum import StrEnum

from clinical.assessment import Refusal
from clinical.patient import Eye, Patient

OWN_RESULT = "it is one of our own results"  # a reason to set an object aside


def new_uid() -> str:
    """Made from a UUID, so it needs no registered root (PS3.5 B.2)."""
    return f"2.25.{uuid.uuid4().int}"


class StudyState(StrEnum):
    WAITING = "waiting"
    REPORTED = "reported"
    HELD = "held"  # its identity needs a person
    PARKED = "parked"  # it kept failing
    RETRACTED = "retracted"
    DISMISSED = "dismissed"


@dataclass(frozen=True, kw_only=True)
class Study:
    uid: str
    date: dt.date | None = None
    time: dt.time | None = None
    id: str = ""
    accession: str = ""
    description: str = ""
    referring_physician: str = ""
    placer_order: str = ""
    filler_order: str = ""


@dataclass(frozen=True, kw_only=True)
class Photograph:
    uid: str
    sop_class: str
    series_uid: str
    study: Study
    patient: Patient
    eye: Eye | None  # None where the tags are missing or disagree
    date: dt.date | None
    time: dt.time | None = None
    rows: int = 0
    columns: int = 0
    camera: str = ""
    lossy: bool = False
    transfer_syntax: str = ""
    former_study_uids: tuple[str, ...] = ()  # as they were before an archive rewrote them
    refusal: Refusal | None = None  # the tags alone rule out a finding
