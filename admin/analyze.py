"""`opticdisc analyze`: findings for files, with no server and no database."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from admin.console import ATTENTION, ConfigOption, JsonOption, print_json, printable, progress
from clinical.errors import PermanentError

if TYPE_CHECKING:
    from models.analysis import Outcome
    from models.cohort import Row
    from models.pictures import Picture

ModelOption = Annotated[
    Path | None, typer.Option("--model", metavar="DIR", help="A bundle; default: the shipped one.")
]


def analyze(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="DICOM files, pictures, folders or cohort files."),
    ],
    as_json: JsonOption = False,
    masks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write <stem>.png: 128 rim, 255 cup.")
    ] = None,
    model: ModelOption = None,
    config: ConfigOption = None,
) -> None:
    """Grade photographs, or the rows of a cohort file, without a server."""
    from config.settings import load
    from models.analysis import Analyst, on_all_cores
    from models.bundle import Bundle

    rows = [row for given in paths for row in _rows(given)]
    if masks:
        _check_mask_names(rows, masks)
    settings, bundle = load(config), Bundle.open(model)

    def examine(row: "Row", analyst: Analyst) -> "Outcome":
        outcome = analyst(row)
        if masks:
            _write_mask(outcome, masks)
        return outcome

    new_analyst = partial(Analyst, bundle, read_any, settings.quality, settings.decision)
    faulty = False
    with progress() as bar, closing(on_all_cores(examine, rows, new_analyst)) as outcomes:
        for outcome in bar.track(outcomes, len(rows), description="Analysing"):
            row = outcome.row
            faulty |= outcome.faulty
            if as_json:
                print_json(_record(outcome, bundle.version))
            else:
                print(printable(f"{row.file or f'line {row.line}'}: {_sentence(outcome)}"))
    if not as_json:
        simulated = " Its hybrid was fitted to a simulated cohort." * bundle.simulated_cohort
        print(f"Research software, not a certified device. Model {bundle.version}.{simulated}")
    if faulty:
        raise typer.Exit(ATTENTION)


def read_any(path: Path) -> "Picture":
    """A DICOM file or a picture, whatever it is named."""
    from models.pictures import Picture, read_picture

    if not _is_dicom(path):
        return read_picture(path)

    from dicom_io.photographs import read_photograph
    from dicom_io.pixels import decode

    photograph = read_photograph(path)
    return Picture(photograph.refusal or decode(path), photograph.eye)


def _is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False  # reading it as a picture then says why


def _rows(given: str) -> Iterator["Row"]:
    from models import cohort, pictures

    path = Path(given)
    if path.is_dir():
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file() and not file.name.startswith(".") and file.name != "DICOMDIR"
            if file.suffix.lower() in (*pictures.SUFFIXES, ".dcm") or _is_dicom(file)
        ]
        if not files:
            raise PermanentError(f"{given} holds no DICOM file and no picture")
        yield from (cohort.Row(file=str(file), image=file) for file in files)
    elif path.suffix.lower() in cohort.SUFFIXES:
        yield from cohort.read_cohort(path)
    else:
        yield cohort.Row(file=given, image=path)


def _mask_path(image: Path, folder: Path) -> Path:
    # Files named by their UID have no extension: the last number is part of the name.
    return folder / f"{image.name if image.suffix[1:].isdigit() else image.stem}.png"


def _check_mask_names(rows: Sequence["Row"], folder: Path) -> None:
    inputs = {file.resolve() for row in rows for file in (row.image, row.mask) if file}
    sources: dict[str, set[Path]] = defaultdict(set)
    for image in (row.image for row in rows if row.image):
        mask = _mask_path(image, folder)
        if mask.resolve() in inputs:
            raise PermanentError(f"a mask would overwrite {mask}; choose another --masks folder")
        owners = sources[mask.name.casefold()]
        owners.add(image.resolve())
        if len(owners) > 1:
            raise PermanentError(
                f"{' and '.join(sorted(map(str, owners)))} would both be written to {mask}; "
                "rename one, or analyse them with separate --masks folders"
            )


def _write_mask(outcome: "Outcome", folder: Path) -> None:
    from models.pictures import write_mask
    from models.segmentation import draw_mask

    if outcome.disc and outcome.row.image:
        mask = draw_mask(outcome.shape, outcome.disc.disc_contour, outcome.disc.cup_contour)
        write_mask(_mask_path(outcome.row.image, folder), mask)


def _record(outcome: "Outcome", version: str) -> dict[str, Any]:
    disc, assessment, refusal = outcome.disc, outcome.assessment, outcome.refusal
    return {
        "file": outcome.row.file,
        "eye": outcome.eye,
        "finding": assessment and assessment.finding,
        "reason": refusal and refusal.reason,
        "cause": refusal and refusal.cause,
        "probabilities": assessment and assessment.probabilities,
        "image_score": disc and disc.image_score,
        "cdr_vertical": disc and round(disc.cdr_vertical, 4),
        "cdr_horizontal": disc and round(disc.cdr_horizontal, 4),
        "quality": disc and round(disc.quality, 3),
        "shown_eye": disc and disc.shown_eye,
        "review": assessment and assessment.review,
        "contributions": assessment
        and {each.feature: round(each.log_odds, 3) for each in assessment.contributions},
        "model_version": version,
    }


def _sentence(outcome: "Outcome") -> str:
    from clinical.report import figure

    if outcome.assessment is None:
        return f"no finding: {outcome.refusal and outcome.refusal.reason}"
    chances = outcome.assessment.probabilities.items()
    parts = [
        f"{outcome.eye.side} eye" if outcome.eye else "",
        outcome.assessment.finding.label,
        ", ".join(f"{finding} {figure(chance)}" for finding, chance in chances),
        f"vertical cup-disc ratio {figure(outcome.disc.cdr_vertical)}"
        if outcome.disc
        else "measurements only",
        *(f"review: {reason}" for reason in outcome.assessment.review),
    ]
    return "; ".join(filter(None, parts))
