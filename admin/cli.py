"""The `opticdisc` command. Commands import what they need when they run, to start quickly."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from admin import (
    analyze,
    bundles,
    cohort,
    corrections,
    deliveries,
    demo,
    measurements,
    records,
    reprocess,
    research,
    service,
    status,
    studies,
)
from admin.console import REFUSED, TRY_AGAIN, printable
from clinical import PRODUCT, VERSION
from clinical.errors import OpticdiscError, RetriableError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _version(asked: bool) -> None:
    if asked:
        print(PRODUCT, VERSION)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Tell PACS and EHR whether an optic disc looks glaucomatous, suspect or physiologic.

    Research software, not a certified medical device.
    """


for _command in (
    demo.demo,
    service.init,
    status.doctor,
    service.serve,
    service.listen,
    service.work,
    status.status,
    analyze.analyze,
    reprocess.reprocess,
    reprocess.fetch,
    records.audit,
    research.train,
    research.evaluate,
):
    app.command()(_command)

studies.app.add_typer(corrections.app)
app.add_typer(studies.app, name="studies")
app.add_typer(measurements.app, name="measurements")
app.add_typer(deliveries.app, name="deliveries")
app.add_typer(records.objects, name="objects")
app.add_typer(records.patients, name="patients")
app.add_typer(service.routes, name="routes")
app.add_typer(bundles.app, name="models")
app.add_typer(cohort.labels, name="labels")
app.add_typer(cohort.app, name="cohort")
app.add_typer(service.database, name="db")


def main() -> None:
    # Work is spread over photographs; idle BLAS threads would only spin against it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nothing else may hook into validation: such plugins exist to send telemetry.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    # Collecting during imports and at exit finds nothing, and takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not know µ or a name
    try:
        app(prog_name=PRODUCT)
    except OpticdiscError as error:
        _fail(str(error), TRY_AGAIN if isinstance(error, RetriableError) else REFUSED)
    except OSError as error:
        if "libgomp" in str(error):
            _fail("LightGBM needs libgomp; install it, as by `apt-get install libgomp1`", REFUSED)
        _fail(f"{error.filename or 'system error'}: {error.strerror or error}", REFUSED)


def _fail(message: str, status: int) -> None:
    print(f"{PRODUCT}:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(status)
