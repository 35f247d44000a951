import os
import re
import subprocess

import pytest

from config.settings import TEMPLATE, ConfigurationError, load
from dicom_io.stand_in import as_file
from tests.hospital import COMMAND, DAY, Hospital, visit
from tests.servers import free_port


def test_the_demo_runs_the_main_job_and_ignores_a_sites_variables(tmp_path):
    environment = os.environ | {"OPTICDISC_DATA_DIR": str(tmp_path / "site")}
    command = [*COMMAND, "demo", "--out", tmp_path / "demo"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "EXAMPLE VALUES" in done.stdout
    assert "Probabilities" in done.stdout
    assert (tmp_path / "demo/report.pdf").read_bytes().startswith(b"%PDF")
    assert not (tmp_path / "site").exists()


def test_an_admins_day(tmp_path):
    well, nameless = visit("007"), visit("", "L")
    uid = well[0].StudyInstanceUID
    with Hospital(tmp_path) as hospital:
        assert all(check["ok"] for check in hospital.json("doctor"))
        hospital.send(*well, *nameless)
        hospital.wait_until_idle()
        assert "1 held" in hospital.run("status", status=1)
        assert "no patient id" in hospital.run("studies", "list", "--state", "held")
        mend = ("studies", "reassign", nameless[0].StudyInstanceUID, "--patient-id", "7")
        assert "add --name" in hospital.run(*mend, status=2)
        hospital.run(*mend, "--name", "Example^Other")
        hospital.wait_for_messages(2)
        hospital.wait_until_idle()
        assert hospital.json("status")[0]["held"] == 0
        assert [s["study_uid"] for s in hospital.json("studies", "list", "--patient", "007")] == [
            uid
        ]

        assert uid in hospital.run("studies", "show", hospital.events("received")[0]["study"])
        assert "no study has this UID" in hospital.run("studies", "retract", 1, status=2)

        hospital.stop_peer("ehr")
        assert "FAIL  ehr" in hospital.run("doctor", status=1)
        hospital.run("studies", "retract", uid, "--reason", "wrong chart")
        hospital.wait(lambda: hospital.events("postponed"))
        assert hospital.json("deliveries", "list", "--destination", "ehr")[0]["state"] == "pending"
        hospital.start_peer("ehr")
        hospital.wait_for_messages(3)
        shown = hospital.run("studies", "show", uid)
        assert all(word in shown for word in ("WITHDRAWN", "retracted", "delivered", "received"))
        hospital.wait_until_idle()
        hospital.run("patients", "erase", "007", "--yes")
        assert "no study has this UID" in hospital.run("studies", "show", uid, status=2)


def test_reprocessing_previews_changes_nothing_and_sends_only_when_told(tmp_path):
    photographs, table = visit("A"), tmp_path / "late.csv"
    table.write_text(f"patient_id,eye,date,rnfl_global,bmo_mrw,md\nA,R,{DAY},48,110,-16\n")
    with Hospital(tmp_path, {"measurements": {"recent_days": 0}}) as hospital:
        hospital.send(*photographs)
        hospital.wait_until_idle()
        hospital.run("measurements", "import", table)
        hospital.wait_until_idle()
        before = hospital.run("studies", "show", photographs[0].StudyInstanceUID, "--json")
        [preview] = hospital.json("reprocess", "--dry-run", "--full")
        assert preview["before"][0]["finding"] != preview["after"][0]["finding"] == "glaucomatous"
        assert hospital.run("studies", "show", photographs[0].StudyInstanceUID, "--json") == before

        assert hospital.json("reprocess", "--finding", "glaucomatous")[0]["reprocessed"] == 0
        assert hospital.json("reprocess", "--since", DAY)[0]["reprocessed"] == 1
        hospital.wait_until_idle()
        assert len(hospital.json("studies", "list", "--finding", "glaucomatous")) == 1
        assert len(hospital.messages) == 1
        assert len(hospital.events("analysed")) == 2
        hospital.run("reprocess", "--send")
        hospital.wait_for_messages(2)
    assert b"Revision 2" in hospital.raw_messages[1]


def test_routes_test_explains_each_rule(tmp_path):
    routes = [
        {"name": "van", "calling_ae": "VAN", "send_to": ["pacs"]},
        {
            "name": "rest",
            "attributes": {"Modality": "XC"},
            "only_findings": {"ehr": ["glaucomatous"]},
        },
    ]
    (tmp_path / "in.dcm").write_bytes(as_file(visit("A", "R")[0]))
    told = Hospital(tmp_path, {"routes": routes}).run("routes", "test", tmp_path / "in.dcm")
    assert "'van' does not match: calling_ae" in told
    assert "ehr, only if glaucomatous" in told
    routes[1]["attributes"] = {"Modalty": "XC"}
    assert "no DICOM keyword" in Hospital(tmp_path, {"routes": routes}).run("serve", status=2)


def test_init_writes_a_private_configuration_whose_comments_are_valid_too(tmp_path):
    hospital, path = Hospital(tmp_path), tmp_path / "new.toml"
    hospital.run("init", path)
    assert "exists" in hospital.run("init", path, status=2)
    assert (load(path).destinations[0].outputs, path.stat().st_mode & 0o777) == (
        ("sr", "pdf"),
        0o600,
    )
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", TEMPLATE.read_text()))
    assert load(path).hl7.port == 2576


def test_a_password_is_never_printed(tmp_path):
    port = free_port()
    (tmp_path / "url").write_text(f"postgresql://user:hunter2@127.0.0.1:{port}/x\n")
    settings = {
        "database": {"url_file": "url"},
        "broker": {"url": f"redis://:hunter2@127.0.0.1:{port}"},
    }
    hospital = Hospital(tmp_path, settings)
    printed = hospital.run("doctor", status=1) + hospital.run("status", status=75)
    assert all(text in printed for text in ("FAIL  broker", "FAIL  database"))
    assert "hunter2" not in printed + repr(load(hospital.config))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dicom]\nprot = 1", "dicom.prot: unknown key; remove it, or write `port`"),
        ("port = 1", "move it to its own section"),
        ("[dicom]\nport = 70000", "dicom.port"),
        ('[dicom]\nhost = "0.0.0.0"', "dicom.senders"),
        ('[monitoring]\nhost = "0.0.0.0"', "monitoring.senders"),
        ('[[routes]]\nname = "x"\nsend_to = ["pacs"]', "names no destination"),
        ("[dicom", "not valid UTF-8 TOML"),
    ],
)
def test_a_bad_configuration_names_the_key_and_the_remedy(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=re.escape(message)):
        load(tmp_path / "bad.toml")


def test_paths_start_at_the_file_and_the_environment_outranks_it(tmp_path, monkeypatch):
    (tmp_path / "site.toml").write_text('\ufeff[dicom]\r\nport = 104\r\nae_title = "X"', "utf-8")
    monkeypatch.setenv("OPTICDISC_CONFIG", str(tmp_path / "site.toml"))
    monkeypatch.setenv("OPTICDISC_DICOM__PORT", "2000")
    settings = load()
    assert (settings.data_dir, settings.dicom.port, settings.dicom.ae_title) == (
        tmp_path / "data",
        2000,
        "X",
    )


def test_the_file_that_init_wrote_is_found_without_being_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPTICDISC_CONFIG", raising=False)
    assert not load().destinations
    subprocess.run([*COMMAND, "init"], check=True)
    assert [destination.name for destination in load().destinations] == ["pacs"]
