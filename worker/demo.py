"""One study through the real service, between a stand-in camera, PACS and EHR."""

import datetime as dt
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clinical.assessment import Finding
from clinical.errors import PermanentError
from clinical.measurements import ExamKind, Measurement
from clinical.patient import Eye, Patient
from clinical.reference import quartiles
from clinical.study import Study, new_uid
from dicom_io import stand_in
from hl7_io.stand_in import ehr

_PATIENT = Patient(
    id="DEMO-1", issuer="DEMO", name="Example^Patient", birth_date=dt.date(1960, 1, 1)
)
_PATIENCE_SECONDS = 120
_CONFIG = """\
[dicom]
port = {0}

[[destinations]]
name = "pacs"
kind = "dicom"
port = {1}
outputs = ["sr", "pdf", "seg", "sc"]

[[destinations]]
name = "ehr"
kind = "hl7"
port = {2}
"""


def _photograph() -> NDArray[np.uint8]:
    try:
        from skimage.data import retina
    except ImportError:
        raise PermanentError(
            "the demo's photograph comes with scikit-image; install opticdisc with its `demo` "
            "extra, or run `pip install scikit-image` in this environment"
        ) from None
    return np.asarray(retina(), np.uint8)  # type: ignore[no-untyped-call]


def _measurements(day: dt.date) -> str:
    """The paper's median physiologic eye on the left; the right eye gets none."""
    columns = [m for m in Measurement if m.spec.exam is not ExamKind.RATIOS]
    values = [str(quartiles(m, Finding.PHYSIOLOGIC).median) for m in columns]
    header = ["patient_id", "issuer", "eye", "date", "device", *columns]
    row = [_PATIENT.id, _PATIENT.issuer, "L", str(day), "EXAMPLE VALUES", *values]
    return f"{','.join(header)}\n{','.join(row)}\n"


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def run(folder: Path, say: Callable[[str], None]) -> tuple[str, list[Path]]:
    """Return the study's UID and the files that the PACS and the EHR received."""
    left = _photograph()
    study = Study(uid=new_uid(), date=dt.date.today(), description="DEMO with example values")
    port, pacs_port, ehr_port = _free_ports(3)
    config, table, log = (folder / name for name in ("opticdisc.toml", "example.csv", "log.jsonl"))
    config.write_text(_CONFIG.format(port, pacs_port, ehr_port))
    table.write_text(_measurements(dt.date.today()))
    received: list[Path] = []

    def keep(name: str, content: bytes) -> None:
        (folder / name).write_bytes(content)
        received.append(folder / name)

    def archive(dataset: Any, file: bytes) -> None:
        if "EncapsulatedDocument" in dataset:
            (folder / "report.pdf").write_bytes(dataset.EncapsulatedDocument)
        keep(f"{dataset.Modality.lower()}-{dataset.SOPInstanceUID[-6:]}.dcm", file)

    # A site's own variables must not point the demo at its database.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPTICDISC_")}
    with ExitStack() as stack:
        errors = stack.enter_context(log.open("wb"))

        def start(*arguments: str | Path) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-P", "-m", "admin", *arguments, "--config", config]
            return subprocess.Popen(command, stdout=errors, stderr=errors, env=environment)

        stack.enter_context(stand_in.pacs(pacs_port, archive))
        stack.enter_context(ehr(ehr_port, lambda message: keep("oru.hl7", message)))
        say(
            "Importing example measurements for the left eye (the paper's medians, not this eye's)."
        )
        if start("measurements", "import", table).wait():
            raise PermanentError(f"the import failed; see {log}")
        say(f"Starting the service on port {port}, with a stand-in PACS and EHR.")
        service = stack.enter_context(start("serve"))
        stack.callback(service.terminate)

        def wait(done: Callable[[], bool]) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not done():
                if service.poll() is not None or time.monotonic() > deadline:
                    last = log.read_text().splitlines()[-1:]
                    raise PermanentError(f"the service did not answer; {log} ends: {''.join(last)}")
                time.sleep(0.02)

        wait(lambda: all(event in log.read_text() for event in ("listening", "worker_ready")))
        say("Sending a real photograph of a left eye, and its mirror image as the right eye.")
        eyes = {Eye.RIGHT: np.ascontiguousarray(left[:, ::-1]), Eye.LEFT: left}
        photographs = [stand_in.photograph(eyes[eye], _PATIENT, study, eye) for eye in eyes]
        started = time.monotonic()
        if stand_in.send(photographs, port) != [0, 0]:
            raise PermanentError(f"the service refused the photographs; see {log}")
        wait(lambda: log.read_text().count('"delivered"') == 2)
        say(f"The PACS and the EHR had their results after {time.monotonic() - started:.1f} s.")
    return study.uid, [folder / "report.pdf", *sorted(received)]
