"""The training loop of every network: seeded, resumable, with averaged weights."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from models.training.examples import Examples
from models.training.layers import NormalisedConv, Tensor

Loss = Callable[[dict[str, Tensor], dict[str, Tensor]], Tensor]
_CHECKPOINT_SECONDS = 60
_CHECKS = 6
_PATIENCE = 3


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    pretrained_rate: float
    batch: int = 16
    seed: int = 0


def fit(
    network: keras.Model,
    loss: Loss,
    examples: Examples,
    schedule: Schedule,
    checkpoints: Path,
    *,
    report: Callable[[int, float], None],
    validate: Callable[[], float] | None = None,
    luck: float = 0.0,
) -> None:
    """Train in place, ending on the running average of the weights.

    With `validate` (higher is better), the last average within `luck` of the best score is kept,
    and training stops once three checks in a row fall short of that. A step's batch depends only
    on the seed and the step, so a resumed run sees the examples that an unbroken one would.
    """
    weights = [variable.value for variable in network.trainable_variables]
    average, best = ([tf.Variable(weight) for weight in weights] for _ in range(2))
    done, stale, best_score = tf.Variable(0), tf.Variable(0), tf.Variable(-math.inf)
    groups = _optimisers(network, schedule)
    state = [done, stale, best_score, *weights, *average, *best]
    state += [variable.value for optimiser, _ in groups for variable in optimiser.variables]
    checkpoint = tf.train.Checkpoint(state=state)
    manager = tf.train.CheckpointManager(checkpoint, str(checkpoints), max_to_keep=1)
    checkpoint.restore(manager.latest_checkpoint)

    def step(pictures: Tensor, targets: dict[str, Tensor]) -> Tensor:
        with tf.GradientTape() as tape:
            error = loss(targets, network(pictures, training=True))
        gradients = tape.gradient(error, [variables for _, variables in groups])
        for (optimiser, variables), own in zip(groups, gradients, strict=True):
            optimiser.apply(own, variables)
        # The average spans about the last seventh of the steps so far.
        share = 7 / (7 + tf.cast(done.assign_add(1), tf.float32))
        for mean, weight in zip(average, weights, strict=True):
            mean.assign_add(share * (weight - mean))
        return error

    compiled = tf.function(step, autograph=False)
    checks = {round(schedule.steps * (n + 1) / _CHECKS) for n in range(_CHECKS)}
    saved = time.monotonic()
    while int(done) < schedule.steps and int(stale) < _PATIENCE:
        rng = np.random.default_rng([schedule.seed, int(done)])
        pictures, targets = zip(*(examples(rng) for _ in range(schedule.batch)), strict=True)
        stacked = {name: np.stack([each[name] for each in targets]) for name in targets[0]}
        error = float(compiled(np.stack(pictures), stacked))
        if validate is not None and int(done) in checks:
            live = [tf.identity(weight) for weight in weights]
            _assign(weights, average)
            score = validate()
            stale.assign_add(1)
            if score >= float(best_score) - luck:
                _assign([best_score, stale, *best], [max(score, float(best_score)), 0, *average])
            _assign(weights, live)
        if time.monotonic() - saved > _CHECKPOINT_SECONDS:
            manager.save()
            saved = time.monotonic()
        report(int(done), error)
    _assign(weights, average if validate is None else best)


def _optimisers(network: keras.Model, schedule: Schedule) -> list[tuple[Tensor, list[Tensor]]]:
    """ImageNet layers move gently; layers that start from nothing move faster."""
    groups = []
    for pretrained, rate in ((True, schedule.pretrained_rate), (False, schedule.rate)):
        variables = [
            variable
            for layer in network.layers
            if isinstance(layer, NormalisedConv) == pretrained
            for variable in layer.trainable_variables
        ]
        warmup = schedule.steps // 20 + 1
        decay = keras.optimizers.schedules.CosineDecay(
            0.0, schedule.steps, alpha=0.05, warmup_target=rate, warmup_steps=warmup
        )
        optimiser = keras.optimizers.Adam(decay, beta_2=0.99, global_clipnorm=5.0)
        optimiser.build(variables)
        groups.append((optimiser, variables))
    return groups


def _assign(variables: list[Tensor], values: list[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
