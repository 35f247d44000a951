"""Drawing on the page, in points from its top left corner."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Literal

from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas

from clinical.assessment import Point
from clinical.wording import plain
from worker.drawing.lettering import shape

Colour = tuple[float, float, float]
Align = Literal["left", "centre", "right"]

INK: Colour = (0.09, 0.1, 0.12)
MUTED: Colour = (0.36, 0.38, 0.42)
RULE: Colour = (0.8, 0.81, 0.83)
WASH: Colour = (0.95, 0.955, 0.965)
WHITE: Colour = (1, 1, 1)

BODY = 7.5
SMALL = 6.5
LEADING = 1.25
_LONGEST = 2000  # characters of one text; no page could show more


class Pen:
    def __init__(self, canvas: Canvas, fonts: tuple[Path, ...]) -> None:
        self._canvas = canvas
        self._fonts = fonts
        canvas.setLineJoin(1)

    def width(self, text: str, size: float, bold: bool = False) -> float:
        if _standard(text):
            return stringWidth(text, _face(bold), size)
        return shape(text, self._fonts).width * size

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = BODY,
        *,
        bold: bool = False,
        colour: Colour = INK,
        align: Align = "left",
        within: float | None = None,
    ) -> float:
        """One line on the baseline `y`, shrunk and then cut to fit. Returns its width."""
        text = plain(text)[:_LONGEST]
        width = self.width(text, size, bold)
        if within is not None and width > within:
            size *= max(within / width, 0.7)
            while len(text) > 1 and (width := self.width(text, size, bold)) > within + 0.01:
                text = text[: min(int(len(text) * within / width), len(text) - 2)] + "…"
        x -= width * {"left": 0, "centre": 0.5, "right": 1}[align]
        self._canvas.setFillColorRGB(*colour)
        if _standard(text):
            self._canvas.setFont(_face(bold), size)
            self._canvas.drawString(x, -y, text)
        else:
            self._outlines(x, y, text, size)
        return width

    def wrap(self, text: str, width: float, size: float = BODY, bold: bool = False) -> list[str]:
        lines: list[str] = []
        space, filled = self.width(" ", size, bold), width
        for word in plain(text)[:_LONGEST].split():
            length = self.width(word, size, bold)
            if filled + space + length <= width:
                lines[-1] += f" {word}"
                filled += space + length
            else:
                lines.append(word)
                filled = length
        return lines

    def paragraphs(
        self,
        x: float,
        y: float,
        texts: Sequence[str],
        width: float,
        height: float,
        size: float = BODY,
        *,
        bold: bool = False,
        colour: Colour = INK,
    ) -> float:
        """Smaller if need be, and saying so if it is cut. Returns the y below it."""
        for scaled in (size, size * 0.9, size * 0.8):
            lines = [line for text in texts for line in self.wrap(text, width, scaled, bold)]
            room = max(int(height / (scaled * LEADING)), 1)
            if len(lines) <= room:
                break
        else:
            lines[room - 1 :] = ["… The structured report has the rest."]
        for line in lines:
            self.text(x, y + scaled, line, scaled, bold=bold, colour=colour, within=width)
            y += scaled * LEADING
        return y

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        fill: Colour | None,
        edge: Colour | None = None,
        thickness: float = 0.5,
    ) -> None:
        self._style(fill, edge, thickness)
        self._canvas.rect(x, -y - height, width, height, int(bool(edge)), int(bool(fill)))

    def dot(self, x: float, y: float, radius: float, fill: Colour, edge: Colour = WHITE) -> None:
        self._style(fill, edge, 0.5)
        self._canvas.circle(x, -y, radius, 1, 1)

    def line(
        self,
        points: Sequence[Point],
        colour: Colour = RULE,
        thickness: float = 0.5,
        *,
        dash: Sequence[float] = (),
        closed: bool = False,
        fill: Colour | None = None,
    ) -> None:
        path = self._canvas.beginPath()
        path.moveTo(points[0][0], -points[0][1])
        for x, y in points[1:]:
            path.lineTo(x, -y)
        if closed:
            path.close()
        self._style(fill, colour, thickness)
        if dash:
            self._canvas.setDash(list(dash))
        self._canvas.drawPath(path, 1, int(bool(fill)))
        if dash:
            self._canvas.setDash([])

    def picture(self, x: float, y: float, side: float, jpeg: bytes) -> None:
        self._canvas.drawImage(ImageReader(BytesIO(jpeg)), x, -y - side, side, side)

    @contextmanager
    def clipped(self, x: float, y: float, side: float) -> Iterator[None]:
        self._canvas.saveState()
        path = self._canvas.beginPath()
        path.rect(x, -y - side, side, side)
        self._canvas.clipPath(path, 0, 0)
        yield
        self._canvas.restoreState()

    def _style(self, fill: Colour | None, edge: Colour | None, thickness: float) -> None:
        if fill:
            self._canvas.setFillColorRGB(*fill)
        if edge:
            self._canvas.setStrokeColorRGB(*edge)
            self._canvas.setLineWidth(thickness)

    def _outlines(self, x: float, y: float, text: str, size: float) -> None:
        canvas = self._canvas
        canvas.saveState()
        canvas.transform(size, 0, 0, size, x, -y)
        # With a blank to hang it on, the text can still be searched, copied and read aloud.
        canvas.addLiteral(f"/Span <</ActualText <FEFF{text.encode('utf-16-be').hex()}>>> BDC")
        canvas.setFont(_face(False), 1)
        canvas.drawString(0, 0, " " * len(text))
        if (outline := shape(text, self._fonts).outline()).getCode():
            canvas.drawPath(outline, 0, 1, fillMode=1)  # non-zero winding, as fonts assume
        canvas.addLiteral("EMC")
        canvas.restoreState()


def _face(bold: bool) -> str:
    return "Helvetica-Bold" if bold else "Helvetica"


def _standard(text: str) -> bool:
    return text.isascii() or len(text.encode("cp1252", "ignore")) == len(text)
