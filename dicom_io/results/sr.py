"""A report as a TID 1500 Measurement Report."""

from collections.abc import Iterable, Iterator, Sequence

from highdicom import sr
from pydicom.sr.coding import Code

from clinical import PRODUCT, VERSION, wording
from clinical.assessment import Finding, Point
from clinical.measurements import RATIO, Exam
from clinical.report import EyeReport, Report, figure
from clinical.study import Photograph
from dicom_io.results import codes, content
from dicom_io.results.content import CONTEXT, MODIFIER, Item
from dicom_io.results.edition import Edition, derived_uid, restore_classes

_CLASSES = {"comprehensive-3d": sr.Comprehensive3DSR, "comprehensive": sr.ComprehensiveSR}
_MOST_POINTS = 256  # of an outline; Graphic Data holds 64 kB


def build(edition: Edition) -> bytes:
    report = edition.report
    photographs = [eye.photograph for eye in report.eyes]
    root = sr.ContainerContentItem(codes.REPORT, is_content_continuous=False, template_id="1500")
    root.ContentSequence = sr.ContentSequence()
    document = _CLASSES[edition.destination.sr_class](
        evidence=[edition.stand_in(photograph) for photograph in photographs],
        content=root,
        is_complete=True,
        coding_schemes=[codes.private_scheme()],
        **edition.header("sr"),
    )
    restore_classes(document, photographs)
    edition.cite_predecessor(document, "sr")
    items = list(_context())
    if not edition.withdrawn:
        groups = (group for eye in report.eyes for group in _eye(report, eye))
        items.append(content.container(codes.MEASUREMENTS, [*_algorithm(report), *groups]))
    items.append(content.container(codes.EVALUATIONS, _summary(edition)))
    content.attach(document, items)
    return edition.encode(document)


def _context() -> Iterator[Item]:
    yield content.code(codes.LANGUAGE, codes.ENGLISH, MODIFIER)
    yield content.code(codes.OBSERVER_TYPE, codes.DEVICE, CONTEXT)
    yield content.uid(codes.DEVICE_UID, derived_uid("device"))
    yield content.text(codes.DEVICE_NAME, PRODUCT, CONTEXT)
    yield content.code(codes.PROCEDURE, codes.ASSESSMENT, MODIFIER)


def _algorithm(report: Report) -> Iterator[Item]:
    """TID 4019."""
    yield content.text(codes.ALGORITHM_NAME, PRODUCT, MODIFIER)
    yield content.text(codes.ALGORITHM_VERSION, VERSION, MODIFIER)
    yield content.text(codes.ALGORITHM_PARAMETERS, f"model {report.model_version}", MODIFIER)


def _summary(edition: Edition) -> Iterator[Item]:
    if edition.withdrawn:
        yield content.code(codes.CONCLUSION, codes.WITHDRAWN)
    for line in wording.summary(edition.report, edition.previous):
        yield content.text(codes.SUMMARY, line)


def _eye(report: Report, eye: EyeReport) -> Iterator[Item]:
    yield _group(report, eye, "assessment", _assessment(eye))
    if eye.assessment is None or eye.disc is None:
        return
    for name, structure, points in (
        ("disc", codes.DISC, eye.disc.disc_contour),
        ("cup", codes.CUP, eye.disc.cup_contour),
    ):
        if len(points) >= 3:
            yield _group(report, eye, name, [_outline(points, eye.photograph)], structure)
    for exam in eye.join.used:
        yield _group(report, eye, exam.kind.label, _exam(exam))


def _group(
    report: Report,
    eye: EyeReport,
    name: str,
    items: Iterable[Item],
    outlined: Code | None = None,
) -> Item:
    """TID 1501, or TID 1410 for an outline. Its tracking UID is the same in every revision."""
    which = eye.eye.value if eye.eye else eye.photograph.uid
    side = [content.code(codes.LATERALITY, codes.SIDES[eye.eye], MODIFIER)] if eye.eye else []
    head = [
        content.text(codes.TRACKING_ID, f"{wording.eye_name(eye)}: {name}", CONTEXT),
        content.uid(codes.TRACKING_UID, derived_uid(report.study.uid, which, name)),
        *([content.code(codes.FINDING, outlined)] if outlined else []),
        content.code(codes.FINDING_SITE, codes.EYE, MODIFIER, *side),
    ]
    return content.container(codes.GROUP, [*head, *items], "1410" if outlined else "1501")


def _assessment(eye: EyeReport) -> Iterator[Item]:
    yield content.image(codes.SOURCE, eye.photograph)
    for warning in wording.warnings(eye):
        yield content.text(codes.WARNING, warning)
    if eye.assessment is None or eye.disc is None:
        yield content.code(codes.IMAGE_QUALITY, codes.UNUSABLE)
        yield content.text(codes.NO_FINDING, wording.refusal(eye))
        return
    yield content.code(codes.FINDING, codes.finding(eye.assessment.finding))
    for finding in Finding:
        chance = figure(eye.assessment.probabilities[finding])
        yield content.number(codes.probability(finding), chance, codes.NO_UNITS)
    ratio = codes.unit(RATIO)
    yield content.number(codes.CDR_VERTICAL, figure(eye.disc.cdr_vertical), ratio)
    yield content.number(codes.CDR_HORIZONTAL, figure(eye.disc.cdr_horizontal), ratio)
    yield content.number(codes.EXAMS_USED, str(len(eye.join.used)), codes.NO_UNITS)


def _outline(points: Sequence[Point], source: Photograph) -> Item:
    step = -(-len(points) // _MOST_POINTS)
    return content.outline(codes.REGION, points[::step], source, codes.SOURCE)


def _exam(exam: Exam) -> Iterator[Item]:
    # The method tells a clinician's ratios from the photograph's, which have the same codes.
    yield content.code(codes.METHOD, codes.exam(exam.kind), MODIFIER)
    yield content.date(codes.EXAM_DATE, exam.date)
    yield content.text(codes.EXAM_SOURCE, wording.exam_origin(exam), CONTEXT)
    for measurement in exam.kind.measurements:
        if measurement in exam.values:
            value = measurement.number(exam.values[measurement])
            unit = codes.unit(measurement.spec.unit)
            yield content.number(codes.measurement(measurement), value, unit)
