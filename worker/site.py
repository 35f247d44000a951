"""One installation: its settings, database and object store."""

import datetime as dt
import getpass
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from clinical.errors import PermanentError
from config.settings import MEGABYTE, Settings
from db.database import Database
from db.files import Files


@dataclass(frozen=True)
class Site:
    settings: Settings
    db: Database
    files: Files
    clock: Callable[[], float] = time.time
    # Tells workers that there is something new. Without it their sweeper finds it within a second.
    wake: Callable[[], None] = lambda: None

    @classmethod
    def open(cls, settings: Settings) -> Self:
        try:
            settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            files = Files(settings.data_dir / "objects", settings.storage.min_free_mb * MEGABYTE)
            return cls(settings, Database.open(settings.database_url), files)
        except OSError as error:
            raise PermanentError(
                f"cannot use {error.filename}: {error.strerror}; check data_dir and its owner"
            ) from None

    def moment(self) -> dt.datetime:
        """Now, as reports state it."""
        return dt.datetime.fromtimestamp(int(self.clock())).astimezone()


def admin_name() -> str:
    """Who runs a command, for the audit trail."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers run under ids that have no name
        return "admin"
