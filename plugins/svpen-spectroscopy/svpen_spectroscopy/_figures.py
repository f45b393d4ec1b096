"""What the gas alone looks like, without instrument and baseline."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from svpen_core import Array


def depth_figure(wavenumber: Array, depths: Mapping[str, Array]) -> Figure:
    """A panel for each gas, since a cold layer or a trace gas is often far weaker than the rest."""
    figure = Figure(figsize=(9, 1 + 1.6 * len(depths)), layout="constrained")
    panels = figure.subplots(len(depths), sharex=True, squeeze=False)[:, 0]
    for panel, (name, depth) in zip(panels, depths.items(), strict=True):
        panel.plot(wavenumber, depth, linewidth=0.7)
        panel.set_ylabel(name)
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("wavenumber (cm-1)")
    return figure
