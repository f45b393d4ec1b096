"""PEtab problems for SVPEN: `load` makes a `Problem` of one, and `simulate` runs it once.

Each module imports only from those listed before it:

_files       the YAML file and its tables, read and checked by the `petab` library
_parameters  the parameter table: bounds, scales, starts and priors
_sbml        the SBML model, rewritten so that a condition can set any initial value
_simulator   runs the experiments on libroadrunner, with pre-equilibration
_formulas    observable and noise formulas, as functions of one vector of values
_likelihood  the measurements with their transformations and distributions
_study       all tables joined: what to simulate, and what each formula reads
_scoring     the most likely observable and noise parameters, for a given simulation
_noise       the noise formulas as a noise model
_figures     measurements and fit, by time and condition
_model       the forward model, and the problem that it brings. Start reading here.
_profiled    error bars for the parameters that the model fits by itself
_solver      a first descent, which draws idle rate constants off their plateaus
_api, _cli   the two functions and the two commands

`plugin` announces the components to the core.
"""

import lazy_loader

# Every `svpen` command loads this package, so the names in `__init__.pyi` load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
