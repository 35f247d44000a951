"""Keras Tuner's search over Inception's settings."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import keras_tuner

from models.training.recipe import Recipe


def tune(recipe: Recipe, score: Callable[[str, Recipe], float], folder: Path) -> Recipe:
    """The best of `recipe.tune` named trials, each a third of the full length. It resumes."""

    def chosen(space: keras_tuner.HyperParameters) -> Recipe:
        return replace(
            recipe,
            dropout=space.Float("dropout", 0.1, 0.5),
            inception_rate=space.Float("rate", 2e-5, 3e-4, sampling="log"),
            camera_strength=space.Float("camera_strength", 0.2, 1.0),
        )

    class Search(keras_tuner.RandomSearch):  # type: ignore[misc]
        def run_trial(
            self, trial: keras_tuner.engine.trial.Trial, verbose: int
        ) -> dict[str, float]:
            steps = recipe.inception_steps // 3 + 1
            short = replace(chosen(trial.hyperparameters), inception_steps=steps)
            return {"auc": score(f"trial {trial.trial_id}", short)}

    space = keras_tuner.HyperParameters()
    chosen(space)
    search = Search(
        objective=keras_tuner.Objective("auc", "max"),
        max_trials=recipe.tune,
        hyperparameters=space,
        seed=recipe.seed + 1,  # the tuner takes 0 for no seed
        directory=folder,
        project_name="tuner",
    )
    search.search(verbose=0)
    return chosen(search.get_best_hyperparameters()[0])
