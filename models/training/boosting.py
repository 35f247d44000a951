"""Fits the hybrid's two boosters to real and simulated eyes. Needs no TensorFlow."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import lightgbm
import numpy as np
from numpy.random import Generator
from scipy.stats import chi2_contingency

from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement
from models import features
from models.analysis import Outcome
from models.bundle import HybridConstants, PooledPhotograph
from models.cohort import Label
from models.features import PHOTOGRAPH, Column
from models.hybrid import columns_of, inputs_of
from models.training import simulation

# The direction in which each feature may move the odds; 0 leaves it free.
_TOWARDS_GLAUCOMA: Mapping[str, int] = {
    **dict.fromkeys(features.NAMES, -1),
    **dict.fromkeys((*PHOTOGRAPH, *ExamKind.RATIOS.measurements), 1),
    Measurement.SPHERICAL_EQUIVALENT: 0,
}
# No MD: the paper's physiologic group includes non-organic field loss, which is no sign of health.
_TOWARDS_SUSPECT: Mapping[str, int] = {
    **dict.fromkeys((*PHOTOGRAPH, *ExamKind.RATIOS.measurements), 1),
    Measurement.BMO_AREA: 1,
    Measurement.DISC_AREA: 1,
    Measurement.BMO_MRW: -1,
}
# A quarter of the healthy are suspects. With the paper's half, the large cups that stand in for
# them would teach the hybrid to excuse a third of the photographs of real glaucoma.
_SIMULATED_SHARES = {Finding.GLAUCOMATOUS: 0.5, Finding.SUSPECT: 0.125, Finding.PHYSIOLOGIC: 0.375}
_FEWEST_PER_CLASS = 30  # eyes with a measurement, to learn it without simulated ones
_ENOUGH_REAL_EYES = 300
_REAL_COPIES = 30  # each under another random mask
_PRESENCE_P = 0.01

Eyes = dict[str, Column]


def fit_hybrid(
    seen: Sequence[Outcome], pool: Sequence[PooledPhotograph], out: Path, simulated: int, seed: int
) -> HybridConstants:
    """Write both boosters. An outcome has a `disc` only if the networks never saw its patient."""
    rng = np.random.default_rng(seed)
    real = [outcome for outcome in seen if outcome.row.values]
    labels = np.array([str(outcome.row.label) for outcome in real], dtype=str)
    eyes = columns_of([inputs_of(outcome.disc, outcome.row.values) for outcome in real])
    leaking = telling_presence(eyes, labels)
    lacking = _lacking(eyes, labels)
    rare_class = min((labels == Label.of(group)).sum() for group in Finding) < _FEWEST_PER_CLASS
    simulate = bool(lacking or rare_class or len(real) < _ENOUGH_REAL_EYES)

    parts = []
    for label in map(Label, np.unique(labels)):
        own = {
            name: np.tile(column[labels == label], _REAL_COPIES) for name, column in eyes.items()
        }
        _lend_photographs(own, label, pool, rng)
        _neutralise(own, leaking, rng)
        parts.append((label, own, 1 / _REAL_COPIES))
    for group in Finding if simulate else ():
        own = simulation.measurements(group, round(simulated * _SIMULATED_SHARES[group]), rng)
        own |= simulation.photographs(Label.of(group), own, pool, rng)
        # All simulated eyes together weigh as much as a small real cohort.
        parts.append((Label.of(group), own, _ENOUGH_REAL_EYES / simulated))

    sizes = [len(own["image_score"]) for _, own, _ in parts]
    labels = np.repeat([label.value for label, _, _ in parts], sizes)
    weights = np.repeat([weight for _, _, weight in parts], sizes)
    eyes = {name: np.concatenate([own[name] for _, own, _ in parts]) for name in features.INPUTS}
    _mask(eyes, rng)

    everyone = np.ones(len(labels), bool)
    healthy = np.isin(labels, [Label.SUSPECT, Label.PHYSIOLOGIC])
    for file, directions, among, positive in (
        ("glaucoma.txt", _TOWARDS_GLAUCOMA, everyone, Label.GLAUCOMA),
        ("suspect.txt", _TOWARDS_SUSPECT, healthy, Label.SUSPECT),
    ):
        table = features.matrix(eyes, list(directions))[among]
        booster = _boost(table, labels[among] == positive, weights[among], directions, seed)
        (out / file).write_text(booster.model_to_string(), encoding="utf-8", newline="\n")
    return HybridConstants(
        glaucoma_features=tuple(map(str, _TOWARDS_GLAUCOMA)),
        suspect_features=tuple(map(str, _TOWARDS_SUSPECT)),
        simulated_cohort=simulate,
        real_eyes=len(real),
        simulated_measurements=lacking,
        neutralised_measurements=tuple(leaking),
    )


def telling_presence(eyes: Eyes, labels: np.ndarray) -> dict[str, float]:
    """Measurements taken more often in one class, each with the lowest rate of any class.

    A clinic orders a field test when it suspects glaucoma; a booster would learn the order.
    """
    telling = {}
    classes = [labels == label for label in np.unique(labels)]
    for measurement in Measurement:
        present = ~np.isnan(eyes[measurement])
        if len(classes) < 2 or present.all() or not present.any():
            continue
        table = [[(own & present).sum(), (own & ~present).sum()] for own in classes]
        if chi2_contingency(table).pvalue < _PRESENCE_P:
            telling[measurement.value] = min(float(present[own].mean()) for own in classes)
    return telling


def _lacking(eyes: Eyes, labels: np.ndarray) -> tuple[str, ...]:
    ill = labels == Label.GLAUCOMA
    return tuple(
        measurement.value
        for measurement in Measurement
        if min(np.isfinite(eyes[measurement][side]).sum() for side in (ill, ~ill))
        < _FEWEST_PER_CLASS
    )


def _neutralise(eyes: Eyes, rates: Mapping[str, float], rng: Generator) -> None:
    """Hide values until this class has them no more often than any other."""
    # One draw per eye, so that the values of an exam vanish together.
    luck = rng.random(len(eyes["image_score"]))
    for name, rate in rates.items():
        eyes[name][luck * np.isfinite(eyes[name]).mean() >= rate] = np.nan


def _lend_photographs(
    eyes: Eyes, label: Label, pool: Sequence[PooledPhotograph], rng: Generator
) -> None:
    """An eye that the networks trained on borrows the readings of a held-out eye of its class."""
    for name, lent in simulation.photographs(label, eyes, pool, rng).items():
        eyes[name] = np.where(np.isnan(eyes[name]), lent, eyes[name])


def _mask(eyes: Eyes, rng: Generator) -> None:
    """Hide exams and single values whatever the class: LightGBM reads an unseen NaN as 0."""
    count = len(eyes["image_score"])
    thoroughness = rng.choice([0, 0.3, 0.6, 0.85, 1], count, p=[0.12, 0.2, 0.28, 0.25, 0.15])
    patchiness = rng.choice([0, 0.1, 0.6], count, p=[0.65, 0.23, 0.12])
    for exam in ExamKind:
        skipped = rng.random(count) >= thoroughness
        for measurement in exam.measurements:
            eyes[measurement][skipped | (rng.random(count) < patchiness)] = np.nan
    unphotographed = (rng.random(count) < 0.25) & (thoroughness > 0)
    for name in PHOTOGRAPH:
        eyes[name][unphotographed] = np.nan


def _boost(
    table: np.ndarray, truth: np.ndarray, weights: Column, directions: Mapping[str, int], seed: int
) -> lightgbm.Booster:
    even = weights / np.where(truth, weights[truth].sum(), weights[~truth].sum())
    parameters = {
        "objective": "binary",
        "monotone_constraints": list(directions.values()),
        "num_leaves": 10,
        "learning_rate": 0.06,
        "feature_fraction": 0.7,
        # Several times the copies of one eye, so that no leaf can memorise a patient.
        "min_data_in_leaf": 5 * _REAL_COPIES,
        "lambda_l2": 30,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "seed": seed,
        "verbose": -1,
    }
    names = list(map(str, directions))
    rows = lightgbm.Dataset(table, truth, weight=even * len(truth) / 2, feature_name=names)
    return lightgbm.train(parameters, rows, num_boost_round=300)
