import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import highdicom
import numpy as np
import pytest
from pydicom import dcmread, uid

from clinical import PRODUCT
from clinical.assessment import Finding
from clinical.patient import Eye, Patient
from clinical.study import Study
from dicom_io.photographs import read_photograph
from dicom_io.pixels import decode
from dicom_io.results import codes
from tests.outputs.examples import (
    CENTRE,
    COLUMNS,
    PATIENT,
    ROWS,
    STUDY,
    graded,
    pacs,
    rendered,
    report,
    revised,
    ungradable,
)
from tests.servers import program
from worker.rendering import render

NAME = "Пример^Пациент=例^患者"
FIRST = report(patient=replace(PATIENT, name=NAME))
CASES = {
    "first": (FIRST, None),
    "revision": (revised(FIRST), FIRST),
    "withdrawal": (revised(FIRST, withdrawn="wrong patient"), FIRST),
    "ungradable": (report(ungradable(Eye.LEFT, 1)), None),
    "unknown eyes": (report(*(graded(None, Finding.SUSPECT, n) for n in range(3))), None),
    "odd values": (
        report(
            patient=replace(PATIENT, name="a\r^a\\b^" + "c" * 80 + "^^^^d", sex="U"),
            study=replace(STUDY, id="1" * 30, description="é\x00\\" * 40),
            model_version="m\n" * 60,
        ),
        None,
    ),
}


def read(output):
    return dcmread(BytesIO(output.data))


def only(kind, report, previous=None, **options):
    return [read(o) for o in rendered(report, pacs(outputs=[kind], **options), previous)]


def validate(outputs, folder):
    for output in outputs:
        file = folder / "result.dcm"
        file.write_bytes(output.data)
        verdict = subprocess.run([program("dciodvfy"), file], capture_output=True)
        lines = verdict.stderr.decode(errors="replace").splitlines()
        assert [line for line in lines if "Error" in line] == [], output.kind
        assert verdict.returncode == 0
        for reader, *options in (["dsrdump", "+Pl"], ["dsr2html"]) if output.kind == "sr" else ():
            shown = subprocess.run(
                [program(reader), *options, file], capture_output=True, check=True
            )
            assert b"not a certified medical device" in shown.stdout
            assert b"E: " not in shown.stderr


@pytest.mark.parametrize("case", CASES)
def test_independent_tools_find_no_error(case, tmp_path):
    current, previous = CASES[case]
    outputs = rendered(current, pacs(), previous)
    outputs += rendered(current, pacs(outputs=["sr"], sr_class="comprehensive"), previous)
    assert {output.kind for output in outputs} >= {"sr", "pdf", "sc"}
    validate(outputs, tmp_path)


def test_results_for_the_visucam_file_are_valid_and_in_its_study(visucam, tmp_path):
    photograph = read_photograph(visucam)
    eye = replace(graded(Eye.RIGHT, Finding.PHYSIOLOGIC, 1), photograph=photograph)
    whole = report(eye, study=photograph.study, patient=photograph.patient)
    outputs = render(whole, None, pacs(), lambda _: decode(visucam))
    validate(outputs, tmp_path)
    source = dcmread(visucam, stop_before_pixels=True)
    for keyword in ("StudyInstanceUID", "PatientID", "IssuerOfPatientID", "PatientBirthDate"):
        assert [read(output)[keyword] for output in outputs] == [source[keyword]] * 4


def test_every_result_names_us_the_reports_patient_and_the_true_source_class():
    outputs = rendered(FIRST, pacs())
    for output in outputs:
        dataset = read(output)
        assert dataset.SOPInstanceUID == output.uid
        assert dataset.Manufacturer == dataset.ManufacturerModelName == PRODUCT
        assert (dataset.SpecificCharacterSet, dataset.PatientName) == ("ISO_IR 192", NAME)
        cited = {e.value for e in dataset.iterall() if e.keyword == "ReferencedSOPClassUID"}
        assert cited == {uid.OphthalmicPhotography8BitImageStorage}
    elsewhere = rendered(FIRST, pacs().model_copy(update={"name": "other"}))
    assert len({output.uid for output in outputs + elsewhere}) == 10


def test_a_valid_name_stays_whole_although_it_has_more_than_64_bytes():
    name = "Пример" * 5 + "^Пациент"
    assert only("sr", report(patient=replace(PATIENT, name=name)))[0].PatientName == name


def test_rendering_is_repeatable_even_in_threads():
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: rendered(FIRST, pacs()), range(3)))
    assert runs[0] == runs[1] == runs[2]


def test_highdicom_reads_each_eyes_figures_from_the_sr():
    [output] = rendered(FIRST, pacs(outputs=["sr"]))
    document = highdicom.sr.srread(BytesIO(output.data))
    assert (document.VerificationFlag, document.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    found = {}
    for group in document.content.get_image_measurement_groups():
        side = group.finding_sites[0].laterality.meaning
        for measurement in group.get_measurements():
            found.setdefault((side, measurement.name.value), measurement.value)
    assert (found["Right", "131264"], found["Left", "131264"]) == (69, 98)
    assert (found["Right", "P_GLAUCOMATOUS"], found["Left", "131257"]) == (0.83, 0.55)
    assert found["Right", "131248"] == -4.62
    assert ("Left", "131248") not in found
    [disc, _] = document.content.get_planar_roi_measurement_groups(finding_type=codes.DISC)
    assert disc.roi.value[0].tolist() == [CENTRE[0] + 50.5, CENTRE[1] + 0.5]


@pytest.mark.parametrize("case", ["revision", "withdrawal"])
def test_every_format_cites_what_it_supersedes(case):
    current, previous = CASES[case]
    pairs = zip(rendered(previous, pacs()), rendered(current, pacs(), previous), strict=True)
    for old, new in pairs:
        dataset = read(new)
        if new.kind in ("sr", "pdf"):
            [series] = dataset.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
            assert series.SeriesInstanceUID == read(old).SeriesInstanceUID
            [cited] = series.ReferencedSOPSequence
        else:
            [cited] = dataset.ReferencedInstanceSequence
        assert cited.ReferencedSOPInstanceUID == old.uid != new.uid
        assert ("WITHDRAWN" in dataset.SeriesDescription) == (case == "withdrawal")
        if case == "withdrawal":
            assert b"-looking" not in new.data
            assert new.kind != "seg" or not dataset.pixel_array.any()


def test_the_segmentation_lies_on_the_photograph():
    right, left = only("seg", FIRST)
    assert (right.ImageLaterality, left.ImageLaterality) == ("R", "L")
    assert right.LossyImageCompression == "01"
    source = FIRST.eyes[0].photograph.uid
    masks = highdicom.seg.Segmentation.from_dataset(right).get_pixels_by_source_instance([source])
    assert masks.shape == (1, ROWS, COLUMNS, 2)
    for mask, radius in zip(np.moveaxis(masks[0], 2, 0), (50, 50 * 0.69), strict=True):
        assert np.argwhere(mask).mean(axis=0)[::-1] == pytest.approx(CENTRE, abs=0.3)
        assert mask.sum() == pytest.approx(np.pi * radius**2, rel=0.04)


def test_the_secondary_capture_shows_the_page_in_true_colour():
    picture = only("sc", FIRST)[0].pixel_array
    assert picture.shape == (1754, 1241, 3)
    red, green, blue = picture[225, 560]  # the right eye's banner
    assert red > 140 > 50 > max(green, blue)


@pytest.mark.filterwarnings("ignore:.*VR UI")
def test_broken_identifiers_go_out_unchanged_and_no_patient_reaches_a_warning(recwarn, caplog):
    eye = graded(Eye.RIGHT, Finding.SUSPECT, 1)
    photograph = replace(eye.photograph, uid="1.02.x", series_uid="", sop_class="1.2.3")
    patient = Patient(id="Example" * 12, name="Example")
    study = Study(uid="1.2.03.abc", accession="Example" * 4)
    broken = report(replace(eye, photograph=photograph), patient=patient, study=study)
    outputs = rendered(broken, pacs())
    assert "Example" not in caplog.text + str([str(warning.message) for warning in recwarn])
    assert len(outputs) == 4
    for dataset in map(read, outputs):
        assert (dataset.StudyInstanceUID, dataset.PatientID) == (study.uid, patient.id)
