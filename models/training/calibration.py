"""What is learnt from photographs that the networks did not train on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from clinical.assessment import Disc
from models.analysis import Outcome
from models.bundle import ImageConstants, PooledPhotograph
from models.cohort import CohortError
from models.features import Column
from models.image_stage import INCEPTION_LOGIT
from models.odds import sigmoid
from models.statistics import Truth, auc_within_sources, balanced_weights

# Below this many photographs of either class, the base bundle's pool is kept as well.
_SELF_SUFFICIENT = 50


def has_both_classes(seen: Sequence[Outcome]) -> bool:
    return len({outcome.row.glaucoma for outcome in seen}) == 2


def calibrate(
    seen: Sequence[Outcome], ratio_per_logit: float
) -> tuple[ImageConstants, list[Outcome]]:
    """Platt scaling to even odds; returns the outcomes with their new scores too.

    The ratio's weight is given, not fitted: on familiar cameras it looks almost useless, and it
    earns its place on unfamiliar ones.
    """
    discs, truth, weights = _discs(seen), _truth(seen), _weights(seen)
    raw = np.array([d.features[INCEPTION_LOGIT] + ratio_per_logit * d.cdr_vertical for d in discs])
    # Platt's softened targets keep the slope finite when a small sample separates perfectly.
    targets = np.where(truth, 1 - 1 / (truth.sum() + 2), 1 / ((~truth).sum() + 2))

    def entropy(line: Column) -> float:
        log_odds = line[0] * raw + line[1]
        return float(weights @ (np.logaddexp(0, log_odds) - targets * log_odds))

    slope, offset = minimize(entropy, [0.5, 0], bounds=[(0.1, 3), (None, None)]).x
    constants = ImageConstants(
        logit_weight=slope, ratio_weight=slope * ratio_per_logit, offset=offset
    )
    return constants, [
        replace(outcome, disc=replace(disc, image_score=float(score)))
        for outcome, disc, score in zip(seen, discs, sigmoid(slope * raw + offset), strict=True)
    ]


def pool(
    seen: Sequence[Outcome], inherited: Sequence[PooledPhotograph]
) -> tuple[PooledPhotograph, ...]:
    """The readings that stand beside simulated measurements."""
    own = tuple(
        PooledPhotograph(
            label=str(outcome.row.label),
            weight=round(weight, 7),
            image_score=round(disc.image_score, 5),
            cdr_vertical=round(disc.cdr_vertical, 3),
            cdr_horizontal=round(disc.cdr_horizontal, 3),
        )
        for outcome, disc, weight in zip(seen, _discs(seen), _weights(seen), strict=True)
    )
    if not inherited and not has_both_classes(seen):
        raise CohortError(
            "too few validation photographs are gradable to fit the hybrid; add patients"
        )
    truth = _truth(seen)
    return own if min(truth.sum(), (~truth).sum()) >= _SELF_SUFFICIENT else (*own, *inherited)


def metrics(seen: Sequence[Outcome]) -> dict[str, float]:
    if not has_both_classes(seen):
        return {}
    sources = [outcome.row.source for outcome in seen]
    scores = np.array([disc.image_score for disc in _discs(seen)])
    return {
        "photographs": len(seen),
        "image_auc": auc_within_sources(sources, _truth(seen), scores),
    }


def _discs(seen: Sequence[Outcome]) -> list[Disc]:
    return [outcome.disc for outcome in seen if outcome.disc]


def _truth(seen: Sequence[Outcome]) -> Truth:
    return np.array([outcome.row.glaucoma for outcome in seen], bool)


def _weights(seen: Sequence[Outcome]) -> Column:
    truth = _truth(seen)
    weights = balanced_weights([outcome.row.source for outcome in seen], truth.tolist())
    return np.asarray(weights / np.where(truth, weights[truth].sum(), weights[~truth].sum()) / 2)
