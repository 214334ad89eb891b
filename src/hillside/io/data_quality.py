"""Data-quality checks of a dataset that was read without error.

Every finding becomes a note of every command. Those that invalidate the result stop the run, or
mark the survey so that the affected estimates are withheld.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.array_types import IntArray
from hillside.data.survey import Dataset, Finding, Frequencies, Records, Survey
from hillside.errors import InputError
from hillside.io.covariates import VARIES_WITHIN_SURVEY, find_sentinel
from hillside.io.misspellings import check_species_names, format_rename_table
from hillside.io.options import ReadContext
from hillside.io.species_resolution import load_renames
from hillside.messages import format_count, format_names, format_option, quote_value

MAX_FINDINGS_PER_CHECK = 3
MAX_SITE_FRACTION, MIN_SITES, MIN_RECORDS = 0.85, 3, 50
"""One site with this fraction of the records is implausible, given so many sites and records."""
MAX_RICHNESS_RATIO, MIN_SPECIES = 5, 40
"""Chao's estimate over the species seen is implausible from this ratio, given so many species."""
MIN_GRID_SIDE = 8
"""So many species, each detected in each of so many surveys, are implausible."""

_LIST_SEPARATOR = re.compile(r" ?[;,|] ?")
_SEQUENCE_VARIANT = re.compile(
    r"(?:[aez]?(?:sv|otu)|seq|denovo)[ ._-]?\d+|[0-9a-f]{32,40}|[acgtn]{40,}", re.IGNORECASE
)


def validate_dataset(
    dataset: Dataset, context: ReadContext, implausible: Iterable[str], *, strict: bool = True
) -> Dataset:
    """Return `dataset` with its findings, which are also appended to its notes.

    `implausible` holds the messages of `check_plausibility`. If `strict`, raise `InputError` for a
    probable misspelling.
    """
    dataset = _mark_removed_singletons(dataset, context)
    renames = load_renames(context)
    name_findings, misspellings = check_species_names(dataset.assemblages, renames)
    if strict and misspellings:
        raise InputError(
            f"{dataset.source} has {format_count(len(misspellings), 'probable misspelling')}, "
            "which would count as extra species. Save this table as names.csv and specify "
            f"{format_option('rename', 'names.csv')}. To keep a name, write it in both columns.\n\n"
            + format_rename_table(renames | misspellings)
        )
    findings = [
        *(Finding("implausible", message) for message in implausible),
        *name_findings,
        *_check_surveys(dataset.assemblages),
        *_check_covariates(dataset.assemblages),
    ]
    return replace(
        dataset,
        notes=(*dataset.notes, *(finding.finding for finding in findings)),
        findings=(*(Finding("reading", note) for note in dataset.notes), *findings),
    )


def _mark_removed_singletons(dataset: Dataset, context: ReadContext) -> Dataset:
    """Set `has_singletons_removed`. A filter that is evident in one assemblage applied to all."""
    abundances = {
        survey: survey.compute_frequencies("abundance").counts
        for survey in dataset.assemblages
        if len(survey.species) and survey.has_abundances
    }
    unsupported = {survey for survey, counts in abundances.items() if counts.min() > 1}
    evident = {
        survey
        for survey, counts in abundances.items()
        if is_truncated_spectrum(counts)
        or (survey in unsupported and _has_sequence_variants(survey.species.tolist()))
    }
    is_filtered = (context.options.get("min_count") or 1) > 1
    if is_filtered or (evident and len(evident | unsupported) == len(abundances)):
        evident |= unsupported
    surveys = (
        replace(survey, has_singletons_removed=True) if survey in evident else survey
        for survey in dataset.assemblages
    )
    return replace(dataset, assemblages=tuple(surveys))


def _has_sequence_variants(names: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(_SEQUENCE_VARIANT.fullmatch, names))) > len(names)


def is_truncated_spectrum(counts: IntArray) -> bool:
    """Test whether the rarest class of positive `counts` is missing beyond sampling error.

    In any Poisson mixture, E f(k-1) >= k E f(k)^2 / ((k + 1) E f(k+1)) (Chao 1984 is k = 1).
    Above small counts, each class spans half a standard deviation.
    """
    singleton_count, repeated = int((counts == 1).sum()), counts[counts > 1]
    if not len(repeated):
        return False
    lowest = int(repeated.min())
    width = max(1, math.isqrt(lowest) // 2)
    first = int((repeated < lowest + width).sum())
    second = int((repeated < lowest + 2 * width).sum()) - first
    if _extrapolate_class_count(first, second) * lowest / (lowest + 1) >= 3 * singleton_count + 4:
        return True
    # Counts that span orders of magnitude have no sharp lower edge, so octaves can be compared.
    first = int((repeated < 2 * lowest).sum())
    second = int((repeated < 4 * lowest).sum()) - first
    is_dispersed = int(repeated.max()) >= 100 * lowest
    return not singleton_count and is_dispersed and _extrapolate_class_count(first, second) >= 4


def _extrapolate_class_count(first: int, second: int) -> float:
    """Extend two class counts geometrically downwards, less one standard error of each."""
    return (first - math.sqrt(first)) ** 2 / (second + math.sqrt(second) + 1)


def _is_complete_grid(survey: Survey) -> bool:
    if (records := survey.records) is None:
        return False
    shape = len(survey.species), len(records.visit_site)
    return min(shape) >= MIN_GRID_SIDE and len(records.counts) == math.prod(shape)


def _has_lists_of_names(names: Sequence[str]) -> bool:
    """Test for lists, whose items vary in position, unlike the ranks of a lineage or an author."""
    lists = [items for name in names[:500] if len(items := _LIST_SEPARATOR.split(name)) > 1]
    positions = {(item, position) for items in lists for position, item in enumerate(items)}
    item_count = len({item for item, _ in positions})
    return 2 * len(lists) > len(names[:500]) and len(positions) >= 1.5 * item_count


def check_plausibility(dataset: Dataset, context: ReadContext) -> dict[str, str]:
    """Describe, by role, the signs that the wrong column was read as the site or the species."""
    surveys, site_counts, messages = dataset.assemblages, context.site_record_counts, {}
    # One camera can take most of the images, and its deployment confirms the site column.
    if len(site_counts) >= MIN_SITES and "camera" not in dataset.layout:
        site, total = max(site_counts, key=site_counts.__getitem__), sum(site_counts.values())
        if site_counts[site] >= max(MAX_SITE_FRACTION * total, MIN_RECORDS):
            messages["site"] = (
                f"Site {quote_value(site)} has {site_counts[site] / total:.0%} of the records of "
                f"{len(site_counts):,} sites."
            )
    survey = max(surveys, key=lambda survey: len(survey.species))
    frequencies, richness = survey.compute_frequencies(), len(survey.species)
    if richness >= MIN_SPECIES and frequencies.size > 2:
        singletons, doubletons = (int((frequencies.counts == k).sum()) for k in (1, 2))
        unseen = singletons * (singletons - 1) / (2 * (doubletons + 1))
        estimate = richness + unseen * (1 - 1 / frequencies.size)
        if estimate >= MAX_RICHNESS_RATIO * richness:
            examples = format_names(survey.species[frequencies.counts == 1][:3])
            messages["species"] = (
                f"Of {richness:,} species, {singletons:,} occur once, such as {examples}, so the "
                f"estimate would be about {estimate / richness:,.0f} times the species seen."
            )
    has_counts = (
        "count" in context.options or (dataset.schema or {}).get("options", {}).get("count") != []
    )
    if not has_counts and dataset.layout == "records" and _is_complete_grid(survey):
        messages["count"] = (
            "Every species is listed for every survey, and no column marks the absences. Write "
            f"them as 0, in the column of {format_option('count')}."
        )
    if _has_lists_of_names(survey.species.tolist()):
        messages["species"] = (
            f"The species are lists, such as {quote_value(max(survey.species, key=len))}. Write "
            "each species on its own row."
        )
    return messages


def _check_surveys(surveys: Sequence[Survey]) -> Iterator[Finding]:
    """Yield each finding once if all assemblages share it, and otherwise for the first few."""
    messages_by_check: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for survey in surveys:
        for check, message in _check_survey(survey):
            messages_by_check[check][survey.name] = message
    for check, messages in messages_by_check.items():
        lines = [f"{name}: {message}" for name, message in messages.items()]
        if len(messages) == len(surveys) and len(set(messages.values())) == 1:
            lines = [messages[surveys[0].name]]
        if (omitted_count := len(lines) - MAX_FINDINGS_PER_CHECK) > 0:
            del lines[MAX_FINDINGS_PER_CHECK:]
            lines[-1] += f" The same applies to {format_count(omitted_count, 'other assemblage')}."
        yield from (Finding(check, line) for line in lines)


def _check_survey(survey: Survey) -> Iterator[Finding]:
    if not len(survey.species):
        yield Finding("no species", "No species was found.")
    elif survey.records is not None:
        yield from _check_visits(survey.records)
        yield from _check_count_outlier(survey, survey.records)
    if survey.has_singletons_removed and (
        isinstance(survey.data, Frequencies) or not survey.has_repeat_visits
    ):
        yield Finding(
            "no singletons",
            "The counts look like sequence reads, or other counts whose singletons were removed. "
            "Richness cannot be estimated from them, and other orders are underestimated; use "
            "detections over replicate samples.",
        )


def _check_visits(records: Records) -> Iterator[Finding]:
    visit_counts = records.visits_per_site
    empty_sites = records.sites[(records.species_per_site == 0) & (visit_counts > 1)]
    if (axis := records.seasons) is not None:
        empty_sites = axis.sites[np.bincount(axis.site_index, records.species_per_site) == 0]
    if len(empty_sites):
        yield Finding(
            "empty sites", f"Nothing was found on any visit to {format_names(empty_sites)}."
        )
    if visit_counts.max() > 1 and 2 * (visit_counts == 1).sum() > len(visit_counts):
        yield Finding(
            "single visits",
            f"Only {format_count(int((visit_counts > 1).sum()), 'site')} of {len(visit_counts):,} "
            "had repeat visits, and all that is known of detection comes from those.",
        )
    if len(records.missing):
        yield Finding(
            "missing values",
            f"A species was not looked for in {format_count(len(records.missing), 'case')}. "
            "These are missing values, not absences: a species' frequency is that of the surveys "
            "that looked for it.",
        )


def _check_count_outlier(survey: Survey, records: Records) -> Iterator[Finding]:
    counts = records.counts
    if records.measure != "individuals" or len(counts) < 20:
        return
    second_index, max_index = np.argpartition(counts.value, [-2, -1])[-2:]
    if counts.value[max_index] > 20 * counts.value[second_index]:
        site = records.sites[records.visit_site[counts.column[max_index]]]
        yield Finding(
            "outlier",
            f"{quote_value(survey.species[counts.species[max_index]])} has a count of "
            f"{counts.value[max_index]:,} at site {quote_value(site)}; the next largest is "
            f"{counts.value[second_index]:,}.",
        )


def _check_covariates(surveys: Sequence[Survey]) -> Iterator[Finding]:
    records = [survey.records for survey in surveys if survey.records]
    if not records:
        return
    unusable = records[0].unusable_columns
    if varying := [name for name, message in unusable.items() if VARIES_WITHIN_SURVEY in message]:
        yield Finding(
            "covariate", f"Not covariates, as they vary within a survey: {format_names(varying)}."
        )
    yield from (Finding("covariate", unusable[name]) for name in unusable if name not in varying)
    for name, values in pd.concat([part.covariates for part in records]).items():
        if (sentinel := find_sentinel(values)) is not None:
            yield Finding(
                "sentinel",
                f"{quote_value(name)} has the value {sentinel[0]}, probably a code for a missing "
                "value, so a formula cannot use it.",
            )
