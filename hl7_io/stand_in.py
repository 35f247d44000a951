"""An EHR that accepts everything, for the demo, the benchmarks and the tests."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from hl7_io.mllp import Channel

_MAX_BYTES = 1 << 24


@contextmanager
def ehr(port: int, on_message: Callable[[bytes], None]) -> Iterator[None]:
    closed = threading.Event()

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            channel = Channel(self.request, _MAX_BYTES)
            with suppress(OSError):
                while (message := channel.read(60)) and not closed.is_set():
                    on_message(message)
                    control_id = message.split(b"|", 10)[9]
                    header = b"MSH|^~\\&|EHR||||||ACK^R01^ACK|%s|P|2.5.1\r" % control_id
                    channel.write(header + b"MSA|AA|%s\r" % control_id, 10)

    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            closed.set()
            server.shutdown()
