"""The finding for one eye, from its photograph and whatever was measured."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from clinical.assessment import Assessment, Contribution, Disc, Finding
from clinical.measurements import ExamKind, Measurement
from config.models import Decision
from models import features
from models.bundle import Bundle
from models.odds import logit, sigmoid

_OCT = (*ExamKind.RNFL.measurements, *ExamKind.BMO.measurements)
# Photograph and OCT disagree when each, on its own, gives odds of three to one its own way.
_FIRM_LOG_ODDS = math.log(3)


def inputs_of(disc: Disc | None, values: Mapping[Measurement, float]) -> dict[str, float]:
    known = {measurement.value: value for measurement, value in values.items()}
    if disc is not None:
        readings = (disc.image_score, disc.cdr_vertical, disc.cdr_horizontal)
        known |= dict(zip(features.PHOTOGRAPH, readings, strict=True))
    return known


def columns_of(eyes: Sequence[Mapping[str, float]]) -> dict[str, features.Column]:
    return {
        name: np.array([eye.get(name, np.nan) for eye in eyes], np.float64)
        for name in features.INPUTS
    }


class Hybrid:
    """Two boosters, fitted at even odds: glaucomatous or not, then suspect or physiologic."""

    def __init__(self, bundle: Bundle, decision: Decision) -> None:
        # Imported late, because LightGBM's OpenMP must not be loaded before a fork.
        from lightgbm import Booster

        self._constants, self._decision = bundle.hybrid, decision
        self._glaucoma, self._suspect = (
            Booster(model_str=(bundle.path / name).read_text(encoding="utf-8"))
            for name in ("glaucoma.txt", "suspect.txt")
        )

    def assess(self, disc: Disc | None, values: Mapping[Measurement, float]) -> Assessment:
        eye = inputs_of(disc, values)
        oct_alone = inputs_of(None, {m: value for m, value in values.items() if m in _OCT})
        columns = columns_of([eye, inputs_of(disc, {}), oct_alone])
        first = features.matrix(columns, self._constants.glaucoma_features)
        second = features.matrix(columns, self._constants.suspect_features)
        overall, by_photograph, by_oct = self._glaucoma.predict(
            first, raw_score=True, num_threads=1
        )
        large_cup = self._suspect.predict(second, raw_score=True, num_threads=1)[0]

        decision = self._decision
        glaucoma = float(sigmoid(overall + logit(decision.prevalence)))
        suspect = float(sigmoid(large_cup + logit(decision.suspect_share)))
        finding = Finding.SUSPECT if suspect >= 0.5 else Finding.PHYSIOLOGIC
        if glaucoma >= decision.threshold:
            finding = Finding.GLAUCOMATOUS

        review = []
        if disc is not None and disc.unclear_edge:
            review.append("the edge of the disc is unclear, so its outline may be wrong")
        if abs(glaucoma - decision.threshold) < decision.review_margin:
            review.append("the probability of glaucoma is close to the threshold")
        if finding is not Finding.GLAUCOMATOUS and abs(suspect - 0.5) < decision.review_margin:
            review.append("suspect and physiologic are about equally likely")
        firm = min(abs(by_photograph), abs(by_oct)) > _FIRM_LOG_ODDS
        if disc is not None and oct_alone and firm and by_photograph * by_oct < 0:
            one, other = ("photograph", "OCT") if by_photograph > 0 else ("OCT", "photograph")
            review.append(f"the {one} favours glaucoma and the {other} does not")

        shares = self._glaucoma.predict(first[:1], pred_contrib=True, num_threads=1)[0][:-1]
        return Assessment(
            finding=finding,
            probabilities={
                Finding.GLAUCOMATOUS: glaucoma,
                Finding.SUSPECT: (1 - glaucoma) * suspect,
                Finding.PHYSIOLOGIC: (1 - glaucoma) * (1 - suspect),
            },
            contributions=_contributions(
                dict(zip(self._constants.glaucoma_features, shares, strict=True)), eye
            ),
            review=tuple(review),
            prevalence=decision.prevalence,
        )


def _contributions(
    shares: Mapping[str, float], eye: Mapping[str, float]
) -> tuple[Contribution, ...]:
    """SHAP values of the inputs that are present; a summary's goes to the values that drove it."""
    columns = columns_of([eye])
    totals: dict[str, float] = defaultdict(float, {name: shares.get(name, 0.0) for name in eye})
    for summary, weights in features.SUMMARIES.items():
        share = shares.get(summary, 0.0)
        # A thin layer has a negative margin and raises the odds. The floor shares evenly when
        # no value points the summary's way.
        pulls = {
            m.value: weight * max(1e-6, -np.sign(share) * features.margin(columns, m)[0])
            for m, weight in weights.items()
            if m.value in eye
        }
        for name, pull in pulls.items():
            totals[name] += share * pull / sum(pulls.values())
    ranked = sorted(totals.items(), key=lambda total: (-abs(total[1]), total[0]))
    return tuple(Contribution(name, features.label(name), float(value)) for name, value in ranked)
