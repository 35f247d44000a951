import pytest

from tests import servers


def pytest_addoption(parser):
    parser.addoption("--studies", type=int, default=30, help="in each fault campaign")
    parser.addoption("--faults", type=int, default=10, help="in each fault campaign")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout, which is not part of the project."""
    folder = servers.REPOSITORY.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public data folder ../shared is absent")
    return folder


@pytest.fixture
def visucam(shared):
    return shared / "data/devices/visucam500_right_eye.dcm"


@pytest.fixture(scope="session")
def postgres_server():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.db'}"
    return request.getfixturevalue("postgres_server").new_database()


@pytest.fixture
def redis_server():
    with servers.Redis() as server:
        yield server


@pytest.fixture
def orthanc():
    with servers.Orthanc() as server:
        yield server
