"""The watched folder, on a clock that the tests turn."""

import pytest

from config.measurements import WatchedFolder
from tests.measurements.desk import HEADER
from tests.measurements.test_files import HUMPHREY
from worker.measurements.folder import Watcher

WHOLE = f"{HEADER},md\nP,R,2024-01-01,-12.5\n"


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "inbox"


@pytest.fixture
def look(desk, inbox):
    watcher = Watcher(desk.site, WatchedFolder(path=inbox))

    def look(*times):
        for now in times:
            watcher.look(now)
        return sorted(str(p.relative_to(inbox)) for p in inbox.rglob("*") if p.is_file())

    return look


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [("a.csv", WHOLE, {"R md": -12.5}), ("a.xml", HUMPHREY, {"L md": -0.52})],
)
def test_a_half_written_file_waits(desk, inbox, look, name, text, values):
    (inbox / name).write_text(text[:-4])
    assert look(0, 10, 60) == [name]
    (inbox / name).write_text(text)
    assert look(61, 65) == [name]
    assert desk.rows() == []
    assert look(66) == [f"imported/{name}"]
    assert desk.usable() == values


def test_a_last_line_without_its_end_is_taken_after_the_long_wait(desk, inbox, look):
    (inbox / "a.csv").write_text(WHOLE.strip())
    assert look(0, 10, 120) == ["imported/a.csv"]
    assert desk.usable() == {"R md": -12.5}


def test_bad_files_are_put_aside_with_their_reasons(desk, inbox, look):
    (inbox / "a.csv").write_text(f"{WHOLE}Q,X,2024-01-01,-1\n")
    (inbox / "b.xml").write_text("<cut")
    assert look(0, 120) == [f"rejected/{n}" for n in ("a.csv", "a.csv.log", "b.xml", "b.xml.log")]
    assert "line 3: eye" in (inbox / "rejected/a.csv.log").read_text()
    assert "damaged" in (inbox / "rejected/b.xml.log").read_text()
    assert desk.usable() == {"R md": -12.5}


def test_a_name_may_come_again_and_other_files_are_left_alone(desk, inbox, look):
    others = [".a.csv", "a.csv.part", "a.tif", "~$a.xlsx"]
    for name in [*others, "a.csv"]:
        (inbox / name).write_text(WHOLE)
    look(0, 200)
    (inbox / "a.csv").write_text(WHOLE.replace("-12.5", "-11"))
    assert look(201, 400) == sorted([*others, "imported/a.csv", "imported/a-2.csv"])
    assert desk.usable() == {"R md": -11}


def test_rows_that_follow_a_long_pause_are_not_lost(desk, inbox, look):
    with (inbox / "a.csv").open("w", buffering=1) as writer:
        writer.write(WHOLE)
        assert look(0, 10) == ["imported/a.csv"]
        writer.write("P,L,2024-01-01,-3\n")
    assert look(20, 30) == ["imported/a.csv"]
    assert desk.usable() == {"R md": -12.5, "L md": -3}


def test_a_file_that_cannot_be_moved_is_read_once_and_blocks_no_other(desk, inbox, look, caplog):
    (inbox / "rejected").rmdir()
    (inbox / "rejected").touch()
    (inbox / "a.csv").write_text("nothing of use\n")
    (inbox / "b.csv").write_text(WHOLE)
    assert look(0, 200, 400) == ["a.csv", "imported/b.csv", "rejected"]
    assert caplog.messages.count("folder_file_not_moved") == 1
