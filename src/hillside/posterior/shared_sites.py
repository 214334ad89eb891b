"""Mean site richness, and the variance that species add by sharing sites.

The likelihood treats species as independent, but a rich site is rich in many at once. The influence
of species i at site j on the posterior mean of T is cᵢⱼ = Cov(T, log-likelihoodᵢⱼ), and the
infinitesimal jackknife over sites (Giordano & Broderick 2023) gives the variance Σⱼ (Σᵢ cᵢⱼ)². The
posterior holds the terms Σ cᵢⱼ² already. The rest, if positive, is added to the variance of log T.
"""

from dataclasses import replace

import numpy as np

from hillside.array_types import FloatArray, IntArray
from hillside.posterior.finite_area import sample_occupied_units
from hillside.posterior.histories import MIN_LOG_LIKELIHOOD, find_distinct_histories
from hillside.posterior.predictive import MIN_SUMMARY_DRAWS, DrawBatch
from hillside.posterior.summary import FitSummary, SummaryStep
from hillside.posterior.widening import ANCHOR_ORDERS, SiteVariance

MAX_HISTORY_DRAWS = 4_000_000
"""Above this many histories × draws, the draws are thinned."""


class SharedSiteVariance(SummaryStep):
    """A `SiteVariance` for the region and, if it is finite, for the area."""

    def initialize_state(self) -> None:
        self.rng = self.request.create_rng("shared sites")
        self._measure = replace(self.request.measure, orders=ANCHOR_ORDERS)
        name = self.pipeline.method_name
        self._methods = [name] + [f"{name}-area"] * bool(self.fitted.survey.total_units)
        self._moments: list[FloatArray] = []
        self._statistic_sums: FloatArray = np.zeros(len(self._methods) * (len(ANCHOR_ORDERS) + 1))
        self._draw_count = 0
        if self.fitted.spec.has_shared_sites:
            self._histories = find_distinct_histories(self.fitted)
            draw_count = max(MAX_HISTORY_DRAWS // len(self._histories), MIN_SUMMARY_DRAWS)
            self._batch_step = max(len(self.fitted.select_summary_draws()) // draw_count, 1)

    def add_batch(self, batch: DrawBatch) -> None:
        weights = [self._compute_statistics(batch, batch.mean_presence, 1)]
        if total_units := self.fitted.survey.total_units:
            occupied = sample_occupied_units(batch, total_units, None, self.rng)
            weights.append(self._compute_statistics(batch, occupied, total_units))
        statistics = np.stack(weights, axis=1)
        if self.fitted.spec.has_shared_sites and not len(self.batches) % self._batch_step:
            self._add_moments(batch, np.log(statistics.reshape(len(statistics), -1)))
        self.batches.append(statistics)

    def _compute_statistics(
        self, batch: DrawBatch, weights: FloatArray | IntArray, unit_count: int
    ) -> FloatArray:
        """Return draw × (Hill numbers at `ANCHOR_ORDERS`, then mean site richness)."""
        site_richness = np.vecdot(weights.T, batch.multiplicity.T) / unit_count
        return np.column_stack([batch.compute_diversity(self._measure, weights.T), site_richness])

    def _add_moments(self, batch: DrawBatch, statistics: FloatArray) -> None:
        """Add to the sums over draws of each log-likelihood times (each statistic, then 1)."""
        empty, nonempty = self._histories.compute_log_likelihoods(batch)
        observed_count = self.groups.species_count
        # Unobserved species have no identity across draws, so they count as one species.
        unobserved = (empty[:, observed_count:] * batch.multiplicity[observed_count:]).sum(axis=1)
        empty = np.concatenate([empty[:, :observed_count], unobserved[:, None]], axis=1)
        factors = np.column_stack([statistics, np.ones(len(statistics))])
        moments = [empty @ factors, np.maximum(nonempty, MIN_LOG_LIKELIHOOD) @ factors]
        for new, total in zip(moments, self._moments, strict=False):
            new += total
        self._moments = moments
        self._statistic_sums = self._statistic_sums + statistics.sum(axis=0)
        self._draw_count += len(statistics)

    def write_results(self, summary: FitSummary) -> None:
        draws = np.concatenate(self.batches)
        variances = np.zeros(draws[0].size)
        if self._moments:
            means = self._statistic_sums / self._draw_count
            for index, mean in enumerate(means):
                empty, nonempty = (
                    (moments[..., index] - mean * moments[..., -1]) / self._draw_count
                    for moments in self._moments
                )
                variances[index] = self._compute_cross_variance(empty, nonempty)
        variances = np.maximum(variances, 0).reshape(draws.shape[1:])
        incidences = self.fitted.survey.compute_frequencies().counts
        if not self.fitted.spec.has_unobserved_species:
            variances[:, 0] = 0  # Noise in richness could exceed the length of the list.
        corrections = self._compute_corrections(draws, incidences)
        detected_count = int(np.count_nonzero(incidences))
        for index, method in enumerate(self._methods):
            summary.site_variances[method] = SiteVariance(
                variances[index], corrections[index], draws[:, index], detected_count
            )

    def _compute_corrections(self, draws: FloatArray, incidences: IntArray) -> FloatArray:
        """Return `SiteVariance.correction`, as method × statistic."""
        if not self.fitted.spec.has_shared_sites:
            return np.zeros(draws.shape[1:])
        proportions = incidences / len(self.groups.group_of_site)
        diversity = self._measure.compute_diversity(proportions, 1, np.arange(len(incidences)))
        observed = np.append(diversity, proportions.sum())
        weight = np.minimum(self.fitted.posterior.shared["heterogeneity"], 1).mean()
        corrections = weight * np.log(np.median(draws, axis=0) / observed)
        if not self.fitted.spec.has_unobserved_species:
            corrections[:, 0] = 0
        return corrections

    def _compute_cross_variance(self, empty: FloatArray, nonempty: FloatArray) -> float:
        """Return Σⱼ (Σᵢ cᵢⱼ)² − Σ cᵢⱼ², with each species' c centred over sites.

        c is `nonempty` by history where there is a detection, and elsewhere `empty`, which is
        group × species.
        """
        groups, histories = self.groups, self._histories
        site_count, entry_history = len(groups.group_of_site), histories.history_of_entry
        replaced = empty[histories.site_cells]
        change, site_counts = nonempty - replaced, np.bincount(entry_history)
        by_site = empty.sum(axis=1)[groups.group_of_site]
        by_site += np.bincount(groups.site_detections.column, change[entry_history], site_count)
        by_species = groups.site_counts @ empty
        by_species += np.bincount(histories.site_cells[1], site_counts * change, empty.shape[1])
        squares = groups.site_counts @ (empty**2).sum(axis=1)
        squares += site_counts @ (nonempty**2 - replaced**2)
        return float(site_count * by_site.var() - squares + by_species @ by_species / site_count)
