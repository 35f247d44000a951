"""Text that PDF's standard fonts lack, shaped by HarfBuzz and drawn as outlines.

Outlines need no font subset, which would take longer to make than the rest of the page.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import noto_cjk_sans_jp_regular
import pymupdf_fonts
import uharfbuzz as hb
from reportlab.pdfgen.pathobject import PDFPathObject

from clinical.errors import PermanentError

_EM = 1000


@dataclass(frozen=True)
class Shaped:
    """In ems, from the left end of the baseline."""

    glyphs: tuple[tuple[Any, int, float, float], ...]  # font, glyph, x, y
    width: float

    def outline(self) -> PDFPathObject:
        tracer = _Tracer()
        for font, glyph, tracer.x, tracer.y in self.glyphs:
            font.draw_glyph_with_pen(glyph, tracer)
        return tracer.path


def shape(text: str, extra_fonts: tuple[Path, ...] = ()) -> Shaped:
    """One line that runs left to right, in which Arabic and Hebrew words run their own way."""
    glyphs, x = [], 0.0
    letters = zip(text, _backwards(text), _scripts(text, extra_fonts), strict=True)
    for backwards, stretch in groupby(letters, key=lambda letter: letter[1]):
        runs = [
            (font, "".join(letter[0] for letter in run))
            for (font, _), run in groupby(stretch, key=lambda letter: letter[2])
        ]
        for font, run in reversed(runs) if backwards else runs:
            buffer = hb.Buffer()
            buffer.add_str(run)
            buffer.direction = "rtl" if backwards else "ltr"
            buffer.guess_segment_properties()
            hb.shape(font, buffer)
            for glyph, place in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
                glyphs.append((font, glyph.codepoint, x + place.x_offset, float(place.y_offset)))
                x += place.x_advance
    return Shaped(tuple(glyphs), x / _EM)


def _backwards(text: str) -> list[bool]:
    """Spaces and punctuation run right to left only between two letters that do."""
    ways = {"R": True, "AL": True, "L": False, "EN": False, "AN": False}
    strong: list[bool | None] = []
    for letter in text:
        kind = unicodedata.bidirectional(letter)
        strong.append(strong[-1] if kind == "NSM" and strong else ways.get(kind))
    result: list[bool] = []
    for place, way in enumerate(strong):
        if way is None:
            following = next((w for w in strong[place:] if w is not None), False)
            way = following and bool(result) and result[-1]
        result.append(way)
    return result


def _scripts(text: str, extra_fonts: tuple[Path, ...]) -> list[tuple[Any, str]]:
    """Each letter's font and script. Marks and spaces stay with the letter before them."""
    result: list[tuple[Any, str]] = []
    for letter in text:
        if result and not letter.isalpha() and result[-1][0].get_nominal_glyph(ord(letter)):
            result.append(result[-1])
            continue
        fonts = (_font(name) for name in (*extra_fonts, "FiraGO", "Noto Sans", "Noto Sans CJK"))
        font = next((f for f in fonts if f.get_nominal_glyph(ord(letter))), _font("FiraGO"))
        result.append((font, unicodedata.name(letter, "").split(" ")[0]))
    return result


@cache
def _font(name: Path | str) -> Any:
    if isinstance(name, Path):
        try:
            data = name.read_bytes()
        except OSError as error:
            raise PermanentError(f"cannot read {name}: {error.strerror}; check `fonts`") from None
    elif name == "Noto Sans CJK":
        data = hb.Blob.from_file_path(str(noto_cjk_sans_jp_regular.FONT_PATH))
    else:
        data = pymupdf_fonts.myfont({"FiraGO": "figo", "Noto Sans": "notos"}[name])
    font = hb.Font(hb.Face(data))
    font.scale = (_EM, _EM)
    return font


class _Tracer:
    """A pen in fontTools' sense, which HarfBuzz drives."""

    def __init__(self) -> None:
        self.path = PDFPathObject()
        self.x = self.y = 0.0
        self._at = (0.0, 0.0)

    def _place(self, *points: tuple[float, float]) -> list[float]:
        self._at = points[-1]
        return [v for x, y in points for v in ((x + self.x) / _EM, (y + self.y) / _EM)]

    def moveTo(self, point: tuple[float, float]) -> None:  # noqa: N802
        self.path.moveTo(*self._place(point))

    def lineTo(self, point: tuple[float, float]) -> None:  # noqa: N802
        self.path.lineTo(*self._place(point))

    def curveTo(self, *points: tuple[float, float]) -> None:  # noqa: N802
        self.path.curveTo(*self._place(*points))

    def qCurveTo(self, control: tuple[float, float], end: tuple[float, float]) -> None:  # noqa: N802
        # PDF has only cubic curves; this one is the same curve.
        near = [((x + 2 * control[0]) / 3, (y + 2 * control[1]) / 3) for x, y in (self._at, end)]
        self.curveTo(*near, end)

    def closePath(self) -> None:  # noqa: N802
        self.path.close()
