"""A joint fit runs the simulator of a data set only when that set's parameters change."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from svpen_core import InputError, Inverter, Problem, solve

T = np.linspace(0, 4, 15)
BOX = {"size": (0.5, 5), "rate": (0.1, 4), "level": (-1, 1)}
RUNS = Counter()


def decay(label, size, rate, level):
    RUNS[label] += 1
    return size * np.exp(-rate * T) + level


def subjects(count, noise=0.02, model=decay, **changes):
    """Problems and data that differ in size and level, and have one rate."""
    rng, labels = np.random.default_rng(0), [f"s{number}" for number in range(count)]
    truths = {label: (rng.uniform(1, 4), 1.3, rng.uniform(-0.5, 0.5)) for label in labels}
    data = {label: rng.normal(decay(label, *truth), 0.02) for label, truth in truths.items()}
    RUNS.clear()
    return {label: Problem(partial(model, label), BOX | changes, noise) for label in labels}, data


@pytest.mark.parametrize("shared", [[], ["rate"]])
def test_a_joint_fit_takes_about_the_runs_of_separate_ones(shared):
    parts, data = subjects(6)
    alone = [solve(parts[label], data[label]) for label in parts]
    separately = RUNS.total()
    RUNS.clear()
    result = solve(Problem.joint(parts, shared), data)
    assert result.verdict == "accepted"
    assert result.runs == RUNS == result.to_dict()["runs"]
    assert RUNS.total() < 2 * separately
    if shared:
        weights = np.array([each.uncertainty["rate"] ** -2 for each in alone])
        mean = np.average([each.state["rate"] for each in alone], weights=weights)
        assert result.state["rate"] == pytest.approx(mean, abs=0.2 * weights.sum() ** -0.5)
        assert result.uncertainty["rate"] == pytest.approx(weights.sum() ** -0.5, rel=0.05)
    else:
        assert result.error == pytest.approx(sum(each.error for each in alone), abs=0.02)
        assert result.uncertainty["s3.rate"] == pytest.approx(alone[3].uncertainty["rate"], 0.02)


def test_each_data_set_is_weighed_by_its_own_estimated_noise():
    parts, data = subjects(4, noise=None)
    data["s0"] += np.random.default_rng(1).normal(0, 0.2, T.size)
    result = solve(Problem.joint(parts, ["rate"]), data)
    stated = {k: Problem(partial(decay, k), BOX, result.noise_parameters[f"{k}.sd"]) for k in parts}
    expected = solve(Problem.joint(stated, ["rate"]), data)
    assert result.noise_parameters["s0.sd"] > 5 * result.noise_parameters["s1.sd"]
    assert abs(result.state["rate"] - expected.state["rate"]) < 0.1 * expected.uncertainty["rate"]


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton", "blockwise"])
@pytest.mark.parametrize("workers", [None, 3])
def test_no_data_set_runs_twice_at_one_state(solver, workers):
    def logged(label, size, rate, level):
        seen.append((label, size, rate, level))
        return {"early": size * np.exp(-rate * T) + level, "phase": size + 1j * level}

    seen, (parts, data) = [], subjects(3, model=logged, level={"value": 0, "sd": 0.5})
    data = {label: {"early": y - y[-1]} for label, y in data.items()}
    with ThreadPoolExecutor(3) as pool:
        where = {"executor": pool, "workers": workers} if workers else {}
        result = solve(Problem.joint(parts, ["rate"]), data, solver=solver, **where)
    # With workers, one call is repeated alone to see whether others disturbed it.
    assert len(seen) - len(set(seen)) <= (9 if workers else 0)
    assert max(result.runs.values()) < result.calls
    assert result.uncertainty["rate"]


def test_a_resumed_joint_fit_only_confirms_its_answer(tmp_path):
    parts, data = subjects(4)
    first = solve(Problem.joint(parts, ["rate"]), data, out=tmp_path)
    assert first.runs == RUNS
    RUNS.clear()
    again = solve(Problem.joint(parts, ["rate"]), data, out=tmp_path)
    assert (again.state, again.runs) == (first.state, first.runs)
    assert dict.fromkeys(parts, 1) == RUNS


def test_no_output_of_a_simulator_that_has_changed_is_reused():
    def drifting(label, size, rate, level):
        return decay(label, size, rate, level) * (gain if label == "s1" else 1)

    gain, (parts, data) = 1.0, subjects(3, model=drifting)
    inverter = Inverter(Problem.joint(parts, []))
    before = inverter.solve(data).state
    gain = 1.1
    assert inverter.solve(data).state["s1.size"] == pytest.approx(before["s1.size"] / 1.1, 0.002)


def test_a_failure_of_one_data_set_does_not_mislead_the_others():
    def fragile(label, size, rate, level):
        if label == "s2" and (rate > 2.1 or size > 3):
            raise ArithmeticError
        return decay(label, size, rate, level)

    parts, data = subjects(4, model=fragile)
    data["s2"] = decay("s2", 2.5, 1.3, 0)
    result = solve(Problem.joint(parts, []), data)
    assert (result.verdict, result.failures > 0) == ("accepted", True)
    assert [result.state[f"{label}.rate"] for label in parts] == pytest.approx([1.3] * 4, abs=0.1)


def test_each_data_set_finds_its_own_peak():
    x, rng, centres = np.linspace(0, 10, 60), np.random.default_rng(1), [1.5, 8.7, 2.6, 7.4]

    def peak(x, height, centre, width):
        return height * np.exp(-(((x - centre) / width) ** 2))

    part = Problem(peak, {"height": (0.5, 3), "centre": (0, 10), "width": (0.3, 1)}, 0.02, axis=x)
    data = {f"s{i}": rng.normal(peak(x, 2, centre, 0.6), 0.02) for i, centre in enumerate(centres)}
    result = solve(Problem.joint(dict.fromkeys(data, part), ["width"]), data)
    assert [result.state[f"{label}.centre"] for label in data] == pytest.approx(centres, abs=0.02)


def test_a_shared_frequency_on_a_trend_is_found_with_no_noise_stated():
    x, rng = np.linspace(0, 10, 50), np.random.default_rng(0)

    def wave(x, size, pitch, phase, slope):
        return size * np.sin(pitch * x + phase) + slope * x

    box = {"size": (0, 3), "pitch": (0.5, 10), "phase": (-np.pi, np.pi), "slope": (-2, 2)}
    data = {f"s{i}": rng.normal(wave(x, 0.8, 2.1, i - 1.5, 1.2), 0.1) for i in range(4)}
    problem = Problem.joint(dict.fromkeys(data, Problem(wave, box, axis=x)), ["pitch"])
    assert solve(problem, data, uncertainty=False).state["pitch"] == pytest.approx(2.1, abs=0.02)


def test_a_rate_that_is_wrongly_shared_is_blamed_on_the_model():
    parts, data = subjects(4)
    data["s0"] = decay("s0", 3, 0.6, 0)
    result = solve(Problem.joint(parts, ["rate"]), data, solver="blockwise", uncertainty=False)
    assert result.cause == "model"


def test_blockwise_needs_data_sets():
    parts, data = subjects(1)
    with pytest.raises(InputError, match="needs a joint fit"):
        solve(parts["s0"], data["s0"], solver="blockwise")


def test_sets_do_not_spend_the_budget_under_a_wrong_shared_value():
    def viscosity(kelvin, limit, energy, frozen):
        return limit + energy / (kelvin - frozen)

    kelvin, rng = np.linspace(500, 1200, 25), np.random.default_rng(0)
    box = {"limit": (-50, 50), "energy": (0, 1e5), "frozen": (0, 1000)}
    measured = {
        f"melt{k}": rng.normal(viscosity(kelvin, -3, 2500 + 500 * k, 380 - 30 * k), 0.1)
        for k in range(5)
    }
    parts = dict.fromkeys(measured, Problem(viscosity, box, 0.1, axis=kelvin))
    result = solve(Problem.joint(parts, shared=["limit"]), measured)
    assert result.verdict == "accepted"
    assert result.state["limit"] == pytest.approx(-3, abs=0.2)
