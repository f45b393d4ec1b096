"""Several data sets in one fit, as one model whose outputs are named after them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ._arrays import Array
from ._errors import ErrorComponent
from ._exceptions import InputError, unknown_name
from ._layout import Layout, flatten
from ._model import ForwardModel, Input
from ._observations import Observations
from ._penalties import Band
from ._problem import Problem


class JointModel(ForwardModel):
    """Runs every part's model at its own and the shared parameters."""

    parts: dict[str, Problem]
    shared: list[str]

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return all(part.model.repeatable for part in self.parts.values())

    @property
    def precision(self) -> float:
        return max(super().precision, *(part.model.precision for part in self.parts.values()))

    @property
    def time_limit(self) -> float | None:
        limits = [part.model.time_limit for part in self.parts.values()]
        return max(filter(None, limits), default=0) * len(limits) or None

    def key(self, label: str, name: str) -> str:
        return name if name in self.shared else f"{label}.{name}"

    def inputs(self) -> dict[str, Input]:
        found = {}
        for label, part in self.parts.items():
            declared = part.model.inputs() or {}
            for name in part.parameters:
                found[self.key(label, name)] = replace(
                    declared.get(name, Input(None)), default=None
                )
        return found

    def simulate(self, **state: Any) -> dict[str, Array]:
        outputs = {}
        for label, part in self.parts.items():
            own = part.space.fixed | {
                name: state[self.key(label, name)] for name in part.parameters
            }
            if part.model.batched:
                own = {name: np.array([value], dtype=float) for name, value in own.items()}
            vector, layout = flatten(part.model.simulate(**own), f"The output of '{label}'")
            places = {f"{label}.{name}": place for name, place in layout.slices.items()}
            outputs.update(
                {name: vector[at] for name, at in (places or {label: slice(None)}).items()}
            )
        return outputs

    def linear_terms(self) -> Array | None:
        from scipy.linalg import block_diag

        if all(part.linear_basis is None for part in self.parts.values()):
            return None
        if any(part.axis is None for part in self.parts.values()):
            raise InputError("In a joint fit with a baseline, every data set needs an axis.")
        return block_diag(*(
            np.empty((0, np.size(part.axis))) if part.linear_basis is None else part.linear_basis  # type: ignore[arg-type]
            for part in self.parts.values()
        ))  # fmt: skip

    def requirements(self) -> list[ErrorComponent]:
        return [
            band.model_copy(update={"of": f"{label}.{band.of}"})
            for label, part in self.parts.items()
            for band in part.model.requirements()
            if isinstance(band, Band)
        ]

    def output_units(self) -> dict[str, str]:
        return {
            f"{label}.{name}": unit
            for label, part in self.parts.items()
            for name, unit in part.model.output_units().items()
        }

    def notes(self) -> list[str]:
        return list(dict.fromkeys(n for part in self.parts.values() for n in part.model.notes()))


class JointProblem(Problem):
    """Its observation maps each part's name to what that part would be given."""

    model: JointModel

    def observe(self, rows: Any = None) -> Observations:
        parts = self.model.parts
        if rows is not None:
            rows = list(rows)
            if not all(isinstance(row, Mapping) and row.keys() == parts.keys() for row in rows):
                raise InputError(
                    f"A joint observation has an entry for each of: {', '.join(parts)}."
                )
        each = {
            label: part.observe(None if rows is None else [row[label] for row in rows])
            for label, part in parts.items()
        }
        if len({(len(o), o.noise is None) for o in each.values()}) > 1:
            raise InputError(
                "The data sets need the same number of observations, and a noise for all or none."
            )
        slices, faults = {}, {}
        starts = accumulate((o.layout.size for o in each.values()), initial=0)
        for (label, part), start in zip(each.items(), starts, strict=False):
            if not part.layout.size:
                raise InputError(f"The data set '{label}' has no data.")
            places = {f"{label}.{name}": place for name, place in part.slices.items()}
            for name, place in (places or {label: slice(0, part.layout.size)}).items():
                slices[name] = slice(start + place.start, start + place.stop)
            faults.update(part.faults)
        values = np.hstack([part.values for part in each.values()])
        noises = [o.noise * np.ones_like(o.values) for o in each.values() if o.noise is not None]
        layout = Layout(values.shape[1:], slices)
        return Observations(values, layout, np.hstack(noises) if noises else None, faults=faults)


def join(parts: Mapping[str, Problem], shared: Sequence[str], options: dict[str, Any]) -> Problem:
    names = {name: name for part in parts.values() for name in part.parameters}
    for name in shared:
        if name not in names:
            raise unknown_name("shared parameter", name, names)
    model = JointModel(parts=dict(parts), shared=list(shared))
    parameters: dict[str, Any] = {}
    for label, part in parts.items():
        for name, written in part.parameters.items():
            if repr(parameters.setdefault(model.key(label, name), written)) != repr(written):
                raise InputError(
                    f"The shared parameter '{name}' must be written alike in every part."
                )
    options.setdefault("correlated", any(part.correlated for part in parts.values()))
    problem = JointProblem(model, parameters, **options)
    problem.source = "; ".join(part.source for part in parts.values() if part.source)
    return problem
