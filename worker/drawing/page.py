"""The page: who and when, the two eyes side by side, and the limits."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

import pypdfium2
from reportlab import rl_config
from reportlab.lib.pagesizes import A4, LETTER
from reportlab.pdfgen.canvas import Canvas

from clinical import PRODUCT, wording
from clinical.assessment import Finding
from clinical.patient import Eye
from clinical.report import EyeReport, Report
from clinical.study import Photograph
from config.destinations import Destination
from worker.drawing import charts, pictures
from worker.drawing.pen import BODY, INK, LEADING, MUTED, SMALL, WASH, WHITE, Pen
from worker.drawing.pictures import Pixels, Prints

rl_config.useA85 = 0  # a quarter larger, and slow

_MARGIN = 30
_GUTTER = 19
_WIDTH = A4[0] - 2 * _MARGIN
_COLUMN = (_WIDTH - _GUTTER) / 2
_DOTS_PER_INCH = 150
_MOST_FURTHER = 3
_SMALLEST_OVERVIEW = 120  # points; it only fills room that is left
_LOCK = threading.Lock()  # neither ReportLab's fonts nor PDFium may serve two threads at once

PixelSource = Callable[[Photograph], Pixels | None]


def draw(
    report: Report, previous: Report | None, destination: Destination, pixels: PixelSource
) -> bytes:
    """The PDF. It is laid out for A4, and scaled to other paper."""
    shown, further = _columns(report) if report.withdrawn is None else ([], [])
    with ThreadPoolExecutor(2) as pool:
        jobs = {e.photograph: pool.submit(_prints, e, pixels) for e in shown if e}
    prints = {photograph: job.result() for photograph, job in jobs.items()}
    paper = LETTER if destination.paper == "letter" else A4
    scale = paper[1] / A4[1]
    file = BytesIO()
    with _LOCK:
        canvas = Canvas(file, paper, invariant=True, lang="en")
        canvas.setTitle(wording.TITLE)
        canvas.setAuthor(PRODUCT)
        canvas.setCreator(PRODUCT)
        canvas.setSubject(wording.STATUS)
        canvas.setDateFormatter(lambda *_: f"D:{report.issued:%Y%m%d%H%M%S}")
        canvas.transform(scale, 0, 0, scale, (paper[0] - scale * A4[0]) / 2, paper[1])
        pen = Pen(canvas, destination.fonts)
        top = _header(pen, report, previous)
        bottom = _footer(pen, report, further)
        if report.withdrawn is None:
            _eyes(pen, shown, prints, top, bottom)
        else:
            _withdrawal(pen, report, top)
        canvas.save()
    return file.getvalue()


def picture(pdf: bytes) -> Pixels:
    """The page as a picture in OpenCV's order, blue first."""
    with _LOCK, pypdfium2.PdfDocument(pdf) as document:
        bitmap = document[0].render(scale=_DOTS_PER_INCH / 72)
        pixels: Pixels = bitmap.to_numpy().copy()
        bitmap.close()
    return pixels


def _prints(eye: EyeReport, pixels: PixelSource) -> Prints:
    return Prints.of(eye.disc, pixels(eye.photograph))


def _columns(report: Report) -> tuple[list[EyeReport | None], list[EyeReport]]:
    """The right eye on the left, as one faces a patient. Unknown eyes take what is free."""
    further = list(report.eyes)
    shown = [next((eye for eye in further if eye.eye is side), None) for side in Eye]
    further = [eye for eye in further if not any(eye is placed for placed in shown)]
    # Not all may fit, and those that are left out should be the least worrying.
    further.sort(key=lambda eye: [*Finding, None].index(eye.finding))
    return [eye or (further.pop(0) if further else None) for eye in shown], further


def _header(pen: Pen, report: Report, previous: Report | None) -> float:
    patient, study, right = report.patient, report.study, _MARGIN + _WIDTH
    pen.text(_MARGIN, 42, wording.TITLE, 15, bold=True)
    pen.text(right, 34, wording.STATUS, bold=True, align="right")
    issue = f"Issued {report.issued:%Y-%m-%d %H:%M}. {wording.supersession(report, previous)}"
    pen.text(right, 43, issue, SMALL, colour=MUTED, align="right")
    pen.box(_MARGIN, 49, _WIDTH, 30, WASH)
    issuer = f" ({patient.issuer})" if patient.issuer else ""
    fields = (
        ("Patient", _name(patient.name), 205),
        (f"Patient ID{issuer}", patient.id, 105),
        ("Born, sex", ", ".join(str(v) for v in (patient.birth_date, patient.sex) if v), 78),
        ("Study date", str(study.date or ""), 66),
        ("Accession", study.accession, 75),
    )
    x = _MARGIN + 7
    for label, value, width in fields:
        pen.text(x, 59, label, SMALL, colour=MUTED, within=width - 8)
        _identifying(pen, x, wording.plain(value)[:200] or "–", width - 8)
        x += width
    return 84


def _identifying(pen: Pen, x: float, text: str, width: float) -> None:
    """On two small lines if need be, since two ids may differ only at the end."""
    if pen.width(text, 7.5, bold=True) <= width:
        pen.text(x, 72, text, 10, bold=True, within=width)
        return
    lines = pen.wrap(text, width, 7, bold=True)
    if len(lines) != 2:
        lines = [text[: len(text) // 2], text[len(text) // 2 :]]
    for line, y in zip(lines, (68, 76), strict=True):
        pen.text(x, y, line, 7, bold=True, within=width)


def _name(name: str) -> str:
    """Family name first, in each script in which it was given."""
    groups = []
    for group in name.split("="):
        family, *others = group.split("^")
        groups.append(", ".join(filter(None, (family, " ".join(filter(None, others))))))
    return " / ".join(filter(None, groups))


def _footer(pen: Pen, report: Report, further: list[EyeReport]) -> float:
    """Drawn upwards from the foot of the page. Returns its top."""
    notices = pen.wrap(" ".join(wording.notices(report)), _WIDTH, SMALL)[:5]
    y = A4[1] - 24 - len(notices) * SMALL * LEADING
    pen.paragraphs(_MARGIN, y, notices, _WIDTH, 60, SMALL)
    y -= 3
    pen.line([(_MARGIN, y), (_MARGIN + _WIDTH, y)], INK)
    if report.withdrawn is not None:
        return y
    if any(eye.finding and eye.join.used for eye in report.eyes):
        charts.legend(pen, _MARGIN, y - 4)
        y -= 12
    remarks = [f"Further photograph. {wording.headline(eye)}" for eye in further[:_MOST_FURTHER]]
    if len(further) > _MOST_FURTHER:
        remarks.append(f"And {len(further) - _MOST_FURTHER} more whose eye is unknown.")
    remarks += wording.notes(report)
    lines = sum(len(pen.wrap(remark, _WIDTH, BODY, bold=True)) for remark in remarks)
    height = min(lines, 5) * BODY * LEADING + 1
    pen.paragraphs(_MARGIN, y - height - 2, remarks, _WIDTH, height, bold=True)
    return y - height - 4


def _withdrawal(pen: Pen, report: Report, y: float) -> None:
    pen.box(_MARGIN, y + 20, _WIDTH, 64, INK)
    pen.text(A4[0] / 2, y + 63, "WITHDRAWN", 30, bold=True, colour=WHITE, align="centre")
    pen.paragraphs(_MARGIN, y + 104, wording.withdrawal(report), _WIDTH, 400, 13)


def _eyes(
    pen: Pen,
    shown: list[EyeReport | None],
    prints: dict[Photograph, Prints],
    y: float,
    bottom: float,
) -> None:
    """Section by section, so that the same thing stands at the same height for both eyes."""
    columns = []
    for side, eye, x in zip(Eye, shown, (_MARGIN, _MARGIN + _COLUMN + _GUTTER), strict=True):
        if eye:
            columns.append((eye, x))
        else:
            pen.text(x, y + 13, f"{side.side.capitalize()} eye", 12, bold=True, colour=MUTED)
            pen.box(x, y + 18, _COLUMN, 34, WASH)
            pen.text(x + 8, y + 38, "No photograph in this study", 10, colour=MUTED)

    def photograph(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
        return pictures.draw(pen, eye, prints[eye.photograph], x, y, width)

    def overview(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
        side = min(width, bottom - y - 22)
        own = prints[eye.photograph]
        if side < _SMALLEST_OVERVIEW or not (eye.disc and own.whole):
            return y
        y = charts.heading(pen, "The whole photograph", x, y, width) + 2
        pictures.overview(pen, own, eye.disc.crop, x + (width - side) / 2, y, side)
        return y + side

    sections: tuple[Callable[[Pen, EyeReport, float, float, float], float], ...] = (
        _finding,
        photograph,
        charts.probabilities,
        charts.rnfl,
        charts.measurements,
        charts.drivers,
        partial(_gaps, bottom=bottom),
        partial(charts.earlier, bottom=bottom),
        overview,
    )
    for section in sections:
        y = max((section(pen, eye, x, y, _COLUMN) for eye, x in columns), default=y)


def _finding(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
    latin = {Eye.RIGHT: " (OD)", Eye.LEFT: " (OS)", None: ""}[eye.eye]
    taken = pen.text(x, y + 13, wording.eye_name(eye) + latin, 12, bold=True)
    origin = ", ".join(str(part) for part in (eye.photograph.date, eye.photograph.camera) if part)
    pen.text(
        x + width, y + 13, origin, SMALL, colour=MUTED, align="right", within=width - taken - 8
    )
    y += 18
    if eye.finding is None:
        pen.box(x, y, width, 34, None, INK, 1)
        pen.text(x + 8, y + 22, "No finding", 12, bold=True)
    else:
        ink = WHITE if eye.finding is Finding.GLAUCOMATOUS else INK
        name, _, rider = eye.finding.label.capitalize().partition(", ")
        basis = wording.basis(eye).capitalize()
        pen.box(x, y, width, 34, charts.COLOURS[eye.finding])
        pen.text(x + 8, y + 15, name, 12, bold=True, colour=ink, within=width - 16)
        pen.text(x + 8, y + 27, rider.capitalize(), 9, bold=True, colour=ink)
        if rider:
            pen.text(x + width - 8, y + 27, basis, 8.5, colour=ink, align="right")
        else:
            pen.text(x + 8, y + 27, basis, 8.5, colour=ink)
    y += 37
    for warning in wording.warnings(eye):
        pen.box(x, y, width, 26, INK)
        pen.paragraphs(x + 8, y + 2, [warning], width - 16, 23, 8.5, bold=True, colour=WHITE)
        y += 29
    urgent = wording.reviews(eye) if eye.finding else [wording.refusal(eye)]
    if urgent:
        below = pen.paragraphs(x + 8, y, urgent, width - 8, 40, bold=True) + 1
        pen.box(x, y, 3, below - y, INK)
        y = below + 3
    return y


def _gaps(pen: Pen, eye: EyeReport, x: float, y: float, width: float, bottom: float) -> float:
    if not (gaps := wording.gaps(eye)):
        return y
    y = charts.heading(pen, "Missing or not used", x, y, width)
    return pen.paragraphs(x, y, gaps, width, bottom - y)
