"""The quadrature grid, with spacing adapted to the data and the hyperparameters.

The trapezoid rule converges geometrically for smooth integrands, and still does after a smooth
change of variable. So nodes are evenly spaced in the integral of a smooth density, which is high
wherever a species' likelihood or a plausible community is narrow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hillside.array_types import FloatArray
from hillside.inference.quadrature.histories import AbundanceHistories, ConstantHistories
from hillside.inference.quadrature.hyperparameters import Hyperparameters
from hillside.models.skew import compute_log_skew_ratio, compute_skew_moments

type FloatType = type[np.floating[Any]]

LIKELIHOOD_STEP = 1.6
"""The largest step, in SDs of the narrowest possible likelihood."""
COMMUNITY_STEP = 1.9
"""The largest step, in SDs of a community. Narrower communities are widened to this limit."""
NEGLIGIBLE_SD = 0.6
"""S species cannot resolve an SD below about (their likelihoods' width) / S^¼."""
STEP_GROWTH_RATE = 0.3
"""Increase of the step per unit distance from a narrow community's mean."""
TAIL_SDS = 6.0
BATCH_CELLS = 250_000
"""Densities are made in batches of about this many cells, which stay in a processor's cache."""
MAX_LOG_DENSITY = 3.0
"""Above the peak of any standardised density; it bounds rounding errors."""


@dataclass(frozen=True, eq=False)
class GridAxis:
    nodes: FloatArray
    steps: FloatArray
    min_sds: FloatArray
    """The smallest integrable community SD, for a mean at each node."""

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, part: slice) -> GridAxis:
        return GridAxis(self.nodes[part], self.steps[part], self.min_sds[part])

    def shift_nodes(self, offset: float) -> GridAxis:
        """Move each node by `offset` steps, by a second-order Taylor expansion."""
        steps = self.steps * np.exp(offset * np.gradient(np.log(self.steps)))
        nodes = self.nodes + offset * (self.steps + steps) / 2
        return GridAxis(nodes, steps, self.interpolate_min_sd(nodes))

    def interpolate_min_sd(self, mean: FloatArray) -> FloatArray:
        return np.interp(mean, self.nodes, self.min_sds)


def fit_axis(
    information: Callable[[FloatArray], FloatArray],
    logits: FloatArray,
    *,
    mean: FloatArray,
    sd: FloatArray,
    conditional_sd: FloatArray,
    species_count: int,
    resolution: float,
) -> GridAxis:
    """Fit an axis to species near `logits` and to communities with these means and SDs."""
    negligible = NEGLIGIBLE_SD / (resolution * species_count**0.25 * np.sqrt(information(mean) + 1))
    min_step = COMMUNITY_STEP * np.maximum(conditional_sd, negligible)
    low = min((mean - TAIL_SDS * sd).min(), logits.min() - 4)
    high = max((mean + TAIL_SDS * sd).max(), logits.max() + 4)

    center, core_width = np.median(mean), mean.std() + min_step.min()
    ends = np.arcsinh((np.array([low, high]) - center) / core_width)
    mesh = center + core_width * np.sinh(np.linspace(ends[0], ends[1], 256))
    squared_step = min_step**2 + (STEP_GROWTH_RATE * (mesh[:, None] - mean)) ** 2
    # A soft maximum: all but the narrowest few communities get their required step.
    community = np.sqrt(4 * (1 / squared_step**2).mean(axis=1))
    density = resolution * np.sqrt(information(mesh) / LIKELIHOOD_STEP**2 + community)

    position = np.append(0, np.cumsum(np.diff(mesh) * (density[1:] + density[:-1]) / 2))
    node_positions = np.arange(0.5, position[-1] - 0.25)
    before, nodes, after = (
        np.interp(node_positions + shift, position, mesh) for shift in (-0.25, 0, 0.25)
    )
    # The likelihood takes part of the precision that a step resolves. Additional `resolution` is
    # split equally between narrower communities and a smaller error.
    residual_precision = (COMMUNITY_STEP * density) ** 2 / resolution - information(mesh)
    return GridAxis(nodes, 2 * (after - before), np.interp(nodes, mesh, residual_precision**-0.5))


@dataclass(frozen=True, eq=False)
class Grid:
    state: GridAxis
    detection: GridAxis

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state), len(self.detection)

    def compute_precision(self, hyperparameters: Hyperparameters) -> FloatArray:
        mean = hyperparameters.mean
        min_sd = [
            self.state.interpolate_min_sd(mean[:, 0]),
            self.detection.interpolate_min_sd(mean[:, 1]),
        ]
        return hyperparameters.compute_precision(np.column_stack(min_sd))

    def iterate_densities(
        self, hyperparameters: Hyperparameters, dtype: FloatType
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield batches of densities over the normal peak, as state × detection × community."""
        # Centring keeps single precision from cancelling.
        center = np.sort(hyperparameters.mean, axis=0)[len(hyperparameters) // 2]
        u = np.repeat(self.state.nodes - center[0], self.shape[1])
        v = np.tile(self.detection.nodes - center[1], self.shape[0])
        monomials = np.column_stack([u * u, u * v, v * v, u, v, np.ones_like(u)]).astype(dtype)

        precision, offset = self.compute_precision(hyperparameters), hyperparameters.mean - center
        linear = np.einsum("bij,bj->bi", precision, offset)
        quadratic = precision.reshape(-1, 4)[:, [0, 1, 3]] * [-0.5, -1, -0.5]
        terms = np.column_stack([quadratic, linear, -0.5 * np.vecdot(linear, offset)]).astype(dtype)

        log_ratio = None
        if hyperparameters.skew.any():
            scores = (self.state.nodes[:, None] - hyperparameters.mean[:, 0]).astype(dtype)
            scores /= compute_marginal_sd(precision, axis=0)
            log_ratio = compute_log_skew_ratio(scores, hyperparameters.skew.astype(dtype))

        size = max(32, BATCH_CELLS // len(u) // 16 * 16)
        for start in range(0, len(terms), size):
            batch = slice(start, start + size)
            log_density = (monomials @ terms[batch].T).reshape(*self.shape, -1)
            if log_ratio is not None:
                log_density += log_ratio[:, None, batch]
            yield batch, compute_clamped_exp(log_density)

    def compute_log_mean_density(self, hyperparameters: Hyperparameters) -> FloatArray:
        batches = self.iterate_densities(hyperparameters, np.float64)
        return np.log(sum(density.sum(axis=-1) for _, density in batches) / len(hyperparameters))


def compute_marginal_sd(precision: FloatArray, axis: int) -> FloatArray:
    """Compute the SD of one coordinate from a batch of 2 × 2 precision matrices."""
    (a, b), (_, d) = precision.transpose(1, 2, 0)
    return np.sqrt((a if axis else d) / (a * d - b * b))


def compute_log_floor(dtype: FloatType) -> float:
    """A product of two numbers above this is never subnormal, which would be very slow."""
    return 0.48 * float(np.log(np.finfo(dtype).tiny))


def compute_clamped_exp(logs: FloatArray) -> FloatArray:
    return np.exp(
        np.clip(logs, compute_log_floor(logs.dtype.type), MAX_LOG_DENSITY, out=logs), out=logs
    )


def fit_grid(
    constant: ConstantHistories,
    abundance: AbundanceHistories | None,
    hyperparameters: Hyperparameters,
    resolution: float,
) -> Grid:
    """Fit a grid that serves `constant`, and `abundance` if it is given."""
    mean, sd, skew = hyperparameters.mean, hyperparameters.sd, hyperparameters.skew
    conditional_sd = hyperparameters.compute_conditional_sd()
    # The shorter tail of a skewed distribution sets the step.
    conditional_sd[:, 0] *= np.exp(-np.abs(skew)) / compute_skew_moments(skew)[1]

    def compute_state_information(state: FloatArray) -> FloatArray:
        information = constant.compute_occupancy_information(state)
        if abundance is None:
            return information
        # The likelihood has a ridge of constant λr, which a fine step on one axis resolves.
        center, slope = (
            np.median(mean, axis=0),
            np.median(hyperparameters.rho * sd[:, 1] / sd[:, 0]),
        )
        offsets = np.median(conditional_sd[:, 1]) * np.array([[-1.5], [0], [1.5]])
        detection = center[1] + slope * (state - center[0]) + offsets
        return np.hypot(information, abundance.compute_state_information(state, detection).mean(0))

    informations = compute_state_information, constant.compute_detection_information
    return Grid(
        *(
            fit_axis(
                information,
                constant.estimate_naive_logits()[:, axis],
                mean=mean[:, axis],
                sd=sd[:, axis],
                conditional_sd=conditional_sd[:, axis],
                species_count=len(constant.species_history),
                resolution=resolution,
            )
            for axis, information in enumerate(informations)
        )
    )
