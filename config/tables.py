"""CSV and xlsx tables as people save them, read row by row in bounded memory."""

import csv
import datetime as dt
import io
import math
import re
import warnings
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from clinical.errors import UnreadableError

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Progress = Callable[[float], None]  # told the fraction read so far
_Rows = Generator[Row, None, None]

_HEADER_WITHIN = 50  # rows
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_SAMPLE_BYTES = 1 << 18
_PROGRESS_EVERY = 4096  # rows


def column_name(heading: str) -> str:
    """`BMO Area [mm^2]`, `bmo-area` and `BMO_AREA` are all `bmo_area`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"\[.*?]|\(.*?\)", "", heading).casefold()))


class Table(NamedTuple):
    """It holds no open file, and can be read any number of times."""

    columns: tuple[str, ...]  # through `column_name`
    header_line: int
    sheet: Callable[[Progress], _Rows]

    def rows(self, progress: Progress = lambda _: None) -> Iterator[Row]:
        """Rows below the header that hold something, with unstripped cells.

        Each has a cell for every column, and more only if it really overflows the header.
        """
        width = len(self.columns)
        for line, cells in self.sheet(progress):
            if line <= self.header_line or not any(map(str.strip, cells)):
                continue
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and not any(map(str.strip, cells[width:])):
                del cells[width:]
            yield line, cells

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Stripped cells by column name, for readers that stop at the first bad row."""
        for line, cells in self.rows():
            if len(cells) > len(self.columns):
                raise UnreadableError(f"line {line}: {OVERFLOW}")
            yield line, dict(zip(self.columns, map(str.strip, cells), strict=True))


OVERFLOW = "more cells than the header has columns; put quotes around cells that hold a separator"


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Find the header: the row with most `expected` column names, else with most words.

    Errors do not name the file, since a file's name may name a patient.
    """
    with _explained(), path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnreadableError("this is an old or encrypted Excel file; save it as xlsx or CSV")
    workbook = start.startswith(b"PK\x03\x04")
    sheets = _worksheets(path) if workbook else _separations(path, start)
    found = [header for sheet in sheets if (header := _header(sheet, expected))]
    if not found:
        raise UnreadableError("the file holds no table; export it again as CSV or xlsx")
    best, table = max(found, key=lambda header: header[0])
    if workbook and best[0] and sum(score[0] == best[0] for score, _ in found) > 1:
        raise UnreadableError("several sheets hold such a table; save each as a file of its own")
    for name in expected:
        if table.columns.count(name) > 1:
            raise UnreadableError(f"line {table.header_line} has two columns `{name}`; keep one")
    return table


def _header(
    sheet: Callable[[Progress], _Rows], expected: Collection[str]
) -> tuple[tuple[int, int], Table] | None:
    best: tuple[tuple[int, int], Table] | None = None
    with closing(sheet(lambda _: None)) as rows:
        try:
            for line, cells in islice(rows, _HEADER_WITHIN):
                names = [column_name(cell) for cell in cells]
                while names and not cells[len(names) - 1].strip():
                    names.pop()
                words = {name for name in names if name[:1].isalpha()}
                score = (sum(name in expected for name in words), len(words))
                if words and (best is None or score > best[0]):
                    best = score, Table(tuple(names), line, sheet)
        except _QuotingError:
            pass  # as is usual under the wrong separator; under the right one it comes up again
    return best


class _QuotingError(UnreadableError):
    pass


def _separations(path: Path, start: bytes) -> list[Callable[[Progress], _Rows]]:
    if len(start) == _SAMPLE_BYTES:  # end the sample between two characters
        end = max(start.rfind(b"\n"), start.rfind(b"\r"))
        start = start[: end + end % 2]
    fitting = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fitting:
        raise UnreadableError("this is neither text nor xlsx; save it as CSV UTF-8")
    # Not its best guess, which goes by language and takes a table's few accents for mess.
    encoding = min((match.encoding for match in fitting), key=_ENCODINGS.index)
    return [partial(_text_rows, path, encoding, separator) for separator in ",;\t|"]


def _text_rows(path: Path, encoding: str, separator: str, progress: Progress) -> _Rows:
    with _explained(), path.open("rb") as file:
        size = path.stat().st_size
        text = io.TextIOWrapper(file, encoding.replace("utf_8", "utf_8_sig"), "replace", "")
        # Strict, or one stray quote would swallow the following rows without a word.
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
                if line % _PROGRESS_EVERY == 0:
                    progress(file.tell() / size)
        except csv.Error:
            raise _QuotingError(f"line {line} has a stray quote or a huge cell; mend it") from None


def _worksheets(path: Path) -> list[Callable[[Progress], _Rows]]:
    with _workbook(path) as workbook:
        return [partial(_sheet_rows, path, sheet.title) for sheet in workbook.worksheets]


def _sheet_rows(path: Path, title: str, progress: Progress) -> _Rows:
    with _workbook(path) as workbook:
        sheet = workbook[title]
        stated_rows = sheet.max_row or 0
        sheet.reset_dimensions()  # some writers understate them, which would hide rows
        for line, cells in enumerate(sheet.iter_rows(), start=1):
            yield line, [_as_shown(cell) for cell in cells]
            if line % _PROGRESS_EVERY == 0 and line < stated_rows:
                progress(line / stated_rows)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl  # slow to import, and most tables are CSV

    with _explained(), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles that it does not keep
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield workbook
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise UnreadableError("this is no intact xlsx workbook; save it again") from error


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        style = cell.number_format or ""
        if style.endswith("%"):
            return f"{value * 100:g}%"
        if value == int(value):  # an id shown as 007 is stored as 7 with the format 000
            return str(int(value)).zfill(0 if style.strip("0") else len(style))
    return "" if value is None else str(value)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableError(f"cannot read the file: {error.strerror}") from None
