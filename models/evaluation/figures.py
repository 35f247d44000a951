"""Scores a cohort and computes every figure that `evaluate` shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from clinical.assessment import Assessment, Finding
from config.models import Decision
from models import statistics
from models.analysis import Analyst, Outcome
from models.bundle import Bundle
from models.cohort import CohortError, Label, Row
from models.evaluation.outlines import Overlap, OverlapFigures, overlap, summarise
from models.features import Column
from models.statistics import Estimate, Truth

OTHERS = (Label.PHYSIOLOGIC, Label.SUSPECT, Label.NO_GLAUCOMA)


class Stage(StrEnum):
    IMAGE = "image_only"
    HYBRID = "hybrid"


@dataclass(frozen=True)
class Scored:
    outcome: Outcome
    image_only: Assessment | None
    overlap: Overlap | None

    @property
    def row(self) -> Row:
        return self.outcome.row

    def assessment(self, stage: Stage) -> Assessment | None:
        return self.image_only if stage is Stage.IMAGE else self.outcome.assessment

    def pair_score(self, stage: Stage, other: Label) -> float | None:
        """P(glaucomatous) / (P(glaucomatous) + P(other)); None outside the pair."""
        assessment, label = self.assessment(stage), self.row.label
        if assessment is None or label is None:
            return None
        glaucoma = assessment.probabilities[Finding.GLAUCOMATOUS]
        if other is Label.NO_GLAUCOMA:
            return glaucoma
        if label not in (Label.GLAUCOMA, other):
            return None
        return glaucoma / (glaucoma + assessment.probabilities[Finding(other.value)])


@dataclass(frozen=True)
class Run:
    bundle: Bundle
    decision: Decision
    scored: tuple[Scored, ...]


@dataclass(frozen=True)
class Pair:
    """The eyes of one comparison, with their scores."""

    rows: tuple[Row, ...]
    scores: Column

    @property
    def truth(self) -> Truth:
        return np.array([row.glaucoma for row in self.rows], bool)

    @property
    def weights(self) -> Column:
        return statistics.resampling([row.patient for row in self.rows])

    def patients(self, among: Truth) -> int:
        return len({row.patient for row, chosen in zip(self.rows, among, strict=True) if chosen})

    @property
    def auc(self) -> Estimate | None:
        pairs = min(self.patients(self.truth), self.patients(~self.truth))
        return Estimate.of(statistics.auc(self.truth, self.scores, self.weights), pairs)


@dataclass(frozen=True)
class Result:
    stage: Stage
    against: Label
    counts: dict[str, int]
    figures: dict[str, Estimate | None]
    calibration_error: float | None


@dataclass(frozen=True)
class SourceResult:
    source: str
    rows: int
    refused: int
    other_eye_shown: int
    image_score_auc: Estimate | None
    hybrid: Result | None
    outlines: OverlapFigures | None


@dataclass(frozen=True)
class BundleResult:
    model_version: str
    simulated_cohort: bool
    refusals: dict[str, int]
    patients_trained_on: int
    results: tuple[Result, ...]
    sources: tuple[SourceResult, ...]


@dataclass(frozen=True)
class Difference:
    """Second bundle minus first, on the eyes that both scored."""

    stage: Stage
    against: Label
    eyes: int
    auc: Estimate | None
    findings_changed: int


@dataclass(frozen=True)
class Evaluation:
    rows: int
    patients: int
    bundles: tuple[BundleResult, ...]
    comparison: tuple[Difference, ...]
    warnings: tuple[str, ...]


def evaluable(rows: Sequence[Row]) -> Sequence[Row]:
    if len({row.glaucoma for row in rows if row.label}) < 2 and not any(row.mask for row in rows):
        raise CohortError(
            "the cohort needs both classes in its `label` column: `glaucoma`, and `suspect`, "
            "`physiologic` or `no_glaucoma`"
        )
    return rows


def score(row: Row, analyst: Analyst) -> Scored:
    outcome = analyst(row)
    alone = analyst.hybrid.assess(outcome.disc, {}) if outcome.disc else None
    return Scored(outcome, alone, overlap(outcome))


def pair(scored: Sequence[Scored], stage: Stage, other: Label) -> Pair | None:
    """None unless both classes are there."""
    scores = [(each.row, each.pair_score(stage, other)) for each in scored]
    rows = tuple(row for row, value in scores if value is not None)
    if len({row.glaucoma for row in rows}) < 2:
        return None
    return Pair(rows, np.array([value for _, value in scores if value is not None]))


def evaluate(runs: Sequence[Run]) -> Evaluation:
    bundles = tuple(map(_bundle_result, runs))
    rows = [each.row for each in runs[0].scored]
    warnings = [
        f"bundle {result.model_version} was fitted to {result.patients_trained_on} of these "
        "patients, so its figures are too good; evaluate on its test.csv or on new patients"
        for result in bundles
        if result.patients_trained_on
    ]
    if faults := [each.outcome for each in runs[0].scored if each.outcome.faulty]:
        row, refusal = faults[0].row, faults[0].refusal
        warnings.append(
            f"{len(faults)} rows could not be read and are left out; the first is "
            f"{row.file or 'this'}: {refusal and refusal.reason}"
        )
    return Evaluation(
        rows=len(rows),
        patients=len({row.patient for row in rows}),
        bundles=bundles,
        comparison=tuple(_differences(*runs)) if len(runs) == 2 else (),
        warnings=tuple(warnings),
    )


def _bundle_result(run: Run) -> BundleResult:
    history = run.bundle.history()
    known = history.network_patients | history.fitted_patients
    causes = [each.outcome.refusal.cause for each in run.scored if each.outcome.refusal]
    results = (
        _result(run.scored, stage, other, run.decision) for stage in Stage for other in OTHERS
    )
    return BundleResult(
        model_version=run.bundle.version,
        simulated_cohort=run.bundle.simulated_cohort,
        refusals=dict(Counter(causes).most_common()),
        patients_trained_on=len({each.row.fingerprint for each in run.scored} & known),
        results=tuple(filter(None, results)),
        sources=tuple(
            _source_result(source, run) for source in sorted({e.row.source for e in run.scored})
        ),
    )


def _result(
    scored: Sequence[Scored], stage: Stage, other: Label, decision: Decision
) -> Result | None:
    eyes = pair(scored, stage, other)
    if eyes is None:
        return None
    truth, weights, overall = eyes.truth, eyes.weights, other is Label.NO_GLAUCOMA
    called = eyes.scores >= (decision.threshold if overall else 0.5)
    counts = statistics.confusion(truth, called, weights)
    among = {
        "sensitivity": truth,
        "specificity": ~truth,
        "accuracy": np.ones_like(truth),
        "precision": called,
        "f1": truth | called,
    }
    figures = {
        name: Estimate.of(values, eyes.patients(among[name]))
        for name, values in statistics.rates(**counts).items()
    }
    error = statistics.calibration_error(truth, eyes.scores, decision.prevalence)
    return Result(
        stage=stage,
        against=other,
        counts={name: int(count[0]) for name, count in counts.items()},
        figures=figures | {"auc": eyes.auc},
        calibration_error=error if overall else None,
    )


def _source_result(source: str, run: Run) -> SourceResult:
    own = [each for each in run.scored if each.row.source == source]
    seen = [(each.row, disc) for each in own if (disc := each.outcome.disc) and each.row.label]
    eyes = Pair(tuple(row for row, _ in seen), np.array([disc.image_score for _, disc in seen]))
    return SourceResult(
        source=source,
        rows=len(own),
        refused=sum(each.outcome.refusal is not None for each in own),
        other_eye_shown=sum(each.outcome.other_eye_shown for each in own),
        image_score_auc=eyes.auc if seen else None,
        hybrid=_result(own, Stage.HYBRID, Label.NO_GLAUCOMA, run.decision),
        outlines=summarise([(each.row.patient, each.overlap) for each in own if each.overlap]),
    )


def _differences(first: Run, second: Run) -> Iterator[Difference]:
    for stage in Stage:
        for other in OTHERS:
            both = [
                eye
                for eye in zip(first.scored, second.scored, strict=True)
                if all(each.pair_score(stage, other) is not None for each in eye)
            ]
            before, after = (pair([eye[side] for eye in both], stage, other) for side in (0, 1))
            if before is None or after is None:
                continue
            weights = before.weights
            old, new = (statistics.auc(e.truth, e.scores, weights) for e in (before, after))
            findings = [
                {a.finding for each in eye if (a := each.assessment(stage))} for eye in both
            ]
            changed = sum(len(found) > 1 for found in findings)
            yield Difference(stage, other, len(both), Estimate.of(new - old), changed)
