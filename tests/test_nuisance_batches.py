"""A large batch shares the calls that measure its nuisance parameters, where that is safe."""

import gc
import weakref

import numpy as np
import pytest

from svpen_core import ForwardModel, Inverter, Problem, solve
from svpen_core._analyses.uncertainty.nuisance_probes import LEAST_GROWTH
from svpen_core._base.garbage import collector_paused

TIMES = np.linspace(0, 4, 40)


class Decay(ForwardModel):
    batched = True
    differentiable = True
    wiggle: float = 0.0
    """How fast the effect of `leak` changes with `k`."""

    def simulate(self, k, leak):
        k, leak = np.asarray(k)[..., None], np.asarray(leak)[..., None]
        return np.exp(-k * TIMES) * (1 + leak * np.cos(self.wiggle * k) * TIMES)

    def derivatives(self, names, k, leak):
        output = self.simulate(k, leak)
        return output, (-TIMES * output)[..., None, :]


@pytest.mark.parametrize(("wiggle", "shared"), [(0, True), (300, False)])
def test_a_batch_has_the_error_bars_of_single_fits(wiggle, shared):
    rng = np.random.default_rng(0)
    rates = rng.uniform(1, 1.3, 200)
    rates[7] = 4  # unlike all others, so it needs a call of its own
    rows = rng.normal(np.exp(-np.outer(rates, TIMES)), 0.003)

    def problem(sd):
        return Problem(Decay(wiggle=wiggle), {"k": (0.5, 5), "leak": {"value": 0, "sd": sd}}, 0.003)

    results, exact = (Inverter(problem(sd)).solve_many(rows) for sd in (0.05, 0))
    probes = np.array([own.calls - other.calls for own, other in zip(results, exact, strict=True)])
    assert probes[7] == 1 and (probes.mean() < 0.4) == shared
    for row in (3, 7, 50, 199):
        alone = solve(problem(0.05), rows[row])
        assert results[row].uncertainty["k"] == pytest.approx(alone.uncertainty["k"], rel=0.03)


def test_one_round_probes_all_parameters_and_turns_back_only_those_that_fail():
    rounds = []

    class OneSided(Decay):
        def simulate(self, k, leak, tilt):
            rounds.append(np.column_stack([leak, tilt]).tolist())
            return super().simulate(k, leak) + np.where(tilt > 0, np.nan, tilt)[:, None] * TIMES

        def derivatives(self, names, k, leak, tilt):
            return Decay().derivatives(names, k, leak)

    nuisance = {"leak": {"value": 0, "sd": 0.05}, "tilt": {"value": 0, "sd": 0.002}}
    result = solve(Problem(OneSided(), {"k": (0.5, 5)} | nuisance, 0.003), np.exp(-TIMES))
    assert [each for each in rounds if np.any(each)][:2] == [[[0.05, 0], [0, 0.002]], [[0, -0.002]]]
    assert result.nuisance.keys() == {"leak", "tilt"}


def test_a_parameter_whose_changes_come_as_predicted_is_probed_no_further():
    class Tilted(Decay):
        def simulate(self, k, leak, tilt):
            return super().simulate(k, leak) + np.asarray(tilt)[..., None] * TIMES

        def derivatives(self, names, k, leak, tilt):
            output = super().simulate(k, leak)
            return self.simulate(k, leak, tilt), (-TIMES * output)[..., None, :]

    rng = np.random.default_rng(0)
    rows = rng.normal(np.exp(-np.outer(rng.uniform(1, 1.3, 200), TIMES)), 0.003)

    def problem(sd):
        nuisance = {"leak": {"value": 0, "sd": 0.05}, "tilt": {"value": 0, "sd": sd}}
        return Problem(Tilted(wiggle=10), {"k": (0.5, 5)} | nuisance, 0.003)

    both, one = (Inverter(problem(sd)).solve_many(rows) for sd in (0.002, 0))
    assert sum(r.calls for r in both) - sum(r.calls for r in one) == 2 * LEAST_GROWTH
    alone = solve(problem(0.002), rows[3])
    assert both[3].uncertainty["k"] == pytest.approx(alone.uncertainty["k"], rel=0.03)


def test_a_batch_leaves_no_arrays_for_the_garbage_collector():
    rows = np.random.default_rng(0).normal(np.exp(-TIMES), 0.003, (50, len(TIMES)))
    inverter = Inverter(Problem(Decay(), {"k": (0.5, 5), "leak": {"value": 0, "sd": 0.05}}, 0.003))
    objectives = []
    inverter.progress = lambda search: objectives.append(weakref.ref(search.objective))
    with collector_paused():
        results = inverter.solve_many(rows)
        assert len(results) == 50 and objectives and not any(alive() for alive in objectives)
        assert not gc.isenabled()
    assert gc.isenabled()
