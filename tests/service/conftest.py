import pytest

from tests.clinic import Clinic


@pytest.fixture
def open_clinic(tmp_path):
    opened = []

    def make(*arguments, **options):
        opened.append(Clinic(tmp_path, *arguments, **options))
        return opened[-1]

    yield make
    for clinic in opened:
        clinic.close()


@pytest.fixture
def clinic(open_clinic):
    return open_clinic()


@pytest.fixture
def any_clinic(open_clinic, database_url):
    """On SQLite and on PostgreSQL."""
    return open_clinic(database_url)
