"""Small copies of each photograph's field and disc, from which training views are drawn."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from clinical.assessment import Refusal
from clinical.patient import Eye
from config.models import Quality
from models.cohort import Row, View
from models.framing import CROP_DIAMETERS, CROP_PX, Pixels, Square, cut, find_field, shrink
from models.pictures import Reader, read_mask
from models.quality import Measures
from models.segmentation import DISC_FROM, Segmenter, draw_mask

FIELD_COPY_PX = 224
PATCH_PX = 288
PATCH_DIAMETERS = 2.6
# A disc this far to one side of a field lies beside a centred macula, which gives the eye away.
_CLEARLY_ASIDE = 0.2


@dataclass(frozen=True)
class Specimen:
    row: Row
    patch: Pixels
    patch_mask: Pixels
    field: Pixels | None
    field_mask: Pixels | None
    model_labelled: bool
    convincing: bool = True

    def crop(self, size: int) -> Pixels:
        """The disc crop as it is served."""
        side = PATCH_PX * CROP_DIAMETERS / PATCH_DIAMETERS
        return shrink(cut(self.patch, Square(PATCH_PX / 2, PATCH_PX / 2, side), CROP_PX), size)

    @property
    def cup_known(self) -> bool:
        return self.model_labelled or self.row.cup_drawn

    def disc_in_field(self) -> Square | None:
        return None if self.field_mask is None else around_disc(self.field_mask)

    def is_right_eye(self) -> bool | None:
        if self.row.eye is not None:
            return self.row.eye is Eye.RIGHT
        disc = self.disc_in_field()
        offset = 0 if disc is None else disc.x / FIELD_COPY_PX - 0.5
        return offset > 0 if abs(offset) > _CLEARLY_ASIDE else None


def layers(mask: Pixels) -> Pixels:
    """Disc and cup as two channels of 0 to 255, from a mask of 0, 128 and 255 with soft edges."""
    level = mask.astype(np.int16)
    return np.clip(np.dstack([level * 2, (level - 128) * 2]), 0, 255).astype(np.uint8)


def around_disc(mask: Pixels) -> Square | None:
    left, top, width, height = cv2.boundingRect((mask >= DISC_FROM).astype(np.uint8))
    return Square(left + width / 2, top + height / 2, (width + height) / 2) if width else None


def drawn(row: Row, read: Reader) -> Specimen | None:
    """With the cohort's own mask."""
    assert row.image and row.mask
    rgb = read(row.image).pixels
    if isinstance(rgb, Refusal):
        return None
    return prepare(row, rgb, read_mask(row.mask, rgb.shape), model_labelled=False)


def outlined(row: Row, read: Reader, segmenter: Segmenter) -> Specimen | None:
    """With the U-Net's mask; None for a disc that would be refused in service."""
    assert row.image
    rgb = read(row.image).pixels
    if isinstance(rgb, Refusal) or not (outline := segmenter.segment(rgb, close_up=row.close_up)):
        return None
    if Measures.of(rgb, outline.cut_from(rgb), outline).check(Quality()):
        return None
    mask = draw_mask(rgb.shape, outline.disc, outline.cup)
    row = replace(row, view=View.DISC) if outline.close_up else row
    specimen = prepare(row, rgb, mask, model_labelled=True)
    return specimen and replace(specimen, convincing=outline.convincing)


def prepare(row: Row, rgb: Pixels, mask: Pixels, *, model_labelled: bool) -> Specimen | None:
    disc = around_disc(mask)
    if disc is None:
        return None
    patch = disc.scaled(PATCH_DIAMETERS)
    field = None if row.close_up else find_field(rgb)
    return Specimen(
        row=row,
        patch=cut(rgb, patch, PATCH_PX, mirror=field is None),
        patch_mask=cut(mask, patch, PATCH_PX, mirror=False),
        field=None if field is None else cut(rgb, field, FIELD_COPY_PX, mirror=False),
        field_mask=None if field is None else cut(mask, field, FIELD_COPY_PX, mirror=False),
        model_labelled=model_labelled,
    )
