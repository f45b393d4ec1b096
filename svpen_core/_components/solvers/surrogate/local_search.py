"""One descent on the surrogate: trust-region steps, and probes where its Jacobian is in doubt."""

import numpy as np

from svpen_core import Array, Indices, Steps

from .failure_boundary import FailureBoundary
from .simulator_noise import measure_noise
from .subproblems import LocalModel, Proposal, SquaresScorer, Subproblem
from .training_set import TrainingSet
from .tuning import TUNING

VARIANCE_IN_TOLERANCES = 1e3


class LocalSearch:
    """Follows the error downhill from the call `centre`, which it keeps at its best call."""

    def __init__(
        self, training: TrainingSet, centre: int, target: float | None, is_hop: bool = False
    ) -> None:
        self.training, self.search, self.space = training, training.search, training.space
        self.centre, self.target, self.is_hop = centre, target, is_hop
        self.radius = TUNING.first_radius[0 if training.least_squares else 1]
        # Without bounds to stop it, every unknown may have as far to go as a single one.
        self._breadth = self.space.size**0.5 if self.space.relative.any() else 1.0
        self.radius *= self._breadth if training.least_squares else 1
        self.last_step = TUNING.stencil[0]
        self.misses = 0
        """The steps in a row that fell far short of their predicted gain."""
        self.model: LocalModel | None = None
        self.probed: int | None = None
        """The last call around which every direction was probed."""
        self.boundary = FailureBoundary()

    @property
    def point(self) -> Array:
        return self.training.points[self.centre]

    @property
    def violated(self) -> bool:
        return bool(self.training.violations[self.centre])

    @property
    def merit(self) -> float:
        """What is being lowered: the violation until there is none, and then the error."""
        return self.training.merit(self.centre)

    @property
    def goal(self) -> float:
        """The merit that would be enough, if that is still ahead; else 0."""
        if self.violated or self.target is None or self.merit <= self.target:
            return 0.0
        return self.target

    @property
    def gap(self) -> float:
        return abs(self.merit - self.goal)

    @property
    def variance(self) -> float:
        """About the rise of the error that one standard deviation causes."""
        objective = self.search.objective
        if self.training.least_squares or (objective.chi_square and not self.violated):
            return VARIANCE_IN_TOLERANCES * float(objective.tolerance(np.array(self.merit)))
        if objective.fits and not self.violated:
            return abs(self.merit) / (2 * max(objective.dof, 5))
        return 1e-3 * abs(self.merit)

    @property
    def tolerance(self) -> float:
        """The fall that is too small to be worth a call."""
        training, tolerance = self.training, self.variance / VARIANCE_IN_TOLERANCES
        if training.least_squares:
            noise = training.rounding + training.simulator_noise
            tolerance += noise * self.space.size / max(self.search.objective.n_observed, 1)
        return tolerance

    @property
    def error_noise(self) -> float:
        """About the standard deviation that the simulator's noise gives to the error."""
        training, objective = self.training, self.search.objective
        if training.least_squares:
            return 2 * (self.merit * training.simulator_noise / max(objective.n_observed, 1)) ** 0.5
        # Named outputs differ in size, and it is not known whose noise was seen.
        if not training.simulator_noise or len(objective.layout.slices) > 1:
            return 0.0
        features, draws = training.features[self.centre], 8
        noise = np.random.default_rng(0).normal(size=(draws, len(features)))
        noisy = features + noise * (training.simulator_noise / len(features)) ** 0.5
        return float(training.scorer.scores(np.tile(self.point, (draws, 1)), noisy)[1].std())

    @property
    def xtol(self) -> float:
        """The shortest step worth a call."""
        hidden = TUNING.noisy_lengths[0] * (self.training.shared.noise_length or 0)
        return max(1e-13 if self.goal else 1e-10, hidden)

    def distance(self, point: Array) -> float:
        return float(np.abs((point - self.point) / self.training.x_scale(self.point)).max())

    def is_beaten_by(self, row: int) -> bool:
        violations, errors, centre = self.training.violations, self.training.errors, self.centre
        return bool((violations[row], errors[row]) < (violations[centre], errors[centre]))

    def descend(self, ftol: float, max_steps: int | None = None) -> Steps[None]:
        """Step until the model promises less than `ftol` of the gap, and probes cannot help."""
        errors = self.training.errors
        upper_quartile = abs(np.sort(errors)[3 * np.count_nonzero(errors < np.inf) // 4])
        probes, merits = 0, []
        while self.radius > self.xtol and (model := (yield from self.update_model())):
            gap, least_gain = self.gap, self._least_gain(ftol, upper_quartile)
            # Short of a goal, a minimum need not be found closely: it is a false one.
            proposal = self.propose(model, np.inf if self.goal else least_gain, self.goal)
            stalled = self._is_stalled(proposal, least_gain)
            if stalled and self.boundary.relax():
                continue
            if self._suspects_noise():
                yield from self.check_noise(model)
                continue
            in_doubt = stalled or self.misses >= TUNING.misses
            if in_doubt and probes < self.space.size and not self.training.is_scouting():
                worth = least_gain if stalled else TUNING.probe_gain * proposal.gain
                if count := (yield from self._probe(model, worth)):
                    probes += count
                    continue
            if stalled:
                return
            if (yield from self.step(model, proposal)) > least_gain:
                probes = 0
            if self._is_on_exponential(gap):
                yield from self.run(self._slide()[None])
            merits.append(self.merit)
            if len(merits) == max_steps or self._is_crawling(merits, least_gain):
                return

    def _least_gain(self, ftol: float, usual_error: float) -> float:
        # A descent that is far below the usual errors is followed more closely.
        share = min(ftol, max(self.gap / (usual_error + 1e-300), TUNING.ftol_leader))
        least = max(share * self.gap, self.tolerance)
        if self.training.least_squares and self.target is not None and not self.goal:
            # The target is met, and the last steps are left to `polish`.
            return max(least, TUNING.near * self.variance)
        return least

    def _is_stalled(self, proposal: Proposal, least_gain: float) -> bool:
        """Whether the proposed step is not worth its call."""
        if self.misses and proposal.gain < self.error_noise:
            return True
        # Without bounds, a step that the radius holds back says nothing of how far there is to go.
        held_back = proposal.at_radius and self.space.relative.any()
        if held_back and proposal.gain > 0 and not self.misses:
            return False
        return proposal.gain <= least_gain or self.distance(proposal.point) <= self.xtol

    def _suspects_noise(self) -> bool:
        """Very short steps do not keep missing on a smooth function."""
        unmeasured = self.training.shared.noise_length is None
        return unmeasured and self.misses >= TUNING.misses and self.last_step < TUNING.suspect_step

    def _is_crawling(self, merits: list[float], least_gain: float) -> bool:
        """Whether the last few steps together were worth less than two."""
        span = 6 + self.space.size // 2
        return len(merits) > span and 0 <= merits[-span] - self.merit < 2 * least_gain

    def _is_on_exponential(self, gap_before: float) -> bool:
        """Whether the output is still far larger than the data, after a step that did little."""
        training = self.training
        exploded = max(TUNING.exploded * training.data_norm**2, 1e-3 * gap_before)
        return training.least_squares and training.data_norm > 0 and self.merit > exploded

    def _slide(self) -> Array:
        """A long step down an exponential, on which Newton's steps are all equally short."""
        training, x_scale = self.training, self.training.x_scale(self.point)
        moves, rises = (
            (training.points - self.point) / x_scale,
            np.log(training.errors / self.merit),
        )
        rows = np.flatnonzero(np.isfinite(rises))
        rows = rows[np.argsort(np.abs(moves[rows]).sum(axis=1))[: 2 * self.space.size + 1]]
        gradient = np.linalg.lstsq(moves[rows], rises[rows])[0]
        share, longest = TUNING.slide
        step = share * np.log(self.merit / training.data_norm**2) * gradient / (gradient @ gradient)
        return self.point - np.nan_to_num(np.clip(step, -longest, longest)) * x_scale

    def update_model(self) -> Steps[LocalModel | None]:
        """`fit`, with the calls that it needs first. None if nothing near the centre runs."""
        training, shared = self.training, self.training.shared
        training.refresh()
        for decade in range(1, 9):
            if model := self.fit():
                break
            moves = self.search.rng.normal(size=(2, self.space.size)) * training.x_scale(self.point)
            yield from self.run(self.point + 0.1**decade * moves)
        else:
            return None
        if shared.noise_length is None and not self.search.problem.model.repeatable:
            yield from self.check_noise(model)
            return self.fit()
        if shared.noise_length and not training.simulator_noise:
            noise = shared.noise_length * model.sensitivities(self.point).max()
            training.simulator_noise = float(noise) ** 2
            return self.fit()
        if self.space.relative.any() or (self.space.natural_scale(self.point, 0.0) < 1).any():
            rates = model.sensitivities(self.point) / model.process.x_scale
            size = TUNING.natural_change[0] * training.data_norm + 1e-300
            if training.least_squares:
                size += TUNING.natural_change[1] * self.merit**0.5
            elif not training.data_norm:  # the first output was zero
                size += np.linalg.norm(np.nan_to_num(training.features), axis=1).max()
            training.min_x_scale = np.clip(np.nan_to_num(size / rates, nan=1), *TUNING.min_x_scale)
        return model

    def fit(self) -> LocalModel | None:
        # Probes act as derivatives only for the call that they are around.
        training, anchor = self.training, self.centre
        if self.probed is not None and self.distance(training.points[self.probed]) < 0.05:
            anchor = self.probed
        learn = self.probed is None or self.misses > 0 or training.simulator_noise > 0
        self.model = training.model_around(anchor, learn)
        return self.model

    def check_noise(self, model: LocalModel) -> Steps[None]:
        yield from measure_noise(self.training, self.centre, model)
        if self.training.simulator_noise:
            # It was noise that shrank the radius.
            self.radius, self.misses = max(self.radius, 0.03), 0

    def propose(self, model: LocalModel, tolerance: float, goal: float = 0.0) -> Proposal:
        """The best step on the model, to well within the fall that matters."""
        extent = self.radius * self.training.x_scale(self.point)
        subproblem = Subproblem(
            self.point,
            self.space.clip(self.point - extent),
            self.space.clip(self.point + extent),
            # From a start that the user chose, the nearest minimum is the one that is meant.
            radius=self.radius if self.space.started.any() else np.inf,
            boundary=self.boundary.plane(self.training, self.point),
            goal=goal,
            tolerance=tolerance,
            violated=self.violated,
        )
        proposal = self.training.scorer.solve(model, subproblem)
        if not np.isfinite(proposal.point).all() or np.isnan(proposal.gain):
            return Proposal(self.point, 0.0)
        proposal.at_radius |= self.distance(proposal.point) > 0.99 * self.radius
        return proposal

    def run(self, points: Array) -> Steps[Indices]:
        """Run these points, move to the best if it is better, and return their rows."""
        training = self.training
        rows = yield from training.ask(points)
        self.boundary.failed += rows[training.errors[rows] == np.inf].tolist()
        if self.is_beaten_by(best := training.order(rows)[0]):
            self.centre = int(best)
        return rows

    def step(self, model: LocalModel, proposal: Proposal) -> Steps[float]:
        """Run the proposal, with what else fits in the round, and return the fall of the merit."""
        training = self.training
        # A failure leaves the model as it was, and the same step would only fail again.
        failed = training.points[training.errors == np.inf]
        for _ in failed:
            if not (failed == proposal.point).all(axis=1).any():
                break
            proposal.point = self.point + TUNING.shrink[0] * (proposal.point - self.point)
        points, self.last_step = proposal.point[None], self.distance(proposal.point)
        if spare := min(self.search.width - 1, self.space.size + 1):
            # Idle workers probe around the step, and the last of three or more runs half of it.
            directions = self.doubts(model, proposal.point, TUNING.negligible * self.gap)[1]
            directions = directions[: spare - 1 if spare > 2 else spare]
            probes = self._beside(model, proposal.point, directions, TUNING.probe_lengths[1])
            points = np.vstack([points, probes, (self.point + points) / 2])[: spare + 1]
        before, violated = self.merit, self.violated
        rows = yield from self.run(points)
        fall = before - float(training.violations[self.centre] if violated else self.merit)
        ran = bool(training.errors[rows[0]] < np.inf)
        self.boundary.record_step(ran)
        self._update_radius(proposal, fall, ran)
        return fall

    def _update_radius(self, proposal: Proposal, fall: float, ran: bool) -> None:
        (poor, good), (usual, least) = TUNING.ratios, TUNING.shrink
        if fall > max(poor * proposal.gain, 0):
            self.misses = 0
        elif ran or fall > 0:
            self.misses += 1
        if not fall > 0:
            shortest = least * self.radius if ran else usual * self.radius
            self.radius = max(usual * min(self.last_step, self.radius), shortest)
        elif fall > good * proposal.gain:
            linear = proposal.at_radius and abs(fall - proposal.gain) < TUNING.linear * fall
            longest = TUNING.max_radius[1 if linear and self.space.relative.any() else 0]
            grown = (TUNING.growth[1] if linear else TUNING.growth[0]) * (
                self.radius if proposal.at_radius else self.last_step
            )
            self.radius = min(max(self.radius, grown), longest * self._breadth)

    def _probe(self, model: LocalModel, least_gain: float) -> Steps[int]:
        """Probe where the Jacobian is in doubt, if that could hide this gain. Returns how often."""
        doubts, directions, hidden = self.doubts(model, self.point, TUNING.negligible * self.gap)
        if not hidden > least_gain:
            return 0
        most = max(self.search.width, self.space.size // TUNING.unknowns_per_call)
        count = min(most, max(int(np.count_nonzero(doubts > doubts[0] / 10)), 1))
        probes = self._beside(model, self.point, directions[:count], TUNING.probe_lengths[0])
        # Near a bound the same probe can come up again, and would teach nothing.
        probes = probes[[self._is_new(probe) for probe in probes]]
        if len(probes):
            self.misses = 0
            yield from self.run(probes)
        return len(probes)

    def _is_new(self, probe: Array) -> bool:
        """Whether no call lies much nearer to this point than the centre does."""
        apart = np.abs(self.training.points - probe) / self.training.x_scale(self.point)
        return bool(apart.max(axis=1).min() > TUNING.same_probe * self.distance(probe))

    def doubts(
        self, model: LocalModel, point: Array, negligible: float
    ) -> tuple[Array, Array, float]:
        """The Jacobian's squared relative errors, largest first, with their directions.

        Also the gain that they may hide. A direction counts less if a natural move along it changes
        the sum of squares by less than `negligible`.
        """
        scorer, process, x_scale = self.training.scorer, model.process, model.process.x_scale
        if isinstance(scorer, SquaresScorer):
            gram, covariance = scorer.gram(model, point)
            # The part of the residual that lies where the output has been seen to vary.
            exposed = np.mean((process.whitened @ model.base) ** 2) / process.amplitude
            exposed += min(0.05 * self.gap, negligible)
        else:
            table, covariance = process.linearise(point)
            gram, exposed = table @ table.T, self.gap
            if negligible:
                negligible = TUNING.negligible * np.mean(gram.diagonal()[1:] * x_scale**2)
        scales = np.outer(x_scale, x_scale)
        doubt = np.nan_to_num(covariance[1:, 1:] * scales, posinf=0, neginf=0)
        whole = np.nan_to_num(gram[1:, 1:] * scales, posinf=0, neginf=0) + doubt
        # The generalised eigenproblem of `doubt` and `whole`, which may be singular.
        sizes, axes = np.linalg.eigh(whole)
        axes /= np.sqrt(np.maximum(sizes, 1e-14 * abs(sizes[-1])) + negligible + 1e-200)
        shares, turned = np.linalg.eigh(axes.T @ doubt @ axes)
        directions, shares = (axes @ turned).T[::-1], np.abs(shares[::-1])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return shares, directions, float(shares.sum() * exposed)

    def _beside(self, model: LocalModel, point: Array, directions: Array, share: float) -> Array:
        """Probes of this share of the last step, on the side with room, or else downhill."""
        visible = TUNING.noisy_lengths[1] * (self.training.shared.noise_length or 0)
        length = min(max(share * self.last_step, visible, 1e-7), TUNING.max_probe)
        moves = length * directions * model.process.x_scale
        points = self.space.clip(np.concatenate([point + moves, point - moves]))
        errors = self.training.scorer.scores(points, model.features(points))[1].reshape(2, -1)
        ahead, behind = sides = points.reshape(2, *moves.shape)
        # A side has room enough if the bounds leave most of the move.
        room = np.linalg.norm(sides - point, axis=2) / np.linalg.norm(moves, axis=1)
        room = np.minimum(room, 0.7)
        back = np.where(room[0] == room[1], errors[1] < errors[0], room[1] > room[0])
        return np.where(back[:, None], behind, ahead)
