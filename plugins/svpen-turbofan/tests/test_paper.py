"""The paper's arithmetic gives its tables, and the correct model says what they are worth."""

import subprocess
import sys

import pytest
from turbofan_cases import (
    CASES,
    DESIGNS,
    EXAMPLES,
    PRINTED,
    TABLE_4_ERRORS,
    correct_problem,
    paper_engine,
    paper_problem,
    score,
)

from svpen_core import solve


@pytest.mark.parametrize("name", DESIGNS)
def test_the_arithmetic_gives_tables_2_and_4(name):
    outputs, (thrust, tsfc) = paper_engine(**DESIGNS[name]), PRINTED[name]
    assert outputs["thrust"] == pytest.approx(thrust, rel=1e-3)
    # The paper prints 10.76 for a design that gives 10.70.
    assert outputs["tsfc"] == pytest.approx(10.70 if name == "components" else tsfc, rel=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_the_examples_errors_score_table_4(case):
    error = score(paper_problem(case), DESIGNS[case]).error
    assert error == pytest.approx(TABLE_4_ERRORS[case], abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_default_solver_beats_table_4(case):
    result = solve(paper_problem(case), threshold=TABLE_4_ERRORS[case])
    assert result.verdict == "accepted"


@pytest.mark.parametrize(
    ("case", "share"), [("benchmark", 0.25), ("components", 0.24), ("fuel", 0.83), ("limit", 0.01)]
)
def test_four_designs_leave_the_core_nozzle_below_ambient(case, share):
    problem = correct_problem(case)
    outputs = problem.model.simulate(**problem.space.fixed, **DESIGNS[case])
    assert outputs["P5"] / 101.325 == pytest.approx(share, abs=0.005)
    assert outputs["core_nozzle_margin"] < 0


def test_the_arithmetic_does_not_import_huracan():
    script = (
        "import sys, turbofan_cases as cases; cases.paper_problem('fuel').simulate();"
        "sys.exit('huracan' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=EXAMPLES.parents[3] / "benchmarks", check=True
    )
