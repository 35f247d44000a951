"""The compose file's commands and settings as plain processes, and backup and restore."""

import shutil
import sqlite3
import subprocess
import sys
import threading
import tomllib
from contextlib import closing

import tomli_w
import yaml

from config.settings import load
from tests.hospital import Hospital, visit
from tests.servers import REPOSITORY, free_port, program


def test_the_containers_commands_and_settings_work(
    tmp_path, monkeypatch, postgres_server, redis_server
):
    services = yaml.safe_load((REPOSITORY / "docker/compose.yaml").read_text())["services"]
    assert [services[name]["command"] for name in ("listener", "worker")] == [["listen"], ["work"]]
    load(REPOSITORY / "docker/opticdisc.toml")
    hospital, port = Hospital(tmp_path, workers=2), free_port()
    # Only addresses differ from the containers'.
    urls = {
        "postgresql": postgres_server.new_database().replace("+psycopg", ""),
        "redis": redis_server.url,
    }
    for name, value in services["worker"]["environment"].items():
        if name.startswith("OPTICDISC_"):
            monkeypatch.setenv(name, urls[value.partition(":")[0]])
    settings = tomllib.loads((REPOSITORY / "docker/opticdisc.toml").read_text())
    settings |= {"data_dir": "data", "monitoring": {"port": port}}
    settings["dicom"] |= {"host": "127.0.0.1", "port": hospital.port}
    settings["dicom"]["senders"][0]["address"] = "127.0.0.1"
    settings["destinations"][0] |= {"host": "127.0.0.1", "port": hospital.pacs_port}
    hospital.config.write_text(tomli_w.dumps(settings))
    with hospital:
        hospital.send(*visit("A"), caller="PACS")
        assert [d.Modality for d in hospital.wait_for_objects(2)] == ["SR", "DOC"]
        check = services["listener"]["healthcheck"]["test"][3].replace("9464", str(port))
        subprocess.run([sys.executable, "-c", check], check=True, env={})
    assert not (tmp_path / "data/opticdisc.db").exists()


def test_a_backup_taken_while_studies_arrive_restores_and_finishes_them(
    tmp_path, database_url, request
):
    (live := tmp_path / "live").mkdir()
    (restored := tmp_path / "restored").mkdir()
    acknowledged, backed_up = [], threading.Event()
    with Hospital(
        live, {"database": {"url": database_url}, "timing": {"lease_seconds": 3}}
    ) as hospital:

        def photograph():
            while not backed_up.is_set():
                hospital.send(*visit(patient := f"P{len(acknowledged)}"))
                acknowledged.append(patient)
                backed_up.wait(0.15)

        camera = threading.Thread(target=photograph)
        camera.start()
        try:
            hospital.wait_for_messages(1)
            before = set(acknowledged)
            # The database first, as in the runbook: every row's file is then in the copy.
            if database_url.startswith("sqlite"):
                copy_url = f"sqlite:///{restored / 'copy.db'}"
                with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as source:
                    source.execute("VACUUM INTO ?", [str(restored / "copy.db")])
            else:
                copy_url = request.getfixturevalue("postgres_server").new_database()
                source, copy = (url.replace("+psycopg", "") for url in (database_url, copy_url))
                subprocess.run(
                    [program("pg_dump"), "-Fc", "-f", restored / "dump", source], check=True
                )
                subprocess.run([program("pg_restore"), "-d", copy, restored / "dump"], check=True)
            shutil.copytree(live / "data", restored / "data")
        finally:
            backed_up.set()
            camera.join()
    settings = {"database": {"url": copy_url}}
    with Hospital(restored, settings) as successor:
        successor.wait_until_idle()
        studies = successor.json("studies", "list")
    assert {study["state"] for study in studies} == {"reported"}
    complete = {
        s["patient_id"] for s in studies if sum(bool(e["finding"]) for e in s["findings"]) == 2
    }
    assert complete >= before
    assert {m["PID.F3.R1.C1"] for m in (*hospital.messages, *successor.messages)} >= before
