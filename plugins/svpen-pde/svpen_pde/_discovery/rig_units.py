"""A fitted rig as the settings of an `Equation`, in the user's units and with error bars."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.samples import Scale
from .._equations.boundary import ENDS
from .._equations.terms import Array, Term, U
from .._rig.design import CLOSED, bump_shape
from .._rig.fitting import RigFit
from .._rig.nonlinear import NONLINEAR, origin_of, with_lower_powers
from .._rig.response import source_rate

_ZERO = 3.0  # deviations within which a loss's level, or the lower powers of u, count as zero
_TIGHT = 0.02  # an end through which less than this share of the signal leaks is closed
_FARTHEST_END = 0.4  # of the sensors' span: an end further out only stands in for a deep body
_PROBE = 1e-4  # of a standard deviation: the step of the delta method


def essential_terms(found: RigFit) -> set[str]:
    """Those whose coefficients cannot be zero, unlike any that depends on the zero of u."""
    design = found.design
    terms = {str(term) for part in design.terms for term in NONLINEAR.get(part, [part])}
    if found.point.response.log.zero is None:
        for part in design.nonlinear:
            terms -= with_lower_powers(frozenset([part])) - {part}
    return terms if "u*u_xx" in terms else terms | {"u_xx"}


def _without_nil(values: dict[str, float], changes: Array, names: list[str]) -> dict[str, Array]:
    """Each value and its changes by the independent errors, given that those `names` are nil.

    They are kept unless they can all be. Multiplied out, a polynomial's coefficients err together,
    so none can be left out without moving the others.
    """
    table = np.vstack([list(values.values()), changes])
    nil = np.isin(list(values), names)
    errors = np.linalg.lstsq(changes[:, nil].T, table[0, nil])[0]
    if not names or errors @ errors > _ZERO**2:
        return dict(zip(values, table.T, strict=True))
    table[0] -= errors @ changes
    table[1:] -= changes[:, nil] @ np.linalg.lstsq(changes[:, nil], changes)[0]
    return {name: own for name, own in zip(values, table.T, strict=True) if name not in names}


@dataclass(frozen=True)
class Units:
    scale: Scale
    inputs: dict[str, float]  # what each measured input was divided by
    origins: list[int]  # the experiment that each record is from

    def x(self, scaled: Any) -> Any:
        return self.scale.x0 + self.scale.length * scaled

    def _by_experiment(self, found: RigFit, weights: Array, kind: str, index: int = 0) -> Array:
        """A drive's constant in each experiment, whose runs count by how well they fix it."""
        response = found.point.response
        columns = response.trend(kind, index) + response.width * np.arange(len(self.origins))
        precisions = 1 / np.sum(found.root[:, columns] ** 2, axis=0)
        sums = np.bincount(self.origins, precisions * weights[columns])
        return np.asarray(sums / np.bincount(self.origins, precisions))

    def ambient_levels(self, found: RigFit) -> list[float]:
        """The level that the loss leads to in each experiment; none without a loss."""
        if "u" not in found.design.terms or found.design.nonlinear:
            return []
        return [float(level) for level in self._levels(found, found.weights)]

    def _levels(self, found: RigFit, weights: Array) -> Array:
        """Each experiment's first run holds its level."""
        response, first = found.point.response, np.unique(self.origins, return_index=True)[1]
        scaled = weights[response.trend("level") + response.width * first]
        return np.asarray(self.scale.mean + self.scale.std * scaled)

    def _multiplied_out(self, found: RigFit, part: str, size: float) -> dict[str, float]:
        """A nonlinear part that adds `size` times its scaled value to u_t, in terms of u itself."""
        scale, terms = self.scale, {}
        shift = 0.0 if origin_of(part, found.point.response.log.zero) else -scale.mean
        for term in NONLINEAR[part]:
            own = size / term.value(lambda factor: scale.std / scale.length ** factor[0])
            for lower, factor in term.shifted(shift).items():
                terms[str(lower)] = own * factor
        return terms

    def _numbers(self, found: RigFit, weights: Array, vector: Array) -> dict[str, float]:
        """Everything that gets an error bar, from the linear and the nonlinear unknowns."""
        scale, design, response = self.scale, found.design, found.point.response
        values = dict(zip(found.point.names, vector, strict=False))
        body = design.body(response.log, values, found.point.x)
        rate = source_rate(body, values) * scale.source_unit(1)
        area = scale.length**2 / scale.duration
        numbers = {"u_xx": body.material.effective(0, 1) * area}
        numbers |= {f"layer {n}": value * area for n, value in enumerate(body.material.diffusivity)}
        if "u_x" in design.terms:
            numbers["u_x"] = body.drift * scale.length ** (1 + body.curvature) / scale.duration
        if "u" in design.terms:
            numbers["u"] = -body.loss / scale.duration
            numbers["level"] = self._levels(found, weights).mean()
            numbers["1"] = -numbers["u"] * numbers["level"]
        if "1" in design.terms:
            numbers["1"] = rate * self._by_experiment(found, weights, "constant").mean()
        for part in design.nonlinear:
            for name, value in self._multiplied_out(found, part, rate * values[part]).items():
                numbers[name] = numbers.get(name, 0.0) + value
        for index, (place, size) in enumerate(
            zip(design.inputs, self.inputs.values(), strict=True)
        ):
            if place in ENDS:
                unit = (1 + body.transfer[ENDS.index(place)]) * scale.std / scale.length
            else:
                unit = rate / (
                    bump_shape(values, index)[1] * np.pi**0.5 if place == "localised" else 1
                )
            if place != "unused":
                numbers[f"input {index}"] = unit * weights[response.gain(index)] / size
        return {name: float(value) for name, value in numbers.items()}

    def _shared_errors(self, found: RigFit, terms: dict[str, float]) -> list[dict[str, float]]:
        """What the sensors' mean offset, and their mean gain, may do to nonlinear coefficients.

        They move the zero and the unit of u, which no fit can see.
        """
        log = found.point.response.log
        sizes = log.tolerances | {k: np.exp(v) for k, v in found.state.amplitudes.items()}
        offset, gain = (sizes[name] / len(log.x) ** 0.5 for name in ("offsets", "gains"))
        by_offset, by_gain = defaultdict[str, float](float), defaultdict[str, float](float)
        for name, value in terms.items():
            term = Term.parse(name)
            for factor, rest in term.partials():
                by_offset[str(rest)] += value * offset * self.scale.std * (factor == U)
            by_gain[name] = value * gain * (len(term.factors) - 1)
        return [by_offset, by_gain]

    def settings(self, found: RigFit, root: Array | None = None) -> dict[str, Any]:
        """`root.T @ root` is the covariance of the fit's unknowns, if not the fit's own."""
        root = found.root if root is None else root
        design, point, split = found.design, found.point, len(found.weights)
        numbers = self._numbers(found, found.weights, point.vector)
        moved = [
            list(
                self._numbers(
                    found, found.weights + row[:split], point.vector + row[split:]
                ).values()
            )
            for row in _PROBE * root
        ]
        changes = np.subtract(moved, list(numbers.values())) / _PROBE
        powers = [str(term) for part in design.nonlinear for term in NONLINEAR[part]]
        terms = [k for k in dict.fromkeys(["1", "u", "u_x", "u_xx", *powers]) if k in numbers]
        if design.nonlinear:
            shared = self._shared_errors(found, {name: numbers[name] for name in terms})
            changes = np.vstack([changes, *([own[name] for name in numbers] for own in shared)])
        lower = {*terms} - essential_terms(found) - {"u_xx"} if design.nonlinear else set()
        columns = _without_nil(numbers, changes, sorted(lower))
        numbers = {name: float(own[0]) for name, own in columns.items()}
        errors = {name: float(np.linalg.norm(own[1:])) for name, own in columns.items()}
        terms = [name for name in terms if name in numbers]
        if (
            "u" in terms
            and not design.nonlinear
            and abs(numbers["level"]) < _ZERO * errors["level"]
        ):
            terms.remove("1")
        body = design.body(point.response.log, point.values, point.x)
        settings: dict[str, Any] = {
            "lhs": "u_t",
            "terms": {name: numbers[name] for name in terms},
            "uncertainty": {name: errors[name] for name in terms},
            "source": design.source,
            "geometry": design.geometry,
            "centre": float(self.x(body.centre)) if design.ends[1] == "centre" else 0.0,
            "medium": None,
            "ends": {} if design.nonlinear else self._ends(found),
            "inputs": {},
        }
        if design.medium != "uniform":
            layers = [name for name in numbers if name.startswith("layer")]
            settings["medium"] = {
                "kind": "graded" if body.material.graded else "layers",
                "x": self.x(body.material.x).tolist(),
                "diffusivity": [numbers[name] for name in layers],
                "uncertainty": [errors[name] for name in layers],
                "capacity": body.material.capacity.tolist(),
            }
        for index, (name, place) in enumerate(zip(self.inputs, design.inputs, strict=True)):
            if (key := f"input {index}") in numbers:
                heater = {"place": place, "gain": numbers[key], "uncertainty": errors[key]}
                if place == "localised":
                    centre, width = bump_shape(point.values, index)
                    heater |= {"centre": self.x(centre), "width": width * self.scale.length}
                settings["inputs"][name] = heater
        return settings

    def _ends(self, found: RigFit) -> dict[str, dict[str, float]]:
        """Those that are closed, and that no input drives."""
        design, point, ends = found.design, found.point, {}
        body = design.body(point.response.log, point.values, point.x)
        for end, (side, kind) in enumerate(zip(ENDS, design.ends, strict=True)):
            tight = kind in CLOSED and found.state.amplitudes[f"leak {end}"] < np.log(_TIGHT)
            tight = tight and abs(body.ends[end] - end) < _FARTHEST_END
            if kind == "centre" or (tight and side not in design.inputs):
                ends[side] = {"x": float(self.x(body.ends[end]))}
            if side in ends and kind == "convective":
                transfer = float(body.transfer[end])
                drive = self._by_experiment(found, found.weights, "end", end).mean()
                ambient = float(self.scale.mean + self.scale.std * drive * (1 + 1 / transfer))
                ends[side] |= {"transfer": transfer / self.scale.length, "ambient": ambient}
        return ends
