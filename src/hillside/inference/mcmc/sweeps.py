"""The compiled Gibbs loop of one chain."""

import numpy as np

from hillside.inference.mcmc.collinear_updates import (
    set_anchor_shift,
    shift_all_species,
    shift_each_species,
    update_collinear_sds,
)
from hillside.inference.mcmc.data_layout import PackedObservations
from hillside.inference.mcmc.hyperparameter_updates import copy_vector, update_hyperparameters
from hillside.inference.mcmc.joint_updates import run_joint_updates
from hillside.inference.mcmc.likelihood import (
    add_offsets,
    compute_log_likelihood,
    compute_mean_state,
)
from hillside.inference.mcmc.random_updates import (
    copy_rows,
    update_centered_sd,
    update_confounded_slope,
    update_random_sd,
    update_shared_effects,
    update_species_effects,
)
from hillside.inference.mcmc.shared_updates import (
    set_heterogeneity,
    update_heterogeneity,
    update_skew,
)
from hillside.inference.mcmc.species_updates import (
    accumulate_statistics,
    sample_unobserved_species,
    update_observed_block,
)
from hillside.inference.mcmc.state import (
    HETEROGENEITY,
    RUNNING,
    SKEW,
    ChainState,
    Hyperparameters,
    HyperparameterWorkspace,
    KernelModel,
    RandomIntercepts,
    SufficientStatistics,
    Trace,
    Tuning,
    clip_latent,
    count_active_blocks,
    find_mode,
    get_mode_tuning,
)
from hillside.inference.mcmc.trait_layout import TraitLayout
from hillside.inference.mcmc.trait_updates import set_offsets, update_traits
from hillside.inference.simd import vector as simd
from hillside.inference.simd.jit import compile_entry_point, compile_inline, compile_kernel
from hillside.inference.simd.vector import Array, load, store

# The updates of random intercepts that need no likelihood are cheap, so a sweep repeats them.
_PRIOR_UPDATE_COUNT = 4


@compile_inline
def _reset_statistics(
    model: KernelModel, mean: Array, theta: Array, mask: Array, statistics: SufficientStatistics
) -> None:
    """Set `statistics` to those of the observed species."""
    for array in (statistics.sums, statistics.squares, statistics.cross_product):
        for index in range(len(array)):
            store(array, index, simd.broadcast(0.0))
    for block in range(model.observed_block_count):
        accumulate_statistics(model, mean, theta[block], load(mask, block), statistics)


@compile_kernel
def _record_draw(
    data: PackedObservations, model: KernelModel, state: ChainState, trace: Trace, draw: int
) -> None:
    trace.unobserved_count[draw] = state.counters.unobserved_count
    copy_vector(state.hyperparameters.vector, trace.hyperparameters[draw])
    copy_vector(state.random_sd, trace.random_sd[draw])
    copy_vector(state.traits.coefficients, trace.trait_coefficients[draw])
    copy_rows(state.scratch.shared_effects, trace.shared_effects[draw])
    trace.shared[draw, SKEW] = clip_latent(model.skew_prior, state.shared[SKEW])
    trace.shared[draw, HETEROGENEITY] = state.scratch.tile.heterogeneity[0]
    block_count = count_active_blocks(model, state.counters.unobserved_count)
    for block in range(min(block_count, trace.theta.shape[1])):
        theta, effects = trace.theta[draw, block], state.species_effects[block]
        add_offsets(state.current.theta[block], state.offsets[block], theta)
        if not len(trace.gradient):
            copy_rows(state.offsets[block], trace.offsets[draw, block])
            copy_rows(effects, trace.species_effects[draw, block])
            mean_state = compute_mean_state(data, theta, effects, model.has_log_link, state.scratch)
            store(trace.mean_state[draw], block, mean_state)
        elif block < model.observed_block_count:
            is_species = load(state.species_mask, block) > 0.0
            terms = simd.where(is_species, load(state.current.log_likelihood, block), 0.0)
            trace.log_likelihood[draw] += simd.reduce_sum(terms)
            copy_rows(state.current.gradient[block], trace.gradient[draw, block])
            for index in range(model.coefficient_count):
                shift = load(state.anchor_shift[block], index)
                store(theta, index, load(theta, index) + shift)


@compile_inline
def _update_random_effects(
    data: PackedObservations,
    model: KernelModel,
    state: ChainState,
    random: RandomIntercepts,
    interval: int,
    proposal: Hyperparameters,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Update the random intercepts, and move along the directions that are collinear."""
    layout, tuning = random.layout, random.tuning
    shared, by_species = random.shared, random.by_species
    is_due = state.counters.sweep_count % interval == 0
    if is_due and len(layout.species_row_terms):
        for block in range(model.observed_block_count):
            update_species_effects(
                data, model, layout, tuning, state, by_species, block, learning_rate, rng
            )
    block_count = count_active_blocks(model, state.counters.unobserved_count)
    if block_count > len(state.species_mask):
        return
    if is_due and model.shared_level_count:
        update_shared_effects(
            data, model, layout, tuning, state, shared, block_count, learning_rate, rng
        )
    for term in range(len(state.random_sd)):
        if is_due:
            buffers = shared if layout.term_start[term] < model.shared_level_count else by_species
            update_random_sd(
                data, model, layout, tuning, state, buffers, term, block_count, learning_rate, rng
            )
    if len(layout.confounded_slopes) and (interval == 1 or not is_due):
        update_confounded_slope(
            data, model, state, random, proposal, block_count, learning_rate, rng
        )
    for _ in range(_PRIOR_UPDATE_COUNT):
        shift_all_species(model, layout, state, random.collinear, block_count, rng)
        update_collinear_sds(model, layout, state, block_count, rng)
        if is_due:
            for term in range(len(state.random_sd)):
                update_centered_sd(model, layout, state, term, block_count, rng)
            for block in range(model.observed_block_count):
                shift_each_species(model, layout, state, block, rng)


@compile_entry_point
def run_sweeps(
    data: PackedObservations,
    model: KernelModel,
    tuning: Tuning,
    state: ChainState,
    workspace: HyperparameterWorkspace,
    random: RandomIntercepts | None,
    traits: TraitLayout | None,
    trace: Trace,
    thinning: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Fill `trace`, with `thinning` sweeps for each draw, while the status is `RUNNING`."""
    current, hyperparameters, statistics = (
        state.current,
        state.hyperparameters,
        state.lane_statistics,
    )
    proposal, candidate = workspace.proposal, workspace.candidate
    if random is not None:
        set_anchor_shift(model, random.layout, state)
    if traits is not None:
        set_offsets(traits, state, model.observed_block_count)
    set_heterogeneity(model, tuning, state, state.shared[HETEROGENEITY])
    for block in range(model.observed_block_count):
        theta, gradient = current.theta[block], current.gradient[block]
        log_likelihood = compute_log_likelihood(
            data,
            block,
            theta,
            state.offsets[block],
            state.species_effects[block],
            gradient,
            True,
            state.scratch,
        )
        store(current.log_likelihood, block, log_likelihood)
    for draw in range(len(trace.unobserved_count)):
        for _ in range(thinning):
            mode = get_mode_tuning(
                tuning, find_mode(model.heterogeneity_prior, state.shared[HETEROGENEITY])
            )
            for block in range(model.observed_block_count):
                update_observed_block(data, model, mode, state, block, learning_rate, rng)
                if state.counters.status != RUNNING:
                    return
            for _ in range(tuning.community_step_count):
                mean = hyperparameters.mean
                _reset_statistics(model, mean, current.theta, state.species_mask, statistics)
                sample_unobserved_species(data, model, state, random, traits, rng)
                if state.counters.status != RUNNING:
                    return
                update_hyperparameters(model, state, mode.overrelaxation, workspace, rng)
                if model.has_skew:
                    update_skew(model, state, rng)
            run_joint_updates(data, model, mode, state, proposal, candidate, learning_rate, rng)
            update_heterogeneity(data, model, tuning, state, proposal, learning_rate, rng)
            if traits is not None:
                update_traits(data, model, traits, tuning, state, learning_rate, rng)
            if random is not None:
                _update_random_effects(
                    data, model, state, random, tuning.random_interval, proposal, learning_rate, rng
                )
                set_anchor_shift(model, random.layout, state)
                set_heterogeneity(model, tuning, state, state.shared[HETEROGENEITY])
            state.counters.sweep_count += 1
        _record_draw(data, model, state, trace, draw)
