"""The likelihood of each species' detection history at each site, with duplicates merged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from hillside.array_types import FloatArray, IntArray
from hillside.models.occupancy import CellIndex, OccupancyModel
from hillside.posterior.predictive import DrawBatch, FittedModel

MAX_CHUNK_CELLS = 500_000
MIN_LOG_LIKELIHOOD = -700.0


@dataclass(frozen=True, eq=False)
class DetectionHistories:
    """The distinct non-empty histories: a species, and its detections by visit type."""

    history_of_entry: IntArray
    """The history of each entry of `SiteGroups.site_detections`."""
    site_cells: CellIndex
    """Each history's group and species."""
    visit_cells: CellIndex
    detection_counts: sparse.csr_array
    """History × visit cell."""

    def __len__(self) -> int:
        return len(self.site_cells[0])

    def compute_log_likelihoods(self, batch: DrawBatch) -> tuple[FloatArray, FloatArray]:
        """Return the empty history's as group × slot × draw, and the others' as history × draw."""
        observation = batch.spec.observation
        assert isinstance(observation, OccupancyModel)
        # Sums over abundance hold many history × draw arrays at once.
        chunk_count = self.detection_counts.nnz * len(batch.draw_indices) // MAX_CHUNK_CELLS + 1
        group, species = self.site_cells
        nonempty = np.vstack(
            [
                observation.compute_history_log_likelihood(
                    batch.parameters,
                    (group[rows], species[rows]),
                    self.visit_cells,
                    self.detection_counts[rows],
                )
                for rows in np.array_split(np.arange(len(self)), min(chunk_count, len(self)))
            ]
        )
        return np.log1p(-np.minimum(batch.incidence, np.nextafter(1, 0))), nonempty

    def compute_log_ratios(self, batch: DrawBatch) -> tuple[FloatArray, FloatArray]:
        """As `compute_log_likelihoods`, with each non-empty history relative to the empty one."""
        empty, nonempty = self.compute_log_likelihoods(batch)
        return empty, np.maximum(nonempty, MIN_LOG_LIKELIHOOD) - empty[self.site_cells]


def find_distinct_histories(fitted: FittedModel) -> DetectionHistories:
    groups, records = fitted.groups, fitted.records
    detections, entries = records.detections, groups.site_detections
    site_count, species_count = len(records.sites), groups.species_count
    entry = np.searchsorted(
        entries.species.astype(np.int64) * site_count + entries.column,
        detections.species.astype(np.int64) * site_count + records.visit_site[detections.column],
    )
    cell, cells = pd.factorize(
        groups.type_of_visit[detections.column] * species_count + detections.species
    )
    counts = sparse.csr_array(
        (detections.value.astype(np.int64), (entry, cell)), shape=(len(entries), len(cells))
    )
    # Rows are compared by a 64-bit hash, since they have unequal numbers of cells.
    hashes = pd.util.hash_array(counts.data * len(cells) + counts.indices)
    _, first, history_of_entry = np.unique(
        np.add.reduceat(hashes, counts.indptr[:-1]), return_index=True, return_inverse=True
    )
    # In order of appearance, so that neighbouring histories read neighbouring memory.
    order = np.argsort(first)
    first = first[order]
    return DetectionHistories(
        history_of_entry=np.argsort(order)[history_of_entry],
        site_cells=(groups.group_of_site[entries.column[first]], entries.species[first]),
        visit_cells=np.divmod(cells, species_count),
        detection_counts=counts[first].astype(float),
    )
