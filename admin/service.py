"""Setting a site up and running it."""

import datetime as dt
from pathlib import Path
from typing import Annotated

import typer

from admin.console import ConfigOption, JsonOption, open_site, print_json, printable
from clinical.errors import PermanentError

routes = typer.Typer(no_args_is_help=True, help="Try the routing rules.")
database = typer.Typer(no_args_is_help=True, help="Look after the database.")


def init(file: Annotated[Path | None, typer.Argument()] = None) -> None:
    """Write a commented configuration to start from: opticdisc.toml, unless another is named."""
    from config.settings import FILE_NAME, TEMPLATE

    file = file or Path(FILE_NAME)
    try:
        file.touch(0o600, exist_ok=False)
    except FileExistsError:
        raise PermanentError(f"{file} exists; name another file, or remove it") from None
    file.write_bytes(TEMPLATE.read_bytes())
    print(f"Wrote {file}. Enter your PACS and EHR, then run: opticdisc doctor --config {file}")


def serve(config: ConfigOption = None) -> None:
    """Run the whole service on this machine, without Redis."""
    from config.settings import load
    from worker import service

    service.serve(load(config))


def listen(config: ConfigOption = None) -> None:
    """Receive and store, and leave the rest to `work`."""
    from config.settings import load
    from worker import service

    service.listen(load(config))


def work(config: ConfigOption = None) -> None:
    """Analyse, assess and deliver. Start as many as you need."""
    from config.settings import load
    from worker import service

    service.work(load(config))


@database.command()
def upgrade(config: ConfigOption = None) -> None:
    """Create the database, or bring it up to this version."""
    from db import audit
    from worker.site import admin_name

    db = open_site(config).db  # opening it migrates
    version = db.schema_version()
    with db.write() as tx:
        audit.record(tx, "database_upgraded", f"schema {version}", actor=admin_name())
    print(f"The database is at schema {version}.")


@routes.command("test")
def test_routes(
    file: Annotated[Path, typer.Argument(help="A DICOM file.")],
    calling_ae: Annotated[str, typer.Option(help="Who would send it.")] = "",
    called_ae: Annotated[str, typer.Option(help="Our AE title unless given.")] = "",
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Explain what would happen to a file, without storing or sending it."""
    from config.settings import load
    from dicom_io.arrival import Origin, from_file
    from worker.routing import explain

    settings = load(config)
    origin = Origin(calling_ae=calling_ae, called_ae=called_ae or settings.dicom.ae_title)
    result = explain(settings, from_file(file), origin, dt.date.today())
    if as_json:
        return print_json(result)
    for name, reasons in result.passed.items():
        print(printable(f"Route {name!r} does not match: {'; '.join(reasons)}."))
    print(
        f"Route {result.route!r} matches." if result.route else "No route matches: defaults apply."
    )
    if result.set_aside:
        return print(f"It would not be analysed: {result.set_aside}.")
    print(f"It would be analysed, and the result sent to{':' if result.send_to else ' nobody.'}")
    for name, findings in result.send_to.items():
        print(f"  {name}" + ("" if findings is None else f", only if {' or '.join(findings)}"))
