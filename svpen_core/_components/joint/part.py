"""The error components of one part of a joint problem, which see that part alone."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from svpen_core import (
    Array,
    Candidates,
    ChiSquare,
    ErrorComponent,
    Form,
    Mask,
    Problem,
    error_components,
)

if TYPE_CHECKING:
    from .model import JointModel


def part_errors(model: "JointModel", given: Any) -> list[ErrorComponent]:
    """The errors that are `given` for the whole, with those that the parts bring along.

    Errors for the whole replace those of the parts, except for what is required.
    """
    whole = error_components(given)
    own = [(label, c) for label, part in model.parts.items() for c in part.errors]
    if whole:
        own = [(label, c) for label, c in own if c.required]
    elif all([c for c in part.errors if c.fits] == [ChiSquare()] for part in model.parts.values()):
        whole, own = [ChiSquare()], [(label, c) for label, c in own if not c.fits]
    return whole + [OfPart.wrapping(component, label, model) for label, component in own]


class OfPart(ErrorComponent):
    """`component`, applied to the parameters, outputs and observation of the part `name`."""

    component: ErrorComponent
    name: str
    part: Problem
    shared: list[str]

    @classmethod
    def wrapping(cls, component: ErrorComponent, name: str, model: "JointModel") -> "OfPart":
        return cls(
            component=component,
            name=name,
            part=model.parts[name],
            shared=model.shared,
            weight=component.weight,
            required=component.required,
            label=f"{component.title()} in {name}",
        )

    @property
    def fits(self) -> bool:  # type: ignore[override]
        return self.component.fits

    def form(self) -> Form:
        return self.component.form()

    def inert(self) -> bool:
        return self.component.inert()

    @property
    def has_outer(self) -> bool:
        return self.component.has_outer

    def outer(self, folded: Array, count: int) -> Array:
        return self.component.outer(folded, count)

    def terms(self, candidates: Candidates) -> Array:
        return self.component.terms(_PartCandidates(candidates, self))


class _PartCandidates(Candidates):
    def __init__(self, whole: Candidates, of: OfPart) -> None:
        self._whole, self._name = whole, of.name
        self.space, self.units = of.part.space, of.part.units
        keys = [name if name in of.shared else f"{of.name}.{name}" for name in self.space.names]
        self.points = whole.scaled(keys) if keys else whole.points[:, :0]
        span, self.output_slices = self._own(whole.output_slices)
        self.outputs = whole.outputs[:, span]
        self._span, self.observed_slices = self._own(whole.observed_slices)

    def _own(self, slices: dict[str, slice]) -> tuple[slice, dict[str, slice]]:
        """This part's place among all, and the places of its named values within that."""
        if self._name in slices:
            return slices[self._name], {}
        prefix = f"{self._name}."
        own = {k.removeprefix(prefix): at for k, at in slices.items() if k.startswith(prefix)}
        start = min((at.start for at in own.values()), default=0)
        stop = max((at.stop for at in own.values()), default=0)
        within = {name: slice(at.start - start, at.stop - start) for name, at in own.items()}
        return slice(start, stop), within

    @property
    def observations(self) -> Array:
        return self._whole.observations[:, self._span]

    @property
    def gaps(self) -> Mask | None:
        gaps = self._whole.gaps
        return None if gaps is None else gaps[:, self._span]

    @cached_property
    def weighted(self) -> Array:
        return self._whole.weighted[:, self._span]

    @cached_property
    def misfit(self) -> Array:
        return self._whole.misfit[:, self._span]
