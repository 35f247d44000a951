"""Import a million rows, and compare with the database's own bulk load into the same table.

    python -m benchmarks.imports [--rows N] [sqlite] [postgresql]

Needs the `sqlite3` shell and PostgreSQL's programs.
"""

import argparse
import csv
import datetime as dt
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from clinical import reference
from clinical.assessment import Finding
from clinical.identity import Identities
from clinical.join import join
from clinical.measurements import Measurement
from clinical.patient import Eye, Patient
from db import audit
from db.database import Database
from db.measurements import store
from tests.servers import Postgres, program

ROWS_PER_PATIENT = 10
FIRST_DAY = dt.date(2012, 1, 1)


def write_files(folder, count):
    """A hospital's export with all 14 values, and the same rows ready for the bulk loader."""
    chance = random.Random(1)
    ranges = [reference.quartiles(m, Finding.GLAUCOMATOUS) for m in Measurement]
    patients = max(count // ROWS_PER_PATIENT, 1)
    export, prepared = folder / f"export-{count}.csv", folder / f"prepared-{count}.csv"
    with export.open("w", newline="") as one, prepared.open("w", newline="") as other:
        ours, theirs = csv.writer(one), csv.writer(other)
        ours.writerow(["patient_id", "eye", "date", "birth_date", *Measurement])
        for row in range(count):
            visit, patient = divmod(row, patients)
            patient = patient * 7919 % patients  # exports are in order of date, not of patient
            day = FIRST_DAY + dt.timedelta(visit * 400 + patient % 400)
            born = dt.date(1935, 1, 1) + dt.timedelta(patient % 20000)
            values = [f"{chance.uniform(r.lower, r.upper):.2f}" for r in ranges]
            who, eye = f"{patient:08}", "RL"[visit % 2]
            ours.writerow([who, eye, day, born, *values])
            theirs.writerow([row + 1, 1, who, "", eye, day, "", born, "", "", 63, "", *values])
    return export, prepared


def bulk_load(url, prepared):
    db = Database.open(url)
    started = time.perf_counter()
    if db.is_sqlite:
        command = f'.import --csv "{prepared}" measurement_records'
        subprocess.run([program("sqlite3"), db.engine.url.database, command], check=True)
    else:
        statement = "COPY measurement_records FROM STDIN (FORMAT csv, NULL 'NULL')"
        with (
            db.write() as tx,
            prepared.open("rb") as file,
            tx.connection.driver_connection.cursor().copy(statement) as copy,
        ):
            while block := file.read(1 << 20):
                copy.write(block)
    db.close()
    return time.perf_counter() - started


def run_import(url, export):
    """Seconds and peak megabytes of the whole command, and another writer's longest wait."""
    db, waits, done = Database.open(url), [], threading.Event()

    def keep_writing():
        while not done.wait(0.1):
            asked = time.perf_counter()
            with db.write() as tx:
                waits.append(time.perf_counter() - asked)
                audit.record(tx, "benchmark")

    writer = threading.Thread(target=keep_writing)
    writer.start()
    site = {"OPTICDISC_DATABASE__URL": url, "OPTICDISC_DATA_DIR": str(export.parent / "data")}
    command = [sys.executable, "-m", "admin", "measurements", "import", export]
    started = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | site, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    done.set()
    writer.join()
    db.close()
    assert status == 0, "the import failed"
    return seconds, usage.ru_maxrss / 1024, max(waits, default=0)


def join_milliseconds(stores):
    """The median for each store. They take turns, so that noise hits all alike."""
    chance, times = random.Random(2), [[] for _ in stores]
    opened = [(Database.open(url), rows // ROWS_PER_PATIENT) for url, rows in stores]
    for _ in range(500):
        for (db, patients), taken in zip(opened, times, strict=True):
            patient = Patient(id=f"{chance.randrange(patients):08}")
            started = time.perf_counter()
            with db.read() as tx:
                history = store.history(tx, patient.id)
            identities = Identities(known=history.known)
            joined = join(patient, Eye.RIGHT, FIRST_DAY, history.exams, identities, 400)
            taken.append(time.perf_counter() - started)
            assert len(joined.values) == len(Measurement)
    for db, _ in opened:
        db.close()
    return [1000 * statistics.median(taken) for taken in times]


def measure(name, urls, small, large, rows):
    theirs, few, many = urls
    baseline = bulk_load(theirs, large[1])
    seconds, memory, wait = run_import(many, large[0])
    again, _, _ = run_import(many, large[0])
    _, least_memory, _ = run_import(few, small[0])
    quick, slow = join_milliseconds([(few, 1000), (many, rows)])
    print(f"{name}, {rows} rows")
    print(f"  import {seconds:.1f} s, bulk load {baseline:.1f} s: ratio {seconds / baseline:.1f}")
    print(f"  the same file again {again:.1f} s")
    print(f"  peak memory {memory:.0f} MB, against {least_memory:.0f} MB for 1000 rows")
    print(f"  longest wait of another writer {wait:.2f} s")
    print(f"  join {slow:.2f} ms, on 1000 rows {quick:.2f} ms: ratio {slow / quick:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("databases", nargs="*", default=["sqlite", "postgresql"])
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        small, large = write_files(folder, 1000), write_files(folder, options.rows)
        for name in options.databases:
            if name == "sqlite":
                urls = [f"sqlite:///{folder / f'{number}.db'}" for number in range(3)]
            else:
                server = stack.enter_context(Postgres())
                urls = [server.new_database() for _ in range(3)]
            measure(name, urls, small, large, options.rows)


if __name__ == "__main__":
    main()
