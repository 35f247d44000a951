"""Probabilities, measurements against the paper's three groups, and what drove a finding."""

from itertools import pairwise

from clinical import wording
from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement
from clinical.reference import quartiles
from clinical.report import EyeReport, figure
from worker.drawing.pen import BODY, INK, MUTED, RULE, SMALL, WASH, WHITE, Colour, Pen

# Dark, light and middle, so that the groups differ in grey and to every kind of colour vision.
COLOURS: dict[Finding, Colour] = {
    Finding.GLAUCOMATOUS: (0.62, 0.13, 0.05),
    Finding.SUSPECT: (0.98, 0.8, 0.36),
    Finding.PHYSIOLOGIC: (0.3, 0.6, 0.83),
}

_SECTORS = (  # as OCT printouts run
    Measurement.RNFL_T,
    Measurement.RNFL_TS,
    Measurement.RNFL_NS,
    Measurement.RNFL_N,
    Measurement.RNFL_NI,
    Measurement.RNFL_TI,
)
_ROWS = [m for kind in ExamKind for m in kind.measurements if m not in _SECTORS]
_ROW = 11.5


def heading(pen: Pen, text: str, x: float, y: float, width: float, aside: str = "") -> float:
    taken = pen.text(x, y + 11, text, bold=True)
    pen.text(x + width, y + 11, aside, SMALL, colour=MUTED, align="right", within=width - taken - 8)
    pen.line([(x, y + 14), (x + width, y + 14)])
    return y + 16


def legend(pen: Pen, x: float, y: float) -> None:
    pen.dot(x + 2.5, y - 2.2, 2.5, INK)
    x += 16 + pen.text(x + 8, y, "This eye", SMALL)
    x += 6 + pen.text(x, y, "Middle half of each group in the method's source study:", SMALL)
    for group in Finding:
        pen.box(x, y - 4.5, 12, 4.5, COLOURS[group])
        x += 23 + pen.text(x + 15, y, group.value, SMALL)
    pen.text(x, y, "These are not normal limits.", SMALL)


def probabilities(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
    if eye.assessment is None or eye.disc is None:
        return y
    ratios_x = x + width - 84
    y = max(
        heading(pen, "Probabilities", x, y, ratios_x - x - 10),
        heading(pen, "Cup-disc ratio", ratios_x, y, 84, "photograph"),
    )
    track = ratios_x - x - 88
    for row, finding in enumerate(Finding):
        chance, top = eye.assessment.probabilities[finding], y + 1 + row * 10
        chosen = finding is eye.finding
        pen.text(x, top + 6.3, finding.value.capitalize(), bold=chosen)
        pen.box(x + 58, top, track, 7, WASH)
        pen.box(x + 58, top, track * chance, 7, COLOURS[finding])
        pen.text(ratios_x - 10, top + 6.3, figure(chance), bold=chosen, align="right")
    ratios = (("vertical", eye.disc.cdr_vertical), ("horizontal", eye.disc.cdr_horizontal))
    for column, (way, ratio) in enumerate(ratios):
        pen.text(ratios_x + 46 * column, y + 16, figure(ratio), 15, bold=column == 0)
        pen.text(ratios_x + 46 * column, y + 26, way, SMALL, colour=MUTED)
    return y + 31


def rnfl(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
    values = {m: value for m, value in eye.join.values.items() if m in _SECTORS}
    exam = next((exam for exam in eye.join.used if exam.kind is ExamKind.RNFL), None)
    if eye.finding is None or exam is None or not values:
        return y
    y = heading(pen, "RNFL by sector, µm", x, y, width, str(exam.date)) + 4
    height, left = 76, x + 16
    top = 200 if max(values.values()) <= 200 else 400
    step = (x + width - left) / len(_SECTORS)

    def level(value: float) -> float:
        return y + height * (1 - value / top)

    for tick in range(0, top + 1, top // 4):
        pen.line([(left, level(tick)), (x + width, level(tick))], RULE, 0.3)
        pen.text(left - 3, level(tick) + 2, str(tick), 6, colour=MUTED, align="right")
    points = {}
    for place, sector in enumerate(_SECTORS):
        centre = left + step * (place + 0.5)
        for offset, group in zip((-10.5, -3, 4.5), Finding, strict=True):
            lower, _, upper = quartiles(sector, group)
            pen.box(centre + offset, level(upper), 6, level(lower) - level(upper), COLOURS[group])
        name = sector.name.removeprefix("RNFL_")
        shown = sector.number(values[sector]) if sector in values else "–"
        pen.text(centre - 2, y + height + 9, name, SMALL, colour=MUTED, align="right")
        pen.text(centre + 1, y + height + 9, shown, bold=True)
        if sector in values:
            points[sector] = (centre, level(values[sector]))
    for one, following in pairwise(_SECTORS):
        if one in points and following in points:
            pen.line([points[one], points[following]], INK, 0.9)
    for point in points.values():
        pen.line([(point[0] - 12.5, point[1]), (point[0] + 12.5, point[1])], INK, 0.6)
        pen.dot(*point, 2.5, INK)
    return y + height + 11


def measurements(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
    if eye.finding is None:
        return y
    y = heading(pen, "Measurements used", x, y, width)
    if not eye.join.used:
        pen.text(x, y + 8, "None: the finding rests on the photograph only.")
        return y + _ROW
    exams = {m: exam for exam in eye.join.used for m in exam.values}
    for measurement in (m for m in _ROWS if m in exams):
        exam = exams[measurement]
        value = exam.values[measurement]
        label = measurement.spec.label.replace("cup-disc ratio", "ratio")
        pen.text(x, y + 8, label, within=90)
        pen.text(x + 114, y + 8, measurement.number(value), bold=True, align="right")
        pen.text(x + 116, y + 8, measurement.spec.unit.symbol, SMALL, colour=MUTED)
        _among_groups(pen, measurement, value, x + 138, y + 2, width - 182)
        pen.text(x + width, y + 8, str(exam.date), SMALL, colour=MUTED, align="right")
        y += _ROW
    by_origin: dict[str, list[str]] = {}
    for exam in eye.join.used:
        by_origin.setdefault(wording.exam_origin(exam), []).append(exam.kind.label)
    sources = "; ".join(f"{origin} ({', '.join(kinds)})" for origin, kinds in by_origin.items())
    return pen.paragraphs(x, y + 1, [f"Sources: {sources}."], width, 20, SMALL, colour=MUTED)


def _among_groups(
    pen: Pen, measurement: Measurement, value: float, x: float, y: float, width: float
) -> None:
    """On a scale that is the same for both eyes; a value beyond it gets an arrow."""
    ranges = [quartiles(measurement, group) for group in Finding]
    lowest, highest = min(r.lower for r in ranges), max(r.upper for r in ranges)
    margin = (highest - lowest) / 4

    def across(value: float) -> float:
        return x + width * (value - lowest + margin) / (highest - lowest + 2 * margin)

    pen.box(x, y, width, 7.5, WASH)
    for row, (group, (lower, _, upper)) in enumerate(zip(Finding, ranges, strict=True)):
        pen.box(across(lower), y + 2.5 * row, across(upper) - across(lower), 2.5, COLOURS[group])
    if x <= across(value) <= x + width:
        pen.dot(across(value), y + 3.75, 2.5, INK)
    else:
        tip, back = (x - 2, x + 3) if value < lowest else (x + width + 2, x + width - 3)
        pen.line([(tip, y + 3.75), (back, y + 0.5), (back, y + 7)], WHITE, closed=True, fill=INK)


def drivers(pen: Pen, eye: EyeReport, x: float, y: float, width: float) -> float:
    moved = wording.drivers(eye)
    if not moved:
        return y
    reach = 50
    axis = x + width - reach
    pen.text(axis - 3, y + 11, "against", SMALL, colour=MUTED, align="right")
    pen.text(axis + 3, y + 11, "for glaucoma", SMALL, colour=MUTED)
    top = y = heading(pen, "What weighed most", x, y, width)
    # Three log-odds fill a side unless more are needed, so that a weak input looks weak.
    scale = reach / max(3, *(abs(odds) for _, odds in moved))
    for label, odds in moved:
        pen.text(x, y + 7, label[:1].upper() + label[1:], BODY, within=width - 2 * reach - 4)
        colour = COLOURS[Finding.GLAUCOMATOUS] if odds > 0 else MUTED
        pen.box(axis, y + 1.5, odds * scale, 6, colour)
        y += 9.5
    pen.line([(axis, top - 2), (axis, y)], INK)
    return y


def earlier(pen: Pen, eye: EyeReport, x: float, y: float, width: float, bottom: float) -> float:
    results = wording.earlier(eye)[: max(int((bottom - y - 16) / 9.5), 0)]
    if not results:
        return y
    chance_x, ratio_x = x + width - 52, x + width
    pen.text(chance_x, y + 11, "P(glaucomatous)", SMALL, colour=MUTED, align="right")
    y = heading(pen, "Earlier results", x, y, width, "vertical ratio")
    for result in results:
        pen.text(x, y + 7, str(result.date))
        pen.box(x + 46, y + 1.5, 6, 6, COLOURS[result.finding])
        pen.text(x + 56, y + 7, f"{result.finding.value.capitalize()}-looking")
        pen.text(chance_x, y + 7, figure(result.glaucoma_probability), align="right")
        pen.text(ratio_x, y + 7, figure(result.cdr_vertical), align="right")
        y += 9.5
    return y
