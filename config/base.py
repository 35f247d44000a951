"""What the sections of the configuration share."""

import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    SecretStr,
    ValidationInfo,
)

from clinical.errors import PermanentError


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        validate_default=True,
        hide_input_in_errors=True,
    )


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


# Relative paths start at the configuration file, so commands work from any folder.
ConfiguredPath = Annotated[Path, AfterValidator(_beside_the_file)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0)]
AeTitle = Annotated[str, Field(pattern=r"^[!-\[\]-~]([ -\[\]-~]{0,14}[!-\[\]-~])?$")]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Connection(Section):
    """A URL that may hold a password: given here, in the environment or in a file."""

    url: SecretStr | None = None
    url_file: ConfiguredPath | None = None

    def reveal(self) -> str | None:
        if self.url_file is None:
            return self.url.get_secret_value() if self.url else None
        try:
            return self.url_file.read_text().strip()
        except OSError as error:
            raise PermanentError(
                f"cannot read url_file {self.url_file}: {error.strerror}"
            ) from None


class Sender(Section):
    """A machine, or a network such as 192.0.2.0/24, that may connect."""

    address: IPvAnyNetwork
    issuer: str = ""  # of the patient ids that it sends without one

    def at(self, address: str) -> bool:
        peer = ip_address(address)
        return (getattr(peer, "ipv4_mapped", None) or peer) in self.address


class Tls(Section):
    """The peer's certificate is always verified against `ca`, and ours is offered if given."""

    ca: ConfiguredPath
    certificate: ConfiguredPath | None = None
    key: ConfiguredPath | None = None

    def context(self, *, server: bool) -> ssl.SSLContext:
        if server and self.certificate is None:
            raise PermanentError("a TLS listener needs `certificate` and `key` in its tls section")
        purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise PermanentError(
                f"cannot load the TLS files ({error}); check `ca`, `certificate` and `key`"
            ) from error
        context.verify_mode = ssl.CERT_REQUIRED
        return context
