"""Whether a possible value is also a trustworthy one, from what the source says about the exam."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from clinical.measurements import ExamKind
from clinical.records import Column
from config.cells import is_missing, parse_number
from config.measurements import Reliability

MEAN_DEFECT = (
    "a mean defect is no Humphrey MD and has the opposite sign; "
    'measurements.reliability.mean_defect = "negate" converts it'
)
_UNKNOWN_SIGN = "the sign of an Octopus MD is not known; supply it as `mean_defect`"


@dataclass(frozen=True)
class Check:
    column: Column
    kinds: tuple[ExamKind, ...]
    objection: Callable[[str], str | None]  # to a cell; raises ValueError if it is unreadable


def checks(limits: Reliability) -> tuple[Check, ...]:
    field = (ExamKind.FIELD,)
    errors = {
        Column.FIXATION_LOSSES: limits.max_fixation_losses,
        Column.FALSE_POSITIVES: limits.max_false_positives,
        Column.FALSE_NEGATIVES: limits.max_false_negatives,
    }
    return (
        Check(Column.CIRCLE_DIAMETER, (ExamKind.RNFL,), partial(_circle, limits)),
        Check(Column.OCT_QUALITY, (ExamKind.RNFL, ExamKind.BMO), partial(_scan, limits)),
        Check(Column.HRT_SD, (ExamKind.HRT,), partial(_topography, limits)),
        Check(Column.FIELD_PATTERN, field, partial(_pattern, limits)),
        *(Check(name, field, partial(_errors, name, limit)) for name, limit in errors.items()),
    )


def perimeter_objection(device: str) -> str | None:
    """Octopus perimeters write MD for the mean defect, and exports differ on its sign."""
    return _UNKNOWN_SIGN if re.search("octopus|haag", device, re.IGNORECASE) else None


def _circle(limits: Reliability, cell: str) -> str | None:
    smallest, largest = limits.circle_diameter_mm
    diameter = parse_number(cell, "mm")
    if diameter is None or smallest <= diameter <= largest:
        return None
    return f"measured on a {diameter:g} mm circle, not the 3.5 mm one"


def _scan(limits: Reliability, cell: str) -> str | None:
    quality = parse_number(cell, "dB")
    if quality is None or quality >= limits.min_oct_quality:
        return None
    return f"poor scan: quality {quality:g} is below {limits.min_oct_quality:g}"


def _topography(limits: Reliability, cell: str) -> str | None:
    deviation = parse_number(cell, "µm")
    if deviation is None or deviation <= limits.max_hrt_sd:
        return None
    return f"poor scan: standard deviation {deviation:g} µm is above {limits.max_hrt_sd:g}"


def _pattern(limits: Reliability, cell: str) -> str | None:
    words = set(re.findall(r"[a-z0-9]+(?:-\d+c?)?", cell.casefold()))
    if words & {"swap", "blue", "fdt"}:
        return "not a white-on-white field"
    if is_missing(cell) or words & {name.casefold() for name in limits.field_patterns}:
        return None
    return f"the field's pattern is {cell.strip()[:40]!r}, not {', '.join(limits.field_patterns)}"


def _errors(column: Column, limit: float, cell: str) -> str | None:
    percent = _percent(cell)
    if percent is None or percent <= limit:
        return None
    return f"unreliable field: {percent:.3g} % {column.replace('_', ' ')}, above {limit:g} %"


def _percent(cell: str) -> float | None:
    """`13`, `13 %` or, as perimeters print it, `2/15`."""
    if counted := re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})[\sxX]*", cell):
        return 100 * int(counted[1]) / int(counted[2]) if int(counted[2]) else None
    percent = parse_number(cell, "%")
    if percent is not None and 0 < percent < 1 and "%" not in cell:
        raise ValueError(f"{percent:g} could be a fraction or a percentage; write it with %")
    if percent is not None and not 0 <= percent <= 100:
        raise ValueError(f"{percent:g} is no percentage")
    return percent
