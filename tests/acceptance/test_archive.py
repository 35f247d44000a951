"""Against Orthanc: all outputs, forwarding, Storage Commitment, and pulling studies."""

import datetime as dt
import time
from dataclasses import replace
from io import BytesIO

import pytest
from pydicom import dcmread

from dicom_io.stand_in import as_file
from tests.hospital import DAY, Hospital, visit
from tests.servers import Orthanc, free_port
from worker import housekeeping

FORWARD = "function OnStoredInstance(id) SendToModality(id, 'worker') end"


def site_with_archive(folder, options=None, **pacs):
    port = free_port()
    orthanc = Orthanc(DicomModalities={"worker": ["OPTICDISC", "127.0.0.1", port]}, **options or {})
    hospital = Hospital(folder, {"dicom": {"port": port}}, pacs={"port": orthanc.port} | pacs)
    hospital.port = port
    return orthanc, hospital


def test_all_four_outputs_join_the_source_study_and_forwarding_makes_no_loop(tmp_path):
    (tmp_path / "forward.lua").write_text(FORWARD)
    options = {"LuaScripts": [str(tmp_path / "forward.lua")]}
    orthanc, hospital = site_with_archive(tmp_path, options, outputs=["sr", "pdf", "seg", "sc"])
    with orthanc, hospital:
        for photograph in visit("A"):
            orthanc.request("/instances", as_file(photograph))
        hospital.wait(lambda: any(event["to"] == "pacs" for event in hospital.events("delivered")))
        hospital.wait_until_idle()
        stored = [dcmread(BytesIO(file)) for file in orthanc.files()]
        hospital.wait(lambda: len(hospital.events("received")) == len(stored))
        time.sleep(1.5)  # past the quiet period, which a loop would need
        hospital.wait_until_idle()
        assert len(orthanc.request("/instances")) == len(stored)
        assert len(orthanc.request("/studies")) == 1
    assert {d.SOPClassUID.keyword for d in stored} >= {
        "Comprehensive3DSRStorage",
        "EncapsulatedPDFStorage",
        "SegmentationStorage",
        "SecondaryCaptureImageStorage",
    }
    assert len(hospital.json("objects", "list", "--own")) == len(stored) - 2
    assert hospital.json("objects", "list") == []


def test_fetching_with_send_makes_up_for_what_was_not_forwarded(tmp_path):
    orthanc, hospital = site_with_archive(tmp_path)
    forwarded, missed = visit("A"), visit("B")
    with orthanc, hospital:
        hospital.send(*forwarded)
        hospital.wait_for_messages(1)
        for photograph in (*forwarded, *missed):
            orthanc.request("/instances", as_file(photograph))
        hospital.run("fetch", "--since", DAY, "--send")
        hospital.wait_until_idle()
        hospital.wait(lambda: hospital.json("deliveries", "list") == [])
    assert [oru["PID.F3.R1.C1"] for oru in hospital.messages] == ["A", "B"]


def test_what_the_archive_does_not_confirm_is_sent_again(tmp_path):
    (tmp_path / "lose.lua").write_text(
        "lost = false\n"
        "function ReceivedInstanceFilter() local keep = lost; lost = true; return keep end"
    )
    options = {"LuaScripts": [str(tmp_path / "lose.lua")]}
    orthanc, hospital = site_with_archive(tmp_path, options, commitment=True, outputs=["sr", "pdf"])
    with orthanc, hospital:
        hospital.send(*visit("A"))
        hospital.wait(lambda: hospital.json("audit", "--action", "committed"))
        assert len(orthanc.files()) == 2
    assert [event["to"] for event in hospital.events("delivered")].count("pacs") == 2
    assert hospital.json("deliveries", "list") == []


@pytest.mark.parametrize("retrieve", ["get", "move"])
def test_fetching_tells_nobody_resumes_and_restores_cleared_pixels(tmp_path, retrieve):
    orthanc, hospital = site_with_archive(tmp_path, retrieve=retrieve)
    a, b, early = visit("A"), visit("B", "L"), visit("A", "R", day=DAY - dt.timedelta(days=400))
    with orthanc, hospital:
        for photograph in (*a, *b, *early):
            orthanc.request("/instances", as_file(photograph))
        [first] = hospital.json("fetch", "--patient", "B")
        [second] = hospital.json("fetch", "--since", DAY)
        assert (first["fetched"], second["fetched"], second["already_fetched"]) == (1, 1, 1)
        hospital.wait_until_idle()
        assert [study["state"] for study in hospital.json("studies", "list")] == ["reported"] * 2
        assert (hospital.messages, len(orthanc.files())) == ([], 4)

        site = hospital.site()
        housekeeping.tidy(replace(site, clock=lambda: time.time() + 100 * 86400))
        assert not list(site.files.root.rglob("*.dcm"))
        [done] = hospital.json("reprocess", "--patient", "A", "--full", "--send")
        assert done["reprocessed"] == 1
        [oru] = hospital.wait_for_messages(1)
    assert oru["PID.F3.R1.C1"] == "A"
    assert len(list(site.files.root.rglob("*.dcm"))) == 2
    [study] = hospital.json("studies", "list", "--patient", "A")
    assert all(eye["finding"] for eye in study["findings"])
