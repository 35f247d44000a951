"""Running stored studies again, behind live work. Queued work outlives the command."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from clinical.errors import PermanentError
from clinical.report import EyeReport
from db import audit, codec, objects, overview, studies
from db.database import Transaction
from db.objects import ObjectRow
from db.studies import Filter, Sending, StudyRow
from db.work import Lane, Priority, Step
from models.bundle import Bundle
from models.hybrid import Hybrid
from models.image_stage import ImageStage
from worker.analysis import Analyst, fingerprint, read
from worker.assessment import Assessor
from worker.case import Case
from worker.crew import Crew, Hand, analysis_threads
from worker.fetch import restore_pixels
from worker.site import Site, admin_name

_PAGE = 100


@dataclass(frozen=True)
class Reprocessing:
    site: Site
    bundle: Bundle
    full: bool = False  # run the networks even where nothing that they depend on has changed

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.site, self.bundle)

    @cached_property
    def _stage(self) -> ImageStage:
        return ImageStage(self.bundle, self.site.settings.quality)

    @cached_property
    def _hybrid(self) -> Hybrid:
        return Hybrid(self.bundle, self.site.settings.decision)

    def _stale(self, rows: Sequence[ObjectRow]) -> list[ObjectRow]:
        return [r for r in rows if self.full or r.analysed_with != self._fingerprint]

    def _restore(self, study: StudyRow) -> bool:
        """Return whether pixels had to be fetched, and raise PermanentError if that fails."""
        with self.site.db.read() as tx:
            stale = self._stale(objects.of_study(tx, study.id))
        if cleared := any(row.file is None and row.counts for row in stale):
            restore_pixels(self.site, study)
        return cleared

    def preview(self, study: StudyRow) -> tuple[Sequence[EyeReport], Sequence[EyeReport]]:
        """What is reported now, and what a reprocess would report."""
        self._restore(study)
        with self.site.db.read() as tx:
            case = Case.load(tx, self.site.settings, study.id)
        anew = {
            row.id: replace(row, outcome=codec.encode(read(self.site, self._stage, row)))
            for row in self._stale(case.objects)
            if row.file
        }
        case = replace(case, objects=[anew.get(row.id, row) for row in case.objects])
        if obstacle := case.obstacle():
            raise PermanentError(obstacle[1])
        return case.latest.report.eyes if case.latest else (), case.eyes(self._hybrid)

    def queue(self, page: Sequence[StudyRow], *, send: bool) -> dict[str, str]:
        """Return the studies that were left out, each with its reason."""
        skipped, ready = {}, []
        for study in page:
            try:
                if not self._restore(study):
                    ready.append(study)
                    continue
            except PermanentError as error:
                skipped[study.uid] = str(error)
                continue
            with self.site.db.write() as tx:  # at once, or retention would clear them again
                self._queue(tx, study, send)
        with self.site.db.write() as tx:
            for study in ready:
                self._queue(tx, study, send)
        return skipped

    def _queue(self, tx: Transaction, study: StudyRow, send: bool) -> None:
        now, rows = self.site.clock(), objects.of_study(tx, study.id)
        for row in self._stale(rows):
            if not row.counts:
                # Should it be taken back in, it must not bring another bundle's outcome along.
                objects.update(tx, row.id, outcome=None, analysed_with=None)
                continue
            live = row.state == objects.State.WAITING and study.priority == Priority.LIVE
            queued = objects.waiting(now, Priority.LIVE if live else Priority.BULK)
            objects.update(tx, row.id, **queued, outcome=None, analysed_with=None)
        for row in rows:
            if send and row.fetched:
                objects.update(tx, row.id, fetched=False)
        studies.update(tx, study.id, model_version=self.bundle.version)
        sending = Sending.ALWAYS if send else Sending.NOTHING
        studies.touch(tx, study.id, now, priority=Priority.BULK, sending=sending)
        audit.record(tx, "reprocess", self.bundle.version, study_id=study.id, actor=admin_name())


def pages(site: Site, wanted: Filter) -> Iterator[list[StudyRow]]:
    before = None
    while True:
        with site.db.read() as tx:
            page = studies.matching(tx, wanted, _PAGE, before)
        if not page:
            return
        yield page
        before = page[-1].id


def work_off(site: Site, on_progress: Callable[[int], None]) -> None:
    """Do the queued bulk work here, beside any running workers. Sending is left to them."""
    analysts: list[Hand] = [Analyst(site) for _ in range(analysis_threads(site))]
    hands: dict[Lane, list[Hand]] = {
        Lane(Step.ANALYSE): analysts,
        Lane(Step.ASSESS): [Assessor(site)],
    }
    crew = Crew(site, hands)

    def labour(lane: Lane) -> None:
        while not crew.stopping.is_set():
            crew.drain(lane, [Priority.BULK])
            crew.stopping.wait(0.05)

    with ThreadPoolExecutor(crew.size) as pool:
        jobs = [pool.submit(labour, lane) for lane in hands for _ in hands[lane]]
        try:
            while not any(job.done() for job in jobs):
                with site.db.read() as tx:
                    left = overview.bulk_waiting(tx)
                on_progress(left)
                if not left:
                    break
                crew.renew()
                time.sleep(min(0.02 + left / 2000, 1))
        finally:
            crew.stopping.set()
    for job in jobs:
        job.result()
