"""Settings of the measurement routes and the join."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from clinical.measurements import Measurement
from clinical.patient import Eye
from clinical.records import COLUMNS, IDENTITY
from config.base import (
    ConfiguredPath,
    Connection,
    Port,
    Seconds,
    Section,
    Sender,
    Tls,
    is_loopback,
)
from config.cells import DateOrder


def _known_column(name: str) -> str:
    if name not in COLUMNS:
        raise ValueError(f"{name!r} is no column; choose from {', '.join(COLUMNS)}")
    return name


ColumnName = Annotated[str, AfterValidator(_known_column)]
Percent = Annotated[float, Field(ge=0, le=100)]


class Reliability(Section):
    """An exam past one of these limits is kept and shown, but never used."""

    min_oct_quality: float = 15  # dB, the Spectralis scale
    circle_diameter_mm: tuple[float, float] = (3.2, 3.9)  # a 12° circle varies with eye length
    max_hrt_sd: float = 40  # µm
    field_patterns: tuple[str, ...] = ("24-2", "24-2C", "30-2", "G")
    max_fixation_losses: Percent = 20
    max_false_positives: Percent = 15
    max_false_negatives: Percent = 33
    mean_defect: Literal["refuse", "negate"] = "refuse"  # negating only approximates MD


class Format(Section):
    """Which heading of a device's export holds which of our columns."""

    name: str = Field(min_length=1, max_length=40)  # the source, as reports show it
    columns: dict[ColumnName, str]
    scale: dict[Measurement, Annotated[float, Field(gt=0)]] = {}  # factor to our unit
    device: str = ""
    issuer: str = ""
    date_order: DateOrder | None = None


class WatchedFolder(Section):
    path: ConfiguredPath
    settle_seconds: Seconds = 5  # unchanged for this long before it is read
    incomplete_seconds: Seconds = 120  # the same, for a file that looks cut short


class HospitalDatabase(Connection):
    query: str
    issuer: str = ""  # for rows without one
    timeout_seconds: float = Field(3, gt=0)  # for one answer
    pause_seconds: Seconds = 5  # after a failure it is not asked again for this long
    wait_seconds: Seconds = 60  # how long a report waits while it is down
    recheck_seconds: float = Field(900, gt=0)  # how often a recent study asks again

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.url is None and self.url_file is None:
            raise ValueError("give the database's `url` or a `url_file`")
        if not re.match(r"(\s|--.*\n)*(select|with)\b", self.query, re.IGNORECASE):
            raise ValueError("the query must begin with SELECT or WITH")
        if not re.search(r"(?<![:'\w]):patient_id\b", self.query):
            raise ValueError("the query must use the parameter :patient_id, without quotes")
        return self


class Measurements(Section):
    window_days: int = Field(180, ge=0)
    recent_days: int = Field(14, ge=0)
    issuer: str = ""  # for files that name none
    date_order: DateOrder | None = None
    reliability: Reliability = Reliability()
    formats: tuple[Format, ...] = ()
    folder: WatchedFolder | None = None
    hospital: HospitalDatabase | None = None


class ObservationCode(Section):
    """What a local OBX-3 code means."""

    column: ColumnName
    eye: Eye | None = None  # else the message has to say it

    @model_validator(mode="after")
    def _observable(self) -> Self:
        if self.column in IDENTITY:
            raise ValueError(f"{self.column} comes from PID, OBR or OBX fields; remove this code")
        return self


class Hl7Listener(Section):
    host: str = "127.0.0.1"
    port: Port | None = None  # off unless set
    senders: tuple[Sender, ...] = ()
    tls: Tls | None = None
    issuer: str = ""  # for ids without one, unless the sender has its own
    codes: dict[str, ObservationCode] = {}
    processing_ids: tuple[str, ...] = ("P",)  # MSH-11; training messages must not reach reports
    max_message_mb: float = Field(16, gt=0)  # results may carry a PDF
    max_connections: int = Field(16, ge=1)
    idle_seconds: float = Field(3600, gt=0)  # interface engines keep their connection open

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not self.senders and not is_loopback(self.host):
            raise ValueError("listening beyond loopback needs a list of [[hl7.senders]]")
        return self
