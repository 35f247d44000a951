"""A real Visucam photograph in; an SR in a real PACS and an ORU in the EHR."""

import subprocess
from io import BytesIO

import pytest
from pydicom import dcmread

from tests.hospital import Hospital
from tests.servers import NO_DELAY, program


def numbers(item):
    """Every numeric value of an SR, by code."""
    for child in item.get("ContentSequence", ()):
        for value in child.get("MeasuredValueSequence", ()):
            yield child.ConceptNameCodeSequence[0].CodeValue, float(value.NumericValue)
        yield from numbers(child)


@pytest.mark.parametrize("mode", ["embedded", "hospital"])
def test_the_main_job(mode, request, tmp_path, orthanc, visucam):
    settings = {}
    if mode == "hospital":
        settings = {
            "database": {"url": request.getfixturevalue("postgres_server").new_database()},
            "broker": {"url": request.getfixturevalue("redis_server").url},
        }
    hospital = Hospital(
        tmp_path, settings, pacs={"port": orthanc.port}, workers=2 if settings else 0
    )
    (tmp_path / "oct.csv").write_text("patient_id,eye,date,rnfl_global\n601,R,2015-02-10,87\n")
    hospital.run("measurements", "import", tmp_path / "oct.csv")
    with hospital:
        address = ["-aec", "OPTICDISC", "127.0.0.1", str(hospital.port)]
        subprocess.run([program("echoscu"), *address], check=True, env=NO_DELAY)
        subprocess.run([program("storescu"), "-xy", *address, visucam], check=True, env=NO_DELAY)
        [oru] = hospital.wait_for_messages(1)
        [file] = hospital.wait(orthanc.files)

    (tmp_path / "sr.dcm").write_bytes(file)
    verdict = subprocess.run(
        [program("dciodvfy"), tmp_path / "sr.dcm"], capture_output=True, text=True
    )
    assert "Comprehensive" in verdict.stderr
    assert not [line for line in verdict.stderr.splitlines() if "Error" in line]
    sr, source = dcmread(BytesIO(file)), dcmread(visucam)
    assert (sr.StudyInstanceUID, sr.PatientID) == (source.StudyInstanceUID, "601")
    assert ("131264", 87) in set(numbers(sr))

    assert (oru["MSH.F9.R1.C1"], oru["PID.F3.R1.C1"]) == ("ORU", "601")
    [rnfl] = [obx for obx in oru.segments("OBX") if str(obx[3]).startswith("86301-9")]
    assert float(str(rnfl[5])) == 87

    [study] = hospital.json("studies", "show", source.StudyInstanceUID)
    [eye] = study["revisions"][0]["eyes"]
    assert (eye["eye"], eye["measurements"]["rnfl_global"]["date"]) == ("R", "2015-02-10")
    assert eye["finding"] is not None
    assert sum(eye["probabilities"].values()) == pytest.approx(1)
