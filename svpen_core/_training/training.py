"""Trains the state estimator G1, and if asked the error estimator G2: section 2 of the paper."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError, match_case
from .._base.formatting import wrapped
from .._base.registry import registry
from .._base.settings import build, validate
from .._components.neural import storage
from .._components.neural.contracts import Network
from .._components.neural.estimator import TrainedEstimator
from .._components.neural.solver import Svpen
from .._execution.evaluator import Evaluator
from .._io.problem_file.document import file_of
from .._spec.problem import Problem
from . import dataset, own_samples
from .settings import TrainingSettings

FEWEST_SAMPLES = 20
# A guess is poor if it misses by more than this share of what a constant guess would.
POOR = 0.5


@dataclass(frozen=True, eq=False)
class Training:
    """What `train` returns: how well the estimator does on samples that it has not seen."""

    path: Path
    """The estimator file."""
    problem: Problem = field(repr=False)
    """What it was trained for."""
    sizes: tuple[int, ...]
    """Of the training, validation and test sets."""
    calls: int
    """How often the simulator ran."""
    dropped: dict[str, int]
    """How many samples were left out, by reason."""
    noisy: bool
    """The problem's noise was added to the samples."""
    truths: Array = field(repr=False)
    """The free parameters of the test set, in their own units: (samples, unknowns)."""
    guesses: Array = field(repr=False)
    """What the estimator makes of the test set, in the same form."""

    @property
    def errors(self) -> dict[str, dict[str, float]]:
        """For each parameter, the "median", "95%" and "largest" absolute error on the test set."""
        levels = np.quantile(np.abs(self.guesses - self.truths), [0.5, 0.95, 1], axis=0).T.tolist()
        return {
            name: dict(zip(("median", "95%", "largest"), level, strict=True))
            for name, level in zip(self.problem.space.names, levels, strict=True)
        }

    @property
    def notes(self) -> list[str]:
        """Warnings about samples that were left out, and about poor guesses."""
        notes = [f"Left out {count} sample(s): {reason}." for reason, count in self.dropped.items()]
        blind = np.median(np.abs(self.truths - np.median(self.truths, axis=0)), axis=0)
        pairs = zip(self.errors.items(), blind, strict=True)
        if poor := [name for (name, error), size in pairs if error["median"] > POOR * size]:
            notes.append(
                f"The guesses of {', '.join(poor)} are little better than a constant. Either the "
                "observation does not determine them, or more samples or epochs are needed."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The figures in plain types, as `svpen train --json` prints them."""
        return {
            "path": str(self.path),
            "samples": dict(zip(("training", "validation", "test"), self.sizes, strict=True)),
            "calls": self.calls,
            "dropped": self.dropped,
            "errors": self.errors,
            "units": {name: self.problem.units[name] for name in self.problem.space.names},
            "notes": self.notes,
        }

    def __str__(self) -> str:
        training, validation, test = self.sizes
        width = max(map(len, [*self.errors, "test error"]))
        lines = [
            f"Trained on {training} samples{' with noise' if self.noisy else ''}, validated on "
            f"{validation} and tested on {test}; {self.calls} simulator calls.",
            "",
            f"  {'test error':<{width}}  {'median':>10}{'95 %':>10}{'largest':>10}",
        ]
        for name, errors in self.errors.items():
            figures = "".join(f"{error:>10.3g}" for error in errors.values())
            lines.append(f"  {name:<{width}}  {figures}  {self.problem.units[name]}".rstrip())
        return "\n".join([*lines, *(f"\n{wrapped(note)}" for note in self.notes)])


def train(
    problem: Problem,
    out: str | Path,
    *,
    seed: int | None = None,
    journal: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int, str], None] | None = None,
    **settings: Any,
) -> Training:
    """Train a state estimator, write it to the new file `out`, and say how well it does.

    Parameters
    ----------
    problem
        Its model, bounds and noise make the samples.
    out
        The estimator file. It must not exist yet.
    seed
        The same seed gives the same estimator. By default, the problem's.
    journal
        A run folder: its calls join the samples, and the new ones are kept there.
    workers
        How many calls run at once, in worker processes.
    scheduler
        The address of a Dask cluster to run the calls on.
    executor
        Your own `concurrent.futures.Executor` to run the calls on.
    progress
        Is called with what is done, the total and a text.
    **settings
        The keys of `[training]`, such as `samples` and `epochs`. They override the problem's.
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
        data = own_samples.from_file(chosen.data, problem, names)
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

    trainer = Trainer(problem, chosen, solver, data, rng, report)
    with seeded(int(rng.integers(2**62))):
        header, arrays = trainer.run(network)
    storage.write(out, header, arrays)
    # The test reads the file, as `svpen solve` will.
    test = trainer.observe(trainer.sets[2])
    return Training(
        path=out,
        problem=problem,
        sizes=tuple(map(len, trainer.sets)),
        calls=evaluator.calls,
        dropped=dict(data.dropped),
        noisy=trainer.noise is not None,
        truths=problem.space.values(data.points[trainer.sets[2]]),
        guesses=TrainedEstimator(out, problem).states(test.values, test.slices),
    )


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
    if not named and isinstance(problem.noise, Mapping) and "use" not in problem.noise:
        return list(problem.noise)  # it has an entry for each output
    return list(named or ())
