"""Detection that rises with local abundance (Royle & Nichols 2003), nesting constant detection.

A site is occupied with probability ψ = 1 − (1 + aλ)^(−1/a). An occupied site holds N ≥ 1 units,
zero-truncated negative binomial with untruncated mean γλ and variance γλ + α(γλ)². A visit detects
the species with probability 1 − (1 − r)^N. The shared heterogeneity h sets a, γ and α:

    h = 0       γ = 0, a = 1      N = 1 and logit ψ = log λ: constant detection
    0 < h < 1   γ = h², a falls   N varies less than in any Royle–Nichols model
    h ≥ 1       γ = 1, a = α      the negative binomial Royle–Nichols model
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import gammaln

from hillside.array_types import FloatArray, IntArray
from hillside.models.observation import SiteParameters
from hillside.models.occupancy import CellIndex, OccupancyModel, compute_count_cumulants
from hillside.models.priors import ClippedNormal

MIN_DISPERSION = 0.05
"""The smallest α. It keeps the distribution of N wider than the spacing of `ABUNDANCE_NODES`."""
MIN_COUPLING = 1e-20
"""Replaces γ = 0, for which N = 1 is the limit of 0 / 0."""
MAX_ABS_LOG_STATE = 30.0
MAX_MEAN_ABUNDANCE = 1e8
"""Bounds γλ, so that the nodes cover the distribution of N."""
NODE_LAG, NODE_COUNT = 5, 80
TAIL_EXPONENT = 14.0
"""Sums over N stop where the remaining probability is below about exp(−`TAIL_EXPONENT`)."""


def _build_abundance_nodes() -> tuple[FloatArray, FloatArray]:
    """Return the nodes 1, …, 6, 8, 11, 15, 20, 26, … and the weights of a sum over all N ≥ 1.

    Each node is the sum of two earlier ones, so its power of 1 − r is one multiplication. The
    weights are the five-point derivative of the nodes, which gives a relative error near 10⁻³.
    """
    nodes = list(range(-1, NODE_LAG + 2))
    while len(nodes) < NODE_COUNT + 4:
        nodes.append(nodes[-1] + nodes[-NODE_LAG])
    return np.array(nodes[2:-2], float), np.convolve(nodes, [-1, 8, 0, -8, 1], "valid") / 12


ABUNDANCE_NODES, NODE_WEIGHTS = _build_abundance_nodes()


def compute_site_constants[T: (float, FloatArray)](heterogeneity: T) -> tuple[T, T, T]:
    """Return the link's shape a, the coupling γ and the dispersion α. numba can compile this."""
    bridge = np.minimum(heterogeneity, 1.0)
    dispersion = MIN_DISPERSION + (heterogeneity - bridge)
    link_shape = dispersion + (1.0 - MIN_DISPERSION) * (1.0 - bridge)
    return link_shape, bridge * bridge + MIN_COUPLING, dispersion


def _compute_positive_probability(mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    """Return P(N > 0) for a negative binomial N."""
    return -np.expm1(-np.log1p(dispersion * mean) / dispersion)


@dataclass(frozen=True, eq=False)
class AbundanceDistribution:
    """The distribution of N, including 0, at sites with the state λ. The fields broadcast."""

    state: FloatArray
    heterogeneity: FloatArray

    @classmethod
    def from_predictor(
        cls, predictor: FloatArray, heterogeneity: FloatArray
    ) -> AbundanceDistribution:
        return cls(ROYLE_NICHOLS.compute_state(predictor), heterogeneity)

    @classmethod
    def from_presence(cls, presence: FloatArray, heterogeneity: float) -> Self:
        """Invert the link, to give the distribution in which P(N > 0) is `presence`."""
        link_shape = compute_site_constants(heterogeneity)[0]
        log_absence = np.log1p(-np.clip(presence, 1e-30, 1 - 1e-15))
        state = np.expm1(-link_shape * log_absence) / link_shape
        return cls(state, np.asarray(heterogeneity))

    @cached_property
    def presence(self) -> FloatArray:
        return -np.expm1(self.log_absence)

    @cached_property
    def log_absence(self) -> FloatArray:
        link_shape = compute_site_constants(self.heterogeneity)[0]
        return -np.log1p(link_shape * self.state) / link_shape

    @cached_property
    def dispersion(self) -> FloatArray:
        return compute_site_constants(self.heterogeneity)[2]

    @cached_property
    def mean(self) -> FloatArray:
        """The mean γλ of the negative binomial before truncation."""
        coupling = compute_site_constants(self.heterogeneity)[1]
        return np.minimum(coupling * self.state, MAX_MEAN_ABUNDANCE)

    @cached_property
    def _untruncated_presence(self) -> FloatArray:
        return _compute_positive_probability(self.mean, self.dispersion)

    @cached_property
    def positive_scale(self) -> FloatArray:
        """P(N = n) over the negative binomial probability of n, for every n ≥ 1."""
        return self.presence / self._untruncated_presence

    def compute_incidence(self, cumulative_detection: FloatArray) -> FloatArray:
        """Return the probability of detecting any unit, given that of detecting each."""
        detected_mean = self.mean * cumulative_detection
        return self.positive_scale * _compute_positive_probability(detected_mean, self.dispersion)

    def compute_visit_detection(
        self, detection: FloatArray, rows: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Return P(any unit detected | N > 0) at `rows` of the state, given that of each unit."""
        mean, dispersion = self.mean, self.dispersion
        detected = _compute_positive_probability(mean[rows] * detection, dispersion)
        return detected / self._untruncated_presence[rows]

    def compute_conditional_presence(self, log_nondetection: FloatArray) -> FloatArray:
        """Return P(N > 0 | no unit detected), given the log probability of missing each."""
        mean, dispersion = self.mean, self.dispersion
        shrinkage = 1 - dispersion * mean * np.expm1(log_nondetection)
        undetected_mean = mean * np.exp(log_nondetection) / shrinkage
        odds = self.positive_scale * _compute_positive_probability(undetected_mean, dispersion)
        log_factor = dispersion * mean * -np.expm1(log_nondetection)
        odds *= np.exp(-np.log1p(log_factor) / dispersion - self.log_absence)
        return odds / (1 + odds)

    @cached_property
    def log_ratio(self) -> FloatArray:
        """The limit of log P(N = n + 1) − log P(N = n)."""
        return -np.log1p(1 / (self.dispersion * self.mean))

    @cached_property
    def log_zero(self) -> FloatArray:
        """The formula of log P(N = n) for n ≥ 1, evaluated at n = 0."""
        return np.log(self.positive_scale) - np.log1p(self.dispersion * self.mean) / self.dispersion

    def compute_tail_start(
        self, power: FloatArray | float = 0.0, log_decay: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the n above which P(N = n) n^`power` exp(n `log_decay`) is negligible."""
        # A Chernoff bound on the tail of a gamma distribution with the same shape and rate.
        shape = 1 / self.dispersion + power
        tail = shape + TAIL_EXPONENT + np.sqrt(2 * TAIL_EXPONENT * shape)
        return tail / -(self.log_ratio + log_decay)

    def compute_log_node_factor(self, index: int | IntArray) -> FloatArray:
        """Return the log of a node's weight times its binomial coefficient in P(N = n)."""
        node, size = ABUNDANCE_NODES[index], 1 / self.dispersion
        log_binomial = gammaln(node + size) - gammaln(size) - gammaln(node + 1)
        return log_binomial + np.log(NODE_WEIGHTS[index])

    def compute_log_weights(self) -> tuple[FloatArray, FloatArray]:
        """Return the nodes n up to the tail, and on a first axis log(weight × P(N = n))."""
        count = np.searchsorted(ABUNDANCE_NODES[:-1], np.max(self.compute_tail_start())) + 1
        indices = np.arange(count).reshape(-1, *[1] * np.ndim(self.log_ratio))
        log_powers = self.log_zero + ABUNDANCE_NODES[indices] * self.log_ratio
        return ABUNDANCE_NODES[:count], log_powers + self.compute_log_node_factor(indices)

    def sample_positive_counts(
        self, time_rng: Generator, rate_rng: Generator, count_rng: Generator
    ) -> IntArray:
        """Draw N given N > 0: the first unit arrives at a time in (0, 1), and the rest follow it.

        With three distinct streams, the leading draws do not depend on the array's length.
        """
        mean, dispersion = self.mean, self.dispersion
        uniform = time_rng.random(mean.shape) * self._untruncated_presence
        elapsed_mean = np.expm1(-dispersion * np.log1p(-uniform)) / dispersion
        scale = dispersion * np.maximum(mean - elapsed_mean, 0) / (1 + dispersion * elapsed_mean)
        return 1 + count_rng.poisson(rate_rng.gamma(1 + 1 / dispersion, scale))

    def sample_counts(self, rng: Generator) -> IntArray:
        counts = self.sample_positive_counts(rng, rng, rng)
        return counts * (rng.random(counts.shape) < self.presence)


class _NodeTerms(NamedTuple):
    """One node's terms, for the leading rows of a `_NodeSum` that still need it."""

    log_weight: FloatArray
    """Row × draw."""
    detection: FloatArray
    """Entry × draw: 1 − (1 − r)^n."""
    counts: sparse.csr_array
    """Row × entry."""


class _NodeSum:
    """Sums over N for cells × draw, in float32. Rows are the cells by descending node count.

    `counts` is cell × row of `detection`. The weights include the factor exp(n `log_decay`), and
    the rest of a summand must grow no faster than n^`power`.
    """

    def __init__(
        self,
        abundance: AbundanceDistribution,
        detection: FloatArray,
        counts: sparse.csr_array,
        power: FloatArray | float,
        log_decay: FloatArray | float = 0.0,
    ) -> None:
        tail_start = abundance.compute_tail_start(power, log_decay).max(axis=1)
        order = np.argsort(-tail_start)
        self.row_of_cell = np.argsort(order)
        self._abundance, self._tail_start = abundance, tail_start
        self._log_zero = abundance.log_zero[order].astype(np.float32)
        self._log_ratio = (abundance.log_ratio + log_decay)[order].astype(np.float32)
        self._counts = counts[order].astype(np.float32)
        self._detection = detection.astype(np.float32)[self._counts.indices]

    def __iter__(self) -> Iterator[_NodeTerms]:
        detections, counts = [self._detection], self._counts
        row_count = len(self._tail_start)
        for index, node in enumerate(ABUNDANCE_NODES.tolist()):
            indptr = counts.indptr[: row_count + 1]
            entries = slice(indptr[-1])
            if index:
                first, second = detections[0][entries], detections[-1][entries]
                detections = [*detections, second + first * (1 - second)][-NODE_LAG:]
            log_weight = self._log_zero[:row_count] + node * self._log_ratio[:row_count]
            log_weight += self._abundance.compute_log_node_factor(index).astype(np.float32)
            columns = np.arange(indptr[-1], dtype=indptr.dtype)
            leading_counts = sparse.csr_array((counts.data[entries], columns, indptr))
            yield _NodeTerms(log_weight, detections[-1], leading_counts)
            if not (row_count := int(np.sum(self._tail_start > node))):
                return


class RoyleNicholsModel(OccupancyModel):
    """The state is λ, `detection` is r, and `extra[0]` is the heterogeneity."""

    @property
    def predictor_scales(self) -> tuple[str, str]:
        return "log intensity", "logit individual detection"

    def compute_state(self, predictor: FloatArray) -> FloatArray:
        return np.exp(np.clip(predictor, -MAX_ABS_LOG_STATE, MAX_ABS_LOG_STATE))

    def compute_presence(self, state: FloatArray, extra: FloatArray) -> FloatArray:
        return AbundanceDistribution(state, extra[0]).presence

    def compute_weights(self, state: FloatArray, extra: FloatArray) -> FloatArray:
        return self.compute_presence(state, extra)

    def compute_incidence(self, parameters: SiteParameters) -> FloatArray:
        return _get_abundance(parameters).compute_incidence(parameters.cumulative_detection)

    def compute_conditional_presence(self, parameters: SiteParameters) -> FloatArray:
        return _get_abundance(parameters).compute_conditional_presence(parameters.log_nondetection)

    def sample_latent_counts(self, parameters: SiteParameters, rng: Generator) -> IntArray:
        return _get_abundance(parameters).sample_counts(rng)

    def simulate_observations(
        self, parameters: SiteParameters, visit_site: IntArray, rng: Generator
    ) -> IntArray:
        return np.minimum(super().simulate_observations(parameters, visit_site, rng), 1)

    def compute_visit_detection(
        self, parameters: SiteParameters, site_of_visit: IntArray
    ) -> FloatArray:
        return _get_abundance(parameters).compute_visit_detection(
            parameters.detection, site_of_visit
        )

    def compute_history_log_likelihood(
        self,
        parameters: SiteParameters,
        site_cells: CellIndex,
        visit_cells: CellIndex,
        detection_counts: sparse.csr_array,
    ) -> FloatArray:
        detection = parameters.detection[visit_cells]
        log_missed = parameters.log_nondetection[site_cells]
        log_missed = np.minimum(log_missed - detection_counts @ np.log1p(-detection), 0)
        abundance = AbundanceDistribution(parameters.state[site_cells], parameters.extra[0])
        totals = detection_counts.sum(axis=1)[:, None]
        nodes = _NodeSum(abundance, detection, detection_counts, totals, log_missed)
        # A running log-sum-exp, since the likelihood of a long history underflows.
        maximum = np.full(log_missed.shape, -np.inf, np.float32)
        scaled_sum = np.zeros_like(maximum)
        for log_weight, node_detection, counts in nodes:
            rows, log_term = slice(len(log_weight)), log_weight + counts @ np.log(node_detection)
            new_maximum = np.maximum(maximum[rows], log_term)
            scaled_sum[rows] *= _compute_clipped_exp(maximum[rows] - new_maximum)
            scaled_sum[rows] += _compute_clipped_exp(log_term - new_maximum)
            maximum[rows] = new_maximum
        return (maximum + np.log(scaled_sum, dtype=float))[nodes.row_of_cell]

    def compute_detection_moments(
        self,
        parameters: SiteParameters,
        site_cells: CellIndex,
        visit_cells: CellIndex,
        visit_counts: sparse.csr_array,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        abundance = AbundanceDistribution(parameters.state[site_cells], parameters.extra[0])
        nodes = _NodeSum(abundance, parameters.detection[visit_cells], visit_counts, power=4.0)
        log_nondetection = parameters.log_nondetection[site_cells][np.argsort(nodes.row_of_cell)]
        sums = np.zeros((5, *log_nondetection.shape))
        for node, (log_weight, p, counts) in zip(ABUNDANCE_NODES, nodes, strict=False):
            rows, weight = slice(len(log_weight)), np.exp(log_weight, dtype=float)
            k1, k2, k3, k4 = (k.astype(float) for k in compute_count_cumulants(p, counts))
            second = k2 + k1 * k1
            third = k3 + k1 * (2 * k2 + second)
            fourth = k4 + k1 * (3 * k3 + third) + 3 * k2 * second
            p_positive = -np.expm1(node * log_nondetection[rows])
            for total, moment in zip(sums, (p_positive, k1, second, third, fourth), strict=True):
                total[rows] += weight * moment
        mean, second, third, fourth = (sums[1:] / sums[0])[:, nodes.row_of_cell]
        fourth += mean * (mean * (6 * second - 3 * mean * mean) - 4 * third)
        return mean, np.maximum(second - mean * mean, 0), fourth


def _compute_clipped_exp(values: FloatArray) -> FloatArray:
    """Avoid subnormal float32 results, which are slow."""
    return np.exp(np.maximum(values, -30))


_ABUNDANCE_CACHE = WeakKeyDictionary[SiteParameters, AbundanceDistribution]()


def _get_abundance(parameters: SiteParameters) -> AbundanceDistribution:
    """Return one distribution for each `parameters`, so that its cached terms are shared."""
    abundance = AbundanceDistribution(parameters.state, parameters.extra[0])
    return _ABUNDANCE_CACHE.setdefault(parameters, abundance)


ADAPTIVE_OCCUPANCY = RoyleNicholsModel(
    "occupancy", "occupancy", heterogeneity_prior=ClippedNormal(0.7, 1.8, 0, 12)
)
ROYLE_NICHOLS = RoyleNicholsModel(
    "Royle–Nichols occupancy", "occupancy", heterogeneity_prior=ClippedNormal(1.5, 1.5, 1, 12)
)
