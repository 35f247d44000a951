"""The outbox."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from admin.console import (
    ConfigOption,
    JsonOption,
    LimitOption,
    local_time,
    open_site,
    print_json,
    print_table,
)
from clinical.errors import PermanentError

if TYPE_CHECKING:
    from db.deliveries import DeliveryRow

app = typer.Typer(no_args_is_help=True, help="See, retry and cancel deliveries.")

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...")]
DestinationOption = Annotated[str | None, typer.Option(help="Only to this destination.")]


def fields(row: "DeliveryRow") -> dict[str, Any]:
    return {
        "id": row.id,
        "destination": row.destination,
        "revision": row.revision,
        "state": row.state,
        "time": local_time(row.delivered_at or row.planned_at),
        "study_uid": row.study_uid,
        "reason": row.reason,
    }


def print_rows(rows: Iterable["DeliveryRow"], empty: str) -> None:
    header = ("Id", "Destination", "Revision", "State", "Sent or due", "Study UID", "Reason")
    print_table(header, (list(fields(row).values()) for row in rows), empty)


@app.command("list")
def list_deliveries(
    destination: DestinationOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Finished ones too.")] = False,
    limit: LimitOption = 1000,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the deliveries that are pending, unconfirmed or refused, newest first."""
    from db.deliveries import OPEN, matching

    with open_site(config).db.read() as tx:
        rows = matching(tx, () if everything else OPEN, destination, limit or None)
    if not as_json:
        return print_rows(rows, "Nothing is waiting to be delivered.")
    for row in rows:
        print_json(fields(row))


@app.command()
def retry(
    ids: Ids = None, destination: DestinationOption = None, config: ConfigOption = None
) -> None:
    """Send these now; without ids, all that were refused or are failing."""
    from worker import outbox

    print(f"{outbox.retry(open_site(config), ids or [], destination)} queued.")


@app.command()
def cancel(
    ids: Ids = None, destination: DestinationOption = None, config: ConfigOption = None
) -> None:
    """Give these up, or all that are open for one destination."""
    from worker import outbox

    if not (ids or destination):
        raise PermanentError("name deliveries by id, or give --destination")
    print(f"{outbox.cancel(open_site(config), ids or [], destination)} cancelled.")
