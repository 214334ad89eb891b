"""The sites that species occupy in each season, drawn given the data and each posterior draw."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from hillside.array_types import FloatArray, IntArray
from hillside.inference.seasons.layout import (
    build_detection_flags,
    count_workspace_rows,
    find_schedules,
)
from hillside.inference.seasons.states import SiteSeries, sample_occupied_counts
from hillside.inference.simd.jit import report_compilation
from hillside.inference.simd.vector import (
    LANE_COUNT,
    allocate_lanes,
    count_blocks,
    pack_blocks,
    unpack_blocks,
)
from hillside.models.persistence import compute_gaps
from hillside.posterior.predictive import DrawBatch, FittedModel
from hillside.posterior.trends import compute_slope_weights

_MIN_OCCUPANCY = 1e-12


@dataclass(frozen=True, eq=False)
class StateBatch:
    """The first axis of each array indexes the draws of a `DrawBatch`."""

    occupied_counts: FloatArray
    """Draw × replicate × group × season × slot."""
    log_factors: FloatArray
    """Draw × slot × site: what persistence adds to the log-likelihood."""
    detection: FloatArray
    species_trends: FloatArray
    """As in `SeasonDraws`."""


class StateSampler:
    """Converts batches of draws of a model on `complete_seasons` records to `StateBatch`es."""

    def __init__(self, fitted: FittedModel, group_of_site: IntArray, replicate_count: int) -> None:
        records, groups = fitted.records, fitted.groups
        axis = records.seasons
        assert axis is not None
        season_count, species_count = len(axis.times), groups.species_count
        schedules = find_schedules(groups, season_count)
        self._order = np.argsort(schedules.schedule_of_site, kind="stable")
        schedule = schedules.schedule_of_site[self._order]
        flags = build_detection_flags(groups, np.arange(species_count))
        flags = flags.reshape(len(flags), -1, season_count)[:, self._order].reshape(len(flags), -1)
        self._sites = SiteSeries(
            schedules.groups[schedule],
            np.diff(schedules.profile[schedule], prepend=-1) != 0,
            group_of_site[self._order],
            pack_blocks(flags.astype(np.float32), len(flags) // LANE_COUNT),
            compute_gaps(axis.times),
        )
        self._workspace = allocate_lanes(1 + count_workspace_rows(season_count, len(groups)))
        self._shape = replicate_count, int(group_of_site.max()) + 1, season_count
        row = group_of_site[axis.site_index] * season_count + axis.season_index
        self._site_mean = _build_mean_matrix(row, groups.group_of_site, np.ones(len(row)))
        self._visit_mean = _build_mean_matrix(
            axis.season_index[records.visit_site], groups.type_of_visit, records.repeats
        )
        self._slope_weights = compute_slope_weights(axis.times)

    def sample_states(self, batch: DrawBatch, rng: np.random.Generator) -> StateBatch:
        presence, groups = batch.weights, batch.groups
        _, slot_count, draw_count = presence.shape
        missed = np.maximum(1 - batch.incidence / presence, 0)
        rows = np.stack([presence, 1 - presence, missed], axis=1, dtype=np.float32)
        (replicate_count, group_count, season_count), site_count = self._shape, len(self._order)
        occupied = np.zeros((draw_count, *self._shape, slot_count), np.float32)
        log_factors = np.zeros((draw_count, slot_count, site_count), np.float32)
        for draw, multiplicity in enumerate(batch.species.multiplicity):
            used = slice(int(np.count_nonzero(multiplicity)))
            block_count = count_blocks(used.stop)
            counts = allocate_lanes(replicate_count, block_count, group_count, season_count)
            factors = allocate_lanes(block_count, site_count)
            logits = batch.species.coefficients[draw, used, batch.spec.effects.extra]
            with report_compilation():
                sample_occupied_counts(
                    self._sites,
                    pack_blocks(rows[:, :, used, draw].reshape(-1, used.stop).T, block_count),
                    pack_blocks(logits, block_count),
                    self._workspace,
                    rng,
                    counts,
                    factors,
                )
            by_slot = np.moveaxis(counts, 1, -2).reshape(*self._shape, -1)
            occupied[draw, ..., used] = by_slot[..., used]
            log_factors[draw, used][:, self._order] = unpack_blocks(factors)[used]

        observed = slice(groups.species_count)
        by_visit = batch.spec.observation.compute_visit_detection(
            batch.parameters, groups.group_of_visit_type
        )
        detection = _apply_matrix(self._visit_mean, by_visit[:, observed])
        expected = _apply_matrix(self._site_mean, presence[:, observed])
        expected = logit(expected.clip(_MIN_OCCUPANCY, 1 - _MIN_OCCUPANCY))
        trends = self._slope_weights @ expected.reshape(draw_count, group_count, season_count, -1)
        return StateBatch(occupied, log_factors, detection, trends)


def _build_mean_matrix(
    row: IntArray, column: IntArray, weights: FloatArray | IntArray
) -> sparse.csr_array:
    return sparse.csr_array((weights / np.bincount(row, weights)[row], (row, column)))


def _apply_matrix(matrix: sparse.csr_array, values: FloatArray) -> FloatArray:
    """Multiply row × species × draw `values`, and move the draws to the first axis."""
    product = matrix @ values.reshape(len(values), -1)
    return np.moveaxis(product.reshape(-1, *values.shape[1:]), -1, 0)
