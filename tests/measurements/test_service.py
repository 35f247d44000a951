"""Each route through the running service, up to the message that the EHR receives."""

import ssl

import pytest
import trustme
from pydicom import dcmread

from tests.hospital import DAY, Hospital, visit
from tests.measurements import examples
from tests.measurements.desk import HEADER
from tests.measurements.examples import GLOBAL_RIGHT, MD_LEFT, MD_RIGHT, code, merge, obx, oru
from tests.measurements.test_hospital import QUERY, new_warehouse
from tests.servers import free_port


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, postgres_server):
    folder, port, authority = tmp_path_factory.mktemp("hospital"), free_port(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "ours.pem"
    )
    url, warehouse = new_warehouse(postgres_server)
    source = {
        "url": url,
        "query": QUERY,
        "recheck_seconds": 1,
        "wait_seconds": 1,
        "pause_seconds": 0.2,
    }
    settings = {
        "hl7": {"port": port, "tls": {"ca": "ca.pem", "certificate": "ours.pem"}},
        "measurements": {"folder": {"path": "inbox", "settle_seconds": 0.2}, "hospital": source},
    }
    with warehouse, Hospital(folder, settings) as hospital:
        hospital.hl7_port, hospital.authority, hospital.warehouse = port, authority, warehouse
        yield hospital


def engine(hospital, issuer):
    context = ssl.create_default_context(cafile=hospital.folder / "ca.pem")
    if issuer:
        issuer.issue_cert("engine.example").configure_cert(context)
    return examples.engine(hospital.hl7_port, context)


def reported(hospital, patient_id, values):
    """Wait until the patient's newest result holds exactly these LOINC values, and return it."""

    def newest():
        own = [m for m in hospital.messages if m["PID.F3.R1.C1"] == patient_id]
        results = [s for s in own[-1].segments("OBX") if str(s[11]) == "P"] if own else []
        held = {str(s[3][0][0]): float(str(s[5])) for s in results if str(s[3]).endswith("^LN")}
        return own[-1] if own and held == values else None

    return hospital.wait(newest)


def test_an_import_corrects_the_report_and_so_does_its_withdrawal(hospital):
    hospital.send(*visit("CSV"))
    reported(hospital, "CSV", {})
    (hospital.folder / "a.csv").write_text(f"{HEADER},md\nCSV,OS,{DAY},-7.5\n")
    [summary] = hospital.json("measurements", "import", hospital.folder / "a.csv")
    reported(hospital, "CSV", {MD_LEFT: -7.5})
    hospital.run("measurements", "withdraw", summary["import_id"])
    reported(hospital, "CSV", {})


def test_the_watched_folder(hospital):
    hospital.send(*visit("DROP"))
    export = f"PatientID;Eye;ExamDate;RNFLMean_G\nDROP;R;{DAY:%d.%m.%Y};61,0\n"
    (hospital.folder / "inbox/heyex.csv").write_text(export, "utf-16")
    assert "HEYEX export" in str(reported(hospital, "DROP", {GLOBAL_RIGHT: 61}))


def test_dicom(hospital):
    exams = [examples.visual_field(), examples.humphrey_report(), examples.refraction()]
    for exam in exams:
        exam.PatientID = "DCM"
    hospital.send(*visit("DCM"))
    hospital.send(*exams)
    reported(hospital, "DCM", {MD_RIGHT: -2.1, MD_LEFT: -3.25})
    hospital.wait(lambda: any(b"|-2.75|" in message for message in hospital.raw_messages))


def test_another_devices_picture_makes_no_study(hospital, shared):
    sclera = dcmread(shared / "data/devices/iolmaster700_sclera.dcm")
    hospital.send(sclera)
    assert hospital.events("received")[-1]["study"] is None


def test_hl7_over_tls_with_a_correction_and_a_merge(hospital):
    hospital.send(*visit("OLD"))
    with engine(hospital, hospital.authority) as send:
        assert code(send(oru(obx(MD_RIGHT, -4, "dB"), patient="OLD"))) == "AA"
        ours = reported(hospital, "OLD", {MD_RIGHT: -4})
        assert code(send(str(ours))) == "AA"
        send(merge("OLD", "NEW"))
        reported(hospital, "NEW", {MD_RIGHT: -4})
        send(oru(obx(MD_RIGHT, -6, "dB", "C"), patient="NEW"))
        reported(hospital, "NEW", {MD_RIGHT: -6})
    states = [exam["state"] for exam in hospital.json("measurements", "show", "NEW")]
    assert states == ["replaced", "current"]
    assert len(hospital.json("studies", "list", "--patient", "NEW")) == 1
    assert "OLD" not in hospital.log()


@pytest.mark.parametrize("issuer", [None, trustme.CA()], ids=["none", "foreign"])
def test_tls_turns_away_a_peer_without_a_trusted_certificate(hospital, issuer):
    try:
        with engine(hospital, issuer) as send:
            answer = send(merge("X", "Y"))
    except OSError:
        answer = None
    assert answer is None


def test_the_hospital_database_is_asked_again_and_an_outage_is_named(hospital):
    hospital.send(*visit("P"))
    reported(hospital, "P", {MD_RIGHT: -1.25})
    hospital.warehouse.execute("UPDATE fields SET md = -9")
    reported(hospital, "P", {MD_RIGHT: -9})

    hospital.warehouse.execute("ALTER TABLE fields RENAME TO away")
    hospital.warehouse.execute("INSERT INTO away VALUES ('LATE', 'L', %s, -3)", [DAY])
    hospital.send(*visit("LATE"))
    assert "A corrected report follows" in str(reported(hospital, "LATE", {}))
    hospital.warehouse.execute("ALTER TABLE away RENAME TO fields")
    reported(hospital, "LATE", {MD_LEFT: -3})
