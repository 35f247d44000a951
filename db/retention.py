"""Finding what has been kept long enough. Whatever is still needed is never among it."""

from sqlalchemy import ColumnElement, and_, exists, select

from clinical.study import StudyState
from db import deliveries as outbox
from db.database import Transaction
from db.objects import State as ObjectState
from db.tables import deliveries, objects, outputs, studies

_BATCH = 200


def _finished(before: float) -> list[ColumnElement[bool]]:
    owed = exists().where(
        deliveries.c.study_id == studies.c.id, (deliveries.c.state + "").in_(outbox.OPEN)
    )
    done = (StudyState.REPORTED, StudyState.RETRACTED, StudyState.DISMISSED)
    return [(studies.c.state + "").in_(done), studies.c.received_at < before, ~owed]


def clear_pixels(tx: Transaction, before: float) -> list[str]:
    """Forget a batch of files, and return their names for removal after the commit."""
    kept = objects.c.file.is_not(None), objects.c.received_at < before
    query = select(objects.c.id, objects.c.file).join(studies).where(*kept, *_finished(before))
    rows = tx.execute(query.limit(_BATCH)).all()
    tx.execute(objects.update().where(objects.c.id.in_([r.id for r in rows])).values(file=None))
    return [row.file for row in rows]


def clear_set_aside(tx: Transaction, before: float) -> list[str]:
    old = and_(objects.c.state == ObjectState.SET_ASIDE, objects.c.received_at < before)
    rows = tx.execute(select(objects.c.id, objects.c.file).where(old).limit(_BATCH)).all()
    tx.execute(objects.delete().where(objects.c.id.in_([row.id for row in rows])))
    return [row.file for row in rows]


def clear_outputs(tx: Transaction, before: float) -> int:
    """Rendered results hold pictures too. The reports that they came from stay."""
    closed = (deliveries.c.state + "").not_in(outbox.OPEN), deliveries.c.planned_at < before
    query = select(outputs.c.id).join(deliveries).where(outputs.c.data.is_not(None), *closed)
    ids = tx.scalars(query.limit(_BATCH)).all()
    tx.execute(outputs.update().where(outputs.c.id.in_(ids)).values(data=None))
    return len(ids)
