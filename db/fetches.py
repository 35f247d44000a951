"""Studies that are being, or have been, pulled from an archive."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import bindparam, select

from db.database import Transaction
from db.tables import fetches


class Purpose(StrEnum):
    KEEP = "keep"  # analyse it and tell nobody
    REPORT = "report"
    RESTORE = "restore"  # only give back the pixels that retention has cleared


@dataclass(frozen=True)
class Fetch:
    study_uid: str
    purpose: str
    asked_at: float
    done: bool


_BY_UID = select(fetches).where(fetches.c.study_uid == bindparam("uid"))


def get(tx: Transaction, study_uid: str) -> Fetch | None:
    row = tx.execute(_BY_UID, {"uid": study_uid}).first()
    return Fetch(*row) if row else None


def put(tx: Transaction, fetch: Fetch) -> None:
    forget(tx, fetch.study_uid)
    tx.execute(fetches.insert(), vars(fetch))


def forget(tx: Transaction, study_uid: str) -> None:
    tx.execute(fetches.delete().where(fetches.c.study_uid == study_uid))
