"""Simulation-based calibration of the models with covariates, including unobserved species.

As in validation.occupancy_calibration, parameters come from their priors and species are drawn
until a fixed number has been detected. The truth's rank among posterior draws must be uniform.
"""

import argparse
import math
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from benchmarks.measure import print_table
from hillside import Priors, hill_numbers
from hillside.array_types import FloatArray
from hillside.data.survey import Survey
from hillside.inference.mcmc import sampler
from hillside.models.design import Design, build_design
from hillside.models.n_mixture import NEGATIVE_BINOMIAL_MIXTURE, POISSON_MIXTURE
from hillside.models.observation import ObservationModel
from hillside.models.occupancy import OCCUPANCY
from hillside.models.royle_nichols import AbundanceDistribution
from hillside.models.skew import apply_skew
from hillside.models.spec import OCCUPANCY_FAMILIES, ModelFamily, build_model_spec
from tests.surveys import attach_traits, make_array_survey, make_cells
from validation.occupancy_calibration import (
    SIGNIFICANCE_LEVEL,
    Case,
    compute_ranks,
    run_replicates,
    sample_shared_values,
    summarize_ranks,
)

MIN_CONVERGENCE_RATE = 0.98
MODERATE_PRIORS = Priors(mean_location=-1, mean_scale=1, sd_scale=1)
NARROW_PRIORS = Priors(mean_location=-1, mean_scale=0.6, sd_scale=0.7)
RANDOM_FORMULAS = "~ elev + (1|block) + (1|block:species)", "~ wind + (1|observer)"
TRAIT_FORMULAS = "~ elev * mass", "~ wind + mass"
COUNT_PRIORS = Priors(mean_location=-1, mean_scale=0.7, sd_scale=0.5)


@dataclass(frozen=True)
class CovariateCase(Case):
    model: ObservationModel = OCCUPANCY
    formulas: tuple[str, str] = "~ elev", "~ wind"

    @property
    def family(self) -> ModelFamily:
        is_occupancy = self.model is OCCUPANCY
        return OCCUPANCY_FAMILIES[self.occupancy_model] if is_occupancy else ModelFamily(self.model)


CASES = {
    "occupancy": (
        CovariateCase("Default priors", 20, 30, 4),
        CovariateCase("Many unseen", 30, 15, 3, MODERATE_PRIORS),
    ),
    "auto": (CovariateCase("Auto", 16, 15, 3, MODERATE_PRIORS, occupancy_model="auto"),),
    "random": (
        CovariateCase("Random, standard", 14, 20, 3, NARROW_PRIORS, formulas=RANDOM_FORMULAS),
        CovariateCase(
            "Random, auto",
            14,
            20,
            3,
            NARROW_PRIORS,
            formulas=RANDOM_FORMULAS,
            occupancy_model="auto",
        ),
    ),
    "traits": (
        CovariateCase("Traits, standard", 14, 15, 3, NARROW_PRIORS, formulas=TRAIT_FORMULAS),
        CovariateCase(
            "Traits, auto",
            14,
            15,
            3,
            NARROW_PRIORS,
            formulas=TRAIT_FORMULAS,
            occupancy_model="auto",
        ),
    ),
    "n-mixture": (
        CovariateCase("Poisson", 15, 20, 4, COUNT_PRIORS, POISSON_MIXTURE),
        CovariateCase("Negative binomial", 15, 20, 4, COUNT_PRIORS, NEGATIVE_BINOMIAL_MIXTURE),
    ),
}


def build_case_design(case: CovariateCase, rng: np.random.Generator) -> tuple[Survey, Design]:
    """Return a survey whose detections are placeholders, and its design."""
    shape = case.observed_richness, case.site_count, case.visit_count
    covariates = {
        "elev": rng.normal(size=case.site_count),
        "block": np.arange(case.site_count) % 5,
        "observer": rng.permutation(np.arange(math.prod(shape[1:])) % 6).reshape(shape[1:]),
    }
    # Wind is confounded with the observer.
    covariates["wind"] = rng.normal(covariates["observer"], 1)
    survey = make_array_survey(np.ones(shape), covariates)
    mass = np.append([np.nan] * 3, rng.normal(size=case.observed_richness - 3))
    survey = attach_traits(survey, mass=mass)
    return survey, build_design(survey, *case.formulas)


def simulate_detections(
    case: CovariateCase,
    state: FloatArray,
    logits: FloatArray,
    extra: FloatArray,
    heterogeneity: float,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return species × site × visit counts, and each species' mean occupancy or abundance."""
    if heterogeneity:
        abundance = AbundanceDistribution.from_predictor(state, np.array(heterogeneity))
        mean, latent_state = abundance.presence, abundance.sample_counts(rng)
    elif case.model is OCCUPANCY:
        mean = expit(state)
        latent_state = rng.binomial(1, mean)
    else:
        mean, alpha = np.exp(state), np.exp(extra)
        latent_state = rng.poisson(rng.gamma(1 / alpha, alpha * mean) if alpha.size else mean)
    detection = expit(logits).reshape(*state.shape, -1)
    return rng.binomial(latent_state[..., None], detection).astype(float), mean.mean(axis=1)


def simulate_case(
    case: CovariateCase, rng: np.random.Generator
) -> tuple[Survey, Design, FloatArray]:
    """Return a survey and the true Hill numbers, hyperparameters and first species' effects."""
    survey, design = build_case_design(case, rng)
    priors, size, terms = case.priors, 4 + len(case.model.extra_names), design.random_terms
    mean = rng.normal(0, priors.mean_scale, size)
    mean[[0, 2]] += priors.mean_location
    sd, rho = np.abs(rng.normal(0, priors.sd_scale, size)), 2 * rng.beta(2, 2) - 1
    shared = sample_shared_values(case, rng)
    random_sd = np.abs(rng.normal(0, priors.sd_scale, len(terms)))
    shared_scores = [rng.standard_normal((1, len(term.levels))) for term in terms]
    levels = [*design.site_levels.T, *design.visit_levels.T]
    offsets, trait_coefficients = np.zeros((case.observed_richness, size)), np.zeros(0)
    if traits := design.traits:
        trait_coefficients = rng.normal(0, priors.mean_scale, len(traits.axes))
        values = traits.values[rng.integers(traits.row_start[:-1], traits.row_start[1:])]
        offsets = values * trait_coefficients @ np.eye(size)[traits.coefficient_index]

    # Each observed species is the first that is detected of those drawn with its traits.
    pending, weights = np.arange(case.observed_richness), []
    counts = np.zeros((len(pending), case.site_count, case.visit_count))
    effects = np.zeros((len(pending), size))
    while len(pending):
        scores = rng.standard_normal((len(pending), size))
        scores[:, 0] = apply_skew(scores[:, 0], np.array(shared.get("skew", 0.0)))
        scores[:, 2] = rho * scores[:, 0] + np.sqrt(1 - rho**2) * scores[:, 2]
        theta = effects[pending] = mean + sd * scores + offsets[pending]
        predictors = theta[:, :2] @ design.site_matrix.T, theta[:, 2:4] @ design.visit_matrix.T
        for term, term_sd, scores, level in zip(
            terms, random_sd, shared_scores, levels, strict=True
        ):
            if term.is_by_species:
                scores = rng.standard_normal((len(pending), len(term.levels)))
            predictors[term.is_detection][:] += term_sd * scores[:, level]
        counts[pending], new_weights = simulate_detections(
            case, *predictors, theta[:, 4:], shared.get("heterogeneity", 0.0), rng
        )
        weights.extend(new_weights)
        pending = pending[~counts[pending].any(axis=(1, 2))]
    records = replace(survey.data, counts=make_cells(counts.reshape(len(counts), -1)))
    hyperparameters = [mean, sd, rho, random_sd, *shared.values(), trait_coefficients]
    truth = np.hstack([hill_numbers(weights), *hyperparameters, effects[0]])
    return replace(survey, data=records), design, truth


def _run_replicate(case: CovariateCase, rng: np.random.Generator) -> FloatArray:
    survey, design, truth = simulate_case(case, rng)
    spec = build_model_spec(design, case.family, priors=case.priors)
    return compute_ranks(survey, spec, truth, 400, rng)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument(
        "--coordinate-updates",
        action="store_true",
        help="update slopes singly, as large models do",
    )
    options = parser.parse_args()
    if options.coordinate_updates:
        sampler.MAX_FULL_MOVE_COEFFICIENTS = 0
    cases, rows, passed = CASES[options.model], [], True
    for case in cases:
        start = time.process_time()
        ranks = run_replicates(_run_replicate, case, options.replicates)
        print(f"{case.name}: {time.process_time() - start:.0f} CPU-seconds", file=sys.stderr)
        min_p_value, coverage = summarize_ranks(ranks)
        passed &= len(ranks) >= MIN_CONVERGENCE_RATE * options.replicates
        passed &= min_p_value > SIGNIFICANCE_LEVEL / (len(cases) * ranks.shape[1])
        size = f"{case.observed_richness} observed, {case.site_count} × {case.visit_count}"
        rows.append([case.name, size, *ranks.shape, min_p_value, *coverage])
    header = ["Case", "Size", "Converged", "Quantities", "Least p", "q = 0", "q = 1", "q = 2"]
    print_table(header, rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
