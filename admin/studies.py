"""Looking at studies."""

from typing import TYPE_CHECKING, Any

import typer

from admin import deliveries, filters
from admin.console import (
    ConfigOption,
    JsonOption,
    LimitOption,
    local_time,
    open_site,
    print_json,
    print_table,
    printable,
)

if TYPE_CHECKING:
    from db.studies import StudyRow

app = typer.Typer(no_args_is_help=True, help="See studies, and mend those that need a person.")


def _fields(study: "StudyRow") -> dict[str, Any]:
    return {
        "study_uid": study.uid,
        "number": study.id,  # as the logs call it
        "patient_id": study.patient_id,
        "issuer": study.issuer,
        "accession": study.accession,
        "date": study.date,
        "state": study.state,
        "reason": study.reason,
        "findings": [
            {"eye": None if eye == "?" else eye, "finding": None if finding == "none" else finding}
            for eye, finding in (pair.split("=") for pair in study.findings.split())
        ],
        "model_version": study.model_version,
        "received_at": local_time(study.received_at),
    }


@app.command("list")
def list_studies(
    patient: filters.PatientOption = None,
    accession: filters.Accession = None,
    since: filters.Since = None,
    until: filters.Until = None,
    state: filters.StateOption = None,
    finding: filters.FindingOption = None,
    model_version: filters.ModelVersion = None,
    limit: LimitOption = 1000,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List studies, newest first."""
    from db.studies import Filter, matching

    wanted = Filter((), patient, accession, since, until, state, finding, model_version)
    with open_site(config).db.read() as tx:
        rows = matching(tx, wanted, limit + 1 if limit else None)
    if limit and len(rows) > limit:
        rows.pop()
        typer.echo(f"There are more than these {limit}; --limit 0 lists all.", err=True)
    if as_json:
        for row in rows:
            print_json(_fields(row))
        return
    print_table(
        ("No.", "Date", "Patient", "State", "Findings", "Study UID", "Reason"),
        ((r.id, r.date, r.patient_id, r.state, r.findings, r.uid, r.reason) for r in rows),
        "No study matches.",
    )


@app.command()
def show(uid: filters.Uid, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show a study's result, photographs, candidate exams, deliveries and timeline.

    The number by which the logs call a study will do for its UID.
    """
    from worker.timeline import story

    told = story(open_site(config), uid)
    study = told.pop("study")
    if as_json:
        told["deliveries"] = [deliveries.fields(row) for row in told["deliveries"]]
        told["timeline"] = [
            vars(entry) | {"at": local_time(entry.at)} for entry in told["timeline"]
        ]
        return print_json(_fields(study) | told)
    issuer = f" ({study.issuer})" if study.issuer else ""
    print(printable(f"Study {study.uid} of {study.date}, patient {study.patient_id}{issuer}"))
    print(printable(f"State: {study.state}" + (f": {study.reason}" if study.reason else "")))
    print("", *told["text"], sep="\n")
    keys = ("eye", "patient_id", "sender", "state", "uid", "reason")
    _section("Photographs")
    print_table(
        ("Eye", "Patient", "From", "State", "Image UID", "Note"),
        ([photograph[key] for key in keys] for photograph in told["photographs"]),
    )
    _section("Candidate exams")
    rows = (list(candidate.values()) for candidate in told["candidates"])
    print_table(("Eye", "Exam", "Date", "Source", "Verdict"), rows, "None.")
    _section("Deliveries")
    deliveries.print_rows(told["deliveries"], "None.")
    _section("Timeline")
    events = ((local_time(e.at), e.action, e.actor, e.detail) for e in told["timeline"])
    print_table(("Time", "Event", "Who", "Detail"), events)


def _section(title: str) -> None:
    typer.secho(f"\n{title}", underline=True)
