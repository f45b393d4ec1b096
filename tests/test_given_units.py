"""People read each parameter in the unit that they wrote it in, and programs in the model's."""

import numpy as np
import pytest

from svpen_core import ForwardModel, Input, Problem, solve
from svpen_core._cli.batch_line import batch_line
from svpen_core._io.report.contents import report_blocks
from svpen_core._io.report.series import Series

X = np.linspace(0, 1, 30)


class Gas(ForwardModel):
    def inputs(self):
        return {"share": Input(""), "temperature": Input("K"), "pressure": Input("atm")}

    def simulate(self, share, temperature, pressure):
        return 1e3 * share * pressure * X + temperature / 300


WRITTEN = {
    "share": ["100 ppm", "5 %"],
    "temperature": {"bounds": [0, 100], "unit": "degC"},
    "pressure": "380 Torr",
}
MEASURED = Gas().simulate(425e-6, 298.15, 0.5)


@pytest.fixture(scope="module")
def result():
    return solve(Problem(Gas(), WRITTEN, noise=0.001), MEASURED, solver="gauss-newton")


def rows_of(text):
    table = text.split("\n\n")[1]
    return {words[0]: words[1:] for words in map(str.split, table.splitlines())}


def test_the_text_has_the_units_that_were_written(result):
    rows = rows_of(str(result))
    assert float(rows["share"][0]) == pytest.approx(425, abs=0.1) and rows["share"][2] == "ppm"
    assert float(rows["share"][1]) == pytest.approx(1e6 * result.uncertainty["share"], rel=0.05)
    assert float(rows["temperature"][0]) == pytest.approx(25, abs=0.01)
    assert float(rows["temperature"][1]) == pytest.approx(
        result.uncertainty["temperature"], rel=0.05
    )
    assert rows["pressure"] == ["380", "-", "Torr", "fixed"]
    assert "share = 425.0 +/- 1.2 ppm" in batch_line(result, 1)


def test_programs_get_the_models_units(result):
    record = result.to_dict()
    assert record["state"] == pytest.approx(
        {"share": 425e-6, "temperature": 298.15, "pressure": 0.5}, rel=1e-4
    )
    assert record["units"] == {"share": "", "temperature": "K", "pressure": "atm"}


def test_the_report_has_them_too(result):
    series = Series(result.problem.space.names)
    series.add(result)
    assert series.numbers()["states"][:, 0] == pytest.approx([425, 25], rel=1e-3)
    blocks = report_blocks(series, result.problem, [], cut_short=False)
    table = next(block for block in blocks if getattr(block, "title", "") == "Parameters")
    assert table.rows[0][3:5] == ["ppm", "100 to 50000"]
    assert table.rows[1][3:5] == ["degC", "0 to 100"]


def test_a_joint_fit_keeps_those_of_its_parts():
    parts = {label: Problem(Gas(), WRITTEN, noise=0.001) for label in "ab"}
    joint = Problem.joint(parts, ["share"])
    rows = rows_of(str(solve(joint, dict.fromkeys("ab", MEASURED))))
    assert float(rows["share"][0]) == pytest.approx(425, abs=0.1)
    assert float(rows["b.temperature"][0]) == pytest.approx(25, abs=0.01)
