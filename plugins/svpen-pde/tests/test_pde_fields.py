import json

import numpy as np
import pytest
from pde_fields import TRUE, field_error, measured
from svpen_pde import Fields, discover_fields, read_fields

from svpen_core import InputError


@pytest.mark.parametrize("name", ["2-D diffusion", "reaction-diffusion"])
def test_the_right_terms_in_noise(name):
    axes, values = measured(name, 0.05)
    found = discover_fields(Fields.of(values, **axes))
    assert found.verdict == "accepted" and field_error(found.terms, TRUE[name]) < 1


@pytest.mark.parametrize("zero", [20, 293.15, 5000])
def test_the_zero_of_a_field_changes_no_term(zero):
    axes, values = measured("2-D diffusion", 0.02)
    cooling = values["u"] * np.exp(-2 * axes["t"] / axes["t"][-1])[:, None, None]
    noisy = np.random.default_rng(0).normal(cooling, 0.02 * cooling.std())
    found = discover_fields(Fields.of(zero + noisy / noisy.std(), **axes))
    loss = 2 / axes["t"][-1]
    true = TRUE["2-D diffusion"]["u"] | {"u": -loss, "1": loss * zero}
    assert (found.verdict, found.terms["u"]) == ("accepted", pytest.approx(true, rel=0.02))


def test_a_complex_field_from_a_file(svpen):
    axes, values = measured("Schrödinger", 0.05)
    np.savez("a.npz", u=values["u"].T, **axes)
    found = json.loads(svpen("pde", "fields", "a.npz", "--json").out)
    terms = {name: complex(*parts) for name, parts in found["terms"]["u"].items()}
    assert found["verdict"] == "accepted" and terms == pytest.approx(
        TRUE["Schrödinger"]["u"], 0.005
    )


def test_a_varying_diffusivity_is_not_accepted():
    axes, values = measured("2-D diffusion", 0.02)
    stretched = axes | {"x": np.sinh(1.5 * axes["x"])}
    assert discover_fields(Fields.of(values, **stretched), lhs="u_t").verdict != "accepted"


def test_rows_that_fill_a_grid(tmp_path):
    t, x, y = np.meshgrid(np.arange(16.0), np.arange(17.0), np.arange(18.0), indexing="ij")
    rows = np.column_stack([a.ravel() for a in (y, x, t, t + x * y)])[::-1]
    np.savetxt(tmp_path / "a.csv", rows, "%g", ",", header="y,x,t,c", comments="")
    np.testing.assert_allclose(read_fields(tmp_path / "a.csv").values["c"], t + x * y)
    with pytest.raises(InputError, match="order of its axes"):
        Fields.of(t[:, :16, :16], t=range(16), x=range(16), y=range(16))
