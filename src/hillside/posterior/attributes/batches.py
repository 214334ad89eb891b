"""Batches of posterior draws, placed in a tree or in trait space.

The model treats species as independent, but relatives share habitats. A clade's probability of
presence is therefore that for independent species, times a ratio that the surveyed sites show.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hillside.array_types import FloatArray
from hillside.diversity.attribute import AttributeDiversity
from hillside.diversity.measure import DiversityMeasure
from hillside.diversity.phylogenetic import PhylogeneticDiversity, find_detected_clades
from hillside.diversity.slots import SpeciesSlots
from hillside.models.site_groups import SiteGroups
from hillside.posterior.predictive import DrawBatch

_MIN_PROBABILITY = 1e-30


def move_rows_last(values: NDArray[np.generic]) -> FloatArray:
    """Convert row × slot × draw, as in `DrawBatch`, to slot × draw × row."""
    return np.moveaxis(values, 0, -1).astype(np.float32, order="C")


class AttributeSampler:
    """Converts each `DrawBatch` of one fit to an `AttributeBatch`."""

    def __init__(
        self, groups: SiteGroups, measure: DiversityMeasure, rng: np.random.Generator
    ) -> None:
        assert isinstance(measure, AttributeDiversity)
        self.groups, self.measure, self.rng = groups, measure, rng
        self.has_clades = isinstance(measure, PhylogeneticDiversity)
        if isinstance(measure, PhylogeneticDiversity):
            site_count = len(groups.group_of_site)
            is_detected = find_detected_clades(measure.tree, groups.site_detections, site_count)
            nodes, sites = np.nonzero(is_detected)
            shape = len(is_detected), len(groups)
            cells, rows = np.unique(
                np.ravel_multi_index((nodes, groups.group_of_site[sites]), shape),
                return_inverse=True,
            )
            self._nodes, self._groups = np.unravel_index(cells, shape)
            self._sites_of_cell = sparse.csr_array(
                (np.ones(len(rows), np.float32), (rows, sites)), shape=(len(cells), site_count)
            )

    def sample_batch(self, batch: DrawBatch) -> AttributeBatch:
        slots = SpeciesSlots.sample_donors(batch.multiplicity, self.measure.donor_weights, self.rng)
        return AttributeBatch(self, batch, slots)

    def compute_cooccurrence(
        self, presence: FloatArray, slots: SpeciesSlots, site_weights: FloatArray
    ) -> FloatArray:
        """Return the entities' presence given the data, over that of independent species.

        `presence` is conditional on no detection, as entity × draw × group. `site_weights` is
        site × draw, and sums to 1 over sites.
        """
        group_weights = np.zeros((len(self.groups), site_weights.shape[1]), np.float32)
        np.add.at(group_weights, self.groups.group_of_site, site_weights)
        realized = np.vecdot(presence, group_weights.T)
        is_clade = self._nodes >= slots.observed_count
        entities = self._nodes + is_clade * (len(slots.donors) - slots.observed_count)
        detected = (self._sites_of_cell @ site_weights) * (1 - presence[entities, :, self._groups])
        starts = np.flatnonzero(np.diff(entities, prepend=-1))
        realized[entities[starts]] += np.add.reduceat(detected, starts)
        return self.compute_ratio_to_independent(realized, slots)

    def compute_ratio_to_independent(self, presence: FloatArray, slots: SpeciesSlots) -> FloatArray:
        """Divide entity × draw by the presence that its slots would give if independent."""
        presence = np.maximum(presence[..., None], _MIN_PROBABILITY)
        return presence / self.measure.expand_presence(presence[: len(slots.donors)], slots)


@dataclass(frozen=True, eq=False)
class AttributeBatch:
    """Ratios are entity × draw × 1, or None for a measure without clades."""

    sampler: AttributeSampler
    draws: DrawBatch
    slots: SpeciesSlots

    def sample_cooccurrence(self, unsurveyed_fraction: float = 1.0) -> FloatArray | None:
        """Draw the ratio over all sites, by a Bayesian bootstrap of the surveyed ones."""
        if not self.sampler.has_clades:
            return None
        shape = len(self.draws.groups.group_of_site), len(self.draws.draw_indices)
        weights = self.sampler.rng.standard_exponential(shape, dtype=np.float32)
        weights = 1 + unsurveyed_fraction**0.5 * (weights - 1)
        weights /= weights.sum(axis=0)
        return self.sampler.compute_cooccurrence(self._conditional_presence, self.slots, weights)

    @cached_property
    def residual_cooccurrence(self) -> FloatArray | None:
        """The part of the ratio that the model's covariates do not explain."""
        if (cooccurrence := self.sample_cooccurrence()) is None:
            return None
        draws, site_counts = self.draws, self.draws.groups.site_counts
        presence = move_rows_last(draws.spec.observation.compute_presence(draws.state, draws.extra))
        proportions = (site_counts / site_counts.sum()).astype(np.float32)
        expected = self.sampler.measure.expand_presence(presence, self.slots) @ proportions
        return cooccurrence / self.sampler.compute_ratio_to_independent(expected, self.slots)

    def expand_site_weights(self, weights: FloatArray) -> FloatArray:
        """Convert the weights at given covariates, as row × slot × draw, to those of entities."""
        measure = self.sampler.measure
        cooccurrence = self.residual_cooccurrence if measure.is_incidence else None
        return measure.expand_weights(move_rows_last(weights), self.slots, cooccurrence)

    @cached_property
    def _conditional_presence(self) -> FloatArray:
        presence = move_rows_last(self.draws.conditional_presence)
        return self.sampler.measure.expand_presence(presence, self.slots)
