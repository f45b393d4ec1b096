import numpy as np
import pytest

from svpen_core import Problem

ROOM = {"temperature": 800.0, "pressure": 1.0, "mole_fraction": 0.01, "path_length": 10.0}


@pytest.fixture
def problem():
    """Makes a problem on the built-in CO lines. Keywords go to the model or the parameters."""

    def make(axis=None, parameters=None, axis_unit="cm-1", unit="", options=None, **model):
        model = {"use": "absorption", "molecule": "CO", "lines": "builtin"} | model
        if model["use"] != "emission":
            model.setdefault("quantity", "absorbance")
        axis = np.linspace(2140, 2160, 801) if axis is None else axis
        state = {k: v for k, v in (ROOM | (parameters or {})).items() if v is not None}
        return Problem(model, state, axis=axis, axis_unit=axis_unit, unit=unit, **(options or {}))

    return make


@pytest.fixture
def spectrum(problem):
    return lambda *args, **keywords: problem(*args, **keywords).simulate()


@pytest.fixture
def record():
    """Writes a 160-character HITRAN record."""

    def write(position, strength="1.000E-19", molecule=5, isotopologue="1", energy=100.0):
        start = f"{molecule:2d}{isotopologue}{position:12.6f}{strength:>10} 1.000E+01.06000.070"
        return f"{start}{energy:10.4f}0.70-.003000".ljust(146) + "    3.0    1.0"

    return write
