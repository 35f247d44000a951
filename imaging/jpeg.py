"""JPEG to pixels. A lenient decoder would silently fill lost data with grey."""

import re

import cv2
import numpy as np
from numpy.typing import NDArray
from simplejpeg import decode_jpeg, decode_jpeg_header

from imaging.limits import check_size

START = b"\xff\xd8\xff"
_LOST_DATA = re.compile("[Pp]remature end|bad Huffman code|instead of RST")  # libjpeg's words


def decode(stream: bytes, *, upright: bool) -> NDArray[np.uint8] | None:
    """Red, green and blue, or None if data is lost. `upright` follows the EXIF orientation."""
    checked = True
    try:
        check_size(*decode_jpeg_header(stream, strict=False)[:2])
        if not (upright and b"Exif\0\0" in stream):
            return np.asarray(decode_jpeg(stream, strict=True), np.uint8)
        # Only OpenCV reads the orientation, so this is a check, at the smallest size.
        decode_jpeg(stream, "gray", min_height=1, min_width=1, strict=True)
    except ValueError as complaint:
        # Padding and odd headers lose nothing, but only the first complaint is heard.
        ends = stream.rfind(b"\xff\xd9") > stream.rfind(b"\xff\xda")
        if not ends or _LOST_DATA.search(str(complaint)):
            return None
        checked = False
    flags = cv2.IMREAD_COLOR_RGB | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    lenient = cv2.imdecode(np.frombuffer(stream, np.uint8), flags)
    if lenient is None or (not checked and _ends_in_grey(np.asarray(lenient))):
        return None
    return np.asarray(lenient, np.uint8)


def _ends_in_grey(rgb: NDArray[np.uint8]) -> bool:
    """The fill reaches the last pixel, which turning may have moved to any corner."""
    return bool((rgb[np.ix_([0, -1], [0, -1])] == 128).all(axis=2).any())
