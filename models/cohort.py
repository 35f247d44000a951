"""Cohort files: one row per photograph or per eye."""

import csv
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from clinical.assessment import Finding
from clinical.errors import PermanentError, UnreadableError
from clinical.measurements import Measurement
from clinical.patient import Eye
from config.tables import read_table

SUFFIXES = (".csv", ".tsv", ".xlsx")
_MEASUREMENTS = tuple(measurement.value for measurement in Measurement)
_COLUMNS = ("image", "mask", "patient", "source", "eye", "view", "label", "cup_drawn", "age")
_ABSENT = frozenset({"", "na", "n/a", "nan", "null", "none", "-"})
_EYES = dict.fromkeys(("r", "od", "right"), Eye.RIGHT) | dict.fromkeys(
    ("l", "os", "left"), Eye.LEFT
)
_YES_NO = {"yes": True, "no": False, "true": True, "false": False}
_T = TypeVar("_T")


class CohortError(PermanentError):
    """The cohort cannot serve for what was asked."""


class Label(StrEnum):
    GLAUCOMA = "glaucoma"
    SUSPECT = "suspect"
    PHYSIOLOGIC = "physiologic"
    NO_GLAUCOMA = "no_glaucoma"  # suspect or physiologic

    @classmethod
    def of(cls, finding: Finding) -> "Label":
        return cls.GLAUCOMA if finding is Finding.GLAUCOMATOUS else cls(finding.value)


class View(StrEnum):
    FIELD = "field"
    DISC = "disc"  # already cropped to about two disc diameters
    THUMBNAIL = "thumbnail"


@dataclass(frozen=True, kw_only=True)
class Row:
    line: int = 0
    file: str | None = None  # as the cohort gives it
    image: Path | None = None
    mask: Path | None = None
    patient: str = ""  # where the cohort names none, each row is its own patient
    source: str = ""
    eye: Eye | None = None
    view: View = View.FIELD
    label: Label | None = None
    cup_drawn: bool = True
    age: float | None = None  # to check for confounding; never a feature
    values: Mapping[Measurement, float] = field(default_factory=dict)
    problem: str | None = None  # why the row cannot be used

    @property
    def glaucoma(self) -> bool | None:
        return None if self.label is None else self.label is Label.GLAUCOMA

    @property
    def close_up(self) -> bool:
        return self.view is View.DISC

    @property
    def fingerprint(self) -> str:
        """Lets a bundle recognise its patients without listing their ids."""
        return hashlib.sha256(f"{self.source}/{self.patient}".encode()).hexdigest()[:12]


def read_cohort(path: Path) -> list[Row]:
    """Every row in order; one that makes no sense carries its `problem`."""
    try:
        table = read_table(path, (*_COLUMNS, *_MEASUREMENTS))
        if not {"image", *_MEASUREMENTS}.intersection(table.columns):
            raise UnreadableError(
                "no column is named `image` or after a measurement such as `rnfl_global`; "
                "check the header"
            )
        rows = [_row(path, line, cells) for line, cells in table.records()]
    except UnreadableError as error:
        raise CohortError(f"{path}: {error}") from None
    if not rows:
        raise CohortError(f"{path} has no rows below its header")
    return rows


def write_cohort(path: Path, rows: Iterable[Row]) -> None:
    def relative(file: Path | None) -> str | None:
        return os.path.relpath(file.resolve(), path.parent.resolve()) if file else None

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow((*_COLUMNS, *_MEASUREMENTS))
        for row in rows:
            files = (relative(row.image), relative(row.mask))
            drawn = row.mask and ("yes" if row.cup_drawn else "no")
            facts = (row.patient, row.source, row.eye, row.view, row.label, drawn, row.age)
            writer.writerow((*files, *facts, *map(row.values.get, Measurement)))


def _row(path: Path, line: int, cells: Mapping[str, str]) -> Row:
    problems = []
    given = {name: cell for name, cell in cells.items() if cell.casefold() not in _ABSENT}

    def choice(column: str, options: Mapping[str, _T]) -> _T | None:
        word = given.get(column, "").casefold().replace(" ", "_")
        if word and word not in options:
            problems.append(f"{column} `{given[column]}` is none of {', '.join(options)}")
        return options.get(word)

    def number(column: str) -> float | None:
        if column not in given:
            return None
        try:
            return float(given[column].replace(",", ".").replace("−", "-"))
        except ValueError:
            problems.append(f"{column} `{given[column]}` is not a number")
            return None

    def file(column: str) -> Path | None:
        return path.parent / given[column].replace("\\", "/") if column in given else None

    values = {m: value for m in Measurement if (value := number(m.value)) is not None}
    problems += [reason for m, value in values.items() if (reason := m.impossible(value))]
    image = file("image")
    if "mask" in given and image is None:
        problems.append("a mask needs its image")
    return Row(
        line=line,
        file=given.get("image"),
        image=image,
        mask=file("mask"),
        patient=cells.get("patient") or given.get("image") or f"{path.stem}:{line}",
        source=cells.get("source", ""),
        eye=choice("eye", _EYES),
        view=choice("view", {view.value: view for view in View}) or View.FIELD,
        label=choice("label", {label.value: label for label in Label}),
        cup_drawn=choice("cup_drawn", _YES_NO) is not False,
        age=number("age"),
        values=values,
        problem=f"line {line}: {'; '.join(problems)}" if problems else None,
    )
