"""Where results go."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from clinical import PRODUCT
from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement
from config.base import AeTitle, ConfiguredPath, Port, Seconds, Section, Tls

# Written to the message as it is, so ^ separates components.
Hl7Field = Annotated[str, Field(pattern=r"^[ -\[\]-{}]*$")]

# What `codes` may rename. A name with _right or _left applies to that eye alone.
EYE_OBSERVATIONS = (
    "finding",
    "no_finding",
    "exams_used",
    "warning",
    "photo_cdr_vertical",
    "photo_cdr_horizontal",
    *(f"p_{finding}" for finding in Finding),
    *(measurement.value for measurement in Measurement),
)
OTHER_CODES = ("service", "study", "model", "summary", "pdf", *(f.value for f in Finding))


class _Destination(Section):
    name: str = Field(pattern=r"^[\w.-]{1,40}$")
    host: str = "127.0.0.1"
    tls: Tls | None = None
    timeout_seconds: float = Field(30, gt=0)
    authority: str = ""  # the issuer of patient ids that it expects
    revision_wait_seconds: Seconds = 1800
    wait_for: tuple[ExamKind, ...] = ()  # exams that the first result waits for
    wait_for_seconds: Seconds = 3600
    paper: Literal["a4", "letter"] = "a4"
    fonts: tuple[ConfiguredPath, ...] = ()  # for names in scripts that the built-in fonts lack


class DicomDestination(_Destination):
    kind: Literal["dicom"]
    port: Port = 104
    ae_title: AeTitle = "PACS"
    outputs: tuple[Literal["sr", "pdf", "seg", "sc"], ...] = Field(("sr", "pdf"), min_length=1)
    sr_class: Literal["comprehensive-3d", "comprehensive"] = "comprehensive-3d"
    commitment: bool = False
    commitment_wait_seconds: Seconds = 600
    commitment_linger_seconds: Seconds = (
        0.2  # before release, for an answer on the same association
    )
    retrieve: Literal["get", "move"] = "get"


class Hl7Destination(_Destination):
    kind: Literal["hl7"]
    port: Port = 2575
    sending_application: Hl7Field = PRODUCT.upper()
    sending_facility: Hl7Field = ""
    receiving_application: Hl7Field = ""
    receiving_facility: Hl7Field = ""
    processing_id: Literal["P", "T", "D"] = "P"
    character_set: Literal["UNICODE UTF-8", "8859/1", "8859/2", "8859/15", "ASCII"] = (
        "UNICODE UTF-8"
    )
    patient_id_type: Hl7Field = "MR"
    patient_class: Hl7Field = "O"
    status: Literal["P", "R", "F"] = "P"  # for systems that file nothing preliminary
    withdrawn_status: Literal["X", "C", "W"] = "X"  # OBR-25; every OBX-11 is W
    codes: dict[str, Annotated[Hl7Field, Field(min_length=1)]] = {}
    pdf: bool = False
    pdf_type: Literal["Application", "AP"] = "Application"

    @field_validator("codes")
    @classmethod
    def _known_codes(cls, codes: dict[str, str]) -> dict[str, str]:
        known = {name + side for name in EYE_OBSERVATIONS for side in ("", "_right", "_left")}
        if unknown := sorted(set(codes) - known - set(OTHER_CODES)):
            raise ValueError(f"no observation is called {unknown}; docs/hl7.md lists the names")
        if len({code.split("^")[0] for code in codes.values()}) < len(codes):
            raise ValueError("two observations have the same code; give each its own")
        return codes


Destination = Annotated[DicomDestination | Hl7Destination, Field(discriminator="kind")]
