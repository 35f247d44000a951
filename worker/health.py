"""Whether the site needs a person, judged from the database alone."""

from dataclasses import dataclass

from config.settings import MEGABYTE
from db.overview import Overview, overview
from worker.site import Site


@dataclass(frozen=True)
class Health:
    overview: Overview
    free_mb: int
    faults: list[str]  # work is not moving
    attention: list[str]  # single studies or deliveries wait for an admin


def examine(site: Site) -> Health:
    settings, now = site.settings, site.clock()
    with site.db.read() as tx:
        state = overview(tx, [destination.name for destination in settings.destinations], now)
    free_mb = site.files.free_bytes() // MEGABYTE
    limit = now - settings.monitoring.stalled_seconds
    faults, attention = [], []
    if free_mb < settings.storage.min_free_mb:
        faults.append("the disk is nearly full and photographs are refused; make room")
    if (state.live_waiting_since or now) < limit:
        faults.append("studies are not being worked on; start a worker, or read its log")
    for queue in state.destinations:
        if (queue.overdue_since or now) < limit:
            faults.append(
                f"{queue.destination} gets no results: {queue.reason or 'is a worker up?'}"
            )
        elif queue.reason:
            attention.append(f"{queue.destination}: {queue.reason}")
        if queue.refused:
            attention.append(f"{queue.destination} refused {queue.refused}; see `deliveries list`")
    for name, count in (("held", state.held), ("parked", state.parked)):
        if count:
            attention.append(f"{count} {name}; see `studies list --state {name}`")
    if state.uid_clashes:
        attention.append(f"{state.uid_clashes} images reuse a UID; see `objects list --clashes`")
    return Health(state, free_mb, faults, attention)
