"""The background that went with a result, which the fit itself does not keep."""

import numpy as np

from svpen_core import Details, Result

from .._instrument.background import Background, Fit


def background_of(background: Background | None, result: Result) -> Fit | None:
    residual, standardised = result.residual, result.standardised
    if background is None or residual is None or standardised is None or result.observed is None:
        return None
    with np.errstate(all="ignore"):
        noise = abs(residual / standardised)
    if not (known := np.isfinite(noise) & (noise > 0)).any():
        return None
    noise = np.where(np.isnan(residual), np.inf, np.where(known, noise, np.median(noise[known])))
    rows = np.array([[result.output], [np.nan_to_num(result.observed)], [noise]])
    return background.fit(*rows)


def background_table(background: Background | None, result: Result) -> list[Details]:
    """The zero level and the fringes of each window."""
    if background is None or (fit := background_of(background, result)) is None:
        return []
    rows: list[tuple[str | float, ...]] = []
    for number, window in enumerate(fit.windows, 1):
        where = f" in window {number}" if len(fit.windows) > 1 else ""
        if window.window.zero_level:
            rows.append((f"zero level{where}", float(window.dark.mean() / window.gain.max()), ""))
        rows += [
            (f"fringe{where}", float(size), float(cycles)) for cycles, size in window.fringes(0)
        ]
    size = "share of the source" if background.multiplies else "amplitude"
    return [Details("Background", ["term", size, "cycles per cm-1"], rows)] if rows else []
