"""From photographs and diagnoses to a bundle of the site's own, and back again."""

import csv
import datetime as dt
import shutil

import cv2
import numpy as np

from dicom_io.pixels import decode
from tests.hospital import DAY, Hospital, retina, visit
from worker.export import only_the_field

PATIENTS = 40


def photographed(number):
    def picture(eye):
        small = cv2.resize(retina(eye), (760 + number,) * 2, interpolation=cv2.INTER_AREA)
        cv2.putText(small, "SECRET", (4, 750), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
        return small

    return visit(f"SECRET-{number}", "L", picture=picture, birth_date=dt.date(1960, 6, 1))[0]


def test_the_whole_loop(tmp_path):
    labels, values = ["patient_id;Eye;date;label"], ["patient_id,eye,date,rnfl_global,bmo_mrw"]
    for number in range(PATIENTS):
        ill = number % 2
        labels.append(f"SECRET-{number};OS;{DAY:%d.%m.%Y};{'Glaucoma' if ill else 'physiologic'}")
        values.append(
            f"SECRET-{number},L,{DAY},{(60 if ill else 100) + number / 4},{160 if ill else 330}"
        )
    (tmp_path / "labels.csv").write_text("\n".join([*labels[:-1], "SECRET-39;OS;;glaucoma"]))
    (tmp_path / "values.csv").write_text("\n".join(values) + "\n")
    cohort, bundle = tmp_path / "cohort", tmp_path / "bundle"
    with Hospital(tmp_path, {"destinations": []}) as hospital:
        hospital.run("measurements", "import", tmp_path / "values.csv")
        hospital.send(*map(photographed, range(PATIENTS)))
        assert "line 41" in hospital.run("labels", "import", tmp_path / "labels.csv", status=1)
        hospital.wait_until_idle()

        [tally] = hospital.json("cohort", "export", cohort)
        assert tally == {"exported": 39, "left_out": {"no label near the photograph's date": 1}}
        text = (cohort / "cohort.csv").read_text()
        rows = list(csv.DictReader(text.splitlines()))
        assert "SECRET" not in text
        assert len({row["patient"] for row in rows}) == 39
        assert all((float(r["rnfl_global"]) < 80) == (r["label"] == "glaucoma") for r in rows)
        assert {(row["age"], row["eye"]) for row in rows} == {("65", "L")}
        assert not cv2.imread(cohort / rows[0]["image"])[730:, :90].any()

        hospital.run("train", cohort / "cohort.csv", "--out", bundle, "--hybrid-only")
        hospital.run("evaluate", bundle / "test.csv", "--model", bundle, "--json")
        assert len(hospital.json("reprocess", "--model", bundle, "--dry-run")) == PATIENTS

        damaged = shutil.copytree(bundle, tmp_path / "damaged")
        (damaged / "glaucoma.txt").write_text("")
        assert "damaged" in hospital.run("models", "add", damaged, status=2)
        hospital.run("models", "add", bundle)
        shipped, own = (row["version"] for row in hospital.json("models", "list"))
        assert not list((tmp_path / "data/bundles").rglob("*.csv"))

        right, left = visit("SPLIT")
        hospital.send(right)
        hospital.wait_until_idle()
        hospital.run("models", "activate", own)
        hospital.send(left, *visit("NEW"))
        hospital.wait_until_idle()
        hospital.run("models", "activate", "shipped")
        hospital.send(*visit("BACK"))
        hospital.wait_until_idle()
        newest = hospital.json("studies", "list", "--limit", "3")
    versions = {study["patient_id"]: study["model_version"] for study in newest}
    assert versions == {"SPLIT": shipped, "NEW": own, "BACK": shipped}
    assert len(hospital.events("worker_ready")) == 1


def test_the_visucams_burnt_in_date_is_masked_and_its_field_kept(visucam):
    picture = decode(visucam)
    masked = only_the_field(picture)
    corner = np.s_[-200:, :380]
    assert picture[corner].max() > 150
    assert not masked[corner].any()
    assert masked.sum() > 0.98 * picture.sum()
