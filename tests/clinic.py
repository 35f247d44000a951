"""The three steps in this process, on a clock that the test moves. Models and peers are real."""

import csv
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

import hl7

from config.settings import Settings, overlay
from db import deliveries, objects, revisions, studies, work
from db.measurements import store
from db.work import Lane, Step
from dicom_io import stand_in
from dicom_io.arrival import Origin
from hl7_io.stand_in import ehr
from models.image_stage import ImageStage
from tests.hospital import DAY
from tests.servers import free_port
from worker import library
from worker.analysis import Analyst
from worker.assessment import Assessor
from worker.crew import Crew
from worker.delivery import Courier
from worker.intake import Intake
from worker.measurements.files import Observer, import_file
from worker.site import Site

HEALTHY = {"rnfl_global": 100, "rnfl_ti": 147, "rnfl_ts": 135, "bmo_mrw": 347, "md": 0}
DAMAGED = {"rnfl_global": 48, "rnfl_ti": 45, "rnfl_ts": 50, "bmo_mrw": 110, "md": -16}


@cache
def _shipped_stage(quality):
    return ImageStage(library.shipped(), quality)


class Clinic:
    def __init__(self, folder, database_url=None, settings=None, *, pacs=None, ehr=None):
        self.folder, self.now = folder, time.time()
        self.ports = {"pacs": free_port(), "ehr": free_port()}
        self.peers = {name: ExitStack() for name in self.ports}
        self.objects, self.raw_messages = [], []
        to_pacs = {"name": "pacs", "kind": "dicom", "port": self.ports["pacs"], "outputs": ["sr"]}
        to_ehr = {"name": "ehr", "kind": "hl7", "port": self.ports["ehr"]}
        self.values = {
            "data_dir": folder / "data",
            "database": {"url": database_url},
            "destinations": [to_pacs | (pacs or {}), to_ehr | (ehr or {})],
        }
        self.configure(settings or {})
        bundles = self.site.settings.data_dir / "bundles"  # a link spares each test the copy
        bundles.mkdir()
        (bundles / library.shipped().version).symlink_to(library.shipped().path)
        for name in self.peers:
            self.start_peer(name)

    def configure(self, settings):
        """As a restart with a changed configuration."""
        self.values = overlay(self.values, settings)
        site = self.site = replace(Site.open(Settings(**self.values)), clock=lambda: self.now)
        self.analyst, self.assessor = Analyst(site), Assessor(site)
        load, shipped = self.analyst.stage, library.shipped().version
        self.analyst.stage = lambda v: (
            _shipped_stage(site.settings.quality) if v == shipped else load(v)
        )
        hands = {Lane(Step.ANALYSE): [self.analyst], Lane(Step.ASSESS): [self.assessor]}
        for destination in site.settings.destinations:
            hands[Lane(Step.DELIVER, destination.name)] = [Courier(site, destination)]
        self.crew = Crew(site, hands)

    def start_peer(self, name):
        if name == "pacs":
            peer = stand_in.pacs(self.ports[name], lambda dataset, _: self.objects.append(dataset))
        else:
            peer = ehr(self.ports[name], self.raw_messages.append)
        self.peers[name].enter_context(peer)

    def close(self):
        for peer in self.peers.values():
            peer.close()
        self.site.db.close()

    def receive(self, *datasets, sender="CAMERA", issuer=""):
        """One association."""
        intake, joined = Intake(self.site), set()
        for dataset in datasets:
            self.now += 0.001
            origin = Origin(calling_ae=sender, called_ae="OPTICDISC", issuer=issuer)
            joined.add(intake.take(stand_in.as_file(dataset), origin))
        intake.released(joined - {None})

    def measure(self, patient_id, eye="R", date=DAY, **columns):
        path = self.folder / "values.csv"
        row = {"patient_id": patient_id, "eye": eye, "date": date} | columns
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([row.keys(), row.values()])
        outcome = import_file(self.site, path, Observer())
        assert outcome.bad == 0

    def work(self, after=6, lanes=None):
        """Let `after` seconds pass, and do all that is due by then."""
        self.now += after
        with self.site.db.write() as tx:
            recent_days = self.site.settings.measurements.recent_days
            while store.has_news(tx):
                store.announce(
                    tx, self.now, recent_days, partial(studies.touch_patients, now=self.now)
                )
        for lane in self.crew.lanes:
            if lanes is None or lane.step in lanes:
                self.crew.drain(lane)

    def claim(self, step, destination=None):
        with self.site.db.write() as tx:
            return work.claim(
                tx, Lane(step, destination), self.now, self.now + 15, list(work.Priority)
            )

    def study(self, dataset):
        with self.site.db.read() as tx:
            return studies.find(tx, dataset.StudyInstanceUID)

    def _of(self, table, dataset):
        with self.site.db.read() as tx:
            return table.of_study(tx, studies.require(tx, dataset.StudyInstanceUID).id)

    def reports(self, dataset):
        return [revision.report for revision in self._of(revisions, dataset)]

    def images(self, dataset):
        return self._of(objects, dataset)

    def deliveries(self, dataset, destination="ehr"):
        return [row for row in self._of(deliveries, dataset) if row.destination == destination]

    @property
    def messages(self):
        return [hl7.parse(raw.decode()) for raw in self.raw_messages]

    def chart(self):
        """What the EHR got, in order: the patient, and whether it was a result or a withdrawal."""
        return [
            (m["PID.F3.R1.C1"], "W" if any(str(o[11]) == "W" for o in m.segments("OBX")) else "P")
            for m in self.messages
        ]

    def files(self):
        return list(self.site.files.root.rglob("*.dcm"))
