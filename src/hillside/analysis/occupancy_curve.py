"""The detection-corrected species accumulation curve, from the occupancy model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.analysis.community_fit import (
    REPEAT_VISITS_REQUIRED,
    build_request,
    fit_occupancy_model,
    list_failed_checks,
)
from hillside.analysis.method import AnalysisContext
from hillside.analysis.rarefaction_curve import UNCORRECTED_METHOD
from hillside.analysis.settings import Settings, parse_method_names
from hillside.array_types import FloatArray
from hillside.data.survey import Dataset
from hillside.errors import InputError, NotEstimableError, ParameterError
from hillside.messages import format_option
from hillside.posterior.finite_area import sample_accumulation_curve
from hillside.posterior.intervals import compute_interval, compute_mid_median
from hillside.posterior.pipeline import summarize_shared_sites
from hillside.posterior.predictive import FittedModel
from hillside.results.curve import CurveData
from hillside.results.method_result import format_check_notes

CORRECTED_METHOD = "occupancy"


def select_curve_methods(
    names: str | Sequence[str] | None, dataset: Dataset, settings: Settings, is_coverage_based: bool
) -> list[str]:
    """Validate the method `names`. The default adds the correction for a formula or finite area."""
    surveys = dataset.assemblages
    unsupported_reason = None
    if not any(survey.has_repeat_visits for survey in surveys):
        unsupported_reason = REPEAT_VISITS_REQUIRED
    elif is_coverage_based or settings.datatype == "abundance":
        options = f"{format_option('coverage')} and {format_option('datatype')}"
        unsupported_reason = f"is a function of the number of sites, so leave out {options}"
    elif "taxonomic" not in settings.diversity_kinds:
        unsupported_reason = f"counts species, so add taxonomic to {format_option('diversity')}"
    has_formula = bool(settings.occupancy or settings.detection)
    if names is None:
        is_finite_area = any(survey.total_units for survey in surveys)
        is_corrected = has_formula or (is_finite_area and not unsupported_reason)
        names = [CORRECTED_METHOD, UNCORRECTED_METHOD] if is_corrected else [UNCORRECTED_METHOD]
    methods = {name.removesuffix("-area") for name in parse_method_names(names)}
    if not methods or not methods <= {CORRECTED_METHOD, UNCORRECTED_METHOD}:
        raise ParameterError("method", names, f"{UNCORRECTED_METHOD}, {CORRECTED_METHOD} or both")
    if unsupported_reason and CORRECTED_METHOD in methods:
        raise InputError(f"{dataset.source}: the {CORRECTED_METHOD} curve {unsupported_reason}.")
    if has_formula and CORRECTED_METHOD not in methods:
        raise InputError(
            f"Formulas are for the {CORRECTED_METHOD} curve, which is not in "
            f"{format_option('method')}."
        )
    return sorted(methods)


def add_correction_hint(curve: CurveData, dataset: Dataset) -> CurveData:
    """Add a note that the corrected curve is available, if `dataset` has repeat visits."""
    has_species_curve = "taxonomic" in set(curve.points.get("diversity", ["taxonomic"]))
    if not (has_species_curve and any(s.has_repeat_visits for s in dataset.assemblages)):
        return curve
    option = format_option("method", CORRECTED_METHOD)
    hint = f"This curve counts species as they are seen. {option} corrects for detection."
    return replace(curve, notes=(*curve.notes, hint))


def add_corrected_curves(
    curve: CurveData, dataset: Dataset, settings: Settings, keep_uncorrected: bool
) -> CurveData:
    """Add the occupancy model's rows at the sample sizes of `curve`."""
    tables = [curve.points, curve.comparison.query("basis == 'size'")]
    grouped_sizes = pd.concat(tables).groupby("assemblage")["size"]
    blocks, notes = [], list(curve.notes)
    for survey in dataset.assemblages:
        sizes = np.unique(grouped_sizes.get_group(survey.name))
        rows, failed_checks = _estimate_corrected_curve(AnalysisContext(survey, settings), sizes)
        blocks.append(rows)
        prefix = f"{survey.name}: " if grouped_sizes.ngroups > 1 else ""
        notes += [prefix + message for message in failed_checks]
    corrected = pd.concat(blocks)
    keys = ["assemblage", "q", "size"]
    if settings.diversity:
        corrected["diversity"] = "taxonomic"
        keys.append("diversity")
    if settings.attribute_kinds:
        notes.append("The occupancy curve is of taxonomic diversity only.")
    points, comparison = (
        table[[*keys, "part", "basis"]].merge(corrected, on=keys).reindex(columns=table.columns)
        for table in tables
    )
    if keep_uncorrected:
        points = pd.concat([points, curve.points], ignore_index=True)
        comparison = pd.concat([comparison, curve.comparison], ignore_index=True)
    notes.append(
        "The occupancy curve counts the species present in that many sites, seen or not. Its "
        "intervals include the variation among random samples of sites."
    )
    return replace(curve, points=points, comparison=comparison, notes=tuple(notes))


def _widen_curve(context: AnalysisContext, model: FittedModel, draws: FloatArray) -> FloatArray:
    """Widen size × order × draw for shared sites, by the SDs of the curve's end point."""
    variances = summarize_shared_sites(model, build_request(context)).site_variances
    variance = variances[CORRECTED_METHOD + "-area" * bool(context.survey.total_units)]
    # A random sample of sites can hold fewer species than were observed.
    variance = replace(variance, observed_count=0)
    orders = context.settings.orders
    # Every size gets the same noise, so that the curve stays smooth.
    return np.stack(
        [
            variance.widen_diversity(d.T, orders, context.create_rng("curve widening")).T
            for d in draws
        ]
    )


def _estimate_corrected_curve(
    context: AnalysisContext, sizes: FloatArray
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each size and order, and the messages of failed model checks."""
    settings = context.settings
    if (sizes != sizes.round()).any():
        raise InputError(
            f"The {CORRECTED_METHOD} curve needs integer site counts in {format_option('sizes')}."
        )
    rows = pd.MultiIndex.from_product([sizes, settings.orders], names=["size", "q"]).to_frame(False)
    rows = rows.assign(assemblage=context.survey.name, method=CORRECTED_METHOD, note="")
    try:
        model = context.compute_cached(fit_occupancy_model)
    except NotEstimableError as error:
        return rows.assign(note=f"{CORRECTED_METHOD}: {error}"), []
    draws = sample_accumulation_curve(
        model,
        model.select_summary_draws(),
        sizes.astype(np.int64),
        context.survey.total_units,
        settings.orders,
        context.create_rng("accumulation"),
    )
    if model.spec.has_shared_sites:
        draws = _widen_curve(context, model, draws)
    draws = draws.reshape(len(rows), -1)
    _, lower, upper = compute_interval(draws, settings.level)
    estimate = np.clip([compute_mid_median(row) for row in draws], lower, upper)
    rows = rows.assign(estimate=estimate, lower=lower, upper=upper, se=draws.std(axis=1, ddof=1))
    checks = list_failed_checks(context)
    rows["note"] = rows["q"].map({q: format_check_notes(checks, q) for q in settings.orders})
    return rows, [check.verdict for check in checks]
