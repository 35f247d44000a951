"""The sentences that every format shares, so that SR, ORU and PDF never disagree."""

import re

from clinical import PRODUCT, VERSION
from clinical.assessment import Finding
from clinical.join import PassedOver
from clinical.measurements import Exam
from clinical.report import EarlierResult, EyeReport, Report, figure

TITLE = "Optic disc assessment"
STATUS = "Preliminary, not verified by a clinician"

_MOST_PASSED_OVER = 2  # of each kind; a long-standing patient has dozens of old exams
_MOST_DRIVERS = 4
_MOST_EARLIER = 3
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def plain(text: str) -> str:
    """One line without control characters, which every format would take for structure."""
    return _CONTROLS.sub(" ", text).strip()


def sentence(text: str) -> str:
    text = plain(text)
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


def eye_name(eye: EyeReport) -> str:
    return f"{eye.eye.side.capitalize()} eye" if eye.eye else "Unknown eye"


def basis(eye: EyeReport) -> str:
    count = len(eye.join.used)
    return f"photograph and {count} exam{'s' * (count > 1)}" if count else "photograph only"


def refusal(eye: EyeReport) -> str:
    return sentence(eye.refusal.reason if eye.refusal else "the photograph was not graded")


def headline(eye: EyeReport) -> str:
    if eye.finding is None:
        return f"{eye_name(eye)}: no finding. {refusal(eye)}"
    return f"{eye_name(eye)}: {eye.finding.label} ({basis(eye)})."


def warnings(eye: EyeReport) -> list[str]:
    """Doubts about which eye this is. Every format puts them next to the finding."""
    if eye.eye is None:
        return ["WARNING: the photograph does not say which eye it shows. Check before use."]
    if eye.other_eye_shown and eye.disc and eye.disc.shown_eye:
        return [
            f"WARNING: labelled {eye.eye.side} eye, but the photograph shows a "
            f"{eye.disc.shown_eye.side} eye. Check the laterality before use."
        ]
    return []


def reviews(eye: EyeReport) -> list[str]:
    reasons = eye.assessment.review if eye.assessment else ()
    return [sentence(f"Review: {reason}") for reason in reasons]


def exam_origin(exam: Exam) -> str:
    return plain(", ".join(filter(None, (exam.source, exam.device))))


def gaps(eye: EyeReport) -> list[str]:
    """What was missing, stale or refused."""
    if eye.finding is None:
        return []
    join = eye.join
    if join.blocked:
        return [sentence(f"No exams were considered: {join.blocked}")]
    missing = [kind.label for kind in join.missing]
    for exam in join.used:
        missing += [m.spec.label for m in exam.kind.measurements if m not in exam.values]
    lines = [f"Missing: {', '.join(missing)}."] if missing else []
    for kind in dict.fromkeys(exam.kind for exam in join.passed_over):
        exams = [exam for exam in join.passed_over if exam.kind is kind]
        lines.append(sentence(f"Not used: {kind.label} {_passed_over(exams)}"))
    return lines


def _passed_over(exams: list[PassedOver]) -> str:
    by_reason: dict[str, list[PassedOver]] = {}
    for exam in exams:
        by_reason.setdefault(exam.reason, []).append(exam)
    parts = []
    for reason, same in by_reason.items():
        dates = ", ".join(str(exam.date) for exam in same[:_MOST_PASSED_OVER])
        more = len(same) - _MOST_PASSED_OVER
        parts.append(f"of {dates}{f' and {more} more' if more > 0 else ''} ({reason})")
    return "; ".join(parts)


def drivers(eye: EyeReport) -> list[tuple[str, float]]:
    """The inputs that moved the odds of glaucoma most, each with its log-odds."""
    contributions = eye.assessment.contributions if eye.assessment else ()
    moved = [(c.label, c.log_odds) for c in contributions if abs(c.log_odds) >= 0.005]
    return moved[:_MOST_DRIVERS]


def earlier(eye: EyeReport) -> tuple[EarlierResult, ...]:
    return eye.earlier[:_MOST_EARLIER]


def _earlier(result: EarlierResult) -> str:
    return (
        f"Earlier result of {result.date}: {result.finding.value}-looking, probability of "
        f"glaucomatous {figure(result.glaucoma_probability)}, vertical cup-disc ratio "
        f"{figure(result.cdr_vertical)}."
    )


def eye_lines(eye: EyeReport) -> list[str]:
    """Everything about one eye, as running text."""
    lines = [headline(eye), *warnings(eye), *reviews(eye)]
    if eye.assessment is None or eye.disc is None:
        return lines
    chances = (f"{f.value} {figure(eye.assessment.probabilities[f])}" for f in Finding)
    lines.append(f"Probabilities: {', '.join(chances)}.")
    lines.append(
        f"Cup-disc ratio on the photograph: vertical {figure(eye.disc.cdr_vertical)}, "
        f"horizontal {figure(eye.disc.cdr_horizontal)}."
    )
    for exam in eye.join.used:
        present = (m for m in exam.kind.measurements if m in exam.values)
        values = ", ".join(f"{m.spec.label} {m.text(exam.values[m])}" for m in present)
        lines.append(f"Used: {exam.kind.label} of {exam.date} ({exam_origin(exam)}): {values}.")
    lines += gaps(eye)
    if moved := drivers(eye):
        sides = (f"{name} ({'for' if odds > 0 else 'against'})" for name, odds in moved)
        lines.append(f"Weighed most, for or against glaucoma: {', '.join(sides)}.")
    return lines + [_earlier(result) for result in earlier(eye)]


def supersession(report: Report, previous: Report | None) -> str:
    text = f"Revision {report.revision}"
    if previous is None:
        return f"{text}."
    verb = "withdraws" if report.withdrawn is not None else "replaces"
    return f"{text}; {verb} revision {previous.revision} of {previous.issued:%Y-%m-%d %H:%M}."


def withdrawal(report: Report) -> list[str]:
    """It repeats no finding, which may be another person's."""
    lines = ["WITHDRAWN: disregard every earlier optic disc result of this study."]
    if report.withdrawn:
        lines.append(sentence(f"Reason: {report.withdrawn}"))
    return lines


def notes(report: Report) -> list[str]:
    return [sentence(f"Note: {note}") for note in report.notes]


def notices(report: Report) -> list[str]:
    """The limits that a reader must know, whatever the finding."""
    lines = [
        f"{STATUS}. Research software, not a certified medical device; not a diagnosis.",
        "Covers adult open-angle glaucoma only.",
    ]
    if report.simulated_cohort:
        lines.append("The hybrid model that gives the probabilities learned on a simulated cohort.")
    assumed = {eye.assessment.prevalence for eye in report.eyes if eye.assessment}
    if report.withdrawn is None:
        lines += [
            f"Probabilities assume a glaucoma prevalence of {100 * prevalence:.3g}%."
            for prevalence in sorted(filter(None, assumed))
        ]
    return [*lines, f"{PRODUCT} {VERSION}, model {plain(report.model_version)}."]


def summary(report: Report, previous: Report | None) -> list[str]:
    """The whole report as lines of text."""
    if report.withdrawn is not None:
        body = withdrawal(report)
    else:
        body = [line for eye in report.eyes for line in eye_lines(eye)] + notes(report)
    return [plain(line) for line in (*body, supersession(report, previous), *notices(report))]
