import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from clinical.errors import PermanentError
from models import statistics


@pytest.mark.parametrize(
    ("counts", "percentages"),
    [
        ((59, 47, 17, 5), (92, 73, 83, 78, 84)),
        ((48, 47, 15, 14), (77, 76, 77, 76, 77)),
        ((60, 60, 4, 4), (94, 94, 94, 94, 94)),  # the paper prints 93 for 60 of 64
        ((52, 56, 6, 10), (84, 90, 87, 90, 87)),  # and 89 and 86 for 52 of 58 and 104 of 120
    ],
)
def test_the_papers_counts_give_its_percentages(counts, percentages):
    truth = np.repeat([True, False, False, True], counts)
    called = np.repeat([True, False, True, False], counts)
    cells = statistics.confusion(truth, called, np.ones((1, len(truth))))
    assert tuple(round(100 * rate[0]) for rate in statistics.rates(**cells).values()) == percentages


def test_auc_with_ties_is_the_mann_whitney_statistic_and_the_area_under_the_curve():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    scores = np.round(rng.normal(truth, 1), 1)
    expected = mannwhitneyu(scores[truth], scores[~truth]).statistic / truth.sum() / (~truth).sum()
    false, true = statistics.roc(truth, scores)
    assert statistics.auc(truth, scores)[0] == pytest.approx(expected)
    assert np.trapezoid(true, false) == pytest.approx(expected)


def test_repeating_a_patients_photograph_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(30)

    def interval(copies):
        weights = statistics.resampling([str(n) for n in range(30)] * copies)
        estimate = statistics.Estimate.of(statistics.mean(np.tile(values, copies), weights))
        return estimate.low, estimate.high

    assert interval(4) == pytest.approx(interval(1))


def test_knowing_the_camera_earns_nothing_within_sources():
    truth = np.array([1, 1, 1, 0, 1, 0, 0, 0], bool)
    by_camera = np.repeat([0.9, 0.1], 4)
    assert statistics.auc(truth, by_camera)[0] == 0.75
    assert statistics.auc_within_sources(list("aaaabbbb"), truth, by_camera) == 0.5


def test_calibration_error_is_small_only_at_the_prevalence_assumed():
    rng = np.random.default_rng(0)
    chances = rng.random(20_000)
    truth = rng.random(20_000) < chances
    assert statistics.calibration_error(truth, chances, 0.5) < 0.02
    assert statistics.calibration_error(truth, chances, 0.1) > 0.2


def test_pairs_are_scored_from_the_probabilities_that_analyze_prints(
    command, table, simulated_rows
):
    rows = [*simulated_rows(30), {"image": "absent.png", "label": "glaucoma"}]
    cohort = table(rows)
    chances = [each["probabilities"] for each in command("analyze", cohort, "--json").records]
    [evaluation] = command("evaluate", cohort, "--json").records
    [bundle] = evaluation["bundles"]
    [result] = [each for each in bundle["results"] if each["against"] == "suspect"]
    called = [each["glaucomatous"] >= each["suspect"] for each in chances[:60]]
    tp, fp = sum(called[:30]), sum(called[30:])
    assert result["counts"] == {"tp": tp, "fn": 30 - tp, "fp": fp, "tn": 30 - fp}
    assert bundle["refusals"] == {"unreadable": 1}
    assert "absent.png" in evaluation["warnings"][0]


def test_the_report_is_one_file_with_escaped_text(command, table, simulated_rows, tmp_path):
    pytest.importorskip("matplotlib")
    rows = [row | {"source": "<b>clinic"} for row in simulated_rows(20)]
    assert "Table 4" in command("evaluate", table(rows)).stdout
    html = (tmp_path / "cohort-evaluation.html").read_text()
    assert "ANOVA" in html and html.count("data:image/png") == 2
    assert "&lt;b&gt;clinic" in html and "<b>" not in html


def test_a_cohort_of_one_class_is_refused(command, table):
    with pytest.raises(PermanentError, match="both classes"):
        command("evaluate", table([{"md": -9, "label": "glaucoma"}]))


def test_the_shipped_hybrid_separates_real_spectralis_eyes(command, shared):
    [evaluation] = command(
        "evaluate", shared / "data/measurements/spectralis.csv", "--json"
    ).records
    [result] = evaluation["bundles"][0]["results"]
    assert result["figures"]["auc"]["value"] > 0.9


def test_three_right_out_of_three_is_no_certainty(command, table):
    ill = [{"label": "glaucoma", "rnfl_global": 45 + n, "bmo_mrw": 110} for n in range(3)]
    well = [{"label": "physiologic", "rnfl_global": 105, "bmo_mrw": 360}]
    [evaluation] = command("evaluate", table(ill + well), "--json").records
    figures = evaluation["bundles"][0]["results"][0]["figures"]
    assert figures["sensitivity"] == pytest.approx({"value": 1, "low": 0.292, "high": 1}, abs=1e-3)
    assert figures["specificity"]["low"] == figures["auc"]["low"] == pytest.approx(0.025)
