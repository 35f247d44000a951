"""The MLLP listener, over real sockets."""

import datetime as dt
import socket
import threading
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinical.errors import PermanentError, RetriableError
from clinical.identity import Merge
from clinical.patient import PatientId
from config.measurements import Hl7Listener
from hl7_io.listener import listening
from hl7_io.mllp import Channel, frame
from tests.measurements.desk import seeded
from tests.measurements.examples import (
    GLOBAL_RIGHT,
    MD_LEFT,
    MD_RIGHT,
    TI_RIGHT,
    code,
    engine,
    header,
    merge,
    obx,
    oru,
)
from tests.servers import free_port, wait_for
from worker.measurements.routes import running

CODES = {
    "CDR": {"column": "cdr_vertical"},
    "FP": {"column": "false_positives", "eye": "R"},
    "SPH": {"column": "sphere", "eye": "L"},
    "CYL": {"column": "cylinder", "eye": "L"},
}
FIELD = oru(obx(MD_RIGHT, -1, "dB"))


@pytest.fixture
def send(desk):
    port = free_port()
    desk.configure(hl7={"port": port, "codes": CODES})
    with running(desk.site), engine(port) as send:
        yield send


@pytest.fixture
def listen():
    """Starts a bare listener, and gives its port."""
    with ExitStack() as stack:

        def start(receiver=lambda *_: None, **settings):
            port = free_port()
            stack.enter_context(listening(Hl7Listener(**settings), port, receiver))
            return port

        yield start


def test_loinc_and_local_codes_are_stored_before_the_answer(desk, send):
    results = [
        obx(MD_LEFT, "^-2.5", "dB", kind="SN"),
        obx(GLOBAL_RIGHT, 98, "um"),
        obx("8867-4", 60),
    ]
    results += [obx("CDR", 0.6, "1", sub_id="OS"), obx("SPH", "+1", "[diop]"), obx("CYL", -1)]
    answer = send(oru(*results, patient="123^^^SSA^SS~P^^^UKM&1.2&ISO^MR", control="A\\F\\1"))
    assert str(answer.segment("MSA")) == "MSA|AA|A\\F\\1"
    assert [str(answer.segment("MSH")[n]) for n in (5, 6, 9)] == ["EHR", "CLINIC", "ACK^R01^ACK"]
    left = {"L md": -2.5, "L cdr_vertical": 0.6, "L spherical_equivalent": 0.5}
    assert desk.usable() == left | {"R rnfl_global": 98}
    assert desk.history().known == {PatientId("P", "UKM")}


def test_one_corrected_or_deleted_value_leaves_the_rest_of_its_scan(desk, send):
    send(oru(obx(GLOBAL_RIGHT, 98), obx(TI_RIGHT, 140)))
    assert desk.news() == {"P": "recent"}
    send(oru(obx(TI_RIGHT, 120, status="C")))
    assert desk.usable() == {"R rnfl_global": 98, "R rnfl_ti": 120}
    send(oru(obx(TI_RIGHT, '""', status="D"), taken=""))
    assert desk.usable() == {"R rnfl_global": 98}
    desk.news()
    send(oru(obx(GLOBAL_RIGHT, 98, status="W")))
    assert desk.history().exams == ()
    assert desk.news() == {"P": "all"}


def test_a_corrected_date_moves_the_exam_and_a_cancelled_order_removes_it(desk, send):
    send(FIELD)
    send(oru(obx(MD_RIGHT, -1, status="C"), taken="20260201"))
    assert [exam.date for exam in desk.history().exams] == [dt.date(2026, 2, 1)]
    send(oru(obx(MD_LEFT, -5), order="O2"))
    send(oru(status="X"))
    assert desk.usable() == {"L md": -5}


def test_a_resent_message_changes_nothing_even_after_a_correction(desk, send):
    send(FIELD)
    send(oru(obx(MD_RIGHT, -2, status="C"), control="2"))
    desk.news()
    assert code(send(FIELD.replace("20260302120000", "20260303120000"))) == "AA"
    assert (desk.usable(), desk.news()) == ({"R md": -2}, {})
    send(oru(obx(MD_RIGHT, -1, status="C"), control="3"))
    assert desk.usable() == {"R md": -1}


def test_a_refusal_stands_until_its_cause_is_corrected(desk, send):
    send(oru(obx(MD_RIGHT, -1), obx("FP", 40, "%")))
    send(oru(obx(MD_RIGHT, -2, status="C")))
    assert "false positives" in desk.refusals()
    send(oru(obx(MD_RIGHT, -2, status="C"), obx("FP", 4, "%", "C")))
    assert desk.usable() == {"R md": -2}
    send(oru(obx("FP", 50, "%", "C")))
    assert desk.usable() == {}


@pytest.mark.parametrize(
    "wrong",
    [
        [obx(GLOBAL_RIGHT, 0.098, "mm")],
        [obx(GLOBAL_RIGHT, "<^40", kind="SN")],
        [obx(GLOBAL_RIGHT, "^9^-^8", kind="SN")],
        [obx(GLOBAL_RIGHT, "90~95")],
        [obx(GLOBAL_RIGHT, 90), obx(GLOBAL_RIGHT, 95)],
    ],
)
def test_a_wrong_value_is_answered_with_ae_and_can_be_corrected(desk, send, wrong):
    assert code(send(oru(obx(MD_RIGHT, -1), *wrong))) == "AE"
    assert desk.usable() == {"R md": -1}
    assert desk.refusals()
    assert code(send(oru(obx(GLOBAL_RIGHT, 98, status="C")))) == "AA"
    assert desk.usable() == {"R md": -1, "R rnfl_global": 98}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (oru(obx(MD_RIGHT, -1), patient=""), "AE"),
        (oru(obx(MD_RIGHT, -1), taken=""), "AE"),
        (oru(obx(MD_RIGHT, -1, sub_id="L")), "AE"),
        (oru(obx("CDR", 0.5)), "AE"),
        (oru(obx("CDR", 0.5), rest="|||AL|NE"), "CE"),
        (FIELD + FIELD, "AE"),
        (f"{header('ADT^A40')}\rPID|1||P\r", "AE"),
        (oru(obx(MD_RIGHT, -1), processing="T"), "AR"),
        (header("ORM^O01"), "AR"),
        (header("ORM^O01", rest="|||AL"), "CR"),
        ("not HL7", "AR"),
        (header("ADT^A08"), "AA"),
        (header("ADT^A08", rest="|||AL"), "CA"),
        (oru(obx(MD_RIGHT, "", status="X")), "AA"),
        (oru(obx(MD_RIGHT, -1), "OBX|2|ST|MODEL^^99OPTICDISC||1"), "AA"),
    ],
)
def test_messages_that_store_nothing(desk, send, message, expected):
    answer = send(message)
    assert code(answer) == expected
    assert ("ERR" in str(answer)) == (expected[1] != "A")
    assert desk.rows("measurement_batches") == []


@pytest.mark.parametrize("event", ["A40", "A47"])
def test_a_merged_patient_keeps_the_exams_and_they_can_be_corrected(desk, send, event):
    send(FIELD)
    assert [code(send(merge("P", "Q", event))) for _ in range(2)] == ["AA", "AA"]
    assert desk.history("Q").merges == (Merge(PatientId("P"), PatientId("Q")),)
    send(oru(obx(MD_RIGHT, -2, status="C"), patient="Q"))
    assert desk.usable("Q") == {"R md": -2}


def test_a_declared_character_set_and_other_delimiters(desk, send):
    text = oru(obx(MD_RIGHT, -1), patient="Mü1", rest="||||||8859/1")
    assert code(send(text.replace("|", "#").replace("^", "$").encode("latin-1"))) == "AA"
    assert desk.usable("Mü1") == {"R md": -1}


def test_every_public_sample_gets_its_answer(desk, send, shared):
    for path in sorted((shared / "data/hl7").glob("*.hl7")):
        answer = send(path.read_bytes())
        ours = "ADT" in path.name or "ORU" in path.name
        assert code(answer) in (("AA", "CA") if ours else ("AR",)), path
        assert f"|{answer.segment('MSA')[2]}|".encode() in path.read_bytes()[:600]
    pairs = {(row.retired_id, row.surviving_id) for row in desk.rows("patient_merges")}
    assert pairs == {
        ("OLD_PID_1", "NEW_PID_1"),
        ("56789", "12345"),
        ("569", "145"),
        ("MR102", "MR101"),
    }
    assert desk.rows() == []


@seeded(200)
@given(
    st.sampled_from([oru(obx(MD_RIGHT, -1, "dB", "C"), obx("FP", 3)), merge("A^^^X", "B^^^X")]),
    st.integers(0, 220),
    st.binary(max_size=4) | st.text("|^~\\&\r0", max_size=4).map(str.encode),
)
def test_a_damaged_message_is_answered_without_an_internal_error(send, whole, at, damage):
    raw = whole.encode()
    answer = send((raw[:at] + damage + raw[at + 1 :]).replace(b"\x1c", b""))
    assert code(answer) in ("AA", "AE", "AR")
    assert "207^" not in str(answer)


@seeded(100)
@given(st.lists(st.binary().filter(lambda b: b"\x1c\r" not in b), max_size=4), st.integers(1, 9))
def test_frames_survive_any_splitting(messages, step):
    stream = b"".join(map(frame, messages))

    class Trickle:
        pieces = (stream[at : at + step] for at in range(0, len(stream), step))

        def settimeout(self, _):
            pass

        def recv(self, _):
            return next(self.pieces, b"")

    channel = Channel(Trickle(), 1000)
    assert list(iter(lambda: channel.read(1), None)) == messages


def test_a_message_that_cannot_be_stored_is_not_accepted(listen):
    def away(*_):
        raise RetriableError

    with engine(listen(away)) as send:
        assert code(send(FIELD)) == "AR"


def test_only_listed_senders_connect_and_each_has_its_issuer(listen):
    issuers = []
    with pytest.raises(ValueError, match=r"hl7\.senders"):
        Hl7Listener(host="0.0.0.0")
    port = listen(senders=[{"address": "192.0.2.1"}])
    with socket.create_connection(("127.0.0.1", port), 5) as stranger:
        assert stranger.recv(1) == b""
    senders = [{"address": "127.0.0.0/8", "issuer": "UKM"}]
    with engine(listen(lambda _, issuer: issuers.append(issuer), senders=senders)) as send:
        send(FIELD)
    assert issuers == ["UKM"]


def test_limits_on_size_connections_and_idle_time(listen):
    with engine(listen(max_message_mb=0.001)) as send:
        assert "longer than 1000 bytes" in str(send(FIELD + "x" * 1000))

    port = listen(max_connections=1)
    with engine(port) as send:
        send(FIELD)
        with socket.create_connection(("127.0.0.1", port), 5) as second:
            assert second.recv(1) == b""
        assert code(send(FIELD)) == "AA"

    with socket.create_connection(("127.0.0.1", listen(idle_seconds=0.1)), 5) as idle:
        assert idle.recv(1) == b""


def test_a_busy_port_names_the_remedy(listen):
    with pytest.raises(PermanentError, match=r"change hl7\.port"), ExitStack() as stack:
        stack.enter_context(listening(Hl7Listener(), listen(), print))


def test_stopping_answers_the_message_in_hand_and_waits_for_no_idle_peer():
    port, held, answers = free_port(), threading.Event(), []

    def slow(*_):
        held.set()
        threading.Event().wait(0.4)

    with ExitStack() as peers:
        with listening(Hl7Listener(), port, slow):
            peers.enter_context(engine(port))
            send = peers.enter_context(engine(port))
            threading.Thread(target=lambda: answers.append(send(FIELD))).start()
            assert held.wait(10)
        assert code(wait_for(lambda: answers, 5)[0]) == "AA"
