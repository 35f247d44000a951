"""Retention, run hourly by any worker."""

from db import audit, objects, retention
from worker.site import Site

_DAY = 86400


def tidy(site: Site) -> None:
    storage, now = site.settings.storage, site.clock()
    pixels_before = now - storage.keep_pixels_days * _DAY
    for clear, before in (
        (retention.clear_pixels, pixels_before),
        (retention.clear_set_aside, now - storage.keep_set_aside_days * _DAY),
    ):
        while True:
            with site.db.write() as tx:
                if names := clear(tx, before):
                    audit.record(tx, "cleared", f"{len(names)} files")
            if not names:
                break
            for name in names:
                site.files.remove(name)
    while True:
        with site.db.write() as tx:
            if not retention.clear_outputs(tx, pixels_before):
                break
    site.files.remove_abandoned(now - _DAY)
    _remove_strays(site, min(pixels_before, now - storage.keep_set_aside_days * _DAY))


def _remove_strays(site: Site, before: float) -> None:
    """Files without a row: left by a crash before the commit, and so never acknowledged.

    They get the full retention time, as a database restored from an older backup has no rows
    for the newest photographs either, and an admin may want to send those again.
    """
    for names in site.files.days(before):
        for start in range(0, len(names), 500):
            batch = names[start : start + 500]
            with site.db.read() as tx:
                used = objects.files_in_use(tx, batch)
            for name in set(batch) - used:
                site.files.remove(name)
