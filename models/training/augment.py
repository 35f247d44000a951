"""Random views and random cameras, since colour and sharpness leak the label in public sets."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from models.framing import Pixels


def pose(
    centre: tuple[float, float], side: float, size: int, degrees: float, flips: tuple[bool, bool]
) -> NDArray[np.float64]:
    """The map from a turned and reflected square of `size` pixels back into its picture."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) * np.where(flips, -1, 1) * side / size
    offset = np.array(centre) - 0.5 - linear @ np.full(2, (size - 1) / 2)
    return np.column_stack([linear, offset])


def warp(picture: Pixels, matrix: NDArray[np.float64], size: int, *, mirror: bool) -> Pixels:
    warped = cv2.warpAffine(
        picture,
        matrix,
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT,
    )
    return np.asarray(warped, np.uint8)


def tighter(crop: Pixels, rng: Generator) -> Pixels:
    """Mirror the margins, as happens to a tight close-up; in some sets only glaucoma is tight."""
    top, bottom, left, right = (int(m) for m in rng.uniform(0, 0.15, 4) * len(crop))
    inner = crop[top : len(crop) - bottom, left : len(crop) - right]
    padded = cv2.copyMakeBorder(inner, top, bottom, left, right, cv2.BORDER_REFLECT)
    return np.asarray(padded, np.uint8)


def other_camera(rgb: Pixels, rng: Generator, strength: float = 1.0) -> Pixels:
    """The same scene under other light, optics and compression."""
    if strength == 0:
        return rgb
    size = len(rgb)
    gamma = np.exp(strength * (rng.normal(0, 0.25) + rng.normal(0, 0.12, 3)))
    gain = np.exp(strength * (rng.normal(-0.1, 0.25) + rng.normal(0, 0.12, 3)))
    curve = (np.linspace(0, 1, 256)[:, None] ** gamma * gain * 255).astype(np.float32)
    x = np.asarray(cv2.LUT(rgb, curve[None]), np.float32)
    mixing = np.eye(3) + rng.uniform(-0.08, 0.16, (3, 3)) * strength
    x = np.asarray(cv2.transform(x, mixing / mixing.sum(axis=1, keepdims=True)), np.float32)
    light = np.exp(rng.normal(0, 0.12 * strength, (3, 3, 1)) + rng.normal(0, 0.02, (3, 3, 3)))
    x *= cv2.resize(light.astype(np.float32), (size, size), interpolation=cv2.INTER_CUBIC)

    optics = rng.random()
    if optics < 0.5 * strength:
        blurred = cv2.GaussianBlur(x, (0, 0), rng.uniform(0.4, 1.5) * size / 160)
        x = np.asarray(blurred if optics < 0.35 * strength else 2 * x - blurred, np.float32)
    if rng.random() < 0.3 * strength:
        x += rng.standard_normal((size, size, 1), np.float32) * x.mean() * rng.uniform(0, 0.025)
    seen = np.clip(x, 0, 255).astype(np.uint8)
    if rng.random() < 0.3 * strength:
        small = round(size * rng.uniform(0.55, 1))
        reduced = cv2.resize(seen[..., ::-1], (small, small), interpolation=cv2.INTER_AREA)
        quality = int(rng.integers(60, 96))
        _, jpeg = cv2.imencode(".jpg", reduced, [cv2.IMWRITE_JPEG_QUALITY, quality])
        decoded = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
        seen = np.asarray(cv2.resize(decoded, (size, size)), np.uint8)
    return seen


def decoy(size: int, rng: Generator) -> Pixels:
    """A drawn picture without a disc: blotches, shapes or an outer eye, mostly in warm colours."""

    def colour() -> list[int]:
        drawn = rng.integers(20, 256, 3)
        return [int(level) for level in (np.sort(drawn)[::-1] if rng.random() < 0.8 else drawn)]

    def point() -> tuple[int, int]:
        return int(rng.integers(size)), int(rng.integers(size))

    grain = int(2 ** rng.uniform(1, 7))
    blotches = rng.normal(1, rng.uniform(0.03, 0.4), (grain, grain, 1)) * colour()
    smooth = cv2.resize(blotches, (size, size), interpolation=cv2.INTER_CUBIC)
    picture = np.clip(smooth, 0, 255).astype(np.uint8)
    if rng.random() < 0.35:
        centre = (size // 2 + int(rng.integers(-20, 20)), size // 2 + int(rng.integers(-20, 20)))
        iris = int(size * rng.uniform(0.1, 0.35))
        cv2.ellipse(picture, centre, (int(iris * 2.3), iris), 0, 0, 360, (225, 210, 200), -1)
        for share, shade in ((1, colour()), (rng.uniform(0.2, 0.7), colour()), (0.1, [255] * 3)):
            cv2.circle(picture, centre, int(iris * share), shade, -1)
    for _ in range(rng.integers(6)):
        cv2.circle(picture, point(), int(size * rng.uniform(0.03, 0.3)), colour(), -1)
        cv2.line(picture, point(), point(), colour(), int(rng.integers(1, 4)))
        if rng.random() < 0.3:
            cv2.rectangle(picture, point(), point(), colour(), -1)
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 3)), np.uint8)
