"""Mending studies. The running service carries the change out within a second or two."""

import datetime as dt
from typing import Annotated

import typer

from admin import filters
from admin.console import ConfigOption, open_site
from clinical.errors import PermanentError
from clinical.patient import Eye, Patient

app = typer.Typer()

ImageOption = Annotated[str | None, typer.Option(metavar="UID", help="One image of the study.")]


@app.command()
def release(uid: filters.Uid, image: ImageOption = None, config: ConfigOption = None) -> None:
    """Report a held study as it stands, try a parked one again, or undo a dismissal."""
    from worker import corrections

    corrections.release(open_site(config), uid, image)
    print("Released; the service will assess it.")


@app.command()
def dismiss(uid: filters.Uid, image: ImageOption = None, config: ConfigOption = None) -> None:
    """Leave a study, or one image of it, unreported."""
    from worker import corrections

    corrections.dismiss(open_site(config), uid, image)
    print("Dismissed.")


@app.command()
def retract(
    uid: filters.Uid,
    reason: Annotated[
        str, typer.Option(help="Goes into the chart, so name no other patient.")
    ] = "the photographs were filed wrongly",
    config: ConfigOption = None,
) -> None:
    """Withdraw a study's result everywhere that it went."""
    from worker import corrections

    corrections.retract(open_site(config), uid, reason)
    print("Retracted; the service will send the withdrawals.")


@app.command()
def reassign(
    uid: filters.Uid,
    patient_id: Annotated[str | None, typer.Option("--patient-id", "--patient")] = None,
    issuer: Annotated[str, typer.Option(help="The study's own unless given.")] = "",
    name: Annotated[str, typer.Option(help="As Family^Given; needed for a new id.")] = "",
    birth_date: Annotated[dt.date | None, filters.date_option("The patient's.")] = None,
    accession: Annotated[str | None, typer.Option(help="Of the right patient's order.")] = None,
    eye: Annotated[Eye | None, typer.Option(case_sensitive=False, help="Of --image.")] = None,
    image: ImageOption = None,
    swap_eyes: Annotated[bool, typer.Option("--swap-eyes", help="Right is left.")] = False,
    config: ConfigOption = None,
) -> None:
    """File a study under another patient or eye; the first result is withdrawn."""
    from worker import corrections

    if patient_id is None and (issuer or name or birth_date or not (eye or swap_eyes)):
        raise PermanentError("give --patient-id, --eye or --swap-eyes")
    if (image and not eye) or (eye and swap_eyes):
        raise PermanentError("--image goes with --eye, and --swap-eyes with neither")
    patient = None
    if patient_id is not None:
        patient = Patient(id=patient_id.strip(), issuer=issuer, name=name, birth_date=birth_date)
    corrections.reassign(
        open_site(config),
        uid,
        patient=patient,
        accession=accession,
        eye=eye,
        image=image,
        swap_eyes=swap_eyes,
    )
    print("Reassigned; the service withdraws what no longer holds. Correct the PACS's copy too.")
