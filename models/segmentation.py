"""From a photograph to the outlines of disc and cup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from clinical.assessment import Point
from models.framing import CROP_DIAMETERS, CROP_PX, Floats, Pixels, Square, cut, find_field, whole
from models.odds import sigmoid
from models.runtime import Network

Contour = Floats | Sequence[Point]
# Mask levels halfway between background, rim and cup, as resampling softens the edges.
DISC_FROM, CUP_FROM = 64, 192
_NOTHING = np.empty((0, 2), np.float32)
# Below this the finder's brightest spot is not worth a closer look.
_FAINTEST_CANDIDATE = 0.1
_CANDIDATES = 2
_MOST_LOOKS = 5
_LOGIT_PER_FIELD = 6
# A disc spans a tenth of a 50° field or more; a much smaller spot is a reflection in the lens.
_SMALLEST_SHARE = 0.06


@dataclass(frozen=True)
class Outline:
    """Contours are x, y in the photograph's pixels, through the centres of the edge pixels."""

    disc: Floats
    cup: Floats
    certainty: float  # 1 where the U-Net's disc has a crisp edge and nothing competes with it
    right_eye_logit: float = 0.0  # from the whole field
    close_up: bool = False

    @property
    def convincing(self) -> bool:
        return self.certainty >= 0.88

    @property
    def diameter(self) -> float:
        return float(np.ptp(self.disc, axis=0).mean())

    @property
    def crop(self) -> Square:
        x, y = (self.disc.min(axis=0) + self.disc.max(axis=0)) / 2 + 0.5
        return Square(float(x), float(y), self.diameter * CROP_DIAMETERS)

    def cut_from(self, rgb: Pixels) -> Pixels:
        return cut(rgb, self.crop, CROP_PX, mirror=self.close_up)

    @property
    def ratios(self) -> tuple[float, float]:
        """Horizontal and vertical cup-disc ratio."""
        if not len(self.cup):
            return 0.0, 0.0
        horizontal, vertical = np.ptp(self.cup, axis=0) / np.ptp(self.disc, axis=0)
        return float(horizontal), float(vertical)


class Segmenter:
    def __init__(self, folder: Path, threads: int = 1) -> None:
        self._finder = Network(folder / "finder.tflite", threads)
        self._outliner = Network(folder / "outliner.tflite", threads)

    def segment(self, rgb: Pixels, *, close_up: bool) -> Outline | None:
        """A close-up is a picture already cropped to the disc, which needs no finding."""
        if close_up or _may_be_close_up(rgb):
            outline = self._outline(rgb, whole(rgb), mirror=True)
            if close_up or (outline and outline.convincing and outline.diameter > len(rgb) / 3):
                return outline and replace(outline, close_up=True)

        field = find_field(rgb)
        overview = cut(rgb, field, self._finder.size, mirror=False)
        outputs = self._finder(overview)
        found = []
        for guess in islice(_candidates(_sigmoid(outputs["maps"][..., 0]), field), _CANDIDATES):
            outline = self._outline(rgb, guess, mirror=False)
            if outline and outline.diameter > _SMALLEST_SHARE * field.side:
                found.append(outline)
                if outline.convincing:
                    break
        if not found:
            return None
        best = max(found, key=lambda outline: outline.certainty)
        # The mirror image must look like the other eye, and the disc should lie on that eye's side.
        mirrored = self._finder(np.ascontiguousarray(overview[:, ::-1]))
        looks = float(outputs["right_eye"][0] - mirrored["right_eye"][0]) / 2
        aside = (best.crop.x - field.x) / field.side
        return replace(best, right_eye_logit=looks + _LOGIT_PER_FIELD * aside)

    def _outline(self, rgb: Pixels, guess: Square, *, mirror: bool) -> Outline | None:
        """Follow the outline until the crop fits it, then average it with its mirror image's."""
        certainty = 1.0
        for look in range(1, _MOST_LOOKS + 1):
            crop = cut(rgb, guess, self._outliner.size, mirror=mirror)
            maps = self._outliner(crop)["maps"]
            if (rough := _trace(maps, guess)) is None:
                return None
            # The first guess moves in whole pixels of the finder, so it is never final.
            if look == _MOST_LOOKS or (look > 1 and _fits(guess, rough.crop)):
                break
            if look > 1:  # an outline that still moves could have settled somewhere else
                certainty = min(certainty, rough.certainty)
            guess = rough.crop
        mirrored = self._outliner(np.ascontiguousarray(crop[:, ::-1]))["maps"][:, ::-1]
        outline = _trace((maps + mirrored) / 2, guess)
        return outline and replace(outline, certainty=min(certainty, outline.certainty))


def draw_mask(shape: tuple[int, ...], disc: Contour, cup: Contour) -> Pixels:
    """0 background, 128 rim, 255 cup."""
    mask = np.zeros(shape[:2], np.uint8)
    for contour, level in ((disc, 128), (cup, 255)):
        if len(contour):
            cv2.fillPoly(mask, [np.asarray(contour).round().astype(np.int32)], (level,))
    return mask


def vertical_ratio(mask: Pixels) -> float:
    disc, cup = (int((mask.max(axis=1) >= level).sum()) for level in (DISC_FROM, CUP_FROM))
    return cup / max(disc, 1)


def _fits(crop: Square, wanted: Square) -> bool:
    gaps = (crop.x - wanted.x, crop.y - wanted.y, crop.side - wanted.side)
    return max(map(abs, gaps)) < 0.03 * wanted.side


def _may_be_close_up(rgb: Pixels) -> bool:
    """Nearly square and lit into its corners, where a whole field is black."""
    corners = rgb[np.ix_([0, -1], [0, -1])].max(axis=2)
    return bool(0.8 < rgb.shape[0] / rgb.shape[1] < 1.25 and (corners > 30).sum() >= 3)


def _candidates(chance: Floats, field: Square) -> Iterator[Square]:
    """Crops around the finder's spots, likeliest first: glare can outshine a dim disc."""
    size = len(chance)
    while (peak := float(chance.max())) >= _FAINTEST_CANDIDATE:
        region = _strongest_region(chance, peak / 2)
        left, top, width, height = cv2.boundingRect(region)
        middle = np.array([left + (width - 1) / 2, top + (height - 1) / 2], np.float32)
        x, y = field.to_photograph(middle, size) + 0.5
        diameter = max(width, height, size / 16) * field.side / size
        yield Square(float(x), float(y), diameter * CROP_DIAMETERS)
        taken = cv2.dilate(region, np.ones((9, 9), np.uint8))
        chance = np.where(taken > 0, np.float32(0), chance)


def _trace(logits: Floats, square: Square) -> Outline | None:
    of_disc, of_cup = (_sigmoid(cv2.resize(one, (CROP_PX,) * 2)) for one in cv2.split(logits))
    disc = _strongest_region(of_disc, 0.5)
    area = int(np.count_nonzero(disc))
    if area < 0.03 * disc.size:
        return None
    cup = _strongest_region(of_cup * disc, 0.5)
    inside = float((of_disc * disc).sum())
    certainty = inside / (area + float(of_disc.sum()) - inside)
    return Outline(_contour(disc, square), _contour(cup, square), certainty)


def _strongest_region(chance: Floats, level: float) -> Pixels:
    count, labels = cv2.connectedComponents((chance > level).astype(np.uint8))
    if count == 1:
        return np.zeros(chance.shape, np.uint8)
    if count == 2:
        return np.asarray(labels, np.uint8)
    mass = np.bincount(labels.ravel(), weights=chance.ravel())
    return np.asarray(labels == 1 + mass[1:].argmax(), np.uint8)


def _contour(region: Pixels, square: Square) -> Floats:
    """Disc and cup are convex; a dent is where a vessel crosses the edge."""
    contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(contours[0])[:, 0] if contours else _NOTHING
    return square.to_photograph(hull.astype(np.float32), CROP_PX) if len(hull) > 2 else _NOTHING


def _sigmoid(logits: ArrayLike) -> Floats:
    return np.asarray(sigmoid(logits), np.float32)
