import queue
import socket
from io import BytesIO

import pytest
from pydicom import dcmread, uid

from clinical.errors import PermanentError, RetriableError, UnreachableError
from dicom_io import commitment
from dicom_io.sender import Sender
from dicom_io.transport import TUNING, new_ae
from tests import servers
from tests.outputs.examples import STUDY, pacs, rendered, report
from tests.outputs.peers import Pacs


@pytest.fixture(scope="module")
def outputs():
    return rendered(report(), pacs())


def sender_to(peer, **options):
    return Sender(pacs(port=peer.port, **options), "OPTICDISC")


def test_orthanc_files_every_kind_and_commits_only_what_it_holds(outputs):
    answers, port = queue.Queue(), servers.free_port()
    listener = new_ae("OPTICDISC")
    handlers = commitment.attach(listener, lambda *answer: answers.put(answer))
    listener.start_server(("127.0.0.1", port), block=False, evt_handlers=[*TUNING, *handlers])
    unsent = rendered(report(uid="2.25.9"), pacs(outputs=["sr"]))
    try:
        with servers.Orthanc(DicomModalities={"us": ["OPTICDISC", "127.0.0.1", port]}) as orthanc:
            with sender_to(orthanc) as sender:
                sender.echo()
                for output in outputs:
                    sender.send(output.data)
                files = [output.data for output in outputs + unsent]
                sender.request_commitment("2.25.77", files, lambda *answer: answers.put(answer))
            assert answers.get(timeout=20) == ("2.25.77", {output.uid for output in outputs})
            stored = [dcmread(BytesIO(file)) for file in orthanc.files()]
    finally:
        listener.shutdown()
    assert sorted(d.Modality for d in stored) == ["DOC", "OT", "SEG", "SEG", "SR"]
    assert {d.StudyInstanceUID for d in stored} == {STUDY.uid}


def test_commitment_may_be_answered_on_the_same_association(outputs):
    answers = []
    with Pacs() as peer, sender_to(peer, commitment_linger_seconds=20) as sender:
        sender.send(outputs[0].data)
        files = [output.data for output in outputs]
        sender.request_commitment("2.25.77", files, lambda *answer: answers.append(answer))
    assert answers == [("2.25.77", {outputs[0].uid})]


def test_tls_with_orthanc_verifies_the_authority_and_the_host_name(outputs, certificates):
    folder = certificates.folder
    with servers.Orthanc(
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(folder / "peer.pem"),
        DicomTlsPrivateKey=str(folder / "peer.pem"),
        DicomTlsTrustedCertificates=str(folder / "ca.pem"),
    ) as orthanc:
        with sender_to(orthanc, tls=certificates.trusting) as sender:
            for output in outputs:
                sender.send(output.data)
        assert len(orthanc.files()) == len(outputs)
        for wrong in (
            sender_to(orthanc, tls=certificates.distrusting),
            sender_to(orthanc, tls=certificates.trusting, host="localhost"),
        ):
            with wrong, pytest.raises(PermanentError, match="not trusted"):
                wrong.echo()


def test_an_archive_with_only_the_default_syntax_gets_everything(outputs):
    with Pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as peer, sender_to(peer) as sender:
        for output in outputs:
            sender.send(output.data)
    assert [d.SOPInstanceUID for d in peer.datasets] == [output.uid for output in outputs]
    assert peer.connections == 1
    assert peer.datasets[0].ContentSequence == dcmread(BytesIO(outputs[0].data)).ContentSequence
    picture = peer.datasets[-1]
    assert (picture.PhotometricInterpretation, picture.LossyImageCompression) == ("RGB", "01")
    assert picture.pixel_array[0, 0].tolist() == [255, 255, 255]


def test_an_association_that_the_archive_closed_is_opened_again(outputs):
    with Pacs(0xB000) as peer, sender_to(peer) as sender:
        sender.send(outputs[0].data)
        for association in peer.ae.active_associations:
            association.release()
        sender.send(outputs[1].data)
    assert (len(peer.datasets), peer.connections) == (2, 2)


@pytest.mark.parametrize(
    ("behaviour", "error"),
    [
        (0xA700, RetriableError),
        (0x0110, RetriableError),
        ("abort", RetriableError),
        ("silence", RetriableError),
        (0xA900, PermanentError),
        (0xC000, PermanentError),
        (0x0124, PermanentError),
    ],
)
def test_a_refusal_is_classed_and_the_next_send_works(outputs, behaviour, error):
    seconds = 1.5 if behaviour == "silence" else 20
    with Pacs(behaviour) as peer, sender_to(peer, timeout_seconds=seconds) as sender:
        with pytest.raises(error) as raised:
            sender.send(outputs[0].data)
        sender.send(outputs[0].data)
    assert type(raised.value) is error
    assert len(peer.datasets) == 1


def test_refusals_that_need_an_admin_name_the_setting(outputs):
    with Pacs(classes=[uid.ComprehensiveSRStorage]) as peer:
        with sender_to(peer) as sender:
            with pytest.raises(PermanentError, match="sr_class"):
                sender.send(outputs[0].data)
            sender.send(rendered(report(), pacs(sr_class="comprehensive"))[0].data)
        with sender_to(peer, ae_title="OTHER") as sender, pytest.raises(PermanentError) as raised:
            sender.echo()
    assert "`ae_title`" in str(raised.value)
    assert len(peer.datasets) == 1


def test_a_busy_a_mute_and_an_absent_archive_are_unreachable():
    with Pacs() as peer, sender_to(peer) as first, sender_to(peer) as second:
        peer.ae.maximum_associations = 1
        first.echo()
        with pytest.raises(UnreachableError, match="busy"):
            second.echo()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for port in (mute.getsockname()[1], servers.free_port()):
            sender = Sender(pacs(port=port, timeout_seconds=0.3), "OPTICDISC")
            with sender, pytest.raises(UnreachableError):
                sender.echo()
