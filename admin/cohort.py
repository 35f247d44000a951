"""From the site's archive to a cohort for training."""

from pathlib import Path
from typing import Annotated, Literal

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
from clinical.errors import UnreadableError
from clinical.study import StudyState

labels = typer.Typer(no_args_is_help=True, help="Import specialists' diagnoses.")
app = typer.Typer(no_args_is_help=True, help="Export a cohort for training.")


@labels.command("import")
def import_labels(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    date_order: Annotated[
        Literal["day-first", "month-first"] | None, typer.Option(help="For dates like 01/02/2024.")
    ] = None,
    issuer: Annotated[str, typer.Option(help="Of ids that come without one.")] = "",
    config: ConfigOption = None,
) -> None:
    """Read tables with the columns patient_id, eye, date and label."""
    from worker.labels import Imported, import_labels

    site, failed = open_site(config), False
    for file in files:
        try:
            result = import_labels(site, file, date_order, issuer)
        except UnreadableError as error:
            result = Imported(0, [str(error)])
        for problem in result.problems:
            typer.echo(printable(f"{file}: {problem}"), err=True)
        print(f"{file}: {result.labels} labels")
        failed |= bool(result.problems)
    raise typer.Exit(ATTENTION if failed else 0)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    since: filters.Since = None,
    until: filters.Until = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Those eyes too.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write DIR/cohort.csv and its photographs, under pseudonyms and without tags."""
    from db.studies import Filter, count
    from worker.export import EXPORTED, export

    site, wanted = open_site(config), Filter(since=since, until=until, state=StudyState.REPORTED)
    with site.db.read() as tx:
        total = count(tx, wanted)
    with progress() as bar:
        task = bar.add_task("Exporting", total=total)
        tally = export(
            site, folder, wanted, unlabelled=unlabelled, on_study=lambda: bar.advance(task)
        )
    exported = tally.pop(EXPORTED, 0)
    if as_json:
        print_json({"exported": exported, "left_out": tally})
    else:
        print(f"Exported {exported} eyes to {folder / 'cohort.csv'}.")
        for reason, eyes in tally.items():
            print(f"Left out {eyes}: {reason}.")
    raise typer.Exit(0 if exported else ATTENTION)
