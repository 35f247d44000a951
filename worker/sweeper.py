"""Turning due rows into Celery messages."""

import logging
import threading
import time
from functools import partial

from celery import Celery

from clinical.errors import RetriableError
from db import studies, work
from db.measurements import store
from db.work import Lane
from worker import broker
from worker.crew import Crew

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_ANSWER_SECONDS = 0.25  # then a message is taken to have gone to a busy worker
_DEAF_SECONDS = 15
_TIDY_SECONDS = 3600


class Sweeper:
    def __init__(self, app: Celery, crew: Crew, nudged: threading.Event) -> None:
        self.app, self.crew, self.site, self.nudged = app, crew, crew.site, nudged
        self.for_others = False  # also call for work that this worker has no room for
        self._asked: dict[Lane, float] = {}
        self._unheard_since: float | None = None
        self._tidy_at = time.monotonic() + 5

    def heard(self, lane: Lane) -> None:
        self._asked.pop(lane, None)
        self._unheard_since = None

    def is_deaf(self) -> bool:
        """After Redis restarts, Celery may live on without ever receiving a message."""
        since = self._unheard_since
        return since is not None and time.monotonic() - since > _DEAF_SECONDS

    def run(self) -> None:
        while not self.crew.stopping.is_set():
            self.nudged.clear()
            try:
                self.nudged.wait(self._sweep())
            except RetriableError as error:
                self._unheard_since = None
                log.warning("sweep_postponed", extra={"reason": str(error)})
                time.sleep(_TICK_SECONDS)

    def _sweep(self) -> float:
        """Return how long it may sleep."""
        everything, self.for_others = self.for_others, False
        lanes = [lane for lane in self.crew.lanes if everything or self.crew.has_room(lane)]
        with self.site.db.read() as tx:
            news = store.has_news(tx)
            due = {lane: work.next_due(tx, lane) for lane in lanes}
        now = self.site.clock()
        waits = [_TICK_SECONDS, *(at - now for at in due.values() if at and at > now)]
        ready = [lane for lane, at in due.items() if at is not None and at <= now]
        for lane in ready:
            self._call(lane)
            waits.append(_ANSWER_SECONDS)
        if not ready:
            self._unheard_since = None
        if news:
            recent_days = self.site.settings.measurements.recent_days
            with self.site.db.write() as tx:
                store.announce(tx, now, recent_days, partial(studies.touch_patients, now=now))
            waits.append(0.01)
        if time.monotonic() > self._tidy_at:
            broker.publish(self.app, "tidy")
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
        return min(waits)

    def _call(self, lane: Lane) -> None:
        now = time.monotonic()
        if now - self._asked.get(lane, 0) >= _ANSWER_SECONDS:
            self._asked[lane] = now
            self._unheard_since = self._unheard_since or now
            broker.publish(self.app, lane.step.value, lane.destination)
