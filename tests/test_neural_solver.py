"""Algorithm 1 on problems whose answers are known."""

from typing import ClassVar

import numpy as np
import pytest
import torch

from svpen_core import Buffer, Network, Problem, Region, solve
from svpen_core._components.neural.adam import Adam
from svpen_core._components.neural.buffer import InSitu, RandomWalk, Replay, ScoredPoint
from svpen_core._components.neural.local_scaling import LocalScaling
from svpen_core._components.neural.networks import Mlp, Small, Vgg13
from svpen_core._components.neural.pair import EstimatorPair
from svpen_core._components.neural.solver import Svpen

TIMES = np.linspace(0, 4, 40)
BOUNDS = {"rate": (0.1, 5), "amplitude": (0.5, 4)}


def decay(rate, amplitude):
    return amplitude * np.exp(-rate * TIMES)


CLEAN = decay(1.3, 2.5)
NOISY = CLEAN + 0.001 * np.random.default_rng(0).standard_normal(40)


def svpen_solver(**settings):
    return {"use": "svpen", **settings}


@pytest.mark.parametrize(
    "parameters",
    [BOUNDS, {"rate": {"start": 0.5, "log": True}, "amplitude": {"start": 0.6}}],
    ids=["bounds", "starts"],
)
def test_a_chi_square_in_the_millions_is_taken_to_the_best_fit(parameters):
    problem = Problem(decay, parameters, noise=0.001)
    best, result = (
        solve(problem, NOISY, solver="gauss-newton"),
        solve(problem, NOISY, solver="svpen"),
    )
    assert result.history.errors.max() > 1e6
    assert result.verdict == "accepted"
    assert result.iterations < 1000
    assert not result.notes
    for name, deviation in best.uncertainty.items():
        assert result.state[name] == pytest.approx(best.state[name], abs=0.2 * deviation)
        assert result.uncertainty[name] == pytest.approx(deviation, rel=0.01)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_size_of_the_error_does_not_matter(scale):
    problem = Problem(lambda rate, amplitude: scale * decay(rate, amplitude), BOUNDS, errors="norm")
    result = solve(problem, scale * CLEAN, solver="svpen", threshold=0.01 * scale)
    assert result.verdict == "accepted"
    assert result.iterations < 150


def test_an_iteration_costs_three_calls_and_leaves_an_entry_in_the_trace():
    problem = Problem(decay, BOUNDS, errors="norm", uncertainty=False)
    result = solve(problem, NOISY, solver=svpen_solver(iterations=20))
    assert len(result.history.errors) == 1 + 16 + 3 * 20
    assert {key: len(series) for key, series in result.trace.items()} == dict.fromkeys(
        ["error", "estimated error", "state loss", "error loss", "rate", "amplitude"], 20
    )
    states = zip(result.trace["rate"], result.trace["amplitude"], strict=True)
    errors = [np.linalg.norm(decay(*state) - NOISY) for state in states]
    assert result.trace["error"] == pytest.approx(errors)


def test_the_trace_ends_at_the_state_that_passed():
    result = solve(Problem(decay, BOUNDS, errors="norm"), CLEAN, solver="svpen", threshold=0.02)
    assert result.trace["error"][-1] == result.error <= 0.02
    assert result.trace["rate"][-1] == result.state["rate"]


def test_a_thousand_iterations_fit_the_default_budget():
    class Standing:
        space, budget = Problem(decay, BOUNDS).space, Svpen().budget(2)

    assert Svpen().limit(Standing) == 1000
    assert Standing.budget >= 1 + 16 + 3 * 1000 + 2


def test_the_model_is_blamed_only_at_a_minimum():
    problem, wrong = Problem(decay, BOUNDS, noise=0.001), CLEAN + 0.05 * np.sin(9 * TIMES)
    assert solve(problem, wrong, solver=svpen_solver(iterations=5)).cause == "search"
    assert solve(problem, wrong, solver=svpen_solver(iterations=200)).cause == "model"


def test_a_minimum_beyond_the_bounds_is_reported_and_never_run():
    def guarded(rate, amplitude):
        assert 2 <= rate <= 5
        return decay(rate, amplitude)

    problem = Problem(guarded, BOUNDS | {"rate": (2, 5)}, errors=["log-distance", "domain"])
    result = solve(problem, CLEAN, solver=svpen_solver(iterations=200), threshold=0.01)
    assert (result.cause, result.state["rate"], result.failures) == ("bounds", 2, 0)


def test_failed_runs_are_avoided():
    def fragile(rate, amplitude):
        if rate > 1.8:
            raise RuntimeError("diverged")
        return decay(rate, amplitude)

    result = solve(Problem(fragile, BOUNDS, errors="norm"), CLEAN, solver="svpen", threshold=0.02)
    assert result.verdict == "accepted"
    assert result.failures


def test_the_expanded_mode_needs_no_observation_and_keeps_requirements():
    errors = [
        {"use": "l2"},
        {"use": "band", "of": "total", "min": 1, "required": True, "weight": 0},
    ]
    problem = Problem(lambda a, b: {"total": a + b}, {"a": (-2, 2), "b": (-2, 2)}, errors=errors)
    result = solve(problem, solver=svpen_solver(iterations=200))
    assert result.verdict == "accepted"
    assert result.error == pytest.approx(0.5, abs=0.02)


def test_a_search_from_another_origin_finds_the_other_root():
    problem = Problem(lambda x: x**2 * (1 + TIMES), {"x": (-2, 3)}, noise=0.01)
    result = solve(problem, 1 + TIMES, solver="svpen", alternatives=2)
    roots = sorted(state["x"] for state in [result.state, *result.alternatives])
    assert [roots[0], roots[-1]] == pytest.approx([-1, 1], abs=0.01)


def test_the_seed_alone_decides_and_torch_is_left_as_it_was():
    def run(seed):
        return solve(Problem(decay, BOUNDS), CLEAN, solver=svpen_solver(iterations=8), seed=seed)

    torch.manual_seed(1)
    before, first = torch.get_rng_state(), run(3).trace
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(2)
    with torch.no_grad():
        assert run(3).trace == first != run(4).trace


@pytest.mark.parametrize("network", ["mlp", {"use": "vgg13", "width": 4}], ids=["mlp", "vgg13"])
def test_the_papers_networks_solve(network):
    problem = Problem(decay, BOUNDS, errors="norm")
    result = solve(problem, CLEAN, solver=svpen_solver(network=network), threshold=0.1)
    assert result.verdict == "accepted"


def test_the_papers_networks_have_its_sizes():
    def layers(module, kind):
        return [layer for layer in module.modules() if isinstance(layer, kind)]

    assert [d.out_features for d in layers(Mlp().module(2, 11), torch.nn.Linear)] == [44, 22, 11]
    vgg = Vgg13().module(200, 2)
    channels = [layer.out_channels for layer in layers(vgg, torch.nn.Conv1d)]
    assert channels == [64, 64, 128, 128, 256, 256, 512, 512, 512, 512]
    assert len(layers(vgg, torch.nn.Linear)) == 3
    assert all(vgg(torch.ones(1, length)).shape == (1, 2) for length in (2, 200, 401))


@pytest.mark.parametrize("network", [Small(), Mlp(), Vgg13(width=2)], ids=["small", "mlp", "vgg13"])
def test_an_observation_that_is_encoded_once_gives_the_same_errors(network):
    module, observation, states = (
        network.error_module(50, 3, 2),
        torch.rand(1, 50),
        torch.rand(7, 3),
    )
    once = module(observation, states)
    assert once.shape == (2, 7)
    assert torch.allclose(once, module(observation.repeat(7, 1), states), atol=1e-6)
    assert not torch.allclose(once[0], once[1])


def test_the_batch_ramps_to_eight_and_eight_and_one():
    replay = Replay([RandomWalk(), InSitu()], 8, np.random.default_rng(0))
    replay.stored[0] += [ScoredPoint(np.zeros(1), 0)] * 16
    for iteration in range(12):
        counts = np.bincount(replay.batch(ScoredPoint(np.zeros(1), 2))[1].astype(int))
        assert counts.tolist() == [16 - min(iteration, 8), min(iteration, 8), 1]
        replay.stored[1].append(ScoredPoint(np.zeros(1), 1))


class Constants(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values, self.passes = torch.nn.Parameter(torch.tensor([[0.1], [0.3]])), 0

    def forward(self, observations, states):
        self.passes += 1
        return self.values + 0 * states[:, 0]


def test_updates_are_delayed_and_gated_and_the_largest_estimate_counts():
    errors, y = Constants(), np.ones(2)
    pair = EstimatorPair(
        Svpen(ceiling=2), (Small().module(2, 1), y), (errors, y), 0.01, torch.device("cpu")
    )
    pair.restart()
    free = np.zeros(1, dtype=bool)
    assert pair.move(np.zeros(1), 1, free, free)[1] == pytest.approx(2 * np.tanh(0.3))
    errors.passes = 0
    pair.fit_errors(np.zeros((17, 1)), np.ones(17), 1)
    assert errors.passes == 6
    errors.values.data.fill_(0.2)
    pair.fit_errors(np.zeros((17, 1)), np.full(17, 2 * np.tanh(0.2) + 0.009), 1)
    assert (errors.values == 0.2).all()


def test_adam_matches_torchs():
    ours, theirs = Small().module(3, 2), Small().module(3, 2)
    theirs.load_state_dict(ours.state_dict())
    adam, inputs = Adam(ours), torch.rand(5, 3)
    reference = torch.optim.Adam(theirs.parameters(), 0.01, betas=(0.9, 0.99), eps=1e-12)
    for _ in range(10):
        adam.step(adam.gradient((ours(inputs) - 1).square().sum()), 0.01)
        reference.zero_grad()
        (theirs(inputs) - 1).square().sum().backward()
        reference.step()
    assert torch.allclose(ours(inputs), theirs(inputs), atol=1e-3)


def test_labels_keep_the_order_of_errors_and_can_be_read_back():
    scaling, errors = (
        LocalScaling(np.zeros(1), np.ones(1), 5.0, 2.0),
        np.array([4, 5, 9, 50, np.inf]),
    )
    labels = scaling.labels(errors, 3)
    assert (np.diff(labels) > 0).all()
    assert labels.max() < 3
    assert [scaling.error(label, 3) for label in labels[:4]] == pytest.approx(errors[:4])


class Tanh(Network):
    def module(self, inputs, outputs):
        nn = torch.nn
        return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Dropout(), nn.Linear(32, outputs))


class Corners(Buffer):
    asked: ClassVar[list] = []

    def propose(self, count, region: Region):
        self.asked.append(count)
        return np.where(region.rng.random((count, 2)) < 0.5, region.low, region.high)


def test_a_network_and_a_buffer_of_ones_own_take_part():
    solver = svpen_solver(network=Tanh(), buffers=["random-walk", Corners(), "in-situ"])
    result = solve(Problem(decay, BOUNDS, errors="norm"), CLEAN, solver=solver, threshold=0.05)
    assert result.verdict == "accepted"
    assert Corners.asked == [1] * result.iterations
