"""The methods paragraph of the HTML report, and the references that it cites."""

import re
from dataclasses import dataclass
from importlib.resources import files

import pandas as pd

from hillside.messages import format_count_range
from hillside.reporting.attribute_summary import describe_attribute_methods
from hillside.reporting.html.data_choices import describe_data_choices
from hillside.reporting.model_structure import describe_structure
from hillside.reporting.selection import join_phrases, select_valid_estimates
from hillside.reporting.text import format_orders, format_percent
from hillside.results.description import compute_sample_sizes
from hillside.results.estimates import EstimatesData

_PROPER_NOUN = re.compile(r"Hill\b|Chao|Bayes|Poisson|Shen\b|[A-Z]-|[A-Z]{2}")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.]) (?=[A-Z])")
_SAMPLER_SENTENCE = re.compile(r"We kept (\d+) chains of [\d,]+ draws (from .*?); the smallest.*")
_CHAO_VARIANTS = "Chao2 for incidences and Chao1 for abundances"


@dataclass(frozen=True)
class Reference:
    authors: str
    year: str
    title: str
    journal: str
    locator: str
    """Volume and pages, or a DOI."""

    @property
    def citations(self) -> list[str]:
        """The author–year forms of this reference."""
        surnames = re.findall(r"(?:^|\., |\. & )([^,]+),", self.authors)
        abbreviated = [f"{surnames[0]} et al."] if len(surnames) > 2 else []
        return [f"{names} {self.year}" for names in (join_phrases(surnames, " & "), *abbreviated)]


def find_cited_references(text: str) -> list[Reference]:
    """Match citations after "(" or "; " only, so "Lee & Chao 1994" does not cite "Chao 1994"."""
    table = files(__package__).joinpath("references.tsv").read_text(encoding="utf-8")
    references = [Reference(*line.split("\t")) for line in table.splitlines()]
    return [
        reference
        for reference in references
        if any(f"({form}" in text or f"; {form}" in text for form in reference.citations)
    ]


def format_methods_paragraph(result: EstimatesData, *, include_curves: bool) -> str:
    """Describe the analysis that was run, in a form suitable for a manuscript."""
    sentences = [
        _describe_data(result),
        *describe_data_choices(result),
        _describe_orders(result),
        *_describe_methods(result),
        *describe_attribute_methods(result),
        *_describe_failed_methods(result),
        *_describe_interval_methods(result),
        *([_describe_curves(result)] if include_curves else []),
        *_describe_comparisons(result),
        *_describe_contrasts(result),
        *_describe_predictions(result),
        f"The analysis used hillside {result.version}, with the seed {result.options['seed']}.",
    ]
    return " ".join(sentences)


def _describe_data(result: EstimatesData) -> str:
    surveys = result.dataset.assemblages
    all_sizes = [compute_sample_sizes(survey) for survey in surveys]

    def format_size(noun: str) -> str:
        return format_count_range([sizes[noun] for sizes in all_sizes], noun)

    if any(survey.has_repeat_visits for survey in surveys):
        effort = f"recorded on {format_size('visits')} to {format_size('sites')}"
    elif "individuals" in all_sizes[0]:
        effort = f"among {format_size('individuals')}"
    else:
        unit_counts = [sizes.get("sites") or sizes.get("units", 0) for sizes in all_sizes]
        # A loaded `SurveyTotals` can lack its number of units.
        units = format_count_range(unit_counts, "sampling units")
        effort = f"recorded in {units if all(unit_counts) else 'sampling units'}"
    if totals := [survey.total_units for survey in surveys if survey.total_units]:
        effort += f", from an area of {format_count_range(totals, 'units')}"
    sample = f"{format_size('species')} {effort}"
    if len(surveys) == 1:
        return f"The data were {sample}."
    return f"We analysed {len(surveys):,} assemblages separately, each of {sample}."


def _has_sites(result: EstimatesData) -> bool:
    return "sites" in compute_sample_sizes(result.dataset.assemblages[0])


def _describe_orders(result: EstimatesData) -> str:
    orders = sorted(set(select_valid_estimates(result)["q"])) or list(result.options["q"])
    if orders == [0]:
        return "We measured diversity as species richness."
    labels = format_orders(orders)
    order_list = join_phrases(labels) if len(labels) < 7 else f"{labels[0]} to {labels[-1]}"
    return (
        "We measured diversity as Hill numbers (Hill 1973), the effective numbers of species, of "
        f"order{'s' * (len(orders) > 1)} q = {order_list}."
    )


def _format_method_phrase(result: EstimatesData, method: str) -> str:
    """Convert the description of `method` for use in the middle of a sentence."""
    chao_variant = "Chao2" if result.datatype == "incidence" else "Chao1"
    phrase = result.methods[method].rstrip(".").replace(_CHAO_VARIANTS, chao_variant)
    return phrase if _PROPER_NOUN.match(phrase) else phrase[0].lower() + phrase[1:]


def _describe_methods(result: EstimatesData) -> list[str]:
    """Describe the methods that have at least one estimate."""
    methods = select_valid_estimates(result)["method"].unique()
    phrases = [_format_method_phrase(result, method) for method in methods]
    sentences = [f"We report {phrase}." for phrase in phrases[:1]] + _describe_models(result)
    sentences += filter(None, [describe_structure(result)])
    if others := phrases[1:]:
        sentences.append(f"For comparison we also give {join_phrases(others, '; and ', '; ')}.")
    if phrases and _has_sites(result):
        counts = "each species' total count"
        if result.datatype == "incidence":
            counts = "the sampling units in which each species was found"
        if result.has_amounts:
            counts = "each species' amount, averaged over visits and summed over sampling units"
        subject = "Values that use no model of detection" if result.fits else "These"
        sentences.append(f"{subject} were computed from {counts}.")
    return sentences


def _describe_models(result: EstimatesData) -> list[str]:
    """Describe the fits. For several assemblages, merge their text and pool the diagnostics."""
    fits = result.fits
    assemblage_count = len({method_result.assemblage for method_result in fits.values()})
    if assemblage_count < 2:
        return [fit.model for fit in fits]
    sentences = dict.fromkeys(
        _SAMPLER_SENTENCE.sub(r"Each fit kept \1 chains \2.", sentence)
        for fit in fits
        for sentence in _SENTENCE_BOUNDARY.split(fit.model)
    )
    ess = min(fit.diagnostics["ess"].min() for fit in fits)
    rhat = max(fit.diagnostics["rhat"].max() for fit in fits)
    return [
        *sentences,
        f"Over the {assemblage_count:,} assemblages fitted, the smallest bulk effective sample "
        f"size was {ess:,.0f} and the largest rank-normalised R-hat {rhat:.3f} (Vehtari et al. "
        "2021).",
    ]


def _describe_failed_methods(result: EstimatesData) -> list[str]:
    successful_methods = set(select_valid_estimates(result)["method"])
    reasons = {r.method: r.outcome.values[0].note for r in result.method_results}
    return [
        f"The method {method} gave no estimate ({reason.rstrip('.')})."
        for method, reason in reasons.items()
        if method not in successful_methods
    ]


def _classify_intervals(result: EstimatesData) -> tuple[bool, pd.DataFrame]:
    """Return whether any method has posterior draws, and the other methods' interval rows."""
    posterior_methods = {r.method for r in result.method_results if r.outcome.draws is not None}
    table = select_valid_estimates(result).dropna(subset="lower")
    return bool(posterior_methods), table[~table["method"].isin(posterior_methods)]


def _describe_interval_methods(result: EstimatesData) -> list[str]:
    (has_posterior, other_rows), level = _classify_intervals(result), format_percent(result.level)
    is_amount = (other_rows["method"] == "observed") & result.has_amounts
    other_rows = other_rows[~is_amount]
    richness_methods = set(other_rows["method"][other_rows["q"] == 0])
    resampling = f"{result.options['bootstraps']:,} bootstrap samples"
    if result.datatype == "incidence" and _has_sites(result):
        resampling += " or, where it is wider, a jackknife over sampling units"
    conditions = {
        "that of the generalised gamma model is posterior predictive": "area" in richness_methods,
        "confidence intervals for richness are log-normal in the number of unseen species "
        "(Chao 1987)": bool(richness_methods - {"area"}),
        f"intervals for orders above 0 come from {resampling}": (other_rows["q"] > 0).any(),
        f"those of observed values come from {result.options['bootstraps']:,} random halves of "
        "the sampling units": is_amount.any(),
    }
    sentences = [f"Posteriors are given as medians with central {level} credible intervals."]
    sentences *= has_posterior
    if phrases := [phrase for phrase, applies in conditions.items() if applies]:
        subject = "The other methods'" if has_posterior else "All"
        details = join_phrases(phrases, "; and ", "; ")
        sentences.append(f"{subject} intervals are at the {level} level: {details}.")
    return sentences


def _describe_curves(result: EstimatesData) -> str:
    endpoint = "twice the sample"
    if result.datatype == "incidence" and result.dataset.assemblages[0].total_units:
        endpoint = "the whole area, where richness is the finite-area estimate"
    return (
        "Sample coverage, and curves of rarefaction and extrapolation (Chao & Jost 2012; Chao et "
        f"al. 2014), were computed up to {endpoint}."
    )


def _describe_comparisons(result: EstimatesData) -> list[str]:
    has_posterior, other_rows = _classify_intervals(result)
    phrases = ["from paired posterior draws"] if has_posterior else []
    if len(other_rows):
        phrases.append("by recovering the variances from separate limits (Zou & Donner 2008)")
    if len(result.dataset.assemblages) == 1 or not phrases:
        return []
    procedure = join_phrases(phrases, " or, for the other methods, ")
    return [f"Intervals for differences between assemblages were found {procedure}."]


def _describe_contrasts(result: EstimatesData) -> list[str]:
    if "contrasts" not in result.table_names:
        return []
    values = "each of its values"
    if "gradient" in result.table_names:
        values = "its 10th and 90th percentiles"
        values += ", or a factor to each of its levels," * ("levels" in result.table_names)
    return [
        f"Contrasts were computed in each posterior draw, by setting a covariate to {values} at "
        "all surveyed sites and averaging over them."
    ]


def _describe_predictions(result: EstimatesData) -> list[str]:
    if "predictions" not in result.table_names:
        return []
    table = result.table("predictions")
    sentence = "Predictions at new sites used their covariates alone"
    if "extrapolated" in table and (count := table["extrapolated"].sum()):
        sentence += (
            f"; we masked the {count:,} of {len(table):,} with a covariate outside its surveyed "
            "range"
        )
    return [f"{sentence}."]
