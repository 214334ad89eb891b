"""One Markov chain: its arrays, its initial state and its restart."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import compress

import numpy as np

from hillside.array_types import FloatArray
from hillside.errors import ConvergenceError
from hillside.inference.mcmc.adaptation import list_move_indices
from hillside.inference.mcmc.data_layout import PackedObservations
from hillside.inference.mcmc.heterogeneity_adaptation import find_trapped_chains
from hillside.inference.mcmc.likelihood import (
    allocate_scratch,
)
from hillside.inference.mcmc.random_layout import RandomLayout
from hillside.inference.mcmc.state import (
    CANCELLED,
    COUNTERS_DTYPE,
    HETEROGENEITY,
    LIMIT_EXCEEDED,
    SHARED_NAMES,
    SKEW,
    ChainState,
    EffectSurrogate,
    EffectWorkspace,
    HyperparameterWorkspace,
    KernelModel,
    RandomIntercepts,
    RandomTuning,
    SpeciesState,
    SufficientStatistics,
    Surrogate,
    Trace,
    Tuning,
    Workspace,
    allocate_hyperparameters,
    count_hyperparameters,
    count_offsets,
    view_hyperparameters,
)
from hillside.inference.mcmc.sweeps import run_sweeps
from hillside.inference.mcmc.trait_layout import allocate_trait_state
from hillside.inference.simd import vector as simd
from hillside.inference.simd.vector import allocate_lanes
from hillside.messages import format_option

_BASE_UNOBSERVED_CAPACITY = 16_384
_FULL_UNOBSERVED_CAPACITY = 131_072
_MAX_UNOBSERVED_EFFECTS = 100_000_000
# The latent heterogeneity of each chain, minus its lower bound.
_INITIAL_EXCESSES = 0.4, 1.3, 2.4, -1.0


@dataclass(frozen=True, eq=False)
class Chain:
    """One Markov chain, with its own state and random stream."""

    data: PackedObservations
    model: KernelModel
    layout: RandomLayout
    random_tuning: RandomTuning
    state: ChainState
    rng: np.random.Generator

    def fill_trace(
        self, tuning: Tuning, trace: Trace, thinning: int, learning_rate: float = 0.0
    ) -> Trace:
        """Advance the chain until `trace` is full, and return `trace`."""
        model, state, size = self.model, self.state, self.model.coefficient_count
        statistics = SufficientStatistics(np.zeros(size), np.zeros(size), np.zeros(1))
        buffers = [allocate_hyperparameters(model) for _ in range(4)]
        workspace = HyperparameterWorkspace._make([*buffers, statistics])
        random = self._allocate_random_intercepts()
        traits = model.traits if count_offsets(model) else None
        run_sweeps(
            self.data,
            model,
            tuning,
            state,
            workspace,
            random,
            traits,
            trace,
            thinning,
            learning_rate,
            self.rng,
        )
        if state.counters.status == LIMIT_EXCEEDED:
            raise ConvergenceError(
                "The model did not converge: so few species were detected more than once that the "
                "data set almost no limit on the number of unobserved species. Survey more, "
                f"tighten the priors, or use {format_option('unseen', False)} if the species list "
                "is complete."
            )
        if state.counters.status == CANCELLED:
            raise CancelledError
        _remove_collinear_shifts(self.layout, trace)
        trace.trait_coefficients[:] -= trace.trait_coefficients @ model.traits.null_projection
        return trace

    def _allocate_random_intercepts(self) -> RandomIntercepts | None:
        layout = self.layout
        if not len(layout.direction_index):
            return None
        row_counts = len(layout.shared_row_terms), len(layout.species_row_terms)
        shared, by_species = (EffectWorkspace._make(allocate_lanes(4, n)) for n in row_counts)
        collinear = np.zeros((3, sum(layout.projection.shape)))
        return RandomIntercepts(layout, self.random_tuning, shared, by_species, collinear)


def _remove_collinear_shifts(layout: RandomLayout, trace: Trace) -> None:
    """Remove the part of the means that only their prior determines, from them and from `theta`.

    For tuning, also add to the means the part of the shared effects that they could replace.
    """
    mean = view_hyperparameters(trace.hyperparameters).mean
    if layout.null_basis.size:
        shift = mean @ layout.null_basis @ layout.null_basis.T
        mean -= shift
        trace.theta[:] -= shift[:, None, :, None].astype(np.float32)
    if len(trace.gradient):
        shared_effects = trace.shared_effects.reshape(len(mean), -1)
        mean += shared_effects @ layout.projection.T[: shared_effects.shape[1]]


def allocate_trace(
    model: KernelModel,
    layout: RandomLayout,
    draw_count: int,
    block_count: int,
    *,
    is_warmup: bool = False,
) -> Trace:
    return Trace(
        hyperparameters=np.zeros((draw_count, count_hyperparameters(model))),
        shared=np.zeros((draw_count, len(SHARED_NAMES))),
        log_likelihood=np.zeros(draw_count),
        unobserved_count=np.zeros(draw_count, dtype=np.int64),
        theta=allocate_lanes(draw_count, block_count, model.coefficient_count),
        random_sd=np.zeros((draw_count, len(layout.term_start))),
        shared_effects=allocate_lanes(draw_count, len(layout.shared_row_terms)),
        species_effects=allocate_lanes(
            0 if is_warmup else draw_count, block_count, len(layout.species_row_terms)
        ),
        trait_coefficients=np.zeros((draw_count, len(model.traits.coefficient_index))),
        offsets=allocate_lanes(0 if is_warmup else draw_count, block_count, count_offsets(model)),
        mean_state=allocate_lanes(draw_count, block_count),
        gradient=allocate_lanes(
            draw_count if is_warmup else 0, block_count, model.coefficient_count
        ),
    )


def allocate_chain_state(
    data: PackedObservations, model: KernelModel, layout: RandomLayout
) -> ChainState:
    size, observed_block_count = model.coefficient_count, model.observed_block_count
    block_count, level_count = observed_block_count, len(layout.species_row_terms)
    if model.unobserved_shape:
        capacity = (
            _FULL_UNOBSERVED_CAPACITY if model.stores_all_species else _BASE_UNOBSERVED_CAPACITY
        )
        capacity = min(capacity, _MAX_UNOBSERVED_EFFECTS // max(level_count, 1))
        block_count += simd.count_blocks(capacity) + 4 * observed_block_count
    current, proposed = (
        SpeciesState(
            theta=allocate_lanes(block_count, size),
            gradient=allocate_lanes(observed_block_count + 1, size),
            log_likelihood=allocate_lanes(block_count, dtype=np.float64),
        )
        for _ in range(2)
    )
    species_mask = allocate_lanes(block_count)
    species_mask.reshape(-1)[: model.observed_count] = 1
    counters = np.zeros(1, COUNTERS_DTYPE).view(np.recarray)[0]
    counters.sweep_count, counters.unobserved_budget = 1, 2**62
    return ChainState(
        current,
        proposed,
        whitened=allocate_lanes(block_count, size),
        linear_terms=allocate_lanes(observed_block_count + 1),
        species_mask=species_mask,
        hyperparameters=allocate_hyperparameters(model),
        shared=np.zeros(len(SHARED_NAMES)),
        random_sd=np.zeros(len(layout.term_start)),
        species_effects=allocate_lanes(block_count, level_count),
        traits=allocate_trait_state(model.traits, block_count, count_offsets(model)),
        offsets=allocate_lanes(block_count, count_offsets(model)),
        anchor_shift=allocate_lanes(observed_block_count, size),
        surrogate=Surrogate._make(
            allocate_lanes(observed_block_count + 1, rows) for rows in (size, size, size * size)
        ),
        lane_statistics=SufficientStatistics(*map(allocate_lanes, (size, size, 1))),
        counters=counters,
        step_size=allocate_lanes(observed_block_count),
        proposal_scale=np.full(len(list_move_indices(model)), 0.5),
        heterogeneity_step=np.full(2, 0.2),
        workspace=Workspace(*map(allocate_lanes, (size * size, size, size, size, size, 1))),
        scratch=allocate_scratch(data, model.shared_level_count),
    )


def initialize_chain(
    data: PackedObservations,
    model: KernelModel,
    layout: RandomLayout,
    theta: FloatArray,
    seed: int,
    index: int = 0,
) -> Chain:
    """Start a chain at a random perturbation of `theta`, so that R-hat can detect poor mixing.

    Successive values of `index` start the heterogeneity in each of its possible modes.
    """
    rng = np.random.Generator(np.random.SFC64(seed))
    state, block_count = allocate_chain_state(data, model, layout), model.observed_block_count
    shared_shift = rng.uniform(-0.5, 0.5, model.coefficient_count)
    start = theta + shared_shift + rng.uniform(-0.5, 0.5, theta.shape)
    state.current.theta[:block_count] = simd.pack_blocks(start, block_count)
    state.hyperparameters.mean[:] = start.mean(axis=0)
    state.hyperparameters.sd[:] = start.std(axis=0) + 0.5
    state.step_size[:] = 0.2
    if model.has_skew:
        state.shared[SKEW] = model.skew_prior.location + rng.uniform(-0.2, 0.2)
    if model.has_heterogeneity:
        state.shared[HETEROGENEITY] = model.heterogeneity_prior.lower + _INITIAL_EXCESSES[index]
    state.random_sd[:] = rng.uniform(0.1, 0.6, len(state.random_sd))
    random_tuning = RandomTuning(
        EffectSurrogate._make(allocate_lanes(2, 1, len(layout.shared_row_terms))),
        EffectSurrogate._make(allocate_lanes(2, block_count + 1, len(layout.species_row_terms))),
        step_size=allocate_lanes(block_count + 1) + np.float32(0.2),
        sd_step=0.5 / np.sqrt(layout.level_counts),
        slope_step=np.full(len(layout.confounded_slopes), 0.05),
    )
    return Chain(data, model, layout, random_tuning, state, rng)


def copy_parameters(source: ChainState, out: ChainState) -> None:
    """Copy the parameters, other than the unobserved species, which each sweep redraws."""
    observed = slice(len(source.step_size))
    out.current.theta[observed] = source.current.theta[observed]
    out.species_effects[observed] = source.species_effects[observed]
    out.scratch.shared_effects[:], out.random_sd[:] = (
        source.scratch.shared_effects,
        source.random_sd,
    )
    out.hyperparameters.vector[:], out.shared[:] = source.hyperparameters.vector, source.shared
    for name in ("coefficients", "step", "row", "extra_parent"):
        getattr(out.traits, name)[:] = getattr(source.traits, name)


def restart_trapped_chains(
    model: KernelModel, states: Sequence[ChainState], traces: Sequence[Trace]
) -> list[Trace]:
    """Move each trapped chain to the state of the best chain, and return the others' `traces`."""
    best, is_trapped = find_trapped_chains(model, traces)
    for state in compress(states, is_trapped):
        copy_parameters(states[best], state)
        state.step_size[:] = states[best].step_size
    return list(compress(traces, ~is_trapped))
