"""Importing specialists' diagnoses from a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from clinical.errors import UnreadableError
from config.cells import DateOrder, date_order, parse_date, parse_eye
from config.tables import OVERFLOW, read_table
from db import audit, labels
from db.labels import Label
from models import cohort
from worker.site import Site, admin_name

_REQUIRED = ("patient_id", "eye", "date", "label")
_DATES = ("date", "birth_date")
_BATCH = 2000


@dataclass(frozen=True)
class Imported:
    labels: int
    problems: list[str]


def import_labels(site: Site, path: Path, order: DateOrder | None, issuer: str) -> Imported:
    """A bad row is reported with its line, and does not cost the good ones."""
    table = read_table(path, (*_REQUIRED, "issuer", "birth_date"))
    if missing := [name for name in _REQUIRED if name not in table.columns]:
        raise UnreadableError(
            f"the header lacks {', '.join(missing)}; it needs {', '.join(_REQUIRED)}"
        )
    rows = [
        (line, cells, dict(zip(table.columns, cells, strict=False))) for line, cells in table.rows()
    ]
    try:
        order = order or date_order(row.get(name, "") for *_, row in rows for name in _DATES)
    except ValueError as error:
        raise UnreadableError(f"{error}; write them all like 2024-01-31") from None
    found: dict[tuple[object, ...], Label] = {}
    contradicted, problems = set(), []
    for line, cells, row in rows:
        try:
            if len(cells) > len(table.columns):
                raise ValueError(OVERFLOW)
            label = _label(row, order, issuer)
        except ValueError as error:
            problems.append(f"line {line}: {error}")
            continue
        key = (label.patient, label.eye, label.date)
        if found.setdefault(key, label) != label:
            contradicted.add(key)
            problems.append(f"line {line}: an earlier line differs on this eye and day; keep one")
    good = [label for key, label in found.items() if key not in contradicted]
    for start in range(0, len(good), _BATCH):
        with site.db.write() as tx:
            labels.put(tx, good[start : start + _BATCH])
    with site.db.write() as tx:
        audit.record(tx, "labels_imported", f"{len(good)} labels", actor=admin_name())
    return Imported(len(good), problems)


def _label(row: Mapping[str, str], order: DateOrder | None, issuer: str) -> Label:
    patient_id, eye = row["patient_id"].strip(), parse_eye(row["eye"])
    day = parse_date(row["date"], order)
    if not (patient_id and patient_id.isprintable() and eye and day):
        raise ValueError("patient_id, eye and date must all be given")
    word = "_".join(row["label"].casefold().split()).replace("glaucomatous", "glaucoma")
    if word not in tuple(cohort.Label):
        raise ValueError(f"the label must be one of {', '.join(cohort.Label)}")
    birth_date = parse_date(row.get("birth_date", ""), order)
    return Label(
        patient_id, row.get("issuer", "").strip() or issuer, eye.value, day, word, birth_date
    )
