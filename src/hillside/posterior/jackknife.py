"""The covariance that species add to posterior means by sharing sites, for many statistics at once.

`shared_sites` explains the method. Here the influences cᵢⱼ are vectors, so the result is a matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hillside.array_types import FloatArray
from hillside.posterior.histories import find_distinct_histories
from hillside.posterior.predictive import MIN_SUMMARY_DRAWS, DrawBatch, FittedModel

MAX_HISTORY_DRAWS = 2_000_000
"""Above this many histories × draws, the draws are thinned."""
MAX_BUCKETS = 64
"""Species are summed into buckets, so that memory does not grow as sites × species."""
MAX_LEVERAGE = 0.5
MIN_DEGREES_OF_FREEDOM = 3
RANK_TOLERANCE = 1e-4


class DrawShifts(NamedTuple):
    scores: FloatArray
    """Draw × rank: an orthonormal basis of the centred statistics."""
    noise: FloatArray
    """Rank × draw."""

    def shift_values(self, values: FloatArray) -> FloatArray:
        """Move `values`, whose last axis indexes draws, along their regression on `scores`."""
        return values + values @ self.scores @ self.noise


class SiteJackknife:
    """Accumulates the covariance of statistics with the log-likelihood at each site."""

    def __init__(self, fitted: FittedModel, draw_count: int) -> None:
        self._fitted, self._histories = fitted, find_distinct_histories(fitted)
        max_draws = max(MAX_HISTORY_DRAWS // len(self._histories), MIN_SUMMARY_DRAWS)
        self._batch_step, self._batch_count = max(draw_count // max_draws, 1), 0
        species_count = fitted.groups.species_count
        self._bucket_of_species = np.arange(species_count) % MAX_BUCKETS
        self._species_to_buckets = np.eye(min(species_count, MAX_BUCKETS))[self._bucket_of_species]
        self._moments = [np.zeros(()), np.zeros(())]
        self._statistics: list[FloatArray] = []
        basis, singular_values, _ = np.linalg.svd(fitted.design.site_matrix, full_matrices=False)
        basis = basis[:, singular_values > RANK_TOLERANCE * singular_values[0]]
        self._leverages = np.minimum((basis**2).sum(axis=1), MAX_LEVERAGE)
        self._degrees_of_freedom = max(len(basis) - basis.shape[1], MIN_DEGREES_OF_FREEDOM)

    def add_batch(self, batch: DrawBatch, statistics: FloatArray) -> None:
        """`statistics` is draw × statistic."""
        self._batch_count += 1
        if (self._batch_count - 1) % self._batch_step:
            return
        empty, change = self._histories.compute_log_ratios(batch)
        observed_count = len(self._bucket_of_species)
        # Unobserved species have no identity across draws, so they form one more bucket.
        unobserved = (empty[:, observed_count:] * batch.multiplicity[observed_count:]).sum(axis=1)
        by_bucket = self._species_to_buckets.T @ empty[:, :observed_count]
        by_bucket = np.concatenate([by_bucket, unobserved[:, None]], axis=1)
        factors = np.column_stack([statistics, np.ones(len(statistics))])
        moments = [np.tensordot(by_bucket, factors, 1), change @ factors]
        self._moments = list(map(np.add, self._moments, moments, strict=True))
        self._statistics.append(statistics)

    def compute_cross_covariance(self, combinations: FloatArray) -> FloatArray:
        """Return Σⱼ (Σᵢ cᵢⱼ)(Σᵢ cᵢⱼ)ᵀ − Σ cᵢⱼ cᵢⱼᵀ for `statistics @ combinations`."""
        groups, histories = self._fitted.groups, self._histories
        statistics = np.concatenate(self._statistics)
        centering = np.vstack([combinations, -statistics.mean(axis=0) @ combinations])
        empty, change = (np.tensordot(m, centering / len(statistics), 1) for m in self._moments)
        influence, entries = empty[groups.group_of_site], groups.site_detections
        site_count, bucket_count, _ = influence.shape
        cells = entries.column * bucket_count + self._bucket_of_species[entries.species]
        scatter = sparse.csr_array(
            (np.ones(len(entries)), (cells, histories.history_of_entry)),
            shape=(site_count * bucket_count, len(histories)),
        )
        influence += (scatter @ change).reshape(influence.shape)
        influence -= influence.mean(axis=0)
        # A fitted site's residual is too small by this factor (MacKinnon & White 1985, HC2).
        influence /= np.sqrt(1 - self._leverages)[:, None, None]
        by_site, by_cell = influence.sum(axis=1), influence.reshape(-1, influence.shape[-1])
        return by_site.T @ by_site - by_cell.T @ by_cell

    def sample_shifts(
        self, first_index: int, statistics: FloatArray, rng: np.random.Generator
    ) -> DrawShifts:
        """Draw noise with the positive part of the cross covariance of `statistics`.

        They are draw × statistic: all draws of those from `first_index` on.
        """
        draw_count, statistic_count = statistics.shape
        scores, scales, axes = np.linalg.svd(statistics - statistics.mean(0), full_matrices=False)
        rank = int(np.sum(scales > RANK_TOLERANCE * max(scales[0], 1)))
        if not rank:
            return DrawShifts(scores[:, :0], np.zeros((0, draw_count)))
        whitening = np.zeros((self._statistics[0].shape[1], rank))
        whitening[first_index : first_index + statistic_count] = axes[:rank].T / scales[:rank]
        variances, directions = np.linalg.eigh(self.compute_cross_covariance(whitening))
        # Student's t, since the covariance is estimated from the sites.
        chi_square = rng.chisquare(self._degrees_of_freedom, draw_count)
        noise = rng.standard_normal((rank, draw_count))
        noise *= np.sqrt(self._degrees_of_freedom / chi_square)
        noise = directions * np.sqrt(np.maximum(variances, 0)) @ noise
        return DrawShifts(scores[:, :rank], noise)
