"""What the loop does with components that are written or passed in with ordinary mistakes."""

import numpy as np
import pytest

from svpen_core import (
    Ask,
    ChiSquare,
    ErrorComponent,
    ForwardModel,
    InputError,
    Inverter,
    Jacobian,
    NoiseModel,
    Problem,
    Report,
    Solver,
    solve,
)

TIMES, NOISE = np.linspace(0, 4, 40), 0.02
BOUNDS = {"a": (0, 10), "k": (0.1, 5)}
# The calls that check whether the intervals are linear.
CHECKS = 2
NEAR = np.array([[0.2, 0.245]])


def decay(a, k):
    return a * np.exp(-k * TIMES)


DATA = decay(2, 1.3) + np.random.default_rng(0).normal(0, NOISE, len(TIMES))


def problem(**more):
    return Problem(decay, BOUNDS, NOISE, **more)


def solver_of(function, several=False):
    class Mine(Solver):
        def search(self, search):
            return function(search)

        def together(self, problem):
            return several

    return Mine


def ask_once(search):
    yield Ask(NEAR)


@pytest.mark.parametrize("errors", [ChiSquare, [ChiSquare]])
def test_an_error_may_be_given_as_its_class(errors):
    assert solve(problem(errors=errors), DATA).state == solve(problem(), DATA).state


def test_a_solver_and_a_noise_model_may_be_given_as_classes():
    class Normal(NoiseModel):
        def log_density(self, observed, predicted):
            return -0.5 * ((observed - predicted) / NOISE) ** 2

        def draw(self, predicted, rng):
            return rng.normal(predicted, NOISE)

    result = solve(Problem(decay, BOUNDS, Normal), DATA, solver=solver_of(ask_once))
    assert result.error == pytest.approx(np.sum((decay(**result.state) - DATA) ** 2) / NOISE**2)


@pytest.mark.parametrize(
    "write",
    [
        lambda search: search.objective.observations.values.fill(0),
        lambda search: search.objective.observations.noise.fill(9),
        lambda search: search.objective.weights.fill(0),
        lambda search: search.space.upper.fill(0.5),
        lambda search: search.space.start.fill(0.5),
        lambda search: setattr(search.criterion, "target", 1e9),
    ],
)
def test_a_solver_cannot_write_to_its_search(write):
    def search(search):
        yield Ask(NEAR)
        write(search)

    data, noise = DATA.copy(), np.full(len(DATA), NOISE)
    with pytest.raises((ValueError, AttributeError), match="read-only"):
        solve(Problem(decay, BOUNDS, noise), data, solver=solver_of(search))
    assert data.flags.writeable
    assert noise.flags.writeable


def test_a_solver_may_write_to_what_it_is_told():
    def search(search):
        tell = yield Ask(np.vstack([NEAR, [0.9, 0.9]]))
        tell.errors[:] = 0

    assert not solve(problem(), DATA, solver=solver_of(search)).alternatives


def exact(search, point):
    a, k = search.space.values(point)
    return np.array([decay(1, k), -TIMES * decay(a, k)]) * search.space.dvalue_dx(point)[:, None]


def reporting(matrix, probes=True):
    def search(search):
        yield Ask(NEAR)
        if probes:
            yield Ask(NEAR + np.array([[0.003, 0.001], [-0.001, 0.004]]), scored=False)
        return matrix and Report({0: Jacobian(NEAR[0], matrix(search, NEAR[0]))})

    return solve(problem(), DATA, solver=solver_of(search))


@pytest.mark.parametrize("probes", [True, False])
@pytest.mark.parametrize(
    "matrix",
    [
        lambda search, point: exact(search, point) / NOISE,
        lambda search, point: exact(search, point) / search.space.dvalue_dx(point)[:, None],
        lambda search, point: exact(search, np.array([0.9, 0.02])),
        lambda search, point: exact(search, point) * 0,
        lambda search, point: exact(search, point) * [[1], [0]],
        lambda search, point: exact(search, point) * np.nan,
        lambda search, point: exact(search, point).T,
    ],
)
def test_a_wrong_jacobian_is_measured_anew(matrix, probes):
    result, unaided = reporting(matrix, probes), reporting(None, probes)
    assert (result.uncertainty, result.calls) == (unaided.uncertainty, unaided.calls)


def test_a_right_jacobian_saves_its_calls():
    result = reporting(exact)
    assert result.calls == 3 + CHECKS
    assert result.uncertainty == pytest.approx(reporting(None).uncertainty, rel=1e-4)


def test_a_search_that_pays_for_no_more_calls_is_ended():
    def search(search):
        while True:
            yield Ask(NEAR)

    result, once = (solve(problem(), DATA, solver=solver_of(s)) for s in (search, ask_once))
    assert (result.state, result.calls) == (once.state, once.calls)


def test_a_search_that_asks_only_for_nan_is_refused():
    def search(search):
        while True:
            yield Ask(search.points)

    with pytest.raises(InputError, match=r"Mine.*no finite point"):
        solve(problem(), DATA, solver=solver_of(search))


@pytest.mark.parametrize(
    ("ask", "report", "expected"),
    [
        (Ask(NEAR[0]), None, r"shape \(points, 2\)"),
        (Ask(NEAR.T), None, r"shape \(points, 2\)"),
        (Ask(NEAR, np.array([1])), None, "Ask.rows"),
        (Ask(NEAR, np.array([0, 0])), None, "Ask.rows"),
        (Ask(NEAR, jacobian=True), None, "differentiable"),
        (Ask(NEAR, fixed=[{"b": 1}]), None, "fixed parameters"),
        (Ask(NEAR, fixed=[{}, {}]), None, "a mapping for each point"),
        (NEAR, None, "must yield Ask"),
        (Ask(NEAR), NEAR, "must return a Report"),
        (Ask(NEAR), Report(found_again=True), "Report.found_again"),
        (Ask(NEAR), Report({0: np.ones((2, 40))}), "Report.jacobians"),
        (Ask(NEAR), Report({1: Jacobian(NEAR[0], np.ones((2, 40)))}), "Report.jacobians"),
    ],
)
def test_a_breach_of_the_contract_names_the_solver(ask, report, expected):
    def search(search):
        yield ask
        return report

    with pytest.raises(InputError, match=f"Mine.*{expected}"):
        solve(problem(), DATA, solver=solver_of(search))


def test_a_search_must_be_a_generator():
    with pytest.raises(InputError, match=r"Mine.*generator"):
        solve(problem(), DATA, solver=solver_of(lambda search: Report()))


def test_several_observations_need_rows_which_may_be_a_list():
    def search(search):
        yield Ask([[0.2, 0.245], [0.4, 0.245]], [0, 1])

    results = Inverter(problem(), solver_of(search, True)).solve_many([DATA, 2 * DATA])
    assert [result.state["a"] for result in results] == pytest.approx([2, 4])
    with pytest.raises(InputError, match=r"Ask\.rows"):
        Inverter(problem(), solver_of(ask_once, True)).solve_many([DATA, DATA])


@pytest.mark.parametrize(
    ("form", "terms", "expected"),
    [
        ("square", np.asarray, r"form\(\) must be one of"),
        ("squares", np.sum, r"terms\(\) must have a row"),
        ("squares", np.transpose, r"terms\(\) must have a row"),
    ],
)
def test_a_faulty_error_component_is_named(form, terms, expected):
    class Mine(ErrorComponent):
        def form(self):
            return form

        def terms(self, candidates):
            return terms(candidates.weighted)

    with pytest.raises(InputError, match=f"Mine.{expected}"):
        solve(problem(errors=Mine), DATA)


def test_transposed_linear_terms_are_named():
    class Mine(ForwardModel):
        def simulate(self, a, k):
            return decay(a, k)

        def linear_terms(self):
            return np.vander(TIMES, 2)

    with pytest.raises(InputError, match=r"Mine.linear_terms.*\(terms, values\)"):
        solve(Problem(Mine, BOUNDS, NOISE), DATA)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize("seed", range(4))
def test_the_error_bar_always_reaches_an_equally_good_answer(solver, seed):
    mirrored = Problem(lambda a, k: decay(a * a, k), BOUNDS | {"a": (-2, 3)}, NOISE)
    result = solve(mirrored, DATA, solver=solver, alternatives=3, seed=seed)
    assert result.uncertainty["a"] == pytest.approx(2**0.5, rel=0.02)


def test_the_noise_of_a_simulator_does_not_refute_a_right_jacobian():
    def noisy(a, k):
        return decay(a, k) + rng.normal(0, 1e-4, len(TIMES))

    def search(search):
        yield Ask(NEAR + np.array([[0, 0], [1e-8, 0], [0, 1e-8], [0.003, 0.01], [0.01, -0.003]]))
        return Report({0: Jacobian(search.points[0], exact(search, search.points[0]))})

    rng = np.random.default_rng(1)
    assert solve(Problem(noisy, BOUNDS, NOISE), DATA, solver=solver_of(search)).calls == 5 + CHECKS


@pytest.mark.parametrize("step", [1.0, 1e-16, -1e-3, np.nan])
def test_a_step_that_cannot_give_a_derivative_is_not_used(step):
    def bars(report):
        def search(search):
            yield Ask(NEAR)
            return report

        return solve(problem(), DATA, solver=solver_of(search)).uncertainty

    assert bars(Report(step=step)) == bars(Report())


@pytest.mark.parametrize("field", [{"trace": {"loss": 1.0}}, {"trace": None}, {"jacobians": None}])
def test_a_report_of_the_wrong_form_names_its_field(field):
    def search(search):
        yield Ask(NEAR)
        return Report(**field)

    with pytest.raises(InputError, match=f"The solver Mine: Report.{next(iter(field))} must"):
        solve(problem(), DATA, solver=solver_of(search))
