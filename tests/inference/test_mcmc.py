"""The MCMC sampler: its stationary distribution, stored draws, budgets and cancellation."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import hillside
from hillside import ConvergenceError, Priors, progress
from hillside.diversity.measure import TaxonomicDiversity
from hillside.inference.fit import fit_model
from hillside.inference.mcmc import adaptation, sampler, trace
from hillside.inference.mcmc.state import CANCELLED, HETEROGENEITY
from hillside.messages import format_flag, option_formatter
from hillside.models.design import build_design
from hillside.models.spec import OCCUPANCY_FAMILIES, build_model_spec
from tests.communities import read_real_survey
from tests.inference.reference_implementations import (
    MEASURE,
    assert_same_posterior,
    fit_array,
    fit_survey,
    get_reported_draws,
    run_mcmc,
    simulate_detections,
)
from tests.surveys import make_array_survey

TABLE, COVARIATES = simulate_detections(mean=-2)


@pytest.fixture(scope="module")
def posterior():
    return fit_array(TABLE, COVARIATES, target_ess=1500)


def test_sampler_runs_until_stopping_rule_is_satisfied(posterior):
    assert posterior.diagnostics["ess"].min() >= 1500
    assert posterior.diagnostics["rhat"].max() <= 1.01
    expected = {*get_reported_draws(posterior), "richness"} - {"hill_0"}
    assert set(posterior.diagnostics["quantity"]) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_correlated": False, "priors": Priors(richness="uniform", mean_location=-1)},
        {
            "has_unobserved_species": False,
            "priors": Priors(mean_scale=0.2, sd_scale=0.1, correlation_shape=40),
        },
    ],
)
def test_mcmc_matches_quadrature_without_covariates(options):
    table = TABLE.copy()
    table[:, ::3, 0] = table[0, 1::2, 1] = np.nan
    survey = make_array_survey(table)
    spec = build_model_spec(build_design(survey, None, None), **options)
    rng = np.random.default_rng(1)
    quadrature = fit_model(survey, spec, measure=MEASURE, target_ess=3000, rng=rng)
    assert_same_posterior(quadrature, run_mcmc(survey, spec, target_ess=3000))


@pytest.mark.parametrize("family_name", ["auto", "royle-nichols"])
def test_shared_parameters_match_quadrature(family_name):
    table = simulate_detections(30, site_count=20, visit_count=4, mean=-1.5)[0]
    table[:, ::3, 0] = np.nan
    survey = make_array_survey(table)
    spec = build_model_spec(build_design(survey, None, None), OCCUPANCY_FAMILIES[family_name])
    rng = np.random.default_rng(1)
    quadrature = fit_model(survey, spec, measure=MEASURE, target_ess=2000, rng=rng)
    mcmc = run_mcmc(survey, spec, target_ess=2000)
    assert mcmc.shared.keys() == spec.shared_priors.keys()
    assert_same_posterior(quadrature, mcmc)


@pytest.mark.parametrize("family_name", ["auto", "royle-nichols"])
def test_jumps_between_modes_match_quadrature(data_directory, family_name):
    survey = read_real_survey(data_directory, "hbef2015")
    spec = build_model_spec(build_design(survey, None, None), OCCUPANCY_FAMILIES[family_name])
    rng = np.random.default_rng(1)
    quadrature = fit_model(survey, spec, measure=MEASURE, target_ess=1000, rng=rng)
    assert np.mean(quadrature.shared["heterogeneity"] > 1) == pytest.approx(0.5, abs=0.1)
    assert_same_posterior(quadrature, run_mcmc(survey, spec, target_ess=600))


def test_dominant_mode_at_constant_detection_is_found(data_directory):
    """A mode near 1.2 has a log-likelihood lower by 18, and attracts chains from both sides."""
    survey = read_real_survey(data_directory, "hbef2015")
    posterior = fit_survey(survey, detection=None, seed=0, family=OCCUPANCY_FAMILIES["auto"])
    assert np.mean(posterior.shared["heterogeneity"] < 0.05) > 0.99


def test_only_chains_in_an_inferior_mode_are_restarted():
    survey = make_array_survey(TABLE)
    spec = build_model_spec(build_design(survey, None, None), OCCUPANCY_FAMILIES["auto"])
    count = len(survey.species)
    model, kernel = sampler.build_kernel_model(spec, count), sampler.get_kernel(spec.observation)
    data = sampler.pack_observations(survey.records, spec, kernel, np.arange(count))
    layout = sampler.build_random_layout(spec)
    rng, states, traces = np.random.default_rng(0), [], []
    for heterogeneity, log_likelihood in [
        (2.5, 0),
        (0.9, -100),
        (0.9, -20),
        (1.5, -20),
        (2.5, -100),
    ]:
        states.append(sampler.initialize_chain(data, model, layout, np.zeros((count, 2)), 0).state)
        traces.append(sampler.allocate_trace(model, layout, 400, 1))
        states[-1].shared[HETEROGENEITY] = heterogeneity
        traces[-1].shared[:] = rng.normal(heterogeneity, 0.05, (400, 1))
        traces[-1].log_likelihood[:] = rng.normal(log_likelihood, 10, 400)
    retained = sampler.restart_trapped_chains(model, states, traces)
    assert [state.shared[HETEROGENEITY] for state in states] == [2.5, 2.5, 0.9, 2.5, 2.5]
    assert list(map(id, retained)) == [id(traces[index]) for index in (0, 2, 4)]


def test_coordinate_moves_match_full_moves(posterior, monkeypatch):
    monkeypatch.setattr(sampler, "MAX_FULL_MOVE_COEFFICIENTS", 0)
    assert_same_posterior(posterior, fit_array(TABLE, COVARIATES, seed=2, target_ess=1500))


@pytest.mark.parametrize("max_coefficients", [0, 10])
def test_moves_without_surrogates_match_full_moves(posterior, max_coefficients, monkeypatch):
    monkeypatch.setattr(sampler, "MAX_FULL_MOVE_COEFFICIENTS", max_coefficients)
    monkeypatch.setattr(adaptation, "_find_misfit_slopes", lambda *_: [3])
    assert_same_posterior(posterior, fit_array(TABLE, COVARIATES, seed=2, target_ess=1000))


@pytest.mark.parametrize("max_coefficients", [0, 10])
def test_posterior_of_zero_column_equals_prior(max_coefficients, monkeypatch):
    monkeypatch.setattr(sampler, "MAX_FULL_MOVE_COEFFICIENTS", max_coefficients)
    survey = make_array_survey(TABLE, COVARIATES)
    design = build_design(survey, None, "~ wind")
    design.visit_matrix[:, 1] = 0
    spec = build_model_spec(design)
    draws = run_mcmc(survey, spec, target_ess=2000, measure=TaxonomicDiversity((0,)))
    limit = 1.95 / np.sqrt(2000)
    assert stats.kstest(draws.mean[..., 2].ravel(), stats.norm(0, 2.25).cdf).statistic < limit
    assert stats.kstest(draws.sd[..., 2].ravel(), stats.halfnorm(0, 2.25).cdf).statistic < limit


def test_posterior_is_invariant_to_permutation_and_covariate_units(posterior):
    rng = np.random.default_rng(3)
    species, sites, visits = (rng.permutation(size) for size in TABLE.shape)
    covariates = {
        "elev": 1000 + 300 * COVARIATES["elev"][sites],
        "wind": 1e-6 * COVARIATES["wind"][sites][:, visits],
    }
    shuffled = fit_array(TABLE[np.ix_(species, sites, visits)], covariates, seed=2, target_ess=1500)
    assert_same_posterior(posterior, shuffled)


def test_seeded_draws_are_independent_of_thread_count():
    serial, parallel = (fit_array(TABLE, COVARIATES, thread_count=count) for count in (1, 3))
    assert np.array_equal(serial.diversity, parallel.diversity)
    assert np.array_equal(serial.sd, parallel.sd)


def recompute_diversity(posterior, survey, indices):
    species = posterior.get_species_draws(indices)
    site_matrix = build_design(survey, "~ elev", None).site_matrix
    occupancy = expit(species.coefficients[..., :2] @ site_matrix.T).mean(axis=-1)
    return hillside.hill_numbers(occupancy, multiplicity=species.multiplicity)


def test_diversity_matches_species_draws(posterior):
    indices = np.random.default_rng(0).integers(posterior.draw_count, size=200)
    diversity = recompute_diversity(posterior, make_array_survey(TABLE, COVARIATES), indices)
    assert diversity == pytest.approx(posterior.diversity.reshape(-1, 3)[indices], rel=1e-4)
    assert np.array_equal(posterior.diversity[..., 0], posterior.richness)


def test_diversity_weights_merged_sites_by_site_count():
    survey = make_array_survey(TABLE, {"elev": np.repeat([0.0, 1, 3], [24, 5, 1])})
    posterior = fit_survey(survey, detection=None)
    diversity = recompute_diversity(posterior, survey, np.arange(200))
    assert diversity == pytest.approx(posterior.diversity.reshape(-1, 3)[:200], rel=1e-4)


def test_species_draws_and_measure_use_survey_order():
    class FirstSpeciesWeight(TaxonomicDiversity):
        def compute_diversity(self, weights, multiplicity, species_index=None):
            return weights[:, species_index == 0].astype(float)

    site_counts = 5 * np.random.default_rng(0).permutation(np.arange(1, 20))
    survey = make_array_survey(np.repeat((np.arange(100) < site_counts[:, None])[..., None], 2, 2))
    spec = build_model_spec(build_design(survey, None, None), has_unobserved_species=False)
    posterior = run_mcmc(survey, spec, measure=FirstSpeciesWeight((1,)))
    logits = posterior.get_species_draws(posterior.select_draws(400)).coefficients[..., 0]
    assert 100 * expit(logits).mean(axis=0) == pytest.approx(site_counts, abs=2.5)
    assert 100 * posterior.diversity.mean() == pytest.approx(site_counts[0], abs=2.5)


def test_well_mixed_hyperparameters_do_not_oscillate():
    table, covariates = simulate_detections(16, site_count=400)
    means = fit_array(table, covariates, has_unobserved_species=False).mean[..., 0]
    deviations = np.abs(means - means.mean())
    assert np.corrcoef(deviations[:, 1:].ravel(), deviations[:, :-1].ravel())[0, 1] < 0.15


def test_multiplicities_of_subsampled_species_sum_to_richness(monkeypatch):
    monkeypatch.setattr(trace, "_MIN_UNOBSERVED_SAMPLE_SIZE", 16)
    table, covariates = simulate_detections(60, site_count=12, mean=-4)
    posterior = fit_array(table, covariates, priors=Priors(mean_location=-2, mean_scale=0.3))
    multiplicity = posterior.get_species_draws(np.arange(posterior.draw_count)).multiplicity
    assert multiplicity.max() > 1
    assert multiplicity.sum(axis=1) == pytest.approx(posterior.richness.ravel())


@pytest.mark.parametrize("family_name", ["standard", "auto"])
def test_draws_beyond_memory_limit_are_replayed_exactly(family_name, monkeypatch):
    family = OCCUPANCY_FAMILIES[family_name]
    monkeypatch.setattr(trace, "_MAX_BYTES_PER_CHUNK", 500_000)
    stored = fit_array(TABLE, COVARIATES, family=family)
    monkeypatch.setattr(trace, "_MAX_BYTES_PER_CHAIN", 1)
    replayed = fit_array(TABLE, COVARIATES, family=family)
    indices = stored.select_draws(300)
    assert np.array_equal(
        replayed.get_species_draws(indices).coefficients,
        stored.get_species_draws(indices).coefficients,
    )


def test_sampler_converges_under_complete_separation():
    """Every species is detected on each visit above the median elevation, and never below it."""
    elev = np.linspace(-1, 1, 60) ** 5
    table = np.broadcast_to((elev > 0)[None, :, None], (6, 60, 3)).astype(float)
    options = {"priors": Priors(mean_scale=10, sd_scale=10), "has_unobserved_species": False}
    posterior = fit_array(table, {"elev": elev}, detection=None, **options)
    slopes = posterior.get_species_draws(posterior.select_draws(200)).coefficients[..., 1]
    assert np.median(slopes) * elev.max() / elev.std() > 40
    assert slopes.min() > 0
    assert np.median(posterior.diversity[..., 2]) == pytest.approx(6, abs=0.1)


def test_one_species_at_one_site_gives_finite_diversity():
    table = np.zeros((1, 4, 2))
    table[0, 1] = 1
    posterior = fit_array(table, {"elev": np.arange(4.0)}, detection=None)
    assert posterior.richness.min() == 1
    assert np.isfinite(posterior.diversity).all()


def test_exhausted_cost_budget_raises_with_suggestions(monkeypatch):
    monkeypatch.setattr(sampler, "_BUDGET_SWEEPS_PER_ESS", 3)
    monkeypatch.setattr(sampler, "_MIN_BUDGET_PER_ESS", 0)
    with pytest.raises(ConvergenceError, match=r"effective draws of the 400 required.*simpler"):
        fit_array(TABLE, COVARIATES, has_unobserved_species=False)


def test_exhausted_unobserved_budget_raises_in_callers_option_syntax(monkeypatch):
    monkeypatch.setattr(sampler, "_EXCESS_BUDGET_PER_ESS", 0)
    priors = Priors(mean_location=-10, mean_scale=0.01, sd_scale=0.01)
    expected_error = pytest.raises(ConvergenceError, match=r"no limit.*--no-unseen")
    with option_formatter.set(format_flag), expected_error:
        fit_array(TABLE, COVARIATES, priors=priors)


def test_interrupt_during_progress_report_cancels_every_chain(monkeypatch):
    fractions, pools = [], []

    class RecordingPool(sampler.ChainPool):
        def map_chains(self, *arguments):
            pools.append(self)
            return super().map_chains(*arguments)

    def raise_interrupt(fraction):
        # A real SIGINT is ignored in a background job, so raise what its handler would.
        fractions.append(fraction)
        raise KeyboardInterrupt

    @contextmanager
    def track_task(description, total):
        yield raise_interrupt if description.startswith("Sampling") else lambda fraction: None

    monkeypatch.setattr(sampler, "ChainPool", RecordingPool)
    thread_count = threading.active_count()
    with progress.use_listener(track_task), pytest.raises(KeyboardInterrupt):
        fit_array(TABLE, COVARIATES, target_ess=200_000, thread_count=2)
    assert len(fractions) == 1
    assert 0 < fractions[0] < 0.5
    assert all(chain.state.counters.status == CANCELLED for chain in pools[-1].chains)
    assert threading.active_count() == thread_count


# The median and 95% interval of Hill numbers at q = 0, 1 and 2. Source: an independent
# implementation of the standard model with default priors, run to 150 to 400 effective draws.
REFERENCE_FITS = {
    "smokies_ants": (
        {"state": "~ elev", "detection": "~ elev"},
        [[55, 42, 91], [31.9, 28.6, 37.8], [25.7, 22.7, 30.0]],
    ),
    "hbef2015": (
        {"state": "~ elev", "detection": "~ day + time_of_day", "has_unobserved_species": False},
        [[12, 12, 12], [9.85, 9.05, 10.51], [9.06, 8.28, 9.84]],
    ),
}
REFERENCE_ESS = 150


@pytest.mark.parametrize("name", REFERENCE_FITS)
def test_real_surveys_match_independent_implementation(data_directory, name):
    options, expected_quantiles = REFERENCE_FITS[name]
    diversity = fit_survey(read_real_survey(data_directory, name), **options).diversity
    for draws, quantiles in zip(diversity.reshape(-1, 3).T, expected_quantiles, strict=True):
        for probability, quantile in zip((0.5, 0.025, 0.975), quantiles, strict=True):
            error = 3 * np.sqrt(probability * (1 - probability) * (1 / REFERENCE_ESS + 1 / 400))
            assert np.mean(draws < quantile) - error < probability
            assert probability < np.mean(draws <= quantile) + error
