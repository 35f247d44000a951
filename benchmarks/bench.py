"""What the benchmarks share: photographs, a site between DCMTK peers, and printing."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid

from config.settings import overlay
from dicom_io.stand_in import as_file
from tests.hospital import Hospital, retina, visit
from tests.servers import NO_DELAY, Orthanc, free_port, listening, program, wait_for

SIDE = 2240  # 5 megapixels
KINDS = {"JPEG": True, "uncompressed": False}


def line(what: str, figures: str, ratio: float | None = None, goal: str = "") -> None:
    verdict = "" if ratio is None else f"  ratio {ratio:.2f}" + (f" (goal {goal})" if goal else "")
    print(f"{what}: {figures}{verdict}", flush=True)


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="opticdisc-bench-") as folder:
        yield Path(folder)


@cache
def _visit(variant: int, jpeg: bool) -> list[Dataset]:
    """A picture that no model trained on, turned a little and given a sensor's noise."""
    chance = np.random.default_rng(variant)

    def picture(eye: str) -> Any:
        large = cv2.resize(retina(eye), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        turn = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), chance.uniform(-8, 8), 1)
        turned = cv2.warpAffine(large, turn, (SIDE, SIDE))
        noise = chance.normal(0, 2.2, (SIDE, SIDE, 1)) * (turned[..., :1] > 20)
        return (turned + noise).clip(0, 255).astype(np.uint8)

    return list(visit("", picture=picture, jpeg=jpeg))


def write_studies(folder: Path, count: int, jpeg: bool, prefix: str = "P") -> list[list[Path]]:
    """The two files of each study."""
    folder.mkdir(exist_ok=True)
    studies = []
    for number in range(count):
        study_uid, paths = generate_uid(), []
        for dataset in _visit(number % 3, jpeg):
            dataset.PatientID, dataset.StudyInstanceUID = f"{prefix}{number}", study_uid
            dataset.SeriesInstanceUID = generate_uid()
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            paths.append(folder / f"{prefix}{number:04}{dataset.Laterality}.dcm")
            paths[-1].write_bytes(as_file(dataset))
        studies.append(paths)
    return studies


def storescu(port: int, studies: list[list[Path]], called: str = "OPTICDISC") -> None:
    command = [program("storescu"), "-xy", "-R", "--max-send-pdu", "131072", "-aec", called]
    files = [path for study in studies for path in study]
    subprocess.run([*command, "127.0.0.1", str(port), *files], check=True, env=NO_DELAY)


@contextmanager
def archive(studies: list[list[Path]]) -> Iterator[Orthanc]:
    """An Orthanc that holds these studies and lets the worker fetch them."""
    with Orthanc(DicomModalities={"worker": ["OPTICDISC", "127.0.0.1", free_port()]}) as orthanc:
        storescu(orthanc.port, studies, "PACS")
        yield orthanc


class Site(Hospital):
    """On the default times, with DCMTK as the PACS so that it takes little of the two cores."""

    def __init__(self, folder: Path, settings: Any = None, **options: Any) -> None:
        folder.mkdir(exist_ok=True)
        times = {"timing": {"quiet_seconds": 5, "max_backoff_seconds": 20}}
        super().__init__(folder, overlay(times, settings or {}), **options)

    def start_peer(self, name: str) -> None:
        if name != "pacs":
            return super().start_peer(name)
        command = [program("storescp"), "--ignore", "+xa", "-aet", "PACS", str(self.pacs_port)]
        pacs = subprocess.Popen(command, env=NO_DELAY, stderr=subprocess.DEVNULL)
        self.peers[name].enter_context(pacs)
        self.peers[name].callback(pacs.kill)
        wait_for(lambda: listening(self.pacs_port))

    def wait_for_events(self, name: str, count: int) -> float:
        """Return the time in the log at which the count was reached."""
        mark = f'"event": "{name}"'
        deadline = time.monotonic() + 900
        while self.log().count(mark) < count:
            assert time.monotonic() < deadline, self.log()[-2000:]
            time.sleep(0.1)
        return moment(self.events(name)[count - 1])


def moment(event: dict[str, str]) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()
