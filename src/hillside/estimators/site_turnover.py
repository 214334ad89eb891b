"""A test of whether the sites that were surveyed late differ from those that were surveyed early.

If they do, a comparison of seasons at the sites that each surveyed confounds time with sites.
"""

import numpy as np

from hillside.array_types import BoolArray
from hillside.data.survey import Records

MAX_CLUSTERS = 128
SIGN_FLIP_COUNT = 999


def compute_site_turnover_p_value(
    records: Records, species_count: int, is_selected: BoolArray, rng: np.random.Generator
) -> float:
    """Test whether detections within a season depend on the mean time of a site's surveys.

    The statistic is the squared norm, over species, of their covariance within seasons, which no
    change over time affects. Its null distribution flips the signs of clusters of whole sites.
    `is_selected` is a mask of `SeasonAxis.sites`.
    """
    axis = records.seasons
    assert axis is not None
    is_surveyed = axis.is_surveyed & is_selected[:, None]
    sizes = np.maximum(is_surveyed.sum(axis=0), 1)
    site_times = (axis.is_surveyed @ axis.times / axis.is_surveyed.sum(axis=1))[:, None]
    deviations = is_surveyed * (site_times - (is_surveyed * site_times).sum(axis=0) / sizes)
    if np.allclose(deviations, 0):
        return 1.0
    clusters = rng.permutation(len(axis.sites)) % MAX_CLUSTERS
    cells = records.site_detections
    sites, seasons = axis.site_index[cells.column], axis.season_index[cells.column]
    frequencies = np.zeros((len(sizes), species_count))
    np.add.at(frequencies, (seasons, cells.species), is_selected[sites] / sizes[seasons])
    cluster_deviations = np.zeros((MAX_CLUSTERS, len(sizes)))
    np.add.at(cluster_deviations, clusters, deviations)
    scores = -cluster_deviations @ frequencies
    np.add.at(scores, (clusters[sites], cells.species), deviations[sites, seasons])
    products = scores @ scores.T
    signs = rng.choice([-1.0, 1.0], (SIGN_FLIP_COUNT, MAX_CLUSTERS))
    # Equal signs reproduce the statistic but for rounding error, and must count as extreme.
    is_extreme = np.vecdot(signs @ products, signs) >= products.sum() - 1e-9 * np.trace(products)
    return float((1 + is_extreme.sum()) / (1 + SIGN_FLIP_COUNT))
