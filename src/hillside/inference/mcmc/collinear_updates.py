"""Updates along the directions of `RandomLayout`, on which only the prior varies.

A treatment that is assigned to blocks is collinear with the blocks' effects, so an update of either
given the other could barely move.
"""

import math

import numpy as np

from hillside.inference.mcmc import gaussian, skew
from hillside.inference.mcmc.random_layout import RandomLayout
from hillside.inference.mcmc.state import SKEW, ChainState, KernelModel
from hillside.inference.simd import vector as simd
from hillside.inference.simd.jit import compile_inline, compile_kernel
from hillside.inference.simd.math import log
from hillside.inference.simd.vector import LANE_COUNT, Array, Vector, load, store

_SD_STEP_COUNT = 8


@compile_kernel
def shift_all_species(
    model: KernelModel,
    layout: RandomLayout,
    state: ChainState,
    workspace: Array,
    block_count: int,
    rng: np.random.Generator,
) -> None:
    """Move all species equally, and the community means with them, along each direction."""
    deviations, precisions, shifts = workspace[0], workspace[1], workspace[2]
    size, mean = model.coefficient_count, state.hyperparameters.mean
    shared, species_start = state.scratch.shared_effects, size + model.shared_level_count
    species_count = model.observed_count + state.counters.unobserved_count
    for index in range(size):
        deviations[index] = mean[index] - model.mean_location[index]
        precisions[index] = 1.0 / model.mean_scale**2
    for level in range(model.shared_level_count):
        deviations[size + level] = shared[level // LANE_COUNT, level % LANE_COUNT]
        sd = state.random_sd[layout.shared_row_terms[level // LANE_COUNT]]
        precisions[size + level] = 1.0 / (sd * sd)
    for row in range(len(layout.species_row_terms)):
        total = simd.broadcast(0.0)
        for block in range(block_count):
            total += load(state.species_mask, block) * load(state.species_effects[block], row)
        sd = state.random_sd[layout.species_row_terms[row]]
        deviations[species_start + row] = simd.reduce_sum(total) / species_count
        precisions[species_start + row] = species_count / (sd * sd)
    for index in range(len(shifts)):
        shifts[index] = 0.0

    for direction in range(len(layout.direction_start) - 1):
        start, stop = layout.direction_start[direction], layout.direction_start[direction + 1]
        gradient = precision = 0.0
        for entry in range(start, stop):
            index, weight = layout.direction_index[entry], layout.direction_weight[entry]
            gradient -= weight * precisions[index] * (deviations[index] + shifts[index])
            precision += weight * weight * precisions[index]
        distance = gradient / precision + rng.standard_normal() / math.sqrt(precision)
        for entry in range(start, stop):
            shifts[layout.direction_index[entry]] += distance * layout.direction_weight[entry]

    for index in range(size):
        mean[index] += shifts[index]
    for level in range(model.shared_level_count):
        shared[level // LANE_COUNT, level % LANE_COUNT] += shifts[size + level]
    for block in range(block_count):
        theta, effects = state.current.theta[block], state.species_effects[block]
        mask = load(state.species_mask, block)
        for index in range(size):
            store(theta, index, load(theta, index) + mask * shifts[index])
        for row in range(len(effects)):
            store(effects, row, load(effects, row) + mask * shifts[species_start + row])


@compile_kernel
def _shift_block(
    model: KernelModel,
    layout: RandomLayout,
    state: ChainState,
    direction: int,
    block: int,
    distance: Vector,
) -> None:
    theta, effects = state.current.theta[block], state.species_effects[block]
    species_start = model.coefficient_count + model.shared_level_count
    for entry in range(layout.direction_start[direction], layout.direction_start[direction + 1]):
        index, shift = layout.direction_index[entry], distance * layout.direction_weight[entry]
        if index < species_start:
            store(theta, index, load(theta, index) + shift)
        else:
            store(effects, index - species_start, load(effects, index - species_start) + shift)


@compile_kernel
def shift_each_species(
    model: KernelModel,
    layout: RandomLayout,
    state: ChainState,
    block: int,
    rng: np.random.Generator,
) -> None:
    """Move each species of `block` along the directions that involve no shared effect."""
    theta, effects = state.current.theta[block], state.species_effects[block]
    hyperparameters, force, buffer = (
        state.hyperparameters,
        state.workspace.force,
        state.workspace.uniforms,
    )
    species_start = model.coefficient_count + model.shared_level_count
    for direction in range(layout.species_direction_count):
        start, stop = layout.direction_start[direction], layout.direction_start[direction + 1]
        gradient, precision = simd.broadcast(0.0), 0.0
        for entry in range(start, stop):
            index, weight = layout.direction_index[entry], layout.direction_weight[entry]
            if index < species_start:  # At most one coefficient, whose weight is 1.
                gaussian.evaluate_species_prior(model, hyperparameters, theta, force)
                gradient += load(force, index)
                precision += gaussian.compute_precision(model, hyperparameters, index)
            else:
                sd = state.random_sd[layout.species_row_terms[index - species_start]]
                gradient -= weight / (sd * sd) * load(effects, index - species_start)
                precision += (weight / sd) ** 2
        gaussian.draw_normals(rng, buffer)
        distance = gradient / precision + load(buffer, 0) / math.sqrt(precision)
        if model.has_skew and layout.direction_index[start] == 0:
            constants = skew.compute_skew_constants(model, state.shared[SKEW])
            old, _ = skew.compute_log_ratio(constants, hyperparameters, load(theta, 0))
            new, _ = skew.compute_log_ratio(constants, hyperparameters, load(theta, 0) + distance)
            is_accepted = log(gaussian.draw_uniforms(rng, buffer)) < new - old
            distance = simd.where(is_accepted, distance, 0.0)
        distance = simd.where(load(state.species_mask, block) > 0.0, distance, 0.0)
        _shift_block(model, layout, state, direction, block, distance)


@compile_inline
def _split_slope(
    model: KernelModel,
    layout: RandomLayout,
    state: ChainState,
    direction: int,
    squared_norm: float,
    block: int,
) -> tuple[Vector, Vector]:
    """Return a slope's deviation from its mean, and that plus the slope of the species' effects."""
    start, stop = layout.direction_start[direction], layout.direction_start[direction + 1]
    species_start = model.coefficient_count + model.shared_level_count
    product = simd.broadcast(0.0)
    for entry in range(start + 1, stop):
        weight, row = layout.direction_weight[entry], layout.direction_index[entry] - species_start
        product += weight * load(state.species_effects[block], row)
    index, is_species = layout.direction_index[start], load(state.species_mask, block) > 0.0
    deviation = load(state.current.theta[block], index) - state.hyperparameters.mean[index]
    total = deviation - product * (1.0 / squared_norm)
    return simd.where(is_species, deviation, 0.0), simd.where(is_species, total, 0.0)


@compile_inline
def _sample_marginal_sd(
    sd: float,
    sd_scale: float,
    noise_variance: float,
    squares: float,
    count: int,
    rng: np.random.Generator,
) -> float:
    """Update `sd`, given the `squares` of `count` values of variance `sd`² + `noise_variance`."""
    max_step, density, candidate = 2.0 * math.sqrt(squares / count**1.5), -np.inf, sd
    for _ in range(_SD_STEP_COUNT + 1):
        variance = candidate * candidate + noise_variance
        deviance = count * math.log(variance) + squares / variance + (candidate / sd_scale) ** 2
        if candidate and math.log(1.0 - rng.random()) < -0.5 * deviance - density:
            sd, density = candidate, -0.5 * deviance
        candidate = abs(sd + max_step * rng.random() * rng.standard_normal())
    return sd


@compile_kernel
def update_collinear_sds(
    model: KernelModel,
    layout: RandomLayout,
    state: ChainState,
    block_count: int,
    rng: np.random.Generator,
) -> None:
    """Update the SD of each slope that a species' own effects can replace, as with `trend`.

    The data fix only the sum of the two. So the SD is drawn given those sums, and each sum is
    split again at its former z-score.
    """
    species_start = model.coefficient_count + model.shared_level_count
    species_count = model.observed_count + state.counters.unobserved_count
    for direction in range(layout.species_direction_count):
        start, stop = layout.direction_start[direction], layout.direction_start[direction + 1]
        index, squared_norm, squares = layout.direction_index[start], 0.0, 0.0
        for entry in range(start + 1, stop):
            squared_norm += layout.direction_weight[entry] ** 2
        if index in (0, model.detection_index) or index >= species_start or not squared_norm:
            continue
        term = layout.species_row_terms[layout.direction_index[start + 1] - species_start]
        sd, noise = state.hyperparameters.sd[index], state.random_sd[term] ** 2 / squared_norm
        for block in range(block_count):
            total = _split_slope(model, layout, state, direction, squared_norm, block)[1]
            squares += simd.reduce_sum(total * total)
        new_sd = _sample_marginal_sd(sd, model.sd_scale, noise, squares, species_count, rng)
        state.hyperparameters.sd[index] = new_sd
        share, new_share = sd * sd / (sd * sd + noise), new_sd**2 / (new_sd**2 + noise)
        for block in range(block_count):
            deviation, total = _split_slope(model, layout, state, direction, squared_norm, block)
            residual = (deviation - share * total) * math.sqrt(new_share / share)
            distance = new_share * total + residual - deviation
            _shift_block(model, layout, state, direction, block, distance)


@compile_kernel
def set_anchor_shift(model: KernelModel, layout: RandomLayout, state: ChainState) -> None:
    """Project each observed species' random effects onto its coefficients."""
    shared, shared_count = state.scratch.shared_effects, model.shared_level_count
    for index in range(model.coefficient_count):
        projection, shared_shift = layout.projection[index], 0.0
        for level in range(shared_count):
            shared_shift += projection[level] * shared[level // LANE_COUNT, level % LANE_COUNT]
        for block in range(model.observed_block_count):
            shift, effects = simd.broadcast(shared_shift), state.species_effects[block]
            for row in range(len(effects)):
                shift += projection[shared_count + row] * load(effects, row)
            store(state.anchor_shift[block], index, shift)
