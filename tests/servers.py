"""Real peers on free loopback ports. A missing program skips a test, or fails it under CI."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import psycopg
import pytest

REPOSITORY = Path(__file__).parent.parent
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}  # DCMTK and Orthanc lose tenfold without it


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{name} is not installed")


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = 15000 + int.from_bytes(os.urandom(2)) % 17000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def wait_for(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    user = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="opticdisc-test-"))

    def command(self):
        raise NotImplementedError

    def ready(self):
        return listening(self.port)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=NO_DELAY,
                user=self.user,
            )
        wait_for(self.ready, what=type(self).__name__)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Redis(Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return [program("redis-server"), *options]


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # as abrupt as a crash: the next start has to recover

    def __init__(self):
        initdb = program("initdb")
        super().__init__()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        options = ["-D", "db", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(
            [initdb, *options], cwd=self.folder, user=self.user, check=True, capture_output=True
        )

    def command(self):
        options = ["-D", "db", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [program("postgres"), *options]

    def connect(self):
        return psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres", autocommit=True)

    def ready(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://test@127.0.0.1:{self.port}/{name}"


class Orthanc(Server):
    """AE title PACS. Keyword arguments are Orthanc's own configuration options.

    Orthanc has no option to bind to one address, so it is told to refuse remote HTTP clients.
    """

    def __init__(self, **options):
        super().__init__()
        self.http_port = free_port()
        self.options = {
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "StorageDirectory": str(self.folder / "storage"),
            "IndexDirectory": str(self.folder / "storage"),
            "DefaultEncoding": "Utf8",
        } | options

    def command(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.options))
        return [program("Orthanc"), "orthanc.json"]

    def ready(self):
        return listening(self.http_port)

    def request(self, path, data=None, method=None):
        body = data if data is None or isinstance(data, bytes) else json.dumps(data).encode()
        url = f"http://127.0.0.1:{self.http_port}{path}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, body, method=method), timeout=60) as answer:
            content = answer.read()
            return json.loads(content) if "json" in answer.headers.get_content_type() else content

    def files(self):
        """Every stored object, as the bytes of a DICOM file."""
        return [self.request(f"/instances/{i}/file") for i in self.request("/instances")]
