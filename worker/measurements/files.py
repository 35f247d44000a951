"""Importing one file, by command or from the watched folder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from clinical.measurements import Exam
from clinical.records import CONTRADICTION, Record
from config.cells import DateOrder
from config.measurements import Measurements
from config.tables import OVERFLOW, Progress, Row
from db import audit
from db.measurements.bulk import staging
from worker.measurements import formats, humphrey
from worker.measurements.rows import RowReader
from worker.site import Site

_READING_SHARE = 0.7  # of the time that an import takes


@dataclass(frozen=True)
class Remark:
    line: int
    reason: str
    bad: bool  # a mistake to mend; otherwise a correct account of an exam that cannot be used


@dataclass(kw_only=True)
class Outcome:
    """Counts are of rows."""

    source: str
    notes: tuple[str, ...] = ()
    import_id: int | None = None  # None if nothing was stored
    rows: int = 0
    new: int = 0
    known: int = 0
    outdated: int = 0  # known, and corrected since
    empty: int = 0
    refused: int = 0
    bad: int = 0

    def account(self) -> list[str]:
        lines = list(self.notes)
        if self.outdated:
            lines.append(
                f"rows that have been corrected since: {self.outdated}. The corrections stay; "
                "`opticdisc measurements withdraw` takes one back"
            )
        counts = {
            "new": self.new,
            "stored before": self.known,
            "without values": self.empty,
            "with a refused exam": self.refused,
            "bad": self.bad,
        }
        tally = "".join(f", {count} {what}" for what, count in counts.items() if count)
        fate = f"stored as import {self.import_id}" if self.import_id else "nothing was stored"
        return [*lines, f"{self.source}, {self.rows} row{'s' * (self.rows != 1)}{tally}; {fate}"]


@dataclass(frozen=True, kw_only=True)
class Observer:
    """Told as the import goes, since a file may have more remarks than fit in memory."""

    remark: Callable[[Remark], None] = lambda _: None
    exam: Callable[[int, Exam], None] | None = None
    progress: Progress = lambda _: None


@dataclass(frozen=True)
class _Contents:
    source: str
    rows: Iterable[Row]
    width: int
    reader: RowReader
    notes: tuple[str, ...] = ()


def import_file(
    site: Site,
    path: Path,
    observer: Observer = Observer(),
    *,
    dry_run: bool = False,
    issuer: str | None = None,
    date_order: DateOrder | None = None,
    actor: str = "service",
) -> Outcome:
    """Raises UnreadableError, with nothing stored, if the file as a whole cannot be read."""
    settings = site.settings.measurements
    contents = _open(
        path, settings, issuer, date_order, lambda done: observer.progress(done * _READING_SHARE)
    )
    outcome = Outcome(source=contents.source, notes=contents.notes)

    def contradicting(lines: list[int]) -> None:
        outcome.bad += len(lines)
        for line in lines:
            other = lines[1] if line == lines[0] else lines[0]
            observer.remark(Remark(line, f"with line {other}, {CONTRADICTION}", bad=True))

    def moved(rows: int) -> None:
        observer.progress(_READING_SHARE + (1 - _READING_SHARE) * rows / outcome.new)

    with staging(site.db, contents.source) as staged:
        staged.fill(_records(contents, outcome, observer))
        staged.drop_contradictions(contradicting)
        outcome.known, outcome.outdated = staged.drop_known()
        outcome.new = staged.count()
        observer.progress(_READING_SHARE)
        if dry_run or not outcome.new:
            return outcome
        outcome.import_id = staged.store(site.clock(), moved)
    with site.db.write() as tx:
        detail = f"import {outcome.import_id}: {outcome.new} new rows, {outcome.bad} bad"
        audit.record(tx, "measurements_imported", detail, actor=actor)
    site.wake()
    return outcome


def is_xml(path: Path) -> bool:
    return path.suffix.casefold() == ".xml"


def _open(
    path: Path,
    settings: Measurements,
    issuer: str | None,
    date_order: DateOrder | None,
    progress: Progress,
) -> _Contents:
    if is_xml(path):
        tests = humphrey.read(path)
        positions = {column: position for position, column in enumerate(tests[0])}
        reader = RowReader(positions, settings.reliability, issuer=issuer or settings.issuer)
        rows = [(number, list(test.values())) for number, test in enumerate(tests, start=1)]
        return _Contents(humphrey.SOURCE, rows, len(positions), reader)
    layout = formats.recognise(path, settings, date_order)
    reader = RowReader(
        layout.positions,
        settings.reliability,
        issuer=issuer or layout.format.issuer or settings.issuer,
        device=layout.format.device,
        scale=layout.format.scale,
        moment=layout.moment,
    )
    width = len(layout.table.columns)
    return _Contents(layout.format.name, layout.rows(progress), width, reader, layout.notes)


def _records(
    contents: _Contents, outcome: Outcome, observer: Observer
) -> Iterator[tuple[int, Record]]:
    for line, row in contents.rows:
        outcome.rows += 1
        try:
            if len(row) > contents.width:
                raise ValueError(OVERFLOW)
            record, faults = contents.reader.read(row)
        except ValueError as error:
            outcome.bad += 1
            observer.remark(Remark(line, str(error), bad=True))
            continue
        if record.refusals:
            outcome.bad += bool(faults)
            outcome.refused += not faults
            for kind, reason in sorted({**record.refusals, **faults}.items()):
                observer.remark(Remark(line, f"{kind.label} refused: {reason}", kind in faults))
        elif not record.values:
            outcome.empty += 1
            continue
        if observer.exam:
            for exam in record.exams(contents.source):
                observer.exam(line, exam)
        yield line, record
