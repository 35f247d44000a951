import datetime as dt
import re
import zlib
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pypdfium2
import pytest
import reportlab

from clinical.assessment import Finding
from clinical.errors import PermanentError
from clinical.join import PassedOver
from clinical.measurements import ExamKind
from clinical.patient import Eye
from tests.outputs.examples import (
    PATIENT,
    ehr,
    graded,
    pacs,
    pixels,
    report,
    revised,
    ungradable,
)
from worker.drawing import page
from worker.drawing.lettering import shape
from worker.rendering import render


def words(report, pixels=pixels, **options):
    [sheet] = pypdfium2.PdfDocument(page.draw(report, None, pacs(**options), pixels))
    return sheet.get_textpage()


def halves(report, **options):
    text = words(report, **options)
    return [" ".join(text.get_text_bounded(x, 0, x + 297, 842).split()) for x in (0, 298)]


def test_the_right_eye_stands_on_the_left():
    first = report()
    left_half, right_half = halves(replace(first, eyes=first.eyes[::-1]))
    for expected in ("Right eye", "Glaucomatous-looking", "6 exams", "-4.62", "2025-02-03"):
        assert expected in left_half
        assert expected not in right_half
    for expected in ("Left eye", "Glaucoma not favoured", "Missing: HRT", "2024-01-05"):
        assert expected in right_half


def test_an_absent_an_ungradable_and_a_contradicted_eye_are_explained():
    left_half, right_half = halves(report(ungradable(Eye.LEFT, 1)))
    assert "No photograph in this study" in left_half
    assert "No finding The disc is out of focus" in right_half
    eye = graded(Eye.RIGHT, Finding.SUSPECT, 1)
    left_half, _ = halves(report(replace(eye, disc=replace(eye.disc, shown_eye=Eye.LEFT))))
    assert "WARNING: labelled right eye" in left_half
    assert "Photograph only" in left_half


def test_a_withdrawal_shows_neither_picture_nor_finding():
    def no_pixels(_):
        pytest.fail("a withdrawal must not show another patient's photograph")

    text = words(revised(report(), withdrawn="wrong patient"), no_pixels).get_text_range()
    assert "Reason: wrong patient" in text
    assert "looking" not in text


def test_pixels_are_asked_for_once_and_only_when_needed_and_may_be_gone():
    asked = []
    render(report(), None, pacs(outputs=["sr", "seg"]), asked.append)
    render(report(), None, ehr(), asked.append)
    assert asked == []
    assert len(render(report(), None, pacs(), asked.append)) == 5
    assert asked == [eye.photograph for eye in report().eyes]


@pytest.mark.parametrize("paper", ["a4", "letter"])
def test_the_fullest_report_stays_on_the_page_without_overprinting(paper):
    right = report().eyes[0]
    old = [PassedOver(k, dt.date(2020, 1, 1), "", "far too old " * 9) for k in ExamKind]
    assessment = replace(
        right.assessment,
        review=("look again at this " * 9,) * 5,
        contributions=right.assessment.contributions * 3,
    )
    right = replace(
        right,
        assessment=assessment,
        earlier=right.earlier * 9,
        join=replace(right.join, passed_over=tuple(old)),
    )
    unknown = [graded(None, Finding.PHYSIOLOGIC, n) for n in range(2, 9)]
    patient = replace(PATIENT, name="Example" * 9 + "^Patient", id="1234567890" * 6)
    full = report(right, *unknown, notes=("a long note " * 30,) * 3, patient=patient)
    text = words(full, paper=paper)
    width, height = text.page.get_size()
    assert round(height) == {"a4": 842, "letter": 792}[paper]
    boxes = [text.get_rect(n) for n in range(text.count_rects())]
    assert all(20 < b[0] < b[2] < width - 20 and 15 < b[1] <= b[3] < height - 15 for b in boxes)
    for a, b in combinations(boxes, 2):
        assert min(a[2], b[2]) - max(a[0], b[0]) < 0.5 or min(a[3], b[3]) - max(a[1], b[1]) < 0.5
    assert "not a certified medical device" in text.get_text_range()


@pytest.mark.parametrize(
    "name",
    ["Пример", "Παράδειγμα", "Ví dụ", "例子れい", "예시", "مثال", "דוגמה", "उदाहरण", "ตัวอย่าง"],
)
def test_names_in_other_scripts_have_glyphs_and_can_be_searched(name):
    assert all(glyph for _, glyph, _, _ in shape(name).glyphs)
    pdf = page.draw(
        report(ungradable(None, 1), patient=replace(PATIENT, name=name)), None, pacs(), pixels
    )
    assert (page.picture(pdf)[130:156, 70:300] < 128).any()
    assert name.encode("utf-16-be").hex().encode() in contents(pdf)


def contents(pdf):
    streams = re.findall(rb"/FlateDecode.*?stream\r?\n(.*?)endstream", pdf, re.DOTALL)
    return b"".join(map(zlib.decompress, streams))


def test_arabic_is_joined_and_runs_right_to_left():
    def glyphs(text):
        return [glyph for _, glyph, _, _ in shape(text).glyphs]

    assert glyphs("אב גד") == [*glyphs("ד"), *glyphs("ג"), *glyphs(" "), *glyphs("ב"), *glyphs("א")]
    assert set(glyphs("ببب")).isdisjoint(glyphs("ب"))


def test_a_sites_own_fonts_come_first_and_a_missing_one_is_named(tmp_path):
    vera = Path(reportlab.__file__).parent / "fonts/Vera.ttf"
    assert shape("Example", (vera,)).width != shape("Example").width
    assert shape("例", (vera,)).width == shape("例").width
    with pytest.raises(PermanentError, match="check `fonts`"):
        shape("例", (tmp_path / "absent.ttf",))
