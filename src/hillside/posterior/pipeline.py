"""The summary pipeline, and the registry of its steps by observation model."""

from dataclasses import replace

import numpy as np

from hillside.array_types import IntArray
from hillside.models.n_mixture import NEGATIVE_BINOMIAL_MIXTURE, POISSON_MIXTURE
from hillside.models.observation import ObservationModel
from hillside.models.occupancy import OCCUPANCY
from hillside.models.royle_nichols import ADAPTIVE_OCCUPANCY, ROYLE_NICHOLS
from hillside.posterior import tables
from hillside.posterior.attributes.region import AttributeRegion
from hillside.posterior.attributes.tables import (
    AttributeContrastTables,
    AttributeLevelTable,
    AttributeSiteTable,
)
from hillside.posterior.checks.dispersion import DetectionDispersionCheck, SiteRichnessCheck
from hillside.posterior.checks.sensitivity import PriorSensitivityCheck
from hillside.posterior.checks.species_distribution import SpeciesDistributionCheck
from hillside.posterior.contrasts import ContrastTables
from hillside.posterior.prediction import GradientTable, PredictionTable
from hillside.posterior.predictive import (
    MAX_BATCH_CELLS,
    MAX_SUMMARY_DRAWS,
    MIN_SUMMARY_DRAWS,
    FittedModel,
)
from hillside.posterior.profile import AreaProfile, DiversityProfile
from hillside.posterior.responses import OptimumTable, ResponseTable
from hillside.posterior.shared_sites import SharedSiteVariance
from hillside.posterior.summary import FitSummary, Pipeline, SummaryRequest
from hillside.posterior.trait_effects import TraitTable
from hillside.results.method_result import Check

_PREDICTIVE_CHECKS = DetectionDispersionCheck, SiteRichnessCheck, SpeciesDistributionCheck
_COVARIATE_STEPS = ContrastTables, ResponseTable, OptimumTable, TraitTable
_MAX_SITE_CELLS, _MIN_SITE_DRAWS = 6_000_000, 80
_MAX_VISIT_CELLS, _MAX_VISIT_BATCH_DRAWS = 50_000_000, 50


def _plan_batches_by_group(fitted: FittedModel) -> tuple[IntArray, int]:
    return fitted.select_summary_draws(), fitted.compute_batch_size()


def _plan_batches_by_visit(fitted: FittedModel) -> tuple[IntArray, int]:
    """Budget by species × visit, which bounds the arrays of steps that do not group sites."""
    cell_count = len(fitted.survey.species) * len(fitted.records.visit_site)
    draw_count = np.clip(_MAX_VISIT_CELLS // cell_count, MIN_SUMMARY_DRAWS, MAX_SUMMARY_DRAWS)
    batch_size = min(MAX_BATCH_CELLS // cell_count + 1, _MAX_VISIT_BATCH_DRAWS)
    return fitted.posterior.select_draws(int(draw_count)), batch_size


def _plan_batches_by_site(fitted: FittedModel) -> tuple[IntArray, int]:
    """Budget by species × site, for steps that draw each species' presence at each site."""
    cell_count = int(np.median(fitted.posterior.richness)) * len(fitted.records.sites)
    draw_count = np.clip(_MAX_SITE_CELLS // cell_count, _MIN_SITE_DRAWS, MAX_SUMMARY_DRAWS)
    return fitted.posterior.select_draws(int(draw_count)), fitted.compute_batch_size()


_OCCUPANCY_PIPELINE = Pipeline(
    method_name="occupancy",
    steps=(
        *(tables.CommunityTable, tables.SpeciesTable, tables.SiteTable, tables.LevelTable),
        *(GradientTable, tables.PresenceTable, tables.EffectsTable),
        *(*_PREDICTIVE_CHECKS, PriorSensitivityCheck),
        *(SharedSiteVariance, DiversityProfile, AreaProfile, PredictionTable),
        *_COVARIATE_STEPS,
    ),
    rng_stream="summaries",
    total_column="detections",
    dtype=np.float32,
    plan_batches=_plan_batches_by_group,
)
# `checks.counts` is no step: it runs first, because it decides whether a fit is reported at all.
_N_MIXTURE_PIPELINE = Pipeline(
    method_name="n-mixture",
    steps=(
        *(tables.CommunityTable, tables.SpeciesTable, tables.SiteTable),
        *(tables.EffectsTable, DiversityProfile, PredictionTable, GradientTable),
        *_COVARIATE_STEPS,
    ),
    rng_stream="n-mixture summaries",
    total_column="counted",
    dtype=np.float64,
    plan_batches=_plan_batches_by_visit,
)
PIPELINES: dict[ObservationModel, Pipeline] = {
    OCCUPANCY: _OCCUPANCY_PIPELINE,
    ADAPTIVE_OCCUPANCY: _OCCUPANCY_PIPELINE,
    ROYLE_NICHOLS: _OCCUPANCY_PIPELINE,
    POISSON_MIXTURE: _N_MIXTURE_PIPELINE,
    NEGATIVE_BINOMIAL_MIXTURE: _N_MIXTURE_PIPELINE,
}


def summarize_fit(fitted: FittedModel, request: SummaryRequest) -> FitSummary:
    """Run every step that is registered for the observation model of `fitted`."""
    pipeline = PIPELINES[fitted.spec.observation]
    return _run_pipeline(pipeline, fitted, request, "Summarising and checking the fit")


def run_predictive_checks(fitted: FittedModel, request: SummaryRequest) -> list[Check]:
    """Run only the registered steps that are posterior predictive checks."""
    pipeline = PIPELINES[fitted.spec.observation]
    steps = tuple(step for step in pipeline.steps if step in _PREDICTIVE_CHECKS)
    pipeline = replace(pipeline, steps=steps, rng_stream="checks")
    return _run_pipeline(pipeline, fitted, request, "Checking the fit").checks


def summarize_shared_sites(fitted: FittedModel, request: SummaryRequest) -> FitSummary:
    """Compute only `site_variances`, with the same result as `summarize_fit`."""
    pipeline = replace(PIPELINES[fitted.spec.observation], steps=(SharedSiteVariance,))
    return _run_pipeline(pipeline, fitted, request, "Measuring variation among sites")


def summarize_coefficients(fitted: FittedModel, request: SummaryRequest) -> FitSummary:
    """Build only the tables of hyperparameters and effects, which need no site's likelihood."""
    pipeline = replace(_OCCUPANCY_PIPELINE, steps=(tables.CommunityTable, tables.EffectsTable))
    return _run_pipeline(pipeline, fitted, request, "Summarising the coefficients")


def summarize_attribute_diversity(
    fitted: FittedModel, request: SummaryRequest, kind: str, include_tables: bool
) -> FitSummary:
    """Summarise the phylogenetic or functional measure of `request`, whose name is `kind`."""
    pipeline, description = PIPELINES[fitted.spec.observation], f"Computing {kind} diversity"
    region = replace(pipeline, steps=(AttributeRegion,))
    summary = _run_pipeline(region, fitted, request, description)
    if not include_tables:
        return summary
    levels = (AttributeLevelTable,) if tables.LevelTable in pipeline.steps else ()
    pipeline = replace(
        pipeline,
        steps=(AttributeSiteTable, *levels, AttributeContrastTables),
        rng_stream="attribute tables",
        plan_batches=_plan_batches_by_site,
    )
    by_site = _run_pipeline(pipeline, fitted, request, f"{description} by site")
    return replace(summary, tables=by_site.tables, labeled_draws=by_site.labeled_draws)


def _run_pipeline(
    pipeline: Pipeline, fitted: FittedModel, request: SummaryRequest, description: str
) -> FitSummary:
    rng = request.create_rng(pipeline.rng_stream)
    steps = [step_type(fitted, request, pipeline, rng) for step_type in pipeline.steps]
    indices, batch_size = pipeline.plan_batches(fitted)
    for batch in fitted.iterate_batches(indices, description, batch_size):
        for step in steps:
            step.add_batch(batch)
    summary = FitSummary()
    for step in steps:
        step.write_results(summary)
    return summary
