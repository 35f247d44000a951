"""The routes that wait for measurements beside the DICOM listener."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from hl7_io.listener import listening
from worker.measurements import messages
from worker.measurements.folder import Watcher
from worker.site import Site

log = logging.getLogger(__name__)


@contextmanager
def running(site: Site) -> Iterator[None]:
    hl7, folder = site.settings.hl7, site.settings.measurements.folder
    with ExitStack() as stack:
        if hl7.port is not None:
            stack.enter_context(listening(hl7, hl7.port, partial(messages.receive, site)))
            log.info("listening_for_hl7", extra={"host": hl7.host, "port": hl7.port})
        if folder is not None:
            watcher = Watcher(site, folder)
            thread = threading.Thread(target=watcher.run, name="watched-folder")
            thread.start()
            stack.callback(thread.join)
            stack.callback(watcher.stop.set)
        yield
