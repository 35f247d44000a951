from dataclasses import replace

import numpy as np
import pytest

from admin.analyze import read_any
from clinical.assessment import Finding
from clinical.errors import PermanentError
from clinical.measurements import Measurement
from clinical.reference import quartiles
from config.models import Decision
from models.bundle import Bundle
from models.cohort import read_cohort, write_cohort
from models.hybrid import Hybrid
from models.training import pipeline
from models.training.recipe import Recipe

SMALL = Recipe(simulated_eyes=6000)


def refit(cohort, shipped):
    out = cohort.with_name("bundle")
    plan = pipeline.Plan(cohort=cohort, out=out, base=shipped, recipe=SMALL, hybrid_only=True)
    return pipeline.train(plan, read_any, lambda *_: None)


def glaucoma(bundle, values):
    return Hybrid(bundle, Decision()).assess(None, values).probabilities[Finding.GLAUCOMATOUS]


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda rows: rows[::8], [], "too small"),
        (lambda rows: rows[:24], [], "one class only"),
        (lambda rows: [*rows, {"image": "gone.png"}], [], "files are missing.*\n.*gone.png"),
        (lambda rows: [*rows, {"md": 99}], [], "line 74: md 99 is outside"),
        (lambda rows: rows, [], "--hybrid-only"),
        (lambda rows: rows, ["--complete-cases"], "0 completely examined"),
        (lambda rows: rows, ["--test-only", "mars"], "no source named mars"),
    ],
)
def test_a_bad_cohort_is_explained_before_anything_is_written(
    command, table, simulated_rows, tmp_path, spoil, options, message
):
    with pytest.raises(PermanentError, match=message):
        command("train", table(spoil(simulated_rows(24))), "--out", "bundle", *options)
    assert not (tmp_path / "bundle").exists()


def test_a_refit_is_compared_with_its_base_and_knows_its_patients(
    command, table, simulated_rows, shipped
):
    cohort = table(simulated_rows(130))
    bundle = refit(cohort, shipped)
    assert bundle.image_hash == shipped.image_hash
    assert not bundle.simulated_cohort

    both = ("--model", "shipped", "--model", bundle.path, "--json")
    [held_out] = command("evaluate", bundle.path / "test.csv", *both).records
    assert held_out["warnings"] == []
    areas = [each["results"][-1]["figures"]["auc"]["value"] for each in held_out["bundles"]]
    assert held_out["comparison"][-1]["auc"]["value"] == pytest.approx(areas[1] - areas[0])
    assert areas[1] > 0.9
    assert (
        "fitted to 156 of these"
        in command("evaluate", cohort, "--model", bundle.path, "--json").stderr
    )
    with pytest.raises(PermanentError, match="already holds"):
        refit(cohort, shipped)


def test_a_telling_presence_is_neutralised_and_an_absent_exam_stays_usable(
    table, simulated_rows, shipped
):
    rows = simulated_rows(120)
    for number, row in enumerate(rows):
        del row["bmo_mrw"]
        if row["label"] != "glaucoma" and number % 10:
            del row["spherical_equivalent"]
    bundle = refit(table(rows), shipped)
    assert bundle.hybrid.neutralised_measurements == ("spherical_equivalent",)
    assert "bmo_mrw" in bundle.hybrid.simulated_measurements and bundle.simulated_cohort

    borderline = {Measurement.RNFL_GLOBAL: 86}
    refracted = borderline | {Measurement.SPHERICAL_EQUIVALENT: -0.25}
    assert glaucoma(bundle, refracted) == pytest.approx(glaucoma(bundle, borderline), abs=0.12)
    thin, _, thick = (
        {Measurement.BMO_MRW: quartiles(Measurement.BMO_MRW, g).median} for g in Finding
    )
    assert glaucoma(bundle, thick) < 0.2 < 0.5 < glaucoma(bundle, thin)


def test_tuning_keeps_the_best_of_its_short_trials(tmp_path):
    pytest.importorskip("keras_tuner")
    from models.training.tuning import tune

    tried = []

    def score(_, recipe):
        tried.append(recipe)
        return recipe.dropout

    best = tune(Recipe(tune=4, inception_steps=30), score, tmp_path)
    assert [recipe.inception_steps for recipe in tried] == [11] * 4
    assert (best.dropout, best.inception_steps) == (max(r.dropout for r in tried), 30)


class PowerCutError(Exception):
    pass


def test_an_interrupted_fit_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    keras = pytest.importorskip("keras")
    from models.training import fitting
    from models.training.layers import NormalisedConv

    monkeypatch.setattr(fitting, "_CHECKPOINT_SECONDS", -1)

    def run(folder, stop_at=None):
        keras.utils.set_random_seed(0)
        picture = keras.Input((4, 4, 3))
        conv = NormalisedConv(2, (1, 1), source=("conv", "norm"), activation=None)
        network, steps = keras.Model(picture, {"y": keras.layers.Dense(1)(conv(picture))}), []

        def example(rng):
            x = rng.random((4, 4, 3), np.float32)
            return x, {"y": x[..., :1]}

        def report(step, _):
            steps.append(step)
            if step == stop_at:
                raise PowerCutError

        def loss(targets, outputs):
            return keras.ops.mean((targets["y"] - outputs["y"]) ** 2)

        schedule = fitting.Schedule(8, 0.01, 0.01)
        fitting.fit(network, loss, example, schedule, tmp_path / folder, report=report)
        return steps, np.concatenate([weight.ravel() for weight in network.get_weights()])

    with pytest.raises(PowerCutError):
        run("broken", stop_at=5)
    (steps, resumed), (_, unbroken) = run("broken"), run("unbroken")
    assert steps == [6, 7, 8]
    assert resumed == pytest.approx(unbroken)


def test_training_resumes_and_exports_what_keras_computes(shared, shipped, retina, tmp_path):
    pytest.importorskip("tensorflow")
    from models.framing import shrink, standardise
    from models.runtime import Network
    from models.training import export, inception

    public = read_cohort(shared / "data/fundus/manifest.csv")
    rows = [replace(row, source="clinic") for row in public if row.source == "hrf"]
    write_cohort(tmp_path / "cohort.csv", rows)
    plan = pipeline.Plan(
        cohort=tmp_path / "cohort.csv",
        out=tmp_path / "bundle",
        base=shipped,
        recipe=replace(SMALL, inception_steps=2),
        quick=True,
    )

    def cut_power(stage, *_):
        if stage.startswith("Outlining"):
            raise PowerCutError

    with pytest.raises(PowerCutError):
        pipeline.train(plan, read_any, cut_power)
    with pytest.raises(PermanentError, match="unfinished run"):
        pipeline.train(replace(plan, recipe=Recipe(seed=1)), read_any, cut_power)
    pipeline.train(plan, read_any, lambda *_: None)

    bundle = Bundle.open(plan.out)
    assert bundle.image_hash != shipped.image_hash
    kept = "outliner.tflite"
    assert (bundle.path / kept).read_bytes() == (shipped.path / kept).read_bytes()
    trained, tested = (read_cohort(plan.out / f"{part}.csv") for part in ("train", "test"))
    patients = bundle.history().network_patients
    assert all(row.fingerprint in patients for row in trained)
    assert not any(row.fingerprint in patients for row in tested)

    exported = Network(bundle.path / "inception.tflite")
    original = inception.build(exported.size, imagenet=False)
    export.load_weights(original, bundle.path / "inception.safetensors")
    crop = shrink(retina[480:820, 60:400], exported.size)
    expected = np.mean(original(standardise(crop)[None])["evidence"])
    assert exported(crop)["evidence"].mean() == pytest.approx(expected, abs=0.2)
