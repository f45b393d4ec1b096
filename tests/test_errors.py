"""Each error component against its formula, at a state that the bounds pin."""

import numpy as np
import pytest

from svpen_core import ErrorComponent, Problem, solve

OBSERVED = np.array([1.0, 4.0, 2.0])
STATE = {"a": {"bounds": (0, 8), "start": 2}, "b": {"bounds": (-4, 4), "start": -3}}
MISFIT = np.array([2, -3, 5]) - OBSERVED


def error(*errors, noise=None):
    problem = Problem(lambda a, b: [a, b, a - b], STATE, noise, errors)
    return solve(problem, OBSERVED, solver="gauss-newton", budget=1).error


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"use": "chi-square"}, 59),
        ({"use": "norm"}, 59**0.5),
        ({"use": "norm", "mean": True}, (59 / 3) ** 0.5),
        ({"use": "norm", "order": 1}, 11),
        ({"use": "norm", "order": "max"}, 7),
        ({"use": "norm", "order": 1, "relative": True}, 1 + 7 / 4 + 3 / 2),
        ({"use": "log-distance"}, np.log(1 + 59**0.5)),
        ({"use": "log-distance", "per_point": True}, np.log(1 + 59**0.5 / 3)),
        ({"use": "domain"}, 0),
        ({"use": "domain", "bounds": {"a": (4, 6), "b": (-4, -3.5)}}, 2 / 8 + 0.5 / 8),
        ({"use": "l1"}, 5),
        ({"use": "l2", "parameters": ["b"], "centre": 1}, 16),
        ({"use": "l2", "scaled": True}, 0.25**2 + 0.125**2),
        ({"use": "band", "min": 0, "max": 4}, 3 + 1),
        ({"use": "band", "max": 1.5, "relative": True}, 0.5 + 1),
        ({"use": "band", "of": "a", "min": 3, "scale": 2}, 0.5),
    ],
)
def test_component(table, expected):
    assert error(table) == pytest.approx(expected)


def test_components_add_by_weight_and_only_chi_square_sees_the_noise():
    noise = np.array([1, 2, 0.5])
    total = error({"use": "chi-square", "weight": 0.1}, {"use": "norm", "weight": 3}, noise=noise)
    assert total == pytest.approx(0.1 * np.sum((MISFIT / noise) ** 2) + 3 * 59**0.5)


def test_a_component_cannot_spoil_what_others_see():
    class Careless(ErrorComponent):
        spoils: str

        def terms(self, candidates):
            values = getattr(candidates, self.spoils)
            values *= 0
            return values

    def fit(spoils):
        errors = [Careless(spoils=spoils), "chi-square"]
        return solve(Problem(lambda a: np.full(4, a), {"a": (0, 5)}, 0.1, errors), np.full(4, 2.0))

    assert fit("weighted").state["a"] == pytest.approx(2, abs=0.01)
    with pytest.raises(ValueError, match="read-only"):
        fit("outputs")
