"""The variance that species add by sharing sites, where a site spans all seasons.

`shared_sites` explains the method. Here the log-likelihood of a species at a site is that of its
whole series, so the seasons of a site are never treated as replicates.
"""

import numpy as np
from scipy import sparse

from hillside.array_types import FloatArray
from hillside.posterior.histories import find_distinct_histories
from hillside.posterior.jackknife import MAX_BUCKETS, MIN_DEGREES_OF_FREEDOM
from hillside.posterior.predictive import DrawBatch, FittedModel


class SeasonJackknife:
    """Accumulates the covariance of statistics with the log-likelihood at each site."""

    def __init__(self, fitted: FittedModel) -> None:
        axis = fitted.records.seasons
        assert axis is not None
        groups, self._histories = fitted.groups, find_distinct_histories(fitted)
        entries, site_count = groups.site_detections, len(axis.sites)
        bucket = np.arange(groups.species_count) % MAX_BUCKETS
        bucket_count = min(groups.species_count, MAX_BUCKETS) + 1
        self._to_buckets = np.eye(bucket_count)[bucket].T
        self._groups_to_sites = sparse.csr_array(
            (np.ones(len(axis.site_index)), (axis.site_index, groups.group_of_site))
        )
        rows = axis.site_index[entries.column] * bucket_count + bucket[entries.species]
        self._histories_to_sites = sparse.csr_array(
            (np.ones(len(entries)), (rows, self._histories.history_of_entry)),
            shape=(site_count * bucket_count, len(self._histories)),
        )
        self._degrees_of_freedom = max(site_count - 1, MIN_DEGREES_OF_FREEDOM)
        self._moments: FloatArray = np.zeros(())
        self._statistics: list[FloatArray] = []

    def add_batch(self, batch: DrawBatch, log_factors: FloatArray, statistics: FloatArray) -> None:
        """`log_factors` is as in `StateBatch`, and `statistics` is draw × statistic."""
        empty, change = self._histories.compute_log_ratios(batch)
        by_group = self._sum_into_buckets(empty, batch)
        terms = self._sum_into_buckets(log_factors.T, batch)
        terms += (self._groups_to_sites @ by_group.reshape(len(empty), -1)).reshape(terms.shape)
        terms += (self._histories_to_sites @ change).reshape(terms.shape)
        factors = np.column_stack([statistics, np.ones(len(statistics))])
        self._moments = self._moments + np.tensordot(terms, factors, 1)
        self._statistics.append(statistics)

    def _sum_into_buckets(self, values: FloatArray, batch: DrawBatch) -> FloatArray:
        """Sum the slots of row × slot × draw. The last bucket holds the unobserved species."""
        count = self._to_buckets.shape[1]
        sums = self._to_buckets @ values[:, :count]
        sums[:, -1] = (values[:, count:] * batch.multiplicity[count:]).sum(axis=1)
        return sums

    def compute_cross_variances(self) -> FloatArray:
        """Return Σⱼ (Σᵢ cᵢⱼ)² − Σ cᵢⱼ² for each statistic. It may be negative."""
        statistics = np.concatenate(self._statistics)
        influence = self._moments[..., :-1] - self._moments[..., -1:] * statistics.mean(axis=0)
        influence = (influence - influence.mean(axis=0)) / len(statistics)
        return (influence.sum(axis=1) ** 2).sum(axis=0) - (influence**2).sum(axis=(0, 1))

    def sample_noise(
        self, variances: FloatArray, draw_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Draw from Student's t, since `variances` are estimated from the sites."""
        noise = rng.standard_t(self._degrees_of_freedom, (draw_count, *variances.shape))
        return noise * np.sqrt(np.maximum(variances, 0))
