"""Weak peaks and waves: a fit that passes with one in the wrong place is not the answer."""

import numpy as np
import pytest

from svpen_core import Inverter, Problem, solve

TIMES = np.linspace(0, 10, 100)
SD = 0.05
RIPPLED = {"size": (0, 20), "rate": (0, 3), "ripple": (0, 2), "pitch": (3, 15), "phase": (0, 6.3)}


def rippled(size, rate, ripple, pitch, phase):
    return size * np.exp(-rate * TIMES) + ripple * np.sin(pitch * TIMES + phase)


def noisy(clean, seed):
    return np.random.default_rng(seed).normal(clean, SD)


def fits_as_well_as_the_truth(result, clean, measured):
    return np.sum((result.output - measured) ** 2) <= np.sum((clean - measured) ** 2)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize("noise", [SD, None])
@pytest.mark.parametrize(("ripple", "pitch"), [(0.05, 7.3), (0.055, 12.9), (0.15, 4.4)])
def test_a_ripple_on_a_decay_is_found_at_its_frequency(solver, noise, ripple, pitch):
    measured = noisy(rippled(6, 0.5, ripple, pitch, 1), 1)
    result = solve(Problem(rippled, RIPPLED, noise), measured, solver=solver)
    assert result.state["pitch"] == pytest.approx(pitch, abs=0.2)
    assert result.verdict != "rejected"


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_dip_beside_a_broad_peak_is_found_with_either_sign_allowed(seed):
    def peaks(height, centre, width, small, place):
        narrow = small * np.exp(-(((TIMES - place) / 0.15) ** 2))
        return height * np.exp(-(((TIMES - centre) / width) ** 2)) + narrow

    clean = peaks(8, 5, 1.5, -0.3, 1.3 + 3 * seed)
    box = {"height": (0, 20), "centre": (0, 10), "width": (0.5, 4), "small": (-2, 2)}
    result = solve(Problem(peaks, box | {"place": (0, 10)}, SD), measured := noisy(clean, seed))
    assert fits_as_well_as_the_truth(result, clean, measured)


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_wave_at_uneven_unsorted_times_is_found(seed):
    days = np.random.default_rng(seed).uniform(0, 100, 60)

    def orbit(size, period, phase):
        return size * np.sin(2 * np.pi * days / period + phase)

    clean = orbit(0.07, 8.2, 5.9)
    box = {"size": (0, 1), "period": (5, 50), "phase": (0, 2 * np.pi)}
    result = solve(Problem(orbit, box, SD), measured := noisy(clean, seed))
    assert fits_as_well_as_the_truth(result, clean, measured)


def test_a_batch_shares_its_templates():
    pitches = np.linspace(4, 14, 12)
    measured = noisy([rippled(6, 0.5, 0.06, pitch, 2) for pitch in pitches], 0)
    results = Inverter(Problem(rippled, RIPPLED, SD), "gauss-newton").solve_many(measured)
    assert [result.state["pitch"] for result in results] == pytest.approx(pitches, abs=0.2)
    assert np.mean([result.calls for result in results]) < 400


def test_an_offset_near_zero_costs_one_call():
    problem = Problem(
        lambda slope, offset: slope * TIMES + offset, {"slope": (0, 3), "offset": (-2, 2)}, SD
    )
    usual, one_descent = (
        solve(problem, noisy(TIMES, 0), solver={"use": "gauss-newton", "restarts": count}).calls
        for count in (12, 0)
    )
    assert usual == one_descent + 1
