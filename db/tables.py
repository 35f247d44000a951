"""The tables of studies and their results. Times are seconds since the epoch."""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _only(name: str, condition: str, *columns: str) -> Index:
    """An index of the few rows that matter, so that its size does not follow the archive's."""
    # Only a migration needs the condition, and declaring it would import both SQL dialects.
    return Index(name, *columns, info={"where": condition})


def _work(table: str, *lane: str) -> list[Any]:
    """Columns of a row that is worked on under a lease. Claiming moves `due_at` to its expiry."""
    return [
        Column("due_at", Double),
        Column("priority", Integer, nullable=False, default=0),
        Column("lease", Text),
        Column("attempts", Integer, nullable=False, default=0),
        _only(f"ix_{table}_due", "due_at IS NOT NULL", *lane, "priority", "due_at"),
    ]


def _study_id(*, nullable: bool = False) -> Column[int]:
    parent = ForeignKey("studies.id", ondelete="CASCADE")
    return Column("study_id", Integer, parent, nullable=nullable, index=True)


studies = Table(
    "studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("uid", Text, nullable=False),
    Column("patient_id", Text, nullable=False, index=True),
    Column("issuer", Text, nullable=False),
    Column("accession", Text, nullable=False, index=True),
    Column("date", Date, index=True),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("findings", Text, nullable=False, default=""),
    Column("model_version", Text),
    Column("sending", Text, nullable=False),
    Column("offered", Integer),  # the last revision that was not kept from the destinations
    Column("closed", Text),  # why an admin retracted or dismissed it
    Column("received_at", Double, nullable=False, index=True),  # of its latest photograph
    Column("waiting_since", Double),
    Column("settles_at", Double, nullable=False),
    Column("vouched_at", Double, nullable=False, default=0),  # a person has seen all up to here
    *_work("studies"),
    Index(None, "state", "id"),
    sqlite_autoincrement=True,  # the audit trail outlives an erased study, so ids never return
)

# Every UID under which a study is known: a camera's and the archive's may differ.
study_uids = Table("study_uids", metadata, Column("uid", Text, primary_key=True), _study_id())

objects = Table(
    "objects",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(nullable=True),
    Column("uid", Text, nullable=False, index=True),
    Column("digest", Text, nullable=False),
    Column("file", Text, unique=True),  # empty once retention has cleared it
    Column("patient_id", Text, nullable=False, index=True),
    Column("issuer", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("clashes", Boolean, nullable=False, default=False),  # other content under this UID
    Column("sender", Text, nullable=False),
    Column("from_archive", Boolean, nullable=False),
    Column("fetched", Boolean, nullable=False),  # pulled from an archive, for nobody to be told
    Column("tags", Text),
    Column("corrected_tags", Text),
    Column("route", Text),
    Column("outcome", Text),
    Column("analysed_with", Text),
    Column("received_at", Double, nullable=False),
    *_work("objects"),
    Index(None, "state", "id"),
    _only("ix_objects_kept", "file IS NOT NULL", "received_at"),
    _only("ix_objects_clashing", "clashes", "clashes"),
    sqlite_autoincrement=True,
)

revisions = Table(
    "revisions",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(),
    Column("number", Integer, nullable=False),
    Column("report", Text, nullable=False),
    Column("withdrawal", Boolean, nullable=False),
    Column("patient_id", Text, nullable=False, index=True),
    UniqueConstraint("study_id", "number"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(),
    Column(
        "revision_id", ForeignKey("revisions.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("destination", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("exposed", Boolean, nullable=False, default=False),  # the peer may have it
    Column("planned_at", Double, nullable=False),  # when it was first meant to go
    Column("delivered_at", Double),
    Column("transaction_uid", Text, index=True),  # of Storage Commitment
    Column("commitment_requests", Integer, nullable=False, default=0),
    *_work("deliveries", "destination"),
    Index(None, "state", "id"),
    sqlite_autoincrement=True,
)

outputs = Table(
    "outputs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column(
        "delivery_id", ForeignKey("deliveries.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("kind", Text, nullable=False),
    Column("uid", Text, nullable=False),
    Column("committed", Boolean, nullable=False, default=False),
    Column("data", LargeBinary),  # empty once retention has cleared it
    _only("ix_outputs_kept", "data IS NOT NULL", "id"),
)

# Only destinations that cannot be reached have a row.
outages = Table(
    "outages",
    metadata,
    Column("destination", Text, primary_key=True),
    Column("since", Double, nullable=False),
    Column("retry_at", Double, nullable=False),
    Column("reason", Text, nullable=False),
)

bundles = Table(
    "bundles",
    metadata,
    Column("version", Text, primary_key=True),
    Column("added_at", Double, nullable=False),
    Column("active", Boolean, nullable=False),
)

labels = Table(
    "labels",
    metadata,
    Column("patient_id", Text, primary_key=True),
    Column("issuer", Text, primary_key=True),
    Column("eye", Text, primary_key=True),
    Column("date", Date, primary_key=True),
    Column("label", Text, nullable=False),
    Column("birth_date", Date),
)

# Studies being pulled from an archive. A finished one is remembered, so that a rerun resumes.
fetches = Table(
    "fetches",
    metadata,
    Column("study_uid", Text, primary_key=True),
    Column("purpose", Text, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("done", Boolean, nullable=False),
)

# Triggers refuse changes. Studies appear by row id alone, which means nothing once erased.
audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("study_id", Integer, index=True),
    Column("actor", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("seconds", Double),
)
