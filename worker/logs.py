"""Logs as JSON lines on standard error, with nothing in them that could name a patient."""

import faulthandler
import json
import logging
import os
import sys
import threading
import traceback
from datetime import datetime
from pathlib import Path

_OURS = ("admin", "db", "dicom_io", "hl7_io", "models", "worker", "__main__")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Lines(logging.Formatter):
    """Libraries' messages and exceptions' texts quote their input, so only their place is kept."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created).astimezone()
        line: dict[str, object] = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        if record.name.partition(".")[0] in _OURS:
            line["event"] = record.msg
            line |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        else:
            line |= {
                "event": "library",
                "logger": record.name,
                "at": f"{record.filename}:{record.lineno}",
            }
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            line["error"] = record.exc_info[0].__name__
            line["stack"] = [f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in frames]
        return json.dumps(line, default=str)


def configure(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in _OURS:
        logging.getLogger(package).setLevel(level.upper())
    threading.excepthook = _thread_failed


def mute_native_libraries() -> None:
    """Decoders and runtimes write free text straight to descriptor 2. Call before `configure`."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    faulthandler.enable()  # a crash still says where it happened


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).error("thread_failed", exc_info=failure.exc_value)
