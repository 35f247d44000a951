"""The hybrid's inputs: the photograph's readings, the 14 measurements, and summaries of the OCT.

Trees cannot add, so the sums that a clinician makes at a glance are made for them. Training and
serving share this code; a missing value is NaN in both.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from clinical.assessment import Finding
from clinical.measurements import Measurement
from clinical.reference import quartiles

Column = NDArray[np.float64]
Columns = Mapping[str, Column]

PHOTOGRAPH = {
    "image_score": "Image score",
    "photo_cdr_vertical": "Vertical cup-disc ratio in the photograph",
    "photo_cdr_horizontal": "Horizontal cup-disc ratio in the photograph",
}
INPUTS = (*PHOTOGRAPH, *(measurement.value for measurement in Measurement))

# Glaucoma thins the temporal poles first.
_RNFL = {
    Measurement.RNFL_GLOBAL: 2.0,
    Measurement.RNFL_TI: 2.0,
    Measurement.RNFL_TS: 1.0,
    Measurement.RNFL_NI: 0.5,
    Measurement.RNFL_NS: 0.5,
}
SUMMARIES: Mapping[str, Mapping[Measurement, float]] = {
    "rim_summary": {Measurement.BMO_MRW: 1.0},
    "rnfl_summary": _RNFL,
    "oct_summary": {**_RNFL, Measurement.BMO_MRW: sum(_RNFL.values())},
}
NAMES = (*INPUTS, *SUMMARIES)


def label(name: str) -> str:
    return PHOTOGRAPH.get(name) or Measurement(name).spec.label


def matrix(inputs: Columns, names: Sequence[str]) -> NDArray[np.float64]:
    """One row per eye, in the order of the names that a booster was fitted with."""
    return np.column_stack(
        [_summary(inputs, SUMMARIES[name]) if name in SUMMARIES else inputs[name] for name in names]
    )


def margin(inputs: Columns, measurement: Measurement) -> Column:
    """How far above the midpoint of glaucomatous and physiologic eyes, in quartile ranges."""
    values = inputs[measurement]
    if measurement is Measurement.BMO_MRW:
        # The same fibres spread along a longer opening make a thinner rim.
        typical = quartiles(Measurement.BMO_AREA, Finding.PHYSIOLOGIC).median
        values = values * np.sqrt(np.nan_to_num(inputs[Measurement.BMO_AREA] / typical, nan=1.0))
    ill = quartiles(measurement, Finding.GLAUCOMATOUS)
    well = quartiles(measurement, Finding.PHYSIOLOGIC)
    spread = (ill.upper - ill.lower + well.upper - well.lower) / 2
    return (values - (ill.median + well.median) / 2) / spread


def _summary(inputs: Columns, weights: Mapping[Measurement, float]) -> Column:
    margins = np.column_stack([margin(inputs, measurement) for measurement in weights])
    present = ~np.isnan(margins) * np.array(list(weights.values()))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(margins * present, axis=1) / present.sum(axis=1))
