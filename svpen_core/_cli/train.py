"""`svpen train`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .._base.shell import command_line
from .common import (
    Device,
    Example,
    Overrides,
    ProblemPath,
    Scheduler,
    Seed,
    Workers,
    long_run,
    open_problem,
)
from .progress import ProgressBar


def train(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new estimator file.")],
    path: ProblemPath = None,
    example: Example = None,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="How many states to simulate; 10000 by default.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own samples, in place of simulations.")
    ] = None,
    network: Annotated[
        str | None, typer.Option(metavar="NAME", help="See `svpen list networks`.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="Passes over the samples; 300 by default.")
    ] = None,
    error_estimator: Annotated[
        bool, typer.Option("--error-estimator", help="Also pretrain G2, for `--solver svpen`.")
    ] = False,
    journal: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A run folder: use its calls, and keep the new ones there."
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    seed: Seed = None,
    device: Device = None,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train a state estimator, whose guess `svpen solve --estimator FILE` tries first."""
    from .._training import training

    progress = ProgressBar()
    with long_run() as results:
        # The problem may already name the estimator that is about to be made.
        settings = [*(overrides or []), *(["estimator=none"] if path or example else [])]
        problem = open_problem(path, example, settings, seed=seed, device=device).problem()
        try:
            trained = training.train(
                problem, out, samples=samples, data=data, network=network, epochs=epochs,
                error_estimator=error_estimator or None, journal=journal, workers=workers,
                scheduler=scheduler, progress=progress.show,
            )  # fmt: skip
        finally:
            progress.clear()
        hint = f"Use it with: svpen solve ... --estimator {command_line([out])}"
        print(json.dumps(trained.to_dict()) if as_json else f"{trained}\n\n{hint}", file=results)
