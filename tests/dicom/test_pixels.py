import subprocess

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from clinical.errors import UnreadableError
from clinical.patient import Eye
from dicom_io.arrival import from_file
from dicom_io.photographs import read_photograph
from dicom_io.pixels import decode
from dicom_io.stand_in import as_file
from tests.hospital import retina, visit
from tests.servers import program

SMALL = cv2.resize(retina("L"), (200, 180), interpolation=cv2.INTER_AREA)


def saved(folder, jpeg=False, picture=SMALL, **attributes):
    [dataset] = visit("A", "L", picture=lambda _: picture, jpeg=jpeg)
    dataset.update(attributes)
    (folder / "in.dcm").write_bytes(as_file(dataset))
    return folder / "in.dcm"


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        ("dcmconv +ti", 0),
        ("dcmconv +tb", 0),
        ("dcmcjpeg +e1", 0),
        ("dcmcjpeg +el +sv 6", 0),
        ("dcmcjpls +el", 0),
        ("dcmcjpls +el +in", 0),
        ("dcmcjpls +en", 2),
        ("dcmcrle", 0),
        ("dcmcjpeg +eb +q 95", 2),
        ("dcmcjpeg +eb +q 95 +cr", 2),
        ("dcmcjpeg +eb +q 95 +s4", 2),
        ("dcmcjpeg +ee +q 95 +be", 2),
    ],
)
def test_what_dcmtk_writes_decodes_to_the_same_picture(tmp_path, command, tolerance):
    name, *options = command.split()
    subprocess.run([program(name), *options, saved(tmp_path), tmp_path / "out.dcm"], check=True)
    assert cv2.absdiff(decode(tmp_path / "out.dcm"), SMALL).mean() <= tolerance


@pytest.mark.parametrize("colours", ["RGB", "YBR_RCT"])
def test_jpeg_2000_decodes_to_the_same_picture(tmp_path, colours):
    dataset = dcmread(saved(tmp_path, PhotometricInterpretation=colours))
    dataset.compress(uid.JPEG2000Lossless, SMALL, encoding_plugin="pylibjpeg")
    dataset.save_as(tmp_path / "out.dcm")
    assert np.array_equal(decode(tmp_path / "out.dcm"), SMALL)


def test_planes_and_twelve_bits_decode_to_the_same_picture(tmp_path):
    planes = saved(tmp_path, PlanarConfiguration=1, PixelData=SMALL.transpose(2, 0, 1).tobytes())
    assert np.array_equal(decode(planes), SMALL)
    deep = {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11}
    path = saved(tmp_path, **deep, PixelData=(SMALL.astype("<u2") << 4).tobytes())
    assert np.array_equal(decode(path), SMALL)


def test_a_jpeg_mislabelled_as_rgb_keeps_its_colours(tmp_path):
    path = saved(tmp_path, jpeg=True, PhotometricInterpretation="RGB")
    assert cv2.absdiff(decode(path), SMALL).mean() < 2


@pytest.mark.parametrize(
    ("change", "whole"),
    [
        (lambda jpeg: jpeg[:-2] + bytes(9) + jpeg[-2:], True),
        (lambda jpeg: jpeg.replace(b"\xff\xda", b"\0\0\xff\xda"), True),
        (lambda jpeg: jpeg[:-900] + jpeg[-2:], False),
        (lambda jpeg: jpeg[:-900], False),
        (lambda jpeg: jpeg.replace(b"\xff\xda", b"\0\0\xff\xda")[:-900], False),
        (lambda jpeg: jpeg.replace(b"\xff\xda", b"\0\0\xff\xda")[:-900] + jpeg[-2:], False),
    ],
    ids=[
        "padded end",
        "padded header",
        "a hole",
        "cut short",
        "padded and cut short",
        "padded with a hole",
    ],
)
def test_padding_in_a_jpeg_is_harmless_and_lost_data_is_refused(tmp_path, change, whole):
    jpeg = cv2.imencode(".jpg", SMALL[..., ::-1])[1].tobytes()
    path = saved(tmp_path, jpeg=True, PixelData=encapsulate([change(jpeg)]))
    if whole:
        assert cv2.absdiff(decode(path), SMALL).mean() < 3
    else:
        with pytest.raises(UnreadableError, match="damaged or cut short"):
            decode(path)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Rows": 60000, "Columns": 60000}, "megapixels"),
        ({"NumberOfFrames": 2}, "several frames"),
        ({"Rows": 20}, "size differs"),
        ({"Rows": 1000}, "cannot be read"),
    ],
)
def test_objects_past_a_limit_or_cut_short_are_refused(tmp_path, attributes, cause):
    with pytest.raises(UnreadableError, match=cause):
        decode(saved(tmp_path, **attributes))


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_a_stream_larger_than_its_tags_say_is_refused_before_decoding(tmp_path, syntax):
    dataset = dcmread(saved(tmp_path, jpeg=syntax == uid.JPEGBaseline8Bit))
    if syntax != uid.JPEGBaseline8Bit:
        dataset.compress(syntax)
    dataset.Rows = dataset.Columns = 8
    dataset.save_as(tmp_path / "out.dcm")
    with pytest.raises(UnreadableError, match="size differs"):
        decode(tmp_path / "out.dcm")


def test_the_visucam_file_is_read_despite_its_invalid_values(visucam):
    photograph = read_photograph(visucam)
    assert (photograph.patient.id, photograph.patient.issuer) == ("601", "FORUM")
    assert (photograph.eye, str(photograph.date), photograph.refusal) == (
        Eye.RIGHT,
        "2015-02-13",
        None,
    )
    assert cv2.absdiff(decode(visucam), dcmread(visucam).pixel_array).mean() < 1


FILES = [
    as_file(visit("A", "L", picture=lambda _: SMALL[::4, ::4].copy(), jpeg=jpeg)[0])
    for jpeg in (True, False)
]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    file=st.sampled_from(FILES),
    damage=st.lists(st.tuples(st.integers(128, 1500), st.integers(0, 255)), max_size=6),
    keep=st.none() | st.integers(0, 2000),
)
def test_damaged_files_are_read_or_refused_and_never_crash(tmp_path_factory, file, damage, keep):
    content = bytearray(file)
    for position, value in damage:
        content[position] = value
    path = tmp_path_factory.getbasetemp() / "damaged.dcm"
    path.write_bytes(content[:keep])
    for read in (from_file, read_photograph, decode):
        try:
            result = read(path)
        except UnreadableError as error:
            assert "Example" not in str(error)
        else:
            assert read is not decode or (result.dtype, result.shape[2]) == (np.uint8, 3)
