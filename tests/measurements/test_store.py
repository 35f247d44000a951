"""Replacement, withdrawal, news and erasure, on both databases."""

import tracemalloc

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from clinical.errors import PermanentError
from clinical.identity import Merge
from clinical.patient import PatientId
from db.measurements import batches, bulk, store
from db.tables import metadata
from tests.measurements.desk import HEADER
from worker.measurements.files import Observer, import_file

WIDE = f"{HEADER},md,rnfl_global"
FIRST, CORRECTED = "P,R,2024-01-01,-1,90", "P,R,2024-01-01,-2,"


@pytest.fixture
def store_desk(either_desk):
    either_desk.load(WIDE, FIRST)
    assert either_desk.news() == {"P": "recent"}
    return either_desk


def add_merge(desk, retired, surviving):
    with desk.site.db.write() as tx:
        merged = [Merge(PatientId(retired), PatientId(surviving))]
        return batches.add(tx, batches.Route.HL7, "HL7 message", 1, merged=merged, digest=retired)


def test_the_migration_builds_the_declared_tables(either_desk):
    with either_desk.site.db.read() as tx:
        differences = compare_metadata(MigrationContext.configure(tx), metadata)
    assert [d for d in differences if "measurement_" in str(d) or "merges" in str(d)] == []


def test_a_cumulative_export_adds_only_its_new_rows(store_desk):
    assert store_desk.load(WIDE, FIRST).import_id is None
    outcome = store_desk.load(WIDE, "Q,L,2024-01-02,-3,", FIRST)
    assert (outcome.new, outcome.known, len(store_desk.rows())) == (1, 1, 2)
    assert store_desk.news() == {"Q": "recent"}


def test_a_correction_replaces_one_exam_and_can_be_withdrawn(store_desk):
    number = store_desk.load(WIDE, CORRECTED).import_id
    assert store_desk.usable() == {"R md": -2, "R rnfl_global": 90}
    assert [v.exam.values for v in store_desk.history().versions if v.state == "replaced"] == [
        {"md": -1}
    ]
    assert store_desk.news() == {"P": "all"}

    assert store_desk.withdraw(number)
    assert store_desk.usable() == {"R md": -1, "R rnfl_global": 90}
    assert store_desk.news() == {"P": "all"}
    assert not store_desk.withdraw(number)
    with pytest.raises(PermanentError, match="there is no import 99"):
        store_desk.withdraw(99)
    assert store_desk.load(WIDE, CORRECTED).new == 1


def test_an_old_file_undoes_no_correction_and_says_so(store_desk):
    store_desk.load(WIDE, CORRECTED)
    assert store_desk.load(WIDE, FIRST).outdated == 1
    store_desk.load(f"{WIDE},disc_area", f"{FIRST},2")
    assert store_desk.usable() == {"R md": -2, "R rnfl_global": 90, "R disc_area": 2}


def test_another_kind_on_the_same_day_is_no_correction(store_desk):
    store_desk.load(f"{HEADER},disc_area", "P,R,2024-01-01,2")
    assert store_desk.news() == {"P": "recent"}


def test_two_results_for_one_exam_in_a_file_are_both_reported_and_neither_stored(either_desk):
    agreeing = ["Q,R,2024-01-01,-1,", "Q,R,2024-01-01,-1,", "Q,R,2024-01-01,,90"]
    outcome = either_desk.load(WIDE, FIRST, *agreeing, CORRECTED)
    assert [remark.line for remark in either_desk.remarks] == [2, 6]
    assert outcome.bad == 2
    assert either_desk.usable() == {}
    assert either_desk.usable("Q") == {"R md": -1, "R rnfl_global": 90}


def test_a_repeated_test_beats_the_unreliable_one_beside_it(desk):
    desk.load(f"{HEADER},md,false_positives", "P,R,2024-01-01,-2,0", "P,R,2024-01-01,1,40")
    assert desk.usable() == {"R md": -2}


def test_a_correction_may_name_the_issuer_or_its_alias(desk):
    desk.configure(issuer_aliases=[["A", "ALPHA"]])
    for issuer, md in (("", -1), ("A", -2), ("ALPHA", -3)):
        desk.load(f"{HEADER},md", f"P,R,2024-01-01,{md}", issuer=issuer)
        assert desk.usable() == {"R md": md}
    desk.load(f"{HEADER},md", "P,R,2024-01-01,-9", issuer="B")
    assert {"md": -3} in [exam.values for exam in desk.history().exams]


def test_news_and_corrections_follow_merges(store_desk):
    add_merge(store_desk, "P", "Q")
    add_merge(store_desk, "Q", "S")
    assert store_desk.news() == dict.fromkeys("PQS", "all")
    store_desk.load(WIDE, "S,L,2024-01-01,-5,")
    assert store_desk.news() == dict.fromkeys("PQS", "recent")
    store_desk.load(WIDE, "S,R,2024-01-01,-2,")
    assert store_desk.news() == dict.fromkeys("PQS", "all")
    assert store_desk.usable("P") == {"R md": -2, "R rnfl_global": 90, "L md": -5}


def test_a_wrong_merge_can_be_withdrawn(store_desk):
    number = add_merge(store_desk, "P", "Q")
    store_desk.news()
    store_desk.withdraw(number)
    assert store_desk.usable("Q") == {}
    assert store_desk.news() == {"P": "all", "Q": "all"}


def test_erasing_leaves_no_trace_and_spares_the_same_id_of_another_issuer(store_desk):
    store_desk.load(WIDE, CORRECTED)
    store_desk.load(WIDE, FIRST, issuer="ELSEWHERE")
    add_merge(store_desk, "P", "Q")
    with store_desk.site.db.write() as tx:
        assert store.erase(tx, [PatientId("P"), PatientId("Q")]) == 3
    assert [row.issuer for row in store_desk.rows()] == ["ELSEWHERE"]
    assert store_desk.rows("patient_merges") == []
    assert {row.digest for row in store_desk.rows("measurement_batches")} == {None}


def test_an_interrupted_import_is_completed_by_running_it_again(either_desk, monkeypatch):
    monkeypatch.setattr(bulk, "_MOVED_AT_ONCE", 10)
    monkeypatch.setattr(bulk, "_STAGED_AT_ONCE", 7)
    path = either_desk.folder / "many.csv"
    path.write_text(WIDE + "".join(f"\nP{n % 5},R,2024-01-{n % 7 + 1:02},-1," for n in range(35)))

    def interrupt(done):
        if done > 0.85:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_file(either_desk.site, path, Observer(progress=interrupt))
    [batch] = either_desk.rows("measurement_batches")
    assert (batch.rows, batch.complete) == (20, False)
    assert either_desk.load_file(path).new == 15
    assert len({(row.patient_id, row.date) for row in either_desk.rows()}) == 35
    assert len(either_desk.news()) == 5


def test_memory_does_not_grow_with_the_file(desk, monkeypatch):
    monkeypatch.setattr(bulk, "_STAGED_AT_ONCE", 500)

    def peak(rows):
        path = desk.folder / "many.csv"
        path.write_text(WIDE + "".join(f"\n{n:032},R,2024-01-01,-1,90" for n in range(rows)))
        tracemalloc.start()
        import_file(desk.site, path)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(6000) * 1.5 > peak(24_000)


def test_reading_and_sweeping_scan_no_growing_table(desk):
    desk.load(WIDE, FIRST)
    statements = []
    with desk.site.db.write() as tx:
        driver = tx.connection.driver_connection
        driver.set_trace_callback(statements.append)
        store.history(tx, "P")
        store.has_news(tx)
        store.announce(tx, 0, 14, lambda *_: None)
        driver.set_trace_callback(None)
        steps = [
            row[3] for sql in statements for row in driver.execute(f"EXPLAIN QUERY PLAN {sql}")
        ]
    assert {step for step in steps if step.startswith("SCAN")} == {
        "SCAN measurement_parts USING INDEX ix_measurement_parts_pending"
    }
