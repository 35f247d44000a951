import socket
import struct
import subprocess
import time
import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
import trustme
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from config.settings import Settings, overlay
from db import objects
from dicom_io.listener import listening
from dicom_io.stand_in import as_file, send
from tests.hospital import visit
from tests.servers import NO_DELAY, free_port, program, wait_for
from worker.intake import Intake
from worker.site import Site


@pytest.fixture
def listen(tmp_path):
    with ExitStack() as stack:

        def start(storage=None, **dicom):
            values = {"data_dir": tmp_path / "data", "dicom": {"port": free_port()}}
            settings = Settings(**overlay(values, {"dicom": dicom, "storage": storage or {}}))
            site = Site.open(settings)
            stack.enter_context(listening(settings.dicom, Intake(site)))
            return site, settings.dicom.port

        yield start


def photograph():
    return visit("A", "R", picture=lambda _: np.zeros((8, 8, 3), np.uint8))[0]


def stored(site):
    """Unfinished files too."""
    return [path for path in site.files.root.rglob("*") if path.is_file()]


def associate(port):
    ae = AE()
    ae.add_requested_context(Verification)
    return ae.associate("127.0.0.1", port, ae_title="OPTICDISC")


@pytest.mark.parametrize("large", [False, True])
def test_success_means_that_the_object_is_on_disk_and_in_the_database(listen, large):
    (site, port), dataset = listen(), visit("A", "R", jpeg=False)[0] if large else photograph()
    assert send([dataset], port) == [0]
    with site.db.read() as tx:
        [row] = objects.with_uid(tx, dataset.SOPInstanceUID)
    assert dcmread(site.files.path(row.file)) == dataset


@pytest.mark.parametrize("pdu_bytes", ["4096", "131072"])
def test_dcmtks_fragments_make_the_same_objects(listen, tmp_path, pdu_bytes):
    (site, port), sent = listen(), [*visit("A", jpeg=False), *visit("B")]
    for number, dataset in enumerate(sent):
        (tmp_path / f"{number}.dcm").write_bytes(as_file(dataset))
    options = ["-xy", "--max-send-pdu", pdu_bytes, "-aec", "OPTICDISC", "127.0.0.1", str(port)]
    subprocess.run(
        [program("storescu"), *options, *tmp_path.glob("*.dcm")], check=True, env=NO_DELAY
    )
    kept = {d.SOPInstanceUID: d.PixelData for d in map(dcmread, stored(site))}
    assert kept == {d.SOPInstanceUID: d.PixelData for d in sent}


@pytest.mark.parametrize(
    "sop_class",
    [
        uid.OphthalmicPhotography8BitImageStorage,
        uid.SecondaryCaptureImageStorage,
        uid.OphthalmicTomographyImageStorage,
        "2.25.1234",  # a vendor's own
    ],
)
def test_whatever_a_pacs_forwards_is_taken(listen, sop_class):
    (site, port), dataset = listen(), photograph()
    dataset.SOPClassUID = sop_class
    assert send([dataset], port) == [0]
    assert len(stored(site)) == 1


def test_a_full_disk_is_out_of_resources(listen):
    site, port = listen(storage={"min_free_mb": 10**12})
    assert send([photograph(), *visit("A", "R", jpeg=False)], port) == [0xA700] * 2
    assert stored(site) == []


def test_an_object_without_a_study_is_refused_and_the_next_one_taken(listen):
    (site, port), broken = listen(), photograph()
    del broken.StudyInstanceUID
    assert send([broken, photograph()], port) == [0xC000, 0]
    assert len(stored(site)) == 1


def test_a_uid_never_becomes_a_path(listen, tmp_path):
    (site, port), dataset = listen(), photograph()
    dataset.SOPInstanceUID = dataset.StudyInstanceUID = "../../escaped"
    assert send([dataset], port) == [0]
    assert len(stored(site)) == 1
    assert not list(tmp_path.parent.rglob("*escaped*"))


def test_only_listed_senders_are_heard_and_their_issuer_fills_a_blank(listen):
    senders = [
        {"ae_title": "CAMERA", "address": "127.0.0.1", "issuer": "HERE"},
        {"ae_title": "ELSEWHERE", "address": "127.0.0.2"},
    ]
    (site, port), dataset = listen(senders=senders), photograph()
    for titles in ({"caller": "STRANGER"}, {"caller": "ELSEWHERE"}, {"called": "OTHER"}):
        assert send([dataset], port, **titles) == [None]
    assert send([dataset], port) == [0]
    with site.db.read() as tx:
        assert [row.issuer for row in objects.with_uid(tx, dataset.SOPInstanceUID)] == ["HERE"]


def test_an_object_past_the_size_limit_is_cut_off(listen):
    site, port = listen(max_object_mb=1)
    assert send(visit("A", "R", jpeg=False), port) == [None]
    assert send([photograph()], port) == [0]
    assert len(stored(site)) == 1


@pytest.mark.parametrize(("limit_mb", "taken"), [(256, True), (50, False)])
def test_a_large_object_takes_no_memory_whether_kept_or_refused(listen, tmp_path, limit_mb, taken):
    (site, port), dataset = listen(max_object_mb=limit_mb), photograph()
    dataset.private_block(0x0029, "EXAMPLE", create=True).add_new(0x01, "OB", bytes(100_000_000))
    dataset.save_as(tmp_path / "large.dcm", enforce_file_format=True)
    command = [program("storescu"), "-xy", "-aec", "OPTICDISC", "127.0.0.1", str(port), "large.dcm"]
    tracemalloc.start()
    try:
        done = subprocess.run(command, cwd=tmp_path, env=NO_DELAY, capture_output=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (done.returncode == 0) == taken
    # The sender learns of a refusal a moment before the unfinished file is removed.
    wait_for(lambda: len(stored(site)) == taken, 10, "only a whole object to be left")
    assert peak < 10_000_000


@pytest.mark.parametrize(
    "opening", [struct.pack(">BBL", 1, 0, 2**32 - 1), struct.pack(">BBL", 1, 0, 100), b""]
)
def test_a_huge_or_unfinished_request_is_dropped(listen, opening):
    _, port = listen(idle_seconds=0.5)
    with socket.create_connection(("127.0.0.1", port), timeout=10) as peer:
        peer.sendall(opening)
        while peer.recv(100):
            pass
    assert send([photograph()], port) == [0]


def test_associations_are_limited_and_idle_ones_make_room(listen):
    _, port = listen(max_associations=2, idle_seconds=2)
    idle = [associate(port), associate(port)]
    assert associate(port).is_rejected
    while any(association.is_established for association in idle):
        time.sleep(0.1)
    time.sleep(0.5)
    assert send([photograph()], port) == [0]


def test_tls_takes_only_dcmtk_clients_with_a_trusted_certificate(listen, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, issuer in (("server", authority), ("known", authority), ("unknown", trustme.CA())):
        certificate = issuer.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        certificate.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    files = {"ca": "ca.pem", "certificate": "server.pem", "key": "server.key"}
    site, port = listen(tls={key: tmp_path / name for key, name in files.items()})
    (tmp_path / "in.dcm").write_bytes(as_file(photograph()))

    def store(*options):
        command = [
            program("storescu"),
            "-xy",
            "-aec",
            "OPTICDISC",
            *options,
            "127.0.0.1",
            str(port),
        ]
        done = subprocess.run(
            [*command, "in.dcm"], cwd=tmp_path, env=NO_DELAY, timeout=8, capture_output=True
        )
        return done.returncode == 0

    with socket.create_connection(("127.0.0.1", port)):  # a silent client must block nobody
        assert not store()
        assert not store("+tla", "+cf", "ca.pem")
        assert not store("+tls", "unknown.key", "unknown.pem", "+cf", "ca.pem")
        assert stored(site) == []
        assert store("+tls", "known.key", "known.pem", "+cf", "ca.pem")
    assert len(stored(site)) == 1
