"""The problem of a joint fit: its parameters, its observations and their likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from svpen_core import (
    InputError,
    Layout,
    Likelihood,
    Observations,
    Problem,
    Sparsity,
    fingerprint,
    unknown_name,
)

from .model import JointModel
from .part import part_errors

# The data sets are searched side by side if one call can probe this many unknowns on average.
SPARSE = 2


class JointProblem(Problem):
    """Its observation maps each part's name to what that part would be given."""

    model: JointModel

    @property
    def data_sets(self) -> dict[str, Problem]:
        return self.model.parts

    @cached_property
    def sparsity(self) -> Sparsity:
        needs = {}
        for label, part in self.model.parts.items():
            keys = (self.model.key(label, name) for name in part.space.fixed | part.parameters)
            needs[label] = set().union(*map(self.space.tied.roots, keys))
        return Sparsity(needs, self.space.names)

    @property
    def default_solver(self) -> str:
        sparse = self.space.size >= SPARSE * len(set(self.sparsity.groups))
        plain = self.least_squares and self.chi_square and not self.model.differentiable
        return "blockwise" if sparse and plain else super().default_solver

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
        if len({len(part) for part in each.values()}) > 1:
            raise InputError("The data sets need the same number of observations.")
        slices, faults, likelihoods, complex_names = {}, {}, {}, []
        starts = accumulate((o.layout.size for o in each.values()), initial=0)
        for (label, part), start in zip(each.items(), starts, strict=False):
            if part.likelihood is None:
                raise InputError(f"The data set '{label}' has no data.")
            places = {f"{label}.{name}": place for name, place in part.slices.items()}
            for name, place in (places or {label: slice(0, part.layout.size)}).items():
                slices[name] = slice(start + place.start, start + place.stop)
            complex_names += [f"{label}.{name}".rstrip(".") for name in part.layout.complex]
            faults.update(part.faults)
            likelihoods[label] = part.likelihood
        values = np.hstack([part.values for part in each.values()])
        noises = [
            np.ones_like(o.values) * (1 if o.noise is None else o.noise) for o in each.values()
        ]
        noise = np.hstack(noises) if any(o.noise is not None for o in each.values()) else None
        layout = Layout(values.shape[1:], slices, tuple(complex_names))
        joint = Observations(values, layout, noise, (), faults, _side_by_side(likelihoods))
        assert joint.likelihood
        # An unknown noise beside a stated one cannot be left at 1.
        mixed = not (joint.likelihood.stated or joint.likelihood.unit_weights)
        return self.weighted_by(joint, joint.likelihood) if mixed else joint


def join(parts: Mapping[str, Problem], shared: Sequence[str], options: dict[str, Any]) -> Problem:
    names = {name: name for part in parts.values() for name in part.parameters}
    for name in shared:
        if name not in names:
            raise unknown_name("shared parameter", name, names)
    limited = [label for label, part in parts.items() if part.options.threshold is not None]
    if limited and options.get("threshold") is None:
        raise InputError(
            f"The part '{limited[0]}' has a threshold, but a joint fit has one error for all. "
            "Give the joint problem a threshold, or take it from the part."
        )
    # What follows from a parameter of one data set is that set's own too.
    own = {
        name
        for part in parts.values()
        for name in part.space.tied
        if part.space.tied.roots(name) & part.parameters.keys() - {*shared}
    }
    model = JointModel(parts=dict(parts), shared=[name for name in shared if name not in own])
    parameters: dict[str, Any] = {}
    meanings: dict[str, str] = {}
    for label, part in parts.items():
        for name, written in part.parameters.items():
            space, key = part.space, model.key(label, name)
            tie = space.tied.get(name)
            meaning = space.unknowns.get(name), space.fixed.get(name), space.nuisance.get(name), tie
            if tie:
                written = {"expr": tie.renamed(partial(model.key, label)), "unit": part.units[name]}
            parameters.setdefault(key, written)
            if meanings.setdefault(key, mark := fingerprint(meaning, part.units[name])) != mark:
                raise InputError(
                    f"The shared parameter '{name}' must be written alike in every part."
                )
    options["errors"] = part_errors(model, options.get("errors"))
    if all(part.correlated is False for part in parts.values()):
        options.setdefault("correlated", False)
    return JointProblem(model, parameters, **options)


def _side_by_side(parts: Mapping[str, Likelihood]) -> Likelihood:
    segments, start = [], 0
    for label, part in parts.items():
        places = np.arange(start, start + part.measured.shape[1])
        start += len(places)
        for segment in part.segments:
            name = f"{label}.{segment.name}".rstrip(".")
            segments.append(replace(segment, name=name, place=places[segment.place]))
    measured = np.hstack([part.measured for part in parts.values()])
    valid = np.hstack([part.present for part in parts.values()])
    return Likelihood(measured, tuple(segments), None if valid.all() else valid)
