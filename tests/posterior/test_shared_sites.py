import numpy as np
import pytest
from scipy.special import expit

from hillside.diversity.measure import TaxonomicDiversity
from hillside.posterior.pipeline import PIPELINES, summarize_shared_sites
from hillside.posterior.shared_sites import SharedSiteVariance
from hillside.posterior.summary import SummaryRequest
from hillside.posterior.widening import SiteVariance
from hillside.rng import create_rng
from tests.communities import fit_occupancy
from tests.surveys import make_array_survey

REQUEST = SummaryRequest(
    measure=TaxonomicDiversity((0, 1, 2)), level=0.95, create_rng=lambda name: create_rng(1, name)
)


def simulate_shared_sites(site_sd, species_count=120, site_count=80, visit_count=5):
    """Return species × site × visit, and each site's expected richness."""
    rng = np.random.default_rng(4)
    occupancy = expit(rng.normal(-0.5, 1, (species_count, 1)) + rng.normal(0, site_sd, site_count))
    is_present = rng.random(occupancy.shape) < occupancy
    detected = is_present[..., None] & (rng.random((*occupancy.shape, visit_count)) < 0.5)
    return detected.astype(float), occupancy.sum(axis=0)


@pytest.mark.parametrize("site_sd", [0, 1])
def test_added_sd_of_site_richness_is_the_standard_error_of_site_effects(site_sd):
    table, site_richness = simulate_shared_sites(site_sd)
    fitted = fit_occupancy(make_array_survey(table), model="auto", ess=600)
    added_sd = summarize_shared_sites(fitted, REQUEST).site_variances["occupancy"].added_sd[-1]
    expected = site_richness.std() / site_richness.mean() / np.sqrt(len(site_richness))
    assert added_sd == pytest.approx(expected, rel=0.2, abs=0.01)


def test_sparse_cross_variance_matches_the_dense_formula():
    table = simulate_shared_sites(1, 9, 12, 3)[0]
    table[:, :4, 2] = np.nan
    table[2, 5, 0] = np.nan
    fitted = fit_occupancy(make_array_survey(table), model="auto", ess=50)
    rng = np.random.default_rng(0)
    step = SharedSiteVariance(fitted, REQUEST, PIPELINES[fitted.spec.observation], rng)
    groups, histories = fitted.groups, step._histories
    empty = rng.normal(size=(len(groups), groups.species_count + 1))
    nonempty = rng.normal(size=len(histories))
    dense, entries = empty[groups.group_of_site], groups.site_detections
    dense[entries.column, entries.species] = nonempty[histories.history_of_entry]
    dense -= dense.mean(axis=0)
    expected = np.sum(dense.sum(axis=1) ** 2) - np.sum(dense**2)
    assert step._compute_cross_variance(empty, nonempty) == pytest.approx(expected)


def test_widened_draws_keep_integer_richness_and_a_falling_profile():
    variance = SiteVariance(np.full(6, 0.16**2), np.full(6, 1.2), np.ones((2, 6)), 50, 0.12)
    draws = np.tile([55.0, 54.0, 30.0], (4, 2000, 1))
    widened = variance.widen_diversity(draws, (0, 1, 2), np.random.default_rng(0))
    assert widened[..., 0].min() == 50
    assert (widened[..., 0] % 1 == 0).all()
    assert (np.diff(widened) <= 0).all()
    assert np.log(widened[..., 2]).std() == pytest.approx(0.2, rel=0.05)


def test_widened_hill_numbers_are_at_least_one():
    variance = SiteVariance(np.full(6, 0.04), np.zeros(6), np.ones((2, 6)), 1)
    widened = variance.widen_diversity(np.ones((100, 2)), [1, 2], np.random.default_rng(1))
    assert widened.min() == 1 < widened.max()
