"""One self-contained HTML file with the tables, the plots and the worst errors."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from clinical.assessment import Disc, Refusal
from clinical.errors import PermanentError
from models.cohort import Label, Row
from models.evaluation import plots, tables
from models.evaluation.figures import Evaluation, Run, Stage
from models.framing import CROP_PX, Pixels, Square, cut
from models.pictures import Reader

_WORST = 12
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } td, th { padding: .2em .8em; text-align: left }
tr { border-bottom: 1px solid #ddd } img { max-width: 100% }
figure { display: inline-block; vertical-align: top; width: 240px; margin: .5em }
figcaption { overflow-wrap: anywhere } .warning { background: #fde8c8; padding: .6em }
"""


def write_report(path: Path, evaluation: Evaluation, runs: Sequence[Run], read: Reader) -> None:
    rows = [each.row for each in runs[0].scored]
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>Evaluation</title>',
        f"<style>{_STYLE}</style><h1>Evaluation</h1>",
        f"<p>{evaluation.rows} rows of {evaluation.patients} patients. Intervals are bootstrapped "
        "by patient. Research software, not a certified medical device.</p>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in evaluation.warnings),
        _table(tables.cohort_summary(rows)),
        *_distributions(rows),
        *map(_table, tables.of(evaluation)),
    ]
    for run in runs:
        parts += [f"<h2>Model {run.bundle.version}. Plots</h2>", _plots(run)]
        if errors := list(_worst_errors(run, read)):
            parts += [f"<h2>Model {run.bundle.version}. The worst errors</h2>", *errors]
    try:
        path.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8")
    except OSError as error:
        raise PermanentError(f"cannot write {path}: {error.strerror}; choose --report") from None


def _table(table: tables.Table) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    lines = "\n".join([line("th", table.header), *(line("td", row) for row in table.rows)])
    return f"<h2>{escape(table.title)}</h2><table>{lines}</table>"


def _distributions(rows: Sequence[Row]) -> Iterator[str]:
    if any(row.values for row in rows):
        figure = Figure((13, 3), layout="constrained")
        for axes, measurement in zip(figure.subplots(1, 4), plots.FIGURE_3, strict=True):
            plots.distribution(axes, rows, measurement)
        yield "<h2>Distributions (the paper's Figure 3)</h2>"
        yield _figure(figure, "Four measurements by class")


def _plots(run: Run) -> str:
    figure = Figure((13, 9), layout="constrained")
    painters = (plots.roc, plots.calibration, plots.confusion, plots.importance)
    for axes, paint in zip(figure.subplots(2, 2).flat, painters, strict=True):
        paint(axes, run)
    return _figure(figure, "ROC, calibration, confusion and feature importance")


def _worst_errors(run: Run, read: Reader) -> Iterator[str]:
    wrong = [
        (abs(chance - bool(each.row.glaucoma)), chance, each.row, each.outcome.disc)
        for each in run.scored
        if (chance := each.pair_score(Stage.HYBRID, Label.NO_GLAUCOMA)) is not None
        and (chance >= run.decision.threshold) != each.row.glaucoma
    ]
    for _, chance, row, disc in sorted(wrong, key=lambda error: -error[0])[:_WORST]:
        rgb = read(row.image).pixels if row.image else None
        picture = "" if rgb is None or isinstance(rgb, Refusal) or not disc else _crop(rgb, disc)
        caption = f"Line {row.line}, {row.file or 'no photograph'}: labelled {row.label}"
        caption += f", P(glaucomatous) {chance:.2f}"
        yield f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>"


def _crop(rgb: Pixels, disc: Disc) -> str:
    box = disc.crop
    square = Square(box.left + box.side / 2, box.top + box.side / 2, box.side)
    crop = cut(rgb, square, CROP_PX, mirror=False)
    for contour in filter(None, (disc.disc_contour, disc.cup_contour)):
        points = (np.array(contour) + 0.5 - (box.left, box.top)) * CROP_PX / box.side
        cv2.polylines(crop, [points.astype(np.int32)], True, (0, 255, 200), 1, cv2.LINE_AA)
    return _image("jpeg", cv2.imencode(".jpg", crop[..., ::-1])[1].tobytes(), "The disc, outlined")


def _figure(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90)
    return _image("png", png.getvalue(), description)


def _image(kind: str, data: bytes, description: str) -> str:
    encoded = base64.b64encode(data).decode()
    return f'<img alt="{description}" src="data:image/{kind};base64,{encoded}">'
