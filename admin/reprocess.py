"""Bulk work: running stored studies again, and fetching past ones."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from admin import filters
from admin.console import (
    ATTENTION,
    ConfigOption,
    JsonOption,
    open_site,
    print_json,
    printable,
    progress,
)
from clinical.errors import PermanentError

if TYPE_CHECKING:
    from db.studies import Filter
    from worker.reprocess import Reprocessing

SendOption = Annotated[bool, typer.Option("--send", help="Deliver the results too.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show what would happen.")]


def reprocess(
    study: filters.Studies = None,
    patient: filters.PatientOption = None,
    accession: filters.Accession = None,
    since: filters.Since = None,
    until: filters.Until = None,
    state: filters.StateOption = None,
    finding: filters.FindingOption = None,
    model_version: filters.ModelVersion = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Not the active bundle.")
    ] = None,
    dry_run: DryRunOption = False,
    send: SendOption = False,
    full: Annotated[bool, typer.Option("--full", help="Never reuse a stored analysis.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Only finish what is queued.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Assess stored studies again with today's bundle, settings and measurements."""
    from db.studies import Filter, count
    from models.bundle import Bundle
    from worker import library
    from worker.reprocess import Reprocessing

    os.nice(19)  # live work comes first
    site = open_site(config)
    wanted = Filter(
        study or (),
        patient,
        accession,
        since,
        until,
        state,
        finding,
        model_version,
        closed_too=False,
    )
    bundle = Bundle.open(model) if model else library.current(site)
    with site.db.read() as tx:
        total = 0 if resume and not dry_run else count(tx, wanted)
    if study and not resume and not total:
        raise PermanentError("no study matches; `opticdisc studies list` shows those known")
    if dry_run:
        skipped = _preview(Reprocessing(site, bundle, full), wanted, total, as_json)
    else:
        if model:
            library.prove(site, bundle)
        job = Reprocessing(site, library.install(site, bundle), full)
        skipped = _run(job, None if resume else wanted, total, send, as_json)
    raise typer.Exit(ATTENTION if skipped else 0)


def _skipped(uid: str, reason: str, as_json: bool) -> None:
    if as_json:
        print_json({"study_uid": uid, "skipped": reason})
    else:
        print(printable(f"{uid}  skipped: {reason}"))


def _preview(job: "Reprocessing", wanted: "Filter", total: int, as_json: bool) -> int:
    from worker.case import summary
    from worker.reprocess import pages
    from worker.timeline import eye_figures

    changed = skipped = 0
    with progress() as bar:
        rows = (row for page in pages(job.site, wanted) for row in page)
        for row in bar.track(rows, total, description="Trying"):
            try:
                before, after = job.preview(row)
            except PermanentError as error:
                skipped += 1
                _skipped(row.uid, str(error), as_json)
                continue
            differs = summary(before) != summary(after)
            changed += differs
            if as_json:
                eyes = {
                    "before": list(map(eye_figures, before)),
                    "after": list(map(eye_figures, after)),
                }
                print_json({"study_uid": row.uid, "changed": differs} | eyes)
            else:
                mark = "  CHANGED" if differs else ""
                print(printable(f"{row.uid}  {summary(before) or '-'} -> {summary(after)}{mark}"))
    typer.echo(f"Findings would change in {changed} of {total} studies.", err=as_json)
    return skipped


def _run(
    job: "Reprocessing", wanted: "Filter | None", total: int, send: bool, as_json: bool
) -> int:
    from worker.reprocess import pages, work_off

    skipped = 0
    with progress() as bar:
        task = bar.add_task("Queueing", total=total)
        for page in pages(job.site, wanted) if wanted else ():
            for uid, reason in job.queue(page, send=send).items():
                skipped += 1
                _skipped(uid, reason, as_json)
            bar.advance(task, len(page))
        bar.reset(task, description="Assessing")
        work_off(
            job.site,
            lambda left: bar.update(task, total=max(total, left), completed=max(total - left, 0)),
        )
    if as_json:
        print_json({"reprocessed": total - skipped, "skipped": skipped, "sent": send})
    elif wanted is None:
        print("Nothing is left in the queue.")
    else:
        print(f"Studies reprocessed with {job.bundle.version}: {total - skipped}.")
        print("The service sends what is new." if send else "Nothing is sent without --send.")
    return skipped


def fetch(
    patient: Annotated[str | None, typer.Option(help="A patient id.")] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    source: Annotated[str | None, typer.Option("--from", help="A DICOM destination.")] = None,
    per_minute: Annotated[float, typer.Option(min=0.01, help="Studies at most.")] = 120,
    send: SendOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Pull past studies from the archive for the service to analyse. A rerun resumes."""
    from db.fetches import Purpose
    from worker.fetch import archive_named, fetcher

    if not (patient or since or until):
        raise PermanentError("give --patient, --since or --until")
    site = open_site(config)
    tally = {"found": 0, "fetched": 0, "already_fetched": 0, "failed": 0}
    with fetcher(site, archive_named(site, source)) as archive, progress() as bar:
        uids = archive.find(patient, since, until)
        tally["found"], next_at = len(uids), 0.0
        for uid in bar.track([] if dry_run else uids, description="Fetching"):
            time.sleep(max(0, next_at - time.monotonic()))
            started = time.monotonic()
            try:
                count = archive.fetch(uid, Purpose.REPORT if send else Purpose.KEEP)
            except PermanentError as error:
                count, tally["failed"] = 0, tally["failed"] + 1
                _skipped(uid, str(error), as_json)
            else:
                tally["already_fetched" if count is None else "fetched"] += 1
            if count is not None:
                next_at = started + 60 / per_minute
    if dry_run:
        tally = {"found": tally["found"]}
    if as_json:
        print_json(tally)
    else:
        print("Studies: " + ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in tally.items()))
    raise typer.Exit(ATTENTION if tally.get("failed") else 0)
