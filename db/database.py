"""Opening the database, and its two kinds of transaction.

Writers take turns, on PostgreSQL as on SQLite. They last milliseconds, so this costs little,
and a check followed by a change inside `write` needs no further locking.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, inspect, make_url

from clinical.errors import PermanentError, RetriableError

Transaction = Connection

_MIGRATIONS = Path(__file__).parent / "migrations"
_WRITERS_LOCK = 0x6F70746963  # any number that other users of the server are unlikely to pick
_WAIT_SECONDS = 30


class DatabaseUnavailableError(RetriableError):
    pass


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        # SQLite makes a waiting writer sleep and poll; a lock hands over at once.
        self._turn = threading.Lock()

    @classmethod
    def open(cls, url: str) -> Self:
        """Connect, and bring a new or older database up to date."""
        database = cls(new_engine(url))
        if database.schema_version() != schema_versions()[-1]:
            database.upgrade()
        return database

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One consistent snapshot."""
        with self._transaction() as tx:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            tx.exec_driver_sql("BEGIN" if self.is_sqlite else snapshot)
            yield tx

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Transaction]:
        """All or nothing, and on disk when the block ends.

        Work that would simply be done again need not be `durable`: it outlives a killed process,
        and the next durable commit takes it to the disk as well.
        """
        with self._turn, self._transaction() as tx:
            if self.is_sqlite:
                tx.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                tx.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                lazily = "" if durable else ", set_config('synchronous_commit', 'off', true)"
                tx.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK}){lazily}")
            yield tx

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        try:
            with self.engine.begin() as tx:
                yield tx
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError) as error:
            # Later lines of a driver's message may quote values.
            cause = str(error.orig).partition("\n")[0]
            raise DatabaseUnavailableError(
                f"the database is not available ({cause}); check its server, disk and database.url"
            ) from None

    def schema_version(self) -> str | None:
        with self.read() as tx:
            if not inspect(tx).has_table("alembic_version"):
                return None
            return tx.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def upgrade(self, target: str = "head") -> None:
        from alembic import command, config  # slow to import, and seldom needed

        if self.schema_version() not in (None, *schema_versions()):
            raise PermanentError("a newer opticdisc wrote this database; install that version")
        setup = config.Config()
        setup.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with self.write() as tx:
            setup.attributes["connection"] = tx
            command.upgrade(setup, target)

    def purge_log(self) -> None:
        """Take deleted rows out of SQLite's write-ahead log too."""
        if self.is_sqlite:
            with self._transaction() as tx:
                tx.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()


def schema_versions() -> list[str]:
    return sorted(path.name[:4] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


def new_engine(address: str) -> Engine:
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() == "sqlite" and url.database:
        return _sqlite(url, Path(url.database))
    if url.get_backend_name() == "postgresql":
        return _postgresql(url)
    raise PermanentError("database.url must begin with postgresql:// or sqlite:///")


def _sqlite(url: URL, path: Path) -> Engine:
    if not path.exists():
        path.touch(0o600)  # the log files inherit the mode
    engine = create_engine(
        url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": _WAIT_SECONDS}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `read` and `write` begin transactions themselves
        for pragma in ("journal_mode=WAL", "foreign_keys=1", "secure_delete=1"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: URL) -> Engine:
    # The server ends a frozen writer's session, so that it cannot keep the others waiting.
    options = f"-c lock_timeout={2 * _WAIT_SECONDS}s -c idle_in_transaction_session_timeout=50s"
    arguments = {
        "connect_timeout": 5,
        "tcp_user_timeout": 1000 * _WAIT_SECONDS,
        "options": f"{options} {url.query.get('options', os.environ.get('PGOPTIONS', ''))}",
    }
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        max_overflow=-1,
        pool_pre_ping=True,
        connect_args=arguments,
    )
