"""The whole configuration, from a TOML file and the environment."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import Field, ValidationError, model_validator

from clinical.errors import PermanentError
from config.base import (
    AeTitle,
    ConfiguredPath,
    Connection,
    Port,
    Seconds,
    Section,
    Sender,
    Tls,
    is_loopback,
)
from config.destinations import Destination, DicomDestination
from config.measurements import Hl7Listener, Measurements
from config.models import Decision, Quality
from config.routes import Route

MEGABYTE = 1_000_000
FILE_NAME = "opticdisc.toml"
TEMPLATE = Path(__file__).with_name("template.toml")


class ConfigurationError(PermanentError):
    pass


class DicomSender(Sender):
    ae_title: AeTitle


class DicomListener(Section):
    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "OPTICDISC"
    other_ae_titles: tuple[AeTitle, ...] = ()  # also answered to, for routing by called title
    senders: tuple[DicomSender, ...] = ()
    tls: Tls | None = None
    max_associations: int = Field(32, ge=1)
    max_object_mb: int = Field(256, ge=1)
    idle_seconds: float = Field(120, gt=0)

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not self.senders and not is_loopback(self.host):
            raise ValueError("listening beyond loopback needs a list of [[dicom.senders]]")
        return self


class Monitoring(Section):
    """/health and /metrics."""

    host: str = "127.0.0.1"
    port: Port | None = None  # off unless set
    senders: tuple[Sender, ...] = ()
    stalled_seconds: Seconds = 300

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not self.senders and not is_loopback(self.host):
            raise ValueError("listening beyond loopback needs a list of [[monitoring.senders]]")
        return self


class Timing(Section):
    settle_seconds: Seconds = 0.25  # after release, with both eyes present
    quiet_seconds: Seconds = 5
    lease_seconds: float = Field(15, gt=0)
    step_limit_seconds: float = Field(120, gt=0)
    max_backoff_seconds: float = Field(20, gt=0)
    max_attempts: int = Field(5, ge=1)


class Storage(Section):
    min_free_mb: int = Field(500, ge=0)
    keep_pixels_days: float = Field(90, gt=0)
    keep_set_aside_days: float = Field(14, gt=0)


def _section() -> Any:
    """Validated like a section left empty in the file, without building its class twice."""
    return Field(default_factory=dict)


class Settings(Section):
    data_dir: ConfiguredPath = Path("data")
    database: Connection = _section()  # SQLite in `data_dir` unless set
    broker: Connection = _section()  # Redis, for `listen` and `work`
    analysis_threads: int | None = Field(None, ge=1)  # photographs at once in each worker
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    issuer_aliases: tuple[tuple[str, ...], ...] = ()
    dicom: DicomListener = _section()
    hl7: Hl7Listener = _section()
    monitoring: Monitoring = _section()
    destinations: tuple[Destination, ...] = ()
    routes: tuple[Route, ...] = ()
    measurements: Measurements = _section()
    quality: Quality = _section()
    decision: Decision = _section()
    timing: Timing = _section()
    storage: Storage = _section()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = [destination.name for destination in self.destinations]
        if len(set(names)) < len(names):
            raise ValueError("two destinations have the same name; give each its own")
        for route in self.routes:
            if unknown := {*(route.send_to or ()), *route.only_findings} - set(names):
                raise ValueError(f"route {route.name!r} names no destination: {sorted(unknown)}")
        aliases = [issuer for group in self.issuer_aliases for issuer in set(group)]
        if len(set(aliases)) < len(aliases) or "" in aliases:
            raise ValueError("issuer_aliases: an issuer is empty or stands in two groups")
        return self

    @property
    def database_url(self) -> str:
        return self.database.reveal() or f"sqlite:///{self.data_dir / 'opticdisc.db'}"

    @property
    def archives(self) -> tuple[DicomDestination, ...]:
        return tuple(d for d in self.destinations if isinstance(d, DicomDestination))


def _environment() -> dict[str, Any]:
    """OPTICDISC_DATABASE__URL and the like."""
    if not any(name.startswith("OPTICDISC_") for name in os.environ.keys() - {"OPTICDISC_CONFIG"}):
        return {}
    from pydantic_settings import EnvSettingsSource  # slow to import

    source = EnvSettingsSource(
        cast(Any, Settings), env_prefix="OPTICDISC_", env_nested_delimiter="__"
    )
    return source()


def chosen_file(path: Path | None) -> Path | None:
    """The named file, else that in OPTICDISC_CONFIG, else the one that `init` writes."""
    if named := path or os.environ.get("OPTICDISC_CONFIG"):
        return Path(named)
    return Path(FILE_NAME) if Path(FILE_NAME).exists() else None


def load(path: Path | None = None) -> Settings:
    """Without any file, every default applies."""
    path = chosen_file(path)
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except OSError as error:
        raise ConfigurationError(
            f"cannot read {path}: {error.strerror}; `opticdisc init` writes a configuration"
        ) from error
    except ValueError as error:
        raise ConfigurationError(f"{path} is not valid UTF-8 TOML: {error}") from error
    folder = path.absolute().parent if path else Path.cwd()
    try:
        return Settings.model_validate(overlay(values, _environment()), context={"folder": folder})
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors())
        raise ConfigurationError(f"{path or 'the environment'} needs mending:{problems}") from None
    except ValueError:
        raise ConfigurationError("an OPTICDISC_ variable names a section and not a key") from None


def overlay(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    return base | {key: overlay(base.get(key), value) for key, value in top.items()}


def _explain(problem: Any) -> str:
    where = ".".join(str(part) for part in problem["loc"])
    message: str = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        schema = Settings.model_json_schema()
        sections = (schema, *schema["$defs"].values())
        keys = {key for section in sections for key in section.get("properties", ())}
        typed = str(problem["loc"][-1])
        near = get_close_matches(typed, keys, 1)
        message = "unknown key; remove it"
        if near:
            belongs = "move it to its own section" if near[0] == typed else f"write `{near[0]}`"
            message += f", or {belongs}"
    return f"{where}: {message}" if where else message
