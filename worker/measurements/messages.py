"""Measurements and merges that arrive by HL7.

A message may state only part of an exam, such as one corrected sector, so it is laid over
what its order has reported before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from clinical.identity import Identities
from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye
from clinical.records import CONTRADICTION, Column, deletion, is_deletion, occasion
from config.measurements import Reliability
from db import audit
from db.database import Transaction
from db.measurements import batches, store
from hl7_io import inbound_content
from hl7_io.inbound import Fault, Message, MessageError
from hl7_io.inbound_content import Observation, Order
from worker.measurements import reliability
from worker.measurements.rows import read_cells
from worker.site import Site

SOURCE = "HL7 message"
_FEEDS = {
    **{measurement.value: measurement for measurement in Measurement},
    Column.SPHERE: Measurement.SPHERICAL_EQUIVALENT,
    Column.CYLINDER: Measurement.SPHERICAL_EQUIVALENT,
    Column.MEAN_DEFECT: Measurement.MD,
}


def receive(site: Site, message: Message, issuer: str) -> None:
    """Raises MessageError; after the commit if only a value was wrong, else storing nothing."""
    settings = site.settings.hl7
    if message.type[0] not in ("ORU", "ADT"):
        raise MessageError(Fault.TYPE, "only ORU and ADT messages are read; route others elsewhere")
    merged = inbound_content.merges(message, issuer)
    orders = inbound_content.orders(message, issuer, settings.codes)
    if not (merged or orders):
        return
    if (message.header.get(11) or "P") not in settings.processing_ids:
        raise MessageError(Fault.PROCESSING_ID, "MSH-11 is not among hl7.processing_ids")
    with site.db.write() as tx:
        exams, mistakes = _statements(tx, site, orders)
        if (exams or merged) and not batches.seen(tx, message.digest):
            number = batches.add(
                tx,
                batches.Route.HL7,
                SOURCE,
                site.clock(),
                exams=exams,
                merged=merged,
                digest=message.digest,
            )
            action = "patients_merged" if merged else "measurements_received"
            audit.record(tx, action, f"import {number}: {SOURCE}")
    site.wake()
    if mistakes:
        raise MessageError(Fault.CONTENT, " / ".join(mistakes))


def _statements(
    tx: Transaction, site: Site, orders: Sequence[Order]
) -> tuple[list[Exam], list[str]]:
    limits, aliases = site.settings.measurements.reliability, site.settings.issuer_aliases
    exams: list[Exam] = []
    mistakes: list[str] = []
    for order in orders:
        history = store.history(tx, order.patient.id, aliases)
        identities = Identities(aliases=aliases, known=history.known, merges=history.merges)
        reported = [
            exam
            for exam in history.exams
            if (exam.source, exam.reference) == (SOURCE, order.number)
            and identities.same(exam.patient, order.patient)
        ]
        if order.cancelled:
            exams += map(deletion, reported)
            continue
        for (eye, kind, _), observations in _by_exam(order, limits).items():
            rivals = [exam for exam in reported if (exam.eye, exam.kind) == (eye, kind)]
            try:
                exams += _revise(order, kind, observations, rivals, limits, mistakes)
            except ValueError as error:
                where = "the exam's date is OBX-14, else OBR-7"
                raise MessageError(Fault.CONTENT, f"{error} ({where})") from None
    return exams, mistakes


def _by_exam(
    order: Order, limits: Reliability
) -> dict[tuple[Eye, ExamKind, str], list[Observation]]:
    """By eye, kind and day. What is said about reliability holds for all days of the order."""
    groups: dict[tuple[Eye, ExamKind, str], list[Observation]] = {}
    for each in order.observations:
        if fed := _FEEDS.get(each.column):
            groups.setdefault((each.eye, fed.spec.exam, each.moment[:10]), []).append(each)
    judged = {check.column.value: check.kinds for check in reliability.checks(limits)}
    for each in order.observations:
        for kind in judged.get(each.column, ()):
            keys = [key for key in groups if key[:2] == (each.eye, kind)]
            for key in keys or [(each.eye, kind, each.moment[:10])]:
                groups.setdefault(key, []).append(each)
    return groups


def _revise(
    order: Order,
    kind: ExamKind,
    observations: Sequence[Observation],
    reported: Sequence[Exam],
    limits: Reliability,
    mistakes: list[str],
) -> Iterator[Exam]:
    first = observations[0]
    earlier = _meant(order, observations, reported)
    stated = {each.column: each.value for each in observations if each.value is not None}
    restated = {_FEEDS[each.column] for each in observations if each.column in _FEEDS}
    held = earlier.values if earlier else {}
    kept = {m.value: str(v) for m, v in held.items() if m not in restated}
    if not kept and not stated.keys() & _FEEDS.keys():
        if earlier and restated:
            yield deletion(earlier)
        return
    cells: dict[str, str] = {
        Column.PATIENT_ID: order.patient.id,
        Column.ISSUER: order.patient.issuer,
        Column.BIRTH_DATE: order.birth_date,
        Column.EYE: first.eye,
        Column.DATE: first.moment,
        Column.EXAM_ID: order.number,
        Column.DEVICE: first.device,
    }
    if earlier:
        cells[Column.DATE] = first.moment or f"{earlier.date} {earlier.time or ''}"
        cells[Column.DEVICE] = first.device or earlier.device
        cells[Column.BIRTH_DATE] = order.birth_date or str(earlier.birth_date or "")
    record, faults = read_cells({**cells, **kept, **stated}, limits, "")
    exam = record.exam(kind, SOURCE)
    if any(each.value not in (None, stated.get(each.column)) for each in observations):
        exam, faults = replace(exam, values={}, refusal=CONTRADICTION), {kind: CONTRADICTION}
    mistakes += faults.values()
    if earlier and exam.reference == earlier.reference:
        exam = replace(exam, refusal=exam.refusal or _standing(earlier, stated, bool(kept)))
        if occasion(exam) != occasion(earlier):
            yield deletion(earlier)
    if earlier or not is_deletion(exam):
        yield exam


def _meant(
    order: Order, observations: Sequence[Observation], reported: Sequence[Exam]
) -> Exam | None:
    """The exam that the observations add to or correct, if it has been reported."""
    moment = observations[0].moment
    same_day = [exam for exam in reported if str(exam.date) == moment[:10]]
    same_time = [exam for exam in same_day if str(exam.time or "00:00:00") == moment[11:]]
    # Otherwise another time means another exam, as under an order for repeated tests.
    only_reliability = not any(each.column in _FEEDS for each in observations)
    corrects = only_reliability or any(each.corrects for each in observations)
    candidates = same_time or ((same_day or (reported if order.number else [])) if corrects else [])
    if len(candidates) > 1:
        raise ValueError("several exams could be meant; repeat the time of the one to correct")
    return candidates[0] if candidates else None


def _standing(earlier: Exam, stated: dict[str, str], partial: bool) -> str | None:
    """The earlier refusal, unless the message restates what it rested on."""
    reason = earlier.refusal or ""
    wrong_value = reason.replace(":", " ").partition(" ")[0] in stated
    judged_anew = not partial and (reason == CONTRADICTION or bool(stated.keys() - _FEEDS.keys()))
    return None if wrong_value or judged_anew else earlier.refusal
