"""From a cohort file to a sealed bundle."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from clinical.errors import PermanentError
from config.models import Quality
from models import bundle as bundles
from models.analysis import Outcome, look
from models.bundle import Bundle, History, ImageConstants, ImageModels
from models.cohort import Row, read_cohort, write_cohort
from models.image_stage import ImageStage
from models.pictures import Reader
from models.training import boosting, calibration, checks
from models.training.recipe import Progress, Recipe
from models.training.split import Split, by_patient

_NOTICE = Path(__file__).with_name("NOTICE")


@dataclass(frozen=True, kw_only=True)
class Plan:
    cohort: Path
    out: Path
    base: Bundle | None  # None starts from ImageNet
    recipe: Recipe = Recipe()
    quick: bool = False
    hybrid_only: bool = False
    complete_cases: bool = False
    test_only: tuple[str, ...] = ()  # sources
    train_only: tuple[str, ...] = ()


def train(plan: Plan, read: Reader, progress: Progress) -> Bundle:
    """Run the same plan again to resume it."""
    rows = checks.usable_rows(read_cohort(plan.cohort), complete_cases=plan.complete_cases)
    checks.check_sources(rows, plan.test_only + plan.train_only)
    split = by_patient(rows, plan.recipe.seed, test_only=plan.test_only, train_only=plan.train_only)
    checks.check_split(split, photographs=not plan.hybrid_only, masks=plan.base is None)
    recipe = _recipe(plan, split)
    work = _workplace(plan, recipe)
    for name in ("train", "validation", "test"):
        write_cohort(plan.out / f"{name}.csv", getattr(split, name))

    past = plan.base.history() if plan.base else History()
    trained = past.network_patients
    if plan.hybrid_only and plan.base:
        for name in (*bundles.IMAGE_FILES, *bundles.WEIGHT_FILES):
            shutil.copyfile(plan.base.path / name, plan.out / name)
    else:
        checks.check_pictures(split.train + split.validation, read, progress)
        recipe = _train_networks(plan, split, recipe, work, read, progress)
        trained |= {row.fingerprint for row in split.train if row.image}

    labelled = [row for row in split.train + split.validation if row.label]
    unseen = [row for row in labelled if row.image and row.fingerprint not in trained]
    constants = plan.base.image if plan.base else ImageConstants.neutral()
    seen = _look(unseen, ImageModels(plan.out, constants), read, progress)
    if not plan.hybrid_only and calibration.has_both_classes(seen):
        constants, seen = calibration.calibrate(seen, recipe.ratio_per_logit)
    constants.write(plan.out / "image.json")

    progress("Fitting the hybrid", 0, 1)
    pool = calibration.pool(seen, past.pool)
    looked_at = {outcome.row.line: outcome for outcome in seen}
    eyes = [looked_at.get(row.line, Outcome(row, row.eye)) for row in labelled]
    hybrid = boosting.fit_hybrid(eyes, pool, plan.out, recipe.simulated_eyes, recipe.seed)
    hybrid.write(plan.out / "hybrid.json")
    progress("Fitting the hybrid", 1, 1)

    fitted = {row.fingerprint for row in labelled}
    History(
        network_patients=trained,
        fitted_patients=(past.fitted_patients | fitted) - trained,
        pool=pool,
        metrics=calibration.metrics(seen),
        recipe=asdict(recipe) | {"base": plan.base.version if plan.base else "ImageNet"},
    ).write(plan.out / "history.json")
    shutil.copyfile(_NOTICE, plan.out / "NOTICE")
    sealed = Bundle.seal(plan.out)
    shutil.rmtree(work)
    return sealed


def _recipe(plan: Plan, split: Split) -> Recipe:
    if plan.base is None and not plan.quick:
        return plan.recipe
    photographs = sum(bool(row.image and row.label) for row in split.train)
    masks = sum(bool(row.mask) for row in split.train)
    return plan.recipe.adapted(photographs, masks, quick=plan.quick)


def _workplace(plan: Plan, recipe: Recipe) -> Path:
    """The folder for checkpoints, which only the plan that made it may take up again."""
    work = plan.out / "checkpoints"
    stamp = work / "plan"
    if (plan.out / bundles.MANIFEST).exists():
        raise PermanentError(f"{plan.out} already holds a finished bundle; choose another --out")
    choices = (plan.hybrid_only, plan.complete_cases, plan.test_only, plan.train_only)
    facts = repr((recipe, choices, plan.base and plan.base.version)).encode()
    identity = hashlib.sha256(plan.cohort.read_bytes() + facts).hexdigest()
    try:
        if stamp.exists() and stamp.read_text() != identity:
            raise PermanentError(
                f"{plan.out} holds an unfinished run with another cohort or other options; "
                "repeat that command to resume it, or choose another --out"
            )
        if not stamp.exists() and plan.out.exists() and any(plan.out.iterdir()):
            raise PermanentError(f"{plan.out} is not empty; choose a new folder for --out")
        work.mkdir(parents=True, exist_ok=True)
        stamp.write_text(identity)
    except OSError as error:
        raise PermanentError(f"cannot write to {plan.out}: {error.strerror}") from None
    return work


def _train_networks(
    plan: Plan, split: Split, recipe: Recipe, work: Path, read: Reader, progress: Progress
) -> Recipe:
    # TensorFlow leaves oneDNN off on some processors where it trains 1.2 to 1.7 times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        from models.training.networks import NetworkTraining
    except ModuleNotFoundError as error:
        raise PermanentError(
            f"training the networks needs {error.name}: install `opticdisc[train]`, "
            "or refit the hybrid alone with --hybrid-only into another folder"
        ) from None
    return NetworkTraining(split, recipe, plan.base, plan.out, work, read, progress).run()


def _look(
    rows: Sequence[Row], networks: ImageModels, read: Reader, progress: Progress
) -> list[Outcome]:
    stage = ImageStage(networks, Quality())
    outcomes = []
    for row in rows:
        outcomes.append(look(row, stage, read))
        progress("Scoring held-out photographs", len(outcomes), len(rows))
    return [outcome for outcome in outcomes if outcome.disc]
