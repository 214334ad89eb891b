"""The `area` estimator: finite-area richness as a posterior over species-density curves.

A species with density x occupies a unit with probability 1 − e^(−x). The number of species per
unit of ln x is proportional to x^α exp(−(x/s)^c). A shape is a pair (c, α). A curve is a shape
with a centre, the mode of individuals over ln x, which replaces s as a parameter.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import betainc, digamma, nbdtrik

from hillside.array_types import FloatArray
from hillside.estimators.intervals import Estimate
from hillside.estimators.spectrum import Spectrum

SLOPES = np.concatenate(
    [np.arange(-0.9, -0.25, 0.1), np.arange(-0.2, 0.62, 0.05), np.geomspace(0.7, 20, 11)]
)
"""The values of α."""

# Centres are one step apart in ln x, and the integrals take every second step.
_CENTER_STEP = 0.125
_OFFSETS = np.arange(-36, 10, 2 * _CENTER_STEP)
_MAX_CENTER = 5.0
_CLASS_RATIO = 1.5


@dataclass(frozen=True)
class DensityCurves:
    """A grid of curves. Each result's last axis is ordered by centre, then taper, then slope."""

    tapers: tuple[float, ...]
    """The values of c."""
    unit_count: int
    total_units: int

    def count_species_by_class(self, spectrum: Spectrum) -> FloatArray:
        """Count the species in each frequency class, as samples × classes."""
        class_index = np.searchsorted(self._class_edges, spectrum.counts) - 1
        return np.stack(
            [spectrum.sum_over_species(class_index == j) for j in range(len(self._class_edges))],
            axis=1,
        )

    @cached_property
    def log_class_probabilities(self) -> FloatArray:
        """ln P(frequency class | observed), as classes × curves."""
        k, occupancy = self._class_edges[:, None], -np.expm1(-self._densities)
        survival = betainc(k + 1, self.unit_count - k, occupancy)
        return (
            self._integrate_log_richness(-np.diff(survival, axis=0, append=0))
            - self._log_observed_richness
        )

    def compute_log_unobserved_ratio(self, areas: FloatArray) -> FloatArray:
        """Return ln(unobserved/observed species) in `areas` units, as areas × curves."""
        x = self._densities
        unsampled_occupancy = -np.expm1(-x * (areas[:, None] - self.unit_count))
        return (
            self._integrate_log_richness(np.exp(-x * self.unit_count) * unsampled_occupancy)
            - self._log_observed_richness
        )

    @cached_property
    def _log_observed_richness(self) -> FloatArray:
        return self._integrate_log_richness(-np.expm1(-self._densities * self.unit_count)[None])

    @cached_property
    def _class_edges(self) -> FloatArray:
        """Exclusive lower bounds of the classes 1, 2, 3, 4, 5–6, 7–9, 10–13, and so on."""
        edges = [0]
        while (next_edge := max(edges[-1] + 1, int(edges[-1] * _CLASS_RATIO))) < self.unit_count:
            edges.append(next_edge)
        return np.array(edges, dtype=float)

    @cached_property
    def _densities(self) -> FloatArray:
        """The integration grid. The minimum centre is below one individual in `total_units`."""
        max_center, min_center = _MAX_CENTER, -np.log(self.total_units) - 1
        return np.exp(
            np.arange(max_center + _OFFSETS[-1], min_center + _OFFSETS[0], -_CENTER_STEP)[::-1]
        )

    def _integrate_log_richness(self, probabilities: FloatArray) -> FloatArray:
        """Integrate `probabilities` (events × densities) to ln E[species], as events × curves."""
        # The lower bound also prevents subnormal products, which are slow.
        windows = sliding_window_view(
            np.maximum(probabilities, 1e-100), 2 * len(_OFFSETS) - 1, axis=1
        )
        species = windows[..., ::2].reshape(-1, len(_OFFSETS)) @ _tabulate_shapes(self.tapers).T
        return np.log(species).reshape(len(probabilities), -1)


@cache
def _tabulate_shapes(tapers: tuple[float, ...]) -> FloatArray:
    """Return relative species numbers, as shapes × offsets from the centre."""
    c, alpha = np.array(tapers)[:, None, None], SLOPES[:, None]
    log_scaled = _OFFSETS + np.log((alpha + 1) / c) / c
    log_values = (alpha * log_scaled - np.exp(c * log_scaled)).reshape(-1, len(_OFFSETS))
    return np.exp(np.maximum(log_values - log_values.max(axis=1, keepdims=True), -200))


DIFFUSE_PRIOR_SCALE = 0.25
"""The scale of the diffuse prior on α, which determines the interval's width."""
MAX_EFFECTIVE_SPECIES = 1000
"""The likelihood is tempered to this many species, as no three-parameter curve is exact."""
MAX_SINGLETON_Z_SCORE = 3.0
"""The maximum difference between fitted and observed singletons, in standard deviations."""


@dataclass(frozen=True)
class ShapePrior:
    """c is uniform on `tapers`; α is Student's t₃ at `location_factor`·(1 − c), with `scale`."""

    tapers: tuple[float, ...] = (1 / 3, 1 / 2, 2 / 3)
    location_factor: float = 0.6
    scale: float = 0.06

    def compute_weights(self) -> FloatArray:
        distance = (
            SLOPES - self.location_factor * (1 - np.array(self.tapers))[:, None]
        ) / self.scale
        return (np.gradient(SLOPES) / (1 + distance**2 / 3) ** 2).ravel()


DEFAULT_PRIOR = ShapePrior()


def estimate_area_richness(
    spectrum: Spectrum, total_units: int, level: float, prior: ShapePrior = DEFAULT_PRIOR
) -> Estimate:
    """Estimate the richness of `total_units` units for each sample of a batch."""
    return _estimate_richness(spectrum, np.array([total_units], float), total_units, level, prior)


def estimate_area_curve(
    sample: Spectrum, areas: FloatArray, total_units: int, level: float
) -> Estimate:
    """Estimate richness at each of `areas`, which must exceed the size of the single `sample`."""
    return _estimate_richness(sample, areas, total_units, level, DEFAULT_PRIOR)


def _estimate_richness(
    spectrum: Spectrum, areas: FloatArray, total_units: int, level: float, prior: ShapePrior
) -> Estimate:
    curves = DensityCurves(prior.tapers, spectrum.size, total_units)
    likelihood, log_unobserved = (
        _compute_relative_likelihood(spectrum, curves),
        curves.compute_log_unobserved_ratio(areas),
    )
    informative = _compute_posterior_means(
        likelihood, prior, log_unobserved, curves.log_class_probabilities[:1]
    )
    diffuse = _compute_posterior_means(
        likelihood, replace(prior, scale=DIFFUSE_PRIOR_SCALE), log_unobserved, log_unobserved**2
    )
    observed = spectrum.observed_richness[:, None]
    rescaling = _compute_log_rescaling(
        spectrum.singletons[:, None], observed * np.exp(informative[1])
    )
    center, diffuse_center = (
        np.log(observed) + mean + rescaling for mean in (informative[0], diffuse[0])
    )
    variance = diffuse[1] - diffuse[0] ** 2 + (center - diffuse_center) ** 2
    variance += 1 / observed + rescaling**2

    unobserved = np.exp(center)
    lower = _compute_count_quantile((1 - level) / 2, np.minimum(center, diffuse_center), variance)
    upper = _compute_count_quantile((1 + level) / 2, np.maximum(center, diffuse_center), variance)
    se = np.sqrt(unobserved + unobserved**2 * variance)
    # If every species is in every unit, the likelihood has no maximum in density.
    is_incomplete = (spectrum.total_count < spectrum.size * spectrum.observed_richness)[:, None]
    return Estimate(
        value=(observed + is_incomplete * unobserved).ravel(),
        se=(is_incomplete * se).ravel(),
        lower=(observed + is_incomplete * np.minimum(lower, unobserved)).ravel(),
        upper=(observed + is_incomplete * np.maximum(upper, unobserved)).ravel(),
    )


def _compute_relative_likelihood(spectrum: Spectrum, curves: DensityCurves) -> FloatArray:
    """Return the likelihood relative to each sample's maximum, as samples × curves."""
    class_counts = (
        curves.count_species_by_class(spectrum)
        * np.minimum(MAX_EFFECTIVE_SPECIES / spectrum.observed_richness, 1)[:, None]
    )
    log_values = class_counts @ curves.log_class_probabilities
    log_values -= log_values.max(axis=1, keepdims=True)
    return np.exp(np.maximum(log_values, -100, out=log_values), out=log_values)


def _compute_posterior_means(
    likelihood: FloatArray, prior: ShapePrior, *quantities: FloatArray
) -> list[FloatArray]:
    """Average each of `quantities` (values × curves) over the posterior, as samples × values."""
    shape_weights = prior.compute_weights()
    weights = np.tile(shape_weights, likelihood.shape[1] // len(shape_weights))
    total = (likelihood @ weights)[:, None]
    return [likelihood @ (values * weights).T / total for values in quantities]


def _compute_log_rescaling(singletons: FloatArray, fitted: FloatArray) -> FloatArray:
    """Return the log factor that brings `fitted` within `MAX_SINGLETON_Z_SCORE` of `singletons`.

    The number of unobserved species is taken as proportional to the number of singletons.
    """
    # The square root of a Poisson count has a standard deviation of about a half.
    root = np.sqrt(singletons + 3 / 8)
    lower, upper = (
        np.maximum(root - MAX_SINGLETON_Z_SCORE / 2, 0) ** 2,
        (root + MAX_SINGLETON_Z_SCORE / 2) ** 2,
    )
    return np.log(np.clip(fitted, lower, upper) / fitted)


def _compute_count_quantile(
    probability: float, log_mean: FloatArray, log_variance: FloatArray
) -> FloatArray:
    """Return a quantile of a gamma-Poisson count, from the moments of its log rate."""
    shape = 1 / log_variance + 0.5
    success = 1 / (1 + np.exp(log_mean - digamma(shape)))
    return np.ceil(nbdtrik(probability, shape, success))
