"""Where results go."""

from typing import Annotated, Literal

from pydantic import Field

from clinical.measurements import ExamKind
from config.base import AeTitle, Port, Seconds, Section, Tls


class _Destination(Section):
    name: str = Field(pattern=r"^[\w.-]{1,40}$")
    host: str = "127.0.0.1"
    tls: Tls | None = None
    timeout_seconds: float = Field(30, gt=0)
    authority: str = ""  # the issuer of patient ids that it expects
    revision_wait_seconds: Seconds = 1800
    wait_for: tuple[ExamKind, ...] = ()  # exams that the first result waits for
    wait_for_seconds: Seconds = 3600


class DicomDestination(_Destination):
    kind: Literal["dicom"]
    port: Port = 104
    ae_title: AeTitle = "PACS"
    outputs: tuple[Literal["sr", "pdf", "seg", "sc"], ...] = Field(("sr", "pdf"), min_length=1)
    commitment: bool = False
    commitment_wait_seconds: Seconds = 600


class Hl7Destination(_Destination):
    kind: Literal["hl7"]
    port: Port = 2575


Destination = Annotated[DicomDestination | Hl7Destination, Field(discriminator="kind")]
