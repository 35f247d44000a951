"""Exams, the batches that they came in, and patient merges."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_MEASUREMENTS = (
    *("cdr_horizontal", "cdr_vertical", "md", "spherical_equivalent", "bmo_mrw", "rnfl_global"),
    *("rnfl_ns", "rnfl_n", "rnfl_ni", "rnfl_ti", "rnfl_t", "rnfl_ts", "bmo_area", "disc_area"),
)


def upgrade() -> None:
    op.create_table(
        "measurement_batches",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text()),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("withdrawn_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_measurement_batches"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "measurement_parts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("first_record", sa.Integer(), nullable=False),
        sa.Column("last_record", sa.Integer(), nullable=False),
        sa.Column("pending", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_measurement_parts"),
    )
    op.create_table(
        "measurement_records",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("eye", sa.Text(), nullable=False),
        sa.Column("date", sa.Date(), nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.Column("birth_date", sa.Date()),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("kinds", sa.Integer(), nullable=False),
        sa.Column("refusals", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in _MEASUREMENTS),
        sa.PrimaryKeyConstraint("id", name="pk_measurement_records"),
    )
    op.create_table(
        "patient_merges",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("retired_id", sa.Text(), nullable=False),
        sa.Column("retired_issuer", sa.Text(), nullable=False),
        sa.Column("surviving_id", sa.Text(), nullable=False),
        sa.Column("surviving_issuer", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_patient_merges"),
    )
    for table, *columns in (
        ("measurement_batches", "digest"),
        ("measurement_batches", "route", "id"),
        ("measurement_parts", "batch_id"),
        ("measurement_records", "patient_id", "date"),
        ("patient_merges", "batch_id"),
        ("patient_merges", "retired_id"),
        ("patient_merges", "surviving_id"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)
    pending = sa.text("pending = true")
    op.create_index(
        "ix_measurement_parts_pending",
        "measurement_parts",
        ["id"],
        sqlite_where=pending,
        postgresql_where=pending,
    )
