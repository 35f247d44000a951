"""The disc with its outlines, and the activation map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from clinical.assessment import Box, Disc, Point
from clinical.patient import Eye
from clinical.report import EyeReport
from models import framing
from worker.drawing.pen import INK, MUTED, SMALL, WASH, WHITE, Pen

Pixels = NDArray[np.uint8]

_SIDE_PIXELS = 400  # about 225 to the inch on paper
_OVERVIEW_PIXELS = 512
_GAP = 6


@dataclass(frozen=True)
class Prints:
    """One eye's pictures as JPEG. Making them is most of a page's work, and needs no pen."""

    close_up: bytes | None = None
    activation: bytes | None = None
    whole: bytes | None = None
    frame: Box | None = None  # what `whole` shows

    @classmethod
    def of(cls, disc: Disc | None, pixels: Pixels | None) -> Self:
        if pixels is None:
            return cls(activation=_activation(disc, None))
        square = framing.whole(pixels)
        frame = Box(square.x - square.side / 2, square.y - square.side / 2, square.side)
        crop = _cut(pixels, disc.crop if disc else frame, _SIDE_PIXELS)
        whole = _jpeg(_cut(pixels, frame, _OVERVIEW_PIXELS)) if disc else None
        return cls(_jpeg(crop), _activation(disc, crop), whole, frame)


def draw(pen: Pen, eye: EyeReport, prints: Prints, x: float, y: float, width: float) -> float:
    side = (width - _GAP) / 2
    _photograph(pen, prints.close_up, x, y, side)
    if eye.disc is None:
        pen.text(x, y + side + 8, "The photograph as it came", SMALL, colour=MUTED)
        return y + side + 12
    disc, beside = eye.disc, x + side + _GAP
    with pen.clipped(x, y, side):
        if rim := _placed(disc.disc_contour, disc.crop, x, y, side):
            pen.line(rim, INK, 1.3, closed=True)
            pen.line(rim, WHITE, 0.7, closed=True)
        if cup := _placed(disc.cup_contour, disc.crop, x, y, side):
            pen.line(cup, WHITE, 1.5, closed=True, dash=(2.5, 1.8))  # for a dark photograph
            pen.line(cup, (0, 0.15, 0.45), 0.9, closed=True, dash=(2.5, 1.8))
    if eye.eye and not eye.other_eye_shown:
        letters = "TN" if eye.eye is Eye.RIGHT else "NT"
        for letter, across in zip(letters, (x + 7, x + side - 7), strict=True):
            pen.dot(across, y + side / 2, 4.5, INK, INK)
            pen.text(across, y + side / 2 + 2.3, letter, SMALL, colour=WHITE, align="centre")
    pen.text(x, y + side + 8, "Disc (solid) and cup (dashed)", SMALL, colour=MUTED)
    if prints.activation:
        pen.picture(beside, y, side, prints.activation)
        if rim := _placed(disc.disc_contour, disc.crop, beside, y, side):
            with pen.clipped(beside, y, side):
                pen.line(rim, WHITE, 0.4, closed=True)
        caption = "Activation: bright speaks for glaucoma"
        pen.text(beside, y + side + 8, caption, SMALL, colour=MUTED)
    return y + side + 12


def overview(pen: Pen, prints: Prints, crop: Box, x: float, y: float, side: float) -> None:
    """The whole photograph, with the part that is shown enlarged."""
    assert prints.whole and prints.frame
    pen.picture(x, y, side, prints.whole)
    [corner] = _placed([(crop.left, crop.top)], prints.frame, x, y, side)
    size = crop.side * side / prints.frame.side
    with pen.clipped(x, y, side):
        pen.box(*corner, size, size, None, WHITE)


def _photograph(pen: Pen, picture: bytes | None, x: float, y: float, side: float) -> None:
    if picture is None:
        pen.box(x, y, side, side, WASH)
        text = "The photograph is not at hand"
        pen.text(x + side / 2, y + 12, text, SMALL, colour=MUTED, align="centre")
    else:
        pen.picture(x, y, side, picture)


def _cut(pixels: Pixels, box: Box, size: int) -> Pixels:
    square = framing.Square(box.left + box.side / 2, box.top + box.side / 2, box.side)
    return framing.cut(pixels, square, size, mirror=False)


def _placed(points: Sequence[Point], box: Box, x: float, y: float, side: float) -> list[Point]:
    scale = side / max(box.side, 1)
    return [(x + (a + 0.5 - box.left) * scale, y + (b + 0.5 - box.top) * scale) for a, b in points]


def _activation(disc: Disc | None, crop: Pixels | None) -> bytes | None:
    """Over a dim grey disc, in colours whose brightness rises, so that it survives grey print."""
    if disc is None or not disc.activation:
        return None
    size = (_SIDE_PIXELS,) * 2
    heat = cv2.resize(np.array(disc.activation, np.float32), size, interpolation=cv2.INTER_CUBIC)
    levels = (np.clip(np.nan_to_num(heat), 0, 1) * 255).astype(np.uint8)
    coloured = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    if crop is None:
        return _jpeg(coloured)
    grey = cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return _jpeg(cv2.addWeighted(coloured, 0.7, grey, 0.4, 0))


def _jpeg(picture: NDArray[Any]) -> bytes:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
