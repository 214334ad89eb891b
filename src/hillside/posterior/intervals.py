"""Medians, standard deviations and equal-tailed intervals of posterior draws."""

from collections.abc import Sequence

import numpy as np

from hillside.array_types import FloatArray, IntArray
from hillside.results.method_result import Diversity


def compute_interval(draws: FloatArray | IntArray, level: float) -> FloatArray:
    """Return the median, lower and upper bound over the last axis, on a new first axis.

    Each is an order statistic, so counts remain integers. The bounds round outwards.
    """
    ordered = np.sort(draws, axis=-1)
    last = ordered.shape[-1] - 1
    tail = max(int((last + 2) * (1 - level) / 2 + 1e-9) - 1, 0)
    return np.moveaxis(ordered[..., [last // 2, tail, last - tail]], -1, 0).astype(float)


def compute_mid_median(draws: FloatArray) -> float:
    """Return the median of the mid-distribution, which is continuous for discrete draws."""
    values, counts = np.unique(draws, return_counts=True)
    return float(np.interp(len(draws) / 2, np.cumsum(counts) - counts / 2, values))


def build_interval_columns(
    name: str, draws: FloatArray | IntArray, level: float
) -> dict[str, FloatArray]:
    """Build the median and interval columns of `name`. The last axis indexes draws."""
    names = ("estimate", "lower", "upper")
    if name != "estimate":
        names = (name, f"{name}_lower", f"{name}_upper")
    return dict(zip(names, compute_interval(draws, level), strict=True))


def summarize_diversity(
    hill: FloatArray, orders: Sequence[float], level: float
) -> tuple[Diversity, ...]:
    """Summarise draws of Hill numbers whose last axis indexes `orders`."""
    draws = hill.reshape(-1, len(orders)).T
    median, lower, upper = compute_interval(draws, level).tolist()
    rows = zip(orders, median, draws.std(axis=1, ddof=1).tolist(), lower, upper, strict=True)
    return tuple(Diversity(*row) for row in rows)


def build_hill_columns(
    hill: FloatArray, orders: Sequence[float], level: float
) -> dict[str, FloatArray]:
    """Build the `pool_hill_q` columns from row × draw × order.

    They describe all the species that such sites draw from, so they can exceed a site's richness.
    """
    columns: dict[str, FloatArray] = {}
    for index, q in enumerate(orders):
        columns |= build_interval_columns(f"pool_hill_{q:g}", hill[..., index], level)
    return columns


def compute_quantile_indices(count: int, length: int) -> IntArray:
    """Return the midpoints of `count` equal intervals of `range(length)`."""
    return ((np.arange(count) + 0.5) * length / count).astype(np.int64)
