"""What SBML and the tables mean, against answers in closed form; and what is refused."""

import json
import math

import numpy as np
import pytest
from svpen_petab import simulate

from svpen_core import InputError, model_checks

DELAY = '<csymbol definitionURL="http://www.sbml.org/sbml/symbols/delay">delay</csymbol>'
DELAYED = f"<apply>{DELAY}<ci>pR</ci><cn>1</cn></apply>"
A = [{"observableFormula": "A"}]


def at(*times, **columns):
    return [{"time": time, **columns} for time in times]


def simulated(file, **parameters):
    return simulate(file, parameters).table["simulation"].tolist()


def close(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_measurements_keep_their_order_and_may_be_at_the_steady_state(write):
    rows = at(math.inf, 2, 0, 2, 1)
    file = write(A, rows, {"k": 0.5}, rates={"A": "1 - k * A"}, species={"A": 0.0})
    assert simulated(file) == close([2 - 2 * math.exp(-row["time"] / 2) for row in rows])


def test_initial_assignments_follow_each_other_and_the_condition(write):
    conditions = [{"conditionId": "c", "cell": 4}, {"conditionId": "d", "cell": 1, "A": "k"}]
    names = ["A", "B", "n", "p"]
    file = write(
        [{"observableId": f"y{name}", "observableFormula": name} for name in names],
        [
            r
            for c in "cd"
            for n in names
            for r in at(0, observableId=f"y{n}", simulationConditionId=c)
        ],
        {"k": 3},
        conditions,
        species={"B": 0.0, "A": 2.0, "n": 5.0},
        constants={"p": 0.0, "twice": 0.0, "k": 1.0},
        initial={"B": "p + cell", "p": "twice * k"},
        rules={"twice": "2 * A"},
    )
    assert simulated(file) == close([2, 16, 5, 12, 3, 19, 5, 18])


def test_a_short_pulse_is_not_stepped_over(write):
    pulse = "piecewise(k, time > 50 && time < 50.1, 0)"
    assert simulated(write(A, at(100), {"k": 30}, rates={"A": pulse})) == close([5])


@pytest.mark.parametrize("before", [None, "c"])
def test_events_fire_once_in_every_run(write, before):
    events = [("time >= 0", "A", "A + k"), ("time >= when", "A", "2 * A")]
    model = {"rates": {"A": "0"}, "constants": {"k": 0.0, "when": 100.0}, "events": events}
    file = write(A, at(0, 1, 3, preequilibrationConditionId=before), {"k": 1, "when": 2}, **model)
    start = 7 if before else 3
    for _ in range(2):
        assert simulated(file) == close([start, start, 2 * start])


def test_a_model_without_a_steady_state_says_so(write):
    file = write(A, at(1, preequilibrationConditionId="c"), {"k": 1}, rates={"A": "k"})
    with pytest.raises(InputError, match=r"condition c .* no steady state"):
        simulate(file)


def test_a_parameter_without_a_value_is_named(write):
    file = write(A, at(1), {"k": 1}, constants={"k": 1.0, "q": math.nan}, rates={"A": "k * q"})
    with pytest.raises(InputError, match="q has no value"):
        simulate(file)


def test_a_failed_run_leaves_no_trace_and_prints_nothing(write, capfd):
    file = write(A, at(1, 2), {"k": 0.1}, rates={"A": "k * A^2"})
    first = simulated(file)
    with pytest.raises(InputError, match="could not be simulated"):
        simulated(file, k=10)
    assert simulated(file) == first == close([2.5, 10 / 3])
    assert capfd.readouterr() == ("", "")


def test_formulas_may_use_the_names_of_python_and_numpy(write):
    formula = "piecewise(lambda * A**2, time > 1, max(numpy, exp(0)))"
    file = write([{"observableFormula": formula}], at(0, 2), {"k": 0.5, "lambda": 3, "numpy": 7})
    assert simulated(file) == close([7, 12 * math.exp(-2)])


@pytest.mark.parametrize("column", ["observableFormula", "noiseFormula"])
def test_a_formula_is_not_code(write, tmp_path, column):
    mark = tmp_path / "ran"
    file = write([A[0] | {column: f"__import__('os').mkdir('{mark}')"}], at(1), {"k": 1})
    with pytest.raises(InputError, match="Syntax error"):
        simulate(file)
    assert not mark.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_tables_as_a_spreadsheet_saves_them(example, encoding):
    clean = simulate(example).log_likelihood
    for file in [*example.parent.glob("*.tsv"), example.with_name("model.xml"), example]:
        lines = file.read_text().replace("minutes", "µs").splitlines()
        if file.suffix == ".tsv":
            lines = [line.replace("\t", " \t") + "\t\t" for line in [*lines, "\t"]]
        file.write_text("\n".join(lines), encoding, newline="\r\n")
    assert simulate(example).log_likelihood == clean


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("problem.yaml", "model.xml", "http://127.0.0.1:9/model.xml", "downloads nothing"),
        ("problem.yaml", "version: 1", "version: 2.0.0", "version 2.0.0"),
        ("problem.yaml", "problems:", "extensions: {sciml: {}}\nproblems:", "sciml"),
        ("problem.yaml", "[model.xml]", "[model.xml, model.xml]", "several models"),
        ("problem.yaml", "[conditions.tsv]", "[absent.tsv]", "no file .*absent.tsv"),
        ("problem.yaml", "]", "", "not valid YAML"),
        ("model.xml", "<model ", "<mo del ", "no SBML model"),
        ("model.xml", "<ci>k_uptake</ci>", DELAYED, "delay"),
        ("observables.tsv", "observableFormula", "formula", "observableFormula"),
        ("measurements.tsv", "\t", ",", "separated by tabs"),
        ("measurements.tsv", ".", ",", "in row 2 is not a number"),
        ("measurements.tsv", "\t40\t", "\t-40\t", "negative time"),
        ("measurements.tsv", "high", "highest", "highest"),
        ("observables.tsv", "* pS", "* pQ", "pQ"),
        ("observables.tsv", "log10", "sqrt", "sqrt"),
        ("parameters.tsv", "\t0.02\t0", "\t\t0", "nominalValue"),
        ("conditions.tsv", "ligand", "ligant", "ligant"),
    ],
)
def test_what_is_wrong_or_unsupported_is_named(example, name, old, new, message):
    file = example.with_name(name)
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        simulate(example)


def test_the_command_simulates(svpen, example):
    run = svpen("petab", "simulate", example, "--json", "--out", "simulations.tsv")
    record, found = json.loads(run.out), simulate(example)
    assert (record["log_likelihood"], record["chi2"]) == (found.log_likelihood, found.chi2)
    assert np.loadtxt("simulations.tsv", skiprows=1, usecols=4).tolist() == record["simulations"]
    assert svpen("petab", "simulate", example, "--out", "simulations.tsv").status == 2


@pytest.mark.parametrize("check", model_checks("petab"), ids=str)
def test_the_model_keeps_its_promises(check):
    check()
