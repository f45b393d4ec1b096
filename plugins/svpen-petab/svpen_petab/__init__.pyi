from ._api import Simulation as Simulation
from ._api import load as load
from ._api import simulate as simulate
