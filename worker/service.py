"""The long-running commands: `serve` is `listen` and `work` together, without Redis."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from config.settings import Settings
from worker import logs
from worker.site import Site
from worker.supervisor import Supervisor

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    with _until_stopped(settings) as (site, stack):
        supervisor = stack.enter_context(Supervisor(settings, "memory://embedded/"))
        _listen(replace(site, wake=supervisor.wake), stack)


def listen(settings: Settings) -> None:
    from worker.broker import Bell, redis_url

    url = redis_url(settings)
    with _until_stopped(settings) as (site, stack):
        _listen(replace(site, wake=Bell(url).ring), stack)


def work(settings: Settings) -> None:
    from worker.broker import redis_url

    url = redis_url(settings)
    with _until_stopped(settings) as (_, stack):
        stack.enter_context(Supervisor(settings, url))


@contextmanager
def _until_stopped(settings: Settings) -> Iterator[tuple[Site, ExitStack]]:
    """Run what the block starts until SIGTERM or Ctrl-C, then stop it in reverse order."""
    os.umask(0o077)
    logs.configure(settings.log_level)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        yield Site.open(settings), stack
        # A signal may land on another thread, and its handler runs only when this one wakes.
        while not stop.wait(0.5):
            pass
        log.info("stopping")


def _listen(site: Site, stack: ExitStack) -> None:
    from dicom_io.listener import listening
    from worker import monitoring, routing
    from worker.intake import Intake
    from worker.measurements.routes import running

    dicom = site.settings.dicom
    routing.check(site.settings.routes)
    stack.enter_context(monitoring.serving(site))
    stack.enter_context(running(site))
    stack.enter_context(listening(dicom, Intake(site)))
    log.info("listening", extra={"host": dicom.host, "port": dicom.port, "ae": dicom.ae_title})
    if not site.settings.destinations:
        log.warning("no_destinations", extra={"remedy": "add [[destinations]] to send results"})
