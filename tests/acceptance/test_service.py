"""The running processes: what they survive, and what they give away."""

import json
import os
import signal
import stat
import time
import urllib.error
import urllib.request

import redis

from dicom_io.arrival import Origin
from dicom_io.stand_in import as_file
from tests.hospital import Hospital, visit
from tests.servers import free_port
from worker.intake import Intake

# Python reports every connection and name look-up to an audit hook, whichever library makes it.
SPY = """
import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        target = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments[:2]
        if target[0] is None:  # asks for this machine's wildcard address, and looks nothing up
            return
        with open(os.environ["SPY_LOG"], "a") as log:
            print(*target[:2], file=log)
sys.addaudithook(hook)
"""


def get(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}{path}") as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_nothing_leaks_to_logs_metrics_other_users_or_other_hosts(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SPY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("SPY_LOG", str(tmp_path / "connections"))
    settings = {"log_level": "debug", "monitoring": {"port": (port := free_port())}}
    good, twice = (visit(f"SECRET-{n}", name="Secret^" + "x" * 80) for n in range(2))
    twice[1].PatientID = "SECRET-OTHER"
    [broken] = visit("SECRET-3", "R", jpeg=False, name="Secret^Name")
    broken.PixelData = broken.PixelData[:100]
    with Hospital(tmp_path, settings, pacs={"outputs": ["sr", "pdf", "seg", "sc"]}) as hospital:
        hospital.send(*good, *twice, broken)
        hospital.wait_for_messages(2)
        hospital.wait_until_idle()
        _, metrics = get(port, "/metrics")
        opened = [
            p for p in (tmp_path / "data").rglob("*") if stat.S_IMODE(p.stat().st_mode) & 0o077
        ]
    assert opened == []
    assert 'opticdisc_refusal_ratio_last_hour{camera="Stand-in camera"} 0.2' in metrics
    assert 'opticdisc_studies{state="held"} 1.0' in metrics
    assert "secret" not in (hospital.log() + metrics + hospital.run("audit")).lower()
    assert all(json.loads(line)["event"] for line in hospital.log().splitlines())
    targets = {tuple(line.split()) for line in (tmp_path / "connections").read_text().splitlines()}
    assert {host for host, _ in targets} == {"127.0.0.1"}
    ports = {int(port) for _, port in targets if port != "None"} - {0, hospital.port}
    assert ports == {hospital.pacs_port, hospital.ehr_port}


def test_the_listener_outlives_its_worker_and_sigterm_drains(tmp_path):
    with Hospital(tmp_path) as hospital:
        [child] = hospital.children()
        child.kill()
        hospital.send(*visit("A"))
        hospital.wait_for_messages(1)
        hospital.send(*(photograph for n in range(6) for photograph in visit(f"B{n}")))
        [child], service = hospital.children(), hospital.processes["serve"]
        service.send_signal(signal.SIGTERM)
        assert service.wait(30) == 0
        assert not child.is_running()
        with hospital.site().db.read() as tx:
            for table in ("objects", "studies", "deliveries"):
                assert not tx.exec_driver_sql(f"SELECT id FROM {table} WHERE lease > ''").all()
        hospital.start()
        hospital.wait_until_idle()
    assert len(hospital.messages) == len(hospital.objects) == 7


def test_an_analysis_that_hangs_is_parked_and_others_go_on(tmp_path):
    timing = {"step_limit_seconds": 3, "lease_seconds": 1, "max_attempts": 1}
    hospital, [hanging] = Hospital(tmp_path, {"timing": timing}), visit("A", "R")
    site = hospital.site()
    Intake(site).take(as_file(hanging), Origin(calling_ae="CAMERA"))
    [file] = site.files.root.rglob("*.dcm")
    file.unlink()
    os.mkfifo(file)  # reading it blocks for ever, as a stuck decoder or volume would
    with hospital:
        hospital.wait(lambda: hospital.events("parked"))
        hospital.send(*visit("B"))
        assert hospital.wait_for_messages(1)[0]["PID.F3.R1.C1"] == "B"
    assert "overran" in hospital.json("studies", "list", "--state", "parked")[0]["reason"]


def test_health_fails_while_no_worker_runs_and_redis_carries_only_bare_json(tmp_path, redis_server):
    monitoring = {"port": (port := free_port()), "stalled_seconds": 0.5}
    settings = {"monitoring": monitoring, "broker": {"url": redis_server.url}}
    with Hospital(tmp_path, settings, workers=1) as hospital:
        assert get(port, "/health")[0] == 200
        hospital.kill("work-0")
        hospital.send(*visit("SECRET"))
        time.sleep(0.6)
        status, body = get(port, "/health")
        assert (status, "start a worker" in body) == (503, True)
        client = redis.Redis(port=redis_server.port, host="127.0.0.1")
        messages = [json.loads(raw) for raw in client.lrange("opticdisc", 0, -1)]
        assert {(m["content-type"], m["headers"]["argsrepr"]) for m in messages} == {
            ("application/json", "()")
        }
        client.flushall()
        hospital.spawn("work-0")
        hospital.wait_for_messages(1)
        hospital.wait(lambda: get(port, "/health")[0] == 200)
