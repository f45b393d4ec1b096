"""Trains the state estimator G1, and if asked the error estimator G2: section 2 of the paper."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.exceptions import InputError, match_case
from .._base.registry import registry
from .._base.settings import build, validate
from .._components.neural import storage
from .._components.neural.solver import Svpen
from .._execution.evaluator import Evaluator
from .._io.problem_file.document import file_of
from .._spec.network import Network
from .._spec.problem import Problem
from . import dataset
from .settings import TrainingSettings
from .summary import Training

if TYPE_CHECKING:
    from concurrent.futures import Executor

FEWEST_SAMPLES = 20


def train(
    problem: Problem,
    out: str | Path,
    *,
    seed: int | None = None,
    journal: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: "Executor | None" = None,
    progress: Callable[[int, int, str], None] | None = None,
    **settings: Any,
) -> Training:
    """Train a state estimator, write it to the new file `out`, and say how well it does.

    `settings` are the keys of `[training]`, and override the problem's. `journal` is a run folder:
    its calls join the samples, and the new ones are kept there. `progress` is called with what is
    done, the total and a text.
    """
    out, chosen = Path(out).expanduser(), _settings(problem, settings)
    seed = problem.options_with({"seed": seed}).seed
    if not problem.space.size:
        raise InputError("Every parameter is fixed. Give bounds for at least one.")
    if chosen.data and journal:
        raise InputError("Train on your own data or on a journal, not on both.")
    if not (chosen.data or journal) and chosen.samples < FEWEST_SAMPLES:
        raise InputError(f"Training needs at least {FEWEST_SAMPLES} samples.")
    network = _table(chosen.network)
    solver = problem.solver
    if not isinstance(solver, Svpen):
        solver = build("solvers", problem.solver_table("svpen"), "solver")
    if problem.device != "cpu":
        from .._components.neural.layers import torch_device

        torch_device(problem.device)
    storage.check_free(out)
    report = progress or (lambda *_: None)
    rng = np.random.default_rng(seed)

    evaluator = Evaluator(problem, journal, workers, scheduler, executor)
    names = chosen.observed or _observed_names(problem)
    if chosen.data:
        data = dataset.from_file(chosen.data, problem, names)
    else:
        with evaluator:
            evaluator.begin("train", seed, chosen.samples)
            if problem.source.has_data:
                evaluator.expect(problem.observe().layout)
            evaluator.memory.check_journal()
            data = dataset.simulated(
                evaluator, chosen.samples, names, rng,
                lambda done: report(done, chosen.samples, "simulating"),
            )  # fmt: skip
    if len(data.points) < FEWEST_SAMPLES:
        losses = "".join(f"; in {count} {reason}" for reason, count in data.dropped.items())
        raise InputError(
            f"Training needs at least {FEWEST_SAMPLES} samples, and {len(data.points)} can be "
            f"used{losses}. {evaluator.last_failure}".strip()
        )

    from .._components.neural.layers import seeded
    from .trainer import Trainer

    trainer = Trainer(evaluator, chosen, solver, data, rng, report)
    with seeded(int(rng.integers(2**62))):
        header, arrays = trainer.run(network)
    storage.write(out, header, arrays)
    return trainer.tested(out)


def _settings(problem: Problem, overrides: Mapping[str, Any]) -> TrainingSettings:
    given = {key: value for key, value in overrides.items() if value is not None}
    if "data" in given:
        given["data"] = Path(given["data"]).expanduser().resolve()
    if (file := file_of(problem)) is None:
        return validate(TrainingSettings, given, "[training]")
    table = match_case(file.document.training, TrainingSettings.model_fields) | given
    with file.here():
        return validate(TrainingSettings, table, "[training]")


def _table(network: Network) -> dict[str, Any]:
    """The network as a problem file would pick it. A file names no code, only a registered name."""
    for name, claimants in registry().claims["networks"].items():
        for plugin, entry in claimants.items():
            use = name if len(claimants) == 1 else f"{plugin}:{name}"
            alike = entry.target.replace(":", ".").endswith(f".{type(network).__name__}")
            if alike and registry().load("networks", use) is type(network):
                return {"use": use, **network.model_dump(mode="json")}
    raise InputError(
        f"The network {type(network).__name__} is not registered, so its estimator could not be "
        "loaded again. Announce it in a plugin's svpen_networks hook."
    )


def _observed_names(problem: Problem) -> list[str]:
    if problem.source.has_data:
        return list(problem.observe().slices)
    file = file_of(problem)
    named = file and match_case(file.document.data, ["outputs"]).get("outputs")
    return list(named or (problem.noise if isinstance(problem.noise, Mapping) else ()))
