"""The demo."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from clinical.errors import PermanentError


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for the files.")
    ] = None,
) -> None:
    """Send a real photograph through the service, and show what comes back."""
    from worker.demo import run

    folder = (out or Path(tempfile.mkdtemp(prefix="opticdisc-demo-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise PermanentError(f"{folder} is not empty; name a new folder")
    uid, files = run(folder, print)
    typer.secho("\nThe text of the ORU^R01 that the EHR received:", bold=True)
    for segment in (folder / "oru.hl7").read_text("utf-8").splitlines():
        if (fields := segment.split("|"))[0] == "OBX" and fields[2] == "TX":
            print(f"  {fields[5]}")
    typer.secho("\nFiles:", bold=True)
    print(*(f"  {file}" for file in files), sep="\n")
    print(f"\nNext: opticdisc studies show {uid} --config {folder / 'opticdisc.toml'}")
