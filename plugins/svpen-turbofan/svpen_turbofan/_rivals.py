"""Rival explanations of the readings, and their probabilities.

An explanation is a set of causes. Its evidence is the likelihood with their sizes integrated out,
which has a closed form. Explanations are kept by Occam's window (Madigan and Raftery): one that
only adds causes to a likelier one is dropped. Sizes are in prior deviations throughout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from svpen_core import Array, Indices

from ._gas_path import Cause, GasPath

# The prior odds of each cause, and of a second one in a component that has changed already.
ODDS, ODDS_IN_ONE_COMPONENT = 0.02, 0.3
# Most changes have the expected size, but some are gross: the widths, and their weights.
WIDTHS, WEIGHTS = np.array([1.0, 5.0]), np.array([0.9, 0.1])
# The prior chance that something which wears has improved instead.
IMPROVEMENT = 0.1
# Up to this many causes are tried at once, by adding one to the best sets of one fewer.
AT_ONCE, BEAM = 4, 40
# Rivals are named until they hold this much of the probability.
COVERED = 0.99
# Explanations that are this many times less likely than the best are left out.
WINDOW = 1e4
# A sensor settles a tie if the rivals would be this many deviations apart on it. Where none
# does, those that help are named.
SETTLES, HELPS = 4.0, 2.0
# No sensor survives at the burner's exit.
TOO_HOT = ("T4", "P4")


class Rival(NamedTuple):
    causes: tuple[int, ...]
    probability: float
    sizes: Array
    deviations: Array


def weigh(information: Array, score: Array, causes: Sequence[Cause]) -> list[Rival]:
    """The explanations that hold nearly all of the probability, the likeliest first."""
    tried: list[tuple[float, tuple[int, ...], Array, Array]] = [(0.0, (), np.empty(0), np.empty(0))]

    def attempt(sets: Sequence[tuple[int, ...]], log_odds: Array) -> list[tuple[int, ...]]:
        chosen, wears = np.array(sets), np.array([cause.wears for cause in causes])
        part = information[chosen[:, :, None], chosen[:, None, :]]
        log_evidence, sizes, deviations = evidence(part, score[chosen], wears[chosen])
        log_odds = log_odds + log_evidence
        best = np.argsort(-log_odds, kind="stable")[:BEAM].tolist()
        tried.extend((log_odds[at], sets[at], sizes[at], deviations[at]) for at in best)
        return [sets[at] for at in best]

    def extended(sets: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        more = {
            tuple(sorted((*s, new))) for s in sets for new in range(len(causes)) if new not in s
        }
        return sorted(more)

    beam: list[tuple[int, ...]] = [()]
    for size in range(1, min(AT_ONCE, len(causes)) + 1):
        sets = extended(beam)
        beam = attempt(sets, _log_prior(np.array(sets), causes))
        if size > 1 and len(max(tried, key=lambda each: each[0])[1]) < size:
            break
    # General wear changes every component a little, and counts as one cause.
    if len(wear := tuple(at for at, c in enumerate(causes) if c.component)) > AT_ONCE:
        attempt([wear], np.log([ODDS]))
        if sets := extended([wear]):
            attempt(sets, 2 * np.log([ODDS]))

    tried.sort(key=lambda each: -each[0])
    kept: list[Rival] = []
    for log_odds, chosen, sizes, deviations in tried:
        odds = np.exp(log_odds - tried[0][0])
        if odds > 1 / WINDOW and not any(set(rival.causes) <= set(chosen) for rival in kept):
            kept.append(Rival(chosen, odds, sizes, deviations))
    shares = np.array([rival.probability for rival in kept])
    shares /= shares.sum()
    return [kept[at]._replace(probability=float(shares[at])) for at in most_of(shares)]


def most_of(shares: Array) -> list[int]:
    """The places of the largest shares, as many as it takes to cover nearly everything."""
    order = np.argsort(-shares, kind="stable")
    return order[: np.searchsorted(np.cumsum(shares[order]), COVERED) + 1].tolist()


def evidence(information: Array, score: Array, wears: Array) -> tuple[Array, Array, Array]:
    """For a stack of sets of causes: the log Bayes factors against no change, and the sizes and
    their deviations under the likelier width."""
    count = score.shape[-1]
    widths = WIDTHS.reshape(-1, *[1] * (score.ndim - 1))
    precision = information + np.eye(count) / widths[..., None, None] ** 2
    covariance = 1 / precision if count == 1 else np.linalg.inv(precision)
    sizes, deviations = np.matvec(covariance, score), np.sqrt(covariance.diagonal(0, -2, -1))
    dropped = ndtr(-sizes / deviations)
    sides = np.where(wears, 2 * (IMPROVEMENT + (1 - 2 * IMPROVEMENT) * dropped), 1)
    occam = np.linalg.slogdet(precision).logabsdet / 2 + count * np.log(widths)
    logs = np.vecdot(sizes, score) / 2 - occam + np.log(sides).sum(axis=-1)
    logs += np.log(WEIGHTS).reshape(widths.shape)
    gross = (logs[1] > logs[0])[..., None]
    size, deviation = (np.where(gross, wide, usual) for usual, wide in (sizes, deviations))
    return np.logaddexp(*logs), size, deviation


def _log_prior(sets: Indices, causes: Sequence[Cause]) -> Array:
    _, owners = np.unique([c.component or c.name for c in causes], return_inverse=True)
    repeats = (np.diff(np.sort(owners[sets]), axis=1) == 0).sum(axis=1)
    odds = np.log([ODDS * cause.frequency for cause in causes])[sets].sum(axis=1)
    return odds + repeats * np.log(ODDS_IN_ONE_COMPONENT / ODDS)


def deciding_sensors(path: GasPath, first: Rival, second: Rival) -> dict[str, float]:
    """The further sensors that would tell two rivals apart, with the deviations between them.

    Each rival in turn is taken as true, and the other is fitted to the readings that it would give.
    """
    pairs = [(a, b) for a, b in ((first, second), (second, first)) if set(a.causes) - set(b.causes)]

    def misfits(extra: int | None) -> Array:
        information, left = path.whitened(extra).normal_equations()[0], []
        for true, other in pairs:
            own, its = list(true.causes), list(other.causes)
            score = information[np.ix_(its, own)] @ true.sizes
            fitted = np.linalg.solve(information[np.ix_(its, its)] + np.eye(len(its)), score)
            left.append(true.sizes @ information[np.ix_(own, own)] @ true.sizes - score @ fitted)
        return np.array(left)

    now, apart = misfits(None), {}
    for at, name in enumerate(path.sensors):
        if name not in TOO_HOT and (gain := (misfits(at) - now).min()) > HELPS**2:
            apart[f"a second {name}" if at in path.used else name] = float(np.sqrt(gain))
    ranked = sorted(apart.items(), key=lambda item: -item[1])
    return dict([item for item in ranked if item[1] > SETTLES] or ranked)
