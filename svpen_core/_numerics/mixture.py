"""A mixture of Gaussians, which proposes the points of a sampler."""

from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from . import Array, Indices

# A fit takes at most this many components, each with so many points for each coordinate.
MAX_COMPONENTS, POINTS_EACH = 12, 20
EM_STEPS = 6
# Fitted covariances are widened by this factor, and more where they rest on few points.
WIDER = 1.2
# As a share of each coordinate's variance over all points.
RIDGE = 1e-9
# Two components belong to one mode if they share this many points.
SHARED = 1.0


class Mixture:
    """With weights (components,), means (components, size) and their covariances."""

    def __init__(self, weights: Array, means: Array, covariances: Array) -> None:
        self.weights, self.means, self.covariances = weights / weights.sum(), means, covariances
        size = means.shape[1]
        self.roots = np.linalg.cholesky(covariances * (1 + 1e-10 * np.eye(size)))
        inverses = np.linalg.inv(self.roots)
        self._whitening = inverses.reshape(-1, size).T
        self._offsets = np.matvec(inverses, means - means[0]).ravel()
        volumes = np.log(self.roots.diagonal(0, 1, 2) * np.sqrt(2 * np.pi)).sum(axis=1)
        self._log_heights = np.log(self.weights) - volumes

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> Self:
        """By expectation maximisation, from the clusters around seeds chosen as in k-means++."""
        count, size = points.shape
        variances = points.var(axis=0) + 1e-24
        scaled, distances = points / np.sqrt(variances), [np.ones(count)]
        gaps = distances.pop()
        for _ in range(int(np.clip(count // (POINTS_EACH * size), 1, MAX_COMPONENTS))):
            apart = scaled - scaled[rng.choice(count, p=gaps / gaps.sum())]
            distances.append(np.vecdot(apart, apart))
            gaps = np.min(distances, axis=0) + 1e-12
        shares = np.eye(len(distances))[np.argmin(distances, axis=0)]
        for _ in range(EM_STEPS):
            totals = shares.sum(axis=0)
            kept = totals >= min(2 * size + 2, totals.max())
            shares, totals = shares[:, kept], totals[kept]
            means = shares.T @ points / totals[:, None]
            offsets = points - means[:, None]
            covariances = (offsets.mT * shares.T[:, None]) @ offsets / totals[:, None, None]
            covariances += RIDGE * np.diag(variances)
            shares = cls(totals, means, covariances).shares(points)[0]
        return cls(totals, means, covariances * (WIDER + 2 * size / totals)[:, None, None])

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """Both together, with this share for the other."""
        return Mixture(
            np.append((1 - share) * self.weights, share * other.weights),
            np.vstack([self.means, other.means]),
            np.concatenate([self.covariances, other.covariances]),
        )

    def with_tails(self, factor: float, share: float) -> "Mixture":
        """With this share for a copy whose covariances are so many times as large."""
        return self.joined(Mixture(self.weights, self.means, factor * self.covariances), share)

    def shares(self, points: Array) -> tuple[Array, Array]:
        """Each component's share of the density at each point, and the log density."""
        white = (points - self.means[0]) @ self._whitening - self._offsets
        white = white.reshape(len(points), *self.means.shape)
        logs = self._log_heights - np.einsum("pcs,pcs->pc", white, white) / 2
        highest = logs.max(axis=1, keepdims=True)
        parts = np.exp(np.maximum(logs - highest, -60))
        total = parts.sum(axis=1, keepdims=True)
        return parts / total, (highest + np.log(total))[:, 0]

    def deviates(self, components: Indices, rng: np.random.Generator) -> Array:
        """Draws from these components, less their means."""
        white = rng.standard_normal((len(components), self.means.shape[1]))
        return np.matvec(self.roots[components], white)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        components = rng.choice(len(self.weights), count, p=self.weights)
        return self.means[components] + self.deviates(components, rng)

    def modes(self, points: Array) -> Indices:
        """For each point, a label of the group of overlapping components that it lies in."""
        shares = self.shares(points)[0]
        labels: Indices = connected_components(shares.T @ shares > SHARED)[1]
        return labels[shares.argmax(axis=1)]
