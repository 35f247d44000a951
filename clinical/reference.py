"""The three groups of the study that the method comes from (its Table 2).

"Automated Classification of Physiologic, Glaucomatous, and Glaucoma-Suspected Optic Discs
Using Machine Learning", University Eye Hospital Münster. Quartiles are kept rather than
standard deviations, several of which are inflated by outliers.
"""

from typing import NamedTuple

from clinical.assessment import Finding
from clinical.measurements import Measurement


class Quartiles(NamedTuple):
    lower: float
    median: float
    upper: float


# Glaucomatous, suspect, physiologic.
_TABLE = {
    Measurement.CDR_HORIZONTAL: ((0.55, 0.67, 0.80), (0.50, 0.59, 0.66), (0.20, 0.36, 0.45)),
    Measurement.CDR_VERTICAL: ((0.55, 0.69, 0.85), (0.50, 0.55, 0.61), (0.20, 0.33, 0.43)),
    Measurement.MD: ((-12.52, -4.62, -1.28), (-1.99, -0.77, 0.39), (-3.52, -1.41, 0.24)),
    Measurement.SPHERICAL_EQUIVALENT: ((-2.0, -0.38, 0.5), (-1.6, 0, 0.6), (-1.0, -0.13, 0.75)),
    Measurement.BMO_MRW: ((141, 192, 239), (239, 261, 288), (305, 347, 389)),
    Measurement.RNFL_GLOBAL: ((54, 69, 82), (90, 98, 104), (92, 100, 105)),
    Measurement.RNFL_NS: ((57, 77, 98), (93, 109, 125), (98, 113, 127)),
    Measurement.RNFL_N: ((47, 60, 72), (72, 80, 89), (71, 81, 91)),
    Measurement.RNFL_NI: ((57, 76, 96), (94, 112, 127), (94, 109, 126)),
    Measurement.RNFL_TI: ((58, 87, 123), (133, 146, 158), (137, 147, 160)),
    Measurement.RNFL_T: ((42, 53, 66), (61, 69, 75), (62, 70, 76)),
    Measurement.RNFL_TS: ((58, 87, 113), (114, 129, 144), (122, 135, 147)),
    Measurement.BMO_AREA: ((1.68, 1.94, 2.27), (2.21, 2.52, 2.90), (1.68, 1.88, 2.16)),
    Measurement.DISC_AREA: ((1.63, 1.83, 2.14), (2.07, 2.43, 2.73), (1.48, 1.79, 2.13)),
}


def quartiles(measurement: Measurement, group: Finding) -> Quartiles:
    return Quartiles(*_TABLE[measurement][list(Finding).index(group)])
