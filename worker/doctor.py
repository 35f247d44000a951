"""Checking a site's parts one by one, so that one failure hides no other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from clinical.errors import OpticdiscError, PermanentError
from config.destinations import Destination
from config.settings import MEGABYTE, Settings
from worker import broker, library, routing
from worker.delivery import sender_for
from worker.measurements import hospital
from worker.site import Site


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def checks(settings: Settings, file: Path | None) -> Iterator[Check]:
    yield _check("configuration", partial(_configuration, settings, file))
    yield _check("broker", partial(_broker, settings))
    for destination in settings.destinations:
        yield _check(destination.name, partial(_echo, settings, destination))
    try:
        site = Site.open(settings)
    except OpticdiscError as error:
        yield Check("database", False, str(error))
        return
    yield _check("database", partial(_database, site))
    yield _check("disk", partial(_disk, site))
    yield _check("models", partial(_models, site))
    if settings.measurements.hospital:
        yield _check("hospital database", partial(_hospital, site))


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except OpticdiscError as error:
        return Check(name, False, str(error))


def _configuration(settings: Settings, file: Path | None) -> str:
    routing.check(settings.routes)
    for tls in filter(None, (settings.dicom.tls, settings.hl7.tls)):
        tls.context(server=True)
    if not settings.destinations:
        remedy = f"add [[destinations]] to {file}" if file else "give --config, or run `init` first"
        raise PermanentError(f"results would go nowhere; {remedy}")
    dicom = settings.dicom
    return f"{file}: listens as {dicom.ae_title} on {dicom.host}:{dicom.port}"


def _broker(settings: Settings) -> str:
    if settings.broker.reveal() is None:
        return "none, which suits `opticdisc serve`"
    broker.publish(broker.new_app(broker.redis_url(settings)), "sweep")
    return "Redis takes messages"


def _echo(settings: Settings, destination: Destination) -> str:
    with sender_for(settings, destination) as sender:
        sender.echo()
    answer = "answers C-ECHO" if destination.kind == "dicom" else "accepts connections"
    return f"{destination.host}:{destination.port} {answer}"


def _database(site: Site) -> str:
    with site.db.write():
        pass
    return f"{site.db.engine.dialect.name}, schema {site.db.schema_version()}"


def _disk(site: Site) -> str:
    site.files.begin().close()
    return f"{site.files.free_bytes() // MEGABYTE} MB free in {site.settings.data_dir}"


def _models(site: Site) -> str:
    bundle = library.current(site)
    library.prove(site, bundle)
    return f"bundle {bundle.version} loads"


def _hospital(site: Site) -> str:
    hospital.check(site)
    return "the query runs"
