"""CPINN-AIC: NetU and NetG trained in turn for each candidate, and the lowest AIC kept."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Region, seeded

from .._data.samples import Samples
from .._discovery.forward_pipeline import forward_outcome
from .._equations.structure import BUMP_WIDTHS, NONE, STATIC_BUMP, Library, Source, Structure
from .._equations.terms import U_XX, Array, Derivative, U, residual, space_order, well_posed
from .._regression.subsets import enclosing, subsets
from .._selection.outcome import Candidate, Outcome
from .._selection.search import Search, pointwise_columns
from .networks import Cpinn

_RESOLUTION = 0.01  # of the data's spread: misfits below it differ only by the luck of training
_TRAINING_SAMPLES = 1000
_SOURCE_PARAMETERS = {"none": 0, "static": 3, "uniform": 3, "localised": 5, "rank-one": 6}
_MAX_CANDIDATES = 40


def as_points(x: Array, t: Array) -> Tensor:
    return torch.tensor(np.column_stack([x, t]), dtype=torch.float64)


def centred(points: Tensor) -> Tensor:
    return 3 * points - 1.5


def minimise(parameters: Iterable[Tensor], loss: Callable[[], Tensor], iterations: int) -> None:
    optimiser = torch.optim.LBFGS(
        list(parameters), 1, iterations, None, 1e-12, 1e-14, 20, "strong_wolfe"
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

    def __init__(self, source: Source, settings: Cpinn) -> None:
        super().__init__()
        self.source = source
        self.profile, self.signal = (settings.net_g.module(1, 1).double() for _ in range(2))
        self.shape = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, points: Tensor) -> Tensor:
        x, t = centred(points).split(1, dim=1)
        value = torch.full_like(x, float(self.source != NONE))
        if self.source.profile == "free":
            value = self.profile(x)
        if self.source.profile == "bump":
            centre, width = torch.sigmoid(self.shape)
            value = torch.exp(-(((points[:, :1] - centre) / (BUMP_WIDTHS[1] * width)) ** 2))
        return (value * self.signal(2 * t) if self.source.varies else value)[:, 0]


@dataclass
class Trainer:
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

    def misfit(self, net_u: nn.Module) -> Tensor:
        return torch.mean((net_u(centred(self.data))[:, 0] - self.values) ** 2)

    def columns(self, net_u: nn.Module, structure: Structure) -> tuple[Tensor, Tensor]:
        """The left side and the terms at the collocation points."""
        derivative = derivatives(lambda p: net_u(centred(p))[:, 0], self.points, self.level)
        left = derivative((0, structure.order))
        terms = [term.value(derivative) + torch.zeros_like(left) for term in structure.terms]
        return left, torch.stack(terms, dim=1)

    def train(
        self, structure: Structure, held: Array | None = None, hopeless: float = np.inf
    ) -> "Trained":
        """Alternate between NetG and NetU. The coefficients are solved for, unless `held`."""
        net_u, settings = deepcopy(self.net_u), self.settings
        with seeded(self.seed):
            net_g = SourceNet(structure.source, settings)
        size = float(self.columns(net_u, structure)[0].detach().square().mean().sqrt()) + 1e-9
        values = torch.zeros(len(structure.terms)) if held is None else torch.tensor(held)

        def physics(left: Tensor, terms: Tensor, source: Tensor) -> Tensor:
            nonlocal values
            rest = left - size * source
            if held is None:
                finite = torch.nan_to_num(terms.detach()), torch.nan_to_num(rest.detach())[:, None]
                values = torch.linalg.lstsq(*finite, driver="gelsd").solution[:, 0]
            return torch.mean((rest - terms @ values) ** 2) / size**2

        def train_source() -> None:
            left, terms = (part.detach() for part in self.columns(net_u, structure))
            loss = lambda: physics(left, terms, net_g(self.points))  # noqa: E731
            minimise(net_g.parameters(), loss, settings.iterations)

        def train_field(weight: float) -> None:
            source = net_g(self.points).detach()
            minimise(
                net_u.parameters(),
                lambda: (
                    self.misfit(net_u) + weight * physics(*self.columns(net_u, structure), source)
                ),
                settings.iterations,
            )

        # A light physics loss at first lets the data, not a bad first source, shape the field.
        for weight in np.geomspace(1, 0.003, settings.rounds)[::-1]:
            if structure.source != NONE:
                train_source()
            train_field(weight)
            misfit = float(self.misfit(net_u).detach())
            if not misfit < hopeless:
                break

        def hybrid() -> Tensor:
            balance = physics(*self.columns(net_u, structure), net_g(self.points))
            return self.misfit(net_u) + 0.5 * balance

        # Taking turns stalls where field and source must change together.
        if misfit < hopeless and structure.source != NONE:
            minimise([*net_u.parameters(), *net_g.parameters()], hybrid, 5 * settings.iterations)
            misfit = float(self.misfit(net_u).detach())
        return Trained(structure, values.numpy(), misfit, net_u, net_g, size)


@dataclass(frozen=True)
class Trained:
    structure: Structure
    values: Array
    misfit: float
    net_u: nn.Module
    net_g: nn.Module
    size: float  # of the left side, in whose units NetG works

    def imbalance(
        self, function: Callable[[Tensor], Tensor], points: Tensor, level: float
    ) -> Tensor:
        """The physics loss of another field under this equation and source."""
        structure, derivative = self.structure, derivatives(function, points, level)
        rest = residual(structure.order, structure.terms, self.values.tolist(), derivative)
        return torch.mean((rest / self.size - self.net_g(points).detach()) ** 2)


def _parameters(structure: Structure) -> int:
    """AIC's p: the terms, and a charge for the freedom of the source."""
    return len(structure.terms) + _SOURCE_PARAMETERS[structure.source.name]


def _shortlist(trainer: Trainer, search: Search, library: Library) -> list[Structure]:
    """Every subset of a small library; else those that regression on NetU's field favours."""
    sources = [source for source in library.sources if source != STATIC_BUMP]
    terms, mesh = tuple(sorted(library.terms)), search.setup.mesh
    found = [
        Structure(order, tuple(terms[i] for i in row), source)
        for order in library.orders
        for size in range(1, min(len(terms), 4) + 1)
        for row in subsets(order, terms, size)
        for source in sources
    ]
    if len(found) > _MAX_CANDIDATES:
        points = as_points(*(a.ravel() for a in np.meshgrid(mesh.x, mesh.times.ravel())))
        values = trainer.net_u(centred(points)).detach().numpy().reshape(-1, len(mesh.x))
        found = [s for s in found if s.terms == (U_XX,)]
        for order in library.orders:
            columns = pointwise_columns(mesh.field(values), order, library, trainer.level)
            found += [
                replace(guess.structure, source=source)
                for source in sources
                for size in ((1, 2, 3) if source == NONE else (1, 2))
                for guess in columns.guesses(enclosing(source), size, 1)
            ]
    found = [s for s in dict.fromkeys(found) if library.offers(s)]
    found = [s for s in found if s.order == 1 or space_order(s.terms)]
    return sorted(found, key=lambda structure: (_parameters(structure), structure.cost))


def cpinn_outcome(search: Search, settings: Cpinn, seed: int) -> Outcome:
    """The networks choose the equation and its coefficients; forward fits then judge it."""
    setup, smoother = search.setup, search.smoother
    trainer = Trainer(setup.samples, setup.level, settings, seed)
    count, floor = len(trainer.values), max(1.05 * smoother.noise, _RESOLUTION) ** 2
    ranked: list[Candidate] = []
    best = np.inf
    for structure in _shortlist(trainer, search, search.library):
        charge = 2 * _parameters(structure)
        if count * np.log(floor) + charge > best + 2:
            break  # even a perfect fit would lose
        trained = trainer.train(structure, hopeless=6 * np.exp(best / count))
        if np.isfinite(trained.misfit) and well_posed(structure.terms, trained.values, setup.level):
            deviance = count * np.log(max(trained.misfit, floor))
            aic, bic = deviance + charge, deviance + charge / 2 * np.log(count)
            best = min(best, aic)
            ranked.append(
                Candidate(
                    structure, trained.values, 0 * trained.values, aic, np.nan, aic, bic, np.inf
                )
            )
    ranked.sort(key=lambda candidate: candidate.aic)

    board, fits = search.board, []
    for candidate in ranked[:8]:
        structure = candidate.structure
        search.attempt(search.start(structure, candidate.values))
        alike = [
            found
            for found in board.ranking()
            if (found.structure.order, found.structure.terms) == (structure.order, structure.terms)
            and found.structure.source.name == structure.source.name
        ]
        fits.append(alike[0] if alike else None)
    if not fits or fits[0] is None:
        fault = "The networks found no well-posed equation that can be run forward."
        return Outcome([], smoother.on_grid, smoother.noise, faults=[fault])

    outcome = forward_outcome(search, setup.samples, fits[0].structure)
    forward, outcome.ties = outcome.candidates[0], outcome.equivalents()
    rival = min(outcome.candidates, key=lambda candidate: candidate.score)
    if rival.score < forward.score - 11:
        outcome.faults.append(
            f"Forward fits find that {rival.structure} explains the data far better."
        )
    gap = abs(ranked[0].values - forward.values)
    if (gap > 0.3 * abs(forward.values) + 3 * forward.errors).any():
        outcome.faults.append(
            "The networks' coefficients collapsed or drifted from a forward fit's."
        )
    ranked[0] = replace(ranked[0], errors=np.hypot(forward.errors, gap))
    outcome.candidates = [
        replace(candidate, evidence=found.evidence if found else np.nan)
        for candidate, found in zip(ranked, fits, strict=False)
    ]
    return outcome
