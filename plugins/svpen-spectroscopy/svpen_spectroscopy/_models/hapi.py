"""The `hapi` model."""

import uuid
from collections.abc import Mapping
from functools import cache

import numpy as np

from svpen_core import Array

from .._molecules import hapi
from .._quiet import quiet
from .peer import Peer, PeerSection


class _HapiSection(PeerSection):
    def compute(self, state: Mapping[str, float]) -> Array:
        lines, fraction = self.lines, state["mole_fraction"]
        air_width, self_width = self.widths(state)
        columns = {
            "molec_id": lines.molecule,
            "local_iso_id": lines.isotopologue,
            "nu": lines.position,
            "sw": lines.strength,
            "elower": lines.energy,
            "gamma_air": air_width,
            "gamma_self": self_width,
            "n_air": lines.air_exponent,
            "n_self": lines.self_exponent,
            "delta_air": lines.air_shift,
            "delta_self": lines.self_shift,
            "deltap_air": lines.air_drift,
            "deltap_self": lines.self_drift,
        }
        # HAPI's tables are global. This one lives in memory, for one call, under a name of its own.
        name = uuid.uuid4().hex
        hapi.LOCAL_TABLE_CACHE[name] = {"header": {"number_of_rows": len(lines)}, "data": columns}
        try:
            with quiet():
                _, section = hapi.absorptionCoefficient_Voigt(
                    SourceTables=name,
                    WavenumberGrid=self.true_points(state),
                    WavenumberWing=np.inf,
                    Environment={"T": state["temperature"], "p": state["pressure"]},
                    Diluent={"air": 1 - fraction, "self": fraction},
                    partitionFunction=cache(hapi.PYTIPS),
                )
        finally:
            del hapi.LOCAL_TABLE_CACHE[name]
        return section


class Hapi(Peer):
    """Cross-sections from HAPI, with the settings and parameters of `absorption`."""

    def _peer(self) -> type[PeerSection]:
        return _HapiSection
