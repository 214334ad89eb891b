"""The named state of the kernels. Species arrays are block × coefficient × lane.

`theta` is always species' coefficients, in the order of `SpeciesEffects.names`.
"""

from typing import Any, NamedTuple

import numpy as np

from hillside.array_types import FloatArray
from hillside.inference.mcmc.likelihood import Scratch
from hillside.inference.mcmc.random_layout import RandomLayout
from hillside.inference.mcmc.trait_layout import TraitLayout, TraitState
from hillside.inference.simd.jit import compile_inline
from hillside.inference.simd.vector import LANE_COUNT, Array
from hillside.models.priors import ClippedNormal

SHARED_NAMES = "skew", "heterogeneity"
SKEW, HETEROGENEITY = range(len(SHARED_NAMES))


class KernelModel(NamedTuple):
    """The parts of a `ModelSpec` that kernels read."""

    coefficient_count: int
    detection_index: int
    """The index of the detection intercept, which is correlated with the state intercept at 0."""
    observed_count: int
    observed_block_count: int
    unobserved_shape: int
    """The negative binomial size of the number of unobserved species; 0 if there are none."""
    is_correlated: bool
    has_log_link: bool
    uses_coordinate_moves: bool
    """Whether a slope's joint update leaves the other coefficients unchanged."""
    mean_location: Array
    mean_scale: float
    sd_scale: float
    correlation_shape: float
    has_skew: bool
    has_heterogeneity: bool
    skew_prior: ClippedNormal
    heterogeneity_prior: ClippedNormal
    """The prior of a shared parameter that the model lacks is clipped to 0."""
    shared_level_count: int
    """The number of random intercepts that species share, padding included."""
    stores_all_species: bool
    """Whether updates need every unobserved species, and not only their sufficient statistics."""
    traits: TraitLayout


@compile_inline
def clip_latent(prior: ClippedNormal, latent: float) -> float:
    return min(max(latent, prior.lower), prior.upper)


@compile_inline
def count_active_blocks(model: KernelModel, unobserved_count: int) -> int:
    return model.observed_block_count + (unobserved_count + LANE_COUNT - 1) // LANE_COUNT


class Hyperparameters(NamedTuple):
    """Named views on the last axis of `vector`."""

    vector: Array
    mean: Array
    sd: Array
    correlation: Array
    """Length 1: the correlation of the two intercepts."""


def count_hyperparameters(model: KernelModel) -> int:
    return 2 * model.coefficient_count + 1


def count_offsets(model: KernelModel) -> int:
    return model.coefficient_count if len(model.traits.coefficient_index) else 0


def view_hyperparameters(vector: Array) -> Hyperparameters:
    """Split the last axis of `vector` into views. Only this function defines the layout."""
    return Hyperparameters(vector, *np.split(vector, [vector.shape[-1] // 2, -1], axis=-1))


def list_intercept_indices(model: KernelModel) -> list[int]:
    """List the indices in `Hyperparameters.vector` that describe the two intercepts."""
    _, mean, sd, correlation = view_hyperparameters(np.arange(count_hyperparameters(model)))
    intercepts = [0, model.detection_index]
    return [*mean[intercepts], *sd[intercepts]] + [*correlation] * model.is_correlated


def allocate_hyperparameters(model: KernelModel) -> Hyperparameters:
    return view_hyperparameters(np.zeros(count_hyperparameters(model)))


class SufficientStatistics(NamedTuple):
    """Sums over species of the deviations θ − μ, by coefficient."""

    sums: Array
    squares: Array
    cross_product: Array
    """Length 1: the sum of products of the two intercepts' deviations."""


class Surrogate(NamedTuple):
    """A quadratic approximation of each species' log-likelihood, used only in proposals."""

    anchor: Array
    """The expansion point."""
    gradient: Array
    curvature: Array
    """Block × (coefficient × coefficient) × lane: the negative Hessian."""


def compute_heterogeneity_basis[T: (float, FloatArray)](heterogeneity: T) -> tuple[T, ...]:
    """Return the predictors of `HeterogeneityRegression`: three below 1, two above, two steps.

    Near 0, the data can fix the mean abundance h²λ, so that log λ is linear in log h.
    """
    bridge = np.minimum(heterogeneity, 1.0)
    log_bridge, excess = 0.1 * np.log1p(bridge / 0.002), np.log1p(0.5 * (heterogeneity - bridge))
    return bridge, bridge**2, log_bridge, excess, excess**2, np.sign(bridge), np.sign(excess)


MODE_COUNT = 3


@compile_inline
def find_mode[T: (float, FloatArray)](prior: ClippedNormal, latent: T) -> Any:
    """Return 0 at the heterogeneity's lower bound, 1 up to a value of 1, and 2 above.

    The posterior can have a mode in each of these ranges.
    """
    return 1 * (latent > prior.lower) + 1 * (latent > 1.0)


class HeterogeneityRegression(NamedTuple):
    """Slopes on `compute_heterogeneity_basis`, whose terms are the first axis of each array."""

    center: Array
    """The values of the terms at which `ModeTuning.surrogate` applies."""
    anchor: Array
    gradient: Array
    hyperparameters: Array
    mean_hyperparameters: Array
    """The fitted values at `center`."""


class ModeJump(NamedTuple):
    """How a jump enters or leaves a mode of the heterogeneity."""

    probability: float
    """That of proposing this mode. It is 0 if warm-up rarely visited it."""
    location: float
    scale: float
    """The normal proposal of the latent heterogeneity."""
    factor: Array
    inverse_factor: Array
    """Map standardized residuals of the hyperparameters to this mode's residuals, and back."""
    log_determinant: float


class ModeTuning(NamedTuple):
    """The tuning within one range of `find_mode`."""

    surrogate: Surrogate
    trajectory_length: Array
    """Block × lane: the length of an HMC trajectory, as a rotation angle."""
    leapfrog_step_count: Array
    """By block."""
    proposal_factor: Array
    """Move × hyperparameter × hyperparameter: the Cholesky factor of a joint proposal."""
    surrogate_step_count: Array
    """By move: the number of Metropolis steps on the surrogate posterior in one proposal.
    It is 0 where the surrogates would mislead."""
    move_interval: Array
    """By move: the number of sweeps between attempts."""
    overrelaxation: Hyperparameters
    """The lag-1 correlation, in (−1, 0], of each hyperparameter's conditional update."""
    jump: ModeJump


class Tuning(NamedTuple):
    constant: ModeTuning
    bridge: ModeTuning
    abundance: ModeTuning
    regression: HeterogeneityRegression
    community_step_count: int
    """The number of updates of the unobserved species and the hyperparameters in each sweep."""
    heterogeneity_step_count: int
    """The number of joint moves of the heterogeneity in each sweep."""
    jump_count: int
    """The number of further such moves that propose a mode."""
    random_interval: int
    """The number of sweeps between the random intercepts' updates that evaluate the likelihood."""


@compile_inline
def get_mode_tuning(tuning: Tuning, mode: int) -> ModeTuning:
    return tuning.abundance if mode == 2 else tuning.bridge if mode == 1 else tuning.constant


class EffectSurrogate(NamedTuple):
    """The terms of `random_updates`, as block × row × lane. Shared effects have one block."""

    curvature: Array
    linear_term: Array


class RandomTuning(NamedTuple):
    """The tuning of random intercepts, which each chain adapts in place during warm-up."""

    shared: EffectSurrogate
    by_species: EffectSurrogate
    step_size: Array
    """Block × lane, for HMC. The last row is that of the shared effects."""
    sd_step: Array
    """By term: the typical length of a proposed step of its SD."""
    slope_step: Array
    """The same for each of `RandomLayout.confounded_slopes`."""


class EffectWorkspace(NamedTuple):
    """Temporary row × lane arrays for the shared effects, or those of one block of species."""

    values: Array
    momentum: Array
    gradient: Array
    squares: Array


class RandomIntercepts(NamedTuple):
    """What only the updates of random intercepts and of collinear columns read."""

    layout: RandomLayout
    tuning: RandomTuning
    shared: EffectWorkspace
    by_species: EffectWorkspace
    collinear: Array
    """Three rows, over the coefficients and then the levels."""


class SpeciesState(NamedTuple):
    """The blocks of observed species, then those of unobserved species."""

    theta: Array
    gradient: Array
    log_likelihood: Array


class Workspace(NamedTuple):
    """Temporary arrays for one block of species."""

    factor: Array
    center: Array
    force: Array
    position: Array
    momentum: Array
    uniforms: Array


class HyperparameterWorkspace(NamedTuple):
    """Temporary arrays for hyperparameter updates."""

    proposal: Hyperparameters
    candidate: Hyperparameters
    mode: Hyperparameters
    direction: Hyperparameters
    statistics: SufficientStatistics


RUNNING, CANCELLED, LIMIT_EXCEEDED = range(3)
COUNTERS_DTYPE = np.dtype(
    [
        ("unobserved_count", np.int64),
        ("unobserved_budget", np.int64),  # How many more the chain may draw, over all sweeps,
        ("unobserved_allowance", np.int64),  # beyond this many in each sweep.
        ("sweep_count", np.int64),
        ("status", np.int64),  # RUNNING, CANCELLED or LIMIT_EXCEEDED.
    ]
)


class ChainState(NamedTuple):
    current: SpeciesState
    proposed: SpeciesState
    whitened: Array
    linear_terms: Array
    """Block × lane: the surrogate's linear term in a coordinate move; 0 in the empty block."""
    species_mask: Array
    """Block × lane: 1 for a species and 0 for padding."""
    hyperparameters: Hyperparameters
    shared: Array
    """The latent values of `SHARED_NAMES`, before clipping."""
    random_sd: Array
    """By random term."""
    species_effects: Array
    """Block × level × lane: the random intercepts by species. The shared ones are in `scratch`."""
    traits: TraitState
    offsets: Array
    """Shaped like `theta`, or with no rows: the effect of each species' traits."""
    anchor_shift: Array
    """The part of each observed species' random effects that its coefficients could replace."""
    surrogate: Surrogate
    """`ModeTuning.surrogate` at the current heterogeneity, minus `anchor_shift` and `offsets`."""
    lane_statistics: SufficientStatistics
    """Partial sums in each lane."""
    counters: Any
    """A mutable record of `COUNTERS_DTYPE`."""
    step_size: Array
    """Block × lane: the HMC step size, as a rotation angle."""
    proposal_scale: Array
    """By move: the multiplier of `ModeTuning.proposal_factor`."""
    heterogeneity_step: Array
    """The typical length of a proposed step of the heterogeneity, then of its logarithm."""
    workspace: Workspace
    scratch: Scratch


class Trace(NamedTuple):
    """Retained draws, on the first axis. `gradient` and `log_likelihood` are for warm-up only."""

    hyperparameters: Array
    shared: Array
    """The clipped values of `SHARED_NAMES`."""
    log_likelihood: Array
    """The total over the observed species."""
    unobserved_count: Array
    theta: Array
    random_sd: Array
    shared_effects: Array
    species_effects: Array
    trait_coefficients: Array
    offsets: Array
    """They are included in `theta`."""
    mean_state: Array
    gradient: Array
