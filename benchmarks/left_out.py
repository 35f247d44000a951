"""The model card's folds: short runs of the recipe, scored on sources that they never saw.

    python -m benchmarks.left_out REBUILT outlines|scores

REBUILT is the rebuild command's folder, of which only the training and validation patients are
read. The networks that a fold does not train are the shipped ones. Each half takes about a quarter
of an hour on one core.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np

from benchmarks.bench import line
from config.models import Quality
from models import statistics
from models.analysis import look
from models.bundle import Bundle
from models.cohort import Row, read_cohort
from models.evaluation.outlines import overlap, summarise
from models.framing import OUTLINE_PX, standardise
from models.image_stage import ImageStage
from models.pictures import read_picture
from models.segmentation import Segmenter, vertical_ratio
from models.statistics import Estimate
from models.training import examples, export, inception, specimens, unet
from models.training.fitting import Loss, Schedule, fit
from models.training.recipe import BATCH, NEW_LAYER_SPEED, Recipe

RECIPE = Recipe(outliner_steps=500, inception_px=139, inception_steps=300)
SCHOOLS = ("drishti", "messidor", "refuge")
FOLDS = (("hygd", "drishti", "hrf"), ("odir", "refuge"))


def _shown(figure: Estimate) -> str:
    return f"{figure.value:.3f} ({figure.low:.3f}–{figure.high:.3f})"


def _fit(
    network: keras.Model, loss: Loss, draw: examples.Examples, steps: int, rate: float
) -> None:
    with tempfile.TemporaryDirectory() as checkpoints:
        schedule = Schedule(steps, rate * NEW_LAYER_SPEED, rate)
        fit(network, loss, draw, schedule, Path(checkpoints), report=lambda *_: None)


def outlines(bundle: Bundle, train: Sequence[Row], validation: Sequence[Row]) -> None:
    drawn = list(filter(None, (specimens.drawn(row, read_picture) for row in train if row.mask)))
    for source in SCHOOLS:
        known = [each for each in drawn if each.row.source != source]
        keras.utils.set_random_seed(RECIPE.seed)
        network = unet.build(OUTLINE_PX, imagenet=True)
        draw = examples.for_outliner(known)
        _fit(network, unet.loss, draw, RECIPE.outliner_steps, RECIPE.unet_rate)
        with tempfile.TemporaryDirectory() as folder:
            fold = replace(bundle, path=Path(shutil.copytree(bundle.path, f"{folder}/fold")))
            export.to_litert(network, fold.path / "outliner.tflite", quantise=False)
            stage = ImageStage(fold, Quality())
            left = [row for row in (*train, *validation) if row.source == source]
            found = [(row.patient, overlap(look(row, stage, read_picture))) for row in left]
        figures = summarise([pair for pair in found if pair[1]])
        dice = f"Dice {figures.disc_dice.value:.3f} and {figures.cup_dice.value:.3f}"
        error = _shown(figures.cdr_vertical_error)
        line(f"{figures.masks} masks of {source}", f"{dice}; ratio error {error}")


def scores(bundle: Bundle, train: Sequence[Row], validation: Sequence[Row]) -> None:
    segmenter, size, areas = Segmenter(bundle.path), RECIPE.inception_px, []

    def outlined(rows: Sequence[Row]) -> list[specimens.Specimen]:
        found = (specimens.outlined(row, read_picture, segmenter) for row in rows if row.label)
        return list(filter(None, found))

    learnable = outlined(train)
    others = outlined([row for row in validation if any(row.source in fold for fold in FOLDS)])
    for fold in FOLDS:
        known = [each for each in learnable if each.row.source not in fold]
        keras.utils.set_random_seed(RECIPE.seed)
        network = inception.build(size, imagenet=True, dropout=RECIPE.dropout)
        draw = examples.for_classifier(known, size, RECIPE)
        _fit(network, inception.loss, draw, RECIPE.inception_steps, RECIPE.inception_rate)
        for source in fold:
            left = [each for each in learnable + others if each.row.source == source]
            crops = np.stack([standardise(each.crop(size)) for each in left])
            logit = network.predict(crops, BATCH, verbose=0)["evidence"].mean(axis=(1, 2, 3))
            ratio = np.array([vertical_ratio(each.patch_mask) for each in left])
            aside = np.array([_aside(each) for each in left])
            truth = np.array([each.row.glaucoma for each in left])
            weights = statistics.resampling([each.row.patient for each in left])
            columns = (-aside, logit, ratio, logit + RECIPE.ratio_per_logit * ratio)
            areas.append([statistics.auc(truth, column, weights) for column in columns])
            _print_areas(f"{len(left)} photographs of {source}", areas[-1])
    _print_areas("Mean", np.mean(areas, axis=0))


def _aside(specimen: specimens.Specimen) -> float:
    """How far the disc lies from the middle of the field: the photographer's aim, not the eye."""
    disc = specimen.disc_in_field()
    return abs(disc.x - specimens.FIELD_COPY_PX / 2) if disc else 0


def _print_areas(title: str, areas: Sequence[np.ndarray]) -> None:
    names = ("aim", "Inception", "ratio", "image score")
    shown = (f"{name} {_shown(Estimate.of(own))}" for name, own in zip(names, areas, strict=True))
    line(title, "; ".join(shown))


if __name__ == "__main__":
    rebuilt, half = Path(sys.argv[1]), {"outlines": outlines, "scores": scores}[sys.argv[2]]
    parts = (read_cohort(rebuilt / f"{part}.csv") for part in ("train", "validation"))
    half(Bundle.open(), *parts)
