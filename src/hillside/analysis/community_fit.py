"""Specify, fit and summarise a community model from an analysis's settings."""

from collections.abc import Callable, Sequence

from hillside.analysis.method import NO_SPECIES_REASON, AnalysisContext
from hillside.analysis.model_description import describe_model, summarize_structure
from hillside.analysis.settings import Settings
from hillside.diversity.measure import TaxonomicDiversity
from hillside.errors import NotEstimableError
from hillside.inference.draws import Posterior
from hillside.inference.fit import fit_model
from hillside.models.design import Design, build_design
from hillside.models.spec import OCCUPANCY_FAMILIES, ModelFamily, ModelSpec, build_model_spec
from hillside.parallel.tasks import WorkerConfig
from hillside.posterior.pipeline import run_predictive_checks, summarize_fit, summarize_shared_sites
from hillside.posterior.predictive import FittedModel
from hillside.posterior.summary import FitSummary, SummaryRequest
from hillside.results.method_result import Check, CommunityFit

REPEAT_VISITS_REQUIRED = "needs repeat visits to at least some sites"


def specify_model(design: Design, family: ModelFamily, settings: Settings) -> ModelSpec:
    return build_model_spec(
        design,
        family,
        priors=settings.priors,
        is_correlated=settings.correlation,
        has_unobserved_species=settings.unseen,
    )


def fit_community_model(
    context: AnalysisContext,
    family: ModelFamily,
    rng_stream: str,
    pilot_check: Callable[[FittedModel], bool] | None = None,
) -> FittedModel:
    """Fit `family` to `context.survey`. `pilot_check` is as in `fit_model`."""
    settings, state_name = context.settings, family.observation.state_name
    if not len(context.survey.species):
        raise NotEstimableError(NO_SPECIES_REASON)
    survey = context.survey.extend_species(context.survey.complete_species)
    design = build_design(survey, getattr(settings, state_name), settings.detection, state_name)
    if settings.predict is not None:
        design.validate_new_sites(settings.predict)
    spec = specify_model(design, family, settings)

    def check_pilot(posterior: Posterior) -> bool:
        return pilot_check is None or pilot_check(FittedModel(survey, spec, posterior))

    posterior = fit_model(
        survey,
        spec,
        measure=TaxonomicDiversity(settings.orders),
        target_ess=settings.get_target_ess(design.has_covariates),
        rng=context.create_rng(rng_stream),
        thread_count=settings.threads,
        pilot_check=check_pilot if pilot_check else None,
    )
    return FittedModel(survey, spec, posterior)


def fit_occupancy_model(context: AnalysisContext) -> FittedModel:
    if not context.survey.has_repeat_visits:
        raise NotEstimableError(REPEAT_VISITS_REQUIRED)
    return fit_community_model(context, OCCUPANCY_FAMILIES[context.settings.model], "occupancy")


def summarize_model(context: AnalysisContext, fitted: FittedModel) -> FitSummary:
    """Run the summary pipeline or, without `settings.summaries`, what the intervals need of it."""
    if context.settings.summaries:
        return summarize_fit(fitted, build_request(context))
    if fitted.spec.has_shared_sites:
        return summarize_shared_sites(fitted, build_request(context))
    return FitSummary()


def summarize_occupancy_model(context: AnalysisContext) -> FitSummary:
    return summarize_model(context, context.compute_cached(fit_occupancy_model))


def build_community_fit(
    fitted: FittedModel, summary: FitSummary, checks: Sequence[Check] = ()
) -> CommunityFit:
    """`checks` are those that the caller has already run."""
    return CommunityFit(
        model=describe_model(fitted.spec, fitted.posterior),
        parameters=fitted.posterior.get_hyperparameters(),
        diagnostics=fitted.posterior.diagnostics,
        tables=summary.tables,
        species_draws=summary.species_draws,
        labeled_draws=summary.labeled_draws,
        checks=(*checks, *summary.checks),
        profiles=summary.profiles,
        structure=summarize_structure(fitted.spec, fitted.posterior),
    )


def list_failed_checks(context: AnalysisContext) -> list[Check]:
    """Return the occupancy model's failed checks, without building its tables."""
    fitted = context.compute_cached(fit_occupancy_model)
    checks = run_predictive_checks(fitted, build_request(context))
    return [check for check in checks if not check.passed]


def build_request(context: AnalysisContext) -> SummaryRequest:
    settings = context.settings
    return SummaryRequest(
        measure=TaxonomicDiversity(settings.orders),
        level=settings.level,
        create_rng=context.create_rng,
        new_sites=settings.predict,
        thread_count=WorkerConfig(settings.threads).core_count,
    )
