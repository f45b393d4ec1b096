import itertools
import subprocess
import sys

import numpy as np
import pint
import pytest

from svpen_core import InputError, convert, is_unit, parse_quantity, quantity
from svpen_core._base.units import _EVERYDAY


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("23.19 degC", "K", 296.34),
        ("23.19 °C", "K", 296.34),
        ("23,19℃", "K", 296.34),
        ("23.19 deg C", "K", 296.34),
        ("23.19 C", "K", 296.34),
        ("−40 °F", "degC", -40),
        ("760 Torr", "bar", 1.01325),
        ("250 mOD", "AU", 0.25),
        ("40 %T", "", 0.4),
        ("760 mTorr", "atm", 1e-3),
        ("1,5 bar", "bar", 1.5),
        ("0,500 bar", "mbar", 500),
        ("1,500.5 K", "K", 1500.5),
        ("1.500,5 K", "K", 1500.5),
        ("1 500 K", "K", 1500),
        ("1.500 K", "K", 1.5),
        ("101,325,000 Pa", "atm", 1000),
        ("1.5e3 µm", "mm", 1.5),
        ("1.5×10⁻³ m", "mm", 1.5),
        ("1.0D+03", "K", 1000),
        ("10cm", "m", 0.1),
        ("2 cm-1", "1/m", 200),
        ("2 cm⁻¹", "1/cm", 2),
        ("2 1/cm", "cm^-1", 2),
        ("2 1e-6/cm", "cm-1", 2e-6),
        ("2 ppm/cm", "cm-1", 2e-6),
        ("2 10^-6 cm-1", "1/m", 2e-4),
        ("3 W/cm2/sr/nm", "mW/(cm^2 sr nm)", 3000),
        ("3 W m-2", "W/cm2", 3e-4),
        ("425 ppm", "", 425e-6),
        ("6 %", "", 0.06),
        ("6%", "ppm", 6e4),
        ("10.63 g/(kN s)", "kg/(N.s)", 10.63e-6),
        ("60 rpm", "Hz", 1),
        ("2 eV", "meV", 2000),
        ("300", "K", 300),
    ],
)
def test_quantities_as_people_write_them(text, unit, expected):
    assert quantity(text, unit) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "unit", "message"),
    [
        ("1,500 K", "K", "ambiguous"),
        ("1,5,2 bar", "bar", "not a number"),
        ("1.2.3 m", "m", "not a number"),
        ("12 34 m", "m", "not a number"),
        ("300-400 K", "K", "not a number"),
        ("warm", "K", "not a number"),
        ("nan", "K", "not a number"),
        ("1e999 K", "K", "too large"),
        ("3 m", "", "pure number"),
        ("3 m", "K", "Cannot convert m to K"),
        ("30 GHz", "cm-1", "Cannot convert GHz"),
        ("6 %", "K", "Cannot convert"),
        ("300 k", "K", "Cannot convert"),
        ("3 wibbles", "m", "Unknown unit"),
        ("3 m/(s", "m/s", "Unknown unit"),
        ("3 m^9^9^9^9", "m", "Unknown unit"),
    ],
)
def test_doubtful_quantities_are_refused(text, unit, message):
    with pytest.raises(InputError, match=message):
        quantity(text, unit)


def test_number_and_unit_come_apart():
    assert parse_quantity(" 1,5 g/(kN s) ") == (1.5, "g/(kN s)")


def test_a_spread_takes_no_offset():
    assert convert(0.5, "degC", "K", difference=True) == 0.5
    assert convert(9, "degF", "K", difference=True) == pytest.approx(5)


def test_spectral_conversion_only_when_asked_for():
    wavenumbers = convert(np.array([1000.0, 2000.0]), "nm", "cm-1", spectral=True)
    assert wavenumbers == pytest.approx([1e4, 5e3])
    assert convert(29.9792458, "GHz", "cm-1", spectral=True) == pytest.approx(1)
    with pytest.raises(InputError):
        convert(1000, "nm", "cm-1")


def test_remarks_are_not_units():
    assert [is_unit(text) for text in ("Torr", "a.u.", "g/s", "Detuning", "run 2")] == [
        True, True, True, False, False,
    ]  # fmt: skip


def test_everyday_units_agree_with_pint():
    registry = pint.UnitRegistry()
    for source, target in itertools.permutations(_EVERYDAY, 2):
        if _EVERYDAY[source][0] == _EVERYDAY[target][0]:
            expected = registry.Quantity(7.0, source).to(target).magnitude
            assert convert(7.0, source, target) == pytest.approx(expected, rel=1e-12), source


def test_everyday_units_do_not_load_pint():
    code = (
        "import sys; from svpen_core import convert, quantity\n"
        "quantity('20 °C', 'K'); quantity('5 Torr', 'bar'); convert(1, '1e-6/cm', 'cm-1')\n"
        "assert 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
