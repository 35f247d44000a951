"""The watched folder. A file that has been read moves to `imported` or `rejected`."""

import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clinical.errors import PermanentError, RetriableError, UnreadableError
from config.measurements import WatchedFolder
from worker.measurements import files
from worker.site import Site

log = logging.getLogger(__name__)

_TEXT = {".csv", ".tsv", ".txt"}
_READ = {*_TEXT, ".xlsx", ".xls", ".xml"}
_MOST_REMARKS = 10_000


class _Stopping(BaseException):
    """Like an interrupt, it must not be taken for a fault of the file."""


class _Sighting(NamedTuple):
    state: tuple[int, ...]
    since: float  # by our clock, since a share's own may be wrong
    doubted: bool = False  # it looked cut short, so it gets the longer wait
    stuck: bool = False  # it has been read, but could not be moved


class Watcher:
    def __init__(self, site: Site, settings: WatchedFolder) -> None:
        self._site = site
        self._settings = settings
        self._seen: dict[Path, _Sighting] = {}
        self._filed: dict[Path, _Sighting] = {}
        self.stop = threading.Event()
        try:
            for name in ("imported", "rejected"):
                (settings.path / name).mkdir(0o750, parents=True, exist_ok=True)
        except OSError as error:
            raise PermanentError(
                f"cannot write to the watched folder {settings.path}: {error.strerror}; "
                "check measurements.folder.path and its owner"
            ) from None

    def run(self) -> None:
        """Polls, because network shares send no notifications."""
        pause = min(1, max(self._settings.settle_seconds / 2, 0.05))
        while not self.stop.wait(pause):
            try:
                self.look(time.monotonic())
            except _Stopping:
                return
            except (OSError, RetriableError) as error:
                reason = error.strerror if isinstance(error, OSError) else str(error)
                log.warning("folder_postponed", extra={"reason": reason})
                self.stop.wait(5)

    def look(self, now: float) -> None:
        self._take_back(now)
        present = {}
        for path in self._settings.path.iterdir():
            ours = path.suffix.casefold() in _READ and not path.name.startswith((".", "~"))
            if ours and path.is_file() and (state := _state(path)):
                last = self._seen.get(path)
                present[path] = last if last and last.state == state else _Sighting(state, now)
        self._seen = present
        # Oldest first, so that a correction follows what it corrects.
        for path, sighting in sorted(present.items(), key=lambda item: item[1].state):
            still = now - sighting.since
            patient = still < self._settings.incomplete_seconds
            if still < self._settings.settle_seconds or (sighting.doubted and patient):
                continue
            if not sighting.stuck:
                self._take(path, sighting, now, may_wait=patient)

    def _take_back(self, now: float) -> None:
        """A writer that had only paused goes on writing to the file where it has moved to."""
        for path, sighting in list(self._filed.items()):
            if _state(path) not in (None, sighting.state):
                path.rename(_free_name(self._settings.path, path))
            elif now - sighting.since < self._settings.incomplete_seconds:
                continue
            del self._filed[path]

    def _take(self, path: Path, sighting: _Sighting, now: float, *, may_wait: bool) -> None:
        verdict = self._import(path, sighting.state, may_wait=may_wait)
        if verdict is None:
            self._seen[path] = sighting._replace(doubted=True)
        elif _state(path) == sighting.state:
            try:
                self._filed[self._file_away(path, *verdict)] = _Sighting(sighting.state, now)
            except OSError as error:
                self._seen[path] = sighting._replace(stuck=True)
                log.warning("folder_file_not_moved", extra={"reason": error.strerror})

    def _import(
        self, path: Path, state: tuple[int, ...], *, may_wait: bool
    ) -> tuple[str, list[str]] | None:
        """Where the file belongs and what to note beside it; None if it may still be growing."""
        remarks: list[str] = []

        def remark(remark: files.Remark) -> None:
            if len(remarks) < _MOST_REMARKS:
                remarks.append(f"line {remark.line}: {remark.reason}")

        def progress(_: float) -> None:
            if self.stop.is_set():
                raise _Stopping
            if _state(path) != state:
                raise UnreadableError("the file changed while it was read")

        try:
            if may_wait and _ends_inside_a_line(path):
                return None
            observer = files.Observer(remark=remark, progress=progress)
            outcome = files.import_file(self._site, path, observer)
        except UnreadableError as error:
            if may_wait:
                return None
            remarks, bad = [f"nothing was imported: {error}"], True
            log.warning("folder_file_unreadable", extra={"remedy": "see its .log in rejected/"})
        except RetriableError:
            raise
        except Exception:  # one file must not block all that follow it
            log.exception("folder_file_failed")
            remarks, bad = ["the import failed; see the log"], True
        else:
            bad = outcome.bad > 0 or outcome.outdated > 0
            remarks += outcome.account() if remarks or bad else []
            counts = {"import": outcome.import_id, "new": outcome.new, "bad": outcome.bad}
            log.log(logging.WARNING if bad else logging.INFO, "folder_imported", extra=counts)
        return "rejected" if bad else "imported", remarks

    def _file_away(self, path: Path, name: str, remarks: list[str]) -> Path:
        folder = self._settings.path / name
        folder.mkdir(0o750, exist_ok=True)
        target = _free_name(folder, path)
        if remarks:
            note = target.with_name(f"{target.name[:200]}.log")
            note.touch(0o640)
            note.write_text("\n".join(remarks) + "\n", "utf-8")
        return path.rename(target)


def _free_name(folder: Path, path: Path) -> Path:
    target, copies = folder / path.name, 1
    while target.exists():
        copies += 1
        target = folder / f"{path.stem}-{copies}{path.suffix}"
    return target


def _state(path: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def _ends_inside_a_line(path: Path) -> bool:
    """Half of -12.5 is a number too. A workbook or XML that is cut short does not parse."""
    if path.suffix.casefold() not in _TEXT:
        return False
    with suppress(OSError), path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    return True
