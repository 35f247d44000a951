"""A simulated cohort: measurements drawn from the paper's Table 2, beside real photographs' scores.

Each measurement keeps its group's median and quartiles. A few shared factors (neural loss, disc
size, cupping) give the correlations seen in Spectralis eyes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement
from clinical.reference import quartiles
from models.bundle import PooledPhotograph
from models.cohort import Label
from models.features import PHOTOGRAPH, Column
from models.odds import logit, sigmoid

_QUARTILE_Z = 0.6745
# Degrees of the circle that each sector covers; global RNFL is their weighted mean.
_SECTORS = {
    Measurement.RNFL_NS: 40,
    Measurement.RNFL_N: 110,
    Measurement.RNFL_NI: 40,
    Measurement.RNFL_TI: 40,
    Measurement.RNFL_T: 90,
    Measurement.RNFL_TS: 40,
}
# Loadings on the shared factors, for glaucomatous eyes and for the others.
_LOADINGS: dict[Measurement, dict[str, tuple[float, float]]] = {
    Measurement.RNFL_NS: {"fibres": (0.75, 0.6), "nasal": (0.25, 0.3), "upper": (0.3, 0.2)},
    Measurement.RNFL_N: {"fibres": (0.72, 0.6), "nasal": (0.5, 0.55)},
    Measurement.RNFL_NI: {"fibres": (0.75, 0.58), "nasal": (0.3, 0.35), "upper": (-0.3, -0.2)},
    Measurement.RNFL_TI: {"fibres": (0.84, 0.68), "nasal": (-0.2, -0.25), "upper": (-0.3, -0.2)},
    Measurement.RNFL_T: {"fibres": (0.66, 0.48), "nasal": (-0.35, -0.45)},
    Measurement.RNFL_TS: {"fibres": (0.84, 0.68), "nasal": (-0.2, -0.25), "upper": (0.3, 0.2)},
    Measurement.BMO_MRW: {"fibres": (0.73, 0.36), "size": (-0.33, -0.33), "cup": (-0.4, -0.6)},
    Measurement.BMO_AREA: {"size": (0.95, 0.95), "fibres": (0.05, 0.15)},
    Measurement.DISC_AREA: {"size": (0.85, 0.85), "fibres": (0.05, 0.15)},
    Measurement.CDR_VERTICAL: {"fibres": (-0.6, -0.1), "size": (0.3, 0.4), "cup": (0.6, 0.8)},
    Measurement.CDR_HORIZONTAL: {"fibres": (-0.55, -0.1), "size": (0.3, 0.4), "cup": (0.6, 0.8)},
    Measurement.MD: {"fibres": (0.8, 0.1)},
    Measurement.SPHERICAL_EQUIVALENT: {"fibres": (0.1, 0.25), "nasal": (0.2, 0.2)},
}
_FAILED_SCANS = 0.02
# An unfamiliar camera shifts scores and outlines, so the hybrid must trust them less than the
# validation photographs, all from familiar cameras, would suggest.
_CAMERA_LOG_ODDS = 1.2
_CAMERA_RATIO = 0.06
_FEWEST_LABELLED = 10


def measurements(group: Finding, count: int, rng: Generator) -> dict[str, Column]:
    names = ("fibres", "nasal", "upper", "size", "cup")
    factors = {name: rng.standard_normal(count) for name in names}
    side = 0 if group is Finding.GLAUCOMATOUS else 1
    eyes: dict[str, Column] = {}
    for measurement, loadings in _LOADINGS.items():
        own = np.sqrt(1 - sum(loading[side] ** 2 for loading in loadings.values()))
        z = own * rng.standard_normal(count)
        z += sum(loading[side] * factors[name] for name, loading in loadings.items())
        lower, median, upper = quartiles(measurement, group)
        values = median + z / _QUARTILE_Z * np.where(z < 0, median - lower, upper - median)
        # Glia and vessels remain when the fibres are gone, so a layer has a floor.
        floor = 0.3 * median if measurement in _SECTORS else measurement.spec.lowest
        eyes[measurement.value] = np.clip(values, floor, measurement.spec.highest)
    eyes[Measurement.RNFL_GLOBAL.value] = np.average(
        [eyes[sector] for sector in _SECTORS], axis=0, weights=list(_SECTORS.values())
    )
    for exam in (ExamKind.RNFL, ExamKind.BMO):
        error = np.where(rng.random(count) < _FAILED_SCANS, rng.lognormal(0, 0.3, count), 1)
        for measurement in exam.measurements:
            eyes[measurement.value] *= error
    return eyes


def photographs(
    label: Label, eyes: dict[str, Column], pool: Sequence[PooledPhotograph], rng: Generator
) -> dict[str, Column]:
    """A real photograph's readings for each eye; worse eyes tend to get worse photographs."""
    count = len(eyes[Measurement.BMO_MRW])
    readings = np.array([(p.image_score, p.cdr_vertical, p.cdr_horizontal) for p in pool])
    chances = _chances(label, pool, readings[:, 1])
    drawn = readings[rng.choice(len(pool), count, p=chances / chances.sum())]
    drawn[:, 0] = logit(drawn[:, 0])

    looks = _standard(drawn[:, 0]) + _standard(drawn[:, 1])
    damage = _standard(eyes[Measurement.CDR_VERTICAL]) - _standard(eyes[Measurement.BMO_MRW])
    ranks = (damage + rng.normal(0, 1.5, count)).argsort().argsort()
    score, vertical, horizontal = drawn[looks.argsort()][ranks].T
    school = rng.normal(0, _CAMERA_RATIO, count)
    seen = (
        sigmoid(score + rng.normal(0, _CAMERA_LOG_ODDS, count)),
        np.clip(vertical + school, 0, 1),
        np.clip(horizontal + school, 0, 1),
    )
    return dict(zip(PHOTOGRAPH, seen, strict=True))


def _chances(label: Label, pool: Sequence[PooledPhotograph], ratios: Column) -> Column:
    """Without labelled suspects, the largest cups among eyes without glaucoma stand in."""
    labels = np.array([photograph.label for photograph in pool])
    weights = np.array([photograph.weight for photograph in pool])
    labelled, healthy = labels == label, labels != Label.GLAUCOMA
    if label is Label.NO_GLAUCOMA:
        return np.asarray(weights * healthy)
    if label is Label.GLAUCOMA or labelled.sum() >= _FEWEST_LABELLED:
        return np.asarray(weights * labelled)
    large = sigmoid((ratios - np.quantile(ratios[healthy], 0.85)) / 0.02)
    return np.asarray(weights * healthy * (large if label is Label.SUSPECT else 1 - large))


def _standard(values: Column) -> Column:
    """Standard scores, with 0 for a missing value."""
    known = values[np.isfinite(values)]
    if not known.size:
        return np.zeros_like(values)
    return np.asarray(np.nan_to_num((values - known.mean()) / (known.std() + 1e-9)))
