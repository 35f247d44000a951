"""A pseudonymised cohort for training: one row for each eye of each reported study."""

import datetime as dt
import hmac
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from clinical import review
from clinical.assessment import Disc
from clinical.errors import PermanentError
from clinical.patient import Patient
from clinical.review import Copy
from db import audit, labels
from db.studies import Filter, StudyRow
from models.cohort import Label, Row, write_cohort
from worker.analysis import pixels_of
from worker.case import Case
from worker.fetch import restore_pixels
from worker.reprocess import pages
from worker.site import Site, admin_name

EXPORTED = "exported"


def export(
    site: Site, folder: Path, wanted: Filter, *, unlabelled: bool, on_study: Callable[[], None]
) -> Counter[str]:
    """Return how many eyes were exported, and how many were left out for each reason."""
    if folder.exists() and any(folder.iterdir()):
        raise PermanentError(f"{folder} is not empty; name a new folder")
    (folder / "images").mkdir(0o700, parents=True)
    folder.chmod(0o700)
    tally, rows, key = Counter[str](), [], _site_key(site)
    for page in pages(site, wanted):
        for study in page:
            for result in _eyes(site, study, folder, key, unlabelled):
                tally[EXPORTED if isinstance(result, Row) else result] += 1
                if isinstance(result, Row):
                    rows.append(result)
            on_study()
    # By pseudonym, since the order of arrival could be matched with a clinic's diary.
    write_cohort(folder / "cohort.csv", sorted(rows, key=lambda row: (row.patient, row.image)))
    with site.db.write() as tx:
        audit.record(tx, "cohort_exported", f"{len(rows)} eyes", actor=admin_name())
    return tally


def _site_key(site: Site) -> bytes:
    """Pseudonyms stay the same between exports, so a bundle can recognise its own patients."""
    path = site.settings.data_dir / "pseudonym.key"
    if not path.exists():
        path.touch(0o600)
        path.write_text(secrets.token_hex(32))
    return path.read_bytes()


def _pseudonym(key: bytes, *parts: str) -> str:
    return hmac.new(key, "\0".join(parts).encode(), "sha256").hexdigest()[:16]


def _eyes(
    site: Site, study: StudyRow, folder: Path, key: bytes, unlabelled: bool
) -> Iterator[Row | str]:
    with site.db.read() as tx:
        case = Case.load(tx, site.settings, study.id)
        diagnoses = labels.of_patients(tx, case.chart.ids)
    if not case.objects or case.obstacle():
        return
    for image in review.best_of_each_eye(case.images):
        photograph, joined = image.photograph, case.join(image)
        label = None if joined.blocked else _diagnosis(case, image, diagnoses)
        if not isinstance(image.outcome, Disc):
            yield "not gradable"
        elif joined.blocked:
            yield joined.blocked
        elif label is None and not unlabelled:
            yield "no label near the photograph's date"
        elif (picture := _picture(site, study, image)) is None:
            yield "pixels cleared, and not in an archive"
        else:
            path = folder / "images" / f"{_pseudonym(key, photograph.uid)}.png"
            cv2.imencode(".png", only_the_field(picture)[..., ::-1])[1].tofile(path)
            yield Row(
                image=path,
                patient="p" + _pseudonym(key, case.patient.id, _issuer(case)),
                source="site",
                eye=photograph.eye,
                label=label,
                age=_age(case.patient, photograph.date),
                values=joined.values,
            )


def _issuer(case: Case) -> str:
    """One name however it was written, or a split by patient would see two people."""
    identities, patient = case.chart.identities, case.patient.key
    same = (
        k.issuer for k in identities.known if k.id == patient.id and identities.same(k, patient)
    )
    return identities.issuer(patient.issuer or max(same, default=""))


def _picture(site: Site, study: StudyRow, image: Copy) -> NDArray[np.uint8] | None:
    if (picture := pixels_of(site, image.photograph)) is None:
        with suppress(PermanentError):
            restore_pixels(site, study)
        return pixels_of(site, image.photograph)
    return picture


def _diagnosis(case: Case, image: Copy, diagnoses: Sequence[labels.Label]) -> Label | None:
    """The nearest in time, under the same rules of identity as a measurement."""
    patient, day, identities = case.patient, image.photograph.date, case.chart.identities
    assert day is not None
    identities = replace(identities, known={*identities.known, *(d.patient for d in diagnoses)})
    near = [
        (abs(d.date - day), d.date, d.label)
        for d in diagnoses
        if d.eye == image.photograph.eye
        and identities.same(patient.key, d.patient)
        and (d.birth_date == patient.birth_date or not (d.birth_date and patient.birth_date))
        and abs((d.date - day).days) <= case.settings.measurements.window_days
    ]
    return Label(min(near)[2]) if near else None


def _age(patient: Patient, day: dt.date | None) -> int | None:
    """In whole years, and no more than 90, beyond which an age may identify a person."""
    born = patient.birth_date
    if born is None or day is None:
        return None
    return min(90, day.year - born.year - ((day.month, day.day) < (born.month, born.day)))


def only_the_field(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Black out whatever lies outside the lit field, where cameras burn in names and dates."""
    step = max(1, max(picture.shape[:2]) // 512)
    brightness = picture[::step, ::step].max(axis=2)
    surround, bright = np.percentile(brightness, [2, 75])
    lit = (brightness > min(surround, 30) + max(3, 0.06 * bright)).astype(np.uint8)
    # A disc wider than any line of text; the border counts as dark, or text in a corner would stay.
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(lit.shape) // 8 | 1,) * 2)
    solid = cv2.morphologyEx(
        lit, cv2.MORPH_OPEN, disc, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
    )
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    field = np.zeros(picture.shape[:2], np.uint8)
    if outlines:
        cv2.fillConvexPoly(field, cv2.convexHull(max(outlines, key=cv2.contourArea)) * step, (1,))
    return np.asarray(cv2.bitwise_and(picture, picture, mask=field), np.uint8)
