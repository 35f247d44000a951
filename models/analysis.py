"""A cohort row through both stages, without a server or a database."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import TypeVar

from clinical.assessment import Assessment, Disc, Refusal
from clinical.errors import PermanentError
from clinical.patient import Eye
from config.models import Decision, Quality
from models.bundle import Bundle
from models.cohort import Row
from models.hybrid import Hybrid
from models.image_stage import ImageStage
from models.pictures import Reader

UNREADABLE, BAD_ROW = "unreadable", "bad_row"
_MOST_THREADS = 8  # each holds its own networks and picture
_T = TypeVar("_T")
_OTHER_EYE = "the photograph shows the other eye than its label, so no measurement was used"


@dataclass(frozen=True)
class Outcome:
    """Either `assessment` or `refusal`, once both stages have run."""

    row: Row
    eye: Eye | None
    disc: Disc | None = None
    shape: tuple[int, ...] = ()
    refusal: Refusal | None = None
    assessment: Assessment | None = None

    @property
    def faulty(self) -> bool:
        """Refused for a fault of the input files, not of the photography."""
        return self.refusal is not None and self.refusal.cause in (UNREADABLE, BAD_ROW)

    @property
    def other_eye_shown(self) -> bool:
        shown = self.disc.shown_eye if self.disc else None
        return None not in (shown, self.eye) and shown is not self.eye


def look(row: Row, stage: ImageStage, read: Reader) -> Outcome:
    """The image stage alone."""
    if row.problem or not (row.image or row.values):
        problem = row.problem or f"line {row.line} has neither an image nor a measurement"
        return Outcome(row, row.eye, refusal=Refusal(BAD_ROW, problem))
    if row.image is None:
        return Outcome(row, row.eye)
    try:
        picture = read(row.image)
    except PermanentError as error:
        return Outcome(row, row.eye, refusal=Refusal(UNREADABLE, str(error)))
    eye = row.eye or picture.eye
    if isinstance(picture.pixels, Refusal):
        return Outcome(row, eye, refusal=picture.pixels)
    seen = stage.analyse(picture.pixels, close_up=row.close_up)
    if isinstance(seen, Refusal):
        return Outcome(row, eye, refusal=seen)
    return Outcome(row, eye, seen, picture.pixels.shape)


class Analyst:
    def __init__(self, bundle: Bundle, read: Reader, quality: Quality, decision: Decision) -> None:
        self._stage, self._read = ImageStage(bundle, quality), read
        self.hybrid = Hybrid(bundle, decision)

    def __call__(self, row: Row) -> Outcome:
        outcome = look(row, self._stage, self._read)
        if outcome.refusal:
            return outcome
        if not outcome.other_eye_shown:
            return replace(outcome, assessment=self.hybrid.assess(outcome.disc, row.values))
        alone = self.hybrid.assess(outcome.disc, {})
        return replace(outcome, assessment=replace(alone, review=(_OTHER_EYE, *alone.review)))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(
    job: Callable[[Row, Analyst], _T], rows: Sequence[Row], new_analyst: Callable[[], Analyst]
) -> Generator[_T, None, None]:
    """In the order of the rows. Each thread has its own analyst, since they hold state."""
    photographs = sum(row.image is not None for row in rows)
    threads = max(1, min(cores(), _MOST_THREADS, photographs // 4))
    free: SimpleQueue[Analyst] = SimpleQueue()
    for _ in range(threads):
        free.put(new_analyst())

    def run(row: Row) -> _T:
        analyst = free.get()
        try:
            return job(row, analyst)
        finally:
            free.put(analyst)

    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(run, rows)
