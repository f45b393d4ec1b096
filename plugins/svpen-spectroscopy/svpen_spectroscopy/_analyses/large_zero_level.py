"""A zero level far beyond its usual size, which its prior would hide.

The linearised fit with all nuisance parameters is solved once more, with next to no prior on the
zero level. It shows in the shape of deep lines, and in the depths of lines along a steep ramp.
Where the data and the prior then conflict, the intervals reach that fit. Where the lines are too
weak for either, nothing can be done but to say so.
"""

from typing import Any

import numpy as np

from svpen_core import Array, Context, invert_information

from .amendments import DEVIATIONS, Amendments, intervals_of

_WIDE = 0.5  # the deviation of the wide prior, as a share of the light
_CONFLICT = 4.0  # the fall in chi-square from which the data count above the usual prior
_ASSUMED = 1.5  # the usual prior counts if some error bar would be this much wider without it

LARGE = (
    "The shape of the lines suggests a large zero level, and the error bars are widened to allow "
    "for it. Subtract the detector's dark signal for a closer answer."
)
UNSEEN = (
    "The lines are too weak to show the zero level. The error bars assume that the detector's dark "
    "signal is below {:.0%} of the light. A larger one makes the amount of gas wrong by its share, "
    "so measure and subtract it."
)


def large_zero_level(context: Context) -> Amendments:
    search, found, space = context.search, Amendments(), context.search.space
    joint: Any = context.findings.get("nuisance")
    if "zero_level" not in space.nuisance or not joint or not joint.places:
        return found
    at, usual = space.size + [*space.nuisance].index("zero_level"), space.nuisance["zero_level"][1]
    if usual >= _WIDE:
        return found
    information, gradient = _joint_fit(context, at)
    information[:, at, at] -= (taken := 1 - (usual / _WIDE) ** 2)
    covariance = invert_information(information).covariance
    steps, variances = -np.matvec(covariance, gradient), covariance.diagonal(0, 1, 2)
    fall = steps[:, at] ** 2 / (variances[:, at] + 1 / taken)
    # The usual prior takes these shares off the variances of the unknowns.
    shares = covariance[:, : space.size, at] ** 2 / (variances[:, [at]] + 1 / taken)
    shares /= variances[:, : space.size] + 1e-300
    assumed = (variances[:, at] > 1) & (shares.max(axis=1) > 1 - _ASSUMED**-2)
    for row, place in joint.places.items():
        if fall[place] > _CONFLICT and intervals_of(context, row):
            middle = search.points[row] + steps[place, : space.size]
            reach = DEVIATIONS * np.sqrt(variances[place, : space.size])
            ends = space.states(space.clip(np.array([middle - reach, middle + reach])))
            found.widen(context, row, dict(zip(space.names, ends.T.tolist(), strict=True)))
            found.remarks[row] = LARGE
        elif assumed[place]:
            found.remarks[row] = UNSEEN.format(DEVIATIONS * usual)
    return found


def _joint_fit(context: Context, at: int) -> tuple[Array, Array]:
    """The information and the gradient of the unknowns and the nuisance parameters, in deviations.

    The model's zero level is a share of the source. Here it is the same signal all along the ramp.
    """
    search, objective, size = context.search, context.search.objective, context.search.space.size
    fit: Any = context.findings["laplace"]
    joint: Any = context.findings["nuisance"]
    rows, places = np.array([*joint.places]), joint.places_in_fit
    background: Any = search.problem.model.background()
    source = background.sources(np.nan_to_num(objective.observations.values[rows]))
    changes = joint.changes[:].copy()
    changes[:, at - size] *= source.mean(axis=1, keepdims=True) / source
    design = np.hstack([fit.jacobian[places], objective.weighted_jacobian(changes, rows)])
    residuals = fit.residuals[places]
    noise = objective.variance(np.vecdot(residuals, residuals))[:, None] + 1e-300
    information = design @ design.mT / noise[:, None]
    gradient = np.matvec(design, residuals) / noise
    priors, pull = search.space.prior_terms(search.points[rows])
    information[:, :size, :size] += priors
    information[:, size:, size:] += np.eye(changes.shape[1])
    gradient[:, :size] += pull
    return information, gradient
