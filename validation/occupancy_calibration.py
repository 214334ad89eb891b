"""Simulation-based calibration of the model without covariates, including unobserved species.

Under the prior 1/N on richness, the observed richness alone is uninformative about the community's
parameters. So a draw from the joint prior is: parameters from their priors, then species until a
fixed number has been detected. The truth's rank among posterior draws must then be uniform.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.measure import print_table
from hillside import ConvergenceError, Priors, hill_numbers
from hillside.array_types import FloatArray
from hillside.data.survey import Survey
from hillside.diversity.measure import TaxonomicDiversity
from hillside.inference.fit import fit_model
from hillside.models.design import build_design
from hillside.models.royle_nichols import AbundanceDistribution
from hillside.models.skew import apply_skew
from hillside.models.spec import OCCUPANCY_FAMILIES, ModelSpec, build_model_spec
from hillside.rng import create_rng
from tests.surveys import make_array_survey

SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class Case:
    name: str
    observed_richness: int
    site_count: int
    visit_count: int
    priors: Priors = field(default_factory=Priors)
    occupancy_model: str = field(default="standard", kw_only=True)


CASES = (
    Case("Weak", 60, 25, 2),
    Case("Usual", 50, 40, 5),
    Case("Very strong", 30, 2000, 20),
    Case("Near-identical species", 60, 100, 5, Priors(mean_scale=1, sd_scale=0.05)),
    Case("Three species", 3, 30, 4),
    Case(
        "Every species everywhere", 20, 30, 4, Priors(mean_location=7, mean_scale=1, sd_scale=0.5)
    ),
    Case("Weak, auto", 60, 25, 2, occupancy_model="auto"),
    Case("Usual, auto", 50, 40, 5, occupancy_model="auto"),
)


def sample_shared_values(case: Case, rng: np.random.Generator) -> dict[str, float]:
    family = OCCUPANCY_FAMILIES[case.occupancy_model]
    priors = {"skew": family.skew_prior, "heterogeneity": family.observation.heterogeneity_prior}
    return {
        name: np.clip(rng.normal(prior.location, prior.scale), prior.lower, prior.upper)
        for name, prior in priors.items()
        if prior
    }


def simulate_case(case: Case, rng: np.random.Generator) -> tuple[Survey, FloatArray]:
    """Return a survey and the true Hill numbers, hyperparameters and first species' effects."""
    priors = case.priors
    mean = rng.normal(priors.mean_location, priors.mean_scale, 2)
    sd, rho = np.abs(rng.normal(0, priors.sd_scale, 2)), 2 * rng.beta(2, 2) - 1
    shared = sample_shared_values(case, rng)
    skew, heterogeneity = (np.array(shared.get(name, 0.0)) for name in ("skew", "heterogeneity"))
    effects, frequencies = np.empty((0, 2)), np.empty(0, dtype=np.int64)
    while np.count_nonzero(frequencies) < case.observed_richness:
        first, second = rng.standard_normal((2, len(effects) + case.observed_richness))
        first = apply_skew(first, skew)
        new_effects = mean + sd * np.c_[first, rho * first + np.sqrt(1 - rho**2) * second]
        abundance = AbundanceDistribution.from_predictor(new_effects[:, 0], heterogeneity)
        incidence = abundance.compute_incidence(1 - expit(-new_effects[:, 1]) ** case.visit_count)
        new_frequencies = rng.binomial(case.site_count, np.minimum(incidence, 1))
        effects, frequencies = (
            np.vstack([effects, new_effects]),
            np.append(frequencies, new_frequencies),
        )
    observed = np.flatnonzero(frequencies)[: case.observed_richness]

    table = np.zeros((case.observed_richness, case.site_count, case.visit_count), dtype=np.float32)
    counts = np.arange(1, case.visit_count + 1)
    for row, species in zip(table, observed, strict=True):
        abundance = AbundanceDistribution.from_predictor(effects[species, 0], heterogeneity)
        nodes, log_weights = abundance.compute_log_weights()
        detection = 1 - expit(-effects[species, 1]) ** nodes
        pmf = stats.binom.pmf(counts[:, None], case.visit_count, detection) @ np.exp(log_weights)
        detections = rng.choice(counts, frequencies[species], p=pmf / pmf.sum())
        row[: len(detections)] = counts <= detections[:, None]
    abundance = AbundanceDistribution.from_predictor(effects[: observed[-1] + 1, 0], heterogeneity)
    hill = hill_numbers(abundance.presence)
    return make_array_survey(table), np.hstack(
        [hill, mean, sd, rho, *shared.values(), effects[observed[0]]]
    )


def compute_ranks(
    survey: Survey, spec: ModelSpec, truth: FloatArray, target_ess: int, rng: np.random.Generator
) -> FloatArray:
    """Return the rank of each true value among posterior draws, in [0, 1], with ties randomised."""
    measure = TaxonomicDiversity((0, 1, 2))
    posterior = fit_model(
        survey, spec, measure=measure, target_ess=target_ess, rng=rng, thread_count=1
    )
    indices = posterior.select_draws(200)
    community = np.dstack([posterior.diversity, *posterior.get_hyperparameters().values()])
    first_species = posterior.get_species_draws(indices).coefficients[:, 0]
    draws = np.hstack([community.reshape(posterior.draw_count, -1)[indices], first_species])
    ties = (draws == truth).sum(axis=0)
    return ((draws < truth).sum(axis=0) + rng.random(len(truth)) * (ties + 1)) / (len(draws) + 1)


def run_replicates[C: Case](
    run_replicate: Callable[[C, np.random.Generator], FloatArray], case: C, replicate_count: int
) -> FloatArray:
    """Return the ranks of the replicates that converge, with shape (replicate, quantity)."""
    ranks = []
    for replicate in range(replicate_count):
        try:
            ranks.append(run_replicate(case, create_rng(0, case.name, replicate)))
        except ConvergenceError:
            print(f"{case.name}, replicate {replicate}: did not converge", file=sys.stderr)
    return np.array(ranks)


def summarize_ranks(ranks: FloatArray) -> tuple[float, list[str]]:
    """Return the minimum Kolmogorov–Smirnov p-value, and the 95% coverage of each Hill number."""
    coverage = (np.abs(ranks[:, :3] - 0.5) < 0.475).mean(axis=0)
    min_p_value = min(stats.kstest(column, "uniform").pvalue for column in ranks.T)
    return min_p_value, [f"{value:.1%}" for value in coverage]


def _run_replicate(case: Case, rng: np.random.Generator) -> FloatArray:
    survey, truth = simulate_case(case, rng)
    spec = build_model_spec(
        build_design(survey, None, None),
        OCCUPANCY_FAMILIES[case.occupancy_model],
        priors=case.priors,
    )
    return compute_ranks(survey, spec, truth, 600, rng)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    replicate_count = parser.parse_args().replicates
    rows, passed = [], True
    for case in CASES:
        with threadpool_limits(1):
            ranks = run_replicates(_run_replicate, case, replicate_count)
        min_p_value, coverage = summarize_ranks(ranks)
        passed &= len(ranks) == replicate_count
        passed &= min_p_value > SIGNIFICANCE_LEVEL / (len(CASES) * ranks.shape[1])
        size = f"{case.observed_richness} observed, {case.site_count:,} × {case.visit_count}"
        rows.append([case.name, size, len(ranks), min_p_value, *coverage])
    print_table(["Case", "Size", "Converged", "Least p", "q = 0", "q = 1", "q = 2"], rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
