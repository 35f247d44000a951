"""Working through a lane's due rows under leases, in whichever thread calls `drain`."""

import logging
import queue
import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from clinical.errors import RetriableError
from db import work
from db.database import Transaction
from db.work import Lane, Lease, Priority, Step
from models.analysis import cores
from worker.site import Site

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class Hand(Protocol):
    """Does one step, for one thread at a time."""

    def run(self, lease: Lease) -> None: ...

    def give_up(self, tx: Transaction, lease: Lease, reason: str) -> None: ...

    def rest(self) -> None:
        """There is no more work for now."""


def analysis_threads(site: Site) -> int:
    """Each holds its own networks, so more cores are better used by more workers."""
    return site.settings.analysis_threads or min(cores(), 2)


class Crew:
    def __init__(self, site: Site, hands: Mapping[Lane, Sequence[Hand]]) -> None:
        self.site = site
        self.size = sum(map(len, hands.values()))
        self.stopping = threading.Event()
        self._held: dict[Lease, float] = {}
        self._free: dict[Lane, queue.LifoQueue[Hand]] = {lane: queue.LifoQueue() for lane in hands}
        for lane, lane_hands in hands.items():
            for hand in lane_hands:
                self._free[lane].put(hand)

    @property
    def lanes(self) -> list[Lane]:
        return list(self._free)

    def has_room(self, lane: Lane) -> bool:
        return lane in self._free and not self._free[lane].empty()

    def is_idle(self) -> bool:
        return sum(free.qsize() for free in self._free.values()) == self.size

    def drain(self, lane: Lane, priorities: Sequence[Priority] = tuple(Priority)) -> None:
        try:
            hand = self._free[lane].get_nowait()
        except (KeyError, queue.Empty):
            return  # whoever is busy with the lane will take the work
        try:
            for lease in self._claims(lane, priorities):
                self.site.wake()  # there may be more, and the last step may have made some
                self._held[lease] = time.monotonic()
                try:
                    self._attempt(hand, lease)
                finally:
                    del self._held[lease]
        except RetriableError as error:
            log.warning("step_postponed", extra={"step": lane.step, "reason": str(error)})
            self.stopping.wait(_RETRY_SECONDS)
        finally:
            self.site.wake()
            try:
                hand.rest()
            finally:
                self._free[lane].put(hand)
                self.site.wake()

    def _claims(self, lane: Lane, priorities: Sequence[Priority]) -> Iterator[Lease]:
        while not self.stopping.is_set():
            with self.site.db.write(durable=False) as tx:
                lease = work.claim(tx, lane, self.site.clock(), self._expiry(), priorities)
            if lease is None:
                return
            yield lease

    def _expiry(self) -> float:
        # Uneven, so that a photograph that kills workers does not keep taking a bystander along.
        return self.site.clock() + self.site.settings.timing.lease_seconds * random.uniform(1, 1.3)

    def _attempt(self, hand: Hand, lease: Lease) -> None:
        site, most = self.site, self.site.settings.timing.max_attempts
        if lease.attempt > most:
            reason = f"it stopped or overran a worker {most} times in the step '{lease.step}'"
            with site.db.write() as tx:
                return hand.give_up(tx, lease, reason)
        try:
            hand.run(lease)
        except RetriableError:
            with site.db.write() as tx:
                work.finish(tx, lease, due_at=site.clock() + _RETRY_SECONDS)
            raise
        except Exception as error:
            log.exception("step_failed", extra={"step": lease.step, "row": lease.id})
            with site.db.write() as tx:
                if lease.attempt == most:
                    reason = f"the step '{lease.step}' keeps failing ({type(error).__name__})"
                    return hand.give_up(tx, lease, reason)
                work.change(tx, lease, lease=None, due_at=site.clock() + _RETRY_SECONDS)

    def renew(self) -> None:
        """Extend the leases of running steps. Call it a few times in each lease's life."""
        fresh = time.monotonic() - self.site.settings.timing.lease_seconds / 5
        if leases := [lease for lease, since in self._held.copy().items() if since < fresh]:
            with self.site.db.write(durable=False) as tx:
                work.renew(tx, leases, self._expiry())

    def overrun(self) -> Lease | None:
        """Deliveries are left out, as their sockets have deadlines of their own."""
        oldest = time.monotonic() - self.site.settings.timing.step_limit_seconds
        held = self._held.copy().items()
        return next((x for x, since in held if since < oldest and x.step != Step.DELIVER), None)
