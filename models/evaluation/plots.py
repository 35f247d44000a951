"""The report's plots. Each draws on the axes that it is given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from clinical.assessment import Finding
from clinical.measurements import Measurement
from models import statistics
from models.cohort import Label, Row
from models.evaluation.figures import OTHERS, Pair, Run, Stage, pair
from models.evaluation.tables import STAGES, words

FIGURE_3 = (
    Measurement.RNFL_TI,
    Measurement.CDR_VERTICAL,
    Measurement.DISC_AREA,
    Measurement.BMO_MRW,
)


def roc(axes: Axes, run: Run) -> None:
    for title, eyes in _pairs(run, OTHERS):
        area = statistics.auc(eyes.truth, eyes.scores)[0]
        axes.plot(*statistics.roc(eyes.truth, eyes.scores), label=f"{title}: {area:.3f}")
    _unit_square(axes, "ROC", "1 − specificity", "Sensitivity")


def calibration(axes: Axes, run: Run) -> None:
    prevalence = run.decision.prevalence
    for title, eyes in _pairs(run, [Label.NO_GLAUCOMA]):
        stated, observed, _ = statistics.reliability(eyes.truth, eyes.scores, prevalence)
        axes.plot(stated, observed, "o-", label=title)
    title = f"Calibration at a prevalence of {prevalence:g}"
    _unit_square(axes, title, "Stated probability of glaucoma", "Observed share")


def confusion(axes: Axes, run: Run) -> None:
    labels = [label for label in Label if any(each.row.label is label for each in run.scored)]
    findings = [*Finding, None]
    counts = np.zeros((max(1, len(labels)), len(findings)), int)
    for each in run.scored:
        if each.row.label:
            finding = each.outcome.assessment.finding if each.outcome.assessment else None
            counts[labels.index(each.row.label), findings.index(finding)] += 1
    axes.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.max() + 1, aspect="auto")
    for (y, x), count in np.ndenumerate(counts):
        axes.text(x, y, str(count), ha="center", va="center")
    axes.set_xticks(range(len(findings)), [finding or "refused" for finding in findings])
    axes.set_yticks(range(len(labels)), [words(label) for label in labels])
    axes.set(title="Findings", xlabel="Finding", ylabel="Label")


def importance(axes: Axes, run: Run) -> None:
    sizes = defaultdict(list)
    for each in run.scored:
        for part in each.outcome.assessment.contributions if each.outcome.assessment else ():
            sizes[part.label].append(abs(part.log_odds))
    means = sorted((float(np.mean(own)), label) for label, own in sizes.items())
    axes.barh([label for _, label in means], [mean for mean, _ in means])
    axes.tick_params(axis="y", labelsize=8)
    axes.set(title="Feature importance", xlabel="Mean size of its log-odds, where present")


def distribution(axes: Axes, rows: Sequence[Row], measurement: Measurement) -> None:
    measured = [row for row in rows if measurement in row.values]
    bins = np.histogram_bin_edges([row.values[measurement] for row in measured], 20).tolist()
    for colour, label in enumerate(Label):
        if values := [row.values[measurement] for row in measured if row.label is label]:
            axes.hist(values, bins, density=True, alpha=0.5, color=f"C{colour}", label=words(label))
    axes.set(title=measurement.spec.label, xlabel=measurement.spec.unit.symbol, yticks=[])
    if axes.patches:
        axes.legend(fontsize=8)
    else:
        axes.text(0.5, 0.5, "not in this cohort", ha="center", transform=axes.transAxes)


def _pairs(run: Run, others: Sequence[Label]) -> Iterator[tuple[str, Pair]]:
    # Without measurements the hybrid's curve would only repeat the photograph's.
    stages = list(Stage) if any(each.row.values for each in run.scored) else [Stage.IMAGE]
    for stage in stages:
        for other in others:
            if eyes := pair(run.scored, stage, other):
                yield f"{STAGES[stage]}, against {words(other)}", eyes


def _unit_square(axes: Axes, title: str, x: str, y: str) -> None:
    if axes.lines:
        axes.legend(loc="lower right", fontsize=8)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
