"""Discover the equation behind a few sensors, then be the missing sensor.

`discover` takes `Samples` to a `Discovery`; `predict` takes its `Equation` to a `Prediction`,
and `SoftSensor` does so live. `discover_fields` serves dense 2-D, coupled and complex `Fields`.
The folders follow that path, and each imports only from those listed before it:

_equations   terms, source classes, boundary conditions, and the model file
_spectral    the discretisation of an equation: Legendre modes in x, Radau steps in t; elements
_data        reading, scaling and cleaning samples; a smoother that knows no equation
_regression  sparse regression on the terms, at points or in the weak form of a dense field
_forward     the forward fit of one equation to the samples, and its cross-validation
_selection   the search over equations, their ranking, and the verdict
_rig         the fit of linear transport to imperfect sensors, with geometry, layers and ends
_neural      the networks of the method `cpinn`
_discovery   `discover`, one pipeline for each method, and the result. Start reading here.
_sensor      `predict` and its predictors, and the live soft sensor
_fields      `discover_fields`
_components  the model `pde` and the error `pde-residual`, for `svpen solve`

`plugin` announces the components to the core, and `_cli` holds the commands.

Discovery has a fitter of its own and does not run the core's loop. The core optimises the
parameters of a simulator. Here the initial state, the boundary values and the source are unknown
functions, which must be marginalised for equations to be comparable, and the core cannot
express that.
"""

import lazy_loader

# Every `svpen` command loads this package, so the names in `__init__.pyi` load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
