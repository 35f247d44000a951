"""Training, validation and test parts, by patient."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from models.cohort import Row

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Split:
    train: tuple[Row, ...]
    validation: tuple[Row, ...]
    test: tuple[Row, ...]


def by_patient(
    rows: Sequence[Row],
    seed: int = 0,
    *,
    test_only: Collection[str] = (),
    train_only: Collection[str] = (),
) -> Split:
    """Deal patients out within each source and class, whatever the order of the rows."""
    patients: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        patients[row.patient].append(row)
    strata: dict[tuple[str, str], list[str]] = defaultdict(list)
    for patient, own in patients.items():
        sources = {row.source for row in own}
        source = min(sources.intersection(test_only) or sources)
        strata[source, min(row.label or "~" for row in own)].append(patient)

    test: set[str] = set()
    validation: set[str] = set()
    for (source, _), members in strata.items():
        members.sort(key=lambda patient: hashlib.sha256(f"{seed}/{patient}".encode()).digest())
        if source in test_only:
            test.update(members)
        elif source not in train_only:
            tested = round(TEST_SHARE * len(members))
            test.update(members[:tested])
            validation.update(members[tested : tested + round(VALIDATION_SHARE * len(members))])
    held_out = test | validation
    return Split(
        train=tuple(row for row in rows if row.patient not in held_out),
        validation=tuple(row for row in rows if row.patient in validation),
        test=tuple(row for row in rows if row.patient in test),
    )
