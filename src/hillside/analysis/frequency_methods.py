"""Registry entries for the methods that need only each species' frequency."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hillside.analysis.method import NO_SPECIES_REASON, AnalysisContext, Method
from hillside.analysis.sample_tables import (
    add_entities,
    build_assemblage_table,
    describe_amounts_requirement,
    uses_amounts,
)
from hillside.array_types import FloatArray
from hillside.data.survey import Datatype
from hillside.errors import NotEstimableError
from hillside.estimators import asymptotic
from hillside.estimators.curve import estimate_area_diversity
from hillside.estimators.intervals import Estimate, build_diversity_estimate, build_length_estimate
from hillside.estimators.partition import estimate_pooled_diversity
from hillside.estimators.registry import ESTIMATORS, Estimator, SampleBatch, validate_sample_size
from hillside.estimators.spectrum import Spectrum
from hillside.estimators.standard_errors import estimate_standard_errors
from hillside.messages import format_option
from hillside.results.method_result import Diversity, MethodEstimate


def _build_sample(context: AnalysisContext, datatype: Datatype) -> SampleBatch:
    return SampleBatch.from_survey(context.survey, datatype, context.settings.level)


# `AnalysisContext.compute_cached` is keyed by function, so each datatype needs a fixed one.
_SAMPLE_BUILDERS = {
    "incidence": partial(_build_sample, datatype="incidence"),
    "abundance": partial(_build_sample, datatype="abundance"),
}


def _get_sample(context: AnalysisContext, datatype: Datatype | None = None) -> SampleBatch:
    datatype = datatype or context.settings.datatype
    builder = _SAMPLE_BUILDERS[datatype or context.survey.compute_frequencies().datatype]
    return context.compute_cached(builder)


def _get_unsupported_reason(
    context: AnalysisContext, datatype: Datatype | None = None, is_finite_area: bool = False
) -> str | None:
    if datatype is None and uses_amounts(context.survey, context.settings):
        return describe_amounts_requirement()
    try:
        _get_sample(context, datatype)
    except NotEstimableError as error:
        return str(error)
    if is_finite_area and context.survey.total_units is None:
        return f"needs {format_option('total_units')}, the number of units in the whole area"
    return None


def _build_diversity(q: float, estimate: Estimate, index: int = 0, note: str = "") -> Diversity:
    arrays = (estimate.value, estimate.se, estimate.lower, estimate.upper)
    value, se, lower, upper = (float(array[index]) for array in arrays)
    return Diversity(q, value, se, lower, upper, note)


def _build_missing_diversity(q: float, min_count: int) -> Diversity:
    return Diversity(q, note=f"needs a species with a count of at least {min_count}")


def _estimate_richness(estimator: Estimator, context: AnalysisContext) -> MethodEstimate:
    sample = _get_sample(context, estimator.datatype)
    if not sample.spectrum.observed_richness[0]:
        raise NotEstimableError(NO_SPECIES_REASON)
    estimate = estimator(sample)
    if math.isnan(estimate.value[0]):
        raise NotEstimableError("every species that this method uses is a singleton")
    details = {name: float(values[0]) for name, values in estimate.details.items()}
    return MethodEstimate((_build_diversity(0.0, estimate),), details=details)


def _estimate_amount_diversity(context: AnalysisContext, kind: str) -> MethodEstimate:
    """Compute the Hill numbers of the summed amounts, with intervals over sites."""
    survey, settings = context.survey, context.settings
    orders, sample = settings.orders, build_assemblage_table([survey], survey.species, "amount")
    details = {"total_amount": float(sample.values.sum())}
    if not len(survey.species):
        return MethodEstimate(
            _build_observed_values(orders, np.zeros(len(orders))), details=details
        )
    estimate = estimate_pooled_diversity(
        add_entities(sample, survey, survey.species, kind, settings),
        orders,
        settings.bootstraps,
        settings.level,
        context.create_rng("amounts"),
        sample.site_counts[0] / (survey.total_units or math.inf),
    )
    values = tuple(_build_diversity(q, estimate, index) for index, q in enumerate(orders))
    return MethodEstimate(values, details=details)


def _get_observed_unsupported_reason(context: AnalysisContext) -> str | None:
    is_amount = uses_amounts(context.survey, context.settings)
    return None if is_amount else _get_unsupported_reason(context)


def _compute_observed_diversity(context: AnalysisContext) -> MethodEstimate:
    if uses_amounts(context.survey, context.settings):
        return _estimate_amount_diversity(context, "taxonomic")
    spectrum, orders = _get_sample(context).spectrum, context.settings.orders
    values = asymptotic.compute_observed_hill_numbers(spectrum, orders)[0]
    details = {"singletons": spectrum.singletons[0], "doubletons": spectrum.doubletons[0]}
    is_reliable = not _get_sample(context).unreliable_reason
    if spectrum.size > 1 and spectrum.observed_richness[0] and is_reliable:
        details["coverage"] = asymptotic.estimate_sample_coverage(spectrum)[0]
    details = {name: float(value) for name, value in details.items()}
    return MethodEstimate(_build_observed_values(orders, values), details=details)


def _build_observed_values(orders: Sequence[float], values: FloatArray) -> tuple[Diversity, ...]:
    # An empty sample has no relative abundances.
    return tuple(
        Diversity(q, note=NO_SPECIES_REASON) if q > 0 and not value else Diversity(q, float(value))
        for q, value in zip(orders, values, strict=True)
    )


def _compute_observed_attribute_diversity(context: AnalysisContext, kind: str) -> MethodEstimate:
    survey, settings = context.survey, context.settings
    if uses_amounts(survey, settings):
        return _estimate_amount_diversity(context, kind)
    values: FloatArray = np.zeros(len(settings.orders))
    if len(survey.species):
        attributes = _get_sample(context).build_attributes(survey, kind, settings.tau)
        values = attributes.compute_observed_diversity(settings.orders)
    return MethodEstimate(_build_observed_values(settings.orders, values))


def _estimate_profile_errors(
    context: AnalysisContext, sample: SampleBatch, orders: list[float]
) -> FloatArray:
    def estimate_profiles(batch: Spectrum) -> FloatArray:
        return asymptotic.enforce_nonincreasing(
            asymptotic.estimate_asymptotic_hill_numbers(batch, orders)
        )

    replicate_count, rng = context.settings.bootstraps, context.create_rng("chao")
    return estimate_standard_errors(
        estimate_profiles,
        sample.spectrum,
        sample.detections,
        replicate_count,
        rng,
        sample.attributes,
    )


def _estimate_chao_profile(context: AnalysisContext, kind: str = "taxonomic") -> MethodEstimate:
    """Estimate asymptotic Hill numbers (Chao & Jost 2015), nonincreasing in q."""
    sample, settings = _get_sample(context), context.settings
    reason = sample.unreliable_reason
    if reason:
        validate_sample_size(sample.spectrum, ESTIMATORS["chao"].min_units)
        values = [Diversity(0.0, note=reason)]
    else:
        values = list(_estimate_richness(ESTIMATORS["chao"], context).values)
    sample = sample.add_attributes(context.survey, kind, settings.tau)
    spectrum, entities = sample.spectrum, sample.spectrum.get_entities()
    orders, requested_indices = asymptotic.add_anchor_orders(settings.orders)
    if len(orders) > 1 or sample.attributes:
        uncapped = asymptotic.estimate_asymptotic_hill_numbers(spectrum, orders)
        profile = asymptotic.enforce_nonincreasing(uncapped)
        standard_errors = _estimate_profile_errors(context, sample, orders)
        if sample.attributes and not reason:
            total, se = profile[:, 0], standard_errors[:1]
            # Unobserved species add branches, but can lower functional diversity.
            estimate = (
                build_length_estimate(entities.observed_richness, total, se, settings.level)
                if kind == "phylogenetic"
                else build_diversity_estimate(total, se, settings.level)
            )
            values = [_build_diversity(0.0, estimate)]
        for index, q in enumerate(orders[1:], start=1):
            if reason and q < 1:
                values.append(Diversity(q, note=reason))
                continue
            if entities.counts.max() <= q - 1 or math.isinf(uncapped[0, index]):
                values.append(_build_missing_diversity(q, math.floor(q)))
                continue
            estimate = build_diversity_estimate(
                profile[:, index], standard_errors[index : index + 1], settings.level
            )
            is_capped = uncapped[0, index] > profile[0, index] * (1 + 1e-9)
            note = "capped at the estimate of a lower order" if is_capped else ""
            values.append(_build_diversity(q, estimate, note=note))
    coverage = float(asymptotic.estimate_sample_coverage(spectrum)[0])
    details = {} if reason else {"coverage": coverage}
    values = _cap_upper_limits(values)
    return MethodEstimate(tuple(values[index] for index in requested_indices), details=details)


def _cap_upper_limits(values: Sequence[Diversity]) -> list[Diversity]:
    """Hill numbers do not increase with q, so each upper limit also bounds the higher orders."""
    limits = np.fmin.accumulate([value.upper for value in values]).tolist()
    return [
        replace(value, upper=max(limit, value.estimate)) if value.upper > limit else value
        for value, limit in zip(values, limits, strict=True)
    ]


def _estimate_area_profile(context: AnalysisContext) -> MethodEstimate:
    """Estimate the Hill numbers of a finite area of `survey.total_units` units."""
    (richness,) = _estimate_richness(ESTIMATORS["area"], context).values
    sample, settings = _get_sample(context, "incidence"), context.settings
    orders, max_count = [q for q in settings.orders if q > 0], sample.spectrum.counts.max()
    values = [richness] if 0 in settings.orders else []
    if max_count == 1 and sample.sampling_fraction < 1:
        note = "no species was observed twice, so only the size of the area limits this estimate"
        values = [replace(value, note=note) for value in values]
        return MethodEstimate((*values, *(_build_missing_diversity(q, 2) for q in orders)))
    order_limit = math.inf if sample.sampling_fraction == 1 else max_count + 1
    if estimable_orders := [q for q in orders if q < order_limit]:
        rng = context.create_rng("area")
        profile = estimate_area_diversity(sample, estimable_orders, settings.bootstraps, rng)
        values += [_build_diversity(q, profile, index) for index, q in enumerate(estimable_orders)]
    values += [_build_missing_diversity(q, math.floor(q)) for q in orders if q >= order_limit]
    return MethodEstimate(tuple(values))


_PROFILE_ESTIMATORS = {"area": _estimate_area_profile, "chao": _estimate_chao_profile}


def _build_method(estimator: Estimator) -> Method:
    return Method(
        name=estimator.name,
        summary=estimator.summary,
        run=_PROFILE_ESTIMATORS.get(estimator.name) or partial(_estimate_richness, estimator),
        get_unsupported_reason=partial(
            _get_unsupported_reason,
            datatype=estimator.datatype,
            is_finite_area=estimator.is_finite_area,
        ),
        datatype=estimator.datatype,
        richness_only=estimator.name not in _PROFILE_ESTIMATORS,
        run_attribute=_estimate_chao_profile if estimator.name == "chao" else None,
    )


FREQUENCY_METHODS: tuple[Method, ...] = (
    *map(_build_method, ESTIMATORS.values()),
    Method(
        name="observed",
        summary="Hill numbers of the sample itself",
        run=_compute_observed_diversity,
        get_unsupported_reason=_get_observed_unsupported_reason,
        run_attribute=_compute_observed_attribute_diversity,
    ),
)
