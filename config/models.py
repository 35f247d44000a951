"""Settings of the models: when to refuse a photograph, and how to decide."""

from typing import Annotated

from pydantic import Field

from config.base import Section

Share = Annotated[float, Field(ge=0, le=1)]
Chance = Annotated[float, Field(gt=0, lt=1)]


class Quality(Section):
    """Limits beyond which a photograph gets no finding. They do not travel between all cameras."""

    min_disc_pixels: Annotated[float, Field(ge=0)] = 45  # across the disc
    min_disc_certainty: Share = 0.75  # of the U-Net's outline
    min_disc_visible: Share = 0.85  # of the outline, inside the lit field
    min_brightness: Annotated[float, Field(ge=0, le=255)] = 30  # of the disc's brightest channel
    max_clipped: Share = 0.5  # of the disc, burnt out in both red and green
    min_sharpness: Annotated[float, Field(ge=0)] = 0.25  # fine detail over coarse, at the disc
    eye_confidence: Annotated[float, Field(gt=0.5, le=1)] = 0.99  # 1 never names an eye


class Decision(Section):
    """The defaults describe an eye clinic, not a screening programme."""

    prevalence: Chance = 0.35  # of glaucoma among the eyes sent
    suspect_share: Chance = 0.5  # of the eyes without glaucoma, as in the paper
    # The probability from which the finding is glaucoma: two misses weigh as three false alarms.
    threshold: Chance = 0.4
    review_margin: Share = 0.1  # a probability this near a boundary asks for a second look
