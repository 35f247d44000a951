"""`opticdisc measurements`: import files, list and withdraw imports, and show a patient's exams."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from admin import console
from admin.console import ConfigOption, JsonOption, LimitOption
from clinical.errors import UnreadableError
from clinical.measurements import Exam

if TYPE_CHECKING:
    from worker.measurements.files import Outcome, Remark

app = typer.Typer(help="OCT, HRT, perimetry and refraction values.", no_args_is_help=True)


class Order(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be read, and store nothing.")
    ] = False,
    date_order: Annotated[
        Order | None, typer.Option(help="How to read dates such as 01/02/2024.")
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(help="The issuer of patient ids, for rows that name none.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=0, help="Exams and refusals to print for each file; 0 for all.")
    ] = 100,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Import CSV, xlsx, HEYEX exports or Humphrey XML. Exits with 1 if a row or file is bad."""
    from worker.measurements.files import Observer, import_file
    from worker.site import admin_name

    site = console.open_site(config)
    attention = False
    for path in files:
        printer = _Printer(path, as_json, limit)
        try:
            with console.progress() as bar:
                task = bar.add_task("Importing", total=1)
                observer = Observer(
                    remark=printer.remark,
                    exam=printer.exam if dry_run else None,
                    progress=lambda done: bar.update(task, completed=done),  # noqa: B023
                )
                outcome = import_file(
                    site,
                    path,
                    observer,
                    dry_run=dry_run,
                    issuer=issuer,
                    date_order=date_order.value if date_order else None,
                    actor=admin_name(),
                )
        except UnreadableError as error:
            printer.unreadable(str(error))
            attention = True
        else:
            printer.outcome(outcome, dry_run)
            attention |= outcome.bad > 0
    raise typer.Exit(console.ATTENTION if attention else 0)


@app.command()
def imports(
    every_route: Annotated[
        bool, typer.Option("--all", help="Also what came by DICOM, HL7 and the hospital database.")
    ] = False,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List imports, newest first."""
    from db.measurements import batches

    with console.open_site(config).db.read() as tx:
        found = batches.newest(tx, None if every_route else batches.Route.FILE, limit or None)
    header = ("import", "received", "source", "rows", "state")
    rows = []
    for batch in found:
        state = "withdrawn" if batch.withdrawn_at else "stored" if batch.complete else "incomplete"
        rows.append(
            (batch.id, console.local_time(batch.received_at), batch.source, batch.rows, state)
        )
    if not as_json:
        console.print_table(header, rows, "Nothing has been imported.")
        return
    for row in rows:
        console.print_json(dict(zip(header, row, strict=True)))


@app.command()
def withdraw(
    number: Annotated[int, typer.Argument(metavar="IMPORT", min=1, max=2**31 - 1)],
    config: ConfigOption = None,
) -> None:
    """Take back an import. What it had replaced holds again, and reports are corrected."""
    from db import audit
    from db.measurements import batches
    from worker.site import admin_name

    site = console.open_site(config)
    with site.db.write() as tx:
        if withdrawn := batches.withdraw(tx, number, site.clock()):
            audit.record(tx, "measurements_withdrawn", f"import {number}", actor=admin_name())
    print(f"Import {number} {'is withdrawn' if withdrawn else 'was withdrawn already'}.")


@app.command()
def show(patient_id: str, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show every exam under a patient id and those merged with it, replaced ones too."""
    from db.measurements import store

    site = console.open_site(config)
    with site.db.read() as tx:
        history = store.history(tx, patient_id, site.settings.issuer_aliases)
    versions = sorted(history.versions, key=lambda v: (v.exam.date, v.exam.kind, v.exam.eye))
    if as_json:
        for v in versions:
            arrival = {"import": v.batch_id, "received": console.local_time(v.received_at)}
            console.print_json(asdict(v.exam) | {"state": v.state} | arrival)
        return
    console.print_table(
        ("patient", "eye", "date", "exam", "source", "import", "state", "values"),
        (
            (*_occasion(v.exam), v.exam.source, v.batch_id, v.state, _result(v.exam))
            for v in versions
        ),
        "No exams are stored under this id.",
    )
    for merge in history.merges:
        print(console.printable(f"{merge.retired.id} was merged into {merge.surviving.id}."))


def _occasion(exam: Exam) -> tuple[str, ...]:
    patient = exam.patient.id + (f" ({exam.patient.issuer})" if exam.patient.issuer else "")
    return patient, exam.eye, f"{exam.date} {exam.time or ''}".strip(), exam.kind.label


def _result(exam: Exam) -> str:
    values = " ".join(f"{measurement}={value:g}" for measurement, value in exam.values.items())
    return f"{values} refused: {exam.refusal}".strip() if exam.refusal else values


class _Printer:
    """What is said about one file. Every bad row is printed, whatever the limit."""

    def __init__(self, path: Path, as_json: bool, limit: int) -> None:
        self._path = path
        self._as_json = as_json
        self._limit = limit
        self._counts: Counter[str] = Counter()

    def exam(self, line: int, exam: Exam) -> None:
        def text() -> str:
            return f"line {line}: {', '.join(_occasion(exam))}: {_result(exam)}"

        self._item("exam", lambda: {"line": line} | asdict(exam), text)

    def remark(self, remark: "Remark") -> None:
        self._item(
            "error" if remark.bad else "refusal",
            lambda: {"line": remark.line, "reason": remark.reason},
            lambda: f"line {remark.line}: {remark.reason}",
        )

    def unreadable(self, reason: str) -> None:
        fields = {"line": None, "reason": reason}
        self._item("error", lambda: fields, lambda: f"nothing was imported: {reason}")

    def outcome(self, outcome: "Outcome", dry_run: bool) -> None:
        lines = []
        for item in ("exam", "refusal"):
            if self._limit and (hidden := self._counts[item] - self._limit) > 0:
                lines.append(f"{item}s not shown: {hidden}; --limit 0 shows all")
        lines += outcome.account()
        lines[-1] += " (dry run)" * dry_run
        if self._as_json:
            console.print_json({"item": "summary", "file": self._path} | asdict(outcome))
        else:
            print(*(console.printable(f"{self._path}: {line}") for line in lines), sep="\n")

    def _item(
        self, item: str, fields: Callable[[], Mapping[str, object]], text: Callable[[], str]
    ) -> None:
        self._counts[item] += 1
        if self._as_json:
            console.print_json({"item": item, "file": self._path, **fields()})
        elif item == "error":
            print(console.printable(f"{self._path}: {text()}"), file=sys.stderr)
        elif not self._limit or self._counts[item] <= self._limit:
            print(console.printable(f"{self._path}: {text()}"))
