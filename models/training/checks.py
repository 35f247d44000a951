"""Everything about a cohort that can be found wrong before the long part."""

from collections.abc import Iterable, Sequence

import numpy as np

from clinical.errors import PermanentError
from clinical.measurements import Measurement
from models.cohort import CohortError, Row
from models.pictures import Reader, read_mask
from models.training.recipe import FEWEST_MASKS, Progress
from models.training.split import Split

FEWEST_PATIENTS = 10  # with and without glaucoma, each
_LISTED = 5


def usable_rows(rows: Sequence[Row], *, complete_cases: bool) -> list[Row]:
    """Complete cases have a photograph and all 14 measurements, as in the paper."""
    _refuse("rows cannot be used", [row.problem for row in rows if row.problem])
    files = ((row.line, file) for row in rows for file in (row.image, row.mask) if file)
    missing = [f"line {line}: {file}" for line, file in files if not file.is_file()]
    _refuse("files are missing (paths start at the cohort file's folder)", missing)
    owners: dict[object, Row] = {}
    shared = [
        f"lines {first.line} and {row.line}: {row.file}"
        for row in rows
        if row.image and (first := owners.setdefault(row.image, row)).patient != row.patient
    ]
    _refuse("photographs are listed under two patients", shared)

    kept = [row for row in rows if row.image or row.values]
    if complete_cases:
        kept = [row for row in kept if row.image and len(row.values) == len(Measurement)]
    ill, well = (len({r.patient for r in kept if r.glaucoma is side}) for side in (True, False))
    counted = (
        f"{ill} {'completely examined ' * complete_cases}patients with glaucoma and {well} without"
    )
    if bool(ill) != bool(well):
        raise CohortError(f"the cohort has one class only ({counted}); add the other")
    if min(ill, well) < FEWEST_PATIENTS:
        raise CohortError(
            f"the cohort is too small: {counted}; the `label` column must give at least "
            f"{FEWEST_PATIENTS} of each"
        )
    return kept


def check_sources(rows: Sequence[Row], named: Iterable[str]) -> None:
    if unknown := sorted(set(named) - {row.source for row in rows}):
        raise CohortError(f"the cohort has no source named {', '.join(unknown)}")


def check_split(split: Split, *, photographs: bool, masks: bool) -> None:
    for title, part in (("training", split.train), ("validation", split.validation)):
        if photographs and len({row.glaucoma for row in part if row.image and row.label}) < 2:
            raise CohortError(
                f"the {title} part lacks photographs of both classes; add patients, "
                "or fit the measurements alone with --hybrid-only"
            )
    drawn = [row for row in split.train if row.mask and row.cup_drawn and not row.close_up]
    if masks and len(drawn) < FEWEST_MASKS:
        raise CohortError(
            f"starting from ImageNet needs {FEWEST_MASKS} whole photographs with masks of disc "
            "and cup in the training part; add masks, or start from a bundle"
        )


def check_pictures(rows: Sequence[Row], read: Reader, progress: Progress) -> None:
    problems = []
    for done, row in enumerate(rows, start=1):
        try:
            pixels = read(row.image).pixels if row.image else None
            if row.mask and isinstance(pixels, np.ndarray):
                read_mask(row.mask, pixels.shape)
        except PermanentError as error:
            problems.append(f"line {row.line}: {error}")
        progress("Checking the files", done, len(rows))
    _refuse("rows have files that cannot be used", problems)


def _refuse(what: str, problems: Sequence[str]) -> None:
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems[:_LISTED])
        more = "\n  ..." * (len(problems) > _LISTED)
        raise CohortError(f"{len(problems)} {what}; mend or remove them:{listed}{more}")
