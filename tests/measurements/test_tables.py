"""Tables and cells as people save them."""

import csv
import datetime as dt
import io
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinical.errors import UnreadableError
from clinical.patient import Eye
from config import cells
from config.tables import read_table
from tests.measurements.desk import seeded

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize(
    ("text", "unit", "number"),
    [
        ("-1,25", "", -1.25),
        (" −2.5 dB", "dB", -2.5),
        ("+.75", "D", 0.75),
        ("98um", "µm", 98),
        ("1.9 mm2", "mm²", 1.9),
        ("9.8E+01", "", 98),
        ("N/A", "", None),
    ],
)
def test_numbers(text, unit, number):
    assert cells.parse_number(text, unit) == number


@pytest.mark.parametrize("text", ["inf", "1e999", "1 2", "1_0", "<5", "0.098 mm", "1.2.3", "#REF!"])
def test_what_is_no_number_is_not_guessed(text):
    with pytest.raises(ValueError, match="is not a number in µm"):
        cells.parse_number(text, "µm")


def test_eyes():
    assert {cells.parse_eye(text) for text in ("r", "O.D.", "Right eye")} == {Eye.RIGHT}
    assert {cells.parse_eye(text) for text in ("L", "os", " LEFT ")} == {Eye.LEFT}
    with pytest.raises(ValueError, match="not one eye"):
        cells.parse_eye("OU")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-15", "2024/3/15", "20240315", "15.03.2024", "15. 3. 24", "15/03/2024"),
        *("3/15/2024 2:30 PM", "15-Mar-24", "March 15, 2024", "45366", "2024-03-15T23:30:00-08:00"),
    ],
)
def test_dates(text):
    assert cells.parse_date(text) == dt.date(2024, 3, 15)


@pytest.mark.parametrize("text", ["2024", "March 2024", "2024-03", "30.02.2024", "24-03-15", "7"])
def test_part_of_a_date_is_not_filled_in(text):
    with pytest.raises(ValueError, match="is not a date"):
        cells.parse_date(text)


@seeded(300)
@given(st.text() | st.text("0123456789-./:, TMarPe+"))
def test_any_cell_gives_a_value_or_a_value_error(text):
    for parse, kind in (
        (cells.parse_number, float),
        (cells.parse_date, dt.date),
        (cells.parse_time, dt.time),
        (cells.parse_eye, Eye),
    ):
        with suppress(ValueError):
            assert isinstance(parse(text), kind | None)


@seeded(80)
@given(
    st.lists(st.lists(st.text('ab7,;"\nüµ', min_size=1), min_size=2, max_size=2), max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["", "Export, 2024\r\n\r\n"]),
)
def test_cells_survive_every_way_of_saving(tmp_path, rows, separator, encoding, title):
    rows = [[f"x{cell}x" for cell in row] for row in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["Patient ID", "Note [µm]"], *rows])
    (tmp_path / "t.csv").write_bytes((title + text.getvalue()).encode(encoding))
    table = read_table(tmp_path / "t.csv", ["patient_id"])
    assert table.columns == ("patient_id", "note")
    assert [row for _, row in table.rows()] == rows


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_longer_than_the_sample_keeps_its_encoding(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("id,name\n" + "1,üüüüüü\n" * 40_000, encoding)
    assert {row[1] for _, row in read_table(tmp_path / "t.csv").rows()} == {"üüüüüü"}


def test_line_numbers_count_titles_gaps_and_quoted_line_ends(tmp_path):
    (tmp_path / "t.csv").write_text('Title\nid,note\n1,"a\nb"\n\n,\n2\n')
    rows = list(read_table(tmp_path / "t.csv").rows())
    assert rows == [(3, ["1", "a\nb"]), (7, ["2", ""])]


def test_a_stray_quote_is_named_rather_than_swallowing_rows(tmp_path):
    (tmp_path / "t.csv").write_text('id,note\n1,a\n2,"b\n3,c\n')
    with pytest.raises(UnreadableError, match="line 3 has a stray quote"):
        list(read_table(tmp_path / "t.csv").rows())


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet()
    sheet.append(["ID", "Day", "Share"])
    sheet.append([7, dt.date(2024, 3, 15), 0.15])
    sheet["A2"].number_format, sheet["C2"].number_format = "000", "0%"
    workbook.save(tmp_path / "t.xlsx")
    [(_, row)] = read_table(tmp_path / "t.xlsx", ["id"]).records()
    assert row == {"id": "007", "day": "2024-03-15T00:00:00", "share": "15%"}

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(UnreadableError, match="several sheets"):
        read_table(tmp_path / "t.xlsx", ["id"])
