"""The options that select studies."""

import datetime as dt
from typing import Annotated

import typer

from clinical.assessment import Finding
from clinical.study import StudyState


def _day(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write the date as YYYY-MM-DD") from None


def date_option(meaning: str) -> object:
    return typer.Option(parser=_day, metavar="YYYY-MM-DD", help=meaning)


Uid = Annotated[str, typer.Argument(metavar="STUDY_UID")]
Studies = Annotated[list[str] | None, typer.Option("--study", help="A study UID; may repeat.")]
PatientOption = Annotated[
    str | None, typer.Option("--patient", help="A patient id, with those merged with it.")
]
Accession = Annotated[str | None, typer.Option(help="An accession number.")]
Since = Annotated[dt.date | None, date_option("Photographed on or after this day.")]
Until = Annotated[dt.date | None, date_option("Photographed on or before this day.")]
StateOption = Annotated[StudyState | None, typer.Option("--state")]
FindingOption = Annotated[Finding | None, typer.Option("--finding", help="In either eye.")]
ModelVersion = Annotated[str | None, typer.Option(help="Assessed with this bundle.")]
