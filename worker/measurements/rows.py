"""The one way from a source's text to a checked record, whichever route it came by."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import TypeVar

from clinical.measurements import ExamKind, Measurement
from clinical.patient import Eye
from clinical.records import IDENTITY, Cells, Column, Record
from config import cells
from config.measurements import Reliability
from worker.measurements import reliability

T = TypeVar("T")
Faults = dict[ExamKind, str]

_LONGEST_TEXT = 200
_REMEMBERED = 30_000  # cells of each column; enough for eighty years of dates
_MANGLED_ID = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d+\.0")


class _Memo(dict[str, T]):
    """Cells repeat, so each distinct one is parsed once."""

    def __init__(self, parse: Callable[[str], T], column: str = "") -> None:
        self._parse = parse
        self._prefix = column and f"{column}: "

    def __missing__(self, cell: str) -> T:
        try:
            value = self._parse(cell)
        except ValueError as error:
            raise ValueError(f"{self._prefix}{error}") from None
        if len(self) < _REMEMBERED and len(cell) < _LONGEST_TEXT:
            self[cell] = value
        return value


class RowReader:
    """Reads rows that share a header."""

    def __init__(
        self,
        positions: Mapping[str, int],
        limits: Reliability,
        *,
        issuer: str = "",
        device: str = "",
        scale: Mapping[Measurement, float] | None = None,
        moment: Callable[[str], dt.datetime | None] = cells.parse_moment,
    ) -> None:
        self._positions = positions
        self._limits = limits
        # An absent column reads the empty cell that `read` appends.
        self._identity = itemgetter(*(positions.get(column, -1) for column in IDENTITY))
        self._issuer = _Memo(lambda cell: _text(cell) or issuer)
        self._device = _Memo(lambda cell: _text(cell) or device)
        self._eye = _Memo(_eye, Column.EYE)
        self._date = _Memo(partial(_day_and_time, moment), Column.DATE)
        self._time = _Memo(cells.parse_time, Column.TIME)
        self._birth = _Memo(lambda c: m.date() if (m := moment(c)) else None, Column.BIRTH_DATE)
        self._perimeter = _Memo(reliability.perimeter_objection)
        self._values = [
            (m, positions[m], _Memo(partial(_value, m, (scale or {}).get(m, 1))))
            for m in Measurement
            if m in positions
        ]
        self._checks = [
            (check, positions[check.column], _Memo(check.objection, check.column))
            for check in reliability.checks(limits)
            if check.column in positions
        ]
        self._derives = Column.SPHERE in positions or Column.MEAN_DEFECT in positions

    def read(self, row: list[str]) -> tuple[Record, Faults]:
        """The record, and those of its refusals that are mistakes in the row.

        Raises ValueError if it is not clear whose eye was examined when.
        """
        row.append("")
        patient_id, eye, date, issuer, birth, time, device, reference = self._identity(row)
        patient_id = patient_id_of(patient_id)
        day, clock = self._date[date]
        born = self._birth[birth]
        if born and born > day:
            raise ValueError("birth_date is after the date of the exam; are they swapped?")
        device = self._device[device]
        reference = reference and _text(reference).removesuffix(".0")

        values: dict[Measurement, float] = {}
        faults: Faults = {}
        for measurement, position, parsed in self._values:
            try:
                if (value := parsed[row[position]]) is not None:
                    values[measurement] = value
            except ValueError as error:
                faults.setdefault(measurement.spec.exam, str(error))
        refusals: Faults = {}
        if device and Measurement.MD in values and (objection := self._perimeter[device]):
            refusals[ExamKind.FIELD] = objection
        if self._derives:
            self._derive(row, values, refusals, faults)
        for check, position, judged in self._checks:
            try:
                objection, verdicts = judged[row[position]], refusals
            except ValueError as error:
                objection, verdicts = str(error), faults
            if objection:
                for kind in {*faults, *(m.spec.exam for m in values)}.intersection(check.kinds):
                    verdicts.setdefault(kind, objection)
                if check.column is Column.CIRCLE_DIAMETER and _only_rnfl(values):
                    # A scan's outer circles are exams of their own, not corrections of the inner.
                    reference = f"{reference} circle {row[position].strip()[:8]!r}".strip()
        if faults:  # mending the value would not make an unreliable exam usable
            refusals = faults | refusals

        issuer, eye, clock = self._issuer[issuer], self._eye[eye], self._time[time] or clock
        fields = (patient_id, issuer, eye, day, clock, born, device, reference, values, refusals)
        return Record._make(fields), faults

    def _derive(
        self, row: Sequence[str], values: dict[Measurement, float], refusals: Faults, faults: Faults
    ) -> None:
        """Measurements that sources give in another form."""
        sphere, cylinder, defect = (
            row[self._positions.get(column, -1)]
            for column in (Column.SPHERE, Column.CYLINDER, Column.MEAN_DEFECT)
        )
        for measurement, derive in (
            (Measurement.SPHERICAL_EQUIVALENT, partial(_spherical_equivalent, sphere, cylinder)),
            (Measurement.MD, partial(_negated, defect)),
        ):
            try:
                if measurement in values or (value := derive()) is None:
                    continue
                if measurement is Measurement.MD and self._limits.mean_defect == "refuse":
                    refusals[ExamKind.FIELD] = reliability.MEAN_DEFECT
                values[measurement] = _possible(measurement, value)
            except ValueError as error:
                faults.setdefault(measurement.spec.exam, str(error))


def read_cells(named: Cells, limits: Reliability, issuer: str) -> tuple[Record, Faults]:
    """`RowReader.read` for a record that comes alone."""
    positions = {name: position for position, name in enumerate(named)}
    return RowReader(positions, limits, issuer=issuer).read(list(named.values()))


def patient_id_of(cell: str) -> str:
    """Messages do not quote the cell, so that they can be logged."""
    patient_id = cell.strip()
    if patient_id.startswith('="') and patient_id.endswith('"'):  # keeps zeros from Excel
        patient_id = patient_id[2:-1]
    if cells.is_missing(patient_id):
        raise ValueError("patient_id is empty")
    if _MANGLED_ID.fullmatch(patient_id):
        raise ValueError("patient_id has been turned into a number; format that column as text")
    if not patient_id.isprintable() or "\ufffd" in patient_id or len(patient_id) > _LONGEST_TEXT:
        raise ValueError("patient_id is too long or has unreadable characters; save as UTF-8")
    return unicodedata.normalize("NFC", patient_id)


def _text(cell: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", cell).replace("\0", " ").split())
    return "" if cells.is_missing(text) else text[:_LONGEST_TEXT]


def _eye(cell: str) -> Eye:
    if eye := cells.parse_eye(cell):
        return eye
    raise ValueError("it is empty; write R or L")


def _day_and_time(
    parse: Callable[[str], dt.datetime | None], cell: str
) -> tuple[dt.date, dt.time | None]:
    moment = parse(cell)
    if moment is None:
        raise ValueError("it is empty; write the day of the exam, like 2024-01-31")
    return moment.date(), None if moment.time() == dt.time.min else moment.time()


def _value(measurement: Measurement, scale: float, cell: str) -> float | None:
    number = _number(measurement, cell, measurement.spec.unit.symbol if scale == 1 else "")
    return None if number is None else _possible(measurement, number * scale)


def _number(column: str, cell: str, unit: str) -> float | None:
    try:
        return cells.parse_number(cell, unit)
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def _possible(measurement: Measurement, value: float) -> float:
    if reason := measurement.impossible(value):
        raise ValueError(reason)
    return round(value, 6) + 0.0  # the same number however it was stored, and never -0


def _spherical_equivalent(sphere: str, cylinder: str) -> float | None:
    plano = sphere.strip().casefold() in ("pl", "plano")
    power = 0 if plano else _number(Column.SPHERE, sphere, "D")
    spherical = cylinder.strip().casefold() in ("ds", "sph")
    astigmatism = 0 if spherical else _number(Column.CYLINDER, cylinder, "D")
    if power is None and astigmatism is not None:
        raise ValueError("a cylinder needs its sphere; write 0 for none")
    return None if power is None else power + (astigmatism or 0) / 2


def _negated(defect: str) -> float | None:
    number = _number(Column.MEAN_DEFECT, defect, "dB")
    return None if number is None else -number


def _only_rnfl(values: Mapping[Measurement, float]) -> bool:
    return all(measurement.spec.exam is ExamKind.RNFL for measurement in values)
