"""What else is on file: the audit trail, objects that were set aside, and whole patients."""

import datetime as dt
from typing import Annotated

import typer

from admin import filters
from admin.console import (
    ConfigOption,
    JsonOption,
    LimitOption,
    local_time,
    open_site,
    print_records,
)
from clinical.patient import PatientId
from clinical.study import OWN_RESULT

objects = typer.Typer(no_args_is_help=True, help="See and release objects that were set aside.")
patients = typer.Typer(no_args_is_help=True, help="Erase a person.")


def audit(
    study: Annotated[str | None, typer.Option(metavar="UID")] = None,
    action: Annotated[str | None, typer.Option(help="Such as received or delivered.")] = None,
    since: Annotated[dt.date | None, filters.date_option("From this day on.")] = None,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the audit trail, newest first."""
    from db.audit import entries
    from db.studies import require

    start = dt.datetime.combine(since, dt.time.min).timestamp() if since else None
    with open_site(config).db.read() as tx:
        study_id = require(tx, study).id if study else None
        found = entries(tx, study_id=study_id, action=action, since=start, limit=limit or None)
        rows = ((local_time(e.at), e.action, e.actor, e.study_uid, e.detail) for e in found)
        print_records(
            ("at", "action", "actor", "study_uid", "detail"), rows, as_json, "No entries."
        )


@objects.command("list")
def list_objects(
    clashes: Annotated[
        bool, typer.Option("--clashes", help="Instead, other content under a known UID.")
    ] = False,
    own: Annotated[bool, typer.Option("--own", help="Our own results too.")] = False,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the objects that caused no report, newest first."""
    from db.objects import clashing, set_aside
    from db.studies import get

    with open_site(config).db.read() as tx:
        if clashes:
            flagged = [
                (local_time(r.received_at), r.sender, r.uid, get(tx, r.study_id).uid)
                for r in clashing(tx, limit or None)
                if r.study_id
            ]
            return print_records(
                ("received_at", "sender", "uid", "study_uid"), flagged, as_json, "None."
            )
        found = set_aside(tx, limit or None, except_for=None if own else OWN_RESULT)
    rows = ((local_time(r.received_at), r.sender, r.patient_id, r.uid, r.reason) for r in found)
    print_records(("received_at", "sender", "patient_id", "uid", "reason"), rows, as_json, "None.")


@objects.command()
def release(
    uid: Annotated[str, typer.Argument(metavar="IMAGE_UID")], config: ConfigOption = None
) -> None:
    """Analyse and report a picture that was set aside by mistake."""
    from worker.corrections import release_object

    print(f"Released into study {release_object(open_site(config), uid)}.")


@patients.command()
def erase(
    patient_id: str,
    issuer: Annotated[str, typer.Option(help="Needed where several use this id.")] = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
) -> None:
    """Remove everything about a person from this site. PACS, EHR and backups keep theirs."""
    from worker import erasure

    site = open_site(config)
    if not yes:
        typer.confirm("This cannot be undone. Erase the patient, under merged ids too?", abort=True)
    gone = erasure.erase(site, PatientId(patient_id, issuer))
    print(f"Erased. Studies: {gone.studies}, files: {gone.files}, records: {gone.measurements}.")
