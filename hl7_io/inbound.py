"""Reading any HL7 v2 message far enough to answer it.

hl7apy needs a message to fit its version's structure, which real ones often do not, and takes
longer than the commit. Only a few fields are wanted here, so they are picked by position.
"""

import datetime as dt
import hashlib
import re
import secrets
from dataclasses import dataclass
from enum import Enum

from clinical import PRODUCT
from clinical.errors import PermanentError
from hl7_io.oru_observations import escape

NULL = '""'  # the sender clears the value

_CODECS = {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)}


class Fault(Enum):
    """The entry in HL7 table 0357, then MSA-1 in original and in enhanced mode."""

    SEQUENCE = ("100^Segment sequence error", "AE", "CE")
    MISSING = ("101^Required field missing", "AE", "CE")
    CONTENT = ("102^Data type error", "AE", "CE")
    NOT_HL7 = ("100^Segment sequence error", "AR", "CR")
    TYPE = ("200^Unsupported message type", "AR", "CR")
    PROCESSING_ID = ("202^Unsupported processing id", "AR", "CR")
    INTERNAL = ("207^Application internal error", "AR", "CE")  # worth sending again


class MessageError(PermanentError):
    """The text goes to the sender alone, so it may quote the message."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


@dataclass(frozen=True)
class Segment:
    fields: tuple[str, ...]  # numbered as in the standard; 0 is the name
    delimiters: str  # field, component, repetition, escape, subcomponent

    @property
    def name(self) -> str:
        return self.fields[0]

    def repeats(self, field: int) -> list[list[str]]:
        """Each repetition's components, unescaped and cut down to their first subcomponent."""
        _, component, repetition, _, subcomponent = tuple(self.delimiters)
        text = self.fields[field] if field < len(self.fields) else ""
        return [
            [self._plain(part.strip(subcomponent).partition(subcomponent)[0]) for part in parts]
            for parts in (each.split(component) for each in text.split(repetition))
        ]

    def get(self, field: int, component: int = 1) -> str:
        components = self.repeats(field)[0]
        return components[component - 1] if component <= len(components) else ""

    def _plain(self, text: str) -> str:
        meanings = dict(zip("FSRET", self.delimiters, strict=True))
        mark = re.escape(meanings["E"])
        return re.sub(f"{mark}([FSRET]){mark}", lambda match: meanings[match[1]], text).strip()


@dataclass(frozen=True)
class Message:
    segments: tuple[Segment, ...]
    codec: str

    @property
    def header(self) -> Segment:
        return self.segments[0]

    @property
    def type(self) -> tuple[str, str]:
        return self.header.get(9).upper(), self.header.get(9, 2).upper()

    @property
    def digest(self) -> str:
        """The same for a resend, which may carry a new time. Control ids alone are reused."""
        origin = [self.header.repeats(field) for field in (3, 4, 9, 10)]
        body = [segment.fields for segment in self.segments[1:]]
        return hashlib.sha256(repr((origin, body)).encode()).hexdigest()


def parse(raw: bytes) -> Message:
    raw = raw.removeprefix(b"\xef\xbb\xbf").lstrip()
    start = re.match(rb"MSH([!-/:-@\[-`{-~]{5})", raw)
    if start is None or len(set(start[1])) < 5:
        raise MessageError(Fault.NOT_HL7, "the message does not begin with MSH and its delimiters")
    delimiters = start[1].decode()
    # Where segments end in CR as they should, an LF is part of a text.
    lines = [line.strip(b"\n") for line in raw.split(b"\r" if b"\r" in raw.rstrip() else b"\n")]

    def segments(lines: list[bytes], codec: str) -> tuple[Segment, ...]:
        rows = [
            line.decode(codec, "replace").strip().split(delimiters[0]) for line in lines if line
        ]
        rows[0].insert(1, delimiters[0])  # the separator itself counts as MSH-1
        return tuple(Segment(tuple(row), delimiters) for row in rows)

    codec = _CODECS.get(segments(lines[:1], "ascii")[0].get(18), "utf-8")
    return Message(segments(lines, codec), codec)


def acknowledgement(message: Message | None, error: MessageError | None = None) -> bytes:
    """A sender that asks for accept acknowledgements (MSH-15) gets those; any other, AA/AE/AR."""
    header = message.header if message else Segment(("MSH",), "|^~\\&")

    def echo(field: int) -> str:
        return "^".join(map(escape, header.repeats(field)[0]))

    entry, original, enhanced = error.fault.value if error else ("", "AA", "CA")
    code = enhanced if header.get(15) in ("AL", "ER", "SU") else original
    reason = escape(str(error or "").replace("µ", "u").encode("ascii", "replace").decode())
    now = f"{dt.datetime.now().astimezone():%Y%m%d%H%M%S%z}"
    route = [echo(5) or PRODUCT, echo(6), echo(3), echo(4)]
    kind = [f"ACK^{escape(header.get(9, 2))}^ACK", secrets.token_hex(10).upper()]
    terms = [echo(11) or "P", echo(12) or "2.5.1", *[""] * 5, echo(18)]
    rows = [["MSH", "^~\\&", *route, now, "", *kind, *terms], ["MSA", code, echo(10)]]
    if error:
        rows[1].append(reason[:80].rpartition("\\")[0] if "\\" in reason[77:80] else reason[:80])
        rows.append(["ERR", "", "", f"{entry}^HL70357", "E", "", "", "", reason])
    text = "".join("|".join(row).rstrip("|") + "\r" for row in rows)
    return text.encode(message.codec if message else "ascii", "replace")
