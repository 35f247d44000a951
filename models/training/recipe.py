"""What to train and for how long."""

from dataclasses import dataclass, replace
from typing import Protocol

BATCH = 16
FEWEST_MASKS = 20  # with fewer, the U-Nets are left as they are
NEW_LAYER_SPEED = 7  # how much faster layers that start from nothing learn than ImageNet's


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults make the shipped bundle from ImageNet weights."""

    seed: int = 0
    finder_steps: int = 600
    outliner_steps: int = 1000
    self_training: float = 1.5  # steps with model-labelled masks, as a multiple of the above
    unet_rate: float = 3e-4
    inception_px: int = 155
    inception_steps: int = 1600
    inception_rate: float = 1e-4
    dropout: float = 0.3
    camera_strength: float = 1.0
    ratio_task: float = 0.3
    quarter_turns: float = 0.1  # the share of examples; more would hide which rim is thin
    tight_crops: float = 0.3
    ratio_per_logit: float = 10.0  # the vertical ratio's weight in the image score
    tune: int = 0
    simulated_eyes: int = 90_000

    def adapted(self, photographs: int, masks: int, *, quick: bool) -> "Recipe":
        """Shorter and gentler, for networks that already know discs."""
        passes, most = (12, 180) if quick else (30, 3000)
        unet_steps = min(most // 2, passes * masks // BATCH)
        return replace(
            self,
            finder_steps=unet_steps // 2,
            outliner_steps=unet_steps,
            self_training=0,
            unet_rate=self.unet_rate / 3,
            inception_steps=max(1, min(self.inception_steps, most, passes * photographs // BATCH)),
            inception_rate=self.inception_rate / 2,
        )
