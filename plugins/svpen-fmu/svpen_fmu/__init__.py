"""Functional Mock-up Units (FMI 2 and 3) as forward models for SVPEN."""

from svpen_core import Entry, hookimpl


@hookimpl
def svpen_models() -> list[Entry]:
    summary = "An FMU, as exported from Modelica or Simulink, driven by measured inputs"
    return [Entry("fmu", summary, "svpen_fmu._model:FmuModel")]


@hookimpl
def svpen_commands() -> list[Entry]:
    summary = "Write a problem file from an FMU and a measured run"
    return [Entry("fmu", summary, "svpen_fmu._command:write_problem")]


@hookimpl
def svpen_examples() -> list[Entry]:
    summary = "Fit an FMU of a heated block to a logged run; needs a C compiler"
    return [Entry("heater", summary, "svpen_fmu:heater")]
