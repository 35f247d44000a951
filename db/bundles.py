"""Which model bundles are installed, and which one new studies get."""

from dataclasses import dataclass

from sqlalchemy import select

from db.database import Transaction
from db.tables import bundles


@dataclass(frozen=True)
class BundleRow:
    version: str
    added_at: float
    active: bool


_ACTIVE = select(bundles.c.version).where(bundles.c.active)


def installed(tx: Transaction) -> list[BundleRow]:
    return [BundleRow(*row) for row in tx.execute(select(bundles).order_by(bundles.c.added_at))]


def add(tx: Transaction, version: str, now: float) -> None:
    if version not in {row.version for row in installed(tx)}:
        tx.execute(bundles.insert(), {"version": version, "added_at": now, "active": False})


def active(tx: Transaction) -> str | None:
    """None until an admin chooses: new studies then get the bundle that ships with the code."""
    version: str | None = tx.scalar(_ACTIVE)
    return version


def activate(tx: Transaction, version: str | None) -> None:
    tx.execute(bundles.update().values(active=False))
    tx.execute(bundles.update().where(bundles.c.version == version).values(active=True))
