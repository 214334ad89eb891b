"""Warm-up adaptation: estimate `Tuning` from the pooled draws of all chains."""

from collections.abc import Sequence

import numpy as np

from hillside.array_types import FloatArray, IntArray
from hillside.inference.mcmc.heterogeneity_adaptation import (
    allocate_regression,
    estimate_jump,
    group_modes,
    regress_on_heterogeneity,
    select_draws,
    select_heterogeneity_step_count,
)
from hillside.inference.mcmc.state import (
    HETEROGENEITY,
    ChainState,
    Hyperparameters,
    KernelModel,
    ModeJump,
    ModeTuning,
    Surrogate,
    Trace,
    Tuning,
    allocate_hyperparameters,
    count_hyperparameters,
    find_mode,
    list_intercept_indices,
    view_hyperparameters,
)
from hillside.inference.simd.vector import (
    LANE_COUNT,
    Array,
    allocate_lanes,
    pack_blocks,
    unpack_blocks,
)

_BASE_TRAJECTORY_LENGTH = 1.6
"""About π / 2, the rotation that gives an independent draw from a normal posterior."""
_VARIANCE_RATIO_TOLERANCE = 1.25
_LEAPFROG_STEP_BOUNDS = 2, 12
_MAX_MOVE_INTERVAL = 16
_DISABLED_MOVE_INTERVAL = 2**62
_MAX_OVERRELAXATION = 0.9
_SURROGATE_STEP_COUNT = 3
_RIDGE_MOVE_STEP_COUNT = 20
# With a heterogeneity, unobserved species cost far less than observed ones.
_COMMUNITY_STEP_COUNT = 3
_JUMP_COUNT = 4


def list_move_indices(model: KernelModel) -> list[list[int]]:
    """List the indices in `Hyperparameters.vector` that each joint move changes.

    Move i changes the mean and SD of coefficient i, and the next changes those of both intercepts.
    With a heterogeneity, abundance and detection trade off along a ridge, so a last move changes
    every hyperparameter, except the SDs of slopes that use coordinate moves.
    """
    _, mean, sd, _ = view_hyperparameters(np.arange(count_hyperparameters(model)))
    intercept_move = list_intercept_indices(model)
    moves = [*map(list, zip(mean, sd, strict=True)), intercept_move]
    if model.has_heterogeneity:
        moves.append(sorted({*intercept_move, *mean, *([] if model.uses_coordinate_moves else sd)}))
    return moves


def initialize_tuning(model: KernelModel, theta: FloatArray, detections: FloatArray) -> Tuning:
    """Set curvature from each species' `detections`, and disable joint moves until adaptation."""
    block_count, size = model.observed_block_count, count_hyperparameters(model)
    move_count = len(list_move_indices(model))
    curvature = np.outer(1 + detections / 4, np.eye(model.coefficient_count))
    arrays = theta, np.zeros_like(theta), curvature
    mode = ModeTuning(
        Surrogate(*(pack_blocks(array, block_count + 1) for array in arrays)),
        trajectory_length=allocate_lanes(block_count) + np.float32(_BASE_TRAJECTORY_LENGTH),
        leapfrog_step_count=np.full(block_count, 4),
        proposal_factor=np.zeros((move_count, size, size)),
        surrogate_step_count=np.zeros(move_count, np.int64),
        move_interval=np.full(move_count, _DISABLED_MOVE_INTERVAL),
        overrelaxation=allocate_hyperparameters(model),
        jump=ModeJump(0.0, 0.0, 1.0, np.eye(size), np.eye(size), 0.0),
    )
    return Tuning(
        mode,
        mode,
        mode,
        regression=allocate_regression(model),
        community_step_count=1,
        heterogeneity_step_count=0,
        jump_count=0,
        random_interval=1,
    )


def pool_traces(traces: Sequence[Trace]) -> Trace:
    """Concatenate the last three quarters of each of `traces`."""
    start = len(traces[0].unobserved_count) // 4
    return Trace._make(
        np.concatenate([array[start:] for array in arrays]) for arrays in zip(*traces, strict=True)
    )


def adapt_tuning(
    model: KernelModel, states: Sequence[ChainState], trace: Trace, null_basis: Array
) -> Tuning:
    """Estimate tuning from `trace`, separately for each mode that it holds enough draws of.

    Also sets each state's step sizes to their geometric mean over chains.
    """
    for name, minimum in (("step_size", 0.01), ("proposal_scale", 0), ("heterogeneity_step", 0)):
        arrays = [getattr(state, name) for state in states]
        mean = np.exp(np.log(np.add(arrays, 1e-9)).mean(axis=0))
        for array in arrays:
            array[:] = np.maximum(mean, minimum)
    heterogeneity = trace.shared[:, HETEROGENEITY]
    modes = find_mode(model.heterogeneity_prior, heterogeneity)
    group_of_mode = group_modes(modes, heterogeneity)
    masks = {group: group_of_mode[modes] == group for group in group_of_mode.tolist()}
    regression, residuals = allocate_regression(model), trace
    if model.has_heterogeneity:
        residuals = regress_on_heterogeneity(model, trace, group_of_mode, regression)
    total_weight, tunings = sum(mask.sum() ** 0.5 for mask in masks.values()), {}
    for group, mask in masks.items():
        draws = select_draws(residuals, mask)
        jump = estimate_jump(model, draws, group, mask.sum() ** 0.5 / total_weight)
        tunings[group] = _adapt_mode(
            model, states[0], select_draws(trace, mask), draws, null_basis, jump
        )
        # A misfit slope mixes so slowly that its regression on the heterogeneity is noise.
        for slope in np.flatnonzero(tunings[group].surrogate_step_count == 0):
            regression.gradient[:, :, slope] = 0
            regression.hyperparameters[:, list_move_indices(model)[slope]] = 0
    constant, bridge, abundance = (
        tunings[group]
        if group == mode
        else tunings[group]._replace(jump=tunings[group].jump._replace(probability=0.0))
        for mode, group in enumerate(group_of_mode.tolist())
    )
    return Tuning(
        constant,
        bridge,
        abundance,
        regression,
        community_step_count=_COMMUNITY_STEP_COUNT if model.has_heterogeneity else 1,
        heterogeneity_step_count=select_heterogeneity_step_count(model, trace),
        jump_count=_JUMP_COUNT if len(masks) > 1 else 0,
        random_interval=1,
    )


def _adapt_mode(
    model: KernelModel,
    state: ChainState,
    trace: Trace,
    residuals: Trace,
    null_basis: Array,
    jump: ModeJump,
) -> ModeTuning:
    """`residuals` is `trace` without the fitted effects of the heterogeneity."""
    variances = _approximate_conditional_variances(
        view_hyperparameters(trace.hyperparameters), model.observed_count + trace.unobserved_count
    )
    posterior_mean = view_hyperparameters(trace.hyperparameters.mean(axis=0))
    draws = residuals.hyperparameters
    surrogate = _fit_surrogate(model, residuals.theta, residuals.gradient, null_basis)
    lengths = _estimate_trajectory_lengths(model, surrogate, residuals.theta, posterior_mean)
    step_counts = (state.species_mask[: len(lengths)] * lengths / state.step_size).max(axis=1)
    misfits = _find_misfit_slopes(model, surrogate, residuals)
    curvature = surrogate.curvature.reshape(-1, *[model.coefficient_count] * 2, LANE_COUNT)
    surrogate.gradient[:, misfits] = curvature[:, misfits] = curvature[:, :, misfits] = 0
    factors = _estimate_proposal_factors(model, draws, misfits)
    surrogate_step_count = np.full(len(factors), _SURROGATE_STEP_COUNT)
    surrogate_step_count[misfits] = 0
    scaled_factors = factors * state.proposal_scale[:, None, None]
    move_interval = _select_move_intervals(scaled_factors, draws, variances)
    if model.has_heterogeneity:
        # The last move does part of the work of the others.
        move_interval[surrogate_step_count > 0] *= 2
        surrogate_step_count[-1], move_interval[-1] = _RIDGE_MOVE_STEP_COUNT, 1
    return ModeTuning(
        surrogate,
        trajectory_length=lengths,
        leapfrog_step_count=np.clip(np.round(step_counts), *_LEAPFROG_STEP_BOUNDS).astype(np.int64),
        proposal_factor=factors,
        surrogate_step_count=surrogate_step_count,
        move_interval=move_interval,
        overrelaxation=view_hyperparameters(_select_overrelaxation(draws, variances)),
        jump=jump,
    )


def _estimate_trajectory_lengths(
    model: KernelModel, surrogate: Surrogate, theta: Array, hyperparameters: Hyperparameters
) -> Array:
    """Lengthen the trajectory of a species whose variance exceeds that under its surrogate."""
    size, detection, sd = model.coefficient_count, model.detection_index, hyperparameters.sd
    covariance = np.diag(sd**2)
    cross_covariance = hyperparameters.correlation[0] * sd[0] * sd[detection]
    covariance[0, detection] = covariance[detection, 0] = cross_covariance
    curvature = unpack_blocks(surrogate.curvature[:-1]).reshape(-1, size, size)
    expected_variance = np.linalg.inv(curvature + np.linalg.inv(covariance)).diagonal(0, 1, 2)
    variance_ratio = (unpack_blocks(theta.var(axis=0)) / np.abs(expected_variance)).max(axis=1)
    scale = np.sqrt(np.clip(variance_ratio / _VARIANCE_RATIO_TOLERANCE, 1, 9))
    lengths = _BASE_TRAJECTORY_LENGTH * scale
    return lengths.reshape(model.observed_block_count, -1).astype(np.float32)


def _find_misfit_slopes(model: KernelModel, surrogate: Surrogate, trace: Trace) -> list[int]:
    """List the slopes for which the surrogates explain under half of the gradient's variance.

    The likelihood of a fidelity near 0 is such a case: flat on one side, and steep on the other.
    """
    size, count = model.coefficient_count, model.observed_count
    theta, gradient = (unpack_blocks(draws)[:, :count] for draws in (trace.theta, trace.gradient))
    curvature = unpack_blocks(surrogate.curvature)[:count].reshape(-1, size, size)
    errors = gradient + np.matvec(curvature, theta - theta.mean(axis=0))
    is_misfit = errors.var(axis=0).sum(axis=0) > 0.5 * gradient.var(axis=0).sum(axis=0)
    return [
        index for index in range(1, size) if is_misfit[index] and index != model.detection_index
    ]


def _estimate_proposal_factors(
    model: KernelModel, draws: FloatArray, misfits: list[int]
) -> FloatArray:
    """Return each move's Cholesky factor, scaled by 2.4 / √dimension (Gelman et al. 1996)."""
    covariance = np.cov(draws.T) + 1e-12 * np.eye(draws.shape[1])
    moves = list_move_indices(model)
    excluded = {index for slope in misfits for index in moves[slope]}
    moves[-1] = [index for index in moves[-1] if index not in excluded]
    factors = np.zeros((len(moves), *covariance.shape))
    for factor, indices in zip(factors, moves, strict=True):
        submatrix = np.ix_(indices, indices)
        factor[submatrix] = np.linalg.cholesky(covariance[submatrix]) * 2.4 / np.sqrt(len(indices))
    return factors


def _approximate_conditional_variances(draws: Hyperparameters, richness: IntArray) -> FloatArray:
    """Return draw × hyperparameter variances, conditional on all species' coefficients."""
    variances = view_hyperparameters(np.empty_like(draws.vector))
    variances.mean[:] = draws.sd**2 / richness[:, None]
    variances.sd[:] = variances.mean / 2
    variances.correlation[:] = (1 - draws.correlation**2) ** 2 / richness[:, None]
    return variances.vector


def _select_overrelaxation(draws: FloatArray, conditional_variances: FloatArray) -> FloatArray:
    """Cancel each hyperparameter's autocorrelation. More would oscillate and mix tails poorly."""
    variance_ratio = draws.var(axis=0) / conditional_variances.mean(axis=0)
    return -np.clip(variance_ratio - 1.2, 0, _MAX_OVERRELAXATION)


def _select_move_intervals(
    factors: FloatArray, draws: FloatArray, conditional_variances: FloatArray
) -> IntArray:
    """Attempt a joint move often if it takes long steps where conditional updates mix slowly."""
    step_variance = np.quantile(conditional_variances, 0.1, axis=0)
    mixing_time = draws.var(axis=0) / step_variance
    gain = (factors**2).sum(axis=2) / step_variance * mixing_time / mixing_time.max()
    frequency = np.clip(gain.max(axis=1) / 15, 1 / _MAX_MOVE_INTERVAL, 1)
    return np.ceil(1 / frequency).astype(np.int64)


def _fit_surrogate(
    model: KernelModel, theta: Array, gradient: Array, null_basis: Array
) -> Surrogate:
    """Regress each species' `gradient` on its `theta`, both draw × block × coefficient × lane.

    This estimates the posterior mean curvature H for any likelihood. Along `null_basis` it is 0.
    """
    block_count = model.observed_block_count
    points = unpack_blocks(theta[:, :block_count]).swapaxes(0, 1).astype(float)
    gradients = unpack_blocks(gradient[:, :block_count]).swapaxes(0, 1).astype(float)
    anchor, mean_gradient = points.mean(axis=1), gradients.mean(axis=1)
    points -= anchor[:, None]
    scatter = points.mT @ points + 1e-9 * np.eye(model.coefficient_count)
    # Solve the Lyapunov equation scatter · H + H · scatter = −(moment + momentᵀ).
    eigenvalues, basis = np.linalg.eigh(scatter)
    moment = basis.mT @ (points.mT @ gradients) @ basis
    solution = -(moment + moment.mT) / (eigenvalues[:, :, None] + eigenvalues[:, None, :])
    curvatures, directions = np.linalg.eigh(solution)
    directions = basis @ directions
    directions -= null_basis @ (null_basis.T @ directions)
    curvature = (directions * np.maximum(curvatures, 0)[:, None]) @ directions.mT
    arrays = anchor, mean_gradient, curvature.reshape(len(anchor), -1)
    return Surrogate(*(pack_blocks(array, block_count + 1) for array in arrays))
