"""Frozen values to JSON text and back."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter

from clinical.assessment import Disc, Finding, Refusal
from clinical.report import Report
from clinical.study import Photograph

# Destination to the findings that it wants, or None for all. None in its place: everyone.
Routing = dict[str, tuple[Finding, ...] | None]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(value: Photograph | Disc | Refusal | Report | Routing | None) -> str | None:
    if value is None:
        return None
    kind: Any = Routing if isinstance(value, dict) else type(value)
    return _adapter(kind).dump_json(value).decode()


def _decode(kind: Any, text: str | None) -> Any:
    return None if text is None else _adapter(kind).validate_json(text)


def photograph(text: str) -> Photograph:
    value: Photograph = _decode(Photograph, text)
    return value


def outcome(text: str | None) -> Disc | Refusal | None:
    value: Disc | Refusal | None = _decode(Disc | Refusal, text)
    return value


def report(text: str) -> Report:
    value: Report = _decode(Report, text)
    return value


def routing(text: str | None) -> Routing | None:
    value: Routing | None = _decode(Routing, text)
    return value
