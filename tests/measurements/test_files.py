"""What a file's rows become, and what is refused."""

import datetime as dt
import json
import re
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from typer.testing import CliRunner

from admin.measurements import app
from clinical.errors import UnreadableError
from clinical.records import COLUMNS
from config.settings import load
from tests.measurements.desk import HEADER, seeded
from tests.servers import REPOSITORY

HUMPHREY = """<?xml version="1.0"?><CZM-XML xmlns="http://www.meditec.zeiss.com/czm">
<CZM_HFA_EMR_IOD><patient_id>P</patient_id><laterality>L</laterality>
<study_date>2003-06-12</study_date><test_date>2024-03-15</test_date>
<test_name>24-2 SITA-Standard</test_name><fixation_trials>15</fixation_trials>
<fixation_errors>2</fixation_errors><mean_deviation>-0.52</mean_deviation>
</CZM_HFA_EMR_IOD></CZM-XML>"""


def test_a_german_spreadsheet_gives_the_same_exams_as_a_clean_file(desk):
    desk.load(f"{HEADER},md,bmo_area", "007,R,2024-02-01,-2.5,", "7,L,2024-03-15,,1.95")
    clean = desk.read
    saved = "Augenklinik\r\n\r\nPatient ID;EYE;Date;MD [dB];BMO area [mm²]\r\n"
    saved += "007;OD;01.02.2024;-2,5;n/a\r\n;;;;\r\n7;links;15.03.2024;;1,95\r\n"
    assert desk.load_bytes(saved.encode("cp1252")).known == 2
    assert desk.read == clean
    assert desk.usable("007") == {"R md": -2.5}


def test_an_ambiguous_date_refuses_the_whole_file_and_names_the_option(desk):
    lines = (f"{HEADER},md", "Q,R,2024-01-01,-1", "P,R,01/02/2024,-1")
    with pytest.raises(UnreadableError, match=r"line 3, 01/02/2024.*--date-order"):
        desk.load(*lines)
    assert desk.rows() == []
    desk.load(*lines, date_order="month-first")
    assert desk.history().exams[0].date == dt.date(2024, 1, 2)


@pytest.mark.parametrize("clock", ["", " 9:05", " 14:30:00"])
def test_a_later_date_settles_the_order_unless_another_contradicts_it(desk, clock):
    lines = (f"{HEADER},md", f"P,R,1/2/24{clock},-1", f"Q,R,13/2/24{clock},-1")
    desk.load(*lines)
    assert desk.history().exams[0].date == dt.date(2024, 2, 1)
    with pytest.raises(UnreadableError, match="day-first, not month-first"):
        desk.load(*lines, date_order="month-first")
    with pytest.raises(UnreadableError, match="day-first and others month-first"):
        desk.load(*lines, f"S,R,02/13/2024{clock},-1")


def test_bad_rows_are_named_by_line_and_cost_no_good_one(desk):
    outcome = desk.load(
        f"{HEADER},md,rnfl_global",
        ",R,2024-01-01,-1,",
        "A,OU,2024-01-01,-1,",
        "A,R,2024-02-30,-1,",
        "A,R,2024-01-01,-1,5,98",
        "1.23E+11,R,2024-01-01,-1,",
        "P,R,2024-01-01,-1,0.098",
        "P,L,2024-01-01,,98",
    )
    assert [(r.line, r.bad) for r in desk.remarks] == [(line, True) for line in range(2, 8)]
    assert (outcome.bad, outcome.new) == (6, 2)
    assert desk.usable() == {"R md": -1, "L rnfl_global": 98}
    assert "check the unit" in desk.refusals()


@pytest.mark.parametrize(
    ("columns", "good", "wrong", "reason", "bad"),
    [
        ("cdr_vertical", "0.6", "6", "outside 0 to 1", True),
        ("rnfl_global,rnfl_ti", "90,120", "90,0", "rnfl_ti 0 is outside", True),
        ("rnfl_global,circle_diameter", "90,3.5", "80,4.1", "4.1 mm circle", False),
        ("bmo_mrw,oct_quality", "250,15", "250,14", "poor scan", False),
        ("disc_area,hrt_sd", "2.1,20", "2.1,55", "poor scan", False),
        ("md,field_pattern", "-2,Central 30-2", "-2,10-2 SITA", "pattern is '10-2", False),
        ("md,field_pattern", "-2,24-2C", "-2,24-2 SITA-SWAP", "white-on-white", False),
        ("md,fixation_losses", "-2,3/15", "-2,4/15 xx", "26.7 % fixation losses", False),
        ("md,false_positives", "-2,15", "-2,16%", "false positives", False),
        ("md,false_negatives", "-2,0", "-2,0.4", "fraction or a percentage", True),
        ("md,device", "-2,HFA3", "2,Octopus 900", "Octopus", False),
        ("md,mean_defect", "-2,", ",2", "opposite sign", False),
        ("sphere,cylinder", "-1.5,DS", ",-1", "needs its sphere", True),
        ("sphere,cylinder", "plano,-1", ",-1", "needs its sphere", True),
    ],
)
def test_a_wrong_value_is_refused_with_its_reason(desk, columns, good, wrong, reason, bad):
    desk.load(f"{HEADER},{columns}", f"G,R,2024-01-01,{good}", f"P,R,2024-01-01,{wrong}")
    [remark] = desk.remarks
    assert (remark.line, remark.bad) == (3, bad)
    assert reason in remark.reason
    assert reason in desk.refusals()
    assert desk.usable() == {}
    assert desk.usable("G")


def test_limits_are_settings_and_a_mean_defect_can_be_negated(desk):
    desk.configure(
        measurements={"reliability": {"mean_defect": "negate", "max_false_positives": 33}}
    )
    desk.load(f"{HEADER},MS,MD,sLV,false_positives", "P,R,2024-01-01,20,7.5,3,20")
    assert desk.usable() == {"R md": -7.5}


def test_a_mapping_reads_another_devices_export(desk):
    columns = {"patient_id": "Pat-Nr.", "eye": "Auge", "disc_area": "ag", "rnfl_global": "RNFL"}
    hrt = {"name": "HRT", "columns": columns, "scale": {"rnfl_global": 1000}, "issuer": "EYE"}
    desk.configure(measurements={"formats": [hrt]})
    desk.load("Pat-Nr.;Auge;Date;ag;RNFL;MD", "P;L;2024-01-01;2,31;0,098;5")
    assert desk.usable() == {"L disc_area": 2.31, "L rnfl_global": 98}
    assert {(e.source, e.patient.issuer) for e in desk.history().exams} == {("HRT", "EYE")}


def test_only_the_inner_circle_of_a_heyex_scan_is_used_whenever_the_others_come(desk):
    header = "PatientID,Eye,ExamDate,ImageID,Quality,Diameter [mm],RNFLMean_G,RNFLMean_TI"
    desk.load(header, "P,R,03/15/2024,9,28,3.5,98,140", "P,R,03/15/2024,9,28,4.1,85,130")
    assert desk.load(header, "P,R,03/15/2024,9,28,4.7,75,120").bad == 0
    assert desk.usable() == {"R rnfl_global": 98, "R rnfl_ti": 140}


def test_the_real_heyex_export_gives_rim_widths_and_no_refraction(desk, shared):
    outcome = desk.load_file(shared / "data/devices/heyex_mrw_export.csv")
    assert (outcome.new, outcome.empty, outcome.bad) == (11, 1, 0)
    assert "Refraction" in outcome.notes[0]
    assert desk.usable("TST002") == {"R bmo_mrw": 263.07, "R bmo_area": 2.68}
    assert desk.usable("TST009") == {"R bmo_area": 2.84}


def test_a_humphrey_field_is_dated_by_its_test(desk):
    desk.load_bytes(HUMPHREY.encode(), "field.XML")
    assert desk.usable() == {"L md": -0.52}
    assert desk.history().exams[0].date == dt.date(2024, 3, 15)


def test_the_real_humphrey_exports(desk, shared):
    folder = shared / "data/devices"
    desk.load_file(folder / "hfa_right.xml")
    assert "20 % false positives" in desk.refusals("1000001")
    desk.configure(measurements={"reliability": {"max_false_positives": 33}})
    desk.load_file(folder / "hfa_right.xml")
    assert desk.usable("1000001") == {"R md": -0.52}
    with pytest.raises(UnreadableError, match="damaged"):
        desk.load_file(folder / "hfa_no_patient_id.xml")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("t.csv", b"", "holds no table"),
        ("t.csv", b"name,eye,date,md\n", "no column is named patient_id"),
        ("t.csv", b"patient_id,eye,date,iop\n", "named after a measurement"),
        ("t.csv", b"patient_id,eye,date,md,MD\n", "two columns `md`"),
        ("t.xlsx", b"PK\x03\x04 cut short", "no intact xlsx"),
        ("t.xls", b"\xd0\xcf\x11\xe0", "save it as xlsx or CSV"),
        ("t.xml", b"<HEDX/>", "no Humphrey"),
        ("t.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(desk, name, content, reason):
    with pytest.raises(UnreadableError, match=reason):
        desk.load_bytes(content, name)


_CELL = (
    st.sampled_from(["", "1", "0.5", "98", "-3", "2/15", "n/a", "12:00", "1/2/2024"]) | st.text()
)


@seeded(100)
@given(st.dictionaries(st.sampled_from(COLUMNS[3:]), _CELL, min_size=1, max_size=6))
def test_whatever_the_cells_hold_no_impossible_value_is_read(desk, row):
    text = f"{HEADER},{','.join(row)}\nP,R,2024-01-01,{','.join(row.values())}\n"
    with suppress(UnreadableError):
        desk.load_bytes(text.encode(), dry_run=True)
    assert not any(m.impossible(value) for exam in desk.read for m, value in exam.values.items())


@seeded(100)
@given(st.sampled_from(["t.csv", "t.xml"]), st.integers(0, 400), st.binary(max_size=8))
@example("t.csv", 182, b"\0")
def test_a_damaged_file_is_read_or_refused(desk, name, at, damage):
    whole = (
        HUMPHREY if name == "t.xml" else f"{HEADER},md\n" + "P,R,2024-01-01,-1\n" * 22
    ).encode()
    with suppress(UnreadableError):
        outcome = desk.load_bytes(whole[:at] + damage + whole[at + 1 :], name, dry_run=True)
        # A bad row that names its eye and day is stored too, so that reports can say why.
        assert 0 <= outcome.rows - outcome.empty - outcome.new <= outcome.bad


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.csv").write_text(f"{HEADER},md,iop\n007,R,2024-01-01,-1,15\n")
    (tmp_path / "bad.csv").write_text(f"{HEADER},md\n007,R,2024-01-01,-2\n008,X,2024-01-01,-2\n")

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == status
        return result.output

    def items(*arguments, status=0):
        return [json.loads(line) for line in run(*arguments, "--json", status=status).splitlines()]

    shown = run("import", "--dry-run", "good.csv")
    assert "line 2: 007, R, 2024-01-01, visual field: md=-1" in shown
    assert "columns that are not read: iop" in shown
    assert items("imports") == []
    assert "absent.csv: nothing was imported" in run("import", "absent.csv", "good.csv", status=1)
    error, summary = items("import", "bad.csv", status=1)
    assert (error["line"], summary["new"], summary["import_id"]) == (3, 1, 2)
    assert [exam["state"] for exam in items("show", "007")] == ["replaced", "current"]
    run("withdraw", "2")
    assert [batch["state"] for batch in items("imports")] == ["withdrawn", "stored"]
    assert "current    md=-1" in run("show", "007")


def test_the_documented_settings_load(tmp_path):
    page = (REPOSITORY / "docs/measurements.md").read_text()
    (tmp_path / "a.toml").write_text("".join(re.findall("```toml(.*?)```", page, re.DOTALL)))
    settings = load(tmp_path / "a.toml")
    routes = settings.measurements
    assert all((routes.formats, routes.folder, routes.hospital, settings.hl7.codes))
