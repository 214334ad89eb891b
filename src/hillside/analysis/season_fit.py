"""Specify, fit and summarise the multi-season model from an analysis's settings."""

from dataclasses import replace

import numpy as np

from hillside.analysis.community_fit import build_request, specify_model
from hillside.analysis.method import NO_SPECIES_REASON, AnalysisContext
from hillside.analysis.model_description import describe_model
from hillside.array_types import IntArray
from hillside.diversity.measure import TaxonomicDiversity
from hillside.errors import NotEstimableError
from hillside.inference.diagnostics import StoppingRule
from hillside.models.persistence import add_persistence
from hillside.models.season_design import build_season_design
from hillside.models.spec import OCCUPANCY_FAMILIES
from hillside.posterior.predictive import FittedModel
from hillside.results.season_draws import SeasonDraws
lazy from hillside.inference.mcmc.sampler import sample_posterior
lazy from hillside.inference.seasons.layout import pack_seasons
lazy from hillside.posterior.seasons import summarize_seasons

_PERSISTENCE_DESCRIPTION = (
    "Over seasons, a species' presence at a site followed a Markov chain within one of two "
    "permanent types of site, with each season's occupancy as its margin and with each species' "
    "persistence and site fidelity drawn from the community. The states were summed out by the "
    "forward algorithm, and then drawn for every site and season, whether surveyed or not."
)


def fit_season_model(
    context: AnalysisContext, group_of_site: IntArray | None = None
) -> SeasonDraws:
    """Fit the multi-season model. `group_of_site` numbers the groups of `SeasonAxis.sites` from 0.

    Raises `NotEstimableError` without repeat visits or a second season.
    """
    survey, records = context.survey, context.survey.records
    if records is None or records.seasons is None or len(records.seasons.times) < 2:
        raise NotEstimableError("needs records by site and visit in at least two seasons")
    if not survey.has_repeat_visits:
        raise NotEstimableError("needs repeat visits to at least some sites within a season")
    if not len(survey.species):
        raise NotEstimableError(NO_SPECIES_REASON)
    if group_of_site is None:
        group_of_site = np.zeros(len(records.seasons.sites), dtype=np.int64)
    fitted = sample_season_posterior(context, group_of_site)
    single_season = replace(
        fitted.spec, observation=OCCUPANCY_FAMILIES[context.settings.model].observation
    )
    description = f"{describe_model(single_season, fitted.posterior)} {_PERSISTENCE_DESCRIPTION}"
    return summarize_seasons(fitted, group_of_site, build_request(context), description)


def sample_season_posterior(context: AnalysisContext, group_of_site: IntArray) -> FittedModel:
    settings = context.settings
    survey = context.survey.extend_species(context.survey.complete_species)
    survey, design = build_season_design(
        survey, settings.occupancy, settings.detection, group_of_site
    )
    spec = specify_model(design, add_persistence(OCCUPANCY_FAMILIES[settings.model]), settings)
    posterior = sample_posterior(
        survey,
        spec,
        measure=TaxonomicDiversity(settings.orders),
        stopping_rule=StoppingRule(settings.get_target_ess(has_covariates=True)),
        rng=context.create_rng("occupancy"),
        thread_count=settings.threads,
        pack_data=pack_seasons,
    )
    return FittedModel(survey, spec, posterior)
