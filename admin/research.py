"""`opticdisc train` and `opticdisc evaluate`: the paper's workflow on a hospital's own cohort."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from admin import console
from admin.analyze import read_any
from admin.console import ConfigOption, print_json, print_table
from clinical.errors import PermanentError

if TYPE_CHECKING:
    from models.training.recipe import Progress

_NO_PLOTS = "the HTML report needs matplotlib; install `opticdisc[train]`"
CohortArgument = Annotated[Path, typer.Argument(metavar="COHORT.csv", help="The cohort file.")]


def train(
    cohort: CohortArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the bundle.")],
    quick: Annotated[bool, typer.Option("--quick", help="Train for minutes, not hours.")] = False,
    model: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The bundle to start from; default: the shipped one."),
    ] = None,
    from_imagenet: Annotated[
        bool, typer.Option("--from-imagenet", help="Start from ImageNet weights; downloads them.")
    ] = False,
    hybrid_only: Annotated[
        bool, typer.Option("--hybrid-only", help="Keep the networks; needs no TensorFlow.")
    ] = False,
    tune: Annotated[int, typer.Option(min=0, metavar="N", help="Keras Tuner trials.")] = 0,
    complete_cases: Annotated[
        bool, typer.Option("--complete-cases", help="Only eyes with all 14 measurements.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 2, help="For split and training.")] = 0,
    test_only: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Keep a source for testing.")
    ] = None,
    train_only: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Never test on a source.")
    ] = None,
) -> None:
    """Train a bundle on a cohort. Repeat an interrupted command to resume it."""
    from models.bundle import Bundle
    from models.training import pipeline
    from models.training.recipe import Recipe

    if from_imagenet and (model or hybrid_only or quick):
        raise PermanentError("--from-imagenet excludes --model, --hybrid-only and --quick")
    if hybrid_only and tune:
        raise PermanentError("--tune searches Inception's settings, which --hybrid-only keeps")
    plan = pipeline.Plan(
        cohort=cohort,
        out=out,
        base=None if from_imagenet else Bundle.open(model),
        recipe=Recipe(seed=seed, tune=tune),
        quick=quick,
        hybrid_only=hybrid_only,
        complete_cases=complete_cases,
        test_only=tuple(test_only or ()),
        train_only=tuple(train_only or ()),
    )
    with _stages() as progress:
        bundle = pipeline.train(plan, read_any, progress)

    hybrid = bundle.hybrid
    print(f"Bundle {bundle.version} is in {out}.")
    simulated = " and to simulated ones" * hybrid.simulated_cohort
    print(f"The hybrid was fitted to {hybrid.real_eyes} real eyes with measurements{simulated}.")
    for title, names in (
        ("Too rare in the cohort, so learnt from simulated eyes", hybrid.simulated_measurements),
        ("Neutralised, as their presence gave the label away", hybrid.neutralised_measurements),
    ):
        if names:
            print(f"{title}: {', '.join(names)}")
    print(f"Test it: opticdisc evaluate {out / 'test.csv'} --model {out}")


def evaluate(
    cohort: CohortArgument,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="A bundle, or `shipped`. Give two to compare them."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html", help="Default: <cohort>-evaluation.html; none with --json."
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """The paper's Tables 3 and 4 for a labelled cohort, with intervals."""
    from config.settings import load
    from models.analysis import Analyst, on_all_cores
    from models.bundle import Bundle
    from models.cohort import read_cohort
    from models.evaluation import figures, tables

    names = model or ["shipped"]
    if len(names) > 2:
        raise PermanentError("give --model once, or twice to compare two bundles")
    bundles = [Bundle.open(None if name == "shipped" else Path(name)) for name in names]
    if find_spec("matplotlib") is None:
        if report:
            raise PermanentError(_NO_PLOTS)
        print(f"Note: {_NO_PLOTS}", file=sys.stderr)
    elif not (report or as_json):
        report = Path(f"{cohort.stem}-evaluation.html")
    settings, rows = load(config), figures.evaluable(read_cohort(cohort))

    runs = []
    with _stages() as progress:
        for bundle in bundles:
            new_analyst = partial(Analyst, bundle, read_any, settings.quality, settings.decision)
            scored = []
            for each in on_all_cores(figures.score, rows, new_analyst):
                scored.append(each)
                progress(f"Scoring with {bundle.version}", len(scored), len(rows))
            runs.append(figures.Run(bundle, settings.decision, tuple(scored)))
    evaluation = figures.evaluate(runs)

    for warning in evaluation.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if as_json:
        print_json(evaluation)
    else:
        for table in tables.of(evaluation):
            print(f"\n{table.title}")
            print_table(table.header, table.rows)
    if report:
        from models.evaluation.report import write_report

        write_report(report, evaluation, runs, read_any)
        print(f"The report is in {report}.", file=sys.stderr)


@contextmanager
def _stages() -> Iterator["Progress"]:
    """A bar on a terminal; in a log, a line for each quarter of a stage."""
    with console.progress() as bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)
            if bar.disable and 4 * done // total > 4 * (done - 1) // total:
                print(f"{stage}: {done} of {total}", file=sys.stderr, flush=True)

        yield show
