"""Scripted peers on loopback. Each takes a list of behaviours, one a message, then behaves."""

import contextlib
import socketserver
import threading
import time

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt
from pynetdicom.sop_class import Verification

from dicom_io import commitment
from dicom_io.sender import RESULT_CLASSES
from dicom_io.transport import TUNING
from tests.servers import free_port


def ack(code, control_id, *segments):
    lines = ["MSH|^~\\&|EHR||||20260309||ACK^R01^ACK|1|P|2.5.1", f"MSA|{code}|{control_id}"]
    return b"\x0b" + "\r".join([*lines, *segments]).encode() + b"\r\x1c\r"


class Ehr:
    """An MLLP receiver.

    Behaviours: an acknowledgement code, such as AE or AE:207; split, wrong, garbage, silence,
    hang up, close after, twice.
    """

    def __init__(self, *script, tls=None, port=None):
        self.script, self.tls, self.port = list(script), tls, port or free_port()
        self.messages, self.connections = [], 0

    def __enter__(self):
        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self.server = Server(("127.0.0.1", self.port), lambda peer, *_: self.serve(peer))
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def serve(self, peer):
        self.connections += 1
        with contextlib.suppress(OSError), self.secured(peer) as peer:
            buffer = b""
            while chunk := peer.recv(1 << 16):
                buffer += chunk
                while b"\x1c\r" in buffer:
                    message, buffer = buffer.split(b"\x1c\r", 1)
                    if not self.answer(peer, message.removeprefix(b"\x0b")):
                        return

    def secured(self, peer):
        return self.tls.wrap_socket(peer, server_side=True) if self.tls else peer

    def answer(self, peer, message):
        self.messages.append(message)
        control_id = message.split(b"|")[9].decode()
        behaviour = self.script.pop(0) if self.script else "AA"
        match behaviour:
            case "split":
                for byte in ack("AA", control_id):
                    peer.sendall(bytes([byte]))
                    time.sleep(0.0005)
            case "wrong":
                peer.sendall(ack("AA", "ANOTHER"))
            case "garbage":
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            case "twice":
                peer.sendall(ack("CA", control_id) + ack("AA", control_id))
            case "close after":
                peer.sendall(ack("AA", control_id))
            case "silence" | "hang up":
                pass
            case _:
                code, _, condition = behaviour.partition(":")
                errors = [f"ERR|||{condition}^No such Example^HL70357|E"] if condition else []
                peer.sendall(ack(code, control_id, *errors))
        return behaviour not in ("hang up", "close after")


class Pacs:
    """A storage provider called PACS. Behaviours: a status, abort or silence.

    It answers storage commitment on the same association.
    """

    def __init__(self, *script, classes=RESULT_CLASSES, syntaxes=ALL_TRANSFER_SYNTAXES, port=None):
        self.script, self.port = list(script), port or free_port()
        self.datasets, self.connections = [], 0
        self.stopping = threading.Event()
        self.ae = AE("PACS")
        self.ae.require_called_aet = True
        for sop_class in (*classes, Verification, commitment.SOP_CLASS):
            self.ae.add_supported_context(sop_class, syntaxes)

    def __enter__(self):
        handlers = [
            *TUNING,
            (evt.EVT_ACCEPTED, self.on_accepted),
            (evt.EVT_C_STORE, self.on_store),
            (evt.EVT_N_ACTION, self.on_action),
        ]
        self.server = self.ae.start_server(
            ("127.0.0.1", self.port), block=False, evt_handlers=handlers
        )
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.ae.shutdown()

    def on_accepted(self, _):
        self.connections += 1

    def on_store(self, event):
        behaviour = self.script.pop(0) if self.script else 0
        if behaviour == "abort":
            event.assoc.abort()
        elif behaviour == "silence":
            self.stopping.wait()
        elif behaviour in (0, 0xB000):
            dataset = event.dataset
            dataset.file_meta = event.file_meta
            self.datasets.append(dataset)
        return behaviour if isinstance(behaviour, int) else 0xC000

    def on_action(self, event):
        answer = event.action_information
        held = {dataset.SOPInstanceUID for dataset in self.datasets}
        asked = list(answer.ReferencedSOPSequence)
        answer.ReferencedSOPSequence = [i for i in asked if i.ReferencedSOPInstanceUID in held]
        answer.FailedSOPSequence = [i for i in asked if i.ReferencedSOPInstanceUID not in held]
        kind = 2 if answer.FailedSOPSequence else 1
        report = (answer, kind, commitment.SOP_CLASS, commitment.INSTANCE)
        threading.Timer(0.05, event.assoc.send_n_event_report, report).start()
        return 0, None
