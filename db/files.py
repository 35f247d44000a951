"""The object store: a folder of received DICOM files, exactly as they came."""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from clinical.errors import RetriableError


class NoSpaceError(RetriableError):
    pass


class Files:
    """Names are random, so no UID or other received text ever becomes a path."""

    def __init__(self, root: Path, reserve_bytes: int) -> None:
        self.root = root
        self.reserve_bytes = reserve_bytes
        root.mkdir(0o700, exist_ok=True)

    def path(self, name: str) -> Path:
        return self.root / name

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def put(self, parts: Iterable[bytes | memoryview]) -> str:
        """Return the new file's name once it would survive a power cut."""
        if self.free_bytes() < self.reserve_bytes:
            raise NoSpaceError("free disk space is below storage.min_free_mb; make room")
        name = f"{_day(time.time())}/{uuid.uuid4().hex}.dcm"
        path = self.path(name)
        try:
            if not path.parent.is_dir():
                path.parent.mkdir(0o700, exist_ok=True)
                sync(self.root)
            with open(path, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            sync(path.parent)
        except OSError as error:
            self.remove(name)
            raise NoSpaceError(f"cannot write to data_dir: {error.strerror}") from None
        return name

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
