"""Adding to the store, listing what was added, and withdrawing it."""

import datetime as dt
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import psycopg
from sqlalchemy import Table, func, select

from clinical.errors import PermanentError
from clinical.identity import Merge
from clinical.measurements import Exam
from db.database import DatabaseUnavailableError, Transaction
from db.measurements.tables import CONTENT, batches, exam_row, merges, parts, records

# `load` goes past SQLAlchemy, which writes dates the same way.
sqlite3.register_adapter(dt.date, lru_cache(1 << 16)(dt.date.isoformat))


class Route(StrEnum):
    FILE = "file"
    DICOM = "dicom"
    HL7 = "hl7"
    HOSPITAL = "hospital"


@dataclass(frozen=True, kw_only=True)
class Batch:
    id: int
    route: str
    source: str
    received_at: float
    rows: int
    complete: bool  # false while an import runs, and if it was interrupted
    withdrawn_at: float | None


def add(
    tx: Transaction,
    route: Route,
    source: str,
    now: float,
    *,
    exams: Sequence[Exam] = (),
    merged: Sequence[Merge] = (),
    digest: str | None = None,
) -> int:
    """Store what arrived together, and return the batch's number."""
    batch_id = begin(tx, route, source, now, digest)
    with part(tx, batch_id, last=True):
        load(tx, records, ("batch_id", *CONTENT), [(batch_id, *exam_row(e)) for e in exams])
    for merge in merged:
        retired, surviving = merge.retired, merge.surviving
        row = {"retired_id": retired.id, "retired_issuer": retired.issuer}
        row |= {"surviving_id": surviving.id, "surviving_issuer": surviving.issuer}
        tx.execute(merges.insert().values(batch_id=batch_id, **row))
    return batch_id


def seen(tx: Transaction, digest: str) -> bool:
    """True of a withdrawn batch too, so that a resend does not bring it back."""
    return tx.scalar(select(batches.c.id).where(batches.c.digest == digest).limit(1)) is not None


def begin(tx: Transaction, route: Route, source: str, now: float, digest: str | None = None) -> int:
    row = {"route": route.value, "source": source, "digest": digest, "received_at": now}
    added = batches.insert().values(rows=0, complete=False, **row).returning(batches.c.id)
    return int(tx.execute(added).scalar_one())


@contextmanager
def part(tx: Transaction, batch_id: int, *, last: bool) -> Iterator[None]:
    """Account for the records that the block inserts. Writers take turns, so these are a range."""
    newest = select(func.coalesce(func.max(records.c.id), 0))
    first = tx.execute(newest).scalar_one() + 1
    yield
    final = tx.execute(newest).scalar_one()
    count = tx.scalar(select(func.count()).where(records.c.id.between(first, final)))
    extent = {"first_record": first, "last_record": final}
    tx.execute(parts.insert().values(batch_id=batch_id, pending=True, **extent))
    grown = batches.update().values(rows=batches.c.rows + count, complete=last)
    tx.execute(grown.where(batches.c.id == batch_id))


def load(
    tx: Transaction, table: Table, columns: tuple[str, ...], rows: Iterable[tuple[object, ...]]
) -> None:
    """Insert by the driver's fastest way."""
    target = f"{table.name} ({', '.join(columns)})"
    driver = tx.connection.driver_connection
    if isinstance(driver, psycopg.Connection):
        try:
            with driver.cursor().copy(f"COPY {target} FROM STDIN (FORMAT binary)") as copy:
                copy.set_types([c.type.compile(tx.dialect).lower() for c in table.c[columns]])
                for row in rows:
                    copy.write_row(row)
        except psycopg.OperationalError:
            raise DatabaseUnavailableError(
                "the database stopped taking rows; check its server and disk"
            ) from None
    elif listed := list(rows):
        tx.exec_driver_sql(f"INSERT INTO {target} VALUES ({', '.join('?' * len(columns))})", listed)


def newest(tx: Transaction, route: Route | None, limit: int | None) -> list[Batch]:
    query = select(*(column for column in batches.c if column.name != "digest"))
    if route:
        query = query.where(batches.c.route == route.value)
    rows = tx.execute(query.order_by(batches.c.id.desc()).limit(limit))
    return [Batch(**row) for row in rows.mappings()]


def withdraw(tx: Transaction, batch_id: int, now: float) -> bool:
    """What the batch had replaced holds again. False if it was withdrawn already."""
    this = batches.c.id == batch_id
    found = tx.execute(select(batches.c.withdrawn_at).where(this)).first()
    if found is None:
        raise PermanentError(f"there is no import {batch_id}; see `opticdisc measurements imports`")
    if found.withdrawn_at is not None:
        return False
    tx.execute(batches.update().where(this).values(withdrawn_at=now))
    tx.execute(parts.update().where(parts.c.batch_id == batch_id).values(pending=True))
    return True
