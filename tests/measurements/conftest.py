import pytest

from tests.measurements.desk import Desk


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as desk:
        yield desk


@pytest.fixture
def either_desk(tmp_path, database_url):
    """On SQLite and on PostgreSQL."""
    with Desk(tmp_path, database={"url": database_url}) as desk:
        yield desk
