"""/health and /metrics. Both read the database, so one listener speaks for every worker."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from clinical.errors import PermanentError, RetriableError
from db.overview import activity
from worker.health import examine
from worker.site import Site

_WINDOW_SECONDS = 3600


def metrics(site: Site) -> bytes:
    registry, health, now = CollectorRegistry(), examine(site), site.clock()
    state = health.overview

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"opticdisc_{name}", meaning, labels, registry=registry)

    gauge("healthy", "1 while work is moving").set(not health.faults)
    gauge("free_disk_bytes", "Free space for photographs").set(site.files.free_bytes())
    gauge("photographs_waiting", "Photographs not yet analysed").set(state.photographs_waiting)
    oldest = now - (state.oldest_waiting_since or now)
    gauge("oldest_waiting_seconds", "Age of the oldest waiting study").set(oldest)
    studies = gauge("studies", "Studies without a current report", "state")
    for name, count in (
        ("waiting", state.studies_waiting),
        ("held", state.held),
        ("parked", state.parked),
    ):
        studies.labels(name).set(count)
    owed = gauge("deliveries", "Deliveries not yet made", "destination", "state")
    failing = gauge("destination_failing", "1 while sending fails", "destination")
    for queue in state.destinations:
        failing.labels(queue.destination).set(queue.failing_since is not None)
        for name in ("pending", "committing", "refused"):
            owed.labels(queue.destination, name).set(getattr(queue, name))

    with site.db.read() as tx:
        recent = activity(tx, now - _WINDOW_SECONDS)
    steps = gauge("steps_last_hour", "Steps finished in the last hour", "step")
    seconds = gauge("step_seconds_last_hour", "Time that those steps took together", "step")
    photographs = gauge("photographs_last_hour", "Photographs analysed", "camera", "outcome")
    ratio = gauge("refusal_ratio_last_hour", "Share of photographs refused", "camera")
    taken, refused = Counter[str](), Counter[str]()
    for row in recent:
        steps.labels(row.action).inc(row.count)
        seconds.labels(row.action).inc(row.seconds)
        if row.action == "analysed":
            photographs.labels(row.actor, row.detail).set(row.count)
            taken[row.actor] += row.count
            refused[row.actor] += row.count * (row.detail != "gradable")
    for camera, count in taken.items():
        ratio.labels(camera).set(refused[camera] / count)
    return generate_latest(registry)


def _answer(site: Site, path: str) -> tuple[int, str, bytes]:
    try:
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, metrics(site)
        if path != "/health":
            return 404, "text/plain", b"try /health or /metrics\n"
        faults = examine(site).faults
    except RetriableError:
        faults = ["the database is not available"]
    body = json.dumps({"healthy": not faults, "faults": faults})
    return 503 if faults else 200, "application/json", body.encode()


@contextmanager
def serving(site: Site) -> Iterator[None]:
    settings = site.settings.monitoring
    if settings.port is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _answer(site, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Scrapes are not worth a line each."""

    class Server(ThreadingHTTPServer):
        def server_bind(self) -> None:
            TCPServer.server_bind(self)  # HTTPServer's own would ask DNS for this machine's name

        def verify_request(self, _: Any, address: Any) -> bool:
            return not settings.senders or any(s.at(address[0]) for s in settings.senders)

    try:
        server = Server((settings.host, settings.port), Handler)
    except OSError as error:
        raise PermanentError(
            f"cannot listen on port {settings.port}: {error.strerror}; change monitoring.port"
        ) from None
    threading.Thread(target=server.serve_forever, name="monitoring", daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
