"""One photograph through quality checks, U-Net and Inception."""

import numpy as np

from clinical.assessment import Box, Disc, Point, Refusal
from clinical.patient import Eye
from config.models import Quality
from models import quality as checks
from models.bundle import ImageModels
from models.framing import Floats, Pixels, shrink
from models.odds import sigmoid
from models.runtime import Network
from models.segmentation import Segmenter

INCEPTION_LOGIT = "inception_logit"
# Evidence below this is not stretched to full colour, so a healthy disc's map stays faint.
_STRONG_EVIDENCE = 4.0


class ImageStage:
    """Not thread-safe."""

    def __init__(self, bundle: ImageModels, quality: Quality, threads: int = 1) -> None:
        self._constants, self._limits = bundle.image, quality
        self._segmenter = Segmenter(bundle.path, threads)
        self._inception = Network(bundle.path / "inception.tflite", threads)

    def analyse(self, rgb: Pixels, *, close_up: bool = False) -> Disc | Refusal:
        """`close_up` says that the picture is already cropped to the disc."""
        if min(rgb.shape[:2]) < max(8, self._limits.min_disc_pixels):
            return checks.refusal("too_small")
        if refusal := checks.check_colours(rgb, self._limits):
            return refusal
        outline = self._segmenter.segment(rgb, close_up=close_up)
        if outline is None:
            return checks.why_no_disc(rgb, self._limits)
        square, crop = outline.crop, outline.cut_from(rgb)
        measures = checks.Measures.of(rgb, crop, outline)
        if refusal := measures.check(self._limits):
            return refusal

        evidence = self._inception(shrink(crop, self._inception.size))["evidence"][..., 0]
        horizontal, vertical = outline.ratios
        logit, weights = float(evidence.mean()), self._constants
        score = weights.logit_weight * logit + weights.ratio_weight * vertical + weights.offset
        return Disc(
            image_score=float(sigmoid(score)),
            cdr_vertical=vertical,
            cdr_horizontal=horizontal,
            quality=measures.score,
            crop=Box(square.x - square.side / 2, square.y - square.side / 2, square.side),
            disc_contour=_points(outline.disc),
            cup_contour=_points(outline.cup),
            unclear_edge=not outline.convincing,
            activation=_activation(evidence),
            shown_eye=self._eye(outline.right_eye_logit),
            features={INCEPTION_LOGIT: logit},
        )

    def _eye(self, right_eye_logit: float) -> Eye | None:
        if sigmoid(abs(right_eye_logit)) <= self._limits.eye_confidence:
            return None
        return Eye.RIGHT if right_eye_logit > 0 else Eye.LEFT


def _points(contour: Floats) -> tuple[Point, ...]:
    return tuple((round(x, 1), round(y, 1)) for x, y in contour.tolist())


def _activation(evidence: Floats) -> tuple[tuple[float, ...], ...]:
    # Inception's unpadded convolutions leave one cell uncovered on each side of the crop.
    cells = np.pad(evidence.clip(0) / max(_STRONG_EVIDENCE, evidence.max()), 1)
    return tuple(tuple(round(cell, 2) for cell in row) for row in cells.tolist())
