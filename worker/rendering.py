"""One report in the formats that one destination takes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import numpy as np
from numpy.typing import NDArray

from clinical.errors import OpticdiscError
from clinical.patient import Eye, Patient
from clinical.report import EyeReport, Report
from clinical.study import Photograph, Study
from config.destinations import Destination, Hl7Destination
from dicom_io.classes import PHOTOGRAPH_CLASSES
from dicom_io.results import segmentation, sr, summary
from dicom_io.results.edition import Edition
from hl7_io import oru
from worker.drawing import page


@dataclass(frozen=True)
class Output:
    kind: str  # sr, pdf, seg, sc or oru
    uid: str  # the SOP Instance UID, or MSH-10
    data: bytes  # a Part 10 file, or an encoded message without its framing


def render(
    report: Report,
    previous: Report | None,
    destination: Destination,
    pixels: Callable[[Photograph], NDArray[np.uint8] | None],
) -> list[Output]:
    """`previous` is the last report that this destination got, which this one supersedes."""
    pdf = cache(lambda: page.draw(report, previous, destination, pixels))
    if isinstance(destination, Hl7Destination):
        message = oru.build(report, previous, destination, pdf() if destination.pdf else None)
        return [Output("oru", oru.control_id(report, destination), message)]
    edition = Edition(report, previous, destination)
    builders: dict[str, Callable[[], bytes]] = {
        "sr": lambda: sr.build(edition),
        "pdf": lambda: summary.encapsulated_pdf(edition, pdf()),
        "sc": lambda: summary.secondary_capture(edition, page.picture(pdf())),
    }
    outputs = []
    for kind in dict.fromkeys(destination.outputs):
        if kind == "seg":
            outputs += _segmentations(edition)
        else:
            outputs.append(Output(kind, edition.instance_uid(kind), builders[kind]()))
    return outputs


def rehearse(destination: Destination) -> None:
    """The first rendering in a process loads most of a second's worth of tables and fonts."""
    patient, study = Patient(id="0"), Study(uid="2.25.1")
    photograph = Photograph(
        uid="2.25.2",
        sop_class=PHOTOGRAPH_CLASSES[0],
        series_uid="2.25.3",
        study=study,
        patient=patient,
        eye=Eye.RIGHT,
        date=None,
    )
    report = Report(
        uid="2.25.4",
        order_id="0",
        revision=1,
        issued=datetime.now(UTC),
        study=study,
        patient=patient,
        eyes=(EyeReport(photograph=photograph),),
        model_version="0",
        simulated_cohort=False,
    )
    with suppress(OpticdiscError):  # a real delivery will meet it again, and tell the admin
        render(report, None, destination, lambda _: None)


def _segmentations(edition: Edition) -> list[Output]:
    # A withdrawal answers what the destination really holds.
    report = (edition.withdrawn and edition.previous) or edition.report
    return [
        Output(
            "seg",
            edition.instance_uid("seg", eye.photograph.uid),
            segmentation.build(edition, eye, number),
        )
        for number, eye in enumerate(segmentation.segmented(report), 1)
    ]
