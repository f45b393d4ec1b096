"""NetU-RP: a network fed earlier readings where a sensor exists, and NetU's output elsewhere."""

import numpy as np
import torch
from torch import Tensor

from svpen_core import seeded

from .._data.samples import Grid, Scale
from .._equations.equation import Equation
from .._equations.structure import NONE, SOURCES
from .._equations.terms import Array
from .networks import Cpinn
from .training import CpinnTrainer, centred, grid_points, minimise

_TRAINING_ROWS = 200


def recurrent_prediction(
    equation: Equation, table: Grid, settings: Cpinn, seed: int, columns: Array, x: Array
) -> Array:
    """Train NetU and NetG on some sensors with the equation held, then NetU-RP, and predict."""
    readings = Grid(table.x[columns], table.t, table.u[:, columns])
    scale = Scale.of(readings.samples(), (min(*x, table.x[0]), max(*x, table.x[-1])))
    readings, x = scale.apply(readings), (x - scale.x0) / scale.length
    structure = equation.structure(next((s for s in SOURCES if s.name == equation.source), NONE))
    trainer = CpinnTrainer(readings.samples(), scale.level, settings, seed)
    values = equation.values() / scale.units(structure)
    trained = trainer.train(structure, values)
    trained.net_u.requires_grad_(False)
    lags = np.median(np.diff(readings.t)) * np.arange(1, getattr(settings.net_rp, "delays", 2) + 1)
    with seeded(seed):
        net_rp = settings.net_rp.module(2 + len(lags), 1).double()

    def net_u(points: Tensor) -> Tensor:
        return trained.net_u(centred(points))[:, 0]

    def output(points: Tensor, earlier: list[Tensor] | None = None) -> Tensor:
        if earlier is None:
            earlier = [net_u(points - torch.tensor([0, lag])) for lag in lags]
        # A small correction to NetU is how this starts from NetU's weights.
        return net_u(points) + 0.01 * net_rp(torch.column_stack([centred(points), *earlier]))[:, 0]

    t = readings.t[:: len(readings.t) // _TRAINING_ROWS + 1]
    at_sensors = grid_points(readings.x, t)
    now, *earlier = (torch.tensor(readings.filled(t - lag).u.ravel()) for lag in (0, *lags))
    minimise(
        net_rp.parameters(),
        lambda: (
            torch.mean((output(at_sensors, earlier) - now) ** 2)
            + trained.physics_loss(output, trainer.points, scale.level)
        ),
        settings.iterations,
    )
    with torch.no_grad():
        predicted = [output(grid_points(at, readings.t)).numpy() for at in x[:, None]]
    return scale.mean + scale.std * np.column_stack(predicted)
