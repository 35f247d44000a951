from dataclasses import replace
from pathlib import Path

import pytest

from clinical.measurements import Measurement
from clinical.patient import Eye
from models.cohort import CohortError, Label, Row, read_cohort, write_cohort
from models.training.split import by_patient


def test_a_german_spreadsheet_reads_like_a_plain_one(tmp_path):
    path = tmp_path / "cohort.csv"
    text = "Image;Patient;Eye;Label;MD [dB];RNFL global\r\n"
    text += "bilder\\ä.jpg;007;OD;No glaucoma;-1,5;n/a\r\n"
    path.write_text(text, encoding="utf-8-sig")
    [row] = read_cohort(path)
    assert (row.image, row.patient) == (tmp_path / "bilder/ä.jpg", "007")
    assert (row.eye, row.label, row.problem) == (Eye.RIGHT, Label.NO_GLAUCOMA, None)
    assert row.values == {Measurement.MD: -1.5}


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ({"rnfl_global": "0.098"}, "check the unit"),
        ({"rnfl_global": "inf"}, "check the unit"),
        ({"md": "poor"}, "not a number"),
        ({"md": "1", "label": "1"}, "none of glaucoma"),
        ({"md": "1", "eye": "both"}, "eye `both`"),
        ({"md": "1", "mask": "m.png"}, "needs its image"),
    ],
)
def test_a_senseless_cell_spoils_only_its_row(table, cells, problem):
    bad, good = read_cohort(table([cells, {"md": "-2"}]))
    assert bad.problem.startswith("line 2") and problem in bad.problem
    assert good.problem is None


@pytest.mark.parametrize(("text", "message"), [("a,b\n1,2\n", "header"), ("image,md\n", "no rows")])
def test_a_table_that_is_no_cohort_is_refused(tmp_path, text, message):
    (tmp_path / "other.csv").write_text(text)
    with pytest.raises(CohortError, match=message):
        read_cohort(tmp_path / "other.csv")


def test_a_written_cohort_finds_its_files_from_another_folder(table, tmp_path):
    cells = {"image": "a.png", "mask": "m.png", "cup_drawn": "no", "md": "-3.25", "age": "61"}
    [row] = read_cohort(table([cells]))
    (tmp_path / "parts").mkdir()
    write_cohort(tmp_path / "parts/test.csv", [row])
    [again] = read_cohort(tmp_path / "parts/test.csv")
    assert (
        replace(again, file=row.file, image=again.image.resolve(), mask=again.mask.resolve()) == row
    )


def test_the_split_keeps_patients_whole_and_ignores_the_order_of_rows():
    rows = [
        Row(patient=f"{source}{n}", source=source, label=label, image=Path(f"{source}{n}{label}"))
        for source in "abc"
        for n in range(50)
        for label in (Label.GLAUCOMA, Label.SUSPECT)
    ]
    options = {"test_only": ["b"], "train_only": ["c"]}
    split = by_patient(rows, **options)
    train, validation, test = ({row.patient for row in part} for part in vars(split).values())
    assert not (train & validation or train & test or validation & test)
    assert [sum(patient[0] == source for patient in test) for source in "abc"] == [10, 50, 0]
    assert {row.patient for row in by_patient(rows[::-1], **options).test} == test
    assert {row.patient for row in by_patient(rows, seed=1, **options).test} != test
