"""The real service in its own processes, between a stand-in camera, PACS and EHR.

with Hospital(tmp_path, {"hl7": {"port": 2576}}) as hospital:
    hospital.send(*visit("P1"))
    [oru] = hospital.wait_for_messages(1)
"""

import datetime as dt
import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache

import hl7
import numpy as np
import psutil
import skimage.data
import tomli_w
from pydicom.uid import generate_uid

from clinical.patient import Eye, Patient
from clinical.study import Study
from config.settings import load, overlay
from dicom_io import stand_in
from hl7_io.stand_in import ehr
from tests.servers import free_port, wait_for
from worker.site import Site

COMMAND = [sys.executable, "-P", "-m", "admin"]
DAY = dt.date(2026, 3, 2)  # of every visit unless another is given


@cache
def retina(eye):
    """A real left eye (CC0); mirrored, it stands in for a right one."""
    picture = skimage.data.retina()
    return picture if eye == "L" else np.ascontiguousarray(picture[:, ::-1])


def visit(patient_id, eyes="RL", day=DAY, study_uid=None, picture=retina, jpeg=True, **patient):
    """One study's photographs, as data sets."""
    study = Study(uid=study_uid or generate_uid(), date=day)
    who = Patient(id=patient_id, **{"name": "Example^Patient"} | patient)
    return [stand_in.photograph(picture(eye), who, study, Eye(eye), jpeg=jpeg) for eye in eyes]


class Hospital:
    """`settings` are laid over the defaults; `pacs` and `ehr` over those two destinations."""

    def __init__(self, folder, settings=None, *, pacs=None, ehr=None, workers=0):
        self.folder, self.workers = folder, workers
        self.port, self.pacs_port, self.ehr_port = free_port(), free_port(), free_port()
        self.objects, self.files, self.raw_messages = [], [], []
        self.processes, self.peers = {}, {"pacs": ExitStack(), "ehr": ExitStack()}
        self.forgetful = False
        at_once = {"revision_wait_seconds": 0}
        to_pacs = {"name": "pacs", "kind": "dicom", "port": self.pacs_port, "outputs": ["sr"]}
        to_ehr = {"name": "ehr", "kind": "hl7", "port": self.ehr_port}
        defaults = {
            "dicom": {"port": self.port},
            "timing": {"quiet_seconds": 1, "max_backoff_seconds": 1},
            "destinations": [to_pacs | at_once | (pacs or {}), to_ehr | at_once | (ehr or {})],
        }
        self.config = folder / "opticdisc.toml"
        self.config.write_text(tomli_w.dumps(overlay(defaults, settings or {})))

    def __enter__(self):
        try:
            for peer in self.peers:
                self.start_peer(peer)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        for peer in self.peers:
            self.stop_peer(peer)

    def start(self):
        names = (
            ["listen", *(f"work-{n}" for n in range(self.workers))] if self.workers else ["serve"]
        )
        before = len(self.events("listening")), len(self.events("worker_ready"))
        for name in names:
            self.spawn(name)

        def ready():
            assert all(p.poll() is None for p in self.processes.values()), self.log()
            assert not self.events("worker_failed") + self.events("worker_cannot_start"), self.log()
            workers = len(self.events("worker_ready")) - before[1]
            return len(self.events("listening")) > before[0] and workers >= (self.workers or 1)

        wait_for(ready, 120, "the service to start")

    def spawn(self, name):
        with (self.folder / "log").open("ab") as log:
            command = [*COMMAND, name.partition("-")[0], "--config", self.config]
            self.processes[name] = subprocess.Popen(command, stderr=log, process_group=0)

    def kill(self, name="serve"):
        """With its children, and without warning."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()

    def children(self, name="serve"):
        return psutil.Process(self.processes[name].pid).children()

    def start_peer(self, name):
        def answer():
            if self.forgetful:
                raise ConnectionError  # it has the result, and the sender never learns that

        def archive(dataset, file):
            self.files.append(file)
            self.objects.append(dataset)
            answer()

        def chart(message):
            self.raw_messages.append(message)
            answer()

        peer = (
            stand_in.pacs(self.pacs_port, archive) if name == "pacs" else ehr(self.ehr_port, chart)
        )
        self.peers[name].enter_context(peer)

    def stop_peer(self, name):
        self.peers[name].close()

    def send(self, *datasets, **titles):
        assert stand_in.send(list(datasets), self.port, **titles) == [0] * len(datasets), self.log()

    def run(self, *arguments, status=0):
        """Run a command against this site, and return what it printed."""
        environment = os.environ | {"OPTICDISC_CONFIG": str(self.config)}
        command = [*COMMAND, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout if status == 0 else done.stdout + done.stderr

    def json(self, *arguments, status=0):
        lines = self.run(*arguments, "--json", status=status).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def site(self):
        return Site.open(load(self.config))

    @property
    def messages(self):
        """As the `hl7` package reads them."""
        return [hl7.parse(raw.decode()) for raw in self.raw_messages]

    def wait_for_messages(self, count):
        self.wait(lambda: len(self.raw_messages) >= count)
        return self.messages

    def wait_for_objects(self, count):
        self.wait(lambda: len(self.objects) >= count)
        return list(self.objects)

    def wait(self, condition, seconds=60):
        try:
            return wait_for(condition, seconds)
        except AssertionError:
            raise AssertionError(f"gave up waiting; the log ends:\n{self.log()[-3000:]}") from None

    def wait_until_idle(self):
        """Until nothing waits for assessment, and nothing that is due waits for delivery."""
        from db.measurements import store
        from db.overview import overview

        site = self.site()

        def idle():
            with site.db.read() as tx:
                state, news = overview(tx, [], site.clock()), store.has_news(tx)
            return not (
                news or state.studies_waiting or any(q.overdue_since for q in state.destinations)
            )

        self.wait(idle)
        site.db.close()

    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def events(self, name):
        return [json.loads(x) for x in self.log().splitlines() if f'"event": "{name}"' in x]
