"""Real processes under load, with seeded faults. `make campaign` runs the long one."""

import itertools
import os
import queue
import random
import re
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
import redis

from clinical.errors import OpticdiscError
from db import revisions, studies
from dicom_io import stand_in
from tests import servers
from tests.hospital import DAY, Hospital, visit
from worker.health import examine
from worker.measurements.files import Observer, import_file

RESUME_SECONDS = 30


class Faults:
    """Each is a context: the fault lasts for its block, and is mended as an init system would."""

    def __init__(self, hospital, chance, redis_server, postgres, own_disk):
        self.hospital, self.chance = hospital, chance
        self.kinds = {
            "PACS away": lambda: self.peer_away("pacs"),
            "EHR away": lambda: self.peer_away("ehr"),
            "answers lost": self.answers_lost,
            "task process killed": self.child_killed,
            "listener killed": lambda: self.killed("listen" if hospital.workers else "serve"),
        }
        if own_disk:
            self.kinds["disk full"] = self.disk_full
        if hospital.workers:
            self.kinds |= {
                "worker killed": lambda: self.killed(self.some_worker()),
                "Redis flushed": lambda: self.flushed(redis_server),
                "Redis restarted": lambda: self.restarted(redis_server),
                "PostgreSQL restarted": lambda: self.restarted(postgres),
            }

    def some_worker(self):
        return f"work-{self.chance.randrange(2)}" if self.hospital.workers else "serve"

    @contextmanager
    def peer_away(self, name):
        self.hospital.stop_peer(name)
        yield
        self.hospital.start_peer(name)

    @contextmanager
    def answers_lost(self):
        self.hospital.forgetful = True
        yield
        self.hospital.forgetful = False

    @contextmanager
    def killed(self, name):
        self.hospital.kill(name)
        yield
        self.hospital.spawn(name)

    @contextmanager
    def child_killed(self):
        for child in self.hospital.children(self.some_worker()):
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal.SIGKILL)
        yield

    @contextmanager
    def flushed(self, server):
        redis.Redis("127.0.0.1", server.port).flushall()
        yield

    @contextmanager
    def restarted(self, server):
        server.stop()
        yield
        server.start()

    @contextmanager
    def disk_full(self):
        ballast = self.hospital.folder / "data/ballast"
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        yield
        ballast.unlink()


class Camera(threading.Thread):
    """Sends until it is acknowledged. Some patients get a late exam that changes the finding."""

    def __init__(self, hospital):
        super().__init__(daemon=True)
        self.hospital, self.site = hospital, hospital.site()
        self.waiting, self.acknowledged = queue.Queue(), {}

    def run(self):
        while (number := self.waiting.get()) is not None:
            photographs = visit(f"P{number}")
            while not self.sent(photographs):
                time.sleep(0.2)
            self.acknowledged[f"P{number}"] = photographs[0].StudyInstanceUID
            if number % 3 == 0:
                self.examine(f"P{max(number - 4, 0)}")

    def sent(self, photographs):
        with suppress(RuntimeError):  # pynetdicom's word for an association that has just died
            return stand_in.send(photographs, self.hospital.port) == [0, 0]

    def examine(self, patient):
        path = self.hospital.folder / "late.csv"
        path.write_text(
            f"patient_id,eye,date,rnfl_global,bmo_mrw,md\n{patient},R,{DAY},45,100,-18\n"
        )
        while True:
            with suppress(OpticdiscError):
                return import_file(self.site, path, Observer())
            time.sleep(0.2)


def own_disk(stack, folder, megabytes):
    """A file system that can really be filled. Mounting one takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        return False
    stack.callback(subprocess.run, ["umount", "--lazy", folder])
    return True


def arrivals(hospital):
    """For each destination: the patient, the output's id and its bytes, in order of arrival."""
    pacs = zip(hospital.objects, hospital.files, strict=False)
    fields = [
        (re.search(rb"\rPID\|[^|]*\|\|(\w+)", m)[1], m.split(b"|")[9], m)
        for m in hospital.raw_messages
    ]
    return {
        "pacs": [(sr.PatientID, sr.SOPInstanceUID, file) for sr, file in pacs],
        "ehr": [(patient.decode(), control_id, m) for patient, control_id, m in fields],
    }


@pytest.mark.parametrize("mode", ["embedded", "hospital"])
def test_nothing_is_lost(mode, request, tmp_path):
    count, fault_count = (request.config.getoption(name) for name in ("studies", "faults"))
    chance, settings = random.Random(1), {"storage": {"min_free_mb": 20}}
    # The long campaign runs on the default times; the short one cannot wait for them.
    settings["timing"] = (
        {"lease_seconds": 3} if count < 100 else {"max_backoff_seconds": 20, "quiet_seconds": 5}
    )
    with ExitStack() as stack:
        mounted = own_disk(stack, tmp_path / "data", 200 + 2 * count)
        redis_server = postgres = None
        if mode == "hospital":
            redis_server, postgres = (
                stack.enter_context(s()) for s in (servers.Redis, servers.Postgres)
            )
            settings |= {
                "broker": {"url": redis_server.url},
                "database": {"url": postgres.new_database()},
            }
        hospital = stack.enter_context(Hospital(tmp_path, settings, workers=2 if postgres else 0))
        faults, camera = Faults(hospital, chance, redis_server, postgres, mounted), Camera(hospital)
        camera.start()
        kinds = itertools.cycle(chance.sample(list(faults.kinds), len(faults.kinds)))
        resumed = defaultdict(list)
        for turn, kind in zip(range(fault_count), kinds, strict=False):
            *load, probe = range(turn * count // fault_count, (turn + 1) * count // fault_count)
            for number in load:
                camera.waiting.put(number)
            time.sleep(chance.uniform(0, 0.5))
            with faults.kinds[kind]():
                time.sleep(chance.uniform(0.1, 1))
            mended = time.monotonic()
            camera.waiting.put(probe)
            mark = f"P{probe}"
            hospital.wait(lambda m=mark: any(sr.PatientID == m for sr in hospital.objects[-40:]))
            hospital.wait(
                lambda m=mark: any(f"|{m}^".encode() in x for x in hospital.raw_messages[-40:])
            )
            resumed[kind].append(time.monotonic() - mended)
        camera.waiting.put(None)
        camera.join()
        hospital.wait_until_idle()

        health = examine(camera.site)
        assert (health.faults, health.attention) == ([], [])
        assert len(camera.acknowledged) == count
        with camera.site.db.read() as tx:
            newest = {
                patient: revisions.latest(tx, studies.require(tx, uid).id).report
                for patient, uid in camera.acknowledged.items()
            }
    assert all(
        [bool(eye.finding) for eye in report.eyes] == [True, True] for report in newest.values()
    )
    repeats = 0
    for received in arrivals(hospital).values():
        order, sent = defaultdict(list), {}
        for patient, output_id, data in received:
            revision = int(re.search(rb"Revision (\d+)", data)[1])
            order[patient].append(revision)
            assert sent.setdefault((patient, revision), (output_id, data)) == (output_id, data)
        assert all(numbers == sorted(numbers) for numbers in order.values())
        assert {p: numbers[-1] for p, numbers in order.items()} == {
            p: r.revision for p, r in newest.items()
        }
        repeats += len(received) - len(sent)

    total = sum(report.revision for report in newest.values())
    print(f"\n{mode}: {count} studies, {total} revisions, {repeats} repeated deliveries")
    for kind, times in resumed.items():
        print(f"  {kind:<22}{len(times):>4} times; a new result within {max(times):.1f} s")
    assert max(max(times) for times in resumed.values()) < RESUME_SECONDS
