"""The `radis` model."""

import tempfile
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import Array, InputError

from .._engine.bounds import Box, line_widths
from .._instrument.axis import extremes
from .._interpolation import local_cubic
from .._lines.table import REACH, Lines
from .._molecules import DENSITY, NAMES, T_REF
from .._quiet import quiet
from .peer import Peer, PeerSection

_BAR = 1.01325  # in one atm
_MAX_GRID = 20_000_000


class _RadisSection(PeerSection):
    def __init__(self, lines: Lines, points: Array, box: Box) -> None:
        seen = extremes(points[[0, -1]], box["pivot"][0], box)
        self.window = seen.min(), seen.max()
        widths = line_widths(lines, box, self.window)
        self.step = float(f"{widths.min() / 8:.2g}")
        self.reach = float(np.clip(np.ceil(1000 * widths.max()), 3, REACH))
        if (np.ptp(self.window) + 2 * self.reach) / self.step > _MAX_GRID:
            raise InputError(
                "RADIS would need too fine a grid for these lines. Narrow the window or the "
                'bounds of the pressure, or set use = "absorption".'
            )
        self.reach = min(self.reach, self.window[0] * 0.99)
        low, high = self.window[0] - self.reach, self.window[1] + self.reach
        super().__init__(lines.between(low + self.step, high - self.step), points, box)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factory"}

    @cached_property
    def factory(self) -> Any:
        lines = self.lines
        # RADIS loads only from files. This one has the lines' places, and `compute` fills them in.
        records = [
            f"{molecule:2d}{'1234567890AB'[isotopologue - 1]}{position:12.6f}"
            + " 1.000E-30 1.000E+00.07000.070    0.00000.700.000000".ljust(131)
            + "    1.0    1.0\n"
            for molecule, isotopologue, position in zip(
                lines.molecule, lines.isotopologue, lines.position, strict=True
            )
        ]
        with quiet(), tempfile.TemporaryDirectory() as folder:
            from radis import SpectrumFactory

            path = Path(folder) / "lines.par"
            path.write_text("".join(records))
            factory = SpectrumFactory(
                wavenum_min=self.window[0] - 3 * self.step,
                wavenum_max=self.window[1] + 3 * self.step,
                molecule=NAMES[int(lines.molecule[0])],
                isotope=",".join(map(str, np.unique(lines.isotopologue))),
                wstep=self.step,
                neighbour_lines=self.reach,
                truncation=2 * self.reach,
                broadening_method="voigt_poly",
                verbose=0,
                warnings=False,
            )
            factory.load_databank(path=str(path), format="hitran", db_use_cached=False)
        return factory

    def compute(self, state: Mapping[str, float]) -> Array:
        lines, table = self.lines, self.factory.df0
        kelvin, pressure = state["temperature"], state["pressure"]
        fraction = max(state["mole_fraction"], 1e-12)  # its result is divided by this
        table["int"], table["El"] = lines.strength, lines.energy
        table["airbrd"], table["selbrd"] = self.widths(state)
        table["Tdpair"], table["Tdpsel"] = lines.air_exponent, lines.self_exponent
        # RADIS knows one shift for the whole pressure, so it is given that of the mixture.
        by_air = lines.air_shift + lines.air_drift * (kelvin - T_REF)
        by_self = lines.self_shift + lines.self_drift * (kelvin - T_REF)
        table["Pshft"] = (1 - fraction) * by_air + fraction * by_self
        with quiet():
            spectrum = self.factory.eq_spectrum(
                kelvin, mole_fraction=fraction, pressure=pressure * _BAR, path_length=1
            )
            grid, coefficient = spectrum.get("abscoeff", wunit="cm-1", Iunit="cm-1")
        molecules = DENSITY * pressure * fraction / kelvin
        return local_cubic(self.true_points(state), grid, coefficient) / molecules


class Radis(Peer):
    """Cross-sections from RADIS, with the settings and parameters of `absorption`."""

    def _peer(self) -> type[PeerSection]:
        if not find_spec("radis"):
            raise InputError('The model "radis" needs RADIS: pip install radis')
        return _RadisSection

    def _profiles(self, lines: Lines) -> str:
        return "RADIS's Voigt profiles, with wings cut at 1000 half widths or more."
