"""Metropolis updates of the latent values of the skew and the heterogeneity.

Given all coefficients, the heterogeneity h could barely move. So its update shifts the surrogates
and the hyperparameters along their warm-up regression on h, at fixed whitened coefficients.
"""

import math

import numpy as np

from hillside.inference.mcmc.data_layout import PackedObservations
from hillside.inference.mcmc.gaussian import compute_log_hyperprior
from hillside.inference.mcmc.hyperparameter_updates import copy_vector
from hillside.inference.mcmc.joint_updates import accept_proposal, compute_joint_density
from hillside.inference.mcmc.skew import sum_log_ratios
from hillside.inference.mcmc.state import (
    HETEROGENEITY,
    MODE_COUNT,
    SKEW,
    ChainState,
    HeterogeneityRegression,
    Hyperparameters,
    KernelModel,
    ModeJump,
    Tuning,
    clip_latent,
    compute_heterogeneity_basis,
    count_active_blocks,
    find_mode,
    get_mode_tuning,
)
from hillside.inference.simd.jit import compile_inline, compile_kernel
from hillside.inference.simd.vector import Array, load, store
from hillside.models.priors import ClippedNormal

_TARGET_ACCEPTANCE = 0.35
_SKEW_STEP_COUNT = 5
# About twice the conditional SD of the skew, times the square root of the species count.
_SKEW_STEP_SCALE = 2.5
_MAX_STEP = 3.0
# The heterogeneity can have a mode on each side of 1, which only a long step connects. In a tail
# that warm-up rarely visited, only a short step is accepted.
_UNTUNED_STEP_PROBABILITY, _MAX_UNTUNED_STEP = 0.3, 2.0
# Near 0 the posterior can span orders of magnitude, so some tuned steps are multiplicative.
_LOG_STEP_PROBABILITY = 0.5

_compute_basis = compile_inline(compute_heterogeneity_basis)


@compile_kernel
def draw_bimodal_step(rng: np.random.Generator) -> float:
    """Draw a symmetric step near ±1, which wastes no attempt (Yang & Rodríguez 2013)."""
    return math.copysign(0.95, rng.random() - 0.5) + 0.3 * rng.standard_normal()


@compile_inline
def _compute_log_prior(prior: ClippedNormal, latent: float) -> float:
    score = (latent - prior.location) / prior.scale
    return -0.5 * score * score


@compile_kernel
def _redraw_clipped_latent(prior: ClippedNormal, latent: float, rng: np.random.Generator) -> float:
    """Return a draw from `prior` if it clips to the same bound as `latent`, otherwise `latent`."""
    candidate = prior.location + prior.scale * rng.standard_normal()
    return candidate if clip_latent(prior, candidate) == clip_latent(prior, latent) else latent


@compile_kernel
def update_skew(model: KernelModel, state: ChainState, rng: np.random.Generator) -> None:
    """Update the skew given all coefficients, which needs no likelihood."""
    prior, hyperparameters, theta = model.skew_prior, state.hyperparameters, state.current.theta
    species_count = model.observed_count + state.counters.unobserved_count
    step = 1.0 / math.sqrt(species_count / _SKEW_STEP_SCALE**2 + 0.25 / prior.scale**2)
    latent = _redraw_clipped_latent(prior, state.shared[SKEW], rng)
    density = _compute_log_prior(prior, latent)
    density += sum_log_ratios(model, state, hyperparameters, theta)
    for _ in range(_SKEW_STEP_COUNT):
        candidate = state.shared[SKEW] = latent + step * draw_bimodal_step(rng)
        new_density = _compute_log_prior(prior, candidate)
        new_density += sum_log_ratios(model, state, hyperparameters, theta)
        if math.log(1.0 - rng.random()) < new_density - density:
            latent, density = candidate, new_density
    state.shared[SKEW] = latent


@compile_kernel
def set_heterogeneity(model: KernelModel, tuning: Tuning, state: ChainState, latent: float) -> None:
    """Set the heterogeneity of the likelihood, and evaluate `state.surrogate` there."""
    heterogeneity = clip_latent(model.heterogeneity_prior, latent)
    state.shared[HETEROGENEITY], state.scratch.tile.heterogeneity[0] = latent, heterogeneity
    basis, regression = _compute_basis(heterogeneity), tuning.regression
    surrogate = get_mode_tuning(tuning, find_mode(model.heterogeneity_prior, latent)).surrogate
    for block in range(model.observed_block_count):
        for index in range(model.coefficient_count**2):
            store(state.surrogate.curvature[block], index, load(surrogate.curvature[block], index))
        for index in range(model.coefficient_count):
            anchor = load(surrogate.anchor[block], index)
            anchor -= load(state.anchor_shift[block], index)
            if state.offsets.size:
                anchor -= load(state.offsets[block], index)
            gradient = load(surrogate.gradient[block], index)
            for term in range(len(basis)):
                deviation = basis[term] - regression.center[term]
                anchor += deviation * load(regression.anchor[term, block], index)
                gradient += deviation * load(regression.gradient[term, block], index)
            store(state.surrogate.anchor[block], index, anchor)
            store(state.surrogate.gradient[block], index, gradient)


@compile_inline
def _get_jump(prior: ClippedNormal, tuning: Tuning, latent: float) -> ModeJump:
    return get_mode_tuning(tuning, find_mode(prior, latent)).jump


@compile_kernel
def _add_fitted_values(
    regression: HeterogeneityRegression, heterogeneity: float, sign: float, out: Array
) -> None:
    basis = _compute_basis(heterogeneity)
    for index in range(len(out)):
        value = regression.mean_hyperparameters[index]
        for term in range(len(basis)):
            value += regression.hyperparameters[term, index] * (
                basis[term] - regression.center[term]
            )
        out[index] += sign * value


@compile_kernel
def _multiply_triangular(factor: Array, vector: Array) -> None:
    """Overwrite `vector` with its product with the lower triangular `factor`."""
    for row in range(len(vector) - 1, -1, -1):
        vector[row] *= factor[row, row]
        for column in range(row):
            vector[row] += factor[row, column] * vector[column]


@compile_inline
def _transport_hyperparameters(
    prior: ClippedNormal, tuning: Tuning, latent: float, candidate: float, vector: Array
) -> float:
    """Move `vector` with the heterogeneity at fixed standardized residuals. Return log |J|."""
    source, target = _get_jump(prior, tuning, latent), _get_jump(prior, tuning, candidate)
    _add_fitted_values(tuning.regression, clip_latent(prior, latent), -1.0, vector)
    _multiply_triangular(source.inverse_factor, vector)
    _multiply_triangular(target.factor, vector)
    _add_fitted_values(tuning.regression, clip_latent(prior, candidate), 1.0, vector)
    return target.log_determinant - source.log_determinant


@compile_inline
def _propose_jump(
    prior: ClippedNormal, tuning: Tuning, latent: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Return a value in another mode, or `latent`, and the log ratio of proposal densities."""
    mode, uniform = MODE_COUNT - 1, rng.random()
    while mode and uniform >= get_mode_tuning(tuning, mode).jump.probability:
        uniform -= get_mode_tuning(tuning, mode).jump.probability
        mode -= 1
    source, target = _get_jump(prior, tuning, latent), get_mode_tuning(tuning, mode).jump
    score, reverse_score = rng.standard_normal(), (latent - source.location) / source.scale
    candidate = target.location + target.scale * score
    is_valid = find_mode(prior, candidate) == mode != find_mode(prior, latent)
    if not (is_valid and source.probability and target.probability):
        return latent, 0.0
    ratio = source.probability * target.scale / (target.probability * source.scale)
    return candidate, math.log(ratio) + 0.5 * (score * score - reverse_score * reverse_score)


@compile_kernel
def update_heterogeneity(
    data: PackedObservations,
    model: KernelModel,
    tuning: Tuning,
    state: ChainState,
    proposal: Hyperparameters,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Make joint moves of the heterogeneity: jumps between its modes, then random steps."""
    prior, current, step = (
        model.heterogeneity_prior,
        state.hyperparameters,
        state.heterogeneity_step,
    )
    block_count = count_active_blocks(model, state.counters.unobserved_count)
    if block_count > len(state.species_mask):
        return
    density = np.nan
    for attempt in range(tuning.jump_count + tuning.heterogeneity_step_count):
        latent = _redraw_clipped_latent(prior, state.shared[HETEROGENEITY], rng)
        state.shared[HETEROGENEITY] = latent
        is_jump = attempt < tuning.jump_count
        is_tuned_step = not is_jump and rng.random() > _UNTUNED_STEP_PROBABILITY
        is_log_step = is_tuned_step and rng.random() < _LOG_STEP_PROBABILITY
        kind = int(is_log_step)
        if is_jump:
            candidate, log_ratio = _propose_jump(prior, tuning, latent, rng)
        else:
            length = step[kind] if is_tuned_step else _MAX_UNTUNED_STEP * rng.random() ** 3
            distance = length * draw_bimodal_step(rng)
            candidate = latent * math.exp(distance) if is_log_step else latent + distance
            log_ratio = distance * is_log_step
        if clip_latent(prior, candidate) == clip_latent(prior, latent):
            continue
        copy_vector(current.vector, proposal.vector)
        log_ratio += _transport_hyperparameters(prior, tuning, latent, candidate, proposal.vector)
        is_accepted = False
        if compute_log_hyperprior(model, proposal) > -np.inf:
            if math.isnan(density):
                density = compute_joint_density(
                    data, model, state, current, state.current, block_count, False
                )
            set_heterogeneity(model, tuning, state, candidate)
            new_density = compute_joint_density(
                data, model, state, proposal, state.proposed, block_count, True
            )
            log_ratio += _compute_log_prior(prior, candidate) - _compute_log_prior(prior, latent)
            is_accepted = math.log(1.0 - rng.random()) < log_ratio + new_density - density
            if is_accepted:
                accept_proposal(model, state, proposal, block_count)
                density = new_density
            else:
                set_heterogeneity(model, tuning, state, latent)
        if is_tuned_step:
            factor = math.exp(learning_rate * (is_accepted - _TARGET_ACCEPTANCE))
            step[kind] = min(step[kind] * factor, _MAX_STEP)
