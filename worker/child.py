"""The supervised process that runs the Celery tasks.

Its standard input brings the settings, then a byte whenever there may be work. It ends when
that closes, and kills itself when it is stuck; leases and the supervisor do the rest.
"""

import faulthandler
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from celery import Celery

from clinical.errors import OpticdiscError, RetriableError
from db.work import Lane, Step
from worker import broker, housekeeping, library, logs, rendering
from worker.analysis import Analyst
from worker.assessment import Assessor
from worker.crew import Crew, Hand, analysis_threads
from worker.delivery import Courier
from worker.site import Site
from worker.sweeper import Sweeper

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_NICENESS = 10  # receiving outranks analysis


def _crew(site: Site) -> Crew:
    """With everything loaded, so that the first patient does not wait."""
    library.install(site, library.shipped())
    analysts = [Analyst(site) for _ in range(analysis_threads(site))]
    assessor = Assessor(site)
    with site.db.read() as tx:
        version = library.for_new_studies(tx)
    for analyst in analysts:
        analyst.stage(version)
    assessor.hybrid(version)
    hands: dict[Lane, list[Hand]] = {Lane(Step.ANALYSE): [*analysts], Lane(Step.ASSESS): [assessor]}
    for destination in site.settings.destinations:
        rendering.rehearse(destination)
        hands[Lane(Step.DELIVER, destination.name)] = [Courier(site, destination)]
    return Crew(site, hands)


def _register_tasks(app: Celery, crew: Crew, sweeper: Sweeper) -> None:
    def task_of(step: Step) -> Callable[[str | None], None]:
        def task(destination: str | None) -> None:
            sweeper.heard(Lane(step, destination))
            crew.drain(Lane(step, destination))

        return task

    def sweep() -> None:
        sweeper.for_others = True
        sweeper.nudged.set()

    def tidy() -> None:
        housekeeping.tidy(crew.site)

    tasks = {step.value: task_of(step) for step in Step} | {"sweep": sweep, "tidy": tidy}
    for name, function in tasks.items():
        app.task(function, name=name, shared=False)


def _follow_supervisor(crew: Crew) -> None:
    while os.read(sys.stdin.fileno(), 4096):
        crew.site.wake()
    crew.stopping.set()


def _watch(crew: Crew, sweeper: Sweeper, threads: list[threading.Thread]) -> str | None:
    """Return why the process must be replaced, or None once it has drained."""
    timing = crew.site.settings.timing
    deadline = float("inf")
    while time.monotonic() < deadline:
        # For a decoder that hangs while it holds the interpreter's lock, and this thread with it.
        faulthandler.dump_traceback_later(timing.step_limit_seconds + 60, exit=True)
        with suppress(RetriableError):
            crew.renew()
        if lease := crew.overrun():
            return f"the step '{lease.step}' overran timing.step_limit_seconds"
        if crew.stopping.wait(min(1, timing.lease_seconds / 5)):
            if crew.is_idle():
                break
            deadline = min(deadline, time.monotonic() + _DRAIN_SECONDS)
            time.sleep(0.05)
        elif sweeper.is_deaf() or not all(thread.is_alive() for thread in threads):
            return "it no longer takes messages from the broker"
    return None


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor decides when to stop
    settings, broker_url = pickle.load(sys.stdin.buffer)
    logs.mute_native_libraries()
    logs.configure(settings.log_level)
    nudged = threading.Event()
    crew = _crew(replace(Site.open(settings), wake=nudged.set))
    os.nice(_NICENESS)  # only now, so that a busy machine does not drag out a restart
    signal.signal(signal.SIGTERM, lambda *_: crew.stopping.set())
    app = broker.new_app(broker_url)
    app.set_default()  # the pool's threads look their tasks up in it
    sweeper = Sweeper(app, crew, nudged)
    _register_tasks(app, crew, sweeper)
    # Threads, because LightGBM's OpenMP does not survive a fork, and LiteRT frees the interpreter.
    consumer = app.WorkController(
        pool_cls="threads",
        concurrency=crew.size + 2,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    jobs = (consumer.start, sweeper.run, lambda: _follow_supervisor(crew))
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    log.info("worker_ready", extra={"pid": os.getpid()})
    if trouble := _watch(crew, sweeper, threads):
        log.error("worker_stuck", extra={"reason": trouble})
    return 1 if trouble else 0


if __name__ == "__main__":
    status = 1
    try:
        status = main()
    except OpticdiscError as error:
        log.error("worker_cannot_start", extra={"reason": str(error)})
    except Exception:
        log.exception("worker_failed")
    os._exit(status)  # a stuck thread would keep an orderly exit waiting
