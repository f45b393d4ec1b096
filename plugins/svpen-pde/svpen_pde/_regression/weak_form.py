"""Sparse regression in the weak form, for dense fields.

The equation is multiplied by windowed Fourier test functions and integrated by parts, so that no
derivative falls on the noise. The coefficients come from iteratively reweighted least squares:
each test is weighted by the noise that the equation gives it, and the bias from noise in the
terms (errors in variables) is subtracted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import hermite_e
from scipy import fft, ndimage
from scipy.interpolate import make_interp_spline
from scipy.special import betainc

from svpen_core import invert_information

from .._data.samples import NOISE_FLOOR, Grid
from .._equations.structure import NONE, RANK_ONE, STATIC, UNIFORM, Library, SourceClass, Structure
from .._equations.terms import U_XX, Array, Derivative, Term, U, parse_terms, well_posed
from .subsets import MAX_TERMS, PROJECTED, SubsetFit, TermTables, enclosing

_MAX_WAVES = 128  # along each axis
_MIN_POWER = 4.0  # a test function is used if u's power there is this many times the noise's
_CONSISTENT = 1.2  # the reduced chi-square that a true equation may leave, beyond chance
_NEGLIGIBLE = 0.004  # of the left side: the prior allows no smaller term, which a grid could fake
_MISFIT_DOF = 25  # about how many independent values a systematic residual has
_USUAL_MISFIT = 0.03  # the share of the variance that the grid and the weights may leave
_MOST_TERMS = {NONE: MAX_TERMS, STATIC: 4, UNIFORM: 4, RANK_ONE: 3}
_ORDER_COST = 3.0  # of u_tt, times the root of the count: its misfit differs from u_t's by chance
# Always tried with a source: noise can hide u_xx from a regression whose weights do not suit it.
_DIFFUSIONS = [parse_terms(names) for names in ("u_xx", "u_x,u_xx", "u,u_xx")]


class Axis:
    """Test functions along one even axis: a flat-topped window times a Fourier mode."""

    def __init__(self, size: int, taper_points: int, smoothness: int) -> None:
        edge = np.minimum(np.arange(size), np.arange(size)[::-1])
        taper = min(max(taper_points, 0.08 * size), size / 2)
        self.window = betainc(smoothness, smoothness, np.minimum(edge / taper, 1))
        self.size = size
        # The window correlates neighbouring tests: this many make one independent value.
        self.overlap = np.mean(self.window**4) / np.mean(self.window**2) ** 2

    def choose(self, waves: Array) -> None:
        self.waves = np.exp(2j * np.pi * np.outer(waves, np.arange(self.size)) / self.size)
        spectra = fft.fft(self.waves * self.window / np.linalg.norm(self.window))
        symbol = -2j * np.pi * fft.fftfreq(self.size, 1 / (self.size - 1))
        # Each carries the sign that integration by parts leaves.
        self.tests = np.array([fft.ifft(spectra * symbol**order) for order in range(5)])
        self.products = np.einsum("akn,bkn->abk", self.tests, self.tests.conj())


@dataclass(frozen=True)
class WeakFit:
    structure: Structure
    values: Array
    errors: Array
    reduced_chi2: float  # the misfit over what noise alone would leave
    unexplained: float  # the misfit beyond noise, as a fraction of the left side
    dof: float
    weights: Array
    source: Array  # its table of tests

    @property
    def z_score(self) -> float:
        """That of the least certain coefficient."""
        return float(np.min(abs(self.values) / self.errors))


def _integrable(term: Term) -> bool:
    """Whether the term is a derivative of a power of u. Others are taken on the denoised field."""
    orders = [dx + dt for dx, dt in term.factors if dx + dt]
    return term.linear or orders in ([], [1])


def _even(grid: Grid) -> Array:
    """The values on even steps in x and in t."""
    u = grid.u if np.isfinite(grid.u).all() else grid.filled().u
    for axis, points in enumerate((grid.t, grid.x)):
        if np.ptp(np.diff(points)) > 1e-3 * np.diff(points).mean():
            even = np.linspace(points[0], points[-1], len(points))
            # A spline would swing between points that nearly coincide.
            degree = 3 if np.diff(points).min() > 0.2 * np.median(np.diff(points)) else 1
            u = make_interp_spline(points, u, degree, axis=axis)(even)
    return u


def _diffusions(tables: TermTables, source: SourceClass) -> Iterator[SubsetFit]:
    """Starts by least squares or, where the source's profile is unknown, of a likely size."""
    for terms in _DIFFUSIONS:
        if not set(terms) <= set(tables.terms):
            continue
        if source == RANK_ONE:
            squares = np.sum(tables.weights * abs(tables.tables) ** 2, axis=(1, 2))
            size = np.sqrt(squares[0] / squares[1 + tables.terms.index(U_XX)])
            values = np.array([size if term == U_XX else 0.0 for term in terms])
        else:
            values = tables.values(terms, source)
        yield SubsetFit(Structure(tables.order, terms, source), values, None, np.inf)


class WeakForm:
    """Weak-form regression on a scaled grid, with each test weighted by its own noise."""

    def __init__(self, grid: Grid, level: float, library: Library, noise: float = 0) -> None:
        self.u, self.level, self.library = _even(grid), level, library
        rows, columns = self.u.shape
        self.along, self.across = Axis(rows, 10, 4), Axis(columns, 24, 7)
        self.window = np.outer(self.along.window, self.across.window)
        power = abs(fft.fft2(self.u * self.window)) ** 2 / np.sum(self.window**2)
        # The highest frequencies hold only noise, whose power has an exponential distribution.
        corner = power[rows // 4 : -(rows // 4), columns // 4 : -(columns // 4)]
        self.measured_noise = float(np.sqrt(np.median(corner) / np.log(2)))
        self.noise = max(self.measured_noise, noise, NOISE_FLOOR)

        in_t = np.arange(min(int(0.35 * rows), _MAX_WAVES))
        highest = min(int(0.3 * columns), _MAX_WAVES)
        in_x = np.arange(-highest, highest + 1)
        smooth = ndimage.uniform_filter(power, 3, mode="wrap")[np.ix_(-in_t, -in_x)]
        strong = smooth > _MIN_POWER * self.noise**2
        strong[:3, highest - 2 : highest + 3] = True
        strong[0, :highest] = False  # these repeat the other half of the row
        kept = np.ix_(strong.any(axis=1), strong.any(axis=0))
        in_t, in_x = in_t[kept[0].ravel()], in_x[kept[1].ravel()]
        self.along.choose(in_t)
        self.across.choose(in_x)
        self.strong, energy = strong[kept], np.where(strong, smooth, 0)[kept]
        # The number of independent real values among the tests.
        self.count = 2 * self.strong.sum() / (self.along.overlap * self.across.overlap)
        # Until an equation says better, weight as if the noise came through u, u_t and u_xx.
        squares = [(axis**2 + 1) for axis in (in_t[:, None], in_x)]
        fast, short = (s * energy.sum() / np.sum(s * energy) for s in squares)
        self._plain_weights = np.where(self.strong, 1 / (1 + fast + short**2), 0)
        self._derivative, self._tested = cache(self._differentiate), cache(self._test)
        self._noise_gain = cache(self._gain)

    @cached_property
    def denoised(self) -> Array:
        """The field after a Wiener-like filter on its cosine transform."""
        spectrum = fft.dctn(self.u, norm="ortho")
        power, floor = ndimage.uniform_filter(spectrum**2, 5), 2.5 * self.measured_noise**2 + 1e-100
        kept = 1 - (floor / np.maximum(power, floor)) ** 2
        return np.asarray(fft.idctn(spectrum * kept, norm="ortho"))

    def on_grid(self, x: Array, t: Array) -> Array:
        u = self.denoised
        for axis, points in enumerate((t, x)):
            u = make_interp_spline(np.linspace(0, 1, u.shape[axis]), u, axis=axis)(points)
        return u

    def _differentiate(self, derivative: Derivative) -> Array:
        u = self.denoised + self.level if derivative == U else self.denoised
        for axis, order in enumerate(derivative[::-1]):
            if order:
                points = np.linspace(0, 1, u.shape[axis])
                u = make_interp_spline(points, u, 5, axis=axis)(points, order)
        return u

    def _test(self, term: Term) -> Array:
        """A term's integral against every test, with its derivatives moved onto the tests."""
        factors = [factor for factor in term.factors if factor != U]
        power, (dx, dt) = len(term.factors), factors[0] if factors else U
        if not _integrable(term):
            values, dx, dt = term.value(self._derivative), 0, 0
        else:
            # Hermite polynomials are the powers that noise does not bias.
            sigma = max(self.measured_noise, 1e-6)
            powers = hermite_e.herme2poly(np.eye(power + 1)[-1]) * sigma ** np.arange(power, -1, -1)
            values = np.polyval(powers[::-1], self.u + self.level) / (power if factors else 1)
        tests = self.across.tests[dx]
        in_x = values @ tests.real.T + 1j * (values @ tests.imag.T)  # half a complex product's work
        return np.asarray(self.along.tests[dt] @ in_x)

    def _gain(self, term: Term) -> tuple[Derivative, Array]:
        """The derivative of the noise that dominates a term, and what multiplies it."""
        top = max(term.factors, key=sum, default=U)
        u = self.window[::3, ::3] / np.linalg.norm(self.window[::3, ::3])
        rests = [rest for factor, rest in term.partials() if factor == top]
        gain = sum(rest.value(lambda d: self._derivative(d)[::3, ::3]) for rest in rests)
        # A term taken on the denoised field has none: assuming any would flatter its chi-square.
        return top, (u * gain if _integrable(term) else np.zeros_like(u)).ravel()

    def _tables(self, order: int, terms: tuple[Term, ...], weights: Array) -> TermTables:
        tables = np.array([self._tested(term) for term in (Term(((0, order),)), *terms)])
        steady, flat = (axis.tests[0].sum(axis=1) for axis in (self.along, self.across))
        return TermTables(order, terms, tables, weights, steady, flat, self.level)

    def refine(self, guess: SubsetFit) -> WeakFit | None:
        """Weight each test by the noise that this equation gives it; remove the noise's bias."""
        structure, values, profile = guess.structure, guess.values, guess.profile
        source, mask = structure.source, self.strong
        tables = self._tables(structure.order, structure.terms, self._plain_weights)
        parts = Term(((0, structure.order),)), *structure.terms
        tops, gains = zip(*map(self._noise_gain, parts), strict=True)
        dx, dt = np.array(tops).T
        row, column = np.nonzero(mask)
        products = self.along.products[np.ix_(dt, dt)][..., row]
        products = (products * self.across.products[np.ix_(dx, dx)][..., column]).real
        # The covariance of the noise in the left side and the terms, for each test.
        covariance = products * (np.array(gains) @ np.array(gains).T)[..., None] * self.noise**2
        for _ in range(40 if source == RANK_ONE else 4):
            signed, weights = np.r_[1, -values], np.zeros(mask.shape)
            weights[mask] = 1 / (np.tensordot(np.outer(signed, signed), covariance, 2) + 1e-300)
            tables = replace(tables, weights=weights)
            total = tables.residual(structure.terms, values)
            if source == RANK_ONE:
                profile = tables.profile(total, profile)
            left = tables.project(total, source, profile)
            squares = (weights * abs(left) ** 2)[mask]
            gram = tables.normal_equations(source, profile)
            unbiased = gram - covariance @ (weights[mask] * np.minimum(squares, 5))
            inverse = invert_information(unbiased[1:, 1:])
            if inverse.nullity:  # the correction is larger than the signal
                unbiased, inverse = gram, invert_information(gram[1:, 1:])
            values = inverse.covariance @ unbiased[0, 1:]
            if (abs(values + signed[1:]) < 2e-4 * abs(values)).all():
                break
        if inverse.nullity or not well_posed(structure.terms, values, self.level):
            return None
        # The source takes one value for each wavenumber of its profile and frequency of its signal.
        spans = np.count_nonzero(mask.any(axis=0)) if source in (STATIC, RANK_ONE) else 0
        spans += np.count_nonzero(mask.any(axis=1)) if source.varies else 0
        taken = min(spans / mask.sum(), 0.9)
        reduced_chi2 = squares.mean() / (1 - taken)
        sizes = abs(values) * np.sqrt(gram.diagonal()[1:] / gram[0, 0])
        if sizes.min() < _NEGLIGIBLE:
            return None
        dispersion = max(reduced_chi2, (self.measured_noise / self.noise) ** 2)
        return WeakFit(
            structure,
            values,
            np.sqrt(inverse.covariance.diagonal() * dispersion * mask.sum() / self.count),
            float(reduced_chi2),
            float(np.sqrt(max(reduced_chi2 - 1, 0) * mask.sum() / gram[0, 0])),
            taken * self.count + len(values),
            weights,
            total - left,
        )

    def minus_2_log_likelihood(self, fit: WeakFit) -> float:
        """Minus twice the log likelihood, with the noise raised to the misfit if that is larger."""
        return float(self.count * (np.log(max(fit.reduced_chi2, 1)) + min(fit.reduced_chi2, 1)))

    def scores(self, fits: list[WeakFit]) -> list[float]:
        """As for forward fits: where nothing reaches the noise, a term must remove much more."""
        lack_of_fit = max(0, 1 - _CONSISTENT / max(min(fit.reduced_chi2 for fit in fits), 1e-12))
        # The weights are only roughly right, which doubles the variance of a difference.
        overdispersion = 2 + (_USUAL_MISFIT + lack_of_fit) * self.count / _MISFIT_DOF
        chance = _ORDER_COST * np.sqrt(self.count)
        return [
            (self.minus_2_log_likelihood(fit) + chance * (fit.structure.order - 1)) / overdispersion
            + fit.structure.cost
            for fit in fits
        ]

    def consistent(self, fit: WeakFit) -> bool:
        """Whether the equation leaves only noise, or next to nothing of its left side."""
        limit = _CONSISTENT + 5 / np.sqrt(self.count)
        return fit.reduced_chi2 < limit or fit.unexplained < 0.02

    def search(self) -> list[WeakFit]:
        """The best equations of each size, best first. Sources are tried only if needed."""
        offered = {enclosing(source) for source in self.library.sources}
        sources = [source for source in PROJECTED if source in offered]
        terms, weights = tuple(sorted(self.library.terms)), self._plain_weights
        fits: dict[Structure, WeakFit] = {}
        ranked: list[WeakFit] = []
        for source in sources[:1] + sources:  # the first twice, as its first pass finds the weights
            settled = ranked and ranked[0].reduced_chi2 < 1.1 + 2 / np.sqrt(self.count)
            if source != sources[0] and settled and ranked[0].structure.source == NONE:
                break
            for order in self.library.orders:
                leads = ranked and ranked[0].structure.order == order
                tables = self._tables(order, terms, weights if leads else self._plain_weights)
                guesses = [] if source == NONE else list(_diffusions(tables, source))
                for size in range(1, _MOST_TERMS[source] + 1):
                    guesses += tables.best_fits(source, size, 3 if leads and size < 5 else 1)
                for guess in guesses:
                    known = fits.get(guess.structure)
                    if known is None or source == RANK_ONE:  # which has local optima
                        new = self.refine(guess)
                        if new and (known is None or new.reduced_chi2 < known.reduced_chi2):
                            fits[guess.structure] = new
            if found := list(fits.values()):
                ranked = [found[i] for i in np.argsort(self.scores(found))]
                weights = ranked[0].weights
        return ranked

    def source_factors(self, fit: WeakFit) -> tuple[Array, Array]:
        """The source's profile and signal on the even grid, held constant under the taper."""
        table, power = fit.source, fit.weights * abs(fit.source) ** 2
        for side in (0, 1):  # keep only the waves that stand above the noise
            table = table * np.clip(1 - 8 / (power.sum(side, keepdims=True) + 1e-300), 0, 1)
        # Each frequency but zero also stands for its negative.
        table = table * np.where(self.along.waves[:, 1:2] == 1, 1, 2)
        windowed = (self.along.waves.conj().T @ table @ self.across.waves.conj()).real
        windowed *= np.linalg.norm(self.window) / self.u.size
        signals, sizes, profiles = np.linalg.svd(windowed, full_matrices=False)
        factors = []
        for values, axis in ((profiles[0], self.across), (signals[:, 0] * sizes[0], self.along)):
            seen = np.flatnonzero(axis.window > 0.3)
            factors.append(np.interp(np.arange(axis.size), seen, values[seen] / axis.window[seen]))
        return factors[0], factors[1]
