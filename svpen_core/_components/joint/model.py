"""Several data sets as one model, whose outputs are named after them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from svpen_core import (
    Array,
    Details,
    ErrorComponent,
    ForwardModel,
    Input,
    InputError,
    Problem,
    Result,
)

from .part import OfPart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The most data sets whose models draw their own figures.
MAX_DRAWN = 6


class JointModel(ForwardModel):
    """Runs every part's model at its own and the shared parameters."""

    parts: dict[str, Problem]
    shared: list[str]

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return all(part.model.repeatable for part in self.parts.values())

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        return all(part.model.differentiable and part.space.varying for part in self.parts.values())

    @property
    def precision(self) -> float:
        return max(part.model.precision for part in self.parts.values())

    @property
    def time_limit(self) -> float | None:
        models = [part.model for part in self.parts.values()]
        if not self.isolated and not any(m.time_limit and not m.isolated for m in models):
            return None
        return max(model.time_limit or 0 for model in models) * len(models) or None

    @property
    def isolated(self) -> bool:  # type: ignore[override]
        return all(part.model.isolated for part in self.parts.values())

    @contextmanager
    def session(self) -> Iterator[None]:
        with ExitStack() as sessions:
            for part in self.parts.values():
                sessions.enter_context(part.model.session())
            yield

    def input_files(self) -> list[Path]:
        return [file for part in self.parts.values() for file in part.model.input_files()]

    def loaded_files(self) -> list[Path]:
        return [file for part in self.parts.values() for file in part.model.loaded_files()]

    def refresh(self) -> object:
        return [part.model.refresh() for part in self.parts.values()]

    def key(self, label: str, name: str) -> str:
        return name if name in self.shared else f"{label}.{name}"

    def inputs(self) -> dict[str, Input]:
        found = {}
        for label, part in self.parts.items():
            declared = part.model.inputs() or {}
            for name in part.parameters:
                if name not in part.space.helpers:
                    own = declared.get(name, Input(None))
                    found[self.key(label, name)] = replace(own, default=None)
            for name in [*part.space.nuisance, *part.space.tied.involved]:
                if name not in part.parameters:
                    found[self.key(label, name)] = declared[name]
        return found

    def _own(self, label: str, state: dict[str, Any]) -> dict[str, Any]:
        """The state as that part's model takes it."""
        part = self.parts[label]
        names = [k for k in part.space.fixed | part.parameters if k not in part.space.helpers]
        own = {k: state.get(self.key(label, k), part.space.fixed.get(k)) for k in names}
        return {k: np.array([v], float) for k, v in own.items()} if part.model.batched else own

    def simulate(self, known: Mapping[str, Any] | None = None, /, **state: Any) -> dict[str, Array]:
        """`known` has the outputs of the parts that need not run, by part and then by name."""
        outputs: dict[str, Array] = {}
        for label, part in self.parts.items():
            if known and label in known:
                outputs |= known[label]
            else:
                outputs |= _labelled(label, part.model.simulate(**self._own(label, state)))
        return outputs

    def derivatives(self, names: Sequence[str], **state: Any) -> tuple[Any, Array]:
        outputs: dict[str, Array] = {}
        blocks = []
        for label, part in self.parts.items():
            free = part.space.varying
            output, jacobian = part.model.derivatives(free, **self._own(label, state))
            outputs |= _labelled(label, output)
            blocks.append(block := np.zeros((len(names), np.shape(jacobian)[-1])))
            block[[names.index(self.key(label, name)) for name in free]] = jacobian
        return outputs, np.hstack(blocks)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each part's place in the output, if all have an axis to tell it by."""
        spans, end = {}, 0
        for label, part in self.parts.items():
            if part.axis is None:
                return {}
            spans[label] = slice(end, end := end + part.axis.size)
        return spans

    @property
    def points(self) -> int:
        return max((span.stop for span in self.spans.values()), default=0)

    def linear_terms(self) -> Array | None:
        terms = {label: part.model.linear_terms() for label, part in self.parts.items()}
        bases = {label: basis for label, basis in terms.items() if basis is not None}
        if not bases:
            return None
        if not self.spans:
            raise InputError("In a joint fit with a baseline, every data set needs an axis.")
        padded = []
        for label, basis in bases.items():
            span = self.spans[label]
            padded.append(np.pad(basis, [(0, 0), (span.start, self.points - span.stop)]))
        return np.vstack(padded)

    def _by_axis(self, rows: Array) -> dict[str, slice]:
        """`spans`, unless some model's output is not one value for each point of its axis."""
        return self.spans if rows.shape[-1] == self.points else {}

    def to_measured(self, outputs: Array) -> Array:
        spans = self._by_axis(outputs).items()
        return np.hstack(
            [self.parts[k].model.to_measured(outputs[:, span]) for k, span in spans] or [outputs]
        )

    def from_measured(self, values: Array, noise: Array | None) -> tuple[Array, Array | None]:
        if noise is None or not (spans := self._by_axis(values)):
            return values, noise
        noise = np.broadcast_to(noise, values.shape)
        pairs = [
            self.parts[k].model.from_measured(values[:, at], noise[:, at])
            for k, at in spans.items()
        ]
        converted, noises = zip(*pairs, strict=True)
        return np.hstack(converted), np.hstack(noises)

    def first_guess(self, values: Array, noise: Array | None) -> dict[str, Array]:
        guesses = {}
        for label, span in self._by_axis(values).items():
            sd = None if noise is None else noise[:, span]
            for name, guess in self.parts[label].model.first_guess(values[:, span], sd).items():
                guesses[self.key(label, name)] = guess
        return guesses

    def requirements(self) -> list[ErrorComponent]:
        return [
            OfPart.wrapping(requirement, label, self)
            for label, part in self.parts.items()
            for requirement in part.requirements
        ]

    def output_units(self) -> dict[str, str]:
        return {
            f"{label}.{name}": unit
            for label, part in self.parts.items()
            for name, unit in part.model.output_units().items()
        }

    def details(self, result: Result) -> list[Details]:
        return [Details("Data sets", ["name", "simulator runs"], list(result.runs.items()))]

    def figures(self, result: Result) -> dict[str, "Figure"]:
        found: dict[str, Figure] = {}
        if result.observed is not None and self._by_axis(result.observed):
            for label, part in [*self.parts.items()][:MAX_DRAWN]:
                own = part.model.figures(self._result_of(label, result))
                found |= {f"{title}: {label}": figure for title, figure in own.items()}
        return found

    def _result_of(self, label: str, result: Result) -> Result:
        """As that part's model knows it: with its own names and points."""
        part, span = self.parts[label], self.spans[label]
        keys = {name: self.key(label, name) for name in part.space.fixed | part.parameters}
        own: dict[str, Any] = {}
        for field in "state", "uncertainty", "intervals", "samples", "doubts", "nuisance":
            whole = getattr(result, field)
            own[field] = {name: whole[key] for name, key in keys.items() if key in whole}
        for field in "observed", "residual", "standardised":
            own[field] = None if (whole := getattr(result, field)) is None else whole[span]
        assert isinstance(result.output, dict)
        named = {
            k.partition(".")[2]: v for k, v in result.output.items() if k.partition(".")[0] == label
        }
        own |= {"output": named.get("", named), "observed_names": tuple(filter(None, named))}
        return replace(result, problem=part, covariance=None, **own)

    def objection(self, state: Mapping[str, float], size: Callable[[Any], float]) -> str:
        def of(label: str, model: ForwardModel) -> str:
            return model.objection(self._own(label, {**state}), lambda c: size(_labelled(label, c)))

        found = {label: of(label, part.model) for label, part in self.parts.items()}
        return " ".join(f"{label}: {text}" for label, text in found.items() if text)

    def notes(self) -> list[str]:
        return list(dict.fromkeys(n for part in self.parts.values() for n in part.model.notes()))


def _labelled(label: str, output: Any) -> dict[str, Array]:
    if isinstance(output, Mapping):
        return {f"{label}.{name}": part for name, part in output.items()}
    return {label: output}
