"""The object store: a folder of received DICOM files, exactly as they came."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clinical.errors import RetriableError

_INCOMING = "incoming"
_FLUSH_BYTES = 1 << 20


class NoSpaceError(RetriableError):
    pass


class Incoming:
    """A file that is being written. It is part of the store only once it is kept."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.path = root / _INCOMING / f"{uuid.uuid4().hex}.part"
        self._size = self._flushed = 0
        with _explained():
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        with _explained():
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        self._size += len(data)
        if self._size - self._flushed >= _FLUSH_BYTES and hasattr(os, "posix_fadvise"):
            # This starts the disk on what has come, so that little is left for the sync.
            length = self._size - self._flushed
            os.posix_fadvise(self._descriptor, self._flushed, length, os.POSIX_FADV_DONTNEED)
            self._flushed = self._size

    def keep(self) -> str:
        """Return the file's name once it would survive a power cut."""
        name = f"{_day(time.time())}/{self.path.stem}.dcm"
        target = self._root / name
        with _explained():
            if not target.parent.is_dir():
                target.parent.mkdir(0o700, exist_ok=True)
                sync(self._root)
            self.path.rename(target)
            os.fsync(self._descriptor)
            sync(target.parent)
        return name

    def close(self) -> None:
        os.close(self._descriptor)
        self.path.unlink(missing_ok=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoSpaceError(f"cannot write to data_dir: {error.strerror}") from None


class Files:
    """Names are random, so no UID or other received text ever becomes a path."""

    def __init__(self, root: Path, reserve_bytes: int) -> None:
        self.root = root
        self.reserve_bytes = reserve_bytes
        for folder in (root, root / _INCOMING):
            folder.mkdir(0o700, exist_ok=True)

    def path(self, name: str) -> Path:
        return self.root / name

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def begin(self) -> Incoming:
        with _explained():
            if self.free_bytes() < self.reserve_bytes:
                raise NoSpaceError("free disk space is below storage.min_free_mb; make room")
        return Incoming(self.root)

    def remove_abandoned(self, before: float) -> None:
        """Transfers that a crash cut short."""
        for path in (self.root / _INCOMING).iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before:
                    path.unlink()

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def days(self, before: float) -> Iterator[list[str]]:
        """The names of the files of each whole day before a time."""
        for day in sorted(self.root.glob("????-??-??")):
            if day.name < _day(before):
                yield [f"{day.name}/{path.name}" for path in day.glob("*.dcm")]


def _day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
