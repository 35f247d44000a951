"""The model card's checks that `opticdisc evaluate` does not make, and its plot.

    python -m benchmarks.model_card REBUILT MANIFEST.csv SPECTRALIS.csv PLOT.png

They are made on the shipped bundle. REBUILT is the rebuild command's folder, which has its split.
The `note` column of MANIFEST.csv holds the quality grades of the thumbnails.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from benchmarks.bench import line
from benchmarks.photograph import with_keras
from clinical.assessment import Disc, Finding
from config.models import Decision, Quality
from models import statistics
from models.analysis import Analyst, Outcome, look, on_all_cores
from models.bundle import Bundle
from models.cohort import Row, View, read_cohort
from models.framing import Pixels
from models.hybrid import Hybrid
from models.image_stage import INCEPTION_LOGIT, ImageStage
from models.pictures import read_picture


def analysed(bundle: Bundle, rows: Sequence[Row], **limits: int) -> list[Outcome]:
    new_analyst = partial(Analyst, bundle, read_picture, Quality(**limits), Decision())
    return list(on_all_cores(lambda row, analyst: analyst(row), rows, new_analyst))


def _resized(rgb: Pixels, factor: float) -> Pixels:
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def _lit(rgb: Pixels, gain: object) -> Pixels:
    return np.clip(rgb * np.float32(gain), 0, 255).astype(np.uint8)


def _spoilt(rgb: Pixels, disc: Disc) -> Iterator[tuple[str, Pixels]]:
    diameter, middle = disc.crop.side / 1.8, round(disc.crop.left + disc.crop.side / 2)
    yield "blurred by 4 % of the disc", cv2.GaussianBlur(rgb, (0, 0), 0.04 * diameter)
    yield "darkened to 8 %", _lit(rgb, 0.08)
    yield "four times too bright", _lit(rgb, 4)
    yield "cut through the disc", rgb[:, :middle] if middle > rgb.shape[1] / 2 else rgb[:, middle:]
    yield "a 30 px disc", _resized(rgb, 30 / diameter)
    yield "grey", rgb[..., [1, 1, 1]]
    yield "tinted grey", _lit(rgb[..., [1, 1, 1]], [1.3, 1, 0.8])
    yield "red for blue", rgb[..., ::-1]
    yield "green for blue", rgb[..., [0, 2, 1]]
    yield "an 80 px disc, which should pass", _resized(rgb, 80 / diameter)


def robustness(bundle: Bundle, validation: Sequence[Outcome]) -> None:
    stage, hybrid = ImageStage(bundle, Quality()), Hybrid(bundle, Decision())
    large = [each for each in validation if each.disc and np.prod(each.shape[:2]) >= 0.9e6]
    refused, changes = Counter(), {"at half size": [], "as JPEG of quality 90": []}
    for number, each in enumerate(large):
        rgb = read_picture(each.row.image).pixels
        jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        copies = (_resized(rgb, 0.5), cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
        for gaps, disc in zip(changes.values(), map(stage.analyse, copies), strict=True):
            if isinstance(disc, Disc):
                before, after = each.assessment.probabilities, hybrid.assess(disc, {}).probabilities
                gaps.append(max(abs(before[finding] - after[finding]) for finding in Finding))
        for name, picture in _spoilt(rgb, each.disc) if number % 3 == 0 else ():
            refused[name] += not isinstance(stage.analyse(picture), Disc)
    for name, gaps in changes.items():
        within = f"{sum(gap <= 0.05 for gap in gaps)} within 0.05, of {len(gaps)} still graded"
        spread = f"median {np.median(gaps):.3f}, largest {max(gaps):.2f}"
        line(f"{len(large)} validation photographs {name}", f"{within}; {spread}")
    line(f"Refused of {len(large[::3])} spoilt", str(dict(refused)))


def export(bundle: Bundle, validation: Sequence[Outcome]) -> None:
    stage = with_keras(bundle, ["inception"])
    labelled = [each for each in validation if each.disc and each.row.label]
    truth = np.array([each.row.glaucoma for each in labelled])
    original = [look(each.row, stage, read_picture) for each in labelled]
    exported, keras = (
        statistics.auc(truth, np.array([each.disc.features[INCEPTION_LOGIT] for each in run]))[0]
        for run in (labelled, original)
    )
    line(f"Inception's AUC on {len(truth)} photographs", f"int8 {exported:.4f}; Keras {keras:.4f}")


def refusals(bundle: Bundle, manifest: Path, test: Sequence[Outcome]) -> None:
    ordinary = [each for each in test if each.row.view is not View.THUMBNAIL]
    causes = Counter((each.row.source, each.refusal.cause) for each in ordinary if each.refusal)
    whole = Counter(each.row.source for each in ordinary if not each.row.close_up)
    line(f"Refused of {len(ordinary)} test photographs", f"{dict(causes)}; whole {dict(whole)}")
    graded = [each for each in ordinary if each.disc]
    unclear = sum(each.disc.unclear_edge for each in graded)
    line("Edge unclear", f"{unclear} of {len(graded)}")
    eyes = Counter(
        (each.row.source, each.disc.shown_eye and each.disc.shown_eye is each.eye)
        for each in graded
        if each.eye
    )
    line("The eye named rightly (True), wrongly (False) or not (None)", str(dict(eyes)))
    notes = {row["image"]: row["note"] for row in csv.DictReader(manifest.read_text().splitlines())}
    thumbnails = [row for row in read_cohort(manifest) if row.view is View.THUMBNAIL]
    grades = Counter(
        (notes[each.row.file], each.refusal and each.refusal.cause)
        for each in analysed(bundle, thumbnails, min_disc_pixels=0)
    )
    line("By quality grade", str(dict(sorted(grades.items(), key=str))))


def plot(test: Sequence[Outcome], scans: Sequence[Outcome], path: Path) -> None:
    def columns(outcomes: Sequence[Outcome], *, image: bool) -> tuple[np.ndarray, np.ndarray]:
        known = [each for each in outcomes if each.assessment and each.row.label]
        scores = [
            e.disc.image_score if image else e.assessment.probabilities[Finding.GLAUCOMATOUS]
            for e in known
        ]
        return np.array([each.row.glaucoma for each in known]), np.array(scores)

    figure, prevalence = Figure((10, 4.2), layout="constrained"), Decision().prevalence
    left, right = figure.subplots(1, 2)
    curves = {
        f"{source}, image score": columns([e for e in test if e.row.source == source], image=True)
        for source in ("kim", "acrima", "odir", "hygd", "refuge", "drishti")
    } | {"Spectralis, hybrid": columns(scans, image=False)}
    for name, curve in curves.items():
        left.plot(*statistics.roc(*curve), label=f"{name}: {statistics.auc(*curve)[0]:.3f}")
    for name, outcomes in (("Test photographs", test), ("Spectralis eyes, OCT only", scans)):
        stated, observed, _ = statistics.reliability(*columns(outcomes, image=False), prevalence)
        right.plot(stated, observed, "o-", label=name)
    left.set(title="ROC on held-out patients", xlabel="1 − specificity", ylabel="Sensitivity")
    right.set(title=f"Calibration at a prevalence of {prevalence}", ylabel="Observed share")
    right.set(xlabel="Stated probability of glaucoma")
    for axes in (left, right):
        axes.legend(loc="lower right", fontsize=8)
        axes.plot([0, 1], [0, 1], ":", color="grey")
    figure.savefig(path)


def main(folder: Path, manifest: Path, spectralis: Path, picture: Path) -> None:
    bundle = Bundle.open()
    validation, test = (
        analysed(bundle, read_cohort(folder / f"{part}.csv")) for part in ("validation", "test")
    )
    refusals(bundle, manifest, test)
    plot(test, analysed(bundle, read_cohort(spectralis)), picture)
    robustness(bundle, validation)
    export(bundle, validation)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
