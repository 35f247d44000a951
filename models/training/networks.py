"""The long part of training: both U-Nets, then Inception. Finished rounds are not repeated."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from models.bundle import Bundle
from models.cohort import CohortError, Row
from models.framing import FIELD_PX, OUTLINE_PX, standardise
from models.pictures import Reader
from models.runtime import Network
from models.segmentation import Segmenter
from models.statistics import auc_within_sources
from models.training import examples, export, inception, specimens, unet
from models.training.fitting import Loss, Schedule, fit
from models.training.recipe import BATCH, FEWEST_MASKS, NEW_LAYER_SPEED, Progress, Recipe
from models.training.specimens import Specimen
from models.training.split import Split
from models.training.tuning import tune


@dataclass(frozen=True)
class NetworkTraining:
    split: Split
    recipe: Recipe
    base: Bundle | None  # None starts from ImageNet
    out: Path
    work: Path
    read: Reader
    progress: Progress

    def run(self) -> Recipe:
        """Returns the recipe as tuned."""
        drawn = self._learn_drawn_masks()
        self_training = self.recipe.self_training
        rows = [row for row in self.split.train if row.label or (self_training and not row.mask)]
        train = self._outlined("Outlining training discs", rows)
        rows = [row for row in self.split.validation if row.label]
        validation = self._outlined("Outlining validation discs", rows)
        guessed = [each for each in train if each.convincing and not each.row.mask]
        if self_training and drawn and guessed:
            self._unet_round("self-training", drawn + guessed, self_training)
        return self._train_inception([each for each in train if each.row.label], validation)

    def _learn_drawn_masks(self) -> list[Specimen]:
        masked = [row for row in self.split.train if row.mask]
        if self.base is not None:
            for name in ("finder", "outliner"):
                for file in (f"{name}.tflite", f"{name}.safetensors"):
                    shutil.copyfile(self.base.path / file, self.out / file)
            if len(masked) < FEWEST_MASKS:
                return []
        drawn = self._collect("Reading masks", masked, lambda row: specimens.drawn(row, self.read))
        self._unet_round("drawn", drawn, 1)
        return drawn

    def _unet_round(self, title: str, known: Sequence[Specimen], length: float) -> None:
        recipe = self.recipe
        fields = [specimen for specimen in known if specimen.field is not None]
        for name, size, steps, draw, own in (
            ("finder", FIELD_PX, recipe.finder_steps, examples.for_finder, fields),
            ("outliner", OUTLINE_PX, recipe.outliner_steps, examples.for_outliner, known),
        ):
            if not own:
                continue
            fresh = self.base is None and title == "drawn"
            keras.utils.set_random_seed(recipe.seed)
            network = unet.build(size, imagenet=fresh)
            if not fresh:
                export.load_weights(network, self.out / f"{name}.safetensors")
            steps = round(steps * length)
            self._fit(f"{name} {title}", network, unet.loss, draw(own), steps, recipe.unet_rate)
            self._publish(name, network, quantise=False)

    def _train_inception(self, train: list[Specimen], validation: list[Specimen]) -> Recipe:
        if any(len({each.row.glaucoma for each in part}) < 2 for part in (train, validation)):
            raise CohortError(
                "too few photographs show a disc to train on both classes; "
                "`opticdisc analyze` on the cohort says what is wrong with them"
            )

        def score(title: str, recipe: Recipe) -> float:
            _, validate = self._inception(title, recipe, train, validation)
            return validate()

        recipe = tune(self.recipe, score, self.work) if self.recipe.tune else self.recipe
        network, _ = self._inception("inception", recipe, train, validation)
        self._publish("inception", network, quantise=True)
        return recipe

    def _inception(
        self, title: str, recipe: Recipe, train: list[Specimen], validation: list[Specimen]
    ) -> tuple[keras.Model, Callable[[], float]]:
        size = (
            Network(self.base.path / "inception.tflite").size if self.base else recipe.inception_px
        )
        keras.utils.set_random_seed(recipe.seed)
        network = inception.build(size, imagenet=self.base is None, dropout=recipe.dropout)
        if self.base is not None:
            export.load_weights(network, self.base.path / "inception.safetensors")
        crops = np.stack([standardise(specimen.crop(size)) for specimen in validation])
        sources = [specimen.row.source for specimen in validation]
        truth = np.array([specimen.row.glaucoma for specimen in validation])

        def validate() -> float:
            evidence = network.predict(crops, BATCH, verbose=0)["evidence"]
            return auc_within_sources(sources, truth, evidence.mean(axis=(1, 2, 3)))

        draw = examples.for_classifier(train, size, recipe)
        steps, rate = recipe.inception_steps, recipe.inception_rate
        # About the standard error of an AUC near 0.9: a smaller fall is no reason to stop.
        luck = 0.3 / len(validation) ** 0.5
        self._fit(title, network, inception.loss, draw, steps, rate, validate, luck)
        return network, validate

    def _fit(
        self,
        title: str,
        network: keras.Model,
        loss: Loss,
        draw: examples.Examples,
        steps: int,
        rate: float,
        validate: Callable[[], float] | None = None,
        luck: float = 0.0,
    ) -> None:
        checkpoints = self.work / title.replace(" ", "-")
        finished = checkpoints.with_suffix(".safetensors")
        if not finished.exists():
            fit(
                network,
                loss,
                draw,
                Schedule(steps, rate * NEW_LAYER_SPEED, rate, BATCH, self.recipe.seed),
                checkpoints,
                report=lambda done, _: self.progress(f"Training {title}", done, steps),
                validate=validate,
                luck=luck,
            )
            export.save_weights(network, self.work / "unfinished")
            (self.work / "unfinished").replace(finished)
            shutil.rmtree(checkpoints, ignore_errors=True)
        # Read back even when just written, so that a resumed run has the same rounding.
        export.load_weights(network, finished)

    def _publish(self, name: str, network: keras.Model, *, quantise: bool) -> None:
        export.save_weights(network, self.out / f"{name}.safetensors")
        export.to_litert(network, self.out / f"{name}.tflite", quantise=quantise)

    def _outlined(self, stage: str, rows: Sequence[Row]) -> list[Specimen]:
        segmenter, rows = Segmenter(self.out), [row for row in rows if row.image]
        return self._collect(stage, rows, lambda row: specimens.outlined(row, self.read, segmenter))

    def _collect(
        self, stage: str, rows: Sequence[Row], prepare: Callable[[Row], Specimen | None]
    ) -> list[Specimen]:
        found = []
        for done, row in enumerate(rows, start=1):
            if specimen := prepare(row):
                found.append(specimen)
            self.progress(stage, done, len(rows))
        return found
