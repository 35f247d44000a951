"""An evaluation as tables of text, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import f_oneway

from clinical.measurements import Measurement
from models.cohort import Label, Row
from models.evaluation.figures import BundleResult, Evaluation, Result, SourceResult, Stage
from models.statistics import Estimate

STAGES = {Stage.IMAGE: "Photograph only", Stage.HYBRID: "Hybrid"}
_PAPER_TABLES = {Stage.IMAGE: "Table 3", Stage.HYBRID: "Table 4"}
_FIGURES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
    "auc": "AUC",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def of(evaluation: Evaluation) -> Iterator[Table]:
    for bundle in evaluation.bundles:
        yield from (table for table in _of_bundle(bundle, evaluation.rows) if table.rows)
    if evaluation.comparison:
        first, second = (bundle.model_version for bundle in evaluation.bundles)
        yield Table(
            f"{second} against {first}, paired",
            ("Model", "Glaucomatous against", "Eyes", "Change in AUC", "Findings changed"),
            [
                (STAGES[d.stage], words(d.against), d.eyes, _shown(d.auc, "+"), d.findings_changed)
                for d in evaluation.comparison
            ],
        )


def cohort_summary(rows: Sequence[Row]) -> Table:
    """The paper's Table 2. Like it, the ANOVA takes fellow eyes as independent."""
    groups = {label: own for label in Label if (own := [r for r in rows if r.label is label])}
    lines: list[Sequence[object]] = [
        ("Rows", *map(len, groups.values()), ""),
        ("Patients", *(len({row.patient for row in own}) for own in groups.values()), ""),
    ]
    variables = {"Age (not a feature)": [[row.age for row in own] for own in groups.values()]}
    for m in Measurement:
        title = f"{m.spec.label} {m.spec.unit.symbol}"
        variables[title] = [[row.values.get(m) for row in own] for own in groups.values()]
    for title, cells in variables.items():
        samples = [[value for value in cell if value is not None] for cell in cells]
        if any(samples):
            lines.append((title, *map(_distribution, samples), _anova(samples)))
    title = "Cohort (the paper's Table 2): mean ± SD, median (quartiles), n"
    return Table(title, ("", *map(words, groups), "ANOVA p"), lines)


def words(label: Label) -> str:
    return label.value.replace("_", " ")


def _of_bundle(bundle: BundleResult, rows: int) -> Iterator[Table]:
    name = f"Model {bundle.model_version}"
    for stage in Stage:
        results = [result for result in bundle.results if result.stage is stage]
        cohort = ", fitted to a simulated cohort" * (
            bundle.simulated_cohort and stage is Stage.HYBRID
        )
        yield Table(
            f"{name}. {STAGES[stage]}{cohort} (the paper's {_PAPER_TABLES[stage]}), 95 % intervals",
            ("Glaucomatous against", *(words(result.against) for result in results)),
            list(_paper_rows(results)) if results else (),
        )
    yield Table(
        f"{name}. By source",
        (
            "Source",
            "Rows",
            "Refused",
            "Other eye",
            "Image score AUC",
            "Hybrid AUC",
            "Sensitivity",
            "Specificity",
        ),
        [_source_row(source) for source in bundle.sources],
    )
    yield Table(
        f"{name}. Outlines against the masks",
        ("Source", "Masks", "Disc Dice", "Cup Dice", "Vertical ratio error"),
        [
            (s.source, o.masks, *map(_shown, (o.disc_dice, o.cup_dice, o.cdr_vertical_error)))
            for s in bundle.sources
            if (o := s.outlines)
        ],
    )
    yield Table(
        f"{name}. No finding for {sum(bundle.refusals.values())} of {rows} rows",
        ("Cause", "Rows"),
        list(bundle.refusals.items()),
    )


def _paper_rows(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    for count in ("tp", "tn", "fp", "fn"):
        yield (count.upper(), *(result.counts[count] for result in results))
    for figure, title in _FIGURES.items():
        yield (title, *(_shown(result.figures[figure]) for result in results))
    errors = (result.calibration_error for result in results)
    yield ("Calibration error", *("" if error is None else f"{error:.3f}" for error in errors))


def _source_row(source: SourceResult) -> Sequence[object]:
    figures = source.hybrid.figures if source.hybrid else {}
    hybrid = (_shown(figures.get(name)) for name in ("auc", "sensitivity", "specificity"))
    counts = (source.source or "(none)", source.rows, source.refused, source.other_eye_shown)
    return (*counts, _shown(source.image_score_auc), *hybrid)


def _shown(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def _distribution(values: Sequence[float]) -> str:
    if len(values) < 2:
        return f"n = {len(values)}"
    lower, median, upper = np.percentile(values, [25, 50, 75])
    spread = f"{np.mean(values):.3g} ± {np.std(values, ddof=1):.3g}"
    return f"{spread}, {median:.3g} ({lower:.3g}; {upper:.3g}), n = {len(values)}"


def _anova(samples: Sequence[Sequence[float]]) -> str:
    varied = [sample for sample in samples if len(set(sample)) > 1]
    if len(varied) < 2:
        return "-"
    p = f_oneway(*varied).pvalue
    return "< 0.001" if p < 0.001 else f"{p:.3f}"
