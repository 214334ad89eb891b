"""Closed-form richness estimators: functions of a few sums over species.

Each formula returns the number of unobserved species. Standard errors use the delta method with
complex-step derivatives, so a formula must compare `.real` parts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import xlogy

from hillside.array_types import FloatArray
from hillside.estimators.intervals import Estimate, build_richness_estimate, compute_delta_variance
from hillside.estimators.spectrum import Spectrum

type Sum = NDArray[Any]

MAX_RARE_COUNT = 10
"""The maximum count of a rare species in ACE and ICE."""
_COMPLEX_STEP = 1e-20


class SpeciesSums:
    """The input of a formula. A call sums per-class weights over species and records them.

    The result of call number `perturbed_index` gets the complex step.
    """

    def __init__(
        self, spectrum: Spectrum, fraction: float, perturbed_index: int | None = None
    ) -> None:
        self.k = spectrum.counts
        self.t = spectrum.size
        self.fraction = fraction
        self.weights: list[ArrayLike] = []
        self._spectrum = spectrum
        self._perturbed_index = perturbed_index

    def __call__(self, weights: ArrayLike) -> Sum:
        total = self._spectrum.sum_over_species(weights)
        is_perturbed = len(self.weights) == self._perturbed_index
        self.weights.append(weights)
        return total + _COMPLEX_STEP * 1j if is_perturbed else total

    def get_frequency_counts(self, *counts: int) -> list[Sum]:
        """Return the frequency count f_k for each k in `counts`."""
        return [self(self.k == count) for count in counts]


type Formula = Callable[[SpeciesSums], Sum]


def estimate_unobserved_richness(formula: Formula, spectrum: Spectrum) -> FloatArray:
    return formula(SpeciesSums(spectrum, fraction=0.0))


def estimate_richness(
    formula: Formula, spectrum: Spectrum, level: float, fraction: float = 0.0
) -> Estimate:
    sums = SpeciesSums(spectrum, fraction)
    unobserved = formula(sums)
    derivatives = np.zeros(spectrum.counts.shape)
    for index, weights in enumerate(sums.weights):
        derivative = formula(SpeciesSums(spectrum, fraction, index)).imag / _COMPLEX_STEP
        derivatives += derivative[:, None] * np.asarray(weights)
    variance = compute_delta_variance(spectrum, unobserved, derivatives)
    return build_richness_estimate(spectrum, unobserved, variance, level, fraction)


def _clip_to_minimum(minimum: float, value: Sum) -> Sum:
    return np.where(value.real < minimum, minimum, value)


def _divide_or_nan(numerator: Sum, denominator: Sum) -> Sum:
    """Return the quotient, or NaN where `denominator` is not positive."""
    is_positive = denominator.real > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), np.nan)


def compute_chao(sums: SpeciesSums) -> Sum:
    """Chao1 and Chao2 (Chao 1984, 1987), bias-corrected where there are no doubletons."""
    f1, f2 = sums.get_frequency_counts(1, 2)
    pairs = np.where(f2.real > 0, _divide_or_nan(f1 * f1, f2), f1 * (f1 - 1))
    return (sums.t - 1) / sums.t * pairs / 2


def compute_ichao(sums: SpeciesSums) -> Sum:
    """iChao2 (Chiu et al. 2014), with one quadrupleton where there are none."""
    t, (f1, f2, f3, f4) = sums.t, sums.get_frequency_counts(1, 2, 3, 4)
    step = (t - 3) * f3 / _clip_to_minimum(1, f4)
    return compute_chao(sums) + step / (4 * t) * _clip_to_minimum(0, f1 - step * f2 / (2 * (t - 1)))


def compute_jackknife1(sums: SpeciesSums) -> Sum:
    """Heltshe & Forrester (1983)."""
    return (sums.t - 1) / sums.t * sums(sums.k == 1)


def compute_jackknife2(sums: SpeciesSums) -> Sum:
    """Smith & van Belle (1984). Negative values are clipped to 0."""
    t, (f1, f2) = sums.t, sums.get_frequency_counts(1, 2)
    return _clip_to_minimum(0, (2 * t - 3) / t * f1 - (t - 2) ** 2 / (t * (t - 1)) * f2)


def compute_bootstrap(sums: SpeciesSums) -> Sum:
    """Smith & van Belle (1984)."""
    return sums((1 - sums.k / sums.t) ** sums.t)


def _compute_coverage_estimator(
    sums: SpeciesSums, compute_coverage: Callable[[Sum, Sum], Sum], scale: float
) -> Sum:
    k, is_rare = sums.k, sums.k <= MAX_RARE_COUNT
    species, total_count, pairs = sums(is_rare), sums(is_rare * k), sums(is_rare * k * (k - 1))
    f1 = sums(k == 1)
    coverage = compute_coverage(f1, total_count)
    homogeneous_richness = _divide_or_nan(species, coverage)
    squared_cv = _clip_to_minimum(
        0,
        scale * homogeneous_richness * pairs / _clip_to_minimum(1, total_count * (total_count - 1))
        - 1,
    )
    return np.where(
        f1.real > 0, homogeneous_richness - species + _divide_or_nan(f1 * squared_cv, coverage), 0
    )


def compute_ace(sums: SpeciesSums) -> Sum:
    """The abundance-based coverage estimator (Chao & Lee 1992)."""
    return _compute_coverage_estimator(
        sums, lambda f1, total_count: 1 - f1 / _clip_to_minimum(1, total_count), 1
    )


def compute_ice(sums: SpeciesSums) -> Sum:
    """The incidence-based coverage estimator (Lee & Chao 1994), with Chao & Jost's coverage."""
    t, unobserved = sums.t, compute_chao(sums)

    def compute_coverage(f1: Sum, total_count: Sum) -> Sum:
        return 1 - f1 / _clip_to_minimum(1, total_count) * t * unobserved / _clip_to_minimum(
            1, t * unobserved + f1
        )

    return _compute_coverage_estimator(sums, compute_coverage, t / (t - 1))


def apply_finite_population_correction(formula: Formula) -> Formula:
    """Scale `formula` by the unsampled fraction (Shen & He 2008, equation 11)."""
    return lambda sums: (1 - sums.fraction) * formula(sums)


def compute_chao_lin(sums: SpeciesSums) -> Sum:
    """Chao & Lin's (2012) lower bound for sampling without replacement."""
    t, w, (f1, f2) = sums.t, sums.fraction, sums.get_frequency_counts(1, 2)
    denominator = 2 * f2 * t / (t - 1) * (1 - w) + f1 * w
    return np.where(f1.real > 0, _divide_or_nan(f1 * f1 * (1 - w), denominator), 0)


def compute_haas1(sums: SpeciesSums) -> Sum:
    """Haas, Liu & Stokes's (2006) first-order jackknife: Shen & He's equation 12."""
    coverage_deficit = (1 - sums.fraction) * sums(sums.k == 1) / sums(sums.k)
    return sums(1.0) * coverage_deficit / (1 - coverage_deficit)


def compute_haas2(sums: SpeciesSums) -> Sum:
    """Haas, Liu & Stokes's (2006) second-order jackknife."""
    k, w = sums.k, sums.fraction
    first_order, f1, total_count = compute_haas1(sums), sums(k == 1), sums(k)
    squared_cv = _clip_to_minimum(
        0, (sums(1.0) + first_order) * (sums(k * (k - 1)) / total_count + w) / total_count - 1
    )
    return first_order - xlogy(1 - w, 1 - w) / w * squared_cv * f1 / (
        1 - (1 - w) * f1 / total_count
    )
