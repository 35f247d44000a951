import subprocess

import cv2
import numpy as np
import pytest
from pydicom import dcmread, uid

from clinical.errors import PermanentError
from tests.servers import program


@pytest.fixture
def photograph(retina, tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/eye.jpg"), retina[..., ::-1])
    return "in/eye.jpg"


def test_json_lines_follow_the_input_and_explain_each_failure(
    command, photograph, shipped, tmp_path
):
    (tmp_path / "notes.jpg").write_text("no picture")
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.dcm").write_bytes(bytes(128) + b"DICM\x02")
    names = ["notes.jpg", photograph, "absent.png", "empty.png", "cut.dcm"]
    result = command("analyze", *names, "--json")
    assert [record["file"] for record in result.records] == names
    good = result.records.pop(1)
    assert good["finding"] in ("physiologic", "suspect")
    assert list(good["probabilities"]) == ["glaucomatous", "suspect", "physiologic"]
    assert (good["eye"], good["reason"], good["model_version"]) == (None, None, shipped.version)
    for bad in result.records:
        assert bad["reason"] and bad["cause"] == "unreadable"
        assert bad["finding"] is bad["probabilities"] is bad["image_score"] is None
    assert result.exit_code == 1


def test_a_deep_picture_reads_like_its_eight_bit_copy(command, photograph):
    cv2.imwrite("deep.tif", cv2.imread(photograph).astype(np.uint16) * 16)
    plain, deep = command("analyze", photograph, "deep.tif", "--json").records
    assert deep["image_score"] == pytest.approx(plain["image_score"], abs=0.05)


def test_cohort_rows_are_scored_on_what_they_have(command, photograph, table):
    cv2.imwrite("black.png", np.zeros((300, 300, 3), np.uint8))
    thin = {"rnfl_global": 50, "bmo_mrw": 120}
    rows = [
        {"image": photograph, "eye": "L"} | thin,
        thin,
        {"image": photograph, "eye": "R"} | thin,
        {"image": "black.png"} | thin,
        {"eye": "L"},
    ]
    both, measured, other_eye, ungradable, nothing = command(
        "analyze", table(rows), "--json"
    ).records
    assert both["finding"] == measured["finding"] == "glaucomatous"
    assert measured["file"] is measured["image_score"] is None
    assert "other eye" in other_eye["review"][0]
    assert "rnfl_global" not in other_eye["contributions"]
    assert (ungradable["finding"], ungradable["cause"]) == (None, "underexposed")
    assert (nothing["finding"], nothing["cause"]) == (None, "bad_row")


def test_masks_have_the_photographs_size_and_three_levels(command, photograph, retina):
    result = command("analyze", "in", "--masks", "out")
    mask = cv2.imread("out/eye.png", cv2.IMREAD_UNCHANGED)
    assert mask.shape == retina.shape[:2]
    assert np.unique(mask).tolist() == [0, 128, 255]
    assert "simulated cohort" in result.stdout and result.exit_code == 0


def test_masks_never_overwrite_each_other_or_an_input(command, photograph, tmp_path):
    (tmp_path / "in/eye.png").write_bytes(b"another photograph")
    with pytest.raises(PermanentError, match="both be written"):
        command("analyze", "in", "--masks", "out")
    with pytest.raises(PermanentError, match="overwrite"):
        command("analyze", "in/eye.png", "--masks", "in")
    assert not (tmp_path / "out").exists()


def test_dicom_gives_the_eye_and_other_devices_get_no_finding(command, visucam):
    sclera = visucam.with_name("iolmaster700_sclera.dcm")
    fundus, other = command("analyze", visucam, sclera, "--json").records
    assert fundus["eye"] == "R" and fundus["finding"]
    assert other["finding"] is None and other["reason"]


def test_many_photographs_keep_their_order_and_their_own_results(command, photograph, retina):
    cv2.imwrite("mirrored.png", retina[:, ::-1, ::-1])
    names = [photograph, "mirrored.png", "absent.png"]
    alone = command("analyze", *names, "--json").records
    assert command("analyze", *names * 4, "--json").records == alone * 4


def test_a_full_size_photograph_reads_alike_in_every_syntax_and_at_half_size(command, visucam):
    subprocess.run([program("dcmdjpeg"), visucam, "raw.dcm"], check=True)
    copies = ["raw.dcm", "j2k.dcm", "half.png"]
    for recipe in ("dcmcjpeg +eb", "dcmcjpeg +e1", "dcmcjpls +el", "dcmcjpls +en", "dcmcrle"):
        name, *options = recipe.split()
        copies.append(f"{len(copies)}.dcm")
        subprocess.run([program(name), *options, "raw.dcm", copies[-1]], check=True)
    dataset = dcmread("raw.dcm")
    bgr = dataset.pixel_array[..., ::-1]
    cv2.imwrite("half.png", cv2.resize(bgr, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    dataset.compress(uid.JPEG2000Lossless, encoding_plugin="pylibjpeg")
    dataset.save_as("j2k.dcm")
    original, *others = command("analyze", visucam, *copies, "--json").records
    for other in others:
        assert other["probabilities"] == pytest.approx(original["probabilities"], abs=0.05), other
