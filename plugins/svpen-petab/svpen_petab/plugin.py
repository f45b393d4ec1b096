"""What this plugin announces. Every `svpen` command imports it, so it imports nothing heavy."""

from svpen_core import Entry, hookimpl


@hookimpl
def svpen_models() -> list[Entry]:
    summary = "An SBML model with its data and parameters, from a PEtab file"
    return [Entry("petab", summary, "svpen_petab._model:Petab")]


@hookimpl
def svpen_analyses() -> list[Entry]:
    summary = "Adds the observable parameters of a PEtab problem to its result"
    return [Entry("petab", summary, "svpen_petab._profiled:Profiled")]


@hookimpl
def svpen_examples() -> list[Entry]:
    summary = "Rate constants of a phosphorylation cycle, from blots in PEtab"
    return [Entry("petab", summary, "svpen_petab:example")]


@hookimpl
def svpen_commands() -> list[Entry]:
    return [Entry("petab", "Simulate or fit a PEtab problem", "svpen_petab._cli:app")]
