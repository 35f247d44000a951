"""The hospital's own database."""

import socket
import sqlite3
import time

import psycopg
import pytest

from clinical.errors import PermanentError, RetriableError
from clinical.patient import Patient
from config.measurements import HospitalDatabase
from tests.measurements.test_store import add_merge
from tests.servers import free_port
from worker.measurements import hospital

QUERY = """SELECT mrn AS patient_id, side AS eye, taken AS date, md
FROM fields WHERE mrn = :patient_id"""


def new_warehouse(server):
    """Its URL, and a connection that may write."""
    url = server.new_database()
    connection = psycopg.connect(url.replace("+psycopg", ""), autocommit=True)
    connection.execute("CREATE TABLE fields (mrn text, side text, taken timestamp, md numeric)")
    connection.execute("INSERT INTO fields VALUES ('P', 'OD', '2026-03-02 09:00', -1.25)")
    return url, connection


@pytest.fixture
def warehouse(desk, postgres_server):
    url, connection = new_warehouse(postgres_server)
    point(desk, url=url, query=QUERY)
    with connection:
        yield connection


def point(desk, **settings):
    desk.configure(measurements={"hospital": settings})


def refresh(desk, patient_id="P"):
    hospital.refresh(desk.site, Patient(id=patient_id))
    return desk.usable(patient_id), desk.news()


def test_new_corrected_and_vanished_exams(desk, warehouse):
    hospital.check(desk.site)
    assert refresh(desk) == ({"R md": -1.25}, {"P": "recent"})
    assert refresh(desk) == ({"R md": -1.25}, {})
    for md in (-3, -1.25):
        warehouse.execute("UPDATE fields SET md = %s", [md])
        assert refresh(desk) == ({"R md": md}, {"P": "all"})
    warehouse.execute("DELETE FROM fields")
    assert refresh(desk) == ({}, {"P": "all"})
    assert refresh(desk) == ({}, {})


def test_rows_are_found_under_a_retired_id_and_after_they_have_moved(desk, warehouse):
    add_merge(desk, "P", "Q")
    assert refresh(desk, "Q")[0] == {"R md": -1.25}
    warehouse.execute("UPDATE fields SET mrn = 'Q'")
    assert refresh(desk, "Q")[0] == {"R md": -1.25}
    assert refresh(desk, "Q")[1] == {}


def test_bad_contradicting_and_foreign_rows_are_not_used(desk, warehouse):
    point(desk, query=QUERY.replace("mrn = :", "upper(mrn) = :"))
    rows = [("P", "OU", -1), ("p", "OS", -2), ("P", "OD", -7)]
    warehouse.cursor().executemany(
        "INSERT INTO fields VALUES (%s, %s, '2026-03-02 09:00', %s)", rows
    )
    assert refresh(desk)[0] == {}
    assert "different results" in desk.refusals()
    assert desk.usable("p") == {}
    assert refresh(desk)[1] == {}


def test_an_id_is_a_bound_value(desk, warehouse):
    warehouse.execute("UPDATE fields SET mrn = %s", ["O'Neil 5%"])
    assert refresh(desk, "O'Neil 5%")[0] == {"R md": -1.25}


def test_a_query_cannot_write_although_its_account_could(desk, warehouse):
    warehouse.execute("CREATE SEQUENCE visits")
    point(desk, query=f"{QUERY} AND nextval('visits') > 0")
    with pytest.raises(RetriableError, match="read-only"):
        refresh(desk)


def test_a_wrong_query_names_its_cause_but_no_patient(desk, warehouse):
    point(desk, query=QUERY.replace("side AS eye", "side"))
    with pytest.raises(PermanentError, match="no column is named eye"):
        hospital.check(desk.site)
    point(desk, query=QUERY.replace("mrn = :", "7 = :"))
    with pytest.raises(RetriableError, match="refused the query") as refusal:
        refresh(desk, "SECRET")
    assert "SECRET" not in str(refusal.value)


def test_what_was_fetched_outlasts_an_outage(desk, warehouse):
    refresh(desk)
    point(desk, url=f"postgresql://reader:hunter2@127.0.0.1:{free_port()}/eyes")
    with pytest.raises(RetriableError, match="cannot be reached") as refusal:
        refresh(desk)
    assert "hunter2" not in str(refusal.value)
    assert desk.usable() == {"R md": -1.25}


def test_a_silent_server_costs_one_timeout_and_is_then_left_alone(desk):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://reader@127.0.0.1:{silent.getsockname()[1]}/eyes"
        point(desk, url=url, query=QUERY, timeout_seconds=0.2)
        started = time.monotonic()
        for reason in ("no answer in 0.2 s", "a moment ago"):
            with pytest.raises(RetriableError, match=reason):
                refresh(desk)
        assert time.monotonic() - started < 1.9


def test_sqlite_is_read_and_never_created(desk):
    path = desk.folder / "clinic.db"
    point(desk, url=f"sqlite:///{path}", query=QUERY, pause_seconds=0)
    with pytest.raises(RetriableError):
        refresh(desk)
    assert not path.exists()
    connection = sqlite3.connect(path)
    connection.execute("CREATE TABLE fields AS SELECT 'P' mrn, 'L' side, '2026-03-02' taken, -4 md")
    connection.close()
    assert refresh(desk)[0] == {"L md": -4}


@pytest.mark.parametrize("query", ["DELETE FROM a WHERE b = :patient_id", "SELECT * FROM fields"])
def test_only_a_select_for_one_patient_can_be_configured(query):
    with pytest.raises(ValueError, match="the query must"):
        HospitalDatabase(url="sqlite://", query=query)
