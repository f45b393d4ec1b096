"""The constants that were tuned on the benchmarks. Guards against rounding stay where they act."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Lengths are shares of `x_scale`. The gap is the merit less the goal; see `LocalSearch`."""

    # The training set.
    max_calls: int = 1500
    """A search looks back over no more calls, so that a stream never slows down."""
    max_numbers: int = 300_000
    """Nor over more output values."""
    long_output: int = 512
    """Longer residuals are held in a reduced basis."""
    neighbours: tuple[int, int, int] = (40, 16, 220)
    """The calls in one model: so many, and so many for each unknown, up to a usual limit."""
    stream_neighbours: int = 30
    """So many more where earlier observations have left calls all over the box."""
    isotropy: float = 0.1
    """The weight of the plain distance, beside the learned one, in choosing those."""
    exploded: float = 1e8
    """A sum of squares this many times that of the data is of no use to a smooth model."""
    outlier: tuple[float, float] = (100, 1e3)
    """Nor is a call with this many times the anchor's error, and the median squared change."""
    input_warping: float = -1.5
    """That expected of a positive unknown whose bounds are far apart in ratio."""
    fit_iterations: tuple[int, int] = (6, 2)
    """L-BFGS steps on the hyperparameters, in a small model and in a larger one."""
    model_sizes: tuple[int, int] = (60, 150)
    """The calls from which a model is not small, and from which it is fitted every other time."""
    unknowns_per_call: int = 100
    """With many unknowns one call is little news. For every so many, the hyperparameters wait a
    further call for their next fit, and a further probe goes in each round."""

    # The first calls.
    stencil: tuple[float, float, float] = (0.15, 0.02, 0.01)
    """The step along an axis with bounds alone, with bounds and a start, and with no bounds.

    The first also stands for the last step of a new descent, and limits probes through noise.
    """
    walk: float = 0.2
    """In place of the first, where each step sets out from the best call so far."""
    curve_points: int = 12
    """An output of so many values may be a line on a baseline, and is measured about its mean."""
    stencil_shrink: float = 30
    """A step shrinks by this factor while it jumps over a narrow feature."""
    min_x_scale: tuple[float, float] = (1e-300, 1)
    """The limits of the scale of an unknown near zero, as shares of its start or its range."""
    natural_change: tuple[float, float] = (1, 3)
    """Between them, it is the move that changes the output by so many times the data, and so many
    times the residual."""

    # Steps.
    first_radius: tuple[float, float] = (0.5, 0.4)
    """Of the trust region: for least squares, and for other errors."""
    max_radius: tuple[float, float] = (1, 1e3)
    """As a rule, and without bounds after a step that was predicted to `linear`."""
    growth: tuple[float, float] = (2, 4)
    """The factor on the radius after a good step, and after one predicted to `linear`."""
    linear: float = 0.01
    """A relative error of the predicted gain."""
    ratios: tuple[float, float] = (0.1, 0.5)
    """Of fall to predicted gain: below the first is a miss; above the second, the radius grows."""
    shrink: tuple[float, float] = (0.7, 0.3)
    """After a rise the radius is this share of the step, but at least this share of itself."""
    caution: float = 0.12
    """The share of the model's variance that counts against a step."""
    subproblem_ftol: float = 3e-3
    """The share of the gap to which a step is optimised on the model."""
    slide: tuple[float, float] = (0.7, 0.9)
    """A step down an exponential aims at this share of the way, and is at most this long."""
    boundary_trials: int = 8
    """A failure boundary is taken as real once so many steps across it have failed in a row."""

    # Probes, which improve the model's Jacobian.
    misses: int = 2
    """After so many misses in a row, the model is in doubt."""
    probe_gain: float = 0.3
    """A probe is then due if the doubt could hide this share of the step's gain."""
    negligible: float = 0.1
    """A direction matters little if it changes the squares by less than this share of the gap."""
    probe_lengths: tuple[float, float] = (0.3, 0.2)
    """As shares of a step: of a probe after it, and of one in the same round."""
    max_probe: float = 0.1
    """The longest probe."""
    same_probe: float = 0.25
    """A probe is not run within this share of its length of an earlier call."""

    # When a descent ends.
    ftol_squares: tuple[float, float] = (0.02, 0.15)
    """When it promises less than this share of the gap: with no target, and with one."""
    ftol_general: tuple[float, float] = (1e-3, 0.01)
    """Likewise, for an error that is not least squares."""
    ftol_leader: float = 0.02
    """That share falls to this far below the usual errors, and for a secondary minimum."""
    ftol_resumed: float = 1e-4
    """For the best descent when it is resumed."""
    ftol_origin: float = 1e-3
    """For a descent from a given origin."""

    # Restarts.
    near_goal: float = 20
    """The best descent is resumed within this much chi-square of twice its goal."""
    resume_every: int = 3
    """And else after so many descents."""
    hop_gap: float = 0.1
    """Below this share of the median error, every other restart is a hop from the best."""
    new_starts: int = 3
    """The new calls from which a restart chooses; in a stream, from that many descents on."""
    candidates: tuple[int, int] = (200, 40)
    """For each, the random points drawn, and those furthest from all calls that are kept."""
    scout_above: tuple[float, float] = (0.5, 0.3)
    """The search scouts while its best fit leaves more than this share of the data's structure,
    and of the median error."""
    scouts: int = 6
    """In place of `new_starts`, while it does."""
    scout_candidates: int = 50
    """The random points for each of those. More would only find the model's errors."""
    blind_every: int = 5
    """One restart in so many does not ask the model, in case that is what misleads."""
    basin: tuple[float, float] = (0.5, 0.15)
    """Calls share a basin within this many length scales, and within this share of the box."""
    failure_discount: float = 0.3
    """On the squared distance to a call that failed."""
    same_minimum: tuple[float, float] = (0.1, 0.01)
    """Minima are one if their residuals, or else their merits, are this share of the gap apart."""

    # Plateaux.
    plateau: float = 0.1
    """An unknown is idle if its range, at its present effect, is worth less than this much of its
    even share of the gap."""
    least_idle: tuple[int, float] = (4, 0.25)
    """Fewer, or a smaller share of the unknowns, are left to restarts."""
    plateau_trials: int = 3
    """The steps in which the model may first show that it needs no help."""

    # Searching on without the model, by the share of the data's structure that is unexplained.
    little: tuple[float, float] = (0.3, 0.02)
    """Above this it begins early: with bounds after `screen_after` descents, and else at once."""
    screen_after: int = 12
    worth_screening: float = 0.07
    """Inside bounds, it is not done at all below this."""

    # When the search ends.
    unseen: tuple[float, float, float] = (0.4, 0.015, 0.04)
    """The share of the box left in unseen basins: after a pass, short of a threshold, and else."""
    unlikely: float = 0.01
    """A chi-square that chance exceeds less often than this does not count as such a pass."""
    budget_share: float = 0.85
    """With no threshold, no descent begins once this share of the budget is spent."""
    max_descents: tuple[int, int] = (12, 6)
    """After a pass: with data, and without."""

    # Polishing.
    near: float = 0.3
    """A gain of this many variances is within about one standard deviation of the minimum."""
    max_idle: int = 12
    """After so many steps in a row with no real fall, polishing on the model is given up."""
    max_misses: int = 5
    """Or after so many misses."""
    hidden_weight: tuple[float, float] = (10, 0.3)
    """On the gain that doubt may hide, in deciding to measure the Jacobian: at first, and again."""
    jacobian_error: float = 3e-5
    """The squared relative error, in the worst direction, that error bars can bear."""

    # The simulator's noise.
    suspect_step: float = 0.002
    """Misses of steps this short suggest noise."""
    clean: float = 1e-4
    """Noise below this share of a finite difference does no harm to error bars."""
    noisy_gain: float = 5
    """One run cannot judge a gain of fewer standard deviations of its error's noise."""
    noisy_lengths: tuple[float, float, float] = (0.03, 30, 100)
    """In units of `noise_length`, the least step, probe, and finite difference."""

    # A secondary minimum.
    degenerate: float = 0.1
    """A direction with a wider error bar has next to no effect."""
    fold_hidden: float = 2.7e-4
    """A valley is probed only if the model may be off there by the effect of this move along it."""
    turn_hidden: float = 0.1
    """Its far point is run only if the model may be off by this share of the way to its stop."""
    fold_variances: float = 3
    """A distinct minimum within so many variances of the best is polished too."""


TUNING = Tuning()
