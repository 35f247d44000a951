import socket
import threading
import time

import pytest

from clinical.errors import PermanentError, RetriableError, UnreachableError, UnreadableError
from hl7_io.mllp import Channel, frame
from hl7_io.sender import Sender
from tests.outputs.examples import ehr
from tests.outputs.peers import Ehr
from tests.servers import free_port


def message(number=1):
    return b"MSH|^~\\&|||||20260309||ORU^R01|ID%d|P|2.5.1\rPID|1||007\r" % number


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    with near, far:
        yield Channel(near, max_bytes=10), far


def test_frames_that_arrive_together_are_read_one_by_one(pair):
    channel, far = pair
    far.sendall(frame(b"one") + b"\r\n" + frame(b"0123456789"))
    far.close()
    assert [channel.read(5) for _ in range(3)] == [b"one", b"0123456789", None]


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        (frame(b"01234567890"), UnreadableError),
        (b"\x0b" + b"x" * 100, UnreadableError),
        (b"MSH|", UnreadableError),
        (b"\x0bMSH|", ConnectionError),
    ],
)
def test_bad_frames_are_refused(pair, sent, error):
    channel, far = pair
    far.sendall(sent)
    far.close()
    with pytest.raises(error):
        channel.read(5)


def test_a_trickle_does_not_extend_the_deadline(pair):
    channel, far = pair

    def trickle():
        for byte in frame(b"123456"):
            far.sendall(bytes([byte]))
            time.sleep(0.04)

    thread = threading.Thread(target=trickle)
    thread.start()
    with pytest.raises(TimeoutError):
        channel.read(0.1)
    thread.join()


@pytest.mark.parametrize(
    ("behaviour", "connections"), [("AA", 1), ("split", 1), ("twice", 1), ("close after", 3)]
)
def test_accepted_messages_arrive_once(behaviour, connections):
    with Ehr(*[behaviour] * 3) as peer, Sender(ehr(port=peer.port)) as sender:
        for number in range(3):
            sender.send(message(number))
    assert peer.messages == [message(number) for number in range(3)]
    assert peer.connections == connections


@pytest.mark.parametrize(
    ("behaviour", "error"),
    [
        ("AE", PermanentError),
        ("CR", PermanentError),
        ("AR:204", PermanentError),
        ("AR", RetriableError),
        ("AE:207", RetriableError),
        ("XX", RetriableError),
        ("wrong", RetriableError),
        ("garbage", RetriableError),
        ("silence", RetriableError),
        ("hang up", RetriableError),
    ],
)
def test_a_bad_answer_is_classed_and_the_next_send_works(behaviour, error):
    seconds = 0.5 if behaviour == "silence" else 10
    with Ehr(behaviour) as peer, Sender(ehr(port=peer.port, timeout_seconds=seconds)) as sender:
        with pytest.raises(error) as raised:
            sender.send(message())
        sender.send(message())
    assert type(raised.value) is error
    assert "Example" not in str(raised.value)
    assert len(peer.messages) == 2


def test_a_closed_port_is_unreachable():
    with Sender(ehr(port=free_port())) as sender, pytest.raises(UnreachableError):
        sender.echo()


def test_tls_verifies_the_authority_and_the_host_name(certificates):
    with Ehr(tls=certificates.server) as peer:
        with Sender(ehr(port=peer.port, tls=certificates.trusting)) as sender:
            sender.send(message(1))
            sender.send(message(2))
        assert (len(peer.messages), peer.connections) == (2, 1)
        for wrong in (
            ehr(port=peer.port, tls=certificates.distrusting),
            ehr(port=peer.port, tls=certificates.trusting, host="localhost"),
        ):
            with Sender(wrong) as sender, pytest.raises(PermanentError, match="not trusted"):
                sender.send(message())
