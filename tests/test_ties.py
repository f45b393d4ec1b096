"""Parameters tied by an expression, and functions whose first argument is the axis."""

import numpy as np
import pytest

from svpen_core import ForwardModel, Input, InputError, Inverter, Problem, Space, fingerprint, solve

X = np.linspace(0, 2, 20)
NOISE = 0.05 * np.random.default_rng(0).standard_normal(X.size)
TIED = {"k": (0.1, 3), "a": {"expr": "k^2"}, "b": {"expr": "a / 2 + 1"}}


def line(x, a, b):
    return a * x + b


class Line(ForwardModel):
    differentiable = True

    def inputs(self):
        return {"a": Input("V", limits=(0, np.inf)), "b": Input("V", default=1.0)}

    def simulate(self, a, b):
        return np.multiply.outer(a, X) + np.expand_dims(b, -1)

    def derivatives(self, names, a, b):
        slopes = np.array([{"a": X, "b": X**0}[name] for name in names])
        return self.simulate(a, b), np.broadcast_to(slopes, (*np.shape(a), *slopes.shape))


class Lines(Line):
    batched = True


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_function_may_change_its_arrays_in_place(vectorized):
    def careless(x, a, b):
        x -= 1
        a *= 2
        return np.multiply.outer(a / 2, x + 1) + np.expand_dims(b, -1)

    model = {"use": "function", "target": careless, "vectorized": vectorized}
    problem = Problem(model, {"a": (0, 5), "b": (-5, 5)}, 0.05, axis=X)
    assert solve(problem, line(X, 2, 1)).state == pytest.approx({"a": 2, "b": 1}, abs=1e-3)
    assert problem.axis.tolist() == X.tolist()


def test_the_first_argument_is_the_axis_unless_it_is_a_parameter():
    result = solve(Problem(line, {"a": (0, 5), "b": (0, 5)}, axis=X), 3 * X + 2)
    assert result.state == pytest.approx({"a": 3, "b": 2})
    assert not any("first argument" in note for note in result.notes)
    assert Problem(line, {"x": 2, "a": 3, "b": 1}, axis=X).simulate() == 7
    with pytest.raises(InputError, match=r"needs the parameter 'x'.*axis"):
        Problem(line, {"a": 3, "b": 1})
    forgotten = Problem(lambda rate, size: size * np.exp(-rate * X), {"size": (0, 5)}, axis=X)
    assert "`rate`, was given the axis" in solve(forgotten, np.exp(-X), budget=5).notes[0]


@pytest.mark.parametrize("model", [line, Line, Lines])
def test_a_chain_of_ties_to_a_helper_gives_the_fit_and_the_bars_of_the_reduced_model(model):
    y, design = line(X, 2, 2) + NOISE, X + 0.5
    a, sd = design @ (y - 1) / (design @ design), 0.05 / np.linalg.norm(design)
    result = solve(Problem(model, TIED, 0.05, axis=X, correlated=False), y)
    assert result.verdict == "accepted"
    assert result.state == pytest.approx({"k": a**0.5, "a": a, "b": a / 2 + 1}, abs=0.05 * sd)
    expected = {"k": sd / 2 / a**0.5, "a": sd, "b": sd / 2}
    assert result.uncertainty == pytest.approx(expected, rel=0.01)
    assert "tied: k^2" in str(result)
    assert result.to_dict()["tied"] == {"a": "k^2", "b": "a / 2 + 1"}
    assert result.problem.simulate(**result.state) == pytest.approx(result.output)


def test_simulate_follows_the_ties_outside_the_bounds_too():
    problem = Problem(line, TIED, axis=X)
    assert problem.simulate(k=4) == pytest.approx(line(X, 16, 9))
    with pytest.raises(InputError, match="'a' is tied"):
        problem.simulate(k=4, a=1)


def test_no_call_is_made_where_a_tied_parameter_is_outside_its_bounds():
    def guarded(x, a, b):
        seen.append(b)
        return line(x, a, b)

    seen, parameters = [], {"a": (-3, 3), "b": {"expr": "1 - a", "bounds": (0, 3)}}
    result = solve(Problem(guarded, parameters, 0.05, axis=X), line(X, 0.8, 0.2))
    assert result.state["b"] == pytest.approx(0.2, abs=0.005)
    assert 0 <= min(seen) <= max(seen) <= 3


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize(("highest", "cause"), [(2.98, None), (2.5, "bounds")])
def test_an_optimum_on_a_tied_bound_is_like_one_on_any_other(solver, highest, cause):
    def fit(parameters):
        return solve(Problem(line, parameters, 0.05, axis=X), line(X, 2, 1), solver=solver)

    tied = fit({"a": (0, 3), "b": (-2, 2), "sum": {"expr": "a + b", "bounds": (-9, highest)}})
    free = fit({"a": (0, 3), "sum": (-9, highest), "b": {"expr": "sum - a"}})
    assert tied.cause == free.cause == cause
    assert tied.state == pytest.approx(free.state, abs=0.003)
    assert tied.doubts["sum"] == free.doubts["sum"] == "on its upper bound"
    assert (
        tied.intervals["sum"][0] <= free.intervals["sum"][0] < tied.intervals["sum"][1] == highest
    )


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_narrow_tied_bounds_are_found_from_a_start_outside_them(solver):
    parameters = {"a": (-5, 5), "b": (-5, 5), "sum": {"expr": "a + b", "bounds": (2.95, 3.05)}}
    result = solve(Problem(line, parameters, 0.05, axis=X), line(X, 2, 1), solver=solver)
    assert result.state == pytest.approx({"a": 2, "b": 1, "sum": 3}, abs=0.005)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize("model", [Line, Lines])
def test_a_state_at_which_a_tie_has_no_value_is_no_failure_of_the_simulator(solver, model):
    parameters = {"k": (0, 4), "b": (0, 20), "a": {"expr": "sqrt(k^2 - b^2)"}}
    result = solve(Problem(model, parameters, 0.05, axis=X), line(X, 2, 1.5), solver=solver)
    assert (result.verdict, result.failures) == ("accepted", 0)
    assert result.state == pytest.approx({"k": 2.5, "b": 1.5, "a": 2}, abs=0.005)


SHAPES = np.exp(-np.outer([0.5, 3, 12], X))
SHARES = {"a": (0, 1), "b": (0, 1), "c": {"expr": "1 - a - b", "bounds": (0, 1)}}


def mixture(a, b, c):
    return np.array([a, b, c]) @ SHAPES


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize(("beyond", "cause"), [(0.005, None), (0.1, "bounds")])
def test_a_fit_in_a_corner_has_intervals_and_no_failed_calls(solver, beyond, cause):
    problem = Problem(mixture, SHARES, 0.01, correlated=False)
    result = solve(problem, mixture(1 + beyond, 0, 0), solver=solver)
    assert (result.cause, result.failures) == (cause, 0)
    assert 0.97 < result.intervals["a"][0] < 0.9999
    assert result.intervals["a"][1] == pytest.approx(1)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_a_tied_bound_holds_however_far_it_is_from_an_unbounded_start(solver):
    far = SHARES | {"a": {"start": 0.01}, "b": {"start": 0.01}}
    results = [
        solve(Problem(mixture, parameters, 0.01), mixture(0.3, 0.72, -0.02), solver=solver)
        for parameters in (far, SHARES)
    ]
    assert results[0].error == pytest.approx(results[1].error, abs=0.01)
    assert results[0].doubts == {"c": "on its lower bound"}


@pytest.mark.parametrize(("total", "c"), [(0.825, 0.0), (0.765, 0.1)])
def test_intervals_allow_for_a_nuisance_parameter_in_a_tie_with_bounds(total, c):
    parameters = SHARES | {"total": {"value": 0.8, "sd": 0.02}}
    parameters["c"] = {"expr": "total - a - b", "bounds": (0, 1)}
    truth = {"a": 0.3, "b": total - 0.3 - c, "c": c}
    result = solve(Problem(mixture, parameters, 0.01, correlated=False), mixture(**truth))
    for name, value in truth.items():
        assert result.intervals[name][0] <= value <= result.intervals[name][1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": 0.8, "b": (0.5, 1)}, "keeps c = 1 - a - b within 0 to 1, with a = 0.8"),
        ({"sum": {"expr": "a + b", "bounds": (1, 1)}}, r"solve a \+ b = 1 for one"),
    ],
)
def test_tied_bounds_that_leave_no_room_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Problem(mixture, SHARES | change, 0.01)


@pytest.mark.parametrize(
    ("free", "ties", "bounds"),
    [
        ((0, 10), [f"x{i + 1} - x{i}" for i in range(7)], (1, 10)),
        ((0, 1), [" + ".join(f"x{i}" for i in range(8))], (0, 1)),
        ({"bounds": (1e-8, 1e6), "log": True}, ["x0 / x1", "x2 + x3"], (2, 2.01)),
    ],
)
def test_samples_keep_the_tied_bounds(free, ties, bounds):
    parameters = {f"x{i}": free for i in range(8)}
    parameters |= {f"t{i}": {"expr": text, "bounds": bounds} for i, text in enumerate(ties)}
    space = Space(parameters, None)
    for point in space.sample(10, np.random.default_rng(0)):
        state = space.named(space.states(point))
        assert all(bounds[0] <= state[name] <= bounds[1] for name in space.tied)


def test_a_derived_parameter_has_the_doubts_of_those_that_it_follows_from():
    parameters = {"a": (0, 5), "b": (0, 1), "gain": {"value": 2, "sd": 0.2}}
    parameters |= {"scaled": {"expr": "gain * a"}, "sum": {"expr": "a + b"}}
    result = solve(Problem(line, parameters, 0.05, axis=X), line(X, 3, 1.01))
    assert result.uncertainty["scaled"] == pytest.approx(0.6, rel=0.02)
    assert result.uncertainty["sum"] is None
    assert "follows from b" in result.doubts["sum"]


@pytest.mark.parametrize(
    "text",
    ["abs(-a) * min(a, 2) + max(b, e)", "a if a < b else -b ** 2", "log10(a) / erf(b) + (-a) ** 3"],
)
def test_the_slopes_of_an_expression_are_exact(text):
    tied = Space({"a": (0, 9), "b": (0, 9), "c": {"expr": text}}, None).tied
    a, b = np.array([1.0, 3.0]), np.array([2.0, 0.5])
    ends = [tied.completed({"a": a + step, "b": b})["c"] for step in (1e-6, -1e-6)]
    slopes = tied.slopes({"a": a, "b": b}, ["a", "b"])["c"]
    assert slopes[:, 0] == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6)


def test_another_expression_has_another_journal(tmp_path):
    def problem(factor):
        return Problem(line, {"a": (0, 5), "b": {"expr": f"{factor} * a"}}, 0.05, axis=X)

    assert fingerprint(problem(2)) == fingerprint(problem(2)) != fingerprint(problem(3))
    result = Inverter(problem(2), out=tmp_path, workers=1).solve(line(X, 1, 2))
    assert result.state == pytest.approx({"a": 1, "b": 2}, abs=0.002)


@pytest.mark.parametrize("model", [line, Lines])
def test_ties_in_a_joint_fit(model):
    part = Problem(model, {"a": (0, 5), "ratio": (0, 5), "b": {"expr": "ratio * a"}}, 0.05, axis=X)
    joint = Problem.joint({"p": part, "q": part}, ["ratio", "b"])
    result = solve(joint, {"p": line(X, 1, 2), "q": line(X, 3, 6)})
    expected = {"ratio": 2, "p.a": 1, "p.b": 2, "q.a": 3, "q.b": 6}
    assert result.state == pytest.approx(expected, abs=0.005)
    assert all(result.uncertainty.values())
    assert joint.simulate(**{"ratio": 3, "q.a": 2})["q"].ravel() == pytest.approx(line(X, 2, 6))


def test_data_sets_of_a_file_are_tied_through_shared_helpers(tmp_path):
    (tmp_path / "sim.py").write_text("def line(x, a, b):\n    return a * x + b\n")
    (tmp_path / "fit.toml").write_text("""
        model = { use = "function", target = "sim.py:line" }
        parameters = { b = 1, base = [0, 5], step = [0, 5] }
        data = { axis = [0, 1, 2], noise = 0.01 }
        datasets.p = { parameters.a.expr = "base", data.values = [1, 2, 3] }
        datasets.q = { parameters.a.expr = "base + step", data.values = [1, 4, 7] }
    """)
    result = solve(Problem.from_file(tmp_path / "fit.toml"))
    assert [result.state[k] for k in ("step", "q.a")] == pytest.approx([2, 3], abs=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"a": {"expr": "b"}, "b": {"expr": "2 * a"}}, "circle: a needs b needs a"),
        ({"a": (0, 1), "b": {"expr": "2 * aa"}}, "Unknown name 'aa'. Did you mean 'a'"),
        ({"a": (0, 1), "b": {"expr": "sqr(a)"}}, "Did you mean 'sqrt'"),
        ({"a": (0, 1), "b": {"expr": "exp(a, 2)"}}, "one value"),
        ({"a": (0, 1), "b": {"expr": "a + 2 mV"}}, "no units"),
        ({"a": (0, 1), "b": {"expr": "a.real"}}, "has a dot"),
        ({"a": (0, 1), "b": {"expr": "[a][0]"}}, "may hold only"),
        ({"a": (0, 1), "b": {"expr": "a", "start": 1}}, "leave out start"),
        ({"a": (0, 1), "b": {"expr": "a", "unit": "mV"}}, "model's unit"),
        ({"a": {"expr": "b - 2"}}, "is -1, outside 0 to inf"),
        ({"a": {"expr": "9 ** 9 ** 9"}}, "is inf"),
        ({"a": (0, 1), "unused": (0, 1)}, "Unknown parameter 'unused'"),
    ],
)
def test_a_faulty_tie_is_explained(parameters, message):
    with pytest.raises(InputError, match=message):
        Problem(Line, parameters)


def test_an_expression_with_no_value_has_no_error_bar():
    parameters = {"a": (0, 5), "root": {"expr": "sqrt(a - 2.5)"}}
    result = solve(Problem(lambda a: np.full(10, a), parameters, 0.1), np.full(10, 2.0))
    assert np.isnan(result.state["root"]) and result.uncertainty["root"] is None
