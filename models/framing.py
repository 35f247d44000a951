"""Squares cut from a photograph, and the colour normalisation that every network reads."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

FIELD_PX = 160
OUTLINE_PX = 160
CROP_PX = 320
CROP_DIAMETERS = 1.8


@dataclass(frozen=True)
class Square:
    """A square in a photograph's pixels; (0, 0) is the outer corner of the first pixel."""

    x: float
    y: float
    side: float

    def scaled(self, factor: float) -> "Square":
        return Square(self.x, self.y, self.side * factor)

    def to_photograph(self, points: Floats, size: int) -> Floats:
        """Map pixel indices of this square, cut at `size`, to pixel indices of the photograph."""
        corner = np.array([self.x, self.y]) - self.side / 2
        return np.asarray((points + 0.5) * self.side / size + corner - 0.5, np.float32)


def brightest(rgb: Pixels) -> Pixels:
    """Each pixel's brightest channel; NumPy's `max` is ten times slower along so short an axis."""
    return np.asarray(np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]))


def whole(rgb: Pixels) -> Square:
    height, width = rgb.shape[:2]
    return Square(width / 2, height / 2, max(height, width))


def find_field(rgb: Pixels) -> Square:
    """The square around the lit field, so that black margins and aspect ratio do not matter."""
    step = max(1, max(rgb.shape[:2]) // 192)
    brightness = brightest(rgb[step // 2 :: step, step // 2 :: step])
    if min(brightness.shape) < 8:
        return whole(rgb)
    surround, bright = np.percentile(brightness, [2, 90])
    lit = (brightness > min(surround, 30) + max(3, 0.06 * bright)).astype(np.uint8)
    # Opening removes burnt-in text and the orientation notch.
    opened = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
    left, top, width, height = cv2.boundingRect(opened)
    if max(width, height) < 0.3 * min(lit.shape):
        return whole(rgb)
    return Square((left + width / 2) * step, (top + height / 2) * step, max(width, height) * step)


def cut(picture: Pixels, square: Square, size: int, *, mirror: bool = True) -> Pixels:
    """Resample a square to `size` pixels. What lies outside is mirrored, or else black."""
    # A bilinear sample spans two pixels and would alias, so sample finer and average down.
    reduction = square.side / size
    finer = 1 if reduction < 1.25 else 2 if reduction < 5 else 4
    step = square.side / (size * finer)
    shift = (step - square.side - 1) / 2
    sampled = cv2.warpAffine(
        picture,
        np.array([[step, 0, square.x + shift], [0, step, square.y + shift]]),
        (size * finer, size * finer),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT,
    )
    return shrink(np.asarray(sampled, np.uint8), size)


def shrink(picture: Pixels, size: int) -> Pixels:
    return np.asarray(cv2.resize(picture, (size, size), interpolation=cv2.INTER_AREA), np.uint8)


def standardise(rgb: Pixels) -> Floats:
    """Remove exposure and colour cast, which tell the camera and not the disease."""
    lit = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) > 4).astype(np.uint8)
    mean, spread = (np.ravel(moment) for moment in cv2.meanStdDev(rgb, mask=lit))
    # The shared term keeps an empty or clipped channel from being amplified into noise.
    gain = 1 / (0.75 * spread + 0.25 * spread.mean() + 0.5)
    table = np.clip((np.arange(256)[:, None] - mean) * gain, -4, 6).astype(np.float32)
    return np.asarray(cv2.LUT(rgb, table[None]), np.float32)
