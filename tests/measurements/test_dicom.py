"""Visual fields and refractions in DICOM objects."""

import datetime as dt
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from clinical.errors import UnreadableError
from dicom_io.stand_in import as_file
from tests.measurements.desk import seeded
from tests.measurements.examples import humphrey_report, instance, item, refraction, visual_field
from worker.measurements import devices


def receive(desk, dataset):
    path = desk.folder / "object.dcm"
    path.write_bytes(dataset if isinstance(dataset, bytes) else as_file(dataset))
    return devices.receive(desk.site, path, "DEFAULT")


@pytest.mark.parametrize(
    ("dataset", "values"),
    [
        (visual_field(), {"R md": -2.1}),
        (visual_field(md=0, MeasurementLaterality="", Laterality="L"), {"L md": 0}),
        (humphrey_report(), {"L md": -3.25}),
        (refraction(), {"R spherical_equivalent": -2.75, "L spherical_equivalent": 0}),
        (
            refraction("SubjectiveRefraction"),
            {"R spherical_equivalent": -2.75, "L spherical_equivalent": 0},
        ),
    ],
)
def test_values_are_read(desk, dataset, values):
    assert receive(desk, dataset)
    assert desk.usable() == values
    exam = desk.history().exams[0]
    assert (exam.patient.issuer, exam.date, exam.time) == (
        "DEFAULT",
        dt.date(2026, 3, 2),
        dt.time(9, 15),
    )


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (visual_field(pattern="111801"), "10-2"),
        (visual_field(PerformedProtocolCodeSequence=[]), "not stated"),
        (visual_field(losses=5), "fixation losses"),
        (visual_field(positives=30), "false positives"),
        (
            visual_field(
                VisualFieldCatchTrialSequence=[
                    item(FalseNegativesQuantity=5, NegativeCatchTrialsQuantity=10)
                ]
            ),
            "50 % false negatives",
        ),
        (visual_field(md=2, Manufacturer="Haag-Streit"), "Octopus"),
        (visual_field(md=-99), "outside"),
        (humphrey_report(test="Central 10-2 Threshold Test"), "10-2"),
        (humphrey_report(positives="25"), "false positives"),
    ],
)
def test_an_unusable_field_is_kept_with_its_reason(desk, dataset, reason):
    assert receive(desk, dataset)
    assert desk.usable() == {}
    assert reason in desk.refusals()


def test_a_field_exported_later_keeps_the_day_of_its_test(desk):
    receive(desk, visual_field(SeriesDate="20270101", ContentDate="20270101"))
    assert desk.history().exams[0].date == dt.date(2026, 3, 2)


def test_a_resend_under_new_uids_undoes_no_correction(desk):
    for md in (-1, -2, -1):
        receive(desk, visual_field(md))
    assert desk.usable() == {"R md": -2}
    assert len(desk.rows()) == 2


def test_other_documents_and_screening_fields_hold_nothing(desk):
    assert not receive(desk, instance(uid.EncapsulatedPDFStorage, EncapsulatedDocument=b"%PDF"))
    assert not receive(desk, visual_field(ResultsNormalsSequence=[]))
    assert desk.rows() == []


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"MeasurementLaterality": "B"}, "not one eye"),
        ({"Laterality": "L"}, "not one eye"),
        ({"PatientID": ""}, "patient_id is empty"),
        ({"StudyDate": ""}, "date: it is empty"),
    ],
)
def test_the_patient_the_eye_and_the_day_are_never_guessed(desk, attributes, reason):
    with pytest.raises(UnreadableError, match=reason):
        receive(desk, visual_field(**attributes))


@seeded(120)
@given(
    st.sampled_from([visual_field, humphrey_report, refraction]),
    st.integers(1, 350),
    st.binary(min_size=1, max_size=3),
)
def test_a_damaged_object_is_read_or_refused(desk, make, back, damage):
    whole = as_file(make())
    with suppress(UnreadableError):
        receive(desk, whole[:-back] + damage + whole[len(whole) - back + len(damage) :])
    assert not any(m.impossible(v) for e in desk.history().exams for m, v in e.values.items())
