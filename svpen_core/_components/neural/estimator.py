"""Inverse mode: a trained state estimator G1, put to work on a problem."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from svpen_core import Array, InputError, Network, Problem, build, convert

from . import storage
from .local_scaling import LocalScaling
from .scaling import Scaling, at_places, resample, without_linear_terms

if TYPE_CHECKING:
    from torch.nn import Module


class TrainedEstimator:
    """The state estimator G1 in a file, whose guess `svpen solve --estimator FILE` tries first.

    It works in physical units, so the bounds, axis and model may differ from its training.
    """

    def __init__(self, path: Path, problem: Problem) -> None:
        self._name, self._problem = path.name, problem
        self.header, self._arrays = storage.read(path)
        trained = {output.name: output for output in self.header.parameters}
        if trained.keys() != set(problem.space.names):
            raise InputError(
                f"The estimator {path.name} finds {', '.join(trained)}, but the free parameters "
                f"are {', '.join(problem.space.names)}. Train one for this problem."
            )
        try:
            self.network: Network = build("networks", self.header.network, "its network")
            for name, output in trained.items():
                self._converted(np.ones(1), output.unit, name)
        except InputError as error:
            raise InputError(f"The estimator {path.name} cannot be used here. {error}") from None
        if problem.device != "cpu":
            from .layers import torch_device

            torch_device(problem.device)
        self._scaling = Scaling(**self._part("scaling"))
        self._n_inputs = self._scaling.size(sum(self.header.observed.values()))

    def guess(self, values: Array, slices: Mapping[str, slice] | None = None) -> Array:
        """Scaled points for rows of observed values, whose named parts lie at `slices`."""
        space = self._problem.space
        points = space.clip(space.points(self.states(values, slices)))
        return np.where(np.isfinite(points), points, space.start)

    def states(self, values: Array, slices: Mapping[str, slice] | None = None) -> Array:
        """The same in the model's units, and before the bounds apply."""
        inputs, names = self.inputs(values, slices), self._problem.space.names
        outputs = self.network.apply(self._part("g1"), inputs)
        if outputs is None:
            from .layers import predict

            outputs = predict(self._ready_module, inputs, self._problem.device)
        found = {
            output.name: self._converted(output.state(column), output.unit, output.name)
            for column, output in zip(outputs.T, self.header.parameters, strict=True)
        }
        return np.stack([found[name] for name in names], axis=1)

    def inputs(self, values: Array, slices: Mapping[str, slice] | None = None) -> Array:
        """The observations as G1 takes them. What they lack is filled with its usual value."""
        observed = self.header.observed
        values = without_linear_terms(values, self._problem)
        if not slices or "" in observed:
            return self._scaling(self._on_trained_axis(values, sum(observed.values())))
        parts = [
            resample(values[:, slices[name]], length)
            if name in slices
            else np.full((len(values), length), np.nan)
            for name, length in observed.items()
        ]
        return self._scaling(np.hstack(parts))

    def module(self) -> "Module":
        """A copy of G1, which may be trained further."""
        return self._loaded(self.network.module(self._n_inputs, len(self.header.parameters)), "g1")

    def pretrained(
        self, network: Network, members: int, ceiling: float
    ) -> tuple["Module", LocalScaling] | None:
        """A copy of G2 with its scaling, if it has learnt this problem's error in this form."""
        saved = self.header.pretraining
        if not saved or (network, members, ceiling) != (self.network, saved.members, saved.ceiling):
            return None
        if self.header.version == 1:
            # The identity of such a file cannot be checked. A wrong G2 only costs calls, so the
            # same axis is enough.
            axes: Any = self._arrays.get("data.axis"), self._problem.axis
            if not np.array_equal(*axes):
                return None
        elif self.header.identity != storage.identity(self._problem):
            return None
        module = self._loaded(
            network.error_module(self._n_inputs, len(saved.centre), members), "g2"
        )
        centre, radius = np.array(saved.centre), np.array(saved.radius)
        return module, LocalScaling(centre, radius, saved.floor, saved.spread)

    @cached_property
    def _ready_module(self) -> "Module":
        from .layers import seeded

        with seeded(0):
            return self.module()

    def _loaded(self, module: "Module", prefix: str) -> "Module":
        import torch

        try:
            module.load_state_dict({k: torch.tensor(v) for k, v in self._part(prefix).items()})
        except RuntimeError:
            raise InputError(
                f"The weights in {self._name} do not fit the network "
                f"'{self.header.network['use']}' as it is now installed. Train it again."
            ) from None
        return module

    def _part(self, prefix: str) -> dict[str, Array]:
        start = f"{prefix}."
        return {k.removeprefix(start): v for k, v in self._arrays.items() if k.startswith(start)}

    def _converted(self, values: Array, unit: str, name: str) -> Array:
        wanted = self._problem.space.units[name]
        return np.asarray(convert(values, unit, wanted)) if unit and wanted else values

    def _on_trained_axis(self, values: Array, length: int) -> Array:
        """Read at the places that G1 knows if the axis covers them, and otherwise stretched."""
        axis, trained = self._problem.axis, self._arrays.get("data.axis")
        same_kind = self._problem.axis_unit == self.header.axis_unit
        if (
            axis is not None
            and trained is not None
            and same_kind
            and (axis.shape, trained.shape) == ((values.shape[1],), (length,))
            and not np.array_equal(axis, trained)
        ):
            slack = np.ptp(axis) / len(axis)
            if axis.min() - slack <= trained.min() and trained.max() <= axis.max() + slack:
                order = np.argsort(axis)
                places = np.interp(trained, axis[order], np.arange(len(axis)))
                return at_places(values[:, order], places)
        return values if self.network.any_length else resample(values, length)
