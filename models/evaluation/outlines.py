"""The U-Net's outlines against a cohort's masks."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from clinical.errors import UnreadableError
from models import statistics
from models.analysis import Outcome
from models.cohort import CohortError
from models.pictures import read_mask
from models.segmentation import CUP_FROM, DISC_FROM, draw_mask, vertical_ratio
from models.statistics import Estimate


@dataclass(frozen=True)
class Overlap:
    """The last two are NaN where no cup is drawn."""

    disc_dice: float
    cup_dice: float
    ratio_error: float


@dataclass(frozen=True)
class OverlapFigures:
    masks: int
    disc_dice: Estimate | None
    cup_dice: Estimate | None
    cdr_vertical_error: Estimate | None


def overlap(outcome: Outcome) -> Overlap | None:
    row, disc = outcome.row, outcome.disc
    if disc is None or row.mask is None:
        return None
    try:
        drawn = read_mask(row.mask, outcome.shape)
    except UnreadableError as error:
        raise CohortError(f"line {row.line}, {row.mask}: {error}") from None
    found = draw_mask(outcome.shape, disc.disc_contour, disc.cup_contour)

    def dice(level: int) -> float:
        one, other = drawn >= level, found >= level
        areas = one.sum() + other.sum()
        return float(2 * (one & other).sum() / areas) if areas else 1.0

    if not row.cup_drawn:
        return Overlap(dice(DISC_FROM), np.nan, np.nan)
    return Overlap(dice(DISC_FROM), dice(CUP_FROM), abs(disc.cdr_vertical - vertical_ratio(drawn)))


def summarise(by_patient: Sequence[tuple[str, Overlap]]) -> OverlapFigures | None:
    if not by_patient:
        return None
    weights = statistics.resampling([patient for patient, _ in by_patient])
    columns = np.array([astuple(each) for _, each in by_patient]).T
    means = (Estimate.of(statistics.mean(column, weights)) for column in columns)
    return OverlapFigures(len(by_patient), *means)
