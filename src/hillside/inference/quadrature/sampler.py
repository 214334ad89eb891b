"""Sample the model without covariates, by importance resampling of its hyperparameters.

Resampled points stay in the order of their proposals, so the copies of a point are adjacent. The
draws then form a Markov chain (Andral et al. 2024), and its ESS counts the copies as dependent.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hillside import progress
from hillside.array_types import FloatArray, IntArray
from hillside.data.survey import Survey
from hillside.diversity.measure import DiversityMeasure
from hillside.errors import NotEstimableError
from hillside.inference.diagnostics import StoppingRule, compute_diagnostics
from hillside.inference.draws import CHAIN_COUNT, Posterior, SpeciesDraws, label_hyperparameters
from hillside.inference.quadrature.adaptation import (
    ImportanceSample,
    adapt_proposal,
    pool_samples,
    refit_proposal,
)
from hillside.inference.quadrature.histories import SiteCounts
from hillside.inference.quadrature.species_draws import sample_diversity, sample_species_effects
from hillside.inference.quadrature.target import MarginalModel, Target
from hillside.messages import format_option
from hillside.models.spec import ModelSpec

MAX_PROPOSALS_PER_EFFECTIVE_DRAW = 150
MAX_PROPOSALS_PER_BATCH = 40_000
MIN_NEW_PROPOSALS = 256
ESS_PER_DRAW = 0.68
"""With as many draws as the effective size of the importance weights."""
MIN_PLANNED_ESS = 600
"""With fewer effective draws, R-hat rarely reaches `MAX_RHAT`."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Retained draws. The leading axes are chain × draw."""

    points: FloatArray
    unobserved_count: IntArray
    diversity: FloatArray

    def concatenate_draws(self, other: Trace) -> Trace:
        return Trace(
            np.concatenate([self.points, other.points], axis=1),
            np.concatenate([self.unobserved_count, other.unobserved_count], axis=1),
            np.concatenate([self.diversity, other.diversity], axis=1),
        )


def _split_hyperparameters(
    model: MarginalModel, points: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray | None]:
    """Return the means, the SDs and, if the model has one, the correlation."""
    values = model.layout.to_hyperparameters(points)
    return values.mean, values.sd, values.rho if model.spec.effects.is_correlated else None


def sample_posterior(
    survey: Survey,
    spec: ModelSpec,
    *,
    measure: DiversityMeasure,
    stopping_rule: StoppingRule,
    rng: np.random.Generator,
) -> Posterior:
    """Sample an occupancy model without covariates until `stopping_rule` is satisfied."""
    observed_count = len(survey.species)
    if survey.records is None or not observed_count:
        raise NotEstimableError("needs at least one detection in records of visits")
    model = MarginalModel(SiteCounts.from_records(survey.records, observed_count), spec)
    with progress.track_task("Sampling the occupancy model", stopping_rule.target_ess) as advance:
        target, trace, diagnostics = _run_chains(model, spec, measure, stopping_rule, rng, advance)

    points = trace.points.reshape(-1, trace.points.shape[-1])
    unobserved_count = trace.unobserved_count.ravel()
    seed = int(rng.integers(2**63))

    def get_species_draws(indices: IntArray) -> SpeciesDraws:
        batch_rng = np.random.default_rng([seed, int(indices[0]), len(indices)])
        hyperparameters = model.layout.to_hyperparameters(points[indices])
        return sample_species_effects(target, hyperparameters, unobserved_count[indices], batch_rng)

    return Posterior(
        spec.effects.names,
        *_split_hyperparameters(model, trace.points),
        observed_species_count=observed_count,
        richness=observed_count + trace.unobserved_count,
        diversity=trace.diversity,
        diagnostics=diagnostics,
        get_species_draws=get_species_draws,
        shared=model.layout.get_shared_values(trace.points),
    )


def _run_chains(
    model: MarginalModel,
    spec: ModelSpec,
    measure: DiversityMeasure,
    stopping_rule: StoppingRule,
    rng: np.random.Generator,
    advance: progress.ProgressCallback,
) -> tuple[Target, Trace, pd.DataFrame]:
    """Extend the chains in batches, and refit the proposal after each batch."""
    target, proposal, sample = adapt_proposal(model, rng)
    trace: Trace | None = None
    samples: list[ImportanceSample] = []
    planned_ess, ess = max(stopping_rule.target_ess, MIN_PLANNED_ESS), 0.0
    efficiency, proposal_count = sample.compute_efficiency(), 0
    max_proposals = MAX_PROPOSALS_PER_EFFECTIVE_DRAW * planned_ess / model.efficiency_factor**2
    while proposal_count < max_proposals:
        remaining_ess = max(1.05 * planned_ess - ess, 0.15 * planned_ess)
        if not proposal_count:  # A refit after a shorter first batch repays its cost.
            remaining_ess *= model.efficiency_factor**2
        batch_size = int(min(remaining_ess / (ESS_PER_DRAW * efficiency), MAX_PROPOSALS_PER_BATCH))
        # The length precedes the weights, so an extreme weight shows as a long run of copies.
        length = math.ceil(batch_size * efficiency / CHAIN_COUNT)
        reused = [] if proposal_count else [sample]
        new_count = max(batch_size - len(reused) * len(sample.points), MIN_NEW_PROPOSALS)
        sample = ImportanceSample.from_proposal(target, proposal, new_count, rng)
        sample = pool_samples([*reused, sample])
        proposal_count += len(sample.points)
        draws = sample[sample.resample_indices(CHAIN_COUNT * length, rng).reshape(CHAIN_COUNT, -1)]
        batch = _build_trace(target, spec, draws.points, draws.detection_probability, measure, rng)
        trace = batch if trace is None else trace.concatenate_draws(batch)

        diagnostics = compute_diagnostics(
            {"richness": trace.unobserved_count.astype(float)}
            | measure.label_draws(trace.diversity)
            | label_hyperparameters(
                spec.effects.names, *_split_hyperparameters(model, trace.points)
            )
            | model.layout.get_shared_values(trace.points)
        )
        if stopping_rule.is_satisfied(diagnostics):
            return target, trace, diagnostics
        ess_gain = diagnostics["ess"].min() - ess
        ess += ess_gain
        advance(min(ess, stopping_rule.target_ess))
        samples.append(sample)
        proposal = refit_proposal(target, samples)
        if ess_gain < 0.3 * ESS_PER_DRAW * efficiency * batch_size and ess < 0.6 * planned_ess:
            # One point has most of the weight. The refit now covers its region.
            trace, ess = None, 0.0
        efficiency = max(sample.compute_efficiency(), 0.6 * efficiency, 0.02)
    hint = f"A smaller {format_option('ess')} is easier to reach."
    raise stopping_rule.build_error(diagnostics, spec, hint)


def _build_trace(
    target: Target,
    spec: ModelSpec,
    points: FloatArray,
    detection: FloatArray,
    measure: DiversityMeasure,
    rng: np.random.Generator,
) -> Trace:
    """Draw the unobserved species count and the diversity at each of `points`."""
    unobserved_count = np.zeros(detection.shape, dtype=np.int64)
    if shape := spec.get_unobserved_shape(target.model.observed_count):
        unobserved_count = rng.negative_binomial(shape, np.maximum(detection, 1e-12))
    hyperparameters = target.model.layout.to_hyperparameters(points.reshape(-1, points.shape[-1]))
    diversity = sample_diversity(target, hyperparameters, unobserved_count.ravel(), measure, rng)
    return Trace(points, unobserved_count, diversity.reshape(*detection.shape, -1))
