"""The core's own components, announced through the same hooks as any plugin's."""

from svpen_core import Entry, hookimpl


def _entries(package: str, *rows: tuple[str, str, str]) -> list[Entry]:
    return [Entry(name, summary, f"svpen_core.{package}.{at}") for name, summary, at in rows]


@hookimpl
def svpen_models() -> list[Entry]:
    return _entries(
        "_components.models",
        ("function", "Your own Python function", "function:FunctionModel"),
        ("command", "Your own program, through input and output files", "command:CommandModel"),
    )


@hookimpl
def svpen_errors() -> list[Entry]:
    default = "chi-square", "Squared misfit over the noise (the default)", "svpen_core:ChiSquare"
    others = _entries(
        "_components.errors",
        ("norm", "A norm of the misfit", "misfits:Norm"),
        ("log-distance", "ln(1 + distance to the observation)", "misfits:LogDistance"),
        ("function", "Your own Python function", "function:FunctionError"),
        ("domain", "Distance outside a feasible domain", "penalties:Domain"),
        ("l1", "Sum of the parameters' absolute values", "penalties:L1"),
        ("l2", "Sum of the parameters' squares", "penalties:L2"),
        ("band", "Distance of an output or parameter outside a band", "penalties:Band"),
        ("reward", "An exponential reward for a high or low output", "reward:Reward"),
    )
    return [Entry(*default), *others]


@hookimpl
def svpen_noise_models() -> list[Entry]:
    return _entries(
        "_components",
        ("gaussian", "Normal noise, stated or estimated (the default)", "noise:Gaussian"),
        ("student", "Student's t, for heavy tails and outliers", "noise:Student"),
        ("poisson", "Counts of independent events", "noise:Poisson"),
        ("log-normal", "Positive values with a relative noise", "noise:LogNormal"),
    )


@hookimpl
def svpen_solvers() -> list[Entry]:
    return _entries(
        "_components",
        ("surrogate", "Fewest calls on any black box", "solvers.surrogate:Surrogate"),
        ("gauss-newton", "Quickest on cheap or batched models", "solvers.gauss_newton:GaussNewton"),
        ("blockwise", "For joint fits of many data sets", "joint.solver:Blockwise"),
        ("svpen", "Algorithm 1 of the SVPEN paper", "neural.solver:Svpen"),
    )


@hookimpl
def svpen_analyses() -> list[Entry]:
    return _entries(
        "_analyses",
        ("laplace", "The fit, linearised at the best state", "uncertainty.laplace:laplace_fit"),
        (
            "nuisance",
            "Fixed parameters that may be a little off",
            "uncertainty.nuisance:nuisance_effects",
        ),
        ("goodness-of-fit", "Tests of the residuals", "goodness_of_fit:examine_residuals"),
        ("other-starts", "Evidence for blaming the model", "diagnosis.other_starts:other_starts"),
        ("other-answers", "Distinct states that also pass", "answers.alternatives:other_answers"),
        ("error-bars", "Each parameter's standard deviation", "uncertainty.error_bars:ErrorBars"),
        ("posterior", "Draws from the posterior, on request", "posterior.analysis:posterior"),
        ("intervals", "Each parameter's 95 % interval", "intervals.analysis:intervals"),
        ("better-state", "A later call that fits better", "answers.better_state:better_state"),
        ("diagnosis", "The reason and the cause of the verdict", "diagnosis.reasons:Diagnosis"),
        ("objection", "The model's own veto", "diagnosis.objection:hear_objections"),
        ("review", "Checks what the analyses of plugins return", "diagnosis.review:Review"),
    )


@hookimpl
def svpen_networks() -> list[Entry]:
    return _entries(
        "_components.neural",
        ("small", "Dense layers that suit a CPU (the default)", "networks:Small"),
        ("mlp", "The SVPEN paper's pair of perceptrons", "networks:Mlp"),
        ("vgg13", "The SVPEN paper's 1-D VGG-13 pair, for spectra", "networks:Vgg13"),
    )


@hookimpl
def svpen_buffers() -> list[Entry]:
    return _entries(
        "_components.neural",
        ("random-walk", "States from the whole domain", "buffer:RandomWalk"),
        ("in-situ", "States near the current estimate", "buffer:InSitu"),
    )


@hookimpl
def svpen_estimators() -> list[Entry]:
    return _entries(
        "_components.neural",
        (".safetensors", "A network from `svpen train`", "estimator:TrainedEstimator"),
    )


@hookimpl
def svpen_readers() -> list[Entry]:
    formats = [
        (".csv .tsv .txt .dat", "A text table with any usual separator", "text:read_text_table"),
        (".xlsx .xlsm .xlsb .xls .ods", "A sheet of a workbook", "workbook:read_workbook"),
        (".mat", "MATLAB arrays and structs", "arrays:read_matlab"),
        (".npz .npy", "NumPy arrays", "arrays:read_numpy"),
    ]
    rows = [(suffix, text, at) for suffixes, text, at in formats for suffix in suffixes.split()]
    return _entries("_io.tables", *rows)


@hookimpl
def svpen_examples() -> list[Entry]:
    return [
        Entry("decay", "A Python function fitted to noisy data", "svpen_core:_examples/decay"),
        Entry("program", "An external program with an input file", "svpen_core:_examples/program"),
    ]


@hookimpl
def svpen_commands() -> list[Entry]:
    return _entries(
        "_cli",
        ("solve", "Find the state behind each observation", "solve:solve"),
        (
            "simulate",
            "Run the model at a state and write what would be measured",
            "simulate:simulate",
        ),
        ("train", "Train a state estimator for inverse mode", "train:train"),
        ("init", "Copy an example into a folder", "catalogue:init"),
        ("list", "List components, examples and plugins", "catalogue:list_entries"),
        ("describe", "Show a component's settings", "catalogue:describe"),
        ("new-plugin", "Write a plugin package to start from", "plugins:new_plugin"),
        ("check", "Test that a forward model keeps its promises", "plugins:check"),
    )
