"""Reports to render. Every figure in them is made up."""

import datetime as dt
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from clinical.assessment import Assessment, Box, Contribution, Disc, Finding, Refusal
from clinical.join import Join, PassedOver
from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye, Patient
from clinical.reference import quartiles
from clinical.report import EarlierResult, EyeReport, Report
from clinical.study import Photograph, Study
from config.destinations import DicomDestination, Hl7Destination
from worker.rendering import render

DAY = dt.date(2026, 3, 9)
PATIENT = Patient(
    id="007", issuer="CLINIC", name="Example^Patient", birth_date=dt.date(1958, 4, 2), sex="F"
)
STUDY = Study(uid="2.25.100", date=DAY, time=dt.time(10, 15), id="1")
BLURRED = Refusal("blur", "The disc is out of focus. Refocus on the disc and take it again.")
ALL = ("sr", "pdf", "seg", "sc")
ROWS, COLUMNS = 600, 701
CENTRE = (450, 280)


def pacs(**options):
    return DicomDestination(name="pacs", kind="dicom", **{"outputs": ALL} | options)


def ehr(**options):
    return Hl7Destination(name="ehr", kind="hl7", **options)


def photograph(eye, number):
    return Photograph(
        uid=f"2.25.10{number}",
        sop_class=OphthalmicPhotography8BitImageStorage,
        series_uid=f"2.25.20{number}",
        study=STUDY,
        patient=PATIENT,
        eye=eye,
        date=DAY,
        rows=ROWS,
        columns=COLUMNS,
        camera="Example camera",
        lossy=True,
    )


def circle(radius):
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return tuple((CENTRE[0] + radius * np.cos(a), CENTRE[1] + radius * np.sin(a)) for a in angles)


def exams(eye, group, kinds=tuple(ExamKind)):
    return tuple(
        Exam(
            patient=PATIENT.key,
            eye=eye,
            kind=kind,
            date=DAY - dt.timedelta(days=7 * number),
            values={m: quartiles(m, group).median for m in kind.measurements},
            source="imported table",
            device="Spectralis" if kind in (ExamKind.RNFL, ExamKind.BMO) else "",
        )
        for number, kind in enumerate(kinds)
    )


def graded(eye, finding, number, join=Join()):  # noqa: B008
    others = iter((0.12, 0.05))
    ratio = quartiles(Measurement.CDR_VERTICAL, finding).median
    sign = 1 if finding is Finding.GLAUCOMATOUS else -1
    return EyeReport(
        photograph=photograph(eye, number),
        disc=Disc(
            image_score=0.5 + 0.3 * sign,
            cdr_vertical=ratio,
            cdr_horizontal=ratio - 0.02,
            quality=1,
            crop=Box(CENTRE[0] - 90, CENTRE[1] - 90, 180),
            disc_contour=circle(50),
            cup_contour=circle(50 * ratio),
            activation=((0, 0.1, 0), (0.1, 0.4, 0.1), (0.2, 1, 0.3)),
        ),
        assessment=Assessment(
            finding=finding,
            probabilities={f: 0.83 if f is finding else next(others) for f in Finding},
            contributions=(
                Contribution("image_score", "Image score", 1.4 * sign),
                Contribution("photo_cdr", "Vertical cup-disc ratio in the photograph", 0.6 * sign),
                Contribution("size", "Disc size", -0.3 * sign),
            ),
            prevalence=0.35,
        ),
        join=join,
    )


def ungradable(eye, number):
    return EyeReport(photograph=photograph(eye, number), refusal=BLURRED)


def report(*eyes, **changes):
    """Unless told otherwise, a fully worked-up right eye and a partly examined left one."""
    stale = PassedOver(
        ExamKind.FIELD, dt.date(2024, 1, 5), "HL7", "more than 180 days from the photograph"
    )
    right = graded(
        Eye.RIGHT, Finding.GLAUCOMATOUS, 1, Join(used=exams(Eye.RIGHT, Finding.GLAUCOMATOUS))
    )
    before = EarlierResult(
        date=dt.date(2025, 2, 3),
        finding=Finding.SUSPECT,
        glaucoma_probability=0.31,
        cdr_vertical=0.61,
    )
    used = exams(Eye.LEFT, Finding.SUSPECT, (ExamKind.RNFL, ExamKind.BMO))
    left = graded(Eye.LEFT, Finding.SUSPECT, 2, Join(used=used, passed_over=(stale,)))
    whole = Report(
        uid="2.25.301",
        order_id="OD0000000001",
        revision=1,
        issued=dt.datetime(2026, 3, 9, 10, 16, tzinfo=dt.timezone(dt.timedelta(hours=1))),
        study=STUDY,
        patient=PATIENT,
        eyes=eyes or (replace(right, earlier=(before,)), left),
        model_version="example",
        simulated_cohort=True,
    )
    return replace(whole, **changes)


def revised(first, **changes):
    return replace(first, uid=f"{first.uid}1", revision=first.revision + 1, **changes)


@cache
def pixels(photograph):
    picture = np.full((photograph.rows, photograph.columns, 3), (170, 70, 30), np.uint8)
    cv2.circle(picture, CENTRE, 50, (240, 160, 90), -1)
    return cv2.circle(picture, CENTRE, 25, (255, 230, 180), -1)


def rendered(report, destination, previous=None):
    return render(report, previous, destination, pixels)
