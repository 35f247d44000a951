"""The running service: receiving, throughput, latency, bulk work and memory."""

import os
import statistics
import subprocess
import time
from functools import cache
from pathlib import Path

import psutil

from benchmarks.bench import (
    KINDS,
    Site,
    archive,
    line,
    moment,
    scratch,
    storescu,
    timed,
    write_studies,
)
from tests import servers
from tests.hospital import COMMAND, DAY

BACKLOG = 60  # studies
ALL_OUTPUTS = {"outputs": ["sr", "pdf", "seg", "sc"]}


@cache
def analyze_seconds(jpeg: bool) -> tuple[float, float]:
    """For each photograph, less the start: on all cores, and on one."""

    def run(folder: Path, cores: set[int]) -> float:
        command = [*COMMAND, "analyze", "--json", folder]
        pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}
        return timed(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **pinned)
        )

    with scratch() as folder:
        write_studies(folder / "few", 2, jpeg)
        write_studies(folder / "many", 42, jpeg)
        every = os.sched_getaffinity(0)
        run(folder / "few", every)  # fills the caches
        both, one = (
            (run(folder / "many", c) - run(folder / "few", c)) / 80 for c in (every, {min(every)})
        )
        return both, one


def analyze() -> None:
    for kind, jpeg in KINDS.items():
        both, one = analyze_seconds(jpeg)
        line(
            f"analyze, {kind}",
            f"{1000 * both:.0f} ms a photograph; {1000 * one:.0f} ms on one core",
        )


def receiving() -> None:
    for (kind, jpeg), goal in zip(KINDS.items(), ("1 or more", "2 or more"), strict=True):
        ours, theirs, count = [], [], 100 if jpeg else 30
        with scratch() as folder:
            studies = write_studies(folder / "in", count, jpeg)
            for turn in range(3):
                with servers.Orthanc() as orthanc:
                    os.sync()
                    theirs.append(timed(lambda: storescu(orthanc.port, studies, "PACS")))
                with Site(folder / str(turn)) as site:
                    os.sync()
                    ours.append(timed(lambda: storescu(site.port, studies)))
            size = studies[0][0].stat().st_size / 1e6
        rate, other = (2 * count / statistics.median(times) for times in (ours, theirs))
        figures = f"{rate:.0f} images/s while analysing; Orthanc {other:.0f}"
        line(f"Receiving, {kind} of {size:.1f} MB", figures, rate / other, goal)


def backlog() -> None:
    for kind, jpeg in KINDS.items():
        alone = 1800 / analyze_seconds(jpeg)[0]
        for outputs, pacs, goal in (("SR", {}, "0.5"), ("all four outputs", ALL_OUTPUTS, "0.3")):
            with scratch() as folder, Site(folder / "site", pacs=pacs) as site:
                studies = write_studies(folder / "in", BACKLOG, jpeg)
                os.sync()
                started = time.time()
                storescu(site.port, studies)
                rate = 3600 * BACKLOG / (site.wait_for_events("delivered", 2 * BACKLOG) - started)
                figures = f"{rate:.0f} studies an hour; analyze alone {alone:.0f}"
                line(
                    f"Backlog, {kind}, {outputs} and ORU", figures, rate / alone, f"{goal} or more"
                )
                if pacs:
                    _resources(site, kind)


def _resources(site: Site, kind: str) -> None:
    processes = [psutil.Process(site.processes["serve"].pid), *site.children()]
    listener, worker = (_peak_megabytes(process) for process in processes)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(10)
    idle = 10 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before)
    figures = f"peaks of {listener} MB listening, {worker} MB working; idle {idle:.1f} % of a core"
    line(f"Memory, {kind}", figures)


def _peak_megabytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def _latencies(site: Site, studies: list[list[Path]]) -> list[float]:
    times = []
    for study in studies:
        done, started = len(site.events("delivered")), time.time()
        storescu(site.port, [study])
        times.append(site.wait_for_events("delivered", done + 2) - started)
    return times


def latency() -> None:
    for kind, jpeg in KINDS.items():
        allowed = 0.25 + 8 * analyze_seconds(jpeg)[0]
        with scratch() as folder, Site(folder / "site") as site:
            idle = statistics.median(_latencies(site, write_studies(folder / "in", 20, jpeg)))
            figures = f"median {idle:.2f} s; grace period and 8 photographs {allowed:.2f} s"
            line(f"Idle service, {kind}", figures, idle / allowed, "1 or less")
            storescu(site.port, write_studies(folder / "in", 180 if jpeg else 120, jpeg, "OLD"))
            site.wait_until_idle()
            _during(site, ["reprocess", "--full"], jpeg, idle, f"a bulk reprocess, {kind}")


def fetching() -> None:
    for kind, jpeg in KINDS.items():
        with (
            scratch() as folder,
            archive(write_studies(folder / "in", 100, jpeg, "OLD")) as pacs,
            Site(folder / "site", pacs={"port": pacs.port}) as site,
        ):
            idle = statistics.median(_latencies(site, write_studies(folder / "in", 10, jpeg)))
            unlimited = ["fetch", "--since", str(DAY), "--per-minute", "1000000"]
            _during(site, unlimited, jpeg, idle, f"a fetch at full speed, {kind}")


def _during(site: Site, arguments: list[str], jpeg: bool, idle: float, what: str) -> None:
    live = write_studies(site.folder / "live", 20, jpeg, "LIVE")
    os.sync()
    analysed, delivered, times = len(site.events("analysed")), len(site.events("delivered")), []
    command = [*COMMAND, *arguments, "--config", site.config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as bulk:
        site.wait_for_events("analysed", analysed + 4)
        for study in live:
            seconds = _latencies(site, [study])
            times += seconds if bulk.poll() is None else []
        bulk.terminate()
    assert len(site.events("delivered")) == delivered + 2 * len(live), "bulk work sent something"
    worst = statistics.quantiles(times, n=20, method="inclusive")[-1]
    figures = f"95th percentile of {len(times)} studies {worst:.2f} s; idle {idle:.2f} s"
    line(f"During {what}", figures, worst / idle, "3 or less")


def workers() -> None:
    rates, cores = [], sorted(os.sched_getaffinity(0))
    with scratch() as folder, servers.Postgres() as postgres, servers.Redis() as redis:
        studies = write_studies(folder / "in", BACKLOG, jpeg=True)
        for count in (1, 2):
            settings = {
                "database": {"url": postgres.new_database()},
                "broker": {"url": redis.url},
                "destinations": [],
            }
            with Site(folder / str(count), settings, workers=1) as site:
                site.kill("work-0")
                storescu(site.port, studies)
                for number in range(count):
                    site.spawn(f"work-{number}")
                    os.sched_setaffinity(site.processes[f"work-{number}"].pid, {cores[number]})
                ended = site.wait_for_events("assessed", BACKLOG)
                started = moment(site.events("worker_ready")[-1])
                after = sum(moment(event) > started for event in site.events("analysed"))
                rates.append(1800 * after / (ended - started))
    figures = f"{rates[1]:.0f} studies an hour; one worker {rates[0]:.0f}"
    line("Two Redis workers on a core each", figures, rates[1] / rates[0], "1.7 or more")


def reprocess() -> None:
    for count in (100, 1000):
        with scratch() as folder:
            with Site(folder / "site", {"destinations": []}) as site:
                storescu(site.port, write_studies(folder / "in", count, jpeg=True))
                site.wait_for_events("assessed", count)
            start = min(timed(lambda: site.run("reprocess", "--patient", "P0")) for _ in range(2))
            full = timed(lambda: site.run("reprocess", "--full"))
            # Every study gets a revision, as after a change of the hybrid.
            site.config.write_text(site.config.read_text() + "[decision]\nprevalence = 0.8\n")
            quick = timed(lambda: site.run("reprocess"))
        figures = f"{quick:.1f} s, in full {full:.1f} s; {start:.1f} s is the start"
        line(f"Reprocessing {count} studies for the hybrid", figures, full / quick, "10 or more")
