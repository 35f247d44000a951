import json

import pytest

from db import codec, objects, revisions
from db.database import Database, new_engine, schema_versions
from tests import stored


def holds(new, old):
    """Whether `new` has everything that `old` has; later versions may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("version", schema_versions())
def test_what_each_schema_version_stored_opens_whole(version, database_url):
    then = Database(new_engine(database_url))
    then.upgrade(version)
    with then.write() as tx:
        stored.load(tx, version)
    then.close()

    db = Database.open(database_url)
    assert db.schema_version() == schema_versions()[-1]
    reports = [row for name, row in stored.rows(version) if name == "revisions"]
    assert len(reports) == 4
    with db.read() as tx:
        for row in reports:
            assert holds(
                json.loads(codec.encode(revisions.get(tx, row["id"]))), json.loads(row["report"])
            )
        for name, row in stored.rows(version):
            if name == "objects":
                copy = objects.get(tx, row["id"]).copy
                assert holds(json.loads(codec.encode(copy.outcome)), json.loads(row["outcome"]))
                assert copy.photograph.uid == row["uid"]
