"""Picture files in and out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from clinical.assessment import Refusal
from clinical.errors import PermanentError, UnreadableError
from clinical.patient import Eye
from imaging import jpeg
from models.framing import Pixels

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".jp2", ".ppm")


@dataclass(frozen=True)
class Picture:
    """Pixels with what the file says about them; only DICOM says anything."""

    pixels: Pixels | Refusal
    eye: Eye | None = None


Reader = Callable[[Path], Picture]


def read_picture(path: Path) -> Picture:
    pixels = _decode(path, cv2.IMREAD_ANYDEPTH)
    if pixels.dtype != np.uint8:
        # Deep files rarely use their whole range: 12 bits in 16 would come out black.
        pixels = np.asarray(cv2.convertScaleAbs(pixels, alpha=235 / max(1e-6, pixels.max())))
    return Picture(pixels)


def read_mask(path: Path, shape: tuple[int, ...]) -> Pixels:
    """The mask of a photograph of this shape."""
    mask = np.asarray(cv2.cvtColor(_decode(path), cv2.COLOR_RGB2GRAY), np.uint8)
    if mask.shape != shape[:2]:
        raise UnreadableError("the mask has another size than its photograph; draw it at that size")
    if mask.max() < 128:
        raise UnreadableError("the mask must hold 0 for background, 128 for rim and 255 for cup")
    return mask


def write_mask(path: Path, mask: Pixels) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", mask)[1].tobytes())
    except OSError as error:
        raise PermanentError(f"cannot write {path}: {error.strerror}") from None


def _decode(path: Path, depth: int = 0) -> Pixels:
    try:
        data = path.read_bytes()
        if data.startswith(jpeg.START):
            rgb = jpeg.decode(data, upright=True)
        else:
            bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | depth)
            rgb = None if bgr is None else np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
    except OSError as error:
        raise UnreadableError(f"cannot read the file: {error.strerror}") from None
    except cv2.error:
        rgb = None
    if rgb is None:
        raise UnreadableError(
            "the file is damaged or is no picture; export it again as DICOM, JPEG, PNG or TIFF"
        )
    return rgb
