import json
import subprocess
import sys
from dataclasses import asdict

import cv2
import numpy as np
import pytest

from clinical.assessment import Disc, Refusal
from clinical.patient import Eye
from config.models import Quality
from dicom_io.pixels import decode
from models.image_stage import ImageStage
from tests.servers import REPOSITORY


def centre(disc):
    return disc.crop.left + disc.crop.side / 2, disc.crop.top + disc.crop.side / 2


def resized(rgb, factor):
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def lit(rgb, gain):
    return np.clip(rgb * np.float32(gain), 0, 255).astype(np.uint8)


def screenshot(_):
    page = np.full((800, 1200, 3), 240, np.uint8)
    for y in range(40, 800, 40):
        cv2.putText(page, "Worklist 10:30 room 4", (30, y), 0, 1, (20, 20, 20), 2)
    return page


def test_a_healthy_left_eye_is_outlined_scored_and_recognised(stage, retina):
    disc = stage.analyse(retina)
    assert centre(disc) == pytest.approx((225, 650), abs=30)
    assert disc.image_score < 0.5
    assert 0.2 < disc.cdr_vertical < 0.65
    assert disc.shown_eye is Eye.LEFT
    assert not disc.unclear_edge
    rim = np.float32(disc.disc_contour)
    assert all(cv2.pointPolygonTest(rim, point, False) > 0 for point in disc.cup_contour)
    assert 0 <= np.min(disc.activation) <= np.max(disc.activation) <= 1
    assert json.loads(json.dumps(asdict(disc)))["image_score"] == disc.image_score


def test_the_mirror_image_is_the_other_eye_with_a_like_score(stage, retina):
    disc, mirrored = stage.analyse(retina), stage.analyse(retina[:, ::-1])
    assert mirrored.shown_eye is Eye.RIGHT
    assert mirrored.image_score == pytest.approx(disc.image_score, abs=0.05)


@pytest.mark.parametrize(
    "change",
    [
        lambda rgb: resized(rgb, 0.5),
        lambda rgb: cv2.resize(rgb, None, fx=1.7, fy=1.7, interpolation=cv2.INTER_CUBIC),
        lambda rgb: np.pad(rgb, ((0, 0), (500, 300), (0, 0))),
        lambda rgb: np.pad(rgb, ((600, 0), (0, 0), (0, 0))),
        lambda rgb: rgb[200:-200],
        lambda rgb: cv2.imdecode(cv2.imencode(".jpg", rgb)[1], cv2.IMREAD_COLOR),
    ],
    ids=["half size", "enlarged", "wide margins", "tall margins", "truncated field", "JPEG"],
)
def test_size_margins_and_compression_leave_the_reading_alone(stage, retina, change):
    before, after = stage.analyse(retina), stage.analyse(change(retina))
    assert after.image_score == pytest.approx(before.image_score, abs=0.05)
    assert after.cdr_vertical == pytest.approx(before.cdr_vertical, abs=0.03)


def test_a_disc_of_80_pixels_is_still_graded(stage, retina):
    diameter = np.ptp(stage.analyse(retina).disc_contour, axis=0).mean()
    assert isinstance(stage.analyse(resized(retina, 80 / diameter)), Disc)


@pytest.mark.parametrize("declared", [True, False])
def test_a_close_up_is_graded_and_names_no_eye(stage, retina, declared):
    disc = stage.analyse(retina[480:820, 60:400], close_up=declared)
    assert disc.cdr_vertical == pytest.approx(stage.analyse(retina).cdr_vertical, abs=0.06)
    assert disc.shown_eye is None


def test_a_loose_first_crop_ends_at_the_same_outline(stage, retina):
    fitting = stage.analyse(retina)
    loose = stage.analyse(retina[400:940, :540], close_up=True)
    assert loose.crop.side == pytest.approx(fitting.crop.side, rel=0.03)
    assert loose.cdr_vertical == pytest.approx(fitting.cdr_vertical, abs=0.03)


FAULTS = {
    "out of focus": ("blur", lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 8)),
    "dark": ("underexposed", lambda rgb: lit(rgb, 0.07)),
    "black": ("underexposed", np.zeros_like),
    "burnt out": ("overexposed", lambda rgb: lit(rgb, 2.5)),
    "rim burnt out": ("overexposed", lambda rgb: lit(rgb, 1.8)),
    "white": ("no_disc", lambda rgb: np.full_like(rgb, 255)),
    "macula only": ("no_disc", lambda rgb: rgb[:, 480:]),
    "half a disc": ("disc_cut_off", lambda rgb: rgb[:, 205:]),
    "no upper rim": ("disc_cut_off", lambda rgb: rgb[600:]),
    "thumbnail": ("too_small", lambda rgb: resized(rgb, 0.15)),
    "one pixel": ("too_small", lambda rgb: rgb[:1, :1]),
    "grey red-free": ("not_colour", lambda rgb: rgb[..., [1, 1, 1]]),
    "green red-free": ("not_colour", lambda rgb: rgb * np.uint8([0, 1, 0])),
    "angiogram": ("not_colour", lambda rgb: 255 - rgb[..., [1, 1, 1]]),
    "infrared": ("not_colour", lambda rgb: rgb[..., [0, 0, 0]]),
    "tinted infrared": ("not_colour", lambda rgb: lit(rgb[..., [1, 1, 1]], [1.3, 1, 0.8])),
    "dim tinted infrared": (
        "underexposed",
        lambda rgb: lit(lit(rgb[..., [1, 1, 1]], 0.25), [1.3, 1, 0.8]),
    ),
    "green for blue": ("wrong_colours", lambda rgb: rgb[..., [0, 2, 1]]),
    "red for blue": ("wrong_colours", lambda rgb: rgb[..., ::-1]),
    "red for green": ("wrong_colours", lambda rgb: rgb[..., [1, 0, 2]]),
    "luma and chroma": ("wrong_colours", lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV)),
    "screenshot": ("not_colour", screenshot),
    "noise": ("no_disc", lambda rgb: np.random.default_rng(0).integers(0, 256, rgb.shape, "u1")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_picture_is_refused_for_its_cause(stage, retina, fault):
    cause, spoil = FAULTS[fault]
    assert getattr(stage.analyse(spoil(retina)), "cause", "graded") == cause


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee", "rocket", "colorwheel"])
@pytest.mark.parametrize("close_up", [False, True])
def test_other_subjects_get_no_reading(stage, name, close_up):
    picture = getattr(pytest.importorskip("skimage.data"), name)()
    assert isinstance(stage.analyse(picture, close_up=close_up), Refusal)


def test_quality_prefers_the_sharper_and_the_better_lit(stage, retina):
    best = stage.analyse(retina).quality
    assert stage.analyse(cv2.GaussianBlur(retina, (0, 0), 2.5)).quality < best
    assert stage.analyse(lit(retina, 0.25)).quality < best


def test_the_limits_are_settings(shipped, retina):
    assert ImageStage(shipped, Quality(min_disc_pixels=400)).analyse(retina).cause == "too_small"
    assert ImageStage(shipped, Quality(eye_confidence=1)).analyse(retina).shown_eye is None


def test_real_devices_are_told_apart_by_their_pixels(stage, visucam):
    assert stage.analyse(decode(visucam)).shown_eye is not Eye.LEFT
    sclera = decode(visucam.with_name("iolmaster700_sclera.dcm"))
    assert isinstance(stage.analyse(sclera), Refusal)


def test_serving_loads_no_runtime_before_a_fork_and_never_tensorflow():
    script = (
        "import sys, models.analysis;"
        "assert not {'lightgbm', 'ai_edge_litert', 'tensorflow', 'keras'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY).returncode == 0
