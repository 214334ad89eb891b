"""The communities that a plan assumes, drawn from a pilot survey's fit or from a scenario."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from hillside.analysis.community_fit import fit_occupancy_model, list_failed_checks
from hillside.analysis.method import AnalysisContext
from hillside.analysis.registry import METHODS
from hillside.array_types import FloatArray, IntArray
from hillside.estimators.spectrum import Spectrum
from hillside.estimators.standard_errors import estimate_bootstrap_assemblage
from hillside.messages import format_option
from hillside.posterior.intervals import compute_quantile_indices
from hillside.rng import create_rng
from hillside.simulation.communities import Community, OccupancyCommunity, QuadratCommunity
from hillside.simulation.scenario import Scenario
from hillside.simulation.site_effects import estimate_site_effect_sd
from hillside.simulation.synthetic_survey import sample_species_pool

COMMUNITY_COUNT = 200


@dataclass(frozen=True, eq=False)
class Pilot:
    communities: Sequence[Community]
    """Equally probable communities, sorted by richness."""
    site_count: int
    visit_count: int
    """With `site_count`, the centre of the default range of designs."""
    total_units: int | None
    description: str
    """The source of `communities`, as a note for the result."""
    max_richness_sites: int | None = None
    """The largest site count for which the precision of richness can be predicted."""
    failed_checks: Sequence[str] = ()
    """Messages of the model checks that the pilot's fit failed."""


def simulate_pilot(scenario: Scenario, seed: int) -> Pilot:
    """Draw communities from `scenario`, for a plan without a pilot survey."""
    rng, ones = create_rng(seed, "guesses"), np.ones(scenario.species)
    pools = (sample_species_pool(scenario, rng) for _ in range(COMMUNITY_COUNT))
    shared = scenario.total_units, scenario.heterogeneity, scenario.sd_site_occupancy
    communities = [
        OccupancyCommunity.from_coefficients(pool.state, pool.detection, ones, *shared)
        for pool in pools
    ]
    departures = "".join(
        f", {format_option(name, value)}"
        for name in ("heterogeneity", "skew", "sd_site_occupancy")
        if (value := getattr(scenario, name))
    )
    description = (
        f"Communities of {scenario.species:,} species were drawn from guesses: median occupancy "
        f"{scenario.median_occupancy:g} (SD {scenario.sd_occupancy:g} on the link scale), "
        "median detection "
        f"{scenario.median_detection:g} (SD {scenario.sd_detection:g}), rho {scenario.rho:g}"
        f"{departures}."
    )
    return Pilot(communities, 50, 4, scenario.total_units, description)


def fit_pilot(context: AnalysisContext) -> Pilot:
    """Draw communities from the model that suits `context.survey`."""
    if context.survey.has_repeat_visits:
        return _fit_occupancy_pilot(context)
    if context.survey.total_units is None:
        return _fit_chao_pilot(context)
    return _fit_finite_area_pilot(context)


def _fit_occupancy_pilot(context: AnalysisContext) -> Pilot:
    fitted = context.compute_cached(fit_occupancy_model)
    posterior, total_units = fitted.posterior, context.survey.total_units
    site_sd = estimate_site_effect_sd(fitted) if fitted.spec.has_shared_sites else 0.0
    # Stratifying the draws by richness gives less Monte Carlo error than a random subset.
    sorted_draws = np.argsort(posterior.richness.ravel(), kind="stable")
    selected_draws = sorted_draws[compute_quantile_indices(COMMUNITY_COUNT, len(sorted_draws))]
    communities = [
        OccupancyCommunity.from_coefficients(
            coefficients[:, 0],
            coefficients[:, 1],
            draws.multiplicity[index],
            total_units,
            0.0 if draws.heterogeneity is None else float(draws.heterogeneity[index]),
            site_sd,
        )
        for draws in posterior.iterate_batches(selected_draws, 20)
        for index, coefficients in enumerate(draws.coefficients)
    ]
    assert context.survey.records is not None
    visits = context.survey.records.visits_per_site
    description = (
        "Communities were drawn from the pilot's occupancy model, unseen species included. The new "
        "survey is taken to stand alone, with sites and visits like the pilot's."
    )
    if site_sd:
        description += f" Species share a site effect with an SD of {site_sd:.2f} in probits."
    size = len(visits), max(round(visits.mean()), 2)
    failed_checks = [c.verdict for c in list_failed_checks(context) if c.affects != "single sites"]
    return Pilot(communities, *size, total_units, description, failed_checks=failed_checks)


def _fit_chao_pilot(context: AnalysisContext) -> Pilot:
    METHODS["chao"].run(context)  # Raises NotEstimableError if the sample is too small.
    sample = Spectrum.from_frequencies(context.survey.compute_frequencies())
    community = QuadratCommunity(np.repeat(*estimate_bootstrap_assemblage(sample)), None)
    description = (
        "The community is the pilot's, with Chao2's unseen species. Chao2 is a lower bound, so the "
        "proportion observed is an upper bound. "
        f"With {format_option('total_units')}, richness can be "
        "planned for any effort."
    )
    return Pilot([community], sample.size, 1, None, description, max_richness_sites=2 * sample.size)


def _fit_finite_area_pilot(context: AnalysisContext) -> Pilot:
    total_units, sample = context.survey.total_units, context.survey.compute_frequencies()
    assert total_units is not None
    communities = [
        QuadratCommunity(frequencies / total_units, total_units)
        for frequencies in _sample_area_frequencies(context, total_units - sample.size)
    ]
    description = (
        "Communities were drawn from Shen & He's model of the pilot, unseen species included. The "
        "number of units counts the pilot's, if those were placed at random."
    )
    return Pilot(communities, sample.size, 1, total_units, description)


def _sample_area_frequencies(context: AnalysisContext, unsampled_units: int) -> Iterator[IntArray]:
    """Yield draws of each species' number of occupied units, under the Shen & He (2008) model."""
    sample, rng = context.survey.compute_frequencies(), context.create_rng("areas")
    if not unsampled_units:
        yield sample.counts
        return
    fit = METHODS["shen-he"].run(context)
    alpha, beta, counts = fit.details["alpha"], fit.details["beta"] + sample.size, sample.counts
    mean_unobserved = max(fit.values[0].estimate - len(counts), 1e-9)
    variance = np.log1p((fit.values[0].se / mean_unobserved) ** 2)
    factors = rng.lognormal(-variance / 2, np.sqrt(variance), COMMUNITY_COUNT)
    for unobserved_count in np.sort(mean_unobserved * factors).round().astype(np.int64):
        observed = counts + rng.binomial(unsampled_units, rng.beta(alpha + counts, beta - counts))
        unobserved = sample_truncated_beta_binomial(
            alpha, beta, unsampled_units, unobserved_count, rng
        )
        yield np.append(observed, unobserved)


def sample_truncated_beta_binomial(
    alpha: float, beta: float, trial_count: int, size: int, rng: np.random.Generator
) -> IntArray:
    """Draw from the zero-truncated beta-binomial distribution, which is proper at `alpha` = 0."""
    logits = np.linspace(-np.log(trial_count + beta) - 12, 12, 4000)
    success: FloatArray = expit(logits)
    log_failure = np.log(expit(-logits))
    any_success = -np.expm1(trial_count * log_failure)
    weights = softmax(alpha * np.log(success) + beta * log_failure + np.log(any_success))
    node = rng.choice(len(logits), size, p=weights)
    first_success = np.log1p(-rng.random(size) * any_success[node]) // log_failure[node]
    remaining_trials = np.maximum(trial_count - 1 - first_success.astype(np.int64), 0)
    return 1 + rng.binomial(remaining_trials, success[node])
