"""Summaries and checks of the abundance-dependent families."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hillside
from hillside.analysis.method import AnalysisContext
from hillside.analysis.settings import Settings
from hillside.diversity.measure import TaxonomicDiversity
from hillside.inference.draws import Posterior, SpeciesDraws
from hillside.models.design import build_design
from hillside.models.priors import ClippedNormal
from hillside.models.spec import OCCUPANCY_FAMILIES, build_model_spec
from hillside.posterior.checks.sensitivity import _compute_log_density
from hillside.posterior.histories import find_distinct_histories
from hillside.posterior.pipeline import summarize_fit
from hillside.posterior.predictive import FittedModel
from hillside.posterior.summary import SummaryRequest
from hillside.reporting.html.checks import summarize_checks
from hillside.reporting.html.methods_text import find_cited_references, format_methods_paragraph
from hillside.results.method_result import Check
from hillside.rng import create_rng
from hillside.simulation.pilot import fit_pilot
from hillside.simulation.scenario import Scenario
from hillside.simulation.site_effects import estimate_site_effect_sd
from hillside.simulation.synthetic_survey import sample_species_pool, simulate_survey

REQUEST = SummaryRequest(
    measure=TaxonomicDiversity((0, 1)), level=0.95, create_rng=lambda name: create_rng(0, name)
)


def build_true_fit(formulas=(None, None), **parameters):
    """Return a simulated survey, and an `auto` fit whose draws all equal the true parameters."""
    scenario = Scenario(**{"species": 60, "sites": 80, "heterogeneity": 1.5} | parameters)
    sample = simulate_survey(scenario, np.random.default_rng(1))
    pool = sample_species_pool(scenario, np.random.default_rng(1))
    design = build_design(sample.survey, *formulas)
    spec = build_model_spec(design, OCCUPANCY_FAMILIES["auto"])
    coefficients = np.zeros((scenario.species, spec.effects.count))
    coefficients[:, spec.effects.intercept_indices] = np.c_[pool.state, pool.detection]
    coefficients = coefficients[np.argsort(sample.incidence_frequencies == 0, kind="stable")]
    ones = np.ones((4, 10))

    def get_species_draws(indices):
        return SpeciesDraws(
            np.tile(coefficients, (len(indices), 1, 1)),
            np.ones((len(indices), scenario.species)),
            np.full(len(indices), scenario.heterogeneity),
        )

    posterior = Posterior(
        names=spec.effects.names,
        mean=ones[..., None] * coefficients.mean(axis=0),
        sd=ones[..., None] * coefficients.std(axis=0),
        correlation=0 * ones,
        observed_species_count=len(sample.survey.species),
        richness=np.full(ones.shape, scenario.species),
        diversity=np.ones((*ones.shape, 2)),
        diagnostics=pd.DataFrame(),
        get_species_draws=get_species_draws,
        shared={"skew": 0 * ones, "heterogeneity": scenario.heterogeneity * ones},
    )
    return sample, FittedModel(sample.survey, spec, posterior)


def get_failed_checks(fitted):
    return {c.name: c for c in summarize_fit(fitted, REQUEST).checks if not c.passed}


@pytest.mark.parametrize("heterogeneity", [0.0, 0.5, 3.0])
def test_true_parameters_pass_checks_and_give_true_species_table(heterogeneity):
    sample, fitted = build_true_fit(heterogeneity=heterogeneity, fewest_visits=2)
    summary = summarize_fit(fitted, REQUEST)
    assert all(check.passed for check in summary.checks if check.name in ("detection", "sites"))
    truth = sample.build_species_table().query("sites_found > 0")
    for column in ("occupancy", "detection"):
        np.testing.assert_allclose(summary.tables["species"][column], truth[column], rtol=1e-5)
    scales = summary.tables["community"].set_index("parameter")["scale"]
    assert scales[["sd_occupancy", "mean_detection", "skew"]].tolist() == [
        "log intensity",
        "logit individual detection",
        "",
    ]


def test_shared_site_effect_affects_only_single_sites():
    check = get_failed_checks(build_true_fit(sd_site_occupancy=0.5)[1])["sites"]
    assert (check.affects, check.note) == ("single sites", "")
    assert "Covariates in `occupancy`" in check.verdict


def test_failed_checks_suggest_no_covariates_to_formulas_that_have_them():
    misfit = {"sd_site_occupancy": 0.5, "sd_local_detection": 2.0, "occupancy_slope": 1e-9}
    failed = get_failed_checks(build_true_fit(("~ habitat", "~ habitat"), **misfit)[1])
    assert "covariate" not in (failed["sites"].verdict + failed["detection"].verdict).lower()


@pytest.mark.parametrize("sd", [0.0, 0.3, 0.8])
def test_site_effect_sd_is_recovered(sd):
    fitted = build_true_fit(sd_site_occupancy=sd, sites=2000)[1]
    assert estimate_site_effect_sd(fitted) == pytest.approx(sd, abs=0.06)


def test_distinct_histories_give_each_entry_its_likelihood():
    _, fitted = build_true_fit(heterogeneity=0.0, fewest_visits=2)
    histories, entries = find_distinct_histories(fitted), fitted.groups.site_detections
    visit_counts = fitted.records.visits_per_site[entries.column]
    keys = np.c_[entries.species, visit_counts, entries.value]
    assert len(histories) == len(np.unique(keys, axis=0))
    (batch,) = fitted.iterate_batches(np.arange(1), "")
    occupancy_logit, detection_logit = batch.species.coefficients[0, entries.species].T
    expected = entries.value * detection_logit - visit_counts * np.logaddexp(0, detection_logit)
    expected -= np.logaddexp(0, -occupancy_logit)
    actual = histories.compute_log_likelihoods(batch)[1][histories.history_of_entry, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_reweighting_to_shifted_clipped_prior_matches_its_draws():
    prior, shifted = ClippedNormal(0.5, 1, 0, 1.5), ClippedNormal(1, 1, 0, 1.5)
    scores = np.random.default_rng(0).standard_normal(100_000)
    draws = np.clip(prior.location + scores, 0, 1.5)
    weights = np.exp(_compute_log_density(draws, shifted) - _compute_log_density(draws, prior))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    expected = np.clip(shifted.location + scores, 0, 1.5).mean()
    assert np.average(draws, weights=weights) == pytest.approx(expected, abs=0.01)


@pytest.fixture(scope="module")
def heterogeneous_survey():
    parameters = {"heterogeneity": 2, "sd_site_occupancy": 0.5, "median_detection": 0.15}
    return hillside.simulate(species=50, sites=40, visits=5, **parameters)


@pytest.fixture(scope="module")
def auto_result(heterogeneous_survey):
    return hillside.estimate(heterogeneous_survey.dataset, model="auto", ess=200)


def test_report_states_selected_structure(auto_result):
    result = auto_result
    outcome = result.finding().outcome
    assert outcome.fit.structure["constant_detection_probability"] < 0.01
    assert outcome.details["hill_1_widening"] >= 1
    assert result.to_dict()["options"]["model"] == "auto"
    paragraph = format_methods_paragraph(result, include_curves=False)
    for phrase in ("posterior probability 0.00", "median skew", "shared sites widened"):
        assert phrase in paragraph
    assert {"2003", "2009"} <= {reference.year for reference in find_cited_references(paragraph)}
    assert result.table("sensitivity")["prior"].str.startswith("skew").sum() == 2


@pytest.mark.parametrize(("scope", "expected"), [("single sites", True), ("richness", False)])
def test_report_verdict_fails_only_if_estimates_are_affected(auto_result, scope, expected):
    finding = auto_result.finding()
    fit = replace(finding.outcome.fit, checks=(Check("sites", False, "Misfit.", 0.0, scope),))
    finding = replace(finding, outcome=replace(finding.outcome, fit=fit))
    assert summarize_checks(replace(auto_result, method_results=(finding,))).passed == expected


def test_compare_ranks_abundance_dependent_model_first(heterogeneous_survey):
    ranking = hillside.compare(heterogeneous_survey.dataset, model="standard,auto", ess=200)
    assert list(ranking.to_frame()["model"]) == ["auto", "standard"]


def test_pilot_communities_reproduce_pilot_detections(heterogeneous_survey):
    context = AnalysisContext(heterogeneous_survey.survey, Settings(model="auto", ess=200))
    surveys = [
        community.simulate_survey(40, 5, np.random.default_rng(seed))
        for seed, community in enumerate(fit_pilot(context).communities)
    ]

    def compute_statistics(records):
        counts = records.site_detections.value
        return counts.mean(), np.mean(counts == 5), records.species_per_site.std()

    replicates = np.array([compute_statistics(survey.records) for survey in surveys])
    deviations = compute_statistics(heterogeneous_survey.records) - replicates.mean(axis=0)
    assert (abs(deviations) < 2 * replicates.std(axis=0)).all()


def test_curve_is_widened_like_estimate():
    dataset = hillside.simulate(species=60, sites=30, sd_site_occupancy=1).dataset
    options = {"model": "auto", "method": "occupancy", "q": 2, "ess": 1000}
    outcome = hillside.estimate(dataset, **options).finding().outcome
    assert outcome.details["hill_2_widening"] > 1.5
    points = hillside.curve(dataset, sizes=10**6, bootstraps=10, **options).to_frame()
    assert points["se"].iloc[-1] == pytest.approx(outcome.values[0].se, rel=0.15)


def test_covariate_effects_are_recovered_and_labeled_on_intensity_scale():
    simulation = hillside.simulate(species=25, sites=60, heterogeneity=1.5, occupancy_slope=0.8)
    options = {"occupancy": "~ habitat", "total_units": 100, "ess": 50, "threads": 1}
    result = hillside.estimate(simulation.to_frame(), model="auto", **options)
    slope = result.table("community").set_index("parameter").loc["mean_occupancy_habitat"]
    assert slope["estimate"] == pytest.approx(0.8, abs=3.5 * slope["se"])
    assert slope["scale"] == "log intensity"
    assert "log intensity" in result.plot("effects").get_xlabel()
    table = result.species.merge(simulation.species, on="species", suffixes=("", "_true"))
    for name in ("occupancy", "detection"):
        is_covered = table[f"{name}_true"].between(table[f"{name}_lower"], table[f"{name}_upper"])
        assert is_covered.mean() > 0.75


def test_two_visits_converge_where_heterogeneity_has_several_modes():
    simulated = hillside.simulate(
        species=250,
        sites=25,
        visits=2,
        median_occupancy=0.5,
        sd_occupancy=1,
        median_detection=0.2,
        sd_detection=0.7,
        seed=2,
    )
    assert hillside.estimate(simulated.to_frame(), method="occupancy", ess=600).finding().converged
