"""What must not slow down or grow with the archive: commands, the sweeper, and memory."""

import statistics
import subprocess
import sys
from collections.abc import Callable

import cv2
import psutil

from benchmarks.bench import Site, line, scratch, timed
from db import work
from db.database import Database
from db.work import Lane, Step
from tests import servers
from tests.hospital import retina, visit

# Finished studies with an object, a revision and a delivery each, written by the database itself.
_NUMBERS = "WITH RECURSIVE n(i) AS (SELECT {0} UNION ALL SELECT i + 1 FROM n WHERE i < {1}) "
_FILL = (
    "studies (id, uid, patient_id, issuer, accession, state, findings, sending, received_at,"
    " settles_at, vouched_at, priority, attempts) SELECT i, '2.25.' || i, 'P' || i, '', 'A' || i,"
    " 'reported', 'R=suspect', 'changes', i, i, 0, 0, 0",
    "study_uids SELECT '2.25.' || i, i",
    "objects (study_id, uid, digest, patient_id, issuer, state, clashes, sender, from_archive,"
    " fetched, received_at, priority, attempts) SELECT i, '2.25.' || i, '', 'P' || i, '',"
    " 'analysed', false, '', false, false, i, 0, 0",
    "revisions (id, study_id, number, report, withdrawal, patient_id)"
    " SELECT i, i, 1, '', false, 'P' || i",
    "deliveries (study_id, revision_id, destination, state, exposed, planned_at,"
    " commitment_requests, priority, attempts) SELECT i, i, 'pacs', 'delivered', true, i, 0, 0, 0",
)


def _median(action: Callable[[], object], times: int = 9) -> float:
    return statistics.median(timed(action) for _ in range(times))


def _fill(db: Database, first: int, last: int) -> None:
    for statement in _FILL:
        with db.write() as tx:
            tx.exec_driver_sql(f"{_NUMBERS.format(first, last)} INSERT INTO {statement} FROM n")
    if not db.is_sqlite:
        with db.write() as tx:
            tx.exec_driver_sql("ANALYZE")  # as autovacuum would have


def _sweep(db: Database) -> None:
    with db.read() as tx:
        for lane in (Lane(Step.ANALYSE), Lane(Step.ASSESS), Lane(Step.DELIVER, "pacs")):
            work.next_due(tx, lane)


def commands() -> None:
    floor = _median(lambda: subprocess.run([sys.executable, "-c", "import sqlalchemy, typer"]))
    with scratch() as folder:
        site = Site(folder)
        _fill(site.site().db, 1, 1000)
        for command in ("--help", "status", "studies list"):
            seconds = _median(lambda: site.run(*command.split()))
            figures = (
                f"{1000 * seconds:.0f} ms; importing SQLAlchemy and Typer {1000 * floor:.0f} ms"
            )
            line(f"opticdisc {command}", figures, seconds / floor, "1.5 or less")


def million() -> None:
    with scratch() as folder, servers.Postgres() as postgres:
        for name, settings in (
            ("SQLite", {}),
            ("PostgreSQL", {"database": {"url": postgres.new_database()}}),
        ):
            site = Site(folder / name, settings)
            db, sizes = site.site().db, []
            for first, last in ((1, 1000), (1001, 10**6)):
                _fill(db, first, last)
                times = {
                    c: _median(lambda: site.run(*c.split()), 5) for c in ("studies list", "status")
                }
                sizes.append(times | {"sweep": _median(lambda: _sweep(db), 99)})
            for what, small in sizes[0].items():
                figures = f"{1000 * sizes[1][what]:.1f} ms; with a thousand {1000 * small:.1f} ms"
                line(f"{what} with a million studies, {name}", figures, sizes[1][what] / small)


def endurance() -> None:
    """Four studies in five are too dark to grade, which spares most of the networks' time."""
    gradable = cv2.resize(retina("L"), (800, 800), interpolation=cv2.INTER_AREA)
    pictures = [gradable, *[gradable[::2, ::2] // 20] * 4]
    with scratch() as folder, Site(folder, {"timing": {"quiet_seconds": 0}}) as site:
        processes = [psutil.Process(site.processes["serve"].pid), *site.children()]
        for start in range(0, 10_000, 100):
            site.send(
                *(
                    visit(f"P{start + n}", "L", picture=lambda _: pictures[n % 5])[0]
                    for n in range(100)
                )
            )
            site.wait(lambda: len(site.raw_messages) >= start)
            if (start + 100) % 1000 == 0:
                site.wait_until_idle()
                listener, worker = (process.memory_info().rss // 10**6 for process in processes)
                line(
                    f"After {start + 100} studies",
                    f"listener {listener} MB, task process {worker} MB",
                )
