"""From a TOML problem file to problems."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.exceptions import InputError, match_case
from ..._base.settings import Settings, base_folder, validate
from ..._spec.layout import Layout
from ..._spec.observations import Observations, gather
from ..._spec.options import Options
from ..._spec.problem import Problem
from ..tables.measurements import Measurements
from .data_section import Data
from .toml import override, read_toml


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
        with self._here():
            self.document = validate(Document, self.table, str(path or "The problem"))

    @contextmanager
    def _here(self) -> Iterator[None]:
        token = base_folder.set(self.path.parent if self.path else Path())
        try:
            yield
        finally:
            base_folder.reset(token)

    def problem(self, files: Sequence[Path] = ()) -> Problem:
        """The problem with its data, or with `files` in their place."""
        problem, *others = self.problems(files)
        if others:
            raise InputError("The data files have different axes. Make a problem for each.")
        return problem

    def problems(self, files: Sequence[Path] = ()) -> Iterator[Problem]:
        """One problem for each run of data files that share an axis."""
        document = self.document
        files = [file.resolve() for file in files]
        options = {
            key: getattr(document, key) for key in [*Options.model_fields, "solver", "errors"]
        }
        if not document.datasets:
            made = self._made(Dataset(), files, options)
        elif files:
            raise InputError(
                "A problem with [datasets] names its own files. Change them with --set."
            )
        else:
            parts = {
                name: next(self._made(part, [], {})) for name, part in document.datasets.items()
            }
            own = {name for part in document.datasets.values() for name in part.parameters}
            shared = [name for name in document.parameters if name not in own]
            made = iter([Problem.joint(parts, shared, **options)])
        for problem in made:
            problem.path, problem.table, problem.training = self.path, self.table, document.training
            yield problem

    def _made(self, part: Dataset, files: list[Path], options: dict[str, Any]) -> Iterator[Problem]:
        table = match_case(self.document.data | part.data, Data.model_fields)
        named = isinstance(table.get("values"), dict) or "outputs" in table
        noise = table.pop("noise", None) if named else None
        with self._here():
            data = validate(Data, table, "[data]")
        files = files or data.file
        if named or not files:
            batches = iter([data.model_copy(update={"file": []}).load()])
        else:
            batches = data.load_runs(files)
        for measured in batches:
            with self._here():
                problem = self._build(part, data, measured, noise, options)
            problem.own_data = self._source(problem, part, data, measured, files)
            yield problem

    def _build(
        self, part: Dataset, data: Data, measured: Measurements, noise: Any, options: dict[str, Any]
    ) -> Problem:
        kept, axis = data.kept(measured), measured.axis
        noise = measured.noise if noise is None else noise
        if kept is not None and axis is not None:
            axis = axis[kept]
            if np.shape(noise)[-1:] == kept.shape:
                noise = noise[..., kept]
        problem = Problem(
            self.document.model | part.model,
            self.document.parameters | part.parameters,
            noise,
            axis=axis,
            axis_unit=measured.axis_unit,
            unit=measured.unit,
            windows=data.spans(measured.axis_unit),
            correlated=data.correlated,
            device=self.document.device,
            **options,
        )
        problem.kept, problem.source, problem.titles = kept, measured.source, measured.titles
        return problem

    def _source(
        self, problem: Problem, part: Dataset, data: Data, measured: Measurements, files: list[Path]
    ) -> Any:
        """What gives the problem's observations when they are first wanted, if it has any."""

        @cache
        def observations() -> Observations:
            if files and data.columns:
                raw = data.named_rows(files, problem.units)
            elif files:
                layout = Layout(measured.values.shape[1:])
                raw = Observations(measured.values, layout, None, measured.labels, measured.faults)
            elif data.values is not None:
                raw = gather([data.values], problem.units)
            else:
                with self._here():
                    raw = data.simulated(problem, self.document.model | part.model)
            return raw

        return observations if files or data.values is not None or data.simulate else None
