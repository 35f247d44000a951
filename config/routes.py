"""Routing rules. They are data: nothing in them is evaluated as code."""

from pydantic import Field

from clinical.assessment import Finding
from config.base import Section


class Route(Section):
    """Every condition that is given must hold. Patterns know * and ?, and ignore case."""

    name: str
    calling_ae: str = "*"
    called_ae: str = "*"
    attributes: dict[str, str] = {}  # DICOM keyword to pattern
    older_than_days: int | None = Field(None, ge=0)
    newer_than_days: int | None = Field(None, ge=0)

    analyse: bool = True
    send_to: tuple[str, ...] | None = None  # every destination unless given
    only_findings: dict[str, tuple[Finding, ...]] = {}  # by destination
