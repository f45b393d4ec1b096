"""Reads a PEtab problem. The library gets only text, since it would download any URL."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

import libsbml
import pandas as pd
import yaml

from svpen_core import InputError, read_text

# The keys of the YAML file that list the tables of a problem.
LISTS = ("sbml_files", "condition_files", "observable_files", "measurement_files")
NUMBER_COLUMNS = ("time", "measurement", "lowerBound", "upperBound", "nominalValue", "estimate")
MAX_BYTES = 64 * 2**20
MAX_FAULTS = 3


class File(NamedTuple):
    name: str
    text: str


class Files(NamedTuple):
    """All that decides a problem, as it was when it was read."""

    models: tuple[File, ...]
    conditions: tuple[File, ...]
    observables: tuple[File, ...]
    measurements: tuple[File, ...]
    parameters: tuple[File, ...]


@dataclass(frozen=True)
class Tables:
    """A checked problem. Every table but that of the measurements has its IDs as its index."""

    document: libsbml.SBMLDocument
    conditions: pd.DataFrame
    observables: pd.DataFrame
    measurements: pd.DataFrame
    parameters: pd.DataFrame


def read_files(path: Path, parameter_file: Path | None = None) -> Files:
    """The files that a YAML file names, perhaps with another parameter table."""
    try:
        top = yaml.safe_load(_read(path).text)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(top, dict) or "format_version" not in top:
        raise InputError(f"{path} has no format_version. Give the YAML file of a PEtab problem.")
    if (version := str(top["format_version"])).partition(".")[0] != "1":
        raise InputError(f"{path} is in PEtab version {version}. Only version 1 is supported.")
    if extensions := top.get("extensions"):
        raise InputError(f"{path} uses PEtab extensions, which are not supported: {extensions}.")
    problems = top.get("problems")
    if not (isinstance(problems, list) and problems and isinstance(problems[0], dict)):
        raise InputError(f"{path} needs a list `problems`, which names the model and the tables.")
    lists = [_listed(path, problems[0], key) for key in LISTS]
    if len(problems) > 1 or len(lists[0]) > 1:
        raise InputError(f"{path} has several models or problems, which is not supported.")
    lists.append([parameter_file] if parameter_file else _listed(path, top, "parameter_file"))
    return Files(*(tuple(map(_read, paths)) for paths in lists))


def _listed(path: Path, table: dict[str, Any], key: str) -> list[Path]:
    given = table.get(key)
    names: list[Any] = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path} must name at least one file under `{key}`.")
    if remote := [name for name in names if "://" in name]:
        raise InputError(
            f"{path} names the URL {remote[0]}. SVPEN downloads nothing: "
            "save that file beside the YAML file, and name it there."
        )
    return [path.parent / name.replace("\\", "/") for name in names]


def _read(path: Path) -> File:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
    return File(path.name, read_text(path))


def read_tables(files: Files) -> Tables:
    """Parsed, and checked by the library's own rules."""
    import petab.v1 as petab  # it takes a second or two, which workers are spared
    from petab.v1.models.sbml_model import SbmlModel

    document = _document(files.models[0])
    tables = Tables(
        document,
        _joined(files.conditions, petab.get_condition_df),
        _joined(files.observables, petab.get_observable_df),
        _joined(files.measurements, petab.get_measurement_df).reset_index(drop=True),
        _joined(files.parameters, petab.get_parameter_df),
    )
    problem = petab.Problem(
        model=SbmlModel(sbml_document=document),
        condition_df=tables.conditions,
        observable_df=_without_own_names(tables.observables),
        measurement_df=tables.measurements,
        parameter_df=tables.parameters,
    )
    with _refusing("This is not a valid PEtab problem"):
        petab.lint_problem(problem)
    return tables


def _without_own_names(observables: pd.DataFrame) -> pd.DataFrame:
    """A noise formula may name its observable, which the library takes for a missing parameter."""
    if "noiseFormula" not in observables:
        return observables
    formulas = [
        re.sub(rf"\b{re.escape(str(name))}\b", "time", text) if isinstance(text, str) else text
        for name, text in observables["noiseFormula"].items()
    ]
    return observables.assign(noiseFormula=formulas)


def _document(file: File) -> libsbml.SBMLDocument:
    # The text is already decoded, whatever its XML declaration says.
    body = file.text.partition("?>")[2] if file.text.lstrip().startswith("<?xml") else file.text
    document = libsbml.readSBMLFromString('<?xml version="1.0" encoding="UTF-8"?>' + body)
    if document.getModel() is None:
        error = document.getError(0)
        cause = f"line {error.getLine()}: {error.getShortMessage()}" if error else "it is empty"
        raise InputError(f"{file.name} holds no SBML model ({cause}).")
    return document


def _joined(files: tuple[File, ...], indexed: Callable[[pd.DataFrame], Any]) -> pd.DataFrame:
    parts = []
    for file in files:
        with _refusing(f"{file.name} cannot be read"):
            parts.append(indexed(_table(file)))
    return pd.concat(parts)


def _table(file: File) -> pd.DataFrame:
    """Without the blanks, empty rows and empty columns that a spreadsheet leaves."""
    cells = pd.read_csv(StringIO(file.text), sep="\t", dtype=str, index_col=False)
    cells = cells.rename(columns=str.strip).map(str.strip, na_action="ignore")
    cells = cells.mask(cells == "").dropna(how="all")
    cells = cells.loc[:, ~cells.columns.str.startswith("Unnamed: ")]
    if cells.empty:
        raise InputError("it has no rows.")
    if len(cells.columns) == 1 and not cells.columns[0].isidentifier():
        raise InputError("its columns must be separated by tabs.")
    for column in cells.columns.intersection(["observableFormula", "noiseFormula"]):
        # Older problems write powers as Python does.
        cells[column] = cells[column].map(lambda text: text.replace("**", "^"), na_action="ignore")
    table = cells.map(_number_or_text).infer_objects()
    for column in table.columns.intersection(NUMBER_COLUMNS):
        if len(texts := table[column][table[column].map(lambda cell: isinstance(cell, str))]):
            raise InputError(
                f"the {column} '{texts.iloc[0]}' in row {texts.index[0] + 2} is not a number. "
                "Write decimals with a point."
            )
    return table.reset_index(drop=True)


def _number_or_text(cell: Any) -> Any:
    try:
        return int(cell) if str(cell).isdecimal() else float(cell)
    except ValueError:
        return cell


@contextmanager
def _refusing(heading: str) -> Iterator[None]:
    """Turns what the library raises, or logs as an error, into one message."""
    log, handler = logging.getLogger("petab"), BufferingHandler(capacity=2**31)
    handler.setLevel(logging.ERROR)
    log.addHandler(handler)
    propagate, log.propagate = log.propagate, False
    try:
        yield
    except Exception as error:
        cause = str(next(iter(error.args), error))
        bare = isinstance(error, KeyError) and cause.isidentifier()
        raise InputError(f"{heading}: {cause}{' is missing.' if bare else ''}") from error
    finally:
        log.removeHandler(handler)
        log.propagate = propagate
    faults = [record.getMessage().strip() for record in handler.buffer]
    if faults := [fault for fault in faults if fault != "Not OK"]:
        raise InputError("\n".join([f"{heading}:", *faults[:MAX_FAULTS]]))
