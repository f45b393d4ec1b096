"""SVPEN: give it a simulator and a measurement, and get a state that the simulator confirms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._base.exceptions import InputError as InputError
from ._base.exceptions import unknown_name as unknown_name
from ._base.hooks import Entry as Entry
from ._base.hooks import hookimpl as hookimpl

if TYPE_CHECKING:
    from ._base.arrays import Array as Array
    from ._base.arrays import Indices as Indices
    from ._base.arrays import Mask as Mask
    from ._base.settings import InputFile as InputFile
    from ._base.settings import Settings as Settings
    from ._base.settings import build as build
    from ._base.settings import locate as locate
    from ._base.settings import picks as picks
    from ._base.settings import validate as validate
    from ._base.text import open_text as open_text
    from ._base.text import read_text as read_text
    from ._base.units import convert as convert
    from ._base.units import is_unit as is_unit
    from ._base.units import parse_quantity as parse_quantity
    from ._base.units import quantity as quantity
    from ._base.units import split_quantity as split_quantity
    from ._checks import model_checks as model_checks
    from ._components.errors.penalties import Band as Band
    from ._components.neural.buffer import Buffer as Buffer
    from ._components.neural.buffer import Region as Region
    from ._components.neural.layers import seeded as seeded
    from ._components.neural.layers import torch_device as torch_device
    from ._inference.inverter import Inverter as Inverter
    from ._inference.inverter import solve as solve
    from ._io.report.page import write_report as write_report
    from ._io.report.records import read_results as read_results
    from ._io.tables.table import Table as Table
    from ._io.tables.table import read_table as read_table
    from ._spec.error import Candidates as Candidates
    from ._spec.error import ErrorComponent as ErrorComponent
    from ._spec.error import Form as Form
    from ._spec.model import Details as Details
    from ._spec.model import ForwardModel as ForwardModel
    from ._spec.model import Input as Input
    from ._spec.model import Setup as Setup
    from ._spec.network import Network as Network
    from ._spec.problem import Problem as Problem
    from ._spec.result import Result as Result
    from ._spec.solver import Ask as Ask
    from ._spec.solver import Search as Search
    from ._spec.solver import Solver as Solver
    from ._spec.solver import Steps as Steps
    from ._spec.solver import Tell as Tell
    from ._training.summary import Training as Training
    from ._training.training import train as train

# Imported on first use, so that `svpen --help` and plugins' entry modules stay quick.
_LAZY = {
    "_base.arrays": ("Array", "Indices", "Mask"),
    "_checks": ("model_checks",),
    "_base.settings": ("InputFile", "Settings", "build", "locate", "picks", "validate"),
    "_io.tables.table": ("Table", "read_table"),
    "_base.text": ("open_text", "read_text"),
    "_spec.error": ("Candidates", "ErrorComponent", "Form"),
    "_inference.inverter": ("Inverter", "solve"),
    "_spec.model": ("Details", "ForwardModel", "Input", "Setup"),
    "_components.neural.buffer": ("Buffer", "Region"),
    "_components.neural.layers": ("seeded", "torch_device"),
    "_spec.network": ("Network",),
    "_training.summary": ("Training",),
    "_training.training": ("train",),
    "_components.errors.penalties": ("Band",),
    "_spec.problem": ("Problem",),
    "_io.report.page": ("write_report",),
    "_io.report.records": ("read_results",),
    "_spec.result": ("Result",),
    "_spec.solver": ("Ask", "Search", "Solver", "Steps", "Tell"),
    "_base.units": ("convert", "is_unit", "parse_quantity", "quantity", "split_quantity"),
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names}

__all__ = ["Entry", "InputError", "hookimpl", "unknown_name", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'svpen_core' has no attribute '{name}'")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
