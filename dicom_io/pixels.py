"""The one place where DICOM pixel data becomes an RGB picture."""

from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import _get_jpg_parameters as parse_jpeg
from pydicom.pixels.utils import pixel_array

from clinical.errors import UnreadableError
from dicom_io import tags
from imaging import jpeg
from imaging.limits import check_size

_WRONG_SIZE = "the picture's size differs from its DICOM tags; export it again"

# Decoders disagree about colour spaces, so each syntax has exactly one.
_DECODERS = {
    uid.JPEGExtended12Bit: "gdcm",
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.RLELossless: "pydicom",
}


def decode(path: Path) -> NDArray[np.uint8]:
    """Rows by columns by red, green and blue; it may be read-only."""
    with tags.reading("the picture in the DICOM object"):
        dataset = dcmread(path)
        _check_limits(dataset)
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax.is_compressed and syntax != uid.RLELossless:
            _check_stream(dataset, syntax)
        if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and dataset.BitsStored == 8:
            return _jpeg(dataset)
        picture = pixel_array(dataset, decoding_plugin=_DECODERS.get(syntax, ""), view_only=True)
        if picture.shape[:2] != (dataset.Rows, dataset.Columns) or picture.shape[2:] not in (
            (),
            (3,),
        ):
            raise UnreadableError(_WRONG_SIZE)
        bits = dataset.BitsStored
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            picture = apply_color_lut(picture, dataset)
            bits = 8 * picture.itemsize
        if picture.dtype != np.uint8:
            picture = (picture >> max(bits - 8, 0)).astype(np.uint8)
        return np.ascontiguousarray(picture if picture.ndim == 3 else np.dstack([picture] * 3))


def _check_limits(dataset: Dataset) -> None:
    if "PixelData" not in dataset:
        raise UnreadableError("the object has no pixel data; it may be cut short, so send it again")
    check_size(dataset.Rows, dataset.Columns)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableError("the object has several frames; send each photograph by itself")


def _check_stream(dataset: Dataset, syntax: uid.UID) -> None:
    """Decoders believe the stream, so a few bytes could otherwise ask for gigabytes."""
    stream = get_frame(dataset.PixelData, 0, number_of_frames=1)
    if syntax not in uid.JPEG2000TransferSyntaxes:
        header = parse_jpeg(stream)
        size = (header.get("width"), header.get("height"))
    else:
        size = Image.open(BytesIO(stream), formats=["JPEG2000"]).size
    if size != (dataset.Columns, dataset.Rows):
        raise UnreadableError(_WRONG_SIZE)


def _jpeg(dataset: Dataset) -> NDArray[np.uint8]:
    """By the stream and not the tags."""
    picture = jpeg.decode(get_frame(dataset.PixelData, 0, number_of_frames=1), upright=False)
    if picture is None:
        raise UnreadableError("the JPEG in the DICOM object is damaged or cut short; send it again")
    return picture
