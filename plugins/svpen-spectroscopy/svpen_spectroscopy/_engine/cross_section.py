"""The absorption cross-section of one molecule, for batches of states, with its slopes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from svpen_core import Array, Indices

from .._lines.table import Lines
from .backend import Tensor, backend_for
from .bounds import Box
from .plan import Plan
from .profiles import PROFILES, Evaluator
from .strengths import AREA_UNIT, Slopes, Strengths
from .tiles import NODES, descent


@dataclass(frozen=True)
class _Block:
    """Pairs of a line and a tile, sorted by tile, that are evaluated in one go."""

    evaluate: Evaluator
    lines: Tensor
    distance: Tensor
    """From each line's unshifted position to its tile's nodes: shape (NODES, 1, pairs)."""
    tiles: Tensor
    runs: Any
    states: int
    """How many states fit in one operation."""


class CrossSection:
    """Serves the states in `box`, at ascending wavenumbers `points`, in cm2/molecule."""

    def __init__(self, lines: Lines, points: Array, box: Box, saturates: bool, device: str) -> None:
        self.backend = backend = backend_for(device)
        self.points = len(points)
        plan = Plan(lines, points, box, saturates)
        self.lines, levels = plan.lines, plan.levels
        self.strengths = Strengths(self.lines, plan.partition, box["temperature"][1], backend)
        nodes = np.vstack([level.nodes for level in levels])
        self.blocks = list(self._blocks(plan.line, plan.tile, plan.profile, nodes))
        self.tiles, self.leaves = len(nodes), levels[-1].first
        self.descents = [
            (
                upper.first + backend.put(np.arange(len(lower)) // 2),
                lower,
                backend.put(descent(upper, lower)),
            )
            for upper, lower in itertools.pairwise(levels)
            if lower.first > plan.tile.min(initial=self.tiles)
        ]
        self.states = max(1, backend.capacity // max(2 * len(self.lines), NODES * self.tiles))

    def _blocks(
        self, line: Indices, tile: Indices, profile: Indices, nodes: Array
    ) -> Iterator[_Block]:
        put, capacity = self.backend.put, self.backend.capacity
        for place in np.flatnonzero(np.bincount(profile)):
            evaluate = Evaluator(PROFILES[place], self.backend)
            chosen = np.flatnonzero(profile == place)
            chosen = chosen[np.argsort(tile[chosen], kind="stable")]
            elements = len(chosen) * NODES * (PROFILES[place].count + 1)
            parts = -(-elements // capacity)
            for pairs in np.array_split(chosen, parts):
                starts = np.flatnonzero(np.diff(tile[pairs], prepend=-1))
                distance = nodes[tile[pairs]].T - self.lines.position[line[pairs]]
                yield _Block(
                    evaluate,
                    put(line[pairs]),
                    put(distance[:, None]),
                    put(tile[pairs][starts]),
                    self.backend.runs(starts, len(pairs)),
                    states=max(1, round(capacity * parts / elements)),
                )

    def __call__(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """The values, then the slope along each name: shape (1 + names, states, points)."""
        count = len(state["temperature"])
        found = np.empty((1 + len(names), count, self.points))
        for start in range(0, count, self.states):
            rows = slice(start, start + self.states)
            part = self._sum({name: values[rows] for name, values in state.items()}, names)
            found[:, rows] = self.backend.get(part).transpose(1, 2, 0)
        found *= AREA_UNIT
        return found

    def _sum(self, state: Mapping[str, Array], names: Sequence[str]) -> Tensor:
        per_line, slopes = self.strengths(state, names)
        count = per_line.shape[1]
        nodes = self.backend.zeros(self.tiles, NODES, 1 + len(names), count)
        for block in self.blocks:
            for start in range(0, count, block.states):
                rows = slice(start, start + block.states)
                for output, values in enumerate(self._pairs(block, per_line, slopes, rows)):
                    sums = self.backend.sum_runs(values, block.runs)
                    nodes[:, :, output, rows][block.tiles] += sums.swapaxes(0, 2).swapaxes(1, 2)
        flat = nodes.reshape(self.tiles, NODES, -1)
        for parents, level, weights in self.descents:
            flat[level.first : level.first + len(level)] += weights @ flat[parents]
        return nodes[self.leaves :].reshape(-1, 1 + len(names), count)[: self.points]

    def _pairs(
        self, block: _Block, per_line: Tensor, slopes: list[Slopes], rows: slice
    ) -> Iterator[Tensor]:
        """The block's values and then each of its slopes, at every node of every pair."""
        take = self.backend.take
        area, lorentz, centre, doppler = take(per_line[:, rows], block.lines)
        wanted = {term for slope in slopes for term in slope}
        terms = block.evaluate(block.distance - centre, area, lorentz, doppler, wanted)
        yield terms["area"]
        for slope in slopes:
            total = None
            for term, factor in slope.items():
                per_pair = factor[rows] if factor.shape[1] == 1 else take(factor[rows], block.lines)
                if total is None:
                    total = terms[term] * per_pair
                else:
                    total += terms[term] * per_pair
            yield total
