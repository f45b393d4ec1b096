"""The core's own components, announced through the same hooks as any plugin's."""

from ._data.entries import READERS
from ._hooks import Entry, hookimpl


def _entries(*rows: tuple[str, str, str]) -> list[Entry]:
    return [Entry(name, summary, f"svpen_core.{target}") for name, summary, target in rows]


@hookimpl
def svpen_models() -> list[Entry]:
    return _entries(
        ("function", "Your own Python function", "_models.function:FunctionModel"),
        (
            "command",
            "Your own program, through input and output files",
            "_models.command:CommandModel",
        ),
    )


@hookimpl
def svpen_errors() -> list[Entry]:
    return _entries(
        ("chi-square", "Squared misfit over the noise (the default)", "_errors.misfits:ChiSquare"),
        ("norm", "A norm of the misfit", "_errors.misfits:Norm"),
        ("log-distance", "ln(1 + distance to the observation)", "_errors.misfits:LogDistance"),
        ("domain", "Distance outside a feasible domain", "_errors.penalties:Domain"),
        ("l1", "Sum of the parameters' absolute values", "_errors.penalties:L1"),
        ("l2", "Sum of the parameters' squares", "_errors.penalties:L2"),
        ("band", "Distance of an output or parameter outside a band", "_errors.penalties:Band"),
        ("cost", "Technology cost: the parameters' mean level", "_errors.preferences:Cost"),
        (
            "mismatch",
            "Technology mismatch: the spread of their levels",
            "_errors.preferences:Mismatch",
        ),
        ("reward", "An exponential reward for a high or low output", "_errors.preferences:Reward"),
    )


@hookimpl
def svpen_solvers() -> list[Entry]:
    return _entries(
        ("surrogate", "Fewest calls on any black box", "_solvers.surrogate:Surrogate"),
        (
            "gauss-newton",
            "Quickest on cheap or batched models",
            "_solvers.gauss_newton:GaussNewton",
        ),
        ("svpen", "Algorithm 1 of the SVPEN paper", "_neural.solver:Svpen"),
    )


@hookimpl
def svpen_networks() -> list[Entry]:
    return _entries(
        ("small", "Dense layers that suit a CPU (the default)", "_neural.networks:Small"),
        ("mlp", "The SVPEN paper's pair of perceptrons", "_neural.networks:Mlp"),
        ("vgg13", "The SVPEN paper's 1-D VGG-13 pair, for spectra", "_neural.networks:Vgg13"),
    )


@hookimpl
def svpen_buffers() -> list[Entry]:
    return _entries(
        ("random-walk", "States from the whole domain", "_neural.buffer:RandomWalk"),
        ("in-situ", "States near the current estimate", "_neural.buffer:InSitu"),
    )


@hookimpl
def svpen_readers() -> list[Entry]:
    return list(READERS)


@hookimpl
def svpen_examples() -> list[Entry]:
    return [
        Entry("decay", "A Python function fitted to noisy data", "svpen_core:_examples/decay"),
        Entry("program", "An external program with an input file", "svpen_core:_examples/program"),
    ]


@hookimpl
def svpen_commands() -> list[Entry]:
    return _entries(
        ("solve", "Find the state behind each observation", "_cli.solve:solve"),
        (
            "simulate",
            "Run the model at a state and write what would be measured",
            "_cli.simulate:simulate",
        ),
        ("train", "Train a state estimator for inverse mode", "_cli.train:train"),
        ("init", "Copy an example into a folder", "_cli.catalogue:init"),
        ("list", "List components, examples and plugins", "_cli.catalogue:list_entries"),
        ("describe", "Show a component's settings", "_cli.catalogue:describe"),
        ("new-plugin", "Write a plugin package to start from", "_cli.plugins:new_plugin"),
        ("check", "Test that a forward model keeps its promises", "_cli.plugins:check"),
    )
