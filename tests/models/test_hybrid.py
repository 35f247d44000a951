from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from clinical.assessment import Box, Disc, Finding
from clinical.measurements import ExamKind, Measurement
from clinical.reference import quartiles
from config.models import Decision
from models.hybrid import Hybrid
from models.training import simulation

STRUCTURE_AND_FIELD = (*ExamKind.RNFL.measurements, Measurement.BMO_MRW, Measurement.MD)


def photograph(score, ratio):
    return Disc(
        image_score=score,
        cdr_vertical=ratio,
        cdr_horizontal=ratio,
        quality=1,
        crop=Box(0, 0, 1),
        disc_contour=(),
        cup_contour=(),
    )


def median_eye(group):
    return {m: quartiles(m, group).median for m in Measurement}


def glaucoma(assessment):
    return assessment.probabilities[Finding.GLAUCOMATOUS]


@pytest.mark.parametrize("group", Finding)
def test_the_papers_median_eyes_get_their_own_class(hybrid, group):
    assessment = hybrid.assess(None, median_eye(group))
    assert assessment.finding is group
    assert sum(assessment.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("score", [0.4, 0.7, 0.9])
def test_one_large_cup_is_suspect_or_glaucomatous_by_its_work_up(hybrid, score):
    large_cup = photograph(score, 0.68)
    for group in (Finding.SUSPECT, Finding.GLAUCOMATOUS):
        values = median_eye(group) | dict.fromkeys(ExamKind.RATIOS.measurements, 0.65)
        assert hybrid.assess(large_cup, values).finding is group


def test_a_photograph_alone_can_give_each_finding(hybrid):
    readings = [(0.97, 0.8), (0.25, 0.7), (0.03, 0.35)]
    assert [hybrid.assess(photograph(*r), {}).finding for r in readings] == list(Finding)


@pytest.mark.parametrize("worsening", STRUCTURE_AND_FIELD)
def test_a_worse_value_never_lowers_the_probability_of_glaucoma(hybrid, worsening):
    rng = np.random.default_rng(1)
    steps = np.linspace(quartiles(worsening, Finding.PHYSIOLOGIC).upper, worsening.spec.lowest, 12)
    for group in Finding:
        eye = {m: value for m, value in median_eye(group).items() if rng.random() < 0.6}
        chances = [
            glaucoma(hybrid.assess(photograph(0.5, 0.6), eye | {worsening: v})) for v in steps
        ]
        assert chances == sorted(chances)
        assert chances[-1] > chances[0]


@pytest.mark.parametrize("group", [Finding.SUSPECT, Finding.PHYSIOLOGIC])
@pytest.mark.parametrize("disc", [None, photograph(0.1, 0.45)])
def test_missing_values_never_make_a_healthy_eye_glaucomatous(hybrid, group, disc):
    eye = median_eye(group)
    exams = (kinds for size in range(7) for kinds in combinations(ExamKind, size))
    subsets = [{m for kind in kinds for m in kind.measurements} for kinds in exams]
    subsets += [{m} for m in Measurement] + [set(Measurement) - {m} for m in Measurement]
    for kept in subsets:
        assessment = hybrid.assess(disc, {m: eye[m] for m in kept})
        assert assessment.finding is not Finding.GLAUCOMATOUS, kept


def test_field_loss_does_not_turn_a_suspect_into_a_physiologic_disc(hybrid):
    def odds(md):
        chances = hybrid.assess(
            None, median_eye(Finding.SUSPECT) | {Measurement.MD: md}
        ).probabilities
        return chances[Finding.SUSPECT] / chances[Finding.PHYSIOLOGIC]

    assert odds(-15) == pytest.approx(odds(0))


def test_prevalence_moves_the_odds_by_bayes_rule_and_the_threshold_the_finding(shipped):
    def assess(**settings):
        return Hybrid(shipped, Decision(**settings)).assess(photograph(0.8, 0.7), {})

    clinic, screening = assess(prevalence=0.5), assess(prevalence=0.02)
    odds = [glaucoma(each) / (1 - glaucoma(each)) for each in (clinic, screening)]
    assert odds[0] / odds[1] == pytest.approx(49)
    assert screening.prevalence == 0.02
    assert screening.finding is not Finding.GLAUCOMATOUS
    assert assess(prevalence=0.02, threshold=0.01).finding is Finding.GLAUCOMATOUS


def test_contributions_name_what_was_measured_and_blame_the_thin_sector(hybrid):
    healthy = median_eye(Finding.PHYSIOLOGIC)
    values = {m: healthy[m] for m in ExamKind.RNFL.measurements} | {Measurement.RNFL_TI: 45}
    parts = hybrid.assess(None, values).contributions
    assert {part.feature for part in parts} == set(values)
    assert max(parts, key=lambda part: part.log_odds).feature == "rnfl_ti"
    sizes = [abs(part.log_odds) for part in parts]
    assert sizes == sorted(sizes, reverse=True)


def test_disagreement_and_close_calls_ask_for_review(hybrid):
    healthy, ill = median_eye(Finding.PHYSIOLOGIC), median_eye(Finding.GLAUCOMATOUS)
    assert "photograph favours" in hybrid.assess(photograph(0.98, 0.8), healthy).review[-1]
    assert "OCT favours" in hybrid.assess(photograph(0.02, 0.35), ill).review[-1]
    assert hybrid.assess(photograph(0.98, 0.8), ill).review == ()
    sweep = [hybrid.assess(photograph(score, 0.6), {}) for score in np.linspace(0.1, 0.95, 30)]
    closest = min(sweep, key=lambda each: abs(glaucoma(each) - Decision().threshold))
    assert "close to the threshold" in closest.review[0]


def test_an_unclear_outline_asks_for_review_however_firm_the_score(hybrid):
    [reason] = hybrid.assess(replace(photograph(0.99, 0.85), unclear_edge=True), {}).review
    assert "outline may be wrong" in reason


@pytest.mark.parametrize("group", Finding)
def test_the_simulated_cohort_has_the_papers_quartiles(group):
    eyes = simulation.measurements(group, 20_000, np.random.default_rng(0))
    for measurement in Measurement:
        expected = quartiles(measurement, group)
        tolerance = 0.15 * (expected.upper - expected.lower)
        drawn = np.percentile(eyes[measurement], [25, 50, 75])
        assert drawn == pytest.approx(expected, abs=tolerance), measurement
