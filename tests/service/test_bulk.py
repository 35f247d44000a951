"""Reprocessing and fetching tell nobody, and keep from nobody what they are owed."""

import copy

import pytest

from db import fetches, studies, work
from db.fetches import Fetch, Purpose
from db.work import Step
from dicom_io.arrival import Origin
from dicom_io.stand_in import as_file
from tests.clinic import DAMAGED, HEALTHY
from tests.hospital import visit
from worker import housekeeping, library
from worker.intake import Intake
from worker.reprocess import Reprocessing

DAYS = 86400


def queue(clinic, photograph, send=False, full=False):
    job = Reprocessing(clinic.site, library.shipped(), full)
    return job.queue([clinic.study(photograph)], send=send)


@pytest.fixture
def reported(clinic):
    [photograph] = visit("A", "R")
    clinic.measure("A", **HEALTHY)
    clinic.receive(photograph)
    clinic.work()
    return photograph


def test_a_new_models_result_is_sent_only_when_asked_for(clinic, reported):
    clinic.configure({"decision": {"prevalence": 0.999}})
    queue(clinic, reported)
    clinic.work()
    clinic.measure("A", "L", md=-1)
    clinic.work(after=3600)
    assert (len(clinic.reports(reported)), len(clinic.messages)) == (2, 1)
    queue(clinic, reported, send=True)
    clinic.work()
    assert (len(clinic.reports(reported)), len(clinic.messages)) == (2, 2)


def test_a_correction_that_a_reprocess_takes_in_first_is_still_sent(clinic, reported):
    clinic.measure("A", **DAMAGED)
    queue(clinic, reported)
    clinic.crew.drain(work.Lane(Step.ASSESS))
    assert len(clinic.reports(reported)) == 2
    clinic.work()
    assert len(clinic.messages) == 2


def test_reprocessing_a_parked_study_sends_its_first_result(clinic):
    [photograph] = visit("A", "R")
    clinic.receive(photograph)
    for _ in range(5):
        clinic.claim(Step.ANALYSE)
        clinic.now += 20
    clinic.work()
    queue(clinic, photograph)
    clinic.work()
    assert clinic.chart() == [("A", "P")]


def test_live_work_goes_before_bulk_work(clinic, reported):
    queue(clinic, reported, full=True)
    [live] = visit("B", "R")
    clinic.receive(live)
    assert clinic.claim(Step.ANALYSE).id == clinic.images(live)[0].id


def test_a_study_whose_pixels_are_nowhere_keeps_its_finding(clinic, reported):
    clinic.now += 100 * DAYS
    housekeeping.tidy(clinic.site)
    assert "cleared its pixels" in queue(clinic, reported, full=True)[reported.StudyInstanceUID]
    clinic.work()
    assert len(clinic.reports(reported)) == 1


def test_fetching_a_known_study_sends_nothing(clinic, reported):
    clinic.now += 30 * DAYS
    clinic.measure("A", disc_area=2.9)
    clinic.work()
    with clinic.site.db.write() as tx:
        fetches.put(tx, Fetch(reported.StudyInstanceUID, Purpose.KEEP, clinic.now, done=False))
    archived = copy.deepcopy(reported)
    archived.StudyDescription = "as the archive has it"
    clinic.receive(archived, sender="PACS")
    clinic.work()
    clinic.work(after=3600)
    assert len(clinic.messages) == 1


def test_what_an_archive_adds_to_a_fetch_unasked_is_reported_to_nobody(clinic):
    for photograph in visit("A"):
        origin = Origin(calling_ae="PACS", move_originator="OPTICDISC")
        Intake(clinic.site).take(as_file(photograph), origin)
    clinic.work(after=10)
    with clinic.site.db.read() as tx:
        assert studies.require(tx, photograph.StudyInstanceUID).state == "reported"
    assert clinic.chart() == []
