"""A folder of trained models, checked before anything in it is used."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from clinical.errors import PermanentError
from models import features
from models.framing import CROP_DIAMETERS, CROP_PX

FORMAT = 1
SHIPPED = Path(__file__).parent / "shipped"
NETWORKS = ("finder", "outliner", "inception")

MANIFEST = "bundle.json"
IMAGE_FILES = ("image.json", *(f"{network}.tflite" for network in NETWORKS))
HYBRID_FILES = ("hybrid.json", "glaucoma.txt", "suspect.txt")
WEIGHT_FILES = tuple(f"{network}.safetensors" for network in NETWORKS)
FILES = (*IMAGE_FILES, *HYBRID_FILES, *WEIGHT_FILES, "history.json", "NOTICE")


class BundleError(PermanentError):
    """The folder is no bundle, is damaged, or was made for another version."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json() + "\n", encoding="utf-8")


class Manifest(Record):
    format: int
    sha256: dict[str, str] = {}


class ImageConstants(Record):
    """The image score's logit is a weighted sum of Inception's logit and the vertical ratio."""

    logit_weight: float
    ratio_weight: float
    offset: float
    crop_px: int = CROP_PX
    crop_diameters: float = CROP_DIAMETERS

    @classmethod
    def neutral(cls) -> "ImageConstants":
        return cls(logit_weight=1, ratio_weight=0, offset=0)


class HybridConstants(Record):
    glaucoma_features: tuple[str, ...]
    suspect_features: tuple[str, ...]
    simulated_cohort: bool
    real_eyes: int = 0  # with at least one measurement
    simulated_measurements: tuple[str, ...] = ()  # learnt from simulated rows
    neutralised_measurements: tuple[str, ...] = ()  # their presence gave the label away


class PooledPhotograph(Record):
    """What the networks read in a photograph that they did not train on."""

    label: str
    weight: float
    image_score: float
    cdr_vertical: float
    cdr_horizontal: float


class History(Record):
    """What further training and evaluation need to know; serving does not read it."""

    network_patients: frozenset[str] = frozenset()  # fingerprints of those the networks trained on
    fitted_patients: frozenset[str] = frozenset()  # and of those in calibration or the hybrid
    pool: tuple[PooledPhotograph, ...] = ()
    metrics: dict[str, float] = {}  # on validation patients
    recipe: dict[str, float | int | bool | str] = {}


_R = TypeVar("_R", bound=Record)


@dataclass(frozen=True)
class ImageModels:
    """The exported networks in a folder; training has these before it has a bundle."""

    path: Path
    image: ImageConstants


@dataclass(frozen=True)
class Bundle(ImageModels):
    image_hash: str
    hybrid_hash: str
    hybrid: HybridConstants

    @property
    def version(self) -> str:
        return f"{self.image_hash[:7]}-{self.hybrid_hash[:7]}"

    @property
    def simulated_cohort(self) -> bool:
        return self.hybrid.simulated_cohort

    @property
    def files(self) -> tuple[Path, ...]:
        """All that a copy needs. The folder may hold more, such as a hospital's cohort files."""
        return tuple(self.path / name for name in (MANIFEST, *FILES))

    def history(self) -> History:
        return _read(History, self.path / "history.json")

    @classmethod
    def open(cls, path: Path | None = None) -> "Bundle":
        """Open and verify a bundle, by default the shipped one."""
        path = SHIPPED if path is None else path
        manifest = _read(Manifest, path / MANIFEST)
        if manifest.format != FORMAT:
            raise BundleError(
                f"the bundle in {path} has format {manifest.format} and this version reads "
                f"{FORMAT}; train it again with this version"
            )
        for name in FILES:
            if _digest(path / name) != manifest.sha256.get(name):
                raise BundleError(
                    f"{path / name} is damaged: its hash differs; copy the bundle again"
                )
        image = _read(ImageConstants, path / "image.json")
        hybrid = _read(HybridConstants, path / "hybrid.json")
        _check_fit(path, image, hybrid)
        image_hash, hybrid_hash = (_joint(manifest, part) for part in (IMAGE_FILES, HYBRID_FILES))
        return cls(path, image, image_hash, hybrid_hash, hybrid)

    @classmethod
    def seal(cls, path: Path) -> "Bundle":
        """Write the manifest, which makes a finished folder a bundle."""
        digests = {name: _digest(path / name) for name in FILES}
        Manifest(format=FORMAT, sha256=digests).write(path / MANIFEST)
        return cls.open(path)


def _check_fit(path: Path, image: ImageConstants, hybrid: HybridConstants) -> None:
    problems = []
    if (image.crop_px, image.crop_diameters) != (CROP_PX, CROP_DIAMETERS):
        problems.append("it expects another disc crop")
    boosters = {"glaucoma.txt": hybrid.glaucoma_features, "suspect.txt": hybrid.suspect_features}
    for booster, names in boosters.items():
        if unknown := sorted(set(names) - set(features.NAMES)):
            problems.append(f"{booster} needs the unknown features {', '.join(unknown)}")
        if f"\nfeature_names={' '.join(names)}\n".encode() not in _bytes(path / booster):
            problems.append(f"the features of {booster} are not those in hybrid.json")
    if problems:
        raise BundleError(
            f"the bundle in {path} does not fit: {'; '.join(problems)}; "
            "train it again with this version"
        )


def _read(kind: type[_R], path: Path) -> _R:
    try:
        return kind.model_validate_json(_bytes(path))
    except ValidationError:
        raise BundleError(f"{path} is damaged; copy the bundle again") from None


def _bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise BundleError(
            f"cannot read {path}: {error.strerror}; name a folder that `opticdisc train` wrote"
        ) from None


def _digest(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _joint(manifest: Manifest, names: Iterable[str]) -> str:
    return hashlib.sha256("".join(manifest.sha256[name] for name in names).encode()).hexdigest()
