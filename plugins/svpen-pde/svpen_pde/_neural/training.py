"""NetU and NetG, trained in turn on the data and on one equation's residual."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Region, seeded

from .._data.samples import Samples
from .._equations.structure import BUMP_WIDTHS, NONE, SourceClass, Structure
from .._equations.terms import Array, Derivative, U, residual
from .networks import Cpinn

_TRAINING_SAMPLES = 1000
_FIRST_PHYSICS_WEIGHT = 0.003  # of the physics loss in the first round; it rises to 1


def as_points(x: Array, t: Array) -> Tensor:
    return torch.tensor(np.column_stack([x, t]), dtype=torch.float64)


def grid_points(x: Array, t: Array) -> Tensor:
    return as_points(*(axis.ravel() for axis in np.meshgrid(x, t)))


def centred(points: Tensor) -> Tensor:
    """From the unit square to the range in which tanh is curved."""
    return 3 * points - 1.5


def minimise(parameters: Iterable[Tensor], loss: Callable[[], Tensor], iterations: int) -> None:
    optimiser = torch.optim.LBFGS(
        list(parameters),
        max_iter=iterations,
        tolerance_grad=1e-12,
        tolerance_change=1e-14,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = 1e4 * loss()  # L-BFGS skips updates whose curvature is below a fixed size
        value.backward()
        return value

    optimiser.step(closure)


def derivatives(
    function: Callable[[Tensor], Tensor], points: Tensor, level: float
) -> Callable[[Derivative], Tensor]:
    """What `Term.value` needs, by automatic differentiation."""
    points = points.detach().requires_grad_()

    @cache
    def gradient(of: Derivative) -> Tensor:
        return torch.autograd.grad(derivative(of).sum(), points, create_graph=True)[0]

    @cache
    def derivative(wanted: Derivative) -> Tensor:
        dx, dt = wanted
        if wanted == U:
            return function(points) + level
        return gradient((dx, dt - 1))[:, 1] if dt else gradient((dx - 1, 0))[:, 0]

    return derivative


class SourceNet(nn.Module):
    """NetG, built so that it can only be a source of its class."""

    def __init__(self, source: SourceClass, settings: Cpinn) -> None:
        super().__init__()
        self.source = source
        self.profile, self.signal = (settings.net_g.module(1, 1).double() for _ in range(2))
        self.shape = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, points: Tensor) -> Tensor:
        x, t = centred(points).split(1, dim=1)
        value = torch.zeros_like(x) if self.source == NONE else torch.ones_like(x)
        if self.source.profile == "free":
            value = self.profile(x)
        if self.source.profile == "bump":
            centre, width = torch.sigmoid(self.shape)
            value = torch.exp(-(((points[:, :1] - centre) / (BUMP_WIDTHS[1] * width)) ** 2))
        return (value * self.signal(2 * t) if self.source.varies else value)[:, 0]


@dataclass
class CpinnTrainer:
    """The data, the collocation points and NetU, first fitted to the data alone."""

    samples: Samples
    level: float
    settings: Cpinn
    seed: int

    def __post_init__(self) -> None:
        samples, settings = self.samples.thinned(_TRAINING_SAMPLES), self.settings
        self.data, self.values = as_points(samples.x, samples.t), torch.tensor(samples.u)
        rng = np.random.default_rng(self.seed)
        region = Region(np.zeros(2), np.ones(2), self.data.numpy(), rng)
        self.points = as_points(*settings.buffer.propose(settings.points, region).T)
        with seeded(self.seed):
            self.net_u = settings.net_u.module(2, 1).double()
        minimise(self.net_u.parameters(), lambda: self.misfit(self.net_u), 5 * settings.iterations)

    def on_grid(self, x: Array, t: Array) -> Array:
        """NetU as fitted to the data alone, with one row for each time."""
        return self.net_u(centred(grid_points(x, t))).detach().numpy().reshape(len(t), len(x))

    def misfit(self, net_u: nn.Module) -> Tensor:
        return torch.mean((net_u(centred(self.data))[:, 0] - self.values) ** 2)

    def columns(self, net_u: nn.Module, structure: Structure) -> tuple[Tensor, Tensor]:
        """The left side and the terms at the collocation points."""
        derivative = derivatives(lambda p: net_u(centred(p))[:, 0], self.points, self.level)
        left = derivative((0, structure.order))
        terms = [term.value(derivative) + torch.zeros_like(left) for term in structure.terms]
        return left, torch.stack(terms, dim=1)

    def train(
        self, structure: Structure, fixed: Array | None = None, cutoff: float = np.inf
    ) -> "TrainedNetworks":
        """Alternate between NetG and NetU. The coefficients are solved for, unless `fixed`.

        Training stops after a round that leaves a misfit of `cutoff` or more.
        """
        net_u, settings = deepcopy(self.net_u), self.settings
        with seeded(self.seed):
            net_g = SourceNet(structure.source, settings)
        size = float(self.columns(net_u, structure)[0].detach().square().mean().sqrt()) + 1e-9
        values = torch.zeros(len(structure.terms)) if fixed is None else torch.tensor(fixed)

        def physics(left: Tensor, terms: Tensor, source: Tensor) -> Tensor:
            nonlocal values
            rest = left - size * source
            if fixed is None:
                finite = torch.nan_to_num(terms.detach()), torch.nan_to_num(rest.detach())[:, None]
                values = torch.linalg.lstsq(*finite, driver="gelsd").solution[:, 0]
            return torch.mean((rest - terms @ values) ** 2) / size**2

        def source_loss(left: Tensor, terms: Tensor) -> Tensor:
            return physics(left, terms, net_g(self.points))

        def field_loss(weight: float, source: Tensor | None = None) -> Tensor:
            source = net_g(self.points) if source is None else source
            return self.misfit(net_u) + weight * physics(*self.columns(net_u, structure), source)

        # A light physics loss at first lets the data, not a bad first source, shape the field.
        for weight in np.geomspace(1, _FIRST_PHYSICS_WEIGHT, settings.rounds)[::-1]:
            if structure.source != NONE:
                columns = (part.detach() for part in self.columns(net_u, structure))
                minimise(net_g.parameters(), partial(source_loss, *columns), settings.iterations)
            source = net_g(self.points).detach()
            minimise(net_u.parameters(), partial(field_loss, weight, source), settings.iterations)
            misfit = float(self.misfit(net_u).detach())
            if not misfit < cutoff:
                break

        # Taking turns stalls where field and source must change together.
        if misfit < cutoff and structure.source != NONE:
            both = [*net_u.parameters(), *net_g.parameters()]
            minimise(both, partial(field_loss, 0.5), 5 * settings.iterations)
            misfit = float(self.misfit(net_u).detach())
        return TrainedNetworks(structure, values.numpy(), misfit, net_u, net_g, size)


@dataclass(frozen=True)
class TrainedNetworks:
    structure: Structure
    values: Array
    misfit: float
    net_u: nn.Module
    net_g: nn.Module
    size: float  # of the left side, in whose units NetG works

    def physics_loss(
        self, function: Callable[[Tensor], Tensor], points: Tensor, level: float
    ) -> Tensor:
        """The physics loss of another field under this equation and source."""
        structure, derivative = self.structure, derivatives(function, points, level)
        rest = residual(structure.order, structure.terms, self.values.tolist(), derivative)
        return torch.mean((rest / self.size - self.net_g(points).detach()) ** 2)
