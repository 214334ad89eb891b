"""Species updates given the hyperparameters: HMC if observed, exact draws if unobserved."""

import math

import numpy as np

from hillside.inference.mcmc import gaussian, skew, trait_updates
from hillside.inference.mcmc.data_layout import PackedObservations
from hillside.inference.mcmc.likelihood import compute_log_likelihood
from hillside.inference.mcmc.state import (
    LIMIT_EXCEEDED,
    RUNNING,
    SKEW,
    ChainState,
    Hyperparameters,
    KernelModel,
    ModeTuning,
    RandomIntercepts,
    SufficientStatistics,
    Workspace,
)
from hillside.inference.mcmc.trait_layout import TraitLayout
from hillside.inference.simd import vector as simd
from hillside.inference.simd.jit import compile_inline, compile_kernel
from hillside.inference.simd.math import exp, log
from hillside.inference.simd.vector import LANE_COUNT, Array, Vector, load, store

_TARGET_ACCEPTANCE = 0.75


@compile_kernel
def _update_momentum(
    model: KernelModel,
    hyperparameters: Hyperparameters,
    skew_constants: skew.SkewConstants,
    theta: Array,
    gradient: Array,
    step_size: Vector,
    workspace: Workspace,
) -> Vector:
    """Apply the force that the surrogate omits. Return the log prior density of `theta`."""
    force, momentum = workspace.force, workspace.momentum
    log_prior = gaussian.evaluate_species_prior(model, hyperparameters, theta, force)
    if model.has_skew:
        ratio, derivative = skew.compute_log_ratio(skew_constants, hyperparameters, load(theta, 0))
        log_prior += ratio
        store(force, 0, load(force, 0) + derivative)
    for index in range(model.coefficient_count):
        store(force, index, load(force, index) + load(gradient, index))
    gaussian.solve_lower_triangular(workspace.factor, force)
    for index in range(model.coefficient_count):
        residual_force = load(force, index) + load(workspace.position, index)
        store(momentum, index, load(momentum, index) + step_size * residual_force)
    return log_prior


@compile_inline
def _rotate_phase_space(workspace: Workspace, tangent: Vector) -> None:
    """Apply the surrogate's exact Hamiltonian flow: a rotation by 2 arctan(`tangent`)."""
    scale = 1.0 / (1.0 + tangent * tangent)
    cosine, sine = (1.0 - tangent * tangent) * scale, 2.0 * tangent * scale
    for index in range(len(workspace.position)):
        position, momentum = load(workspace.position, index), load(workspace.momentum, index)
        store(workspace.position, index, cosine * position + sine * momentum)
        store(workspace.momentum, index, cosine * momentum - sine * position)


@compile_inline
def _compute_kinetic_energy(momentum: Array) -> Vector:
    energy = simd.broadcast(0.0)
    for index in range(len(momentum)):
        energy += 0.5 * load(momentum, index) * load(momentum, index)
    return energy


@compile_kernel
def update_observed_block(
    data: PackedObservations,
    model: KernelModel,
    tuning: ModeTuning,
    state: ChainState,
    block: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Run one split HMC transition (Shahbaba et al. 2014), accepted separately in each lane."""
    workspace, hyperparameters = state.workspace, state.hyperparameters
    skew_constants = skew.compute_skew_constants(model, state.shared[SKEW])
    anchor, step_count = state.surrogate.anchor[block], tuning.leapfrog_step_count[block]
    theta, gradient = state.current.theta[block], state.current.gradient[block]
    new_theta, new_gradient = state.proposed.theta[block], state.proposed.gradient[block]
    log_likelihood = new_log_likelihood = load(state.current.log_likelihood, block)
    max_step = load(tuning.trajectory_length, block) / step_count
    gaussian.factorize_precision(model, hyperparameters, state.surrogate, block, workspace)
    gaussian.whiten_coefficients(workspace, anchor, theta, workspace.position)
    gaussian.draw_normals(rng, workspace.momentum)
    # The factor 1 − u⁴ is usually near 1; occasional short steps escape high-curvature regions.
    jitter = 1.0 - gaussian.draw_uniforms(rng, workspace.uniforms)
    jitter *= jitter
    half_step = 0.5 * simd.minimum(load(state.step_size, block), max_step) * (1.0 - jitter * jitter)

    log_ratio = _compute_kinetic_energy(workspace.momentum)
    log_ratio -= _update_momentum(
        model, hyperparameters, skew_constants, theta, gradient, half_step, workspace
    )
    for step in range(1, step_count + 1):
        _rotate_phase_space(workspace, half_step)
        gaussian.unwhiten_coefficients(workspace, anchor, workspace.position, new_theta)
        new_log_likelihood = compute_log_likelihood(
            data,
            block,
            new_theta,
            state.offsets[block],
            state.species_effects[block],
            new_gradient,
            True,
            state.scratch,
        )
        step_size = half_step if step == step_count else 2.0 * half_step
        log_prior = _update_momentum(
            model, hyperparameters, skew_constants, new_theta, new_gradient, step_size, workspace
        )
        if step == step_count:
            difference = simd.to_float32(new_log_likelihood - log_likelihood)
            log_ratio += log_prior + difference - _compute_kinetic_energy(workspace.momentum)

    is_species = load(state.species_mask, block) > 0.0
    log_uniform = log(gaussian.draw_uniforms(rng, workspace.uniforms))
    is_accepted = log_uniform < simd.where(is_species, log_ratio, -np.inf)
    simd.store_masked(state.current.log_likelihood, block, is_accepted, new_log_likelihood)
    for index in range(model.coefficient_count):
        simd.store_masked(theta, index, is_accepted, load(new_theta, index))
        simd.store_masked(gradient, index, is_accepted, load(new_gradient, index))
    if learning_rate:
        acceptance = simd.where(log_ratio > -20.0, exp(simd.minimum(log_ratio, 0.0)), 0.0)
        factor = exp(learning_rate * (acceptance - _TARGET_ACCEPTANCE))
        adapted_step = load(state.step_size, block) * factor
        store(state.step_size, block, simd.minimum(adapted_step, 2.0 * max_step))


@compile_inline
def _draw_coefficients(
    model: KernelModel, state: ChainState, rng: np.random.Generator, out: Array
) -> None:
    """Fill `out` with one block of draws from the species distribution."""
    hyperparameters = state.hyperparameters
    gaussian.draw_normals(rng, out)
    if model.has_skew:
        constants = skew.compute_skew_constants(model, state.shared[SKEW])
        store(out, 0, skew.apply_skew(constants, load(out, 0)))
    rho, detection = hyperparameters.correlation[0], model.detection_index
    store(out, detection, rho * load(out, 0) + math.sqrt(1.0 - rho * rho) * load(out, detection))
    for index in range(model.coefficient_count):
        store(
            out, index, hyperparameters.mean[index] + hyperparameters.sd[index] * load(out, index)
        )


@compile_kernel
def accumulate_statistics(
    model: KernelModel, mean: Array, theta: Array, mask: Vector, statistics: SufficientStatistics
) -> None:
    """Add the lanes of `theta` where `mask` is 1 to `statistics`."""
    sums, squares, cross_product = statistics.sums, statistics.squares, statistics.cross_product
    state_deviation = load(theta, 0) - mean[0]
    for index in range(model.coefficient_count):
        deviation = mask * (load(theta, index) - mean[index])
        store(sums, index, load(sums, index) + deviation)
        store(squares, index, load(squares, index) + deviation * deviation)
        if index == model.detection_index:
            store(cross_product, 0, load(cross_product, 0) + deviation * state_deviation)


@compile_kernel
def sample_unobserved_species(
    data: PackedObservations,
    model: KernelModel,
    state: ChainState,
    random: RandomIntercepts | None,
    traits: TraitLayout | None,
    rng: np.random.Generator,
) -> None:
    """Draw species until `model.unobserved_shape` are detected; the undetected are the sample.

    All of them enter `state.lane_statistics`. They are stored up to the capacity of `state`.
    """
    current, counters, empty_block = state.current, state.counters, model.observed_block_count
    theta, gradient, mask = (
        state.workspace.position,
        state.workspace.force,
        state.workspace.uniforms,
    )
    capacity = (len(current.theta) - empty_block) * LANE_COUNT
    remaining_count, unobserved_count = model.unobserved_shape, 0
    max_count = counters.unobserved_allowance + counters.unobserved_budget
    effects = state.species_effects[0] if random is None else random.by_species.values
    offsets, lane_parent, pending = (
        state.traits.lane_offsets,
        state.traits.lane_parent,
        state.traits.pending,
    )
    if traits is not None:
        trait_updates.reset_parents(model, state.traits)
    while remaining_count:
        if traits is not None:
            trait_updates.assign_parents(traits, state.traits)
        _draw_coefficients(model, state, rng, theta)
        if random is not None:
            gaussian.draw_normals(rng, effects)
            for level in range(len(effects)):
                sd = state.random_sd[random.layout.species_row_terms[level]]
                store(effects, level, sd * load(effects, level))
        log_nondetection = compute_log_likelihood(
            data, empty_block, theta, offsets, effects, gradient, False, state.scratch
        )
        is_undetected = log(gaussian.draw_uniforms(rng, mask)) < simd.to_float32(log_nondetection)
        store(mask, 0, simd.where(is_undetected, 1.0, 0.0))
        store(state.proposed.log_likelihood, 0, log_nondetection)
        for lane in range(LANE_COUNT):
            if not (remaining_count if traits is None else pending[lane_parent[lane]]):
                mask[0, lane] = 0.0
            elif not mask[0, lane]:
                remaining_count -= 1
                if traits is not None:
                    pending[lane_parent[lane]] -= 1
            else:
                if unobserved_count < capacity:
                    block = empty_block + unobserved_count // LANE_COUNT
                    out_lane = unobserved_count % LANE_COUNT
                    for index in range(model.coefficient_count):
                        current.theta[block, index, out_lane] = theta[index, lane]
                    for level in range(len(effects)):
                        state.species_effects[block, level, out_lane] = effects[level, lane]
                    current.log_likelihood[block, out_lane] = state.proposed.log_likelihood[0, lane]
                    if traits is not None:
                        state.traits.parent[block * LANE_COUNT + out_lane] = lane_parent[lane]
                unobserved_count += 1
        mean = state.hyperparameters.mean
        accumulate_statistics(model, mean, theta, load(mask, 0), state.lane_statistics)
        is_overflowing = model.stores_all_species and unobserved_count > capacity
        if is_overflowing or unobserved_count > max_count:
            counters.status = LIMIT_EXCEEDED
        if counters.status != RUNNING:
            break
    counters.unobserved_count = unobserved_count
    counters.unobserved_budget -= max(unobserved_count - counters.unobserved_allowance, 0)
    for index in range(min(capacity, unobserved_count + LANE_COUNT)):
        block = empty_block + index // LANE_COUNT
        state.species_mask[block, index % LANE_COUNT] = index < unobserved_count
    if traits is not None and counters.status == RUNNING:
        trait_updates.finish_parents(model, traits, state, rng)
