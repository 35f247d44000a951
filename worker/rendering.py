"""One report in the formats that one destination takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clinical.report import Report
from clinical.study import Photograph
from config.destinations import Destination, Hl7Destination
from dicom_io.results import sr
from dicom_io.results.edition import Edition
from hl7_io import oru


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
    if isinstance(destination, Hl7Destination):
        message = oru.build(report, previous, destination)
        return [Output("oru", oru.control_id(report, destination), message)]
    edition = Edition(report, previous, destination)
    return [Output("sr", edition.instance_uid("sr"), sr.build(edition))]
