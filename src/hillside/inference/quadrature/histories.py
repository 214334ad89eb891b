"""The occupancy likelihood without covariates, for each distinct detection history.

A species' log-likelihood is a weighted sum of a few factors that depend on its two coefficients.
Its history is the vector of weights, called exponents.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from hillside.array_types import FloatArray, IntArray
from hillside.data.survey import Records, SparseCounts
from hillside.models.royle_nichols import AbundanceDistribution

SITES, DETECTIONS, MISSES, EMPTY_SITES = 0, 1, 2, slice(3, None)


@dataclass(frozen=True, eq=False)
class Histories(ABC):
    exponents: FloatArray
    """History × factor. The last history has no detection."""
    species_history: IntArray

    @property
    def unobserved_index(self) -> int:
        return len(self.exponents) - 1

    @cached_property
    def species_counts(self) -> IntArray:
        """The number of observed species with each history."""
        return np.bincount(self.species_history, minlength=len(self.exponents))

    @abstractmethod
    def compute_log_factors(self, state: FloatArray, detection: FloatArray) -> FloatArray:
        """Compute factor × state × detection, from a column and a row of link-scale values."""

    @abstractmethod
    def compute_occupancy(self, state: FloatArray) -> FloatArray:
        """Convert link-scale values to occupancy probabilities."""

    @abstractmethod
    def estimate_naive_logits(self) -> FloatArray:
        """History × (occupancy, detection), assuming perfect detection of sites."""


@dataclass(frozen=True, eq=False)
class ConstantHistories(Histories):
    """Constant detection p, with occupancy ψ. The exponents are (n, y, f, then mₖ for each K).

    A species detected at n sites, on y visits and not on f others there, and not at mₖ sites with
    K visits, has the likelihood ψⁿ pʸ (1−p)ᶠ Π (1−ψ + ψ(1−p)ᴷ)^mₖ.
    """

    visit_counts: IntArray
    """The distinct K."""

    @cached_property
    def site_count(self) -> float:
        return float(self.exponents[self.unobserved_index].sum())

    @cached_property
    def max_trial_count(self) -> float:
        """The maximum over species of the visits to its detection sites; at least one site's."""
        trials = self.exponents[:, DETECTIONS] + self.exponents[:, MISSES]
        return float(max(trials.max(), self.visit_counts.max()))

    def compute_log_factors(self, state: FloatArray, detection: FloatArray) -> FloatArray:
        """Also accepts any other arguments that broadcast."""
        log_present, log_miss = _compute_log_sigmoid(state), _compute_log_sigmoid(-detection)
        factors = np.empty((self.exponents.shape[1], *np.broadcast(state, detection).shape))
        factors[SITES] = log_present
        factors[DETECTIONS] = detection + log_miss
        factors[MISSES] = log_miss
        present, absent = np.exp(log_present), np.exp(log_present - state)
        for factor, visits in zip(factors[EMPTY_SITES], self.visit_counts, strict=True):
            np.log(absent + present * np.exp(visits * log_miss) + 1e-300, out=factor)
        return factors

    def compute_occupancy(self, state: FloatArray) -> FloatArray:
        return expit(state)

    def estimate_naive_logits(self) -> FloatArray:
        sites, detections, misses = self.exponents[:, :3].T + 0.5
        return np.log([sites / (self.site_count + 1 - sites), detections / misses]).T

    def compute_log_likelihood(
        self, history: IntArray, occupancy: FloatArray, detection: FloatArray
    ) -> FloatArray:
        factors = self.compute_log_factors(occupancy, detection)
        return np.einsum("fs,sf->s", factors, self.exponents[history])

    def compute_occupancy_information(self, logit: FloatArray) -> FloatArray:
        """Bound the curvature of any species' log-likelihood in logit occupancy."""
        return _compute_binomial_information(logit, self.site_count, self.site_count)

    def compute_detection_information(self, logit: FloatArray) -> FloatArray:
        return _compute_binomial_information(
            logit, self.max_trial_count, float(self.exponents[:, DETECTIONS].max())
        )


@dataclass(frozen=True, eq=False)
class AbundanceHistories(Histories):
    """Royle–Nichols detection. The exponents count the sites with y detections in K visits."""

    detection_counts: IntArray
    """By factor: y."""
    visit_counts: IntArray
    """By factor: K."""
    naive_logits: FloatArray
    heterogeneity: float = 1.0

    def compute_log_factors(self, state: FloatArray, detection: FloatArray) -> FloatArray:
        abundance = self._build_abundance(state[:, 0])
        nodes, log_weights = abundance.compute_log_weights()
        log_miss = np.outer(nodes, _compute_log_sigmoid(-detection))
        log_terms = np.multiply.outer(self.detection_counts, np.log(-np.expm1(log_miss)))
        log_terms += np.multiply.outer(self.visit_counts - self.detection_counts, log_miss)
        # The floors keep products normal: subnormal numbers are very slow.
        log_scale = log_terms.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum(log_weights.T, -340))
        factors = np.log(weights @ np.exp(np.maximum(log_terms - log_scale, -340))) + log_scale

        # The closed form is exact, which matters for the many sites of a rare species.
        is_empty = self.detection_counts == 0
        log_nondetection = self.visit_counts[is_empty, None, None] * log_miss[0]
        incidence = self._build_abundance(state).compute_incidence(-np.expm1(log_nondetection))
        summed = np.log(np.exp(factors[is_empty]) + np.exp(abundance.log_absence)[:, None] + 1e-300)
        factors[is_empty] = np.log1p(-incidence, out=summed, where=incidence < 1 - 1e-9)
        return factors

    def compute_occupancy(self, state: FloatArray) -> FloatArray:
        return self._build_abundance(state).presence

    def estimate_naive_logits(self) -> FloatArray:
        return self.naive_logits

    def compute_state_information(self, state: FloatArray, detection: FloatArray) -> FloatArray:
        """Approximate the information on log λ, from the mean and variance of a site's y."""
        step, r = 0.01, expit(detection)
        abundance = self._build_abundance(state)
        one_visit = abundance.compute_incidence(r)
        both_visits = 2 * one_visit - abundance.compute_incidence(r * (2 - r))
        slope = (self._build_abundance(state + step).compute_incidence(r) - one_visit) / step
        site_counts = self.exponents[self.unobserved_index]
        visits = site_counts @ self.visit_counts / site_counts.sum()
        variance = one_visit * (1 - one_visit) + (visits - 1) * (both_visits - one_visit**2)
        return site_counts.sum() * visits * slope**2 / np.maximum(variance, 1e-9)

    def _build_abundance(self, state: FloatArray) -> AbundanceDistribution:
        return AbundanceDistribution.from_predictor(state, np.array(self.heterogeneity))


def _compute_log_sigmoid(logit: FloatArray) -> FloatArray:
    """Faster than `np.logaddexp` and SciPy's `log_expit`, which use no vector instructions."""
    return np.minimum(logit, 0) - np.log1p(np.exp(-np.abs(logit)))


def _compute_binomial_information(
    logit: FloatArray, trials: float, max_successes: float
) -> FloatArray:
    probability, complement = expit(logit), expit(-logit)
    # One trial gives curvature on a scale of about 1, down to a probability of 1 / trials.
    min_curvature = 1.6 / (1 + (logit / (np.log(trials) + 4)) ** 4)
    return np.hypot(np.minimum(trials * probability, max_successes + 1) * complement, min_curvature)


@dataclass(frozen=True, eq=False)
class SiteCounts:
    """The sites of each species by K, their number of visits with no missing observation."""

    visit_counts: IntArray
    """The distinct K."""
    all_sites: IntArray
    """By K, for a species with no missing observation."""
    occupied: IntArray
    """Species × K: the sites with a detection."""
    empty: IntArray
    detections: SparseCounts
    detection_visits: IntArray
    """K for each entry of `detections`."""

    @classmethod
    def from_records(cls, records: Records, species_count: int) -> SiteCounts:
        visits, detected = records.visits_per_site, records.site_detections
        missing = records.missing.merge_columns(records.visit_site)
        reduced_visits = visits[missing.column] - missing.value

        detected_visits = visits[detected.column]
        _, detected_index, missing_index = np.intersect1d(
            detected.species.astype(np.int64) * len(visits) + detected.column,
            missing.species.astype(np.int64) * len(visits) + missing.column,
            assume_unique=True,
            return_indices=True,
        )
        detected_visits[detected_index] = reduced_visits[missing_index]
        counts = np.unique(np.concatenate([visits, reduced_visits]))

        def count_sites(species: IntArray, site_visits: IntArray) -> IntArray:
            classes = np.searchsorted(counts, site_visits)
            return _tabulate_classes(species, classes, species_count, len(counts))

        all_sites = np.bincount(np.searchsorted(counts, visits), minlength=len(counts))
        occupied = count_sites(detected.species, detected_visits)
        surveyed = all_sites + count_sites(missing.species, reduced_visits)
        surveyed -= count_sites(missing.species, visits[missing.column])
        return cls(counts, all_sites, occupied, surveyed - occupied, detected, detected_visits)

    def thin_species(self, step: int) -> SiteCounts:
        """Keep every `step`th species, in order of their sites with a detection."""
        kept = np.sort(np.argsort(self.occupied.sum(axis=1), kind="stable")[step // 2 :: step])
        entries = np.isin(self.detections.species, kept)
        species, column, value = (array[entries] for array in vars(self.detections).values())
        return replace(
            self,
            occupied=self.occupied[kept],
            empty=self.empty[kept],
            detections=SparseCounts(np.searchsorted(kept, species), column, value),
            detection_visits=self.detection_visits[entries],
        )

    def build_constant_histories(self) -> ConstantHistories:
        detections = np.bincount(self.detections.species, self.detections.value, len(self.empty))
        misses = self.occupied @ self.visit_counts - detections
        exponents = np.column_stack([self.occupied.sum(axis=1), detections, misses, self.empty])
        return ConstantHistories(*self._deduplicate_histories(exponents), self.visit_counts)

    def build_abundance_histories(self, constant: ConstantHistories) -> AbundanceHistories:
        radix = int(self.visit_counts.max()) + 1
        keys = self.detection_visits * radix + self.detections.value
        keys, classes = np.unique(keys, return_inverse=True)
        occupied = _tabulate_classes(self.detections.species, classes, len(self.empty), len(keys))
        exponents, history = self._deduplicate_histories(np.column_stack([occupied, self.empty]))
        visit_counts, detection_counts = np.divmod(np.r_[keys, self.visit_counts * radix], radix)
        constant_history = np.full(len(exponents), constant.unobserved_index)
        constant_history[history] = constant.species_history
        naive_logits = constant.estimate_naive_logits()[constant_history]
        return AbundanceHistories(exponents, history, detection_counts, visit_counts, naive_logits)

    def _deduplicate_histories(self, exponents: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the distinct rows followed by an undetected species', and the inverse index."""
        distinct, species_history = np.unique(exponents, axis=0, return_inverse=True)
        unobserved = np.pad(self.all_sites, (exponents.shape[1] - len(self.all_sites), 0))
        return np.vstack([distinct, unobserved], dtype=float), species_history.ravel()


def _tabulate_classes(
    species: IntArray, classes: IntArray, species_count: int, class_count: int
) -> IntArray:
    cells = species.astype(np.int64) * class_count + classes
    return np.bincount(cells, minlength=species_count * class_count).reshape(species_count, -1)
