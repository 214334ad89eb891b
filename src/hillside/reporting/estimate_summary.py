"""The headline, tables and notes of the result of `estimate`."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hillside.data.survey import Survey
from hillside.messages import format_list, format_option, format_range
from hillside.reporting.answers import list_answers
from hillside.reporting.attribute_summary import (
    collect_attribute_notes,
    describe_unseen_shares,
    format_attribute_headlines,
)
from hillside.reporting.model_structure import describe_site_richness, describe_structure
from hillside.reporting.text import Summary, format_command_option, format_orders, format_percent
from hillside.results.description import describe_dataset
from hillside.results.estimates import EstimatesData
from hillside.results.method_result import Diversity, MethodResult

RUN_FORMAT = 1
MAX_HEADLINES = 8
MAX_ASSEMBLAGES_PER_NOTE = 4
MAX_NOTES = 12
MAX_COMPARED_ASSEMBLAGES = 6
MAX_PRINTED_CONTRASTS = 24
_SCOPES = dict.fromkeys(("occupancy", "n-mixture"), " in the region") | {
    "occupancy-area": " in the area"
}
"""Distinguishes a model's richness from that of the surveyed sites, which the tables also give."""
_AMOUNT_NOTE = (
    "Observed values weigh species by their amounts, and omit the species that were missed. An "
    "interval needs several sites, and shows how the value would vary among such samples of sites."
)
_CONTRAST_TITLE = "Contrasts, standardised over the other covariates"
_LEVEL_TITLE = "By level: the species at its surveyed sites, and the diversity of its species pool"


class EstimatesSummary(EstimatesData, Summary):
    def format_preamble(self) -> tuple[str, ...]:
        return describe_dataset(self.dataset)

    def format_headline(self) -> tuple[str, ...]:
        headlines = (*build_answer_headlines(self), *build_headlines(self))
        return (*map(str, headlines), *format_attribute_headlines(self))

    def format_notes(self) -> tuple[str, ...]:
        return collect_notes(self)

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        estimates = self.to_frame().drop(columns="note")
        tables = {"": estimates.assign(q=format_orders(estimates["q"]))}
        if "levels" in self.table_names:
            levels = self.table("levels").drop(columns="method")
            levels = levels.rename(columns=lambda name: re.sub(r".*_(lower|upper)$", r"\1", name))
            tables[_LEVEL_TITLE] = levels
        if "contrasts" in self.table_names:
            contrasts = self.table("contrasts")
            kinds = contrasts.filter(["diversity"])
            contrasts = contrasts.loc[:, :"probability_positive"].join(kinds)
            if len(contrasts) > MAX_PRINTED_CONTRASTS:
                contrasts = contrasts[contrasts["quantity"] == "site_richness"]
            if len(contrasts) <= MAX_PRINTED_CONTRASTS:
                tables[_CONTRAST_TITLE] = contrasts.drop(columns="method")
        if len(self.dataset.assemblages) == 1:
            return {title: table.drop(columns="assemblage") for title, table in tables.items()}
        if len(self.dataset.assemblages) <= MAX_COMPARED_ASSEMBLAGES:
            tables |= self._build_comparison_tables()
        return tables

    def _build_comparison_tables(self) -> dict[str, pd.DataFrame]:
        """Return pairwise differences by the first method that has any."""
        pairs = self.table("comparisons")
        compared_methods = set(pairs.dropna(subset="difference")["method"])
        method = next((name for name in self.methods if name in compared_methods), None)
        if method is None:
            return {}
        pairs = pairs[pairs["method"] == method]
        pairs = pairs.drop(columns=["method", "ratio_lower", "ratio_upper"])
        pairs = pairs.rename(columns=lambda name: name.removeprefix("difference_"))
        pairs["q"] = format_orders(pairs["q"])
        return {f"Differences by {method}": pairs.dropna(axis=1, how="all")}

    def to_dict(self) -> dict[str, Any]:
        return {
            "program": "hillside",
            "format": RUN_FORMAT,
            "version": self.version,
            "seed": self.options["seed"],
            "options": self.options,
            "inputs": self.dataset.files,
            "read": self.format_preamble(),
            "schema": self.dataset.schema,
            "findings": [finding._asdict() for finding in self.dataset.findings],
            "estimates": self.to_frame(),
            "details": [method_result.to_dict() for method_result in self.method_results],
            "notes": self.format_notes(),
        }


@dataclass(frozen=True)
class Headline:
    sentence: str
    """The sentence without its final full stop."""
    method: str = ""
    """Empty if no method has an estimate."""
    interval: str = ""

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.interval, self.method]))
        return f"{self.sentence} ({details})." if details else f"{self.sentence}."


def build_answer_headlines(result: EstimatesData) -> list[Headline]:
    interval = f"{format_percent(result.level)} interval"
    return [
        Headline(answer.sentence, answer.method, interval * answer.has_interval)
        for answer in list_answers(result)
    ]


def build_headlines(result: EstimatesData) -> list[Headline]:
    """Build one headline per assemblage, or one overall above `MAX_HEADLINES` assemblages."""
    surveys = result.dataset.assemblages
    if len(surveys) > MAX_HEADLINES:
        return [build_overall_headline(result)]
    headlines = [_build_headline(survey, result) for survey in surveys]
    if len(surveys) == 1:
        return headlines
    return [
        replace(headline, sentence=f"{survey.name}: {headline.sentence}")
        for survey, headline in zip(surveys, headlines, strict=True)
    ]


def build_overall_headline(result: EstimatesData) -> Headline:
    """Summarise the range of observed and estimated richness over all assemblages."""
    surveys = result.dataset.assemblages
    observed_range = format_range([len(survey.species) for survey in surveys])
    observed = f"In each of {len(surveys):,} assemblages, {observed_range} species were seen"
    if result.fits and (listed := surveys[0].complete_species) is not None:
        return Headline(f"{observed}, of the {len(listed):,} on the complete list")
    for method in result.methods:
        outcomes = [r.outcome for r in result.method_results if r.method == method]
        values = [outcome.values[0] for outcome in outcomes if not outcome.is_from_amounts]
        richness = [v.estimate for v in values if v.q == 0 and not math.isnan(v.lower)]
        if richness:
            subset = f" (for {len(richness):,} of them)" if len(richness) < len(surveys) else ""
            scope = _SCOPES.get(method, "").replace("the", "each")
            estimated = f"about {format_range(richness)} are present{scope}{subset}"
            return Headline(f"{observed}; {estimated}", method)
    return Headline(observed)


def _build_headline(survey: Survey, result: EstimatesData) -> Headline:
    """Summarise the first method that has an interval for `survey`."""
    richness = len(survey.species)
    observed = "1 species was seen" if richness == 1 else f"{richness:,} species were seen"
    interval = f"{format_percent(result.level)} interval"
    for method_result in result.method_results:
        method, value = method_result.method, method_result.outcome.values[0]
        if method_result.outcome.is_from_amounts:
            # Amounts give no estimate of richness beyond what was seen.
            value = next((v for v in method_result.outcome.values if v.q > 0), Diversity(0.0))
        if method_result.assemblage != survey.name or math.isnan(value.lower):
            continue
        has_fit = method_result.outcome.fit is not None
        if has_fit and value.note and not method_result.outcome.has_check_note(value):
            return Headline(f"{observed}; {value.note}, so do not rely on its estimates", method)
        if value.q > 0:
            estimated = (
                f"diversity of order {value.q:g} is about {value.estimate:,.1f} effective species, "
                f"{value.lower:,.1f} to {value.upper:,.1f}"
            )
            return Headline(f"{observed}; {estimated}", method, interval)
        if has_fit and survey.complete_species is not None:
            if (listed_count := len(survey.complete_species)) > richness:
                return Headline(f"{observed}, of the {listed_count:,} on the complete list")
            return Headline(f"{observed}, and the list is taken to be complete")
        if round(value.upper) == richness:
            return Headline(f"{observed}, and the estimate is that none was missed", method)
        verb = "is" if round(value.estimate) == 1 else "are"
        bounds = f"{value.lower:,.0f} to {value.upper:,.0f}"
        estimated = f"about {value.estimate:,.0f} {verb} present{_SCOPES.get(method, '')}, {bounds}"
        return Headline(f"{observed}; {estimated}", method, interval)
    return Headline(observed)


def collect_notes(result: EstimatesData, excluded: Container[str] = ()) -> tuple[str, ...]:
    """Return the unique notes, each prefixed with its assemblages unless it applies to all."""
    surveys = result.dataset.assemblages
    assemblages_by_note: dict[str, dict[str, None]] = defaultdict(dict)
    for method_result in result.method_results:
        attribute_notes = collect_attribute_notes(method_result)
        for note in (
            *_format_value_notes(method_result),
            *method_result.outcome.notes,
            *attribute_notes,
        ):
            if note not in excluded:
                assemblages_by_note[note][method_result.assemblage] = None
    notes = [
        note
        if len(names) == len(surveys)
        else f"{format_list(names, max_items=MAX_ASSEMBLAGES_PER_NOTE)}: {note}"
        for note, names in sorted(assemblages_by_note.items(), key=lambda item: -len(item[1]))
    ]
    if len(notes) > MAX_NOTES:
        json_output = format_command_option("format", "json", fallback="`.to_dict()`")
        notes[MAX_NOTES:] = [
            f"{len(notes) - MAX_NOTES:,} more notes are under details in run.json, or "
            f"{json_output}."
        ]
    notes += _describe_extrapolation(result) + describe_unseen_shares(result)
    fit_notes = filter(None, [describe_site_richness(result), describe_structure(result)])
    notes += [_AMOUNT_NOTE] if result.has_amounts else _suggest_additional_data(surveys)
    return (*result.dataset.notes, *fit_notes, *notes)


def _describe_extrapolation(result: EstimatesData) -> list[str]:
    tables = [fit.tables["predictions"] for fit in result.fits if "predictions" in fit.tables]
    counts = [(int(table["extrapolated"].sum()), len(table)) for table in tables]
    extrapolated_count, site_count = max(counts, default=(0, 0))
    if not extrapolated_count:
        return []
    return [
        f"At {extrapolated_count:,} of {site_count:,} new sites, a covariate is outside its "
        "surveyed range. The predictions table marks them as extrapolated, and maps mask them."
    ]


def _format_value_notes(method_result: MethodResult) -> list[str]:
    """Format each unique `Diversity.note`, with its orders unless it applies to all."""
    values = method_result.outcome.values
    orders_by_note: dict[str, list[str]] = defaultdict(list)
    for value in values:
        if value.note and not method_result.outcome.has_check_note(value):
            orders_by_note[value.note.rstrip(".")].append(f"{value.q:g}")
    return [
        method_result.method
        + ("" if len(orders) == len(values) else f" at q = {', '.join(orders)}")
        + f": {note}."
        for note, orders in orders_by_note.items()
    ]


def _suggest_additional_data(surveys: Sequence[Survey]) -> list[str]:
    if any(survey.has_repeat_visits or survey.total_units for survey in surveys):
        return []
    if surveys[0].compute_frequencies().datatype == "abundance":
        return ["Records by site and repeat visit would allow a correction for detection."]
    return [
        "Repeat visits to each site would allow a correction for detection. If the units were "
        f"drawn from a finite area, {format_option('total_units')} gives that area's richness."
    ]
