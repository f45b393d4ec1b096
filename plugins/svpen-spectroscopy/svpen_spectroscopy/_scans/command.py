"""`svpen scans`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from svpen_core import InputError, parse_quantity, read_table

from .._instrument.axis import convert_interval, wavenumbers
from .cutting import cut_scans


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def scans(
    record: Annotated[Path, typer.Argument(help="A table or arrays, sampled evenly in time.")],
    signal: Annotated[str, _option("NAME", "The column of the detector behind the gas.")],
    etalon: Annotated[str, _option("NAME", "The column of the detector behind the etalon.")],
    fsr: Annotated[str, _option("WIDTH", 'Its free spectral range: 0.02 (cm-1) or "600 MHz".')],
    line: Annotated[str, _option("POSITION", 'The deepest line: 7185.6 (cm-1) or "1391.7 nm".')],
    out: Annotated[Path, _option("FILE", "The .npz file to write, for `svpen solve`.")],
    etalon_file: Annotated[
        Path | None, _option("FILE", "The etalon's own record, from the same trigger.")
    ] = None,
    period: Annotated[float | None, _option("SAMPLES", "By default it is found.")] = None,
    falling: Annotated[
        bool | None,
        typer.Option("--falling/--rising", help="Which half of the power's ramp is the scan."),
    ] = None,
    reverse: Annotated[
        bool, typer.Option("--reverse", help="The wavenumber rises with the laser's power.")
    ] = False,
    inverted: Annotated[
        bool | None,
        typer.Option("--inverted/--upright", help="Whether light lowers the detector's signal."),
    ] = None,
    dark: Annotated[
        float | None, _option("SIGNAL", "With no light. By default it is measured if it shows.")
    ] = None,
) -> None:
    """Cut a tunable laser's record into scans, with an axis from its etalon trace."""
    if out.suffix != ".npz" or out.resolve() in (
        record.resolve(),
        (etalon_file or record).resolve(),
    ):
        raise InputError("--out must name a .npz file other than the record.")
    table = read_table(record)
    fringes = (read_table(etalon_file) if etalon_file else table).column(etalon)
    (step, step_unit), (position, unit) = parse_quantity(fsr), parse_quantity(line)
    step = convert_interval(step, step_unit, "cm-1") if step_unit else step
    position = float(wavenumbers(np.array([position]), unit, in_air=False)[0])
    found = cut_scans(
        table.column(signal), fringes, step, position,
        period=period, falling=falling, reverse=reverse, inverted=inverted, dark=dark,
    )  # fmt: skip
    unit = table.unit(signal)
    arrays = {
        "wavenumber (cm-1)": found.wavenumber,
        f"scans ({unit})" if unit else "scans": found.signal,
    }
    try:
        np.savez(out, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None
    count, points = found.signal.shape
    print(
        f"{out}: {count:,} scan{'s' if count > 1 else ''} of {points:,} points, one in every "
        f"{found.period:.7g} samples from sample {found.starts[0]:.0f}.\n"
        f"The axis runs from {found.wavenumber[0]:.4f} to {found.wavenumber[-1]:.4f} cm-1, and "
        f"follows the fringes to {found.axis_error:.1g} cm-1.\n"
        f"Neighbouring points scatter by {f'{found.noise:.3g} {unit}'.strip()}."
    )
    if found.dark is None:
        print("The record does not show the dark signal, so none was subtracted.")
    else:
        print(f"A dark signal of {f'{found.dark.mean():.3g} {unit}'.strip()} was subtracted.")
    if found.inverted:
        print("Light lowers this detector's signal, so the scans were negated.")
