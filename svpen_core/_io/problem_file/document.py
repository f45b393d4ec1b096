"""From a TOML problem file to problems."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.exceptions import InputError, match_case
from ..._base.layout import Layout
from ..._base.parameters.parameter import Input
from ..._base.registry import registry
from ..._base.settings import Settings, base_folder, build, validate
from ..._spec.model import ForwardModel
from ..._spec.observations import Observations, gather
from ..._spec.options import Options
from ..._spec.problem import Problem
from ..._spec.source import Source
from ..tables.measurements import Measurements
from .data_section import Data
from .parameters import ColumnParameters, in_expressions
from .series import named_series, parts_of
from .toml import override, read_toml

# The settings of noise models that are in the unit of the values, as a noise column is.
NOISE_COLUMNS = {("gaussian", "sd"), ("student", "scale")}


class Dataset(Settings):
    model: dict[str, Any] = {}
    """Settings that differ from `[model]`."""
    parameters: dict[str, Any] = {}
    """Parameters of this data set alone. Those under `[parameters]` are shared."""
    data: dict[str, Any] = {}
    """Keys that differ from `[data]`."""


class Document(Options):
    """The keys and tables of a problem file."""

    device: str = "cpu"
    """Where torch models and networks run, such as "cuda"."""
    model: dict[str, Any]
    """The forward model: `use = "NAME"` and its settings. `svpen list models` names them."""
    parameters: dict[str, Any] = {}
    """For each parameter: [low, high], a fixed value, or a table."""
    data: dict[str, Any] = {}
    """The observations."""
    errors: list[dict[str, Any] | str] | dict[str, Any] | None = None
    """Error components, each with `use`. Their weighted sum is the error."""
    solver: dict[str, Any] | str | None = None
    """The solver, with `use`, and its settings."""
    training: dict[str, Any] = {}
    """Settings of `svpen train`."""
    datasets: dict[str, Dataset] = {}
    """Several data sets to fit at once, by name."""


class ProblemFile:
    """A checked problem file. Without a path, the overrides alone make up the problem."""

    def __init__(self, path: str | Path | None, overrides: Mapping[str, Any]) -> None:
        self.path = None if path is None else Path(path).resolve()
        self.table = read_toml(self.path) if self.path else {}
        override(self.table, overrides)
        with self.here():
            where = str(path or "The problem")
            self.document = validate(Document, self.table, where)
            if own := _tables_of(self.document.model, self.table):
                self.document = validate(Document, _overlaid(own, self.table), where)

    @contextmanager
    def here(self) -> Iterator[None]:
        """Meanwhile, paths are relative to this file."""
        token = base_folder.set(self.path.parent if self.path else Path())
        try:
            yield
        finally:
            base_folder.reset(token)

    def problem(self, files: Sequence[Path] = ()) -> Problem:
        """The problem with its data, or with `files` in their place."""
        return _only(self.problems(files), "Use `svpen solve`, or Problem.each_from_file.")

    def problems(self, files: Sequence[Path] = ()) -> Iterator[Problem]:
        """One problem for each run of observations that share an axis and their fixed values."""
        document = self.document
        files = [file.resolve() for file in files]
        options = {
            key: getattr(document, key) for key in [*Options.model_fields, "solver", "errors"]
        }
        if not document.datasets:
            yield from self._made(Dataset(), files, options)
            return
        if files:
            raise InputError(
                "A problem with [datasets] names its own files. Change them with --set."
            )
        parts = {
            name: _only(self._made(part, [], {}), f"Split the data set '{name}'.")
            for name, part in document.datasets.items()
        }
        own = {name for part in document.datasets.values() for name in part.parameters}
        own |= ColumnParameters(document.parameters).columns.keys()
        shared = [name for name in document.parameters if name not in own]
        read = "; ".join(filter(None, (part.source.description for part in parts.values())))
        yield Problem.joint(parts, shared, source=FileSource(self, read), **options)

    def _made(self, part: Dataset, files: list[Path], options: dict[str, Any]) -> Iterator[Problem]:
        table = match_case(self.document.data | part.data, Data.model_fields)
        named = isinstance(table.get("values"), dict) or "outputs" in table
        stated: Any = None
        if named or _is_noise_model(table.get("noise")):
            stated = table.pop("noise", None)
        setting = None if named else _read_from_file(stated)
        if setting:
            table["noise"] = stated[setting]
        with self.here():
            data = validate(Data, table, "[data]")
        files, model = files or data.file, self.document.model | part.model
        parameters = self._parameters(part, model)
        for source, fixed in self._sources(data, files, model, ColumnParameters(parameters)):
            measured = source.measured
            axis = measured.axis
            noise: Any = measured.noise if stated is None or setting else stated
            if source.kept is not None and axis is not None:
                axis = axis[source.kept]
                if np.shape(noise)[-1:] == source.kept.shape:
                    noise = np.asarray(noise)[..., source.kept]
            if np.iscomplexobj(measured.values) and np.ndim(noise) == 2:
                noise = np.tile(noise, 2)  # for the real and the imaginary parts
            if setting and noise is not None:
                noise = {**stated, setting: noise}
            with self.here():
                problem = Problem(
                    source.model,
                    parameters | fixed,
                    noise,
                    axis=axis,
                    axis_unit=measured.axis_unit,
                    unit=measured.unit,
                    windows=data.spans(measured.axis_unit),
                    correlated=data.correlated,
                    device=self.document.device,
                    source=source,
                    **options,
                )
            yield problem

    def _sources(
        self, data: Data, files: list[Path], model: dict[str, Any], wanted: ColumnParameters
    ) -> Iterator[tuple["DataSource", dict[str, Any]]]:
        """Each run of like observations, with the parameters that their columns fix."""
        in_rows = data.columns and not data.in_series
        keys = list(dict.fromkeys(wanted.columns.values()))
        built = self._built(model) if keys else None
        for measured, own_files, signals in parts_of(data, files, keys):
            whole = DataSource(self, data, measured, own_files, model | signals)
            if built is None or not files:
                yield whole, {}
                continue
            conditions = data.named_conditions(files, keys) if in_rows else measured.conditions
            with self.here():
                inputs, faults = built.inputs() or {}, wanted.faults(conditions, built)
            for start, stop, own in wanted.runs(conditions, faults):
                source = PartSource(whole, range(start, stop), faults)
                source.one_of_several = stop - start < len(conditions)
                yield source, wanted.fixed(own, inputs)

    def _built(self, model: dict[str, Any]) -> ForwardModel:
        with self.here():
            return build("models", model, "model")

    def _inputs(self, model: dict[str, Any]) -> dict[str, Input] | None:
        with self.here():
            return self._built(model).inputs()

    def _parameters(self, part: Dataset, model: dict[str, Any]) -> dict[str, Any]:
        """Those of one data set, without the shared ones that only other sets' ties need."""
        parameters, sets = self.document.parameters | part.parameters, self.document.datasets
        spare = in_expressions(*(other.parameters for other in sets.values()))
        spare -= in_expressions(parameters) | {name.lower() for name in part.parameters}
        if spare and (inputs := self._inputs(model)) is not None:
            spare -= {name.lower() for name in inputs}
            return {k: written for k, written in parameters.items() if k.lower() not in spare}
        return parameters


def _only(problems: Iterator[Problem], advice: str) -> Problem:
    problem = next(problems)
    if next(problems, None) is not None:
        raise InputError(
            "The data have different axes, inputs or values of a parameter's column, and so "
            f"make several problems. {advice}"
        )
    return problem


def _tables_of(model: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the model brings. No other model is built here, since that may run users' code."""
    name = match_case(model, ["use"]).get("use")
    kind = registry().load("models", name) if isinstance(name, str) else ForwardModel
    if getattr(kind, "problem_tables", None) in (None, ForwardModel.problem_tables):
        return {}
    return build("models", model, "model").problem_tables(written)


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, Mapping)):
        return over
    return under | {k: _overlaid(under.get(k), part) for k, part in match_case(over, under).items()}


def _is_noise_model(noise: Any) -> bool:
    """As opposed to a level or a column, which the data file's reader takes."""
    if isinstance(noise, Mapping):
        return "use" in match_case(noise, ["use"])
    names = ["estimate", *registry().claims["noise_models"]]
    return isinstance(noise, str) and noise.lower() in names


def _read_from_file(noise: Any) -> str | None:
    """The setting of a noise model that is a table such as `{ column = "sd" }`, if any."""
    if not isinstance(noise, Mapping):
        return None
    use, found = str(match_case(noise, ["use"])["use"]).lower(), None
    for key, given in noise.items():
        if isinstance(given, Mapping) and any(str(k).lower().startswith("column") for k in given):
            if (use, key.lower()) not in NOISE_COLUMNS:
                raise InputError(
                    f"The {key} of the noise '{use}' cannot be a column, as the sd of 'gaussian' "
                    "and the scale of 'student' can. Give a number or a list."
                )
            found = key
    return found


def file_of(problem: Problem) -> ProblemFile | None:
    """The file that a problem was read from, if any."""
    return problem.source.file if isinstance(problem.source, FileSource) else None


class FileSource(Source):
    def __init__(self, file: ProblemFile, description: str) -> None:
        self.file, self.description = file, description


class DataSource(FileSource):
    """The observations that a `[data]` table names. They are made when first wanted."""

    def __init__(
        self,
        file: ProblemFile,
        data: Data,
        measured: Measurements,
        files: list[Path],
        model: dict[str, Any],
    ) -> None:
        super().__init__(file, measured.source)
        self.titles, self.files = measured.titles, files
        self.kept = data.kept(measured)
        """The points of the file's axis that its windows keep."""
        self._data, self.measured, self._files, self.model = data, measured, files, model
        self._made: Observations | None = None

    @property
    def has_data(self) -> bool:
        return bool(self._files or self._data.values is not None or self._data.simulate)

    def observations(self, problem: Problem) -> Observations:
        if self._made is None:
            self._made = self._make(problem)
        return self._made

    def _make(self, problem: Problem) -> Observations:
        data, measured = self._data, self.measured
        if self._files and data.in_series:
            return named_series(data, self._files[0], self.kept, problem.units)
        if self._files and data.columns:
            return data.named_rows(self._files, problem.units)
        if self._files:
            rows = gather(measured.values, problem.units)
            return replace(rows, labels=measured.labels, faults=measured.faults)
        if data.values is not None:
            return gather([data.values], problem.units)
        with self.file.here():
            return data.simulated(problem, self.model)

    def select(self, observations: Observations) -> Observations:
        layout = observations.layout
        parts = (2,) if "" in layout.complex else ()
        if self.kept is None or layout.slices or layout.shape != (*parts, len(self.kept)):
            return observations
        values = observations.values[:, np.tile(self.kept, parts)]
        layout = Layout((*parts, int(self.kept.sum())), complex=layout.complex if parts else ())
        return replace(observations, values=values, layout=layout)


class PartSource(DataSource):
    """Some consecutive observations of a `[data]` table. `faults` count the rows of them all."""

    def __init__(self, whole: DataSource, rows: range, faults: dict[int, str]) -> None:
        measured = whole.measured.part(rows.start, rows.stop)
        super().__init__(whole.file, whole._data, measured, whole._files, whole.model)
        self._whole, self._rows, self._faults = whole, rows, faults

    def _make(self, problem: Problem) -> Observations:
        rows = self._rows
        part = self._whole.observations(problem).part(rows.start, rows.stop)
        faults = {row - rows.start: self._faults[row] for row in rows if row in self._faults}
        return replace(part, faults=faults | part.faults)
