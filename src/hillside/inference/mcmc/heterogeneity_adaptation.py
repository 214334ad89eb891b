"""Warm-up adaptation of the moves of the heterogeneity, within and between its modes.

Constant detection, a bridge and an overdispersed abundance can explain the same data, with worse
fits between them. The modes differ in shape, so each gets its own tuning, and jumps connect them.
"""

from collections.abc import Sequence

import numpy as np

from hillside.array_types import BoolArray, FloatArray, IntArray
from hillside.inference.mcmc.state import (
    HETEROGENEITY,
    MODE_COUNT,
    SKEW,
    HeterogeneityRegression,
    KernelModel,
    ModeJump,
    Trace,
    compute_heterogeneity_basis,
    count_hyperparameters,
    find_mode,
    list_intercept_indices,
)
from hillside.inference.simd.vector import allocate_lanes

_STEP_COUNT_BOUNDS = 2, 10
_MIN_MODE_DRAWS = 50
_RETAINED_MODE_DRAWS = 100
_CONTIGUOUS_SDS = 3
# The ridge penalty of the regression on the heterogeneity, relative to its terms' total variance.
_PENALTY_FRACTION = 0.003
_MINORITY_PENALTY = 8.0
_PROHIBITIVE_PENALTY = 1e9
_JUMP_SCALE_FACTOR = 1.2
# A mode whose log-likelihood is this many posterior SDs below the best has no mass.
_IMPLAUSIBLE_SDS = 3


def select_draws(trace: Trace, selection: BoolArray | slice) -> Trace:
    return Trace._make(array[selection] if len(array) else array for array in trace)


def _find_modes(model: KernelModel, trace: Trace) -> IntArray:
    return np.asarray(find_mode(model.heterogeneity_prior, trace.shared[:, HETEROGENEITY]))


def group_modes(modes: IntArray, heterogeneity: FloatArray) -> IntArray:
    """Return, for each mode, the nearest one that has enough draws to be tuned.

    A bridge that reaches 0 is no mode of its own, and one tuning for both crosses 0 more often.
    """
    counts, bridge = np.bincount(modes, minlength=MODE_COUNT), heterogeneity[modes == 1]
    if len(bridge) and bridge.mean() < _CONTIGUOUS_SDS * bridge.std():
        counts[:2] = counts[:2].sum() * (np.arange(2) == counts[:2].argmax())
    tuned = np.flatnonzero(counts >= min(_MIN_MODE_DRAWS, int(counts.max())))
    return tuned[np.abs(np.arange(MODE_COUNT)[:, None] - tuned).argmin(axis=1)]


def find_trapped_chains(model: KernelModel, traces: Sequence[Trace]) -> tuple[int, BoolArray]:
    """Return the index of the chain of highest likelihood, and which chains are trapped.

    Such a chain has no heterogeneity in the range of the best chain, and a mean log-likelihood
    that is lower by more than the best chain's SD. In another mode it must be implausible, since
    only jumps can weigh the modes' widths against their likelihoods.
    """
    tail = slice(len(traces[0].shared) // 2, None)
    log_likelihood = np.stack([trace.log_likelihood[tail] for trace in traces])
    values = np.stack([trace.shared[tail, HETEROGENEITY] for trace in traces])
    modes = np.array([_find_modes(model, trace)[-1] for trace in traces])
    means = log_likelihood.mean(axis=1)
    best = int(means.argmax())
    is_apart = (values.max(axis=1) < values[best].min()) | (values.min(axis=1) > values[best].max())
    margin = np.where(modes == modes[best], 1, _IMPLAUSIBLE_SDS) * log_likelihood[best].std()
    return best, is_apart & (means < means[best] - margin)


def retain_mode_draws(model: KernelModel, trace: Trace, earlier: Trace) -> Trace:
    """Return `trace`, with draws of `earlier` from each plausible mode that it rarely visited."""
    modes, earlier_modes = _find_modes(model, trace), _find_modes(model, earlier)
    minimum = trace.log_likelihood.mean() - _IMPLAUSIBLE_SDS * trace.log_likelihood.std()
    is_retained = np.zeros(len(earlier_modes), bool)
    for mode in np.unique(earlier_modes):
        indices = np.flatnonzero(earlier_modes == mode)
        indices = indices[: max(_RETAINED_MODE_DRAWS - np.sum(modes == mode), 0)]
        if len(indices) and earlier.log_likelihood[indices].mean() > minimum:
            is_retained[indices] = True
    retained = select_draws(earlier, is_retained)
    return Trace._make(map(np.concatenate, zip(trace, retained, strict=True)))


def select_heterogeneity_step_count(model: KernelModel, trace: Trace) -> int:
    """Attempt more steps where the heterogeneity is often at its bound, since most are free."""
    if not model.has_heterogeneity:
        return 0
    minimum, maximum = _STEP_COUNT_BOUNDS
    is_unclipped = trace.shared[:, HETEROGENEITY] > model.heterogeneity_prior.lower
    return round(minimum / max(float(is_unclipped.mean()), minimum / maximum))


def allocate_regression(model: KernelModel) -> HeterogeneityRegression:
    term_count = len(compute_heterogeneity_basis(0.0))
    shape = term_count, model.observed_block_count, model.coefficient_count
    return HeterogeneityRegression(
        center=np.zeros(term_count),
        anchor=allocate_lanes(*shape),
        gradient=allocate_lanes(*shape),
        hyperparameters=np.zeros((term_count, count_hyperparameters(model))),
        mean_hyperparameters=np.zeros(count_hyperparameters(model)),
    )


def regress_on_heterogeneity(
    model: KernelModel, trace: Trace, group_of_mode: IntArray, out: HeterogeneityRegression
) -> Trace:
    """Fill `out`, and return `trace` with the fitted effects of the heterogeneity removed."""
    values = trace.shared[:, HETEROGENEITY]
    basis = np.column_stack(compute_heterogeneity_basis(values))
    out.center[:] = basis.mean(axis=0)
    out.mean_hyperparameters[:] = trace.hyperparameters.mean(axis=0)
    basis -= out.center
    # The move leaves richness and the skew unchanged, so the slopes are conditional on them.
    log_richness = np.log(model.observed_count + trace.unobserved_count)
    controls = np.column_stack([np.ones(len(basis)), log_richness, trace.shared[:, SKEW]])
    partial = basis - controls @ np.linalg.lstsq(controls, basis)[0]
    penalty = _compute_penalties(basis, _find_modes(model, trace), group_of_mode)
    estimator = np.linalg.solve(partial.T @ partial + np.diag(penalty), partial.T)

    out.anchor[:] = np.tensordot(estimator, trace.theta, 1)
    out.gradient[:] = np.tensordot(estimator, trace.gradient, 1)
    out.hyperparameters[:] = estimator @ trace.hyperparameters
    return trace._replace(
        theta=trace.theta - np.tensordot(basis, out.anchor, 1),
        gradient=trace.gradient - np.tensordot(basis, out.gradient, 1),
        hyperparameters=trace.hyperparameters - basis @ out.hyperparameters,
    )


def _compute_penalties(basis: FloatArray, modes: IntArray, group_of_mode: IntArray) -> FloatArray:
    """Return the ridge penalty of each column of `basis`, from the draws that share its tuning."""
    slope_penalties = []
    for mode in (1, 2):
        is_member = group_of_mode[modes] == group_of_mode[mode]
        members, slopes = modes[is_member], basis[is_member, :4]
        penalty = _PENALTY_FRACTION * len(members) * slopes.var(axis=0).sum()
        # Slopes from a minority of the draws are noisy, and would trap a chain in their range.
        other_side_fraction = np.mean((members == 2) != (mode == 2))
        penalty += _MINORITY_PENALTY * other_side_fraction**4 + np.mean(members == 0) ** 2
        slope_penalties.append(penalty)
    bridge, abundance = slope_penalties
    steps = np.where(np.diff(group_of_mode), 0, _PROHIBITIVE_PENALTY)
    return np.array([bridge, bridge, bridge, abundance, abundance + steps[1], *steps]) + 1e-9


def estimate_jump(model: KernelModel, trace: Trace, mode: int, probability: float) -> ModeJump:
    """Fit the jump to `mode`. `trace` has its draws, without the effect of the heterogeneity."""
    indices = list_intercept_indices(model)
    covariance = np.eye(count_hyperparameters(model))
    covariance[np.ix_(indices, indices)] *= 1e-9
    covariance[np.ix_(indices, indices)] += np.cov(trace.hyperparameters[:, indices].T)
    factor, prior = np.linalg.cholesky(covariance), model.heterogeneity_prior
    values = trace.shared[:, HETEROGENEITY]
    location, scale = values.mean(), _JUMP_SCALE_FACTOR * values.std() + 0.01
    if mode == 0:  # About the moments of the prior below the bound.
        location, scale = prior.lower - 0.7 * prior.scale, 0.6 * prior.scale
    inverse = np.ascontiguousarray(np.linalg.inv(factor))
    return ModeJump(probability, location, scale, factor, inverse, np.log(factor.diagonal()).sum())
