"""Retention, erasure, the audit trail and the schema."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, select

from clinical.errors import PermanentError
from clinical.patient import Patient, PatientId
from db import audit
from db.database import Database
from db.tables import metadata
from tests.hospital import visit
from worker import corrections, erasure, housekeeping

DAYS = 86400


def everything_stored(clinic):
    with clinic.site.db.read() as tx:
        rows = repr([tx.execute(select(table)).all() for table in metadata.sorted_tables]).encode()
    files = (path for path in clinic.site.settings.data_dir.rglob("*") if path.is_file())
    return rows + b"".join(path.read_bytes() for path in files if "bundles" not in path.parts)


def test_retention_clears_pixels_but_never_what_is_undelivered_or_held(any_clinic):
    clinic = any_clinic
    [done], [held], [owed], [aside] = (visit(name, "R") for name in ("done", "", "owed", "aside"))
    aside.Modality = "ES"
    clinic.receive(done, held, aside)
    clinic.work()
    clinic.peers["ehr"].close()
    clinic.receive(owed)
    clinic.work()
    housekeeping.tidy(clinic.site)
    assert len(clinic.files()) == 4
    clinic.now += 15 * DAYS
    housekeeping.tidy(clinic.site)
    assert len(clinic.files()) == 3
    clinic.now += 80 * DAYS
    clinic.site.files.begin().keep()  # as a crash before the commit leaves it
    abandoned = clinic.site.files.begin().path
    housekeeping.tidy(clinic.site)
    assert [bool(clinic.images(d)[0].file) for d in (done, held, owed)] == [False, True, True]
    assert (len(clinic.files()), abandoned.exists()) == (2, False)
    assert len(clinic.reports(done)) == 1
    clinic.start_peer("ehr")
    clinic.work()
    assert clinic.chart()[-1] == ("owed", "P")


def test_a_correction_after_retention_is_still_delivered(open_clinic):
    clinic = open_clinic(pacs={"outputs": ["sr", "pdf", "seg", "sc"]})
    clinic.measure("A", rnfl_global=90)
    [photograph] = visit("A", "R")
    clinic.receive(photograph)
    clinic.work()
    clinic.now += 100 * DAYS
    housekeeping.tidy(clinic.site)
    clinic.measure("A", rnfl_global=60)
    clinic.work()
    clinic.work(after=3600)
    assert [row.state for row in clinic.deliveries(photograph, "pacs")] == ["delivered"] * 2


def test_erasing_leaves_no_trace_of_one_person_and_all_of_another(any_clinic):
    clinic = any_clinic
    gone, kept = visit("ID-GONE", name="Erased^Name"), visit("ID-KEPT")
    [aside] = visit("ID-GONE", "R", name="Erased^Name")
    aside.Modality = "ES"
    for patient_id in ("ID-GONE", "ID-KEPT"):
        clinic.measure(patient_id, rnfl_global=90)
    clinic.receive(*gone, *kept, aside)
    clinic.work()
    traces = [
        b"ID-GONE",
        b"Erased",
        gone[0].StudyInstanceUID.encode(),
        gone[0].SOPInstanceUID.encode(),
    ]
    assert all(trace in everything_stored(clinic) for trace in traces)
    assert erasure.erase(clinic.site, PatientId("ID-GONE")) == erasure.Erased(1, 3, 1)
    assert not [trace for trace in traces if trace in everything_stored(clinic)]
    assert clinic.reports(kept[0])[0].eyes[0].join.values
    assert len(clinic.files()) == 2


def test_erasing_the_wrong_patient_of_a_reassigned_study_keeps_the_right_ones_result(any_clinic):
    clinic, [photograph] = any_clinic, visit("ID-GONE", "R", name="Erased^Name")
    clinic.receive(photograph)
    clinic.work()
    corrections.reassign(
        clinic.site, photograph.StudyInstanceUID, patient=Patient(id="B", name="N")
    )
    with pytest.raises(PermanentError, match="yet to be"):
        erasure.erase(clinic.site, PatientId("ID-GONE"))
    clinic.work()
    erasure.erase(clinic.site, PatientId("ID-GONE"))
    assert [report.patient.id for report in clinic.reports(photograph)] == ["B"]
    assert not [trace for trace in (b"ID-GONE", b"Erased") if trace in everything_stored(clinic)]


def test_erasing_never_guesses_between_issuers(clinic):
    [here], [there] = visit("7", "R", issuer="HERE"), visit("7", "R", issuer="THERE")
    clinic.receive(here, there)
    clinic.work()
    with pytest.raises(PermanentError, match="--issuer"):
        erasure.erase(clinic.site, PatientId("7"))
    erasure.erase(clinic.site, PatientId("7", "HERE"))
    assert clinic.study(here) is None
    assert len(clinic.reports(there)) == 1


def test_the_audit_trail_has_every_step_names_nobody_and_cannot_be_changed(any_clinic):
    clinic, [photograph] = any_clinic, visit("SECRET-ID", "R", name="Secret^Name")
    clinic.receive(photograph)
    clinic.work()
    corrections.retract(clinic.site, photograph.StudyInstanceUID, "it was Secret's")
    with clinic.site.db.read() as tx:
        entries = list(audit.entries(tx))
    steps = ["received", "analysed", "assessed", "delivered", "delivered", "withdrawn", "retracted"]
    assert [entry.action for entry in reversed(entries)] == steps
    assert "secret" not in repr(entries).lower()
    for statement in ("DELETE FROM audit", "UPDATE audit SET action = ''"):
        with pytest.raises(exc.IntegrityError, match="append-only"), clinic.site.db.write() as tx:
            tx.exec_driver_sql(statement)


def test_the_migrations_build_the_tables_that_the_code_uses(database_url):
    with Database.open(database_url).read() as tx:
        assert compare_metadata(MigrationContext.configure(tx), metadata) == []


def test_a_database_from_a_newer_version_is_refused(database_url):
    with Database.open(database_url).write() as tx:
        tx.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(PermanentError, match="newer opticdisc"):
        Database.open(database_url)
