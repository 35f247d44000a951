"""Numbers, eyes and dates as people type them. Each parser raises ValueError with the remedy."""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from dateutil import parser as dateutil

from clinical.patient import Eye

DateOrder = Literal["day-first", "month-first"]

_MISSING = {"", "-", "--", "–", "—", ".", "?", "n/a", "n.a.", "na", "#n/a", "nan", "null", "none"}
_BARE_NUMBER = re.compile(r"-?\d{1,9}([.,]\d+)?")  # nearly every cell, so it has a short way
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?) ?(.*)")
_PLAIN_SIGNS = str.maketrans(",−–", ".--")
_UNIT_SPELLINGS = {
    "": ("{ratio}", "ratio"),
    "µm": ("um", "micron", "microns"),
    "mm²": ("mm^2",),
    "D": ("dpt", "diop", "[diop]"),
}
_EYES = {
    **dict.fromkeys(("r", "od", "re", "right", "righteye", "rechts"), Eye.RIGHT),
    **dict.fromkeys(("l", "os", "le", "left", "lefteye", "links"), Eye.LEFT),
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|(?<!-)\d\d)(?:[ ,T]+(.+))?")
_YEAR_FIRST_OR_NAMED_MONTH = re.compile(r"\d{4}\D|\d{8}|.*[a-z]{3}", re.IGNORECASE)
_SPREADSHEET_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_SPREADSHEET_EPOCH = dt.datetime(1899, 12, 30)


class AmbiguousDateError(ValueError):
    """Day and month cannot be told apart."""


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING


def parse_number(text: str, unit: str = "") -> float | None:
    """None for an empty or `n/a` cell. The number may be followed by `unit`.

    A comma is a decimal comma: nothing that is measured in an eye reaches a thousand.
    """
    if _BARE_NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    if is_missing(text):
        return None
    match = _NUMBER.fullmatch(_plain(text))
    units = ("", _plain(unit), *_UNIT_SPELLINGS.get(unit, ()))
    if match and match[2] in units and math.isfinite(number := float(match[1])):
        return number
    kind = f"a number in {unit}" if unit else "a number"
    raise ValueError(f"{_quoted(text)} is not {kind}; write one like 1.25 or leave it empty")


def parse_eye(text: str) -> Eye | None:
    """None for an empty cell. Both eyes (`OU`) is an error: a value belongs to one."""
    if is_missing(text):
        return None
    if eye := _EYES.get(re.sub("[. ]", "", _plain(text))):
        return eye
    raise ValueError(f"{_quoted(text)} is not one eye; write R, L, OD, OS, right or left")


def parse_time(text: str) -> dt.time | None:
    if is_missing(text):
        return None
    plain = text.strip()
    with suppress(ValueError, ArithmeticError):
        if re.fullmatch(r"\d\d(:?\d\d){1,2}(\.\d+)?", plain):
            return dt.time.fromisoformat(plain).replace(microsecond=0)
        if ":" in plain:
            return dateutil.parse(plain, ignoretz=True).time().replace(microsecond=0)
    raise ValueError(f"{_quoted(text)} is not a time; write it like 14:30")


def parse_date(text: str, order: DateOrder | None = None) -> dt.date | None:
    moment = parse_moment(text, order)
    return moment.date() if moment else None


def parse_moment(text: str, order: DateOrder | None = None) -> dt.datetime | None:
    """A date with its time as written, or midnight. An offset is ignored, so the day stays."""
    if is_missing(text):
        return None
    plain = unicodedata.normalize("NFKC", text).strip()
    try:
        moment = _moment(plain, order)
    except AmbiguousDateError:
        raise
    except (ValueError, ArithmeticError):
        moment = None
    if moment is None or moment.year < 1880:
        raise ValueError(f"{_quoted(text)} is not a date; write it like 2024-01-31")
    return moment.replace(microsecond=0, tzinfo=None)


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """The order that the dates of one file prove; None if they prove neither.

    Raises AmbiguousDateError if they prove both.
    """
    proven: set[DateOrder] = set()
    for text in texts:
        if match := _DAY_AND_MONTH.fullmatch(text.strip()):
            first, second = int(match[1]), int(match[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                proven.add("day-first" if first > 12 else "month-first")
    if len(proven) > 1:
        raise AmbiguousDateError("some dates are day-first and others month-first")
    return proven.pop() if proven else None


def needs_order(text: str) -> bool:
    """Whether the date starts with a day and a month, both in digits."""
    return _DAY_AND_MONTH.fullmatch(text.strip()) is not None


def _moment(text: str, order: DateOrder | None) -> dt.datetime | None:
    if _ISO.fullmatch(text):
        return dt.datetime.fromisoformat(text)
    if match := _DAY_AND_MONTH.fullmatch(text):
        day, month, year = int(match[1]), int(match[3]), int(match[4])
        order = order or date_order([text])
        # No country writes the month first with full stops.
        if order is None and match[2] != "." and day != month and max(day, month) <= 12:
            raise AmbiguousDateError("a date could be day-first or month-first")
        if order == "month-first":
            day, month = month, day
        if len(match[4]) == 2:
            year += 2000 if 2000 + year <= dt.date.today().year else 1900
        clock = parse_time(match[5] or "") or dt.time.min
        return dt.datetime.combine(dt.date(year, month, day), clock)
    if _SPREADSHEET_SERIAL.fullmatch(text):
        days = float(text.replace(",", "."))
        return _SPREADSHEET_EPOCH + dt.timedelta(seconds=round(days * 86400))
    if not _YEAR_FIRST_OR_NAMED_MONTH.match(text):
        return None
    # dateutil fills in what is absent, so a date is whole only if the filling makes no difference.
    one, other = (
        dateutil.parse(text, default=filling, ignoretz=True)
        for filling in (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 3))
    )
    if one.year > dt.date.today().year and str(one.year) not in text:
        return one.replace(year=one.year - 100) if one == other else None
    return one if one == other else None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().translate(_PLAIN_SIGNS).casefold()


def _quoted(text: str) -> str:
    return repr(text.strip()[:40])
