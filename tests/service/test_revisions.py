import datetime as dt
from itertools import pairwise

import cv2
import numpy as np
import pytest

from clinical.assessment import Finding
from clinical.measurements import ExamKind, Measurement
from clinical.patient import Eye
from db import audit
from db.work import Step
from tests.clinic import DAMAGED, HEALTHY
from tests.hospital import DAY, retina, visit

MINUTE, HOUR, DAYS = 60, 3600, 86400


def blurred(eye):
    return cv2.GaussianBlur(retina(eye), (0, 0), 18)


def test_both_eyes_settle_at_release_and_one_eye_after_the_quiet_period(clinic):
    both, one = visit("A"), visit("B", "L")
    clinic.receive(*both)
    clinic.receive(*one)
    clinic.work(after=0.2)
    assert clinic.chart() == []
    clinic.work(after=0.1)
    assert clinic.chart() == [("A", "P")]
    clinic.work(after=5)
    assert clinic.chart() == [("A", "P"), ("B", "P")]


def test_one_image_per_association_still_makes_one_report(any_clinic):
    right, left = visit("A")
    any_clinic.receive(right)
    any_clinic.work(after=2)
    any_clinic.receive(left)
    any_clinic.work(after=0.3)
    [report] = any_clinic.reports(right)
    assert [eye.eye for eye in report.eyes] == [Eye.RIGHT, Eye.LEFT]


def test_each_eye_gets_only_its_own_patients_values(any_clinic):
    any_clinic.measure("A", "R", rnfl_global=91)
    any_clinic.measure("A", "L", md=-2.5)
    any_clinic.measure("0A", "R", md=-20)
    photographs = visit("A")
    any_clinic.receive(*photographs)
    any_clinic.work()
    right, left = any_clinic.reports(photographs[0])[0].eyes
    assert right.join.values == {Measurement.RNFL_GLOBAL: 91}
    assert left.join.values == {Measurement.MD: -2.5}


def test_a_changed_finding_supersedes_at_once_in_both_formats(any_clinic):
    clinic, [photograph] = any_clinic, visit("A", "R")
    clinic.measure("A", **HEALTHY)
    clinic.receive(photograph)
    clinic.work()
    clinic.measure("A", **DAMAGED)
    clinic.work(after=1)
    first, second = clinic.reports(photograph)
    assert first.eyes[0].finding != Finding.GLAUCOMATOUS == second.eyes[0].finding
    old, new = clinic.objects
    series = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    before, after = clinic.messages
    assert before["OBR.F3"] == after["OBR.F3"]
    assert before["MSH.F10"] != after["MSH.F10"]
    assert after["OBR.F25"] == "P"


def test_nothing_new_makes_no_revision(clinic):
    [photograph] = visit("A", "R")
    clinic.measure("A", **HEALTHY)
    clinic.receive(photograph)
    clinic.work()
    clinic.receive(photograph)
    clinic.measure("A", "L", md=-9)
    clinic.measure("A", date=DAY - dt.timedelta(days=90), rnfl_global=60)
    clinic.work(after=HOUR)
    assert len(clinic.reports(photograph)) == len(clinic.messages) == 1
    assert len(clinic.files()) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_clinic_morning_makes_no_storm_and_ends_complete(clinic, seed):
    [blurry] = visit("A", "R", picture=blurred)
    retake, left = visit("A", study_uid=blurry.StudyInstanceUID)
    exams = [
        {"rnfl_global": 100, "rnfl_ti": 147, "rnfl_ts": 135},
        {"bmo_mrw": 347, "bmo_area": 1.9},
        {"disc_area": 1.8},
        {"md": -0.4},
        {"spherical_equivalent": -0.5},
    ]

    def examine(values):
        for eye in "RL":
            clinic.measure("A", eye, **values)

    events = [lambda: clinic.receive(blurry, left), lambda: clinic.receive(retake)]
    events += [lambda values=values: examine(values) for values in exams]
    for index in np.random.default_rng(seed).permutation(len(events)):
        events[index]()
        clinic.work()
        clinic.work(after=10 * MINUTE)
    clinic.work(after=31 * MINUTE)

    reports = clinic.reports(left)
    turns = 1 + sum(a.findings() != b.findings() for a, b in pairwise(reports))
    assert len(clinic.messages) == len(clinic.objects) <= min(turns + 1, 4)
    assert clinic.deliveries(left)[-1].revision == reports[-1].revision
    assert clinic.deliveries(left)[-1].state == "delivered"
    assert [eye.join.missing for eye in reports[-1].eyes] == [(ExamKind.RATIOS,)] * 2
    assert reports[-1].eyes[0].photograph.uid == retake.SOPInstanceUID


def test_a_change_of_figures_waits_for_quiet(clinic):
    [photograph] = visit("A", "R")
    clinic.measure("A", **HEALTHY)
    clinic.receive(photograph)
    clinic.work()
    for values in ({"disc_area": 1.8}, {"spherical_equivalent": 0.5}):
        clinic.measure("A", **values)
        clinic.work(after=1)
        clinic.work(after=29 * MINUTE)
    assert len(clinic.messages) == 1
    clinic.work(after=2 * MINUTE)
    assert [row.state for row in clinic.deliveries(photograph)] == [
        "delivered",
        "superseded",
        "delivered",
    ]


def test_an_old_study_takes_corrections_but_no_new_exams(any_clinic):
    clinic, [photograph] = any_clinic, visit("A", "R")
    clinic.measure("A", rnfl_global=90)
    clinic.receive(photograph)
    clinic.work()
    clinic.now += 15 * DAYS
    clinic.measure("A", md=-3)
    clinic.work()
    assert len(clinic.reports(photograph)) == 1
    clinic.measure("A", rnfl_global=70)
    clinic.work()
    assert clinic.reports(photograph)[-1].eyes[0].join.values[Measurement.RNFL_GLOBAL] == 70


def test_a_destination_waits_for_named_exams_up_to_a_time(open_clinic):
    clinic = open_clinic(ehr={"wait_for": ["rnfl"], "wait_for_seconds": HOUR})
    clinic.receive(*visit("comes", "R"), *visit("never", "R"))
    clinic.work()
    assert (len(clinic.objects), clinic.chart()) == (2, [])
    clinic.measure("comes", rnfl_global=99)
    clinic.work(after=MINUTE)
    assert clinic.chart() == [("comes", "P")]
    clinic.work(after=HOUR)
    assert clinic.chart() == [("comes", "P"), ("never", "P")]


def test_an_assessment_whose_inputs_changed_commits_nothing(any_clinic, monkeypatch):
    clinic, (right, left) = any_clinic, visit("A")
    clinic.receive(right)
    clinic.work(lanes=[Step.ANALYSE])
    draft = clinic.assessor._draft

    def overtaken(*arguments):
        clinic.receive(left)
        return draft(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(clinic.assessor, "_draft", overtaken)
        clinic.work(lanes=[Step.ASSESS])
    assert clinic.reports(right) == []
    clinic.work()
    assert [len(report.eyes) for report in clinic.reports(right)] == [2]


def test_a_stalled_worker_cannot_overwrite_its_successor(any_clinic):
    clinic, [photograph] = any_clinic, visit("A", "R")
    clinic.receive(photograph)
    stalled = clinic.claim(Step.ANALYSE)
    clinic.work(after=10)
    assert clinic.chart() == []
    clinic.work(after=10)
    clinic.analyst.run(stalled)
    clinic.work()
    assert clinic.chart() == [("A", "P")]
    with clinic.site.db.read() as tx:
        assert len(list(audit.entries(tx, action="analysed"))) == 1


def test_a_later_visit_lists_the_same_eyes_earlier_result(clinic):
    clinic.receive(*visit("A", "R", day=DAY - dt.timedelta(days=400)), *visit("B", "L"))
    clinic.work()
    photographs = visit("A")
    clinic.receive(*photographs)
    clinic.work()
    right, left = clinic.reports(photographs[0])[0].eyes
    assert [result.date for result in right.earlier] == [DAY - dt.timedelta(days=400)]
    assert left.earlier == ()
