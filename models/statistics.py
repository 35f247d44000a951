"""The figures of the paper's Tables 3 and 4, with intervals bootstrapped by patient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.features import Column

Truth = NDArray[np.bool_]
RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95 % interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Column, trials: int = 0) -> "Estimate | None":
        """From a figure under `resampling`; None where it is undefined, as 0 out of 0.

        Resampling cannot widen a share of 0 or 1, which gets the exact binomial bound for its
        independent `trials` instead.
        """
        defined = values[np.isfinite(values)]
        if not np.isfinite(values[0]):
            return None
        low, high = np.percentile(defined, [2.5, 97.5])
        if trials and values[0] in (0, 1):
            bound = 0.025 ** (1 / trials)
            low, high = (bound, 1) if values[0] else (0, 1 - bound)
        return cls(float(values[0]), float(low), float(high))


def resampling(patients: Sequence[str]) -> Column:
    """Weights of the eyes: a row of ones, then a row per resample. Fellow eyes move together."""
    _, owner = np.unique(np.asarray(patients), return_inverse=True)
    count = owner.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(len(owner)), draws[:, owner]])


def auc(truth: Truth, scores: Column, weights: Column | None = None) -> Column:
    """Area under the ROC curve for each row of weights; ties count half."""
    weights = np.ones((1, len(scores))) if weights is None else weights
    order = scores.argsort()
    starts = np.unique(scores[order], return_index=True)[1]
    ill, well = (np.add.reduceat((weights * side)[:, order], starts, 1) for side in (truth, ~truth))
    wins = (ill * (well.cumsum(axis=1) - well / 2)).sum(axis=1)
    return _ratio(wins, ill.sum(axis=1) * well.sum(axis=1))


def auc_within_sources(sources: Sequence[str], truth: Truth, scores: Column) -> float:
    """Over sources with both classes, since pooling rewards knowing the camera."""
    members = (np.asarray(sources) == source for source in sorted(set(sources)))
    mixed = [own for own in members if len(set(truth[own])) == 2] or [np.ones_like(truth)]
    # A source with a handful of one class is mostly luck, so it counts for less.
    weights = [np.sqrt(min(truth[own].sum(), (~truth[own]).sum())) for own in mixed]
    return float(np.average([auc(truth[own], scores[own])[0] for own in mixed], weights=weights))


def mean(values: Column, weights: Column) -> Column:
    """For each row of weights, over the values that are there."""
    return _ratio(weights @ np.nan_to_num(values), weights @ np.isfinite(values))


def confusion(truth: Truth, called: Truth, weights: Column) -> dict[str, Column]:
    cells = {
        "tp": truth & called,
        "tn": ~truth & ~called,
        "fp": ~truth & called,
        "fn": truth & ~called,
    }
    return {name: weights @ cell for name, cell in cells.items()}


def rates(tp: Column, tn: Column, fp: Column, fn: Column) -> dict[str, Column]:
    return {
        "sensitivity": _ratio(tp, tp + fn),
        "specificity": _ratio(tn, tn + fp),
        "accuracy": _ratio(tp + tn, tp + tn + fp + fn),
        "precision": _ratio(tp, tp + fp),
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
    }


def roc(truth: Truth, scores: Column) -> tuple[Column, Column]:
    """False and true positive rates, from the strictest threshold down."""
    thresholds = np.append(np.inf, np.unique(scores)[::-1])
    well, ill = (np.sort(scores[side]) for side in (~truth, truth))
    return (
        1 - np.searchsorted(well, thresholds) / len(well),
        1 - np.searchsorted(ill, thresholds) / len(ill),
    )


def reliability(truth: Truth, chances: Column, prevalence: float) -> tuple[Column, Column, Column]:
    """Stated chance, observed share and weight in ten bins, reweighted to the prevalence."""
    weights = np.where(truth, prevalence / truth.sum(), (1 - prevalence) / (~truth).sum())
    bins = np.minimum((chances * 10).astype(int), 9)
    mass, stated, observed = (np.bincount(bins, weights * part) for part in (1, chances, truth))
    filled = mass > 0
    return stated[filled] / mass[filled], observed[filled] / mass[filled], np.asarray(mass[filled])


def calibration_error(truth: Truth, chances: Column, prevalence: float) -> float:
    stated, observed, mass = reliability(truth, chances, prevalence)
    return float(np.abs(stated - observed) @ mass)


def balanced_weights(sources: Sequence[str], truth: Sequence[bool]) -> Column:
    """Weights under which the classes are even within a source, so a camera predicts nothing."""
    counts = Counter(zip(sources, truth, strict=True))
    # A source with one class can only be told by its camera, so it counts for little.
    size = {source: min(counts[source, True], counts[source, False]) or 25 for source in sources}
    weights = np.array(
        [size[key[0]] ** 0.5 / counts[key] for key in zip(sources, truth, strict=True)]
    )
    return np.asarray(weights / weights.sum())


def _ratio(part: ArrayLike, whole: ArrayLike) -> Column:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(part, whole), np.float64)
