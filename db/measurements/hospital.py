"""Asking another system's database, without ever changing it."""

import datetime as dt
import math
import threading
from concurrent.futures import Future

from sqlalchemy import URL, Engine, create_engine, exc, make_url, text

from clinical.errors import PermanentError, RetriableError

_MOST_ROWS = 10_000  # of one patient; more means that the query does not filter
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    **dict.fromkeys(("postgresql", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY"),
}

Answer = tuple[list[str], list[list[str]]]  # headings, and rows as text


class Source:
    def __init__(self, url: str, query: str, seconds: float) -> None:
        self._engine = _engine(url, seconds)
        self._query = text(query)
        self._seconds = seconds

    def ask(self, patient_id: str) -> Answer:
        """Raises RetriableError unless the answer comes in time, whatever the driver does."""
        answer: Future[Answer] = Future()

        def run() -> None:
            try:
                answer.set_result(self._ask(patient_id))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, name="hospital-database", daemon=True).start()
        try:
            return answer.result(self._seconds)
        except TimeoutError:
            raise RetriableError(
                f"the hospital database gave no answer in {self._seconds:g} s; check its server, "
                "and that the patient id has an index"
            ) from None

    def _ask(self, patient_id: str) -> Answer:
        try:
            connection = self._engine.connect()
        except exc.SQLAlchemyError as error:
            raise RetriableError(
                f"the hospital database cannot be reached ({_cause(error)}); "
                "check its server and measurements.hospital.url"
            ) from None
        try:
            with connection:  # never committed, so it ends in a rollback
                dialect = connection.dialect.name
                if dialect in _READ_ONLY:
                    connection.exec_driver_sql(_READ_ONLY[dialect])
                if dialect == "postgresql":
                    limit = math.ceil(1000 * self._seconds)
                    connection.exec_driver_sql(f"SET LOCAL statement_timeout = {limit}")
                streamed = self._query.execution_options(stream_results=True)
                with connection.execute(streamed, {"patient_id": patient_id}) as result:
                    headings, rows = list(result.keys()), result.fetchmany(_MOST_ROWS + 1)
        except exc.SQLAlchemyError as error:
            # A data error quotes values, and any other may quote the id.
            cause = "a value has the wrong type" if isinstance(error, exc.DataError) else ""
            cause = cause or _cause(error).replace(patient_id, "…")
            raise RetriableError(
                f"the hospital database refused the query ({cause}); "
                "check measurements.hospital.query"
            ) from None
        if len(rows) > _MOST_ROWS:
            raise RetriableError(
                f"the hospital query gave over {_MOST_ROWS} rows; make it filter by :patient_id"
            )
        return headings, [[_cell(value) for value in row] for row in rows]


def _engine(address: str, seconds: float) -> Engine:
    try:
        url = make_url(address)
        arguments = {}
        if url.drivername in ("postgresql", "postgresql+psycopg"):
            url = url.set(drivername="postgresql+psycopg")
            wait = max(2, math.ceil(seconds))
            arguments = {"connect_timeout": wait, "tcp_user_timeout": 1000 * wait}
        elif url.get_backend_name() == "sqlite":
            url = _existing(url)
        return create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args=arguments)
    except ImportError as error:
        raise PermanentError(
            f"measurements.hospital.url needs the driver {error.name}; install it beside opticdisc"
        ) from None
    except (exc.ArgumentError, ValueError):
        raise PermanentError(
            "measurements.hospital.url is no SQLAlchemy URL; write one like "
            "postgresql://reader@host/database"
        ) from None


def _existing(url: URL) -> URL:
    """SQLite would otherwise create a file that is missing."""
    name = (url.database or "").removeprefix("file:")
    return url.set(database=f"file:{name}").update_query_dict({"mode": "ro", "uri": "true"})


def _cause(error: exc.SQLAlchemyError) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def _cell(value: object) -> str:
    if isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone()  # photographs are dated in local time
    return "" if value is None else str(value)
