"""Imports of any size.

Rows first go to a temporary table, which locks nothing, so a file that turns out unreadable
stores nothing. There they are compared with each other and with the store. What is new then
moves over in short transactions, in the order of the index, which keeps each commit small.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice

from sqlalchemy import (
    Column,
    ColumnElement,
    Integer,
    MetaData,
    StaticPool,
    Table,
    and_,
    bindparam,
    create_engine,
    exists,
    func,
    literal,
    select,
    true,
    tuple_,
)

from clinical.records import CONTRADICTION, Record, reconcile
from db.database import Database
from db.measurements import batches
from db.measurements.store import in_force, restated
from db.measurements.tables import CONTENT, SAME_OCCASION, content, records, to_exams, to_row

_STAGED_AT_ONCE = 5_000
_MOVED_AT_ONCE = 10_000
# A writer that waits for SQLite looks at the lock every 25 ms during its first eighth of a second.
_YIELD_SECONDS = 0.026

_staged = Table(
    "staged_records", MetaData(), Column("line", Integer), *content(), prefixes=["TEMPORARY"]
)
_CACHE = {
    "sqlite": "PRAGMA temp.cache_size = -32000",  # in kB
    "postgresql": "SET temp_buffers = '256MB'",  # taken only as it is needed
}
_ORDER = (*SAME_OCCASION, "line")


@contextmanager
def staging(db: Database, source: str) -> Iterator["Staging"]:
    """A temporary table lives and dies with one connection, so this takes one for itself."""
    with db.read():  # explains a database that is away
        pooled = db.engine.raw_connection()
    connection = pooled.dbapi_connection
    pooled.detach()
    own = Database(
        create_engine(
            db.engine.url, creator=lambda: connection, poolclass=StaticPool, hide_parameters=True
        )
    )
    try:
        with own.read() as tx:
            tx.exec_driver_sql(_CACHE[tx.dialect.name])
            _staged.create(tx)
        yield Staging(own, source)
    finally:
        own.close()


class Staging:
    """Call the methods in the order in which they stand."""

    def __init__(self, db: Database, source: str) -> None:
        self._db = db
        self._source = source

    def fill(self, numbered: Iterable[tuple[int, Record]]) -> None:
        rows = ((line, *to_row(record)) for line, record in numbered)
        for first in rows:
            chunk = chain([first], islice(rows, _STAGED_AT_ONCE))
            with self._db.read() as tx:
                batches.load(tx, _staged, ("line", *CONTENT), chunk)
        with self._db.read() as tx:
            tx.exec_driver_sql(f"CREATE INDEX staged_order ON {_staged.name} ({', '.join(_ORDER)})")
            if not self._db.is_sqlite:
                tx.exec_driver_sql(f"ANALYZE {_staged.name}")

    def drop_contradictions(self, report: Callable[[list[int]], None]) -> None:
        """Rows that give one exam different results are reported by line, and none is stored."""
        occasion = _staged.c[SAME_OCCASION]
        shared = select(*occasion).group_by(*occasion).having(func.count() > 1).subquery()
        rivals = select(_staged).join(shared, and_(*(c == shared.c[c.name] for c in occasion)))
        rivals = rivals.order_by(*occasion).execution_options(yield_per=_STAGED_AT_ONCE)
        drop = _staged.delete().where(*(c == bindparam(f"its_{c.name}") for c in _staged.c[_ORDER]))
        with self._db.read() as tx:
            doomed = []
            for _, group in groupby(
                tx.execute(rivals), lambda row: [row._mapping[c] for c in occasion]
            ):
                stated = [(row, exam) for row in group for exam in to_exams(row[1:], self._source)]
                outcome = reconcile(exam for _, exam in stated)
                torn = {(e.patient, e.kind) for e in outcome if e.refusal == CONTRADICTION}
                if rows := {row.line: row for row, e in stated if (e.patient, e.kind) in torn}:
                    report(sorted(rows))
                    doomed += [{f"its_{n}": getattr(r, n) for n in _ORDER} for r in rows.values()]
            if doomed:
                tx.execute(drop, doomed)

    def drop_known(self) -> tuple[int, int]:
        """How many rows are stored already, and how many of those have been corrected since."""
        twin = records.alias()
        identical = exists().where(
            *(
                twin.c[c.name].is_not_distinct_from(c) if c.nullable else twin.c[c.name] == c
                for c in _staged.c[CONTENT]
            ),
            in_force(twin.c.batch_id, self._source),
        )
        corrected = restated(twin, self._source, lambda batch: batch > twin.c.batch_id)
        with self._db.read() as tx:
            current = tx.execute(_staged.delete().where(identical.where(~corrected))).rowcount
            outdated = tx.execute(_staged.delete().where(identical)).rowcount
        return current + outdated, outdated

    def count(self) -> int:
        with self._db.read() as tx:
            return tx.execute(select(func.count()).select_from(_staged)).scalar_one()

    def store(self, now: float, moved: Callable[[int], None]) -> int:
        """Returns the batch's number. If interrupted, importing the file again adds the rest."""
        order = _staged.c[_ORDER]
        batch_id = None
        remaining: ColumnElement[bool] = true()
        total = 0
        while True:
            with self._db.read() as tx:
                ahead = select(*order).where(remaining).order_by(*order)
                edge = tx.execute(ahead.offset(_MOVED_AT_ONCE).limit(1)).first()
            chunk = remaining if edge is None else and_(remaining, tuple_(*order) < tuple(edge))
            with self._db.write() as tx:
                batch_id = batch_id or batches.begin(tx, batches.Route.FILE, self._source, now)
                rows = select(literal(batch_id), *_staged.c[CONTENT]).where(chunk).order_by(*order)
                with batches.part(tx, batch_id, last=edge is None):
                    tx.execute(records.insert().from_select(["batch_id", *CONTENT], rows))
            if edge is None:
                return batch_id
            remaining = tuple_(*order) >= tuple(edge)
            moved(total := total + _MOVED_AT_ONCE)
            if self._db.is_sqlite:
                time.sleep(_YIELD_SECONDS)
