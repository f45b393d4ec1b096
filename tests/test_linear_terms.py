"""Linear terms are fitted as the noise and the error ask."""

import numpy as np
import pytest
from scipy.special import huber

from svpen_core import ForwardModel, Problem, solve

T = np.linspace(0, 4, 100)
BOX = {"rate": (0.1, 5), "size": (0.1, 200)}


def decay(rate, size, offset=0.0):
    return size * np.exp(-rate * T) + offset


class WithOffset(ForwardModel):
    def simulate(self, rate, size):
        return decay(rate, size)

    def linear_terms(self):
        return np.ones((1, T.size))


@pytest.mark.parametrize(
    ("noise", "error"),
    [
        (0.5, lambda residual: huber(1.345, residual)),
        (0.5, {"use": "norm", "order": 1}),
        (None, {"use": "norm", "order": 1}),
        ({"use": "student", "scale": 0.5}, None),
    ],
)
def test_outliers_pull_a_linear_term_no_more_than_a_free_parameter(noise, error):
    measured = np.random.default_rng(0).normal(decay(1.3, 50, 10), 0.5)
    measured[[20, 50, 70]] += 60
    measured[80:85] = np.nan
    result = solve(Problem(WithOffset(), BOX, noise, error), measured)
    free = solve(Problem(decay, BOX | {"offset": (0, 20)}, noise, error), measured)
    assert result.verdict == free.verdict != "rejected"
    assert result.state["rate"] == pytest.approx(1.3, abs=0.03)
    assert result.uncertainty["rate"] == pytest.approx(free.uncertainty["rate"], rel=0.35)


def test_a_robust_error_on_counts_fits_the_linear_term_robustly():
    counts = np.random.default_rng(0).poisson(decay(1.3, 5000, 4000))
    counts[[20, 50, 70]] += 6000
    box = BOX | {"size": (1000, 9000)}
    problem = Problem(WithOffset(), box, "poisson", lambda residual: huber(1.345, residual))
    result = solve(problem, counts, uncertainty=False)
    assert result.verdict == "accepted"
    assert result.state["rate"] == pytest.approx(1.3, abs=0.05)
