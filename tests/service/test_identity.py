import copy
import datetime as dt

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.encaps import encapsulate, get_frame
from pydicom.uid import generate_uid

from clinical.errors import PermanentError
from clinical.patient import Eye, Patient
from db import objects
from tests.clinic import DAMAGED
from tests.hospital import DAY, retina, visit
from worker import corrections


def changed(dataset, **attributes):
    result = copy.deepcopy(dataset)
    result.update(attributes)
    return result


def as_archived(dataset, study_uid):
    """As FORUM forwards it: under a new study UID, with the camera's noted."""
    former, change = Dataset(), Dataset()
    former.StudyInstanceUID = dataset.StudyInstanceUID
    change.ModifiedAttributesSequence = [former]
    return changed(
        dataset,
        StudyInstanceUID=study_uid,
        IssuerOfPatientID="FORUM",
        OriginalAttributesSequence=[change],
    )


def test_an_empty_patient_id_is_held_until_someone_names_the_patient(any_clinic):
    clinic, photographs = any_clinic, visit("")
    clinic.receive(*photographs)
    clinic.work()
    study = clinic.study(photographs[0])
    assert (study.state, clinic.chart()) == ("held", [])
    with pytest.raises(PermanentError, match="no patient id"):
        corrections.release(clinic.site, study.uid)
    corrections.reassign(clinic.site, study.uid, patient=Patient(id="A", name="N"))
    clinic.work()
    assert clinic.chart() == [("A", "P")]


def test_the_archives_copy_with_an_id_heals_a_copy_without(clinic):
    [photograph] = visit("", "R")
    clinic.receive(photograph)
    clinic.work()
    clinic.receive(changed(as_archived(photograph, generate_uid()), PatientID="A"), sender="PACS")
    clinic.work()
    assert clinic.chart() == [("A", "P")]


@pytest.mark.parametrize(
    "other", [{"PatientID": "B"}, {"IssuerOfPatientID": "Y"}, {"PatientBirthDate": "19700101"}]
)
def test_a_study_that_names_two_patients_is_held(clinic, other):
    right, left = visit("A", issuer="X", birth_date=dt.date(1960, 1, 1))
    clinic.receive(right, changed(left, **other))
    clinic.work()
    assert (clinic.study(right).state, clinic.chart()) == ("held", [])
    corrections.dismiss(clinic.site, right.StudyInstanceUID, left.SOPInstanceUID)
    clinic.work()
    assert [eye.eye for eye in clinic.reports(right)[0].eyes] == [Eye.RIGHT]
    assert clinic.chart() == [("A", "P")]


def test_an_image_that_returns_under_another_patient_holds_both_studies(any_clinic):
    clinic, [first] = any_clinic, visit("A", "R")
    second = changed(first, PatientID="B", StudyInstanceUID=generate_uid())
    clinic.receive(first)
    clinic.work()
    clinic.receive(second)
    clinic.work()
    assert [clinic.study(d).state for d in (first, second)] == ["held", "held"]
    assert clinic.chart() == [("A", "P")]
    corrections.retract(clinic.site, first.StudyInstanceUID, "wrong patient")
    clinic.work()
    assert sorted(clinic.chart()[1:]) == [("A", "W"), ("B", "P")]


def test_an_image_that_returns_as_the_other_eye_is_held_then_withdrawn_and_reported(clinic):
    [wrong] = visit("A", "R", picture=lambda _: retina("L"))
    clinic.receive(wrong)
    clinic.work()
    clinic.receive(changed(wrong, Laterality="L"))
    clinic.work()
    assert clinic.study(wrong).state == "held"
    corrections.release(clinic.site, wrong.StudyInstanceUID)
    clinic.work()
    assert clinic.chart() == [("A", "P"), ("A", "W"), ("A", "P")]
    assert clinic.reports(wrong)[-1].eyes[0].eye is Eye.LEFT


def test_a_hold_stops_a_result_that_has_not_left(clinic):
    [first] = visit("A", "R")
    clinic.peers["ehr"].close()
    clinic.receive(first)
    clinic.work()
    clinic.receive(changed(first, PatientID="B"))
    clinic.work()
    clinic.start_peer("ehr")
    clinic.work(after=60)
    assert clinic.chart() == []


@pytest.mark.parametrize("archive_first", [True, False])
def test_one_image_by_two_routes_is_one_under_the_archives_uid(any_clinic, archive_first):
    clinic, direct, archive_uid = any_clinic, visit("A"), generate_uid()
    routes = [direct, [as_archived(dataset, archive_uid) for dataset in direct]]
    for datasets in reversed(routes) if archive_first else routes:
        clinic.receive(*datasets)
    clinic.work()
    [report] = clinic.reports(direct[0])
    assert (report.study.uid, len(report.eyes)) == (archive_uid, 2)
    assert [sr.StudyInstanceUID for sr in clinic.objects] == [archive_uid]


def test_a_late_copy_from_the_archive_moves_the_result_into_its_study(clinic):
    [direct], archive_uid = visit("A", "R"), generate_uid()
    clinic.receive(direct)
    clinic.work()
    clinic.receive(as_archived(direct, archive_uid))
    clinic.work()
    assert clinic.objects[-1].StudyInstanceUID == archive_uid
    assert clinic.chart() == [("A", "P"), ("A", "P")]
    assert len({message["OBR.F3"] for message in clinic.messages}) == 1


def test_a_transcoded_copy_is_harmless(clinic):
    [jpeg], [raw] = visit("A", "R"), visit("A", "R", jpeg=False)
    same = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
    clinic.receive(jpeg)
    clinic.work()
    clinic.receive(changed(raw, **{key: jpeg[key].value for key in same}))
    clinic.work(after=3600)
    assert len(clinic.reports(jpeg)) == 1
    assert not any(row.clashes for row in clinic.images(jpeg))


def test_other_content_under_a_known_uid_is_kept_and_flagged(any_clinic):
    clinic, [first] = any_clinic, visit("A", "R")
    [other] = visit("A", "R", picture=lambda eye: np.roll(retina(eye), 9, 0))
    clinic.receive(first, changed(first, PixelData=other.PixelData))
    clinic.work()
    assert len(clinic.files()) == 2
    with clinic.site.db.read() as tx:
        assert [row.uid for row in objects.clashing(tx, None)] == [first.SOPInstanceUID]
    corrections.release(clinic.site, first.StudyInstanceUID)
    assert not any(row.clashes for row in clinic.images(first))


@pytest.mark.parametrize(
    "tags", [{"Laterality": ""}, {"ImageLaterality": "L"}, {"Laterality": "B"}]
)
def test_an_unknown_eye_gets_no_measurements(clinic, tags):
    photograph = changed(visit("A", "R")[0], **tags)
    for eye in "RL":
        clinic.measure("A", eye, **DAMAGED)
    clinic.receive(photograph)
    clinic.work()
    [eye] = clinic.reports(photograph)[0].eyes
    assert (eye.eye, eye.join.used) == (None, ())
    assert eye.join.blocked


def test_a_picture_of_the_other_eye_gets_no_measurements_and_a_warning(clinic):
    [photograph] = visit("A", "R", picture=lambda _: retina("L"))
    clinic.measure("A", "R", **DAMAGED)
    clinic.receive(photograph)
    clinic.work()
    assert clinic.reports(photograph)[0].eyes[0].join.used == ()
    assert b"shows a left eye" in clinic.raw_messages[0]


def test_an_empty_issuer_joins_only_while_one_issuer_is_known(clinic):
    clinic.measure("A", rnfl_global=80)
    [here], [there] = visit("A", "R", issuer="HERE"), visit("A", "R", issuer="THERE")
    clinic.receive(here)
    clinic.work()
    clinic.receive(there)
    clinic.work()
    assert clinic.reports(here)[0].eyes[0].join.values
    assert not clinic.reports(there)[0].eyes[0].join.values


def test_reassigning_withdraws_from_the_first_chart_before_it_reports_to_the_second(any_clinic):
    clinic, photographs = any_clinic, visit("A", name="First^Chart")
    for photograph in photographs:
        photograph.AccessionNumber = "ORDER-OF-A"
    clinic.measure("B", rnfl_global=77)
    clinic.receive(*photographs)
    clinic.work()
    corrections.reassign(
        clinic.site, photographs[0].StudyInstanceUID, patient=Patient(id="B", name="N")
    )
    clinic.work(after=1)
    assert clinic.chart() == [("A", "P"), ("A", "W"), ("B", "P")]
    assert [sr.PatientID for sr in clinic.objects] == ["A", "A", "B"]
    first, withdrawal, second = clinic.messages
    assert first["OBR.F3"] == withdrawal["OBR.F3"] != second["OBR.F3"]
    assert b"|77|" in clinic.raw_messages[2]
    assert not any(word in clinic.raw_messages[2] for word in (b"First", b"ORDER-OF-A"))
    assert "PredecessorDocumentsSequence" not in clinic.objects[2]


def test_a_retraction_goes_only_where_the_result_went(clinic):
    right, left = visit("A")
    clinic.peers["ehr"].close()
    clinic.receive(right)
    clinic.work()
    corrections.retract(clinic.site, right.StudyInstanceUID, "wrong patient")
    clinic.start_peer("ehr")
    clinic.work(after=60)
    assert (len(clinic.objects), clinic.chart()) == (2, [])
    assert clinic.study(right).state == "retracted"
    clinic.receive(left)
    clinic.work()
    assert (clinic.study(right).state, clinic.chart()) == ("held", [])


def test_swapping_the_eyes_joins_each_with_its_own_values(clinic):
    photographs = visit("A", picture=lambda eye: retina("L" if eye == "R" else "R"))
    clinic.measure("A", "L", rnfl_global=66)
    clinic.receive(*photographs)
    clinic.work()
    corrections.reassign(clinic.site, photographs[0].StudyInstanceUID, swap_eyes=True)
    clinic.work()
    right, left = clinic.reports(photographs[0])[-1].eyes
    assert left.photograph.uid == photographs[0].SOPInstanceUID
    assert (right.join.values, list(left.join.values.values())) == ({}, [66])
    assert [status for _, status in clinic.chart()] == ["P", "W", "P"]


def test_a_retraction_also_holds_for_the_archives_copy(clinic):
    [direct] = visit("A", "R")
    clinic.receive(direct)
    clinic.work()
    corrections.retract(clinic.site, direct.StudyInstanceUID, "wrong patient")
    clinic.receive(as_archived(direct, generate_uid()))
    clinic.work()
    assert clinic.chart() == [("A", "P"), ("A", "W")]


def test_a_photograph_that_arrives_meanwhile_does_not_hold_up_a_withdrawal(clinic):
    right, left = visit("A")
    clinic.receive(right)
    clinic.work()
    corrections.reassign(clinic.site, right.StudyInstanceUID, patient=Patient(id="B", name="N"))
    clinic.receive(left)
    clinic.work()
    assert (clinic.study(right).state, clinic.chart()) == ("held", [("A", "P"), ("A", "W")])


def test_a_stray_image_stays_out_when_its_study_is_retracted_and_reassigned(clinic):
    right, left = visit("A")
    uid, stray = right.StudyInstanceUID, changed(left, PatientID="X")
    clinic.receive(right, stray)
    corrections.dismiss(clinic.site, uid, stray.SOPInstanceUID)
    clinic.work()
    corrections.retract(clinic.site, uid, "wrong patient")
    corrections.reassign(clinic.site, uid, patient=Patient(id="B", name="N"))
    clinic.receive(changed(stray, StudyDescription="edited"))
    clinic.work()
    report = clinic.reports(right)[-1]
    assert (report.patient.id, [eye.eye for eye in report.eyes]) == ("B", [Eye.RIGHT])


def test_a_picture_never_takes_the_labels_of_another_that_reuses_its_uid(clinic):
    [second] = visit("B", "L")
    first = changed(second, PatientID="", Laterality="", PixelData=visit("", "R")[0].PixelData)
    clinic.receive(first, second)
    clinic.work()
    assert clinic.reports(second)[0].eyes[0].disc.shown_eye is Eye.LEFT


def test_labels_that_are_changed_back_count_as_the_latest(clinic):
    [photograph] = visit("A", "R")
    clinic.receive(photograph, changed(photograph, PatientID="B"), photograph)
    clinic.work()
    corrections.release(clinic.site, photograph.StudyInstanceUID)
    clinic.work()
    assert clinic.chart() == [("A", "P")]


def test_an_archives_padding_and_order_make_no_second_result(clinic):
    [direct] = visit("A", "R")
    clinic.receive(direct)
    clinic.work()
    stream = get_frame(direct.PixelData, 0, number_of_frames=1)
    rewritten = {
        "PixelData": encapsulate([stream], fragments_per_frame=3, has_bot=False),
        "DataSetTrailingPadding": bytes(16),
        "FillerOrderNumberImagingServiceRequest": "F1",
    }
    clinic.receive(changed(as_archived(direct, generate_uid()), **rewritten))
    clinic.work()
    assert len(clinic.messages) == 2
    assert len({message["OBR.F3"] for message in clinic.messages}) == 1


def test_a_reassigned_visit_leaves_the_first_patients_history(clinic):
    [old], [new] = visit("A", "R", day=DAY - dt.timedelta(days=400)), visit("A", "R")
    for photograph in (old, new):
        clinic.receive(photograph)
        clinic.work()
    corrections.reassign(clinic.site, old.StudyInstanceUID, patient=Patient(id="B", name="N"))
    clinic.work()
    assert [len(report.eyes[0].earlier) for report in clinic.reports(new)] == [1, 0]
