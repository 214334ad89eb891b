"""Find a proposal close to the posterior, and a grid that is accurate where the posterior lies."""

from dataclasses import dataclass, replace

import numpy as np

from hillside.array_types import FloatArray, IntArray
from hillside.errors import ConvergenceError
from hillside.inference.quadrature.proposal import (
    StudentMixture,
    build_single_component,
    combine_mixtures,
    compute_effective_size,
    fit_mixture,
)
from hillside.inference.quadrature.target import MarginalModel, Target
from hillside.messages import format_option

COARSE_SAMPLE_SIZE = 256
FINE_SAMPLE_SIZE, LATE_SAMPLE_SIZE = 1280, 5120
MAX_EARLY_ROUNDS = 10
GRID_POINTS = 96
COARSE_NODE_STEP, FINE_NODE_STEP = 2.0, 0.45
MAX_FINE_STEP_SPECIES, LARGE_TABLE_NODE_STEP = 1500, 0.8
"""With more species, fewer tables save more time than coarser rounding costs."""
CHECKED_TABLE_COUNT = 2
MAX_UNTHINNED_SPECIES, THINNING_STEP = 600, 3
MAX_ROUNDS = 40
TOLERANCE = 0.05
"""Maximum SD, over posterior draws, of the change in log posterior on a finer grid."""
REFINEMENT_FACTOR = 1.35
MAX_RESOLUTION = 6.0
MIN_NODE_POINTS, MAX_NODE_POINTS, NODE_ESS = 30, 6000, 80
MIN_NODE_MASS, NODE_MASS_POWER = 0.005, 0.7


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Points from a proposal, with the log of posterior over proposal density."""

    points: FloatArray
    log_weights: FloatArray
    detection_probability: FloatArray

    @classmethod
    def from_proposal(
        cls, target: Target, proposal: StudentMixture, count: int, rng: np.random.Generator
    ) -> ImportanceSample:
        points = proposal.sample_points(count, rng)
        log_density, detection_probability = target.compute_log_density(points)
        return cls(
            points, log_density - proposal.compute_log_density(points), detection_probability
        )

    def __getitem__(self, indices: IntArray) -> ImportanceSample:
        return ImportanceSample(*(values[indices] for values in vars(self).values()))

    def compute_weights(self, power: float = 1.0) -> FloatArray:
        return np.exp(power * (self.log_weights - self.log_weights.max()))

    def compute_efficiency(self, power: float = 1.0) -> float:
        return compute_effective_size(self.compute_weights(power)) / len(self.points)

    def fit_proposal(self, min_efficiency: float) -> StudentMixture:
        """Fit a proposal to weights tempered until their efficiency is `min_efficiency`."""
        power = 1.0
        while power > 1e-9 and self.compute_efficiency(power) < min_efficiency:
            power *= 0.8
        return fit_mixture(self.points, self.compute_weights(power))

    def resample_indices(self, count: int, rng: np.random.Generator) -> IntArray:
        """Draw `count` ascending indices by systematic resampling."""
        cumulative = np.cumsum(self.compute_weights())
        return np.searchsorted(
            cumulative, (np.arange(count) + rng.random()) * cumulative[-1] / count
        )


def pool_samples(samples: list[ImportanceSample]) -> ImportanceSample:
    """Concatenate `samples`, which must have the same target."""
    fields = zip(*(vars(each).values() for each in samples), strict=True)
    return ImportanceSample(*map(np.concatenate, fields))


def refit_proposal(target: Target, samples: list[ImportanceSample]) -> StudentMixture:
    """Fit a mixture to the latest points, separately for each node of any heterogeneity.

    With few visits, the heterogeneity trades off against both means. Each node then has a mode of
    its own, and a fit to all the points misses those of little mass.
    """
    if not target.model.spec.observation.heterogeneity_prior:
        return samples[-1].fit_proposal(0.1)
    sample = pool_samples(samples)
    heterogeneity = target.model.layout.to_hyperparameters(sample.points).heterogeneity
    nodes, weights = target.nodes.round_values(heterogeneity), sample.compute_weights()
    mixtures, masses = [], []
    for node in np.unique(nodes):
        indices = np.flatnonzero((nodes == node) & np.isfinite(sample.log_weights))
        if len(indices) >= MIN_NODE_POINTS:
            recent = indices[-MAX_NODE_POINTS:]
            mixtures.append(sample[recent].fit_proposal(min(NODE_ESS / len(recent), 0.4)))
            masses.append(weights[indices].sum() / weights.sum())
    # Nodes of little mass get extra proposals, since that mass may be underestimated.
    shares = (np.array(masses) + MIN_NODE_MASS) ** NODE_MASS_POWER
    return combine_mixtures(mixtures, shares / shares.sum())


def adapt_proposal(
    model: MarginalModel, rng: np.random.Generator
) -> tuple[Target, StudentMixture, ImportanceSample]:
    proposal = _fit_coarse_proposal(model, rng)
    # The Hill numbers of a few species would show the spacing of a coarse grid.
    resolution = float(np.clip(4 / np.sqrt(model.observed_count), 1, 2))
    is_large = model.observed_count > MAX_FINE_STEP_SPECIES
    node_step = LARGE_TABLE_NODE_STEP if is_large else FINE_NODE_STEP
    target, previous_efficiency = None, 0.0
    for round_index in range(MAX_ROUNDS):
        if target is None:
            grid_points = proposal.sample_points(GRID_POINTS, rng)
            target, samples = model.build_target(grid_points, resolution, node_step), []
        # A posterior that is this hard to fit has ridges or modes that need more components.
        is_late = round_index >= MAX_EARLY_ROUNDS
        sample_size = LATE_SAMPLE_SIZE if is_late else FINE_SAMPLE_SIZE
        sample = ImportanceSample.from_proposal(target, proposal, sample_size, rng)
        samples.append(sample)
        proposal = refit_proposal(target, samples) if is_late else sample.fit_proposal(0.25)
        efficiency = sample.compute_efficiency()
        has_plateaued = (0.03 if is_late else 0.15) < efficiency < 1.15 * previous_efficiency
        if has_plateaued or efficiency > 0.45 * model.efficiency_factor:
            points = sample.points[sample.resample_indices(GRID_POINTS, rng)]
            if target.nodes.is_resolved(model.layout.to_hyperparameters(points).heterogeneity):
                if _is_grid_accurate(target, points, resolution):
                    return target, proposal, sample
                resolution *= REFINEMENT_FACTOR
            if resolution > MAX_RESOLUTION:
                break
            target = None
        previous_efficiency = efficiency
    raise ConvergenceError(
        "The occupancy model's posterior could not be integrated accurately. One species may be "
        "an extreme outlier: check the data for errors, or try "
        f"{format_option('correlation', False)}."
    )


def _is_grid_accurate(target: Target, points: FloatArray, resolution: float) -> bool:
    """Compare the log posterior on a finer grid, at the `points` of the most used tables."""
    model = target.model
    refined = model.build_target(points, resolution * REFINEMENT_FACTOR, target.nodes.step)
    refined = replace(refined, nodes=target.nodes)
    rounded = target.nodes.round_values(model.layout.to_hyperparameters(points).heterogeneity)
    values, counts = np.unique(rounded, return_counts=True)
    points = points[np.isin(rounded, values[np.argsort(counts)[-CHECKED_TABLE_COUNT:]])]
    change = refined.compute_log_density(points)[0] - target.compute_log_density(points)[0]
    has_underflow = any(table.has_underflow for table in refined.tables.values())
    return bool(np.isfinite(change).all() and change.std() < TOLERANCE and not has_underflow)


def _fit_coarse_proposal(model: MarginalModel, rng: np.random.Generator) -> StudentMixture:
    """With many species, start from the cheaper and wider posterior of a fraction of them."""
    if model.observed_count > MAX_UNTHINNED_SPECIES:
        thinned = MarginalModel(model.site_counts.thin_species(THINNING_STEP), model.spec)
        proposal = _fit_coarse_proposal(thinned, rng)
    else:
        proposal = build_single_component(*model.estimate_initial_point())
    for round_index in range(MAX_ROUNDS):
        if round_index % 2 == 0:  # Tables cost more than points, and serve two rounds.
            grid_points = proposal.sample_points(GRID_POINTS // 3, rng)
            target = model.build_target(grid_points, 1.0, COARSE_NODE_STEP)
        sample = ImportanceSample.from_proposal(target, proposal, COARSE_SAMPLE_SIZE, rng)
        proposal = sample.fit_proposal(0.15)
        if sample.compute_efficiency() > 0.12:
            break
    return proposal
