"""SVPEN: give it a simulator and a measurement, and get a state that the simulator confirms."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `svpen --help` and
# plugins' modules of hooks stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
