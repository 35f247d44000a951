"""What the commands share: options, tables for people and JSON for scripts."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

    from worker.site import Site

# Exit statuses. Typer itself uses 2 for a wrong command line.
ATTENTION = 1  # it ran, and something in the result needs a person
REFUSED = 2  # it could not run as asked
TRY_AGAIN = 75  # EX_TEMPFAIL: a database or peer is away

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Default: $OPTICDISC_CONFIG, else ./opticdisc.toml."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one line for each item.")]
LimitOption = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]


def open_site(config: Path | None) -> "Site":
    from config.settings import load
    from worker.site import Site

    return Site.open(load(config))


def print_json(value: Any) -> None:
    print(json.dumps(value, default=_plain, allow_nan=False))


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def printable(value: object) -> str:
    """Received text must not reach a terminal as control codes."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Plain columns that never wrap or shorten a UID, so that it can be copied."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    if len(lines) == 1 and empty:
        print(empty)
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    head, *body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    typer.echo("\n".join([typer.style(head, bold=True), *body]))


def local_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def progress() -> "Progress":
    """A bar on standard error, shown only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )


def print_records(
    keys: Sequence[str], rows: Iterable[Sequence[object]], as_json: bool, empty: str
) -> None:
    """The same columns for people and for scripts."""
    if not as_json:
        return print_table([key.replace("_", " ").capitalize() for key in keys], rows, empty)
    for row in rows:
        print_json(dict(zip(keys, row, strict=True)))
