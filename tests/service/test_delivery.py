import datetime as dt
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.encaps import encapsulate, get_frame
from pydicom.uid import SecondaryCaptureImageStorage

from clinical.errors import PermanentError, RetriableError
from clinical.patient import Patient
from db import objects
from db.work import Step
from dicom_io import stand_in
from hl7_io.sender import Sender
from tests.clinic import DAMAGED, HEALTHY
from tests.hospital import visit
from worker import corrections, outbox
from worker.health import examine


def lose_the_answer(monkeypatch, error):
    send = Sender.send

    def failing(self, data):
        send(self, data)
        raise error

    monkeypatch.setattr(Sender, "send", failing)


def test_a_dead_ehr_delays_nothing_else_and_never_counts_against_a_study(any_clinic):
    clinic, photographs = any_clinic, visit("A")
    clinic.peers["ehr"].close()
    clinic.receive(*photographs)
    for _ in range(12):
        clinic.work(after=60)
    assert len(clinic.objects) == 1
    assert "ehr gets no results" in examine(clinic.site).faults[0]
    clinic.start_peer("ehr")
    clinic.work(after=20)
    assert clinic.chart() == [("A", "P")]
    assert examine(clinic.site).faults == []


def test_a_retry_sends_the_same_bytes_and_before_any_newer_revision(any_clinic, monkeypatch):
    clinic, [photograph] = any_clinic, visit("A", "R")
    clinic.measure("A", **HEALTHY)
    clinic.receive(photograph)
    with monkeypatch.context() as patch:
        lose_the_answer(patch, RetriableError("no ACK"))
        clinic.work()
    clinic.measure("A", **DAMAGED)
    clinic.work(after=30)
    first, again, newer = clinic.raw_messages
    assert first == again != newer


def test_only_the_newest_revision_follows_an_outage(clinic):
    [photograph] = visit("A", "R")
    clinic.peers["ehr"].close()
    clinic.receive(photograph)
    clinic.work()
    clinic.measure("A", **DAMAGED)
    clinic.work()
    clinic.start_peer("ehr")
    clinic.work(after=30)
    assert [row.state for row in clinic.deliveries(photograph)] == ["superseded", "delivered"]


def test_a_permanent_refusal_waits_for_an_admin(clinic, monkeypatch):
    [photograph] = visit("A", "R")
    clinic.receive(photograph)
    with monkeypatch.context() as patch:
        lose_the_answer(patch, PermanentError("unknown patient"))
        clinic.work()
    clinic.work(after=3600)
    assert len(clinic.messages) == 1
    assert "ehr refused 1" in examine(clinic.site).attention[0]
    assert outbox.retry(clinic.site, [], None) == 1
    clinic.work()
    assert clinic.deliveries(photograph)[0].state == "delivered"
    assert len({message["MSH.F10"] for message in clinic.messages}) == 1


def test_a_cancelled_delivery_never_goes(clinic):
    [photograph] = visit("A", "R")
    clinic.peers["ehr"].close()
    clinic.receive(photograph)
    clinic.work()
    assert outbox.cancel(clinic.site, [], "ehr") == 1
    clinic.start_peer("ehr")
    clinic.work(after=60)
    assert clinic.chart() == []


def test_an_id_goes_only_to_a_destination_that_expects_its_issuer(open_clinic):
    clinic = open_clinic(ehr={"authority": "HOSPITAL"})
    [photograph] = visit("A", "R", issuer="FORUM")
    clinic.receive(photograph)
    clinic.work()
    assert clinic.chart() == []
    assert "issuer_aliases" in clinic.deliveries(photograph)[0].reason
    clinic.configure({"issuer_aliases": [["HOSPITAL", "FORUM"]]})
    outbox.retry(clinic.site, [], "ehr")
    clinic.work()
    assert clinic.messages[0]["PID.F3.R1.C4"] == "HOSPITAL"
    assert clinic.objects[0].IssuerOfPatientID == "FORUM"


def test_routes_choose_whether_to_analyse_and_whom_to_tell(open_clinic):
    routes = [
        {"name": "research", "calling_ae": "lab*", "analyse": False},
        {"name": "old", "older_than_days": 30, "send_to": []},
        {
            "name": "screening",
            "attributes": {"StationName": "VAN ?"},
            "only_findings": {"ehr": ["glaucomatous"]},
        },
    ]
    clinic, today = open_clinic(None, {"routes": routes}), dt.date.today()
    [old] = visit("old", "R", day=today - dt.timedelta(days=31))
    clinic.receive(old)
    clinic.receive(*visit("lab", "R", day=today), sender="LAB2")
    for name, values in (("well", HEALTHY), ("ill", DAMAGED)):
        [photograph] = visit(name, "R", day=today)
        photograph.StationName = "Van 1"
        clinic.measure(name, date=today, **values)
        clinic.receive(photograph)
    clinic.work()
    assert len(clinic.reports(old)) == 1
    assert sorted(sr.PatientID for sr in clinic.objects) == ["ill", "well"]
    assert clinic.chart() == [("ill", "P")]
    clinic.measure("ill", date=today, **HEALTHY)
    clinic.work()
    assert clinic.chart() == [("ill", "P")] * 2  # whoever got a finding gets its correction


def test_other_devices_pictures_and_our_own_results_cause_no_report(open_clinic, shared):
    clinic = open_clinic(pacs={"outputs": ["sr", "pdf", "seg", "sc"]})
    returned = []
    clinic.peers["pacs"].close()
    with stand_in.pacs(
        clinic.ports["pacs"], lambda _, file: returned.append(dcmread(BytesIO(file)))
    ):
        clinic.receive(*visit("A"))
        clinic.work()
    clinic.receive(*returned, dcmread(shared / "data/devices/iolmaster700_sclera.dcm"))
    clinic.work(after=3600)
    with clinic.site.db.read() as tx:
        assert len(objects.set_aside(tx, None)) == len(returned) + 1 >= 5
    assert clinic.chart() == [("A", "P")]


def test_an_admin_can_release_a_picture_that_was_misjudged(clinic):
    [photograph] = visit("A", "R")
    photograph.Modality = "ES"
    clinic.receive(photograph)
    clinic.work()
    assert clinic.chart() == []
    corrections.release_object(clinic.site, photograph.SOPInstanceUID)
    clinic.work()
    assert clinic.reports(photograph)[0].eyes[0].finding is not None


@pytest.mark.parametrize("kind", ["noise", "angiogram"])
def test_what_is_no_colour_fundus_photograph_gets_a_reason_and_no_finding(clinic, kind):
    noise = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    [photograph] = visit("A", "R", picture=lambda _: noise) if kind == "noise" else visit("A", "R")
    if kind == "angiogram":
        photograph.ImageType = ["ORIGINAL", "PRIMARY", "", "FA"]
    clinic.measure("A", **DAMAGED)
    clinic.receive(photograph)
    clinic.work()
    [eye] = clinic.reports(photograph)[0].eyes
    assert eye.finding is None
    assert eye.refusal.reason[:30].encode() in clinic.raw_messages[0]


def test_resending_heals_a_photograph_that_came_damaged(clinic):
    [photograph] = visit("A", "R")
    whole = photograph.PixelData
    stream = get_frame(whole, 0, number_of_frames=1)
    photograph.PixelData = encapsulate([stream[: len(stream) * 3 // 4]])
    clinic.receive(photograph)
    clinic.work()
    photograph.PixelData = whole
    clinic.receive(photograph)
    clinic.work()
    damaged, healed = (report.eyes[0] for report in clinic.reports(photograph))
    assert "cut short" in damaged.refusal.reason
    assert healed.finding is not None


def test_a_photograph_that_keeps_killing_workers_is_parked_with_its_reason(any_clinic):
    clinic, [photograph] = any_clinic, visit("A", "R")
    clinic.receive(photograph)
    for _ in range(5):
        assert clinic.claim(Step.ANALYSE)  # by a worker that then dies
        clinic.now += 20
    clinic.work()
    study = clinic.study(photograph)
    assert (study.state, clinic.chart()) == ("parked", [])
    assert "5 times" in study.reason
    corrections.release(clinic.site, study.uid)
    clinic.work()
    assert clinic.chart() == [("A", "P")]


def test_a_printout_is_set_aside_and_a_fundus_in_the_same_class_is_reported(clinic):
    page = np.full((900, 700, 3), 255, np.uint8)
    page[100:800:40, 50:650] = (0, 0, 90)
    [printout], [fundus] = visit("OCT", "R", picture=lambda _: page), visit("A", "R")
    printout.SOPClassUID = fundus.SOPClassUID = SecondaryCaptureImageStorage
    clinic.receive(printout, fundus)
    clinic.work()
    assert (clinic.chart(), clinic.study(printout)) == ([("A", "P")], None)
    with clinic.site.db.read() as tx:
        assert [row.uid for row in objects.set_aside(tx, None)] == [printout.SOPInstanceUID]


def test_an_unconfirmed_withdrawal_is_sent_again_though_a_new_result_has_followed(open_clinic):
    clinic, [photograph] = open_clinic(pacs={"commitment": True}), visit("A", "R")
    clinic.receive(photograph)
    clinic.work()
    corrections.reassign(
        clinic.site, photograph.StudyInstanceUID, patient=Patient(id="B", name="N")
    )
    clinic.work()
    clinic.work(after=601)
    resent = [sr.SOPInstanceUID for sr in clinic.objects[3:]]
    assert sorted(resent) == sorted(sr.SOPInstanceUID for sr in clinic.objects[1:3])
