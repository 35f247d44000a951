import datetime as dt
from io import BytesIO

import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pynetdicom import evt

from clinical.errors import PermanentError, RetriableError
from dicom_io.classes import PHOTOGRAPH_CLASSES
from dicom_io.query import FIND, Archive
from tests import servers
from tests.outputs.examples import STUDY, pacs, rendered, report
from tests.outputs.peers import Pacs

LIMIT = 3
PHOTOGRAPH = uid.OphthalmicPhotography8BitImageStorage
STUDIES = {  # UID: patient, date, time
    STUDY.uid: ("007", "20260309", "101500"),
    "2.25.1": ("A*", "20200101", ""),
    "2.25.2": ("AB", "20200102", ""),
    "2.25.3": ("A?", "20210630", "0800"),
    "2.25.4": ("ABC", "20210701", "0800"),
    **{f"2.25.5{n}": (f"P{n}", "20220505", f"09000{n}.5") for n in range(8)},
}


def instance(study, patient, date, time, modality="OP", sop_class=PHOTOGRAPH, series=1):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, uid.generate_uid()
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study, f"{study}.{series}"
    dataset.PatientID, dataset.StudyDate, dataset.StudyTime = patient, date, time
    dataset.Modality = modality
    dataset.add_new("PixelData", "OB", encapsulate([b"never decoded!"]))
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.fixture(scope="module")
def receiver():
    with Pacs(classes=PHOTOGRAPH_CLASSES) as peer:
        peer.ae.require_called_aet = False
        yield peer


@pytest.fixture(scope="module")
def crowded(receiver):
    """An Orthanc that cuts its answers short."""
    known = {"us": ["OPTICDISC", "127.0.0.1", receiver.port]}
    with servers.Orthanc(LimitFindResults=LIMIT, DicomModalities=known) as orthanc:
        own = (STUDY.uid, *STUDIES[STUDY.uid])
        for file in (
            *(instance(study, *rest) for study, rest in STUDIES.items()),
            instance("2.25.6", "007", "20230101", "", "CT", uid.CTImageStorage),
            instance(*own, sop_class=uid.RawDataStorage),
            instance(*own, "XC", uid.VLPhotographicImageStorage, series=2),
            instance(*own, "OPT", uid.OphthalmicTomographyImageStorage, series=3),
            *(output.data for output in rendered(report(), pacs())),
        ):
            orthanc.request("/instances", file)
        yield orthanc


@pytest.fixture
def archive(crowded):
    with Archive(pacs(port=crowded.port), "OPTICDISC") as archive:
        yield archive


def test_every_study_is_found_although_answers_are_cut_short(archive):
    assert sorted(archive.find(None, None, None)) == sorted(STUDIES)


def test_an_archive_that_cuts_answers_without_saying_so_is_found_out():
    days = [f"202001{day:02}" for day in range(1, 21)]

    def on_find(event):
        first, _, last = event.identifier.StudyDate.partition("-")
        for day in [day for day in days if first <= day <= (last or "9")][:LIMIT]:
            match = Dataset()
            match.StudyDate, match.StudyInstanceUID = day, f"2.25.{day}"
            yield 0xFF00, match

    with Pacs(classes=[FIND]) as peer:
        peer.server.bind(evt.EVT_C_FIND, on_find)
        with Archive(pacs(port=peer.port), "OPTICDISC") as archive:
            assert archive.find(None, None, None) == [f"2.25.{day}" for day in days]


def test_dates_include_their_ends(archive):
    assert archive.find(None, dt.date(2020, 1, 2), dt.date(2021, 6, 30)) == ["2.25.2", "2.25.3"]
    assert archive.find(None, dt.date(2023, 1, 1), None) == [STUDY.uid]
    assert archive.find(None, None, dt.date(2020, 1, 1)) == ["2.25.1"]


def test_wildcards_in_a_patient_id_stay_literal(archive):
    found = [archive.find(patient, None, None) for patient in ("A*", "A?", "*", "007")]
    assert found == [["2.25.1"], ["2.25.3"], [], [STUDY.uid]]


def test_get_brings_the_photographs_alone_and_untranscoded(archive):
    files = []
    assert archive.get(STUDY.uid, files.append) == 2
    datasets = [dcmread(BytesIO(file)) for file in files]
    assert {d.SOPClassUID for d in datasets} == {PHOTOGRAPH, uid.VLPhotographicImageStorage}
    assert {d.file_meta.TransferSyntaxUID for d in datasets} == {uid.JPEGBaseline8Bit}


def test_a_file_that_cannot_be_kept_fails_the_get(archive):
    def full(_):
        raise RetriableError("the disk is full")

    with pytest.raises(RetriableError, match="disk is full"):
        archive.get(STUDY.uid, full)
    assert archive.get("2.25.1", lambda _: None) == 1


def test_move_sends_the_photographs_or_says_why_not(archive, crowded, receiver):
    assert archive.move(STUDY.uid, "OPTICDISC") == 2
    assert sorted(d.Modality for d in receiver.datasets) == ["OP", "XC"]
    receiver.script.append(0xA700)
    with pytest.raises(RetriableError):
        archive.move("2.25.1", "OPTICDISC")
    impatient = Archive(pacs(port=crowded.port, timeout_seconds=2), "OPTICDISC")
    with impatient, pytest.raises(RetriableError, match="knows that AE title"):
        impatient.move("2.25.1", "UNKNOWN")


def test_an_answer_that_cannot_be_completed_is_not_passed_off_as_whole():
    known = {"us": ["OPTICDISC", "127.0.0.1", servers.free_port()]}
    with servers.Orthanc(LimitFindResults=LIMIT, DicomModalities=known) as orthanc:
        for number, day in enumerate([1, 2, 3, *[4] * (LIMIT + 1)]):
            orthanc.request("/instances", instance(f"2.25.{number}", "P", f"2020010{day}", "0800"))
        with Archive(pacs(port=orthanc.port), "OPTICDISC") as archive:
            with pytest.raises(PermanentError, match="raise its limit"):
                archive.find(None, None, None)
            assert len(archive.find(None, None, dt.date(2020, 1, 3))) == 3


def test_no_answer_is_lost_when_requests_follow_closely(crowded):
    with Archive(pacs(port=crowded.port, timeout_seconds=5), "OPTICDISC") as archive:
        assert [archive.find("AB", None, None) for _ in range(200)] == [["2.25.2"]] * 200
