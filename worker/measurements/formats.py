"""Recognising a table by its header: ours, a configured one or a HEYEX export."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clinical.errors import UnreadableError
from clinical.measurements import Measurement
from clinical.records import COLUMNS, IDENTITY, REQUIRED, Column
from config import cells
from config.measurements import Format, Measurements
from config.tables import Progress, Row, Table, column_name, read_table

_OURS = Format(name="imported table", columns={})
_VALUES = {*Measurement, Column.SPHERE, Column.MEAN_DEFECT}
_SYNONYMS = {
    "laterality": Column.EYE,
    "exam_date": Column.DATE,
    "exam_time": Column.TIME,
    "date_of_birth": Column.BIRTH_DATE,
    "dob": Column.BIRTH_DATE,
}
_HEYEX = Format(
    name="HEYEX export",
    device="Heidelberg Spectralis",
    columns={
        Column.EXAM_ID: "ImageID",
        Column.CIRCLE_DIAMETER: "Diameter [mm]",
        Measurement.BMO_AREA: "BMO Area [mm^2]",
        Measurement.BMO_MRW: "MRW Global",
        Measurement.RNFL_GLOBAL: "RNFLMean_G",
        **{f"rnfl_{s.lower()}": f"RNFLMean_{s}" for s in ("NS", "N", "NI", "TI", "T", "TS")},
    },
)
_HEYEX_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]{3,}")  # such as MRWGLOB, where it has no value
_DATE_REMEDY = "give --date-order day-first or month-first, or set measurements.date_order"


@dataclass(frozen=True)
class Layout:
    table: Table
    format: Format
    positions: dict[str, int]  # of our columns in the table
    given_order: cells.DateOrder | None
    notes: tuple[str, ...]

    def rows(self, progress: Progress) -> Iterator[Row]:
        rows = self.table.rows(progress)
        return map(self._without_placeholders, rows) if self.format is _HEYEX else rows

    def moment(self, cell: str) -> dt.datetime | None:
        """A date that the file leaves ambiguous refuses the whole file, not just its row."""
        try:
            order = self._order if cells.needs_order(cell) else None
            return cells.parse_moment(cell, order)
        except cells.AmbiguousDateError as error:
            line = next((line for line, row in self.table.rows() if cell in row), "?")
            raise UnreadableError(f"line {line}, {cell.strip()}: {error}; {_DATE_REMEDY}") from None

    @cached_property
    def _order(self) -> cells.DateOrder | None:
        dated = [self.positions[c] for c in (Column.DATE, Column.BIRTH_DATE) if c in self.positions]
        # The first characters decide, and there are few distinct ones however long the file is.
        starts = {row[i].strip()[:12] for _, row in self.table.rows() for i in dated}
        try:
            proven = cells.date_order(re.sub(r"(?<=\d\d)[ ,T].?.?.?$", "", s) for s in starts)
        except cells.AmbiguousDateError:
            if self.given_order is None:
                raise
            proven = None
        if self.given_order and proven not in (None, self.given_order):
            raise cells.AmbiguousDateError(f"the file's dates are {proven}, not {self.given_order}")
        return self.given_order or proven

    def _without_placeholders(self, row: Row) -> Row:
        for name, position in self.positions.items():
            if name not in IDENTITY and _HEYEX_PLACEHOLDER.fullmatch(row[1][position].strip()):
                row[1][position] = ""
        return row


def recognise(path: Path, settings: Measurements, order: cells.DateOrder | None) -> Layout:
    formats = (*settings.formats, _HEYEX)
    mapped = {column_name(heading) for format_ in formats for heading in format_.columns.values()}
    table = read_table(
        path, {name for each in (*COLUMNS, *_SYNONYMS, *mapped) for name in (each, _key(each))}
    )
    format_, positions, notes = _match(table.columns, settings.formats)
    if reason := lack(positions):
        raise UnreadableError(
            f"{reason}; rename the headings, or map them in [[measurements.formats]]"
        )
    order = order or format_.date_order or settings.date_order
    return Layout(table, format_, positions, order, tuple(notes))


def own_columns(headings: Sequence[str]) -> dict[str, int]:
    found = _positions(headings)
    names = {**_SYNONYMS, **{column: column for column in COLUMNS}}
    return {str(column): found[_key(name)] for name, column in names.items() if _key(name) in found}


def lack(positions: Mapping[str, int]) -> str | None:
    if lacking := [column.value for column in REQUIRED if column not in positions]:
        return f"no column is named {' or '.join(lacking)}"
    if not _VALUES & positions.keys():
        return f"no column is named after a measurement ({', '.join(Measurement)})"
    return None


def _match(
    headings: Sequence[str], configured: Sequence[Format]
) -> tuple[Format, dict[str, int], list[str]]:
    found = _positions(headings)
    ours = own_columns(headings)

    def mapped(format_: Format) -> dict[str, int]:
        names = {column: _key(heading) for column, heading in format_.columns.items()}
        positions = {column: i for column, i in ours.items() if column not in _VALUES}
        return positions | {column: found[name] for column, name in names.items() if name in found}

    for format_ in sorted(configured, key=lambda format_: -len(format_.columns)):
        if format_.columns.keys() <= (positions := mapped(format_)).keys():
            return format_, positions, []
    if found.keys() & {"mrwglobal", "rnflmeang"}:
        positions = mapped(_HEYEX)
        if (quality := found.get("meanquality", found.get("quality"))) is not None:
            positions[Column.OCT_QUALITY] = quality
        unused = ["Refraction [D] is not read: HEYEX writes 0 where nobody entered it"]
        return _HEYEX, positions, unused if "refraction" in found else []

    notes = []
    if "slv" in found and Measurement.MD in ours:  # only an Octopus reports sLV
        ours[Column.MEAN_DEFECT.value] = ours.pop(Measurement.MD)
        notes.append("this looks like an Octopus export, so MD is read as a mean defect")
    if ignored := [h for i, h in enumerate(headings) if h and i not in ours.values()]:
        notes.append(f"columns that are not read: {', '.join(ignored)}")
    return _OURS, ours, notes


def _key(heading: str) -> str:
    """`PatientID` and `Patient ID` are one heading."""
    return column_name(heading).replace("_", "")


def _positions(headings: Sequence[str]) -> dict[str, int]:
    return {_key(heading): position for position, heading in enumerate(headings)}
