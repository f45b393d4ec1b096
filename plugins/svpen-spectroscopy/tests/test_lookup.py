"""The look-up tables against the sum that they stand for."""

import numpy as np
import pytest
from svpen_spectroscopy._engine import lookup
from svpen_spectroscopy._engine.cross_section import CrossSection

AXIS = np.linspace(2140, 2160, 301)
BOXES = [
    {"temperature": (600, 2000), "mole_fraction": (0.005, 0.02)},
    {"temperature": (250, 3000)},
    {"mole_fraction": (0, 1)},
    {"pressure": (0.8, 1.2), "mole_fraction": (0.005, 0.02)},
]


def states_of(problem, count=40):
    """Across the bounds and on them, each also with every nuisance parameter as it is tried."""
    space = problem.space
    points = np.random.default_rng(0).uniform(-0.1, 1.1, (count, space.size)).clip(0, 1)
    free = dict(zip(space.names, space.states(points).T, strict=True))
    state = free | {name: np.full(count, value) for name, value in space.fixed.items()}
    for place, (name, (tried, _)) in enumerate(space.nuisance.items()):
        state[name][place] = tried
    return state


@pytest.fixture
def summed(monkeypatch):
    """How many states each run of the sum itself has had."""
    counts, plain = [], CrossSection.__call__

    def counted(self, state, names):
        counts.append(len(state["temperature"]))
        return plain(self, state, names)

    monkeypatch.setattr(CrossSection, "__call__", counted)
    return counts


@pytest.mark.parametrize("quantity", ["absorbance", "transmittance"])
@pytest.mark.parametrize("box", BOXES)
def test_tables_give_the_sum_and_its_slopes(problem, monkeypatch, summed, box, quantity):
    made = problem(AXIS, box, quantity=quantity)
    state = states_of(made)
    made.model.simulate(**state)
    summed.clear()
    values, slopes = made.model.derivatives([*box], **state)
    assert not summed

    monkeypatch.setattr(lookup, "_MAX_WORK", 0)
    model = problem(AXIS, box, quantity=quantity).model
    for row in range(len(values)):
        own, own_slopes = model.derivatives([*box], **{k: v[row] for k, v in state.items()})
        assert abs(values[row] - own).max() <= 2e-6 * np.ptp(own) + 1e-15
        assert (abs(slopes[row] - own_slopes).max(1) <= 1e-3 * abs(own_slopes).max(1)).all()


def test_other_states_go_to_the_sum_whatever_their_batch(problem, summed):
    made = problem(AXIS, BOXES[0])
    state = states_of(made, 8)
    made.model.simulate(**state)
    state["mole_fraction"][6], state["width_scale"][7] = 0.5, 1.002
    summed.clear()
    together = made.model.simulate(**state)
    assert summed == [2]
    fresh = problem(AXIS, BOXES[0]).model
    for row in reversed(range(8)):
        alone = fresh.simulate(**{name: own[row] for name, own in state.items()})
        assert together[row] == pytest.approx(alone, rel=1e-11, abs=1e-14)


def test_a_series_that_does_not_converge_is_not_used(problem, summed):
    made = problem(AXIS, {"temperature": (300, 3000), "pressure": (0.001, 10)})
    made.simulate()
    summed.clear()
    made.simulate()
    assert summed == [1]
