"""One random training example for each of the three networks."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from models.framing import (
    CROP_DIAMETERS,
    FIELD_PX,
    OUTLINE_PX,
    Floats,
    Pixels,
    brightest,
    shrink,
    standardise,
)
from models.segmentation import vertical_ratio
from models.statistics import balanced_weights
from models.training import augment
from models.training.recipe import Recipe
from models.training.specimens import FIELD_COPY_PX, PATCH_DIAMETERS, PATCH_PX, Specimen, layers

Example = tuple[Floats, dict[str, Floats]]
Examples = Callable[[Generator], Example]
_Picker = Callable[[Generator], Specimen]

_DECOY_SHARE = 0.05
_MODEL_LABELLED_SHARE = 0.45


def for_finder(specimens: Sequence[Specimen]) -> Examples:
    pick = _by_source([specimen for specimen in specimens if specimen.field is not None])

    def draw(rng: Generator) -> Example:
        if rng.random() < _DECOY_SHARE:
            return _without_disc(augment.decoy(FIELD_PX, rng), rng)
        specimen = pick(rng)
        assert specimen.field is not None and specimen.field_mask is not None
        centre = FIELD_COPY_PX * (0.5 + rng.normal(0, 0.02, 2))
        side = FIELD_COPY_PX * rng.uniform(0.9, 1.2)
        disc, narrow = specimen.disc_in_field(), rng.random() < 0.35
        if narrow and disc is not None:
            # A narrower camera, aimed at the disc or now and then somewhere else.
            side = max(3 * disc.side, FIELD_COPY_PX * rng.uniform(0.4, 0.75))
            aim = (disc.x, disc.y) if rng.random() < 0.7 else centre
            centre = aim + rng.normal(0, 0.1 * side, 2)
        flips = (rng.random() < 0.5, rng.random() < 0.3)
        pose = augment.pose((centre[0], centre[1]), side, FIELD_PX, rng.normal(0, 10), flips)
        picture = augment.warp(specimen.field, pose, FIELD_PX, mirror=False)
        mask = augment.warp(specimen.field_mask, pose, FIELD_PX, mirror=False)
        lit = (brightest(picture) > 2).astype(np.uint8)
        if narrow and rng.random() < 0.7:
            aperture = np.zeros_like(lit)
            cv2.circle(aperture, (FIELD_PX // 2,) * 2, FIELD_PX // 2, (1,), -1)
            lit &= aperture
        picture, mask = augment.other_camera(picture, rng) * lit[..., None], mask * lit
        right = specimen.is_right_eye() if mask.any() else None
        return _segmented(picture, mask, False, None if right is None else right != flips[0])

    return draw


def for_outliner(specimens: Sequence[Specimen]) -> Examples:
    pick = _by_source(specimens)

    def draw(rng: Generator) -> Example:
        if rng.random() < _DECOY_SHARE / 2:
            return _without_disc(augment.decoy(OUTLINE_PX, rng), rng)
        specimen = pick(rng)
        if rng.random() < _DECOY_SHARE / 2 and (retina := _beside_disc(specimen, rng)) is not None:
            return _without_disc(retina, rng)
        picture, mask = _disc_view(specimen, OUTLINE_PX, rng, jitter=0.13, quarter_turns=False)
        return _segmented(augment.other_camera(picture, rng), mask, specimen.cup_known, None)

    return draw


def for_classifier(specimens: Sequence[Specimen], size: int, recipe: Recipe) -> Examples:
    sources = [specimen.row.source for specimen in specimens]
    shares = balanced_weights(sources, [bool(specimen.row.glaucoma) for specimen in specimens])
    pick = _picker(specimens, shares.tolist())

    def draw(rng: Generator) -> Example:
        specimen = pick(rng)
        turned = rng.random() < recipe.quarter_turns
        picture, _ = _disc_view(specimen, size, rng, jitter=0.07, quarter_turns=turned)
        if rng.random() < recipe.tight_crops:
            picture = augment.tighter(picture, rng)
        return standardise(augment.other_camera(picture, rng, recipe.camera_strength)), _targets(
            glaucoma=[0.97 if specimen.row.glaucoma else 0.03],
            ratio=[(vertical_ratio(specimen.patch_mask) - 0.55) / 0.15],
            ratio_weight=[recipe.ratio_task * specimen.cup_known],
        )

    return draw


def _disc_view(
    specimen: Specimen, size: int, rng: Generator, *, jitter: float, quarter_turns: bool
) -> tuple[Pixels, Pixels]:
    diameter = PATCH_PX / PATCH_DIAMETERS
    x, y = PATCH_PX / 2 + rng.normal(0, 0.7 * jitter * diameter, 2)
    side = diameter * CROP_DIAMETERS * np.exp(rng.normal(0, jitter))
    degrees = rng.normal(0, 10) + 90 * quarter_turns
    pose = augment.pose((x, y), side, size, degrees, (rng.random() < 0.5, rng.random() < 0.3))
    return (
        augment.warp(specimen.patch, pose, size, mirror=True),
        augment.warp(specimen.patch_mask, pose, size, mirror=False),
    )


def _beside_disc(specimen: Specimen, rng: Generator) -> Pixels | None:
    """Retina without a disc, often with a glare spot that resembles one."""
    if specimen.field is None or specimen.field_mask is None:
        return None
    top, left = rng.integers(0, FIELD_COPY_PX - 70, 2)
    window = np.s_[top : top + 70, left : left + 70]
    if specimen.field_mask[window].any():
        return None
    glare = np.zeros((OUTLINE_PX, OUTLINE_PX, 3), np.uint8)
    level = rng.uniform(0, 120) * rng.uniform(0.5, 1, 3)
    cv2.circle(glare, (OUTLINE_PX // 2,) * 2, int(rng.integers(15, 55)), level.tolist(), -1)
    retina = shrink(specimen.field[window], OUTLINE_PX)
    return np.asarray(cv2.add(retina, cv2.GaussianBlur(glare, (0, 0), rng.uniform(2, 9))), np.uint8)


def _without_disc(picture: Pixels, rng: Generator) -> Example:
    nothing = np.zeros(picture.shape[:2], np.uint8)
    return _segmented(augment.other_camera(picture, rng), nothing, True, None)


def _segmented(picture: Pixels, mask: Pixels, cup_known: bool, right: bool | None) -> Example:
    return standardise(picture), _targets(
        maps=layers(mask) / np.float32(255),
        drawn=[1, cup_known],
        right_eye=[bool(right)],
        eye_known=right is not None,
    )


def _targets(**values: object) -> dict[str, Floats]:
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


def _by_source(specimens: Sequence[Specimen]) -> _Picker:
    """Small sources count for more than their size; masks with a drawn cup count double."""

    def group(specimen: Specimen) -> Hashable:
        return specimen.row.source, specimen.model_labelled

    counts = Counter(map(group, specimens))
    shares = np.array([(1 + each.cup_known) / np.sqrt(counts[group(each)]) for each in specimens])
    guessed = np.array([specimen.model_labelled for specimen in specimens])
    if guessed.any() and not guessed.all():
        shares[guessed] *= _MODEL_LABELLED_SHARE / shares[guessed].sum()
        shares[~guessed] *= (1 - _MODEL_LABELLED_SHARE) / shares[~guessed].sum()
    return _picker(specimens, shares.tolist())


def _picker(specimens: Sequence[Specimen], shares: Sequence[float]) -> _Picker:
    bounds = np.cumsum(shares)
    return lambda rng: specimens[int(np.searchsorted(bounds, rng.random() * bounds[-1]))]
