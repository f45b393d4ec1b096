"""SVPEN: give it a simulator and a measurement, and get a state that the simulator confirms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._exceptions import InputError as InputError
from ._exceptions import unknown_name as unknown_name
from ._hooks import Entry as Entry
from ._hooks import hookimpl as hookimpl

if TYPE_CHECKING:
    from ._arrays import Array as Array
    from ._arrays import Indices as Indices
    from ._arrays import Mask as Mask
    from ._component import InputFile as InputFile
    from ._component import Settings as Settings
    from ._component import build as build
    from ._component import locate as locate
    from ._component import picks as picks
    from ._component import validate as validate
    from ._data.table import Table as Table
    from ._data.table import read_table as read_table
    from ._decode import open_text as open_text
    from ._decode import read_text as read_text
    from ._errors.base import Candidates as Candidates
    from ._errors.base import ErrorComponent as ErrorComponent
    from ._errors.base import Form as Form
    from ._errors.penalties import Band as Band
    from ._loop.inverter import Inverter as Inverter
    from ._loop.inverter import solve as solve
    from ._loop.search import Ask as Ask
    from ._loop.search import Search as Search
    from ._loop.search import Solver as Solver
    from ._loop.search import Steps as Steps
    from ._loop.search import Tell as Tell
    from ._models.base import Details as Details
    from ._models.base import ForwardModel as ForwardModel
    from ._models.base import Input as Input
    from ._models.base import Setup as Setup
    from ._models.checks import model_checks as model_checks
    from ._neural.buffer import Buffer as Buffer
    from ._neural.buffer import Region as Region
    from ._neural.layers import seeded as seeded
    from ._neural.layers import torch_device as torch_device
    from ._neural.network import Network as Network
    from ._neural.summary import Training as Training
    from ._neural.training import train as train
    from ._problem.problem import Problem as Problem
    from ._report.page import write_report as write_report
    from ._report.records import read_results as read_results
    from ._results.result import Result as Result
    from ._units import convert as convert
    from ._units import is_unit as is_unit
    from ._units import parse_quantity as parse_quantity
    from ._units import quantity as quantity
    from ._units import split_quantity as split_quantity

# Imported on first use, so that `svpen --help` and plugins' entry modules stay quick.
_LAZY = {
    "_arrays": ("Array", "Indices", "Mask"),
    "_models.checks": ("model_checks",),
    "_component": ("InputFile", "Settings", "build", "locate", "picks", "validate"),
    "_data.table": ("Table", "read_table"),
    "_decode": ("open_text", "read_text"),
    "_errors.base": ("Candidates", "ErrorComponent", "Form"),
    "_loop.inverter": ("Inverter", "solve"),
    "_models.base": ("Details", "ForwardModel", "Input", "Setup"),
    "_neural.buffer": ("Buffer", "Region"),
    "_neural.layers": ("seeded", "torch_device"),
    "_neural.network": ("Network",),
    "_neural.summary": ("Training",),
    "_neural.training": ("train",),
    "_errors.penalties": ("Band",),
    "_problem.problem": ("Problem",),
    "_report.page": ("write_report",),
    "_report.records": ("read_results",),
    "_results.result": ("Result",),
    "_loop.search": ("Ask", "Search", "Solver", "Steps", "Tell"),
    "_units": ("convert", "is_unit", "parse_quantity", "quantity", "split_quantity"),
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
