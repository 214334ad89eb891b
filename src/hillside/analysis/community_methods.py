"""The registry entries of the methods that fit a community model."""

from contextlib import suppress
from dataclasses import replace

from hillside.analysis.attribute_methods import (
    AttributeSummaries,
    build_attribute_estimate,
    summarize_attributes,
)
from hillside.analysis.community_fit import (
    REPEAT_VISITS_REQUIRED,
    build_community_fit,
    fit_community_model,
    fit_occupancy_model,
    summarize_model,
    summarize_occupancy_model,
)
from hillside.analysis.method import AnalysisContext, Method
from hillside.analysis.settings import Settings
from hillside.array_types import FloatArray
from hillside.diversity.measure import TaxonomicDiversity
from hillside.errors import NotEstimableError
from hillside.messages import format_option
from hillside.models.formula_parser import get_formula_terms
from hillside.models.n_mixture import NEGATIVE_BINOMIAL_MIXTURE, POISSON_MIXTURE
from hillside.models.spec import ModelFamily
from hillside.posterior.checks.counts import CountChecks, check_counts
from hillside.posterior.finite_area import FiniteArea, sample_area_diversity
from hillside.posterior.intervals import (
    build_interval_columns,
    compute_interval,
    summarize_diversity,
)
from hillside.posterior.prediction import find_extrapolated_sites
from hillside.posterior.predictive import FittedModel
from hillside.results.method_result import (
    CommunityFit,
    Diversity,
    MethodEstimate,
    format_check_notes,
)

_OCCUPANCY_NOTE = (
    "Occupancy-based diversity weighs species by the sites that they occupy, not by their "
    "abundance, and it depends on the size of a site."
)
_N_MIXTURE_NOTE = (
    "The N-mixture model passed its checks of fit. It assumes that the population is closed "
    "between visits, and that each individual is counted independently and at most once a visit."
)


def check_repeat_visits(context: AnalysisContext) -> str | None:
    """Return the reason why the survey is unsupported, or None if it has repeat visits."""
    return None if context.survey.has_repeat_visits else REPEAT_VISITS_REQUIRED


def _check_area_requirements(context: AnalysisContext) -> str | None:
    reason = check_repeat_visits(context)
    if reason is None and context.survey.total_units is None and context.settings.predict is None:
        return f"needs {format_option('total_units')}, the number of units in the area"
    return reason


def _check_count_requirements(context: AnalysisContext) -> str | None:
    records = context.survey.records
    if records is not None and records.measure == "reads":
        return "needs counts of individuals, and sequence reads are not individuals"
    if records is not None and (records.measure != "individuals" or (records.repeats > 1).any()):
        return "needs counts of individuals on each visit"
    return check_repeat_visits(context)


def _estimate_occupancy(context: AnalysisContext) -> MethodEstimate:
    fitted = context.compute_cached(fit_occupancy_model)
    return _build_occupancy_estimate(context, "occupancy", fitted.posterior.diversity)


def _define_area(context: AnalysisContext) -> tuple[FiniteArea, list[str]]:
    """Return the area of occupancy-area, and notes on its unsurveyed units."""
    fitted, new_sites = context.compute_cached(fit_occupancy_model), context.settings.predict
    surveyed_count = len(fitted.records.sites)
    new_count = 0 if new_sites is None else len(new_sites)
    total_units = context.survey.total_units or surveyed_count + new_count
    has_site_covariates = fitted.design.state_coefficient_count > 1
    unsurveyed_rows, notes = None, []
    if has_site_covariates and new_count:
        if surveyed_count + new_count != total_units:
            raise NotEstimableError(
                f"needs all of the area's {total_units - surveyed_count:,} unsurveyed units in "
                f"{format_option('predict')}, which has {new_count:,}"
            )
        new_sites = new_sites[~find_extrapolated_sites(fitted.design, new_sites)]
        if excluded_count := new_count - len(new_sites):
            notes.append(
                f"occupancy-area leaves out the {excluded_count:,} extrapolated units, so it "
                f"describes the other {total_units - excluded_count:,} of {total_units:,}."
            )
        total_units -= excluded_count
        unsurveyed_rows = fitted.design.build_site_matrix(new_sites) if len(new_sites) else None
    elif has_site_covariates and total_units > surveyed_count:
        notes.append(
            "The area's unsurveyed units are assumed to have covariates like the surveyed ones. "
            f"If they do not, list them in {format_option('predict')}."
        )
    return FiniteArea(total_units, unsurveyed_rows), notes


def _sample_area_diversity(context: AnalysisContext) -> FloatArray:
    fitted, (area, _) = context.compute_cached(fit_occupancy_model), _define_area(context)
    measure = TaxonomicDiversity(context.settings.orders)
    return sample_area_diversity(fitted, area, measure, context.create_rng("area"))


def _estimate_occupancy_area(context: AnalysisContext) -> MethodEstimate:
    draws, (_, notes) = context.compute_cached(_sample_area_diversity), _define_area(context)
    return _build_occupancy_estimate(context, "occupancy-area", draws, *notes)


def _summarize_occupancy_attributes(context: AnalysisContext) -> AttributeSummaries:
    area = None
    if _check_area_requirements(context) is None:
        with suppress(NotEstimableError):  # occupancy-area reports the reason.
            area, _ = _define_area(context)
    return summarize_attributes(
        context, context.compute_cached(fit_occupancy_model), "incidence", area
    )


def _estimate_occupancy_attribute(context: AnalysisContext, kind: str) -> MethodEstimate:
    draws = context.compute_cached(fit_occupancy_model).posterior.diversity
    summaries = context.compute_cached(_summarize_occupancy_attributes)[kind]
    taxonomic = _estimate_occupancy(context)
    return build_attribute_estimate(context, "occupancy", summaries, taxonomic, draws)


def _estimate_area_attribute(context: AnalysisContext, kind: str) -> MethodEstimate:
    draws = context.compute_cached(_sample_area_diversity)
    summaries = context.compute_cached(_summarize_occupancy_attributes)[kind]
    taxonomic = _estimate_occupancy_area(context)
    return build_attribute_estimate(context, "occupancy-area", summaries, taxonomic, draws)


def _build_occupancy_estimate(
    context: AnalysisContext, method: str, draws: FloatArray, *extra_notes: str
) -> MethodEstimate:
    settings, fitted, details = context.settings, context.compute_cached(fit_occupancy_model), {}
    variances = context.compute_cached(summarize_occupancy_model).site_variances
    if variance := variances.get(method) or variances.get("occupancy"):
        rng = context.create_rng(f"{method} widening")
        draws = variance.widen_diversity(draws, settings.orders, rng)
        site_richness = variance.sample_site_richness(rng)
        columns = build_interval_columns("site_richness", site_richness, settings.level)
        details = {name: float(value) for name, value in columns.items()}
        if fitted.spec.has_shared_sites:
            details |= {
                f"{name}_widening": ratio for name, ratio in variance.compute_sd_ratios().items()
            }
    values = summarize_diversity(draws, settings.orders, settings.level)
    if not settings.summaries:
        return MethodEstimate(values, details=details, draws=draws)
    fit = context.compute_cached(_build_occupancy_fit)
    values = tuple(replace(v, note=format_check_notes(fit.checks, v.q)) for v in values)
    notes = (
        *_format_richness_notes(fitted),
        *(check.verdict for check in fit.checks if not check.passed),
        _OCCUPANCY_NOTE,
        *extra_notes,
    )
    return MethodEstimate(values, notes, details, draws, fit)


def _build_occupancy_fit(context: AnalysisContext) -> CommunityFit:
    summary = context.compute_cached(summarize_occupancy_model)
    return build_community_fit(context.compute_cached(fit_occupancy_model), summary)


def _format_richness_notes(fitted: FittedModel) -> list[str]:
    """Warn if the richness interval is very wide or many species are unobserved."""
    median, lower, upper = compute_interval(fitted.posterior.richness.ravel(), 0.95)
    scope = " in the wider region (occupancy)" if fitted.survey.total_units else ""
    observed_count = len(fitted.survey.species)
    if upper > 2.5 * lower:
        return [
            f"These data say little about richness{scope}: its interval is very wide, and its "
            "upper limit depends on the prior. More sites and more visits would narrow it."
        ]
    if observed_count < 0.9 * median:
        fraction = "fifth" if observed_count < 0.8 * median else "tenth"
        return [
            f"Over a {fraction} of the species{scope} are estimated to be unseen, so richness "
            "depends on the assumed species distribution (Guillera-Arroita et al. 2019). More "
            "sites or visits would help."
        ]
    return []


def _estimate_n_mixture(context: AnalysisContext) -> MethodEstimate:
    settings = context.settings
    fitted, result = context.compute_cached(_fit_and_check_counts)
    note = _describe_count_failure(result)
    notes = _format_n_mixture_notes(settings, result)
    if not (result.passed or settings.allow_misfit):
        withheld = tuple(Diversity(q, note=note) for q in settings.orders)
        return MethodEstimate(withheld, notes, result.statistics)
    draws = fitted.posterior.diversity
    values = summarize_diversity(draws, settings.orders, settings.level)
    values = tuple(replace(value, note=note) for value in values)
    fit = None
    if settings.summaries:
        fit = build_community_fit(fitted, summarize_model(context, fitted), result.checks)
    return MethodEstimate(values, notes, result.statistics, draws, fit)


def _summarize_n_mixture_attributes(context: AnalysisContext) -> AttributeSummaries:
    fitted, _ = context.compute_cached(_fit_and_check_counts)
    return summarize_attributes(context, fitted, "abundance", None)


def _estimate_n_mixture_attribute(context: AnalysisContext, kind: str) -> MethodEstimate:
    taxonomic = context.compute_cached(_estimate_n_mixture)
    if taxonomic.draws is None:
        return MethodEstimate(taxonomic.values)
    summaries = context.compute_cached(_summarize_n_mixture_attributes)[kind]
    return build_attribute_estimate(context, "n-mixture", summaries, taxonomic, taxonomic.draws)


def _fit_and_check_counts(context: AnalysisContext) -> tuple[FittedModel, CountChecks]:
    """Fit the N-mixture model. Unless `allow_misfit`, stop after a pilot run that fails a check."""
    settings, results = context.settings, []

    def run_checks(fitted: FittedModel) -> bool:
        results.append(check_counts(fitted, context.create_rng("n-mixture check")))
        return results[-1].passed

    observation = NEGATIVE_BINOMIAL_MIXTURE if settings.is_dispersed else POISSON_MIXTURE
    pilot_check = None if settings.allow_misfit else run_checks
    fitted = fit_community_model(context, ModelFamily(observation), "n-mixture", pilot_check)
    if all(result.passed for result in results):
        run_checks(fitted)
    return fitted, results[-1]


def _describe_count_failure(result: CountChecks) -> str:
    if result.is_unidentified:
        return "the model cannot separate abundance from detection in these counts"
    return "" if result.passed else "the model does not fit these counts"


def _format_n_mixture_notes(settings: Settings, result: CountChecks) -> tuple[str, ...]:
    if result.passed:
        return (_N_MIXTURE_NOTE,)
    failures = " ".join(check.verdict for check in result.checks if not check.passed)
    finding = (
        "cannot separate abundance from detection" if result.is_unidentified else "does not fit"
    )
    if settings.allow_misfit:
        return (f"The N-mixture model {finding}, so its estimates are unreliable. {failures}",)
    remedies = []
    if result.has_site_misfit and not settings.is_dispersed:
        remedies.append(
            f"{format_option('mixture', 'negative-binomial')} if species are aggregated"
        )
    formula_option = "abundance" if result.has_site_misfit else "detection"
    if get_formula_terms(getattr(settings, formula_option)) == "1":
        remedies.append(f"covariates in {format_option(formula_option)}")
    remedies.append(f"{format_option('method', 'occupancy')}, which needs only presence")
    return (
        f"The N-mixture model {finding}, so it gives no estimate. {failures} Try "
        f"{', or '.join(remedies)}. {format_option('allow_misfit', True)} shows the failed fit.",
    )


COMMUNITY_METHODS = (
    Method(
        "n-mixture",
        "Hill numbers of mean abundances from a multi-species N-mixture model of repeated counts "
        "(Royle 2004), corrected for imperfect detection and checked for fit",
        lambda context: context.compute_cached(_estimate_n_mixture),
        _check_count_requirements,
        datatype="abundance",
        model_options=("abundance", "detection", "mixture", "predict"),
        run_attribute=_estimate_n_mixture_attribute,
    ),
    Method(
        "occupancy-area",
        "Hill numbers of the units that each species occupies in the whole finite area, from the "
        "community occupancy model, corrected for unsurveyed units and for missed species",
        _estimate_occupancy_area,
        _check_area_requirements,
        datatype="incidence",
        model_options=("occupancy", "detection", "predict"),
        run_attribute=_estimate_area_attribute,
    ),
    Method(
        "occupancy",
        "Hill numbers of occupancy probabilities from a community occupancy model, corrected for "
        "imperfect detection (Broms, Hooten & Fitzpatrick 2015)",
        _estimate_occupancy,
        check_repeat_visits,
        datatype="incidence",
        model_options=("occupancy", "detection", "predict"),
        run_attribute=_estimate_occupancy_attribute,
    ),
)
