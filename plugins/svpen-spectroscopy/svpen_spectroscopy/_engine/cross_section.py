"""The absorption cross-section of one molecule, for batches of states, with its slopes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from svpen_core import Array

from .._lines.table import Lines
from .backend import Tensor, backend_for
from .bounds import Box
from .plan import Plan
from .profiles import PROFILES, Evaluator
from .shapes import has_own_speed, stands_in
from .speed_dependence import SpeedDependent
from .strengths import AREA_UNIT, Slopes, Strengths
from .tiles import NODES, descents_of

_WORTH_A_PASS = 150  # fewer pairs of the dearest Voigt profile join the speed-dependent ones
# NumPy copies an operand that is broadcast along rows much shorter than its buffer, which costs as
# much as the arithmetic. Its usual buffer has 8192 numbers.
_BUFFER = 512


@dataclass(frozen=True)
class _Block:
    """Pairs of a line and a tile, sorted by tile, that are evaluated in one go."""

    evaluate: Evaluator | SpeedDependent
    lines: Tensor
    distance: Tensor
    """From each line's unshifted position to its tile's nodes: shape (NODES, 1, pairs)."""
    runs: Tensor | None
    places: Tensor
    """Of the nodes of each pair, or of each run of pairs, among those of all tiles and states."""

    @property
    def states(self) -> int:
        """How many fit in one operation."""
        return self.places.shape[1]


class CrossSection:
    """Serves the states in `box`, at ascending wavenumbers `points`, in cm2/molecule."""

    def __init__(self, lines: Lines, points: Array, box: Box, saturates: bool, device: str) -> None:
        self.backend = backend = backend_for(device)
        self.points = len(points)
        plan = Plan(lines, points, box, saturates)
        self.lines, levels = plan.lines, plan.levels
        self.strengths = Strengths(self.lines, plan.partition, box["temperature"][1], backend)
        nodes = np.vstack([level.nodes for level in levels])
        self.pairs, self.nodes = (plan.line, plan.tile, plan.profile, plan.shaped), nodes
        self.blocks: dict[bool, list[_Block]] = {}
        """Without and with stand-ins for the line shape, which a fit may need only to try them."""
        self.pivot = box["pivot"][0] if "stretch" in box else 0.0
        self.levers = backend.put(self.lines.position - self.pivot), points - self.pivot
        self.tiles, self.leaves = len(nodes), levels[-1].first
        self.size = len(plan.line) + self.points
        """A measure of the work for one state."""
        self.descents = descents_of(levels, plan.tile.min(initial=self.tiles), backend)
        self.states = max(1, backend.capacity // max(2 * len(self.lines), NODES * self.tiles))

    def _blocks(self, stand_in: bool) -> Iterator[_Block]:
        line, tile, profile, shaped = self.pairs
        shaped = shaped & (stand_in or has_own_speed(self.lines)[line])
        plain = ~shaped & (profile == len(PROFILES) - 1)
        if shaped.any() and plain.sum() < _WORTH_A_PASS:
            shaped |= plain
        profile = np.where(shaped, len(PROFILES), profile)
        put, capacity = self.backend.put, self.backend.capacity
        for place in np.flatnonzero(np.bincount(profile)):
            voigt = place < len(PROFILES)
            evaluate = (
                Evaluator(PROFILES[place], self.backend) if voigt else SpeedDependent(self.backend)
            )
            chosen = np.flatnonzero(profile == place)
            chosen = chosen[np.argsort(tile[chosen], kind="stable")]
            elements = len(chosen) * NODES * (evaluate.profile.count + 1)
            parts = -(-elements // capacity)
            states = np.arange(np.clip(round(capacity * parts / elements), 1, self.states))[:, None]
            for pairs in np.array_split(chosen, parts):
                runs = self.backend.runs(tile[pairs])
                tiles = tile[pairs if runs is None else pairs[runs]]
                distance = self.nodes[tile[pairs]].T - self.lines.position[line[pairs]]
                places = NODES * (tiles + self.tiles * states) + np.arange(NODES)[:, None, None]
                yield _Block(evaluate, put(line[pairs]), put(distance[:, None]), runs, put(places))

    def __call__(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """The values, then the slope along each name: shape (1 + names, states, points)."""
        if "stretch" in names:  # it shifts each point in proportion to its distance from the pivot
            others = list(dict.fromkeys("shift" if name == "stretch" else name for name in names))
            rows = [1 + others.index("shift" if name == "stretch" else name) for name in names]
            found = self(state, others)[[0, *rows]]
            lever = (self.levers[1] - state["shift"][:, None]) / (1 + state["stretch"][:, None])
            found[1 + names.index("stretch")] *= lever
            return found
        count = len(state["temperature"])
        parts = []
        with np.errstate():  # which restores the size of the buffer
            np.setbufsize(_BUFFER)
            for start in range(0, count, self.states):
                at = slice(start, start + self.states)
                chunk = state if count <= self.states else {k: v[at] for k, v in state.items()}
                parts.append(self.backend.get(self._sum(chunk, names)))
        found = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.multiply(found, AREA_UNIT, dtype=float)

    def _sum(self, state: Mapping[str, Array], names: Sequence[str]) -> Tensor:
        per_line, slopes = self.strengths(state, names)
        count, stand_in = len(state["temperature"]), stands_in(state, names)
        if stand_in not in self.blocks:
            self.blocks[stand_in] = list(self._blocks(stand_in))
        if "stretch" in state and np.count_nonzero(state["stretch"]):
            shift, stretch = (self.backend.put(state[k][:, None]) for k in ("shift", "stretch"))
            per_line["centre"] += stretch * (per_line["centre"] - shift + self.levers[0])
            per_line["zoom"] = 1 / (1 + stretch)
            if "shift" in names:
                slopes[names.index("shift")]["centre"] *= per_line["zoom"]
        size = self.tiles * NODES
        nodes = self.backend.zeros(1 + len(names), count * size)
        for block in self.blocks[stand_in]:
            for start in range(0, count, block.states):
                rows = slice(start, start + block.states)
                places = block.places[:, : count - start].reshape(-1)
                for output, values in enumerate(self._pairs(block, per_line, slopes, rows)):
                    self.backend.add_at(nodes[output, start * size :], places, values, block.runs)
        by_tile = nodes.reshape(-1, self.tiles, NODES)
        for descend in self.descents:
            descend(by_tile)
        return nodes.reshape(-1, count, size)[..., self.leaves * NODES :][..., : self.points]

    def _pairs(
        self, block: _Block, per_line: dict[str, Tensor], slopes: list[Slopes], rows: slice
    ) -> Iterator[Tensor]:
        """The block's values and then each of its slopes, at every node of every pair."""

        def per_pair(values: Tensor) -> Tensor:
            own = values[rows]
            return own if own.shape[1] == 1 else self.backend.take(own, block.lines)

        needs = block.evaluate.needs
        line = {name: per_pair(values) for name, values in per_line.items() if name in needs}
        distance = block.distance - line["centre"]
        if "zoom" in line:
            distance *= line["zoom"]
        wanted = {term for slope in slopes for term in slope} & {*needs, "doppler"}
        terms = block.evaluate(distance, line, wanted)
        yield terms["area"]
        for slope in slopes:
            parts = (terms[term] * per_pair(slope[term]) for term in slope if term in wanted)
            total = next(parts, None)
            for part in parts:
                total += part
            yield 0 * distance if total is None else total
