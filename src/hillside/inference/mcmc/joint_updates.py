"""Joint updates of hyperparameters and species' coefficients, at fixed whitened coefficients.

A well-identified species barely moves, and a weakly identified one follows the hyperparameters.
This partially non-centred move (Papaspiliopoulos et al. 2007) mixes when an SD is near 0.

A full move factorises each species' precision, at cubic cost in the number of coefficients. A
coordinate move changes one slope only: along it the surrogate is
linear_term × θ − ½ curvature × θ², which needs no factorisation.
"""

import math

import numpy as np

from hillside.inference.mcmc import gaussian
from hillside.inference.mcmc.data_layout import PackedObservations
from hillside.inference.mcmc.hyperparameter_updates import copy_vector
from hillside.inference.mcmc.likelihood import compute_log_likelihood
from hillside.inference.mcmc.skew import sum_log_ratios
from hillside.inference.mcmc.state import (
    ChainState,
    Hyperparameters,
    KernelModel,
    ModeTuning,
    SpeciesState,
    Surrogate,
    count_active_blocks,
)
from hillside.inference.simd import vector as simd
from hillside.inference.simd.jit import compile_inline, compile_kernel
from hillside.inference.simd.math import log1p
from hillside.inference.simd.vector import Array, Vector, load, store

_TARGET_ACCEPTANCE = 0.4
_MAX_PROPOSAL_SCALE = 1.5


@compile_inline
def _is_coordinate_move(model: KernelModel, move: int) -> bool:
    is_slope = 0 < move < model.coefficient_count and move != model.detection_index
    return model.uses_coordinate_moves and is_slope


@compile_inline
def _sum_over_species(species_mask: Array, block: int, terms: Vector) -> float:
    return simd.reduce_sum(simd.where(load(species_mask, block) > 0.0, terms, 0.0))


@compile_kernel
def _set_linear_terms(
    model: KernelModel, surrogate: Surrogate, theta: Array, slope_index: int, out: Array
) -> None:
    """Write the surrogate's linear term along `slope_index`, given the other coefficients."""
    size = model.coefficient_count
    for block in range(model.observed_block_count):
        linear_term = load(surrogate.gradient[block], slope_index)
        for index in range(size):
            curvature = load(surrogate.curvature[block], slope_index * size + index)
            linear_term += curvature * load(surrogate.anchor[block], index)
            if index != slope_index:
                linear_term -= curvature * load(theta[block], index)
        store(out, block, linear_term)


@compile_inline
def _load_curvature(model: KernelModel, surrogate: Surrogate, block: int, index: int) -> Vector:
    """Load a diagonal entry of the curvature, which is 0 in the empty block."""
    return load(surrogate.curvature[block], index * (model.coefficient_count + 1))


@compile_inline
def _compute_slope_moments(
    linear_term: Vector, curvature: Vector, hyperparameters: Hyperparameters, slope_index: int
) -> tuple[Vector, Vector]:
    """Return the conditional mean and SD of each species' slope under its surrogate."""
    mean, sd = hyperparameters.mean[slope_index], hyperparameters.sd[slope_index]
    variance = sd * sd / (1.0 + curvature * (sd * sd))
    return mean + (linear_term - curvature * mean) * variance, simd.sqrt(variance)


@compile_kernel
def _propose_slopes(
    data: PackedObservations,
    model: KernelModel,
    surrogate: Surrogate,
    state: ChainState,
    slope_index: int,
    proposal: Hyperparameters,
    block_count: int,
) -> float:
    """Fill `state.proposed`. Return the change in log-likelihood minus that of the surrogates."""
    current, proposed, log_ratio = state.current, state.proposed, 0.0
    for block in range(block_count):
        data_block, theta = min(block, model.observed_block_count), proposed.theta[block]
        linear_term = load(state.linear_terms, data_block)
        curvature = _load_curvature(model, surrogate, data_block, slope_index)
        mean, sd = _compute_slope_moments(
            linear_term, curvature, state.hyperparameters, slope_index
        )
        new_mean, new_sd = _compute_slope_moments(linear_term, curvature, proposal, slope_index)
        slope = load(current.theta[block], slope_index)
        new_slope = new_mean + (slope - mean) * new_sd / sd
        for index in range(model.coefficient_count):
            store(theta, index, load(current.theta[block], index))
        store(theta, slope_index, new_slope)
        gradient, is_observed = proposed.gradient[data_block], block < model.observed_block_count
        log_likelihood = compute_log_likelihood(
            data,
            data_block,
            theta,
            state.offsets[block],
            state.species_effects[block],
            gradient,
            is_observed,
            state.scratch,
        )
        store(proposed.log_likelihood, block, log_likelihood)
        predicted = (new_slope - slope) * (linear_term - 0.5 * curvature * (new_slope + slope))
        terms = log_likelihood - load(current.log_likelihood, block) - simd.to_float64(predicted)
        log_ratio += _sum_over_species(state.species_mask, block, terms)
    return log_ratio


@compile_kernel
def _compute_surrogate_density(
    model: KernelModel,
    surrogate: Surrogate,
    state: ChainState,
    move: int,
    hyperparameters: Hyperparameters,
) -> float:
    """Return the marginal log posterior of `hyperparameters` under the surrogates."""
    density = gaussian.compute_log_hyperprior(model, hyperparameters)
    if density == -np.inf:
        return density
    if _is_coordinate_move(model, move):
        log_likelihood = 0.0
        mean, variance = hyperparameters.mean[move], hyperparameters.sd[move] ** 2
        for block in range(model.observed_block_count):
            linear_term = load(state.linear_terms, block)
            curvature = _load_curvature(model, surrogate, block, move)
            gradient = linear_term - curvature * mean
            terms = (linear_term + gradient) * mean
            terms += gradient * gradient * variance / (1.0 + curvature * variance)
            terms -= log1p(curvature * variance)
            total = _sum_over_species(state.species_mask, block, simd.to_float64(terms))
            log_likelihood += 0.5 * total
        return density + log_likelihood
    for block in range(model.observed_block_count):
        log_jacobian, log_maximum = gaussian.factorize_precision(
            model, hyperparameters, surrogate, block, state.workspace
        )
        density += simd.reduce_sum(load(state.species_mask, block) * (log_jacobian + log_maximum))
    return density - model.observed_count * gaussian.compute_half_log_determinant(hyperparameters)


@compile_inline
def _propose_hyperparameters(
    model: KernelModel,
    tuning: ModeTuning,
    state: ChainState,
    move: int,
    density: float,
    proposal: Hyperparameters,
    candidate: Hyperparameters,
    rng: np.random.Generator,
) -> float:
    """Run a short Metropolis chain on the surrogate posterior, whose current value is `density`.

    Write its last state to `proposal`, and return the surrogate log density there. A move without
    surrogate steps takes one step, which only the prior's support restricts.
    """
    factor, size = tuning.proposal_factor[move], len(proposal.vector)
    step_count = tuning.surrogate_step_count[move]
    copy_vector(state.hyperparameters.vector, proposal.vector)
    for _ in range(max(step_count, 1)):
        copy_vector(proposal.vector, candidate.vector)
        for column in range(size):
            if factor[column, column]:
                noise = state.proposal_scale[move] * rng.standard_normal()
                for index in range(column, size):
                    candidate.vector[index] += factor[index, column] * noise
        new_density = _compute_surrogate_density(model, state.surrogate, state, move, candidate)
        if new_density > (density + math.log(1.0 - rng.random()) if step_count else -np.inf):
            density = new_density
            copy_vector(candidate.vector, proposal.vector)
    return density


@compile_kernel
def compute_joint_density(
    data: PackedObservations,
    model: KernelModel,
    state: ChainState,
    hyperparameters: Hyperparameters,
    species: SpeciesState,
    block_count: int,
    is_proposal: bool,
) -> float:
    """Return the log posterior of `hyperparameters` and the whitened coefficients.

    If `is_proposal`, `species` is computed from `state.whitened`; otherwise the reverse.
    """
    workspace, surrogate = state.workspace, state.surrogate
    species_count = model.observed_count + state.counters.unobserved_count
    density = gaussian.compute_log_hyperprior(model, hyperparameters)
    density -= species_count * gaussian.compute_half_log_determinant(hyperparameters)
    for block in range(block_count):
        data_block, theta = min(block, model.observed_block_count), species.theta[block]
        anchor = surrogate.anchor[data_block]
        log_jacobian, _ = gaussian.factorize_precision(
            model, hyperparameters, surrogate, data_block, workspace
        )
        if is_proposal:
            gaussian.unwhiten_coefficients(workspace, anchor, state.whitened[block], theta)
            gradient, is_observed = species.gradient[data_block], block < model.observed_block_count
            log_likelihood = compute_log_likelihood(
                data,
                data_block,
                theta,
                state.offsets[block],
                state.species_effects[block],
                gradient,
                is_observed,
                state.scratch,
            )
            store(species.log_likelihood, block, log_likelihood)
        else:
            gaussian.whiten_coefficients(workspace, anchor, theta, state.whitened[block])
        log_prior = gaussian.evaluate_species_prior(model, hyperparameters, theta, workspace.force)
        terms = simd.to_float64(log_jacobian + log_prior) + load(species.log_likelihood, block)
        density += _sum_over_species(state.species_mask, block, terms)
    return density + sum_log_ratios(model, state, hyperparameters, species.theta)


@compile_kernel
def accept_proposal(
    model: KernelModel, state: ChainState, proposal: Hyperparameters, block_count: int
) -> None:
    """Accept `proposal` and `state.proposed`, except its padding lanes, which could diverge."""
    copy_vector(proposal.vector, state.hyperparameters.vector)
    current, proposed = state.current, state.proposed
    for block in range(block_count):
        data_block = min(block, model.observed_block_count)
        mask = load(state.species_mask, block) > 0.0
        simd.store_masked(current.log_likelihood, block, mask, load(proposed.log_likelihood, block))
        for index in range(model.coefficient_count):
            simd.store_masked(current.theta[block], index, mask, load(proposed.theta[block], index))
            gradient = load(proposed.gradient[data_block], index)
            simd.store_masked(current.gradient[data_block], index, mask, gradient)


@compile_kernel
def run_joint_updates(
    data: PackedObservations,
    model: KernelModel,
    tuning: ModeTuning,
    state: ChainState,
    proposal: Hyperparameters,
    candidate: Hyperparameters,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Attempt each move that is due, by the surrogate transition method (Liu 2001, section 9.4)."""
    surrogate, current = state.surrogate, state.hyperparameters
    block_count = count_active_blocks(model, state.counters.unobserved_count)
    if block_count > len(state.species_mask):
        return
    density = surrogate_density = np.nan
    for move in range(len(tuning.move_interval)):
        if state.counters.sweep_count % tuning.move_interval[move]:
            continue
        is_coordinate_move = _is_coordinate_move(model, move)
        if is_coordinate_move:
            _set_linear_terms(model, surrogate, state.current.theta, move, state.linear_terms)
            density = np.nan
            surrogate_density = _compute_surrogate_density(model, surrogate, state, move, current)
        elif math.isnan(density):
            density = compute_joint_density(
                data, model, state, current, state.current, block_count, False
            )
            surrogate_density = _compute_surrogate_density(model, surrogate, state, move, current)
        new_surrogate_density = _propose_hyperparameters(
            model, tuning, state, move, surrogate_density, proposal, candidate, rng
        )
        is_accepted = False
        if new_surrogate_density != surrogate_density:
            new_density = np.nan
            if is_coordinate_move:
                log_ratio = _propose_slopes(
                    data, model, surrogate, state, move, proposal, block_count
                )
            else:
                new_density = compute_joint_density(
                    data, model, state, proposal, state.proposed, block_count, True
                )
                log_ratio = (new_density - density) - (new_surrogate_density - surrogate_density)
            if not tuning.surrogate_step_count[move]:
                log_ratio += new_surrogate_density - surrogate_density
            is_accepted = math.log(1.0 - rng.random()) < log_ratio
            if is_accepted:
                accept_proposal(model, state, proposal, block_count)
                density, surrogate_density = new_density, new_surrogate_density
        factor = math.exp(learning_rate * (is_accepted - _TARGET_ACCEPTANCE))
        state.proposal_scale[move] = min(state.proposal_scale[move] * factor, _MAX_PROPOSAL_SCALE)
