import csv
import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from admin import analyze, research
from clinical.assessment import Finding
from config.models import Decision, Quality
from models.bundle import Bundle
from models.cohort import Label
from models.hybrid import Hybrid
from models.image_stage import ImageStage
from models.training import simulation


@pytest.fixture(scope="session")
def shipped():
    return Bundle.open(None)


@pytest.fixture(scope="session")
def stage(shipped):
    return ImageStage(shipped, Quality())


@pytest.fixture(scope="session")
def hybrid(shipped):
    return Hybrid(shipped, Decision())


@pytest.fixture(scope="session")
def retina():
    """A healthy left eye, 1411 pixels wide, with its disc near (225, 650)."""
    return pytest.importorskip("skimage.data").retina()


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs one of the three commands in an empty folder; explained errors are raised."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPTICDISC_CONFIG", raising=False)
    app = typer.Typer()
    for function in (analyze.analyze, research.train, research.evaluate):
        app.command()(function)

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


@pytest.fixture
def table(tmp_path):
    def write(rows, name="cohort.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write


@pytest.fixture
def simulated_rows():
    """Cohort rows of measurements alone, two eyes to a patient."""

    def draw(per_class):
        rng, rows = np.random.default_rng(5), []
        for group in Finding:
            eyes = simulation.measurements(group, per_class, rng)
            rows += [
                {"patient": f"{group}-{n // 2}", "label": Label.of(group).value}
                | {name: round(float(np.clip(v[n], -39, None)), 2) for name, v in eyes.items()}
                for n in range(per_class)
            ]
        return rows

    return draw
