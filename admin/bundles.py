"""Adopting and rolling back model bundles."""

from pathlib import Path
from typing import Annotated

import typer

from admin.console import ConfigOption, JsonOption, local_time, open_site, print_records

app = typer.Typer(no_args_is_help=True, help="List, add and activate model bundles.")


@app.command("list")
def list_bundles(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the installed bundles. New studies get the active one."""
    from db import bundles
    from worker import library

    site = open_site(config)
    shipped = library.install(site, library.shipped()).version
    with site.db.read() as tx:
        active, installed = library.for_new_studies(tx), bundles.installed(tx)
    rows = (
        (b.version, b.version == active, b.version == shipped, local_time(b.added_at))
        for b in installed
    )
    print_records(("version", "active", "shipped", "added_at"), rows, as_json, "")


@app.command()
def add(
    folder: Annotated[Path, typer.Argument(metavar="DIR")], config: ConfigOption = None
) -> None:
    """Check a bundle and copy it into the site. It is not used until it is activated."""
    from worker import library

    version = library.add(open_site(config), folder)
    print(f"Added {version}. Use it with: opticdisc models activate {version}")


@app.command()
def activate(
    version: Annotated[str, typer.Argument(help="Or `shipped`, which follows upgrades.")],
    config: ConfigOption = None,
) -> None:
    """Use a bundle for new studies, on every worker and without a restart."""
    from worker import library

    library.activate(open_site(config), version)
    print(f"New studies get {version}. Others keep their bundle until they are reprocessed.")
