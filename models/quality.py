"""Whether a picture can be graded, judged from its pixels, and what to do if it cannot."""

from dataclasses import dataclass

import cv2
import numpy as np

from clinical.assessment import Refusal
from config.models import Quality
from models.framing import CROP_DIAMETERS, Floats, Pixels, brightest, shrink
from models.segmentation import Outline

_REMEDIES = {
    "not_colour": "This is no colour photograph (red-free, angiography or infrared). "
    "Take a colour photograph of the optic disc.",
    "wrong_colours": "The colours are not those of a fundus. If this is a fundus photograph, "
    "remove any filter and check that the export does not swap the colour channels.",
    "no_disc": "No optic disc was found. "
    "Take a sharp photograph of the fundus with the disc in view.",
    "disc_cut_off": "The optic disc is cut off by the edge of the picture. "
    "Move the fixation target and retake.",
    "too_small": "The optic disc covers too few pixels. Export the photograph at full resolution.",
    "underexposed": "The photograph is too dark. Raise the flash or dilate the pupil, and retake.",
    "overexposed": "The optic disc is burnt out. Lower the flash and retake.",
    "blur": "The optic disc is blurred. Focus on the disc, clean the lens and retake.",
}
_MEASURED_PX = 160
# Each pixel's distance from the middle of the crop, in disc radii.
_RADIUS = np.hypot(*(np.indices((_MEASURED_PX,) * 2) - (_MEASURED_PX - 1) / 2))
_RADIUS *= 2 * CROP_DIAMETERS / _MEASURED_PX


def refusal(cause: str) -> Refusal:
    return Refusal(cause, _REMEDIES[cause])


def check_colours(rgb: Pixels, limits: Quality) -> Refusal | None:
    """A fundus is red above all, whatever the camera's white balance."""
    sample = _sample(rgb)
    brightness = sample.max(axis=0)
    peak = np.percentile(brightness, 99.5)
    if peak < limits.min_brightness:
        return refusal("underexposed")
    telling = (brightness > 0.15 * peak) & (sample.min(axis=0) <= 245)  # lit, and not burnt out
    if not telling.any():
        return refusal("no_disc")
    hues = sample.compress(telling, axis=1) / brightness[telling]
    red, green, blue = usual = np.median(hues, axis=1)
    grey = np.percentile(np.ptp(hues, axis=0), 75) < 0.05
    # A tinted grey picture has one hue; no colour photograph seen varied by less than 0.016.
    variation = np.abs(hues - usual[:, None]).max(axis=0)
    if grey or np.median(variation) < 0.008:
        return refusal("not_colour")
    if red < 0.85 * max(green, blue) or blue > green + 0.1:
        return refusal("wrong_colours")
    # In the dark, rounding alone varies the hue, and colour cannot be told from a tint.
    if np.median(variation - 1 / brightness[telling]) < 0.005:
        return refusal("underexposed")
    return None


def why_no_disc(rgb: Pixels, limits: Quality) -> Refusal:
    """Bad exposure hides a disc, and has another remedy than bad aim."""
    red, green, blue = sample = _sample(rgb)
    if np.percentile(sample.max(axis=0), 90) < limits.min_brightness:
        return refusal("underexposed")
    burnt = (red > 250) & (green > 200) & (blue < 250)
    return refusal("overexposed" if burnt.mean() > 0.2 else "no_disc")


def _sample(rgb: Pixels) -> Floats:
    """A row for each channel, since NumPy is slow to reduce along a short last axis."""
    step = max(1, max(rgb.shape[:2]) // 96)
    return np.ascontiguousarray(rgb[::step, ::step].reshape(-1, 3).T, np.float32)


@dataclass(frozen=True)
class Measures:
    """Taken on the disc crop at a fixed scale, so that the camera's resolution does not matter."""

    diameter: float
    certainty: float
    visible: float
    brightness: float
    clipped: float
    sharpness: float

    @classmethod
    def of(cls, rgb: Pixels, crop: Pixels, outline: Outline) -> "Measures":
        small = shrink(crop, _MEASURED_PX)
        disc = small[_RADIUS < 0.9]
        brightness = float(np.median(brightest(disc)))
        lit = (brightest(small) > 0.12 * brightness).astype(np.uint8)
        # The edge of the field is sharp even when the retina is not.
        clear = cv2.erode(lit, np.ones((21, 21), np.uint8)).astype(bool) & (_RADIUS < 1.6)
        return cls(
            diameter=outline.diameter,
            certainty=outline.certainty,
            visible=_visible(rgb, outline, brightness),
            brightness=brightness,
            clipped=float((np.minimum(disc[:, 0], disc[:, 1]) > 248).mean()),
            sharpness=_sharpness(small, clear.astype(np.uint8)),
        )

    @property
    def score(self) -> float:
        """0 to 1; it ranks the photographs of one eye and knows nothing of the image score."""
        exposure = min(1.0, self.brightness / 100) * (1 - self.clipped / 2)
        detail = min(1.0, self.sharpness / 0.6) * min(1.0, self.diameter / 120) ** 0.5
        return float(self.certainty * self.visible * exposure**0.5 * detail)

    def check(self, limits: Quality) -> Refusal | None:
        faults = {
            "too_small": self.diameter < limits.min_disc_pixels,
            "underexposed": self.brightness < limits.min_brightness,
            "overexposed": self.clipped > limits.max_clipped,
            "disc_cut_off": self.visible < limits.min_disc_visible,
            "blur": self.sharpness < limits.min_sharpness,
            "no_disc": self.certainty < limits.min_disc_certainty,
        }
        return next((refusal(cause) for cause, found in faults.items() if found), None)


def _visible(rgb: Pixels, outline: Outline, brightness: float) -> float:
    """The share of a ring just outside the disc that lies on lit retina."""
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    # The longer axis, since the U-Net shortens a disc to the part that it can see.
    radius = 0.53 * np.ptp(outline.disc, axis=0).max()
    x = np.floor(outline.crop.x + radius * np.cos(angles)).astype(int)
    y = np.floor(outline.crop.y + radius * np.sin(angles)).astype(int)
    inside = (x >= 0) & (x < rgb.shape[1]) & (y >= 0) & (y < rgb.shape[0])
    return float((rgb[y[inside], x[inside]].max(axis=1) > 0.15 * brightness).sum() / len(angles))


def _sharpness(crop: Pixels, where: Pixels) -> float:
    """Vessel-sized detail over detail three times coarser; contrast and exposure cancel."""
    if not where.any():
        return 0.0
    green = crop[..., 1].astype(np.float32)
    blurred = [cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (0.8, 1.6, 2.4, 4.8)]
    fine, coarse = (np.std((blurred[n] - blurred[n + 1])[where > 0]) for n in (0, 2))
    return float(fine / (coarse + 0.2))
