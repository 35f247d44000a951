import subprocess

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from pydicom import dcmread, uid

from clinical.errors import PermanentError, UnreadableError
from models.framing import shrink
from models.pictures import SUFFIXES, read_picture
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


@pytest.mark.parametrize("orientation", [None, 1, 6])
def test_a_jpeg_is_read_upright_and_refused_once_it_has_lost_data(
    command, retina, tmp_path, orientation
):
    exif = Image.Exif()
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(retina) if orientation == 6 else retina)
    stored.save("whole.jpg", quality=95, exif=exif if orientation else b"")
    assert cv2.absdiff(read_picture(tmp_path / "whole.jpg").pixels, retina).mean() < 2

    # The disc lies in the part that is left, so the picture could be graded.
    data = (tmp_path / "whole.jpg").read_bytes()
    (tmp_path / "hole.jpg").write_bytes(data[: len(data) * 19 // 20] + data[-2:])
    whole, hole = command("analyze", "whole.jpg", "hole.jpg", "--json").records
    assert whole["finding"]
    assert (hole["finding"], hole["cause"]) == (None, "unreadable")


def test_a_jpeg_that_claims_a_huge_size_is_refused_undecoded(command, photograph, tmp_path):
    data = (tmp_path / photograph).read_bytes()
    size = data.index(b"\xff\xc0") + 5
    (tmp_path / "huge.jpg").write_bytes(data[:size] + b"\x70\x00" * 2 + data[size + 4 :])
    assert "megapixels" in command("analyze", "huge.jpg", "--json").records[0]["reason"]


@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s != ".jpeg"])
def test_every_format_keeps_its_colours_and_is_refused_when_cut_short(retina, tmp_path, suffix):
    path, small = tmp_path / f"eye{suffix}", shrink(retina, 200)
    cv2.imwrite(str(path), small[..., ::-1])
    assert cv2.absdiff(read_picture(path).pixels, small).mean() < 4
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableError, match="damaged"):
        read_picture(path)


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
