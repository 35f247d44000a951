"""Keeping the task process alive, so that nothing which happens in it reaches the listener."""

import ctypes
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Self

from config.settings import Settings

log = logging.getLogger(__name__)

# Parallel work is one photograph to a thread; libraries' own pools would only compete with that.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


class Supervisor:
    def __init__(self, settings: Settings, broker_url: str) -> None:
        self._greeting = pickle.dumps((settings, broker_url))  # by pipe: it holds passwords
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._keep_alive, name="supervisor", daemon=True)

    def __enter__(self) -> Self:
        if sys.platform == "linux":
            ctypes.CDLL("libgomp.so.1")  # LightGBM's; better to say so once than in every restart
        self._spawn()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopping.set()
            self._pipe.close()
        self._thread.join(30)
        self._process.kill()

    def wake(self) -> None:
        with self._lock, suppress(OSError, ValueError):  # its sweeper looks by itself as well
            self._pipe.write(b".")

    def _spawn(self) -> None:
        # -P, or a folder named `models` or `config` in the working directory would be imported.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "worker.child"],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | _ONE_THREAD | {"MALLOC_ARENA_MAX": "1"},
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        with suppress(OSError):
            self._pipe.write(self._greeting)
        os.set_blocking(self._pipe.fileno(), False)

    def _keep_alive(self) -> None:
        while True:
            started = time.monotonic()
            status = self._process.wait()
            # One that cannot even start is not restarted in a tight loop.
            if self._stopping.wait(max(0.1, started + 3 - time.monotonic())):
                return
            log.error("worker_restarted", extra={"status": status})
            with self._lock:
                if self._stopping.is_set():
                    return
                self._pipe.close()
                self._spawn()
