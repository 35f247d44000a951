"""For each schema version, the rows that it wrote and what its reports said."""

import base64
import datetime as dt
import json
from pathlib import Path

from sqlalchemy import MetaData, select

FOLDER = Path(__file__).parent
_TEXT_TO = {bytes: base64.b64decode, dt.date: dt.date.fromisoformat, dt.time: dt.time.fromisoformat}


def tables_of(tx):
    """As that database has them, whatever today's code declares."""
    metadata = MetaData()
    metadata.reflect(tx)
    return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def dump(tx, version, names):
    def text(value):
        return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

    tables = [table for table in tables_of(tx) if table.name in names]
    lines = [
        json.dumps([table.name, dict(row)], default=text) + "\n"
        for table in tables
        for row in tx.execute(select(table)).mappings()
    ]
    (FOLDER / f"{version}.jsonl").write_text("".join(lines))


def rows(version):
    return [json.loads(line) for line in (FOLDER / f"{version}.jsonl").read_text().splitlines()]


def load(tx, version):
    tables = {table.name: table for table in tables_of(tx)}
    for name, row in rows(version):
        for column in tables[name].c:
            if (parse := _TEXT_TO.get(column.type.python_type)) and row[column.name] is not None:
                row[column.name] = parse(row[column.name])
        tx.execute(tables[name].insert(), row)
