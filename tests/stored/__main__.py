"""Write the missing databases. Run it once, together with a new migration."""

import tempfile
from pathlib import Path

from clinical.patient import Patient
from db.database import Database, new_engine, schema_versions
from tests import stored
from tests.clinic import DAMAGED, Clinic
from tests.hospital import visit
from worker import corrections

with tempfile.TemporaryDirectory() as scratch:
    clinic = Clinic(Path(scratch))
    clinic.configure(
        {"destinations": [{"name": "ehr", "kind": "hl7", "port": clinic.ports["ehr"]}]}
    )
    [moved], [refused] = visit("A", "R", name="Пример^Пациент"), visit("C", "L")
    refused.ImageType = ["ORIGINAL", "PRIMARY", "", "FA"]
    clinic.measure("B", **DAMAGED)
    clinic.receive(moved, refused, *visit("", "L"))
    clinic.work()
    corrections.reassign(clinic.site, moved.StudyInstanceUID, patient=Patient(id="B", name="N"))
    clinic.peers["ehr"].close()
    clinic.work()
    for version in schema_versions():
        if not (stored.FOLDER / f"{version}.jsonl").exists():
            empty = Database(new_engine(f"sqlite:///{scratch}/{version}.db"))
            empty.upgrade(version)
            with empty.read() as then, clinic.site.db.read() as tx:
                stored.dump(tx, version, {table.name for table in stored.tables_of(then)})
    clinic.close()
