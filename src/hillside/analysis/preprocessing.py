"""Checks and conversions of a dataset that depend on the settings of the analysis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hillside.analysis.registry import is_model_requested
from hillside.analysis.settings import Settings
from hillside.data.survey import Dataset, Frequencies, Survey
from hillside.errors import InputError, NotEstimableError
from hillside.messages import format_option

MAX_PLAUSIBLE_VISIT_COUNT = 50
MAX_POOLED_SITES, MIN_POOLED_INDIVIDUALS = 2, 100


def validate_datatype(dataset: Dataset, settings: Settings) -> None:
    """Raise `InputError` if `dataset` cannot provide `settings.datatype`."""
    if settings.datatype is None:
        return
    try:
        dataset.assemblages[0].compute_frequencies(settings.datatype)
    except NotEstimableError as error:
        option = format_option("datatype", settings.datatype)
        raise InputError(f"{dataset.source}: {option}: {error}. Leave it out.") from None


def pool_few_sites(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """Default to abundances if every assemblage is a count of many individuals at one or two sites.

    Every incidence is then 1 or 2, so estimates from incidences would ignore the rare species.
    """
    if settings.datatype is not None or not all(map(_is_count_at_few_sites, dataset.assemblages)):
        return dataset, settings
    choice = (
        "Individuals are pooled, as so few sites give no useful incidences "
        f"({format_option('datatype')}; {format_option('by')} compares sites)."
    )
    dataset = replace(dataset, choices=(*dataset.choices, choice))
    return dataset, replace(settings, datatype="abundance")


def _is_count_at_few_sites(survey: Survey) -> bool:
    records = survey.records
    if records is None or not survey.has_abundances or survey.has_repeat_visits:
        return False
    counts = records.counts.value
    is_large_count = counts.sum() >= MIN_POOLED_INDIVIDUALS and counts.max() > 1
    return bool(
        is_large_count and len(records.sites) <= MAX_POOLED_SITES and not survey.total_units
    )


def add_count_conversion_note(dataset: Dataset, settings: Settings) -> Dataset:
    """Add to `dataset.choices` that counts from single visits are used as presences, if so."""
    surveys = dataset.assemblages
    if settings.datatype is not None or any(survey.has_repeat_visits for survey in surveys):
        return dataset
    counts = (s.records.counts for s in surveys if s.records and s.records.measure == "individuals")
    max_count = max((table.value.max(initial=0) for table in counts), default=0)
    if max_count < 2:
        return dataset
    hint = f" ({format_option('datatype', 'abundance')} weights by individuals)"
    choices = [f"Counts are used as presences{'' if surveys[0].total_units else hint}."]
    if max_count <= MAX_PLAUSIBLE_VISIT_COUNT and dataset.layout != "stem map":
        option = format_option("visits_per_site")
        choices.append(f"If they count the visits with a detection, give {option}.")
    return replace(dataset, choices=(*dataset.choices, *choices))


def share_species_list(dataset: Dataset, settings: Settings) -> Dataset:
    """If the species list is complete, give every assemblage the species detected in any."""
    if settings.unseen:
        return dataset
    names = dict.fromkeys(name for survey in dataset.assemblages for name in survey.species)
    species = np.array(sorted(names, key=str.casefold), dtype=object)
    assemblages = tuple(replace(survey, complete_species=species) for survey in dataset.assemblages)
    return replace(dataset, assemblages=assemblages)


def convert_single_site_surveys(
    dataset: Dataset, settings: Settings, method_names: str | Sequence[str] | None = None
) -> Dataset:
    """Use visits as sampling units if every assemblage has one site and no model is requested.

    With one site, local absence is not identifiable, so an occupancy model's richness would be
    dominated by its prior. Converting all assemblages or none keeps their units comparable.
    """
    surveys = dataset.assemblages
    is_single_site = all(survey.records and len(survey.records.sites) == 1 for survey in surveys)
    has_repeat_visits = any(survey.has_repeat_visits for survey in surveys)
    if not (is_single_site and has_repeat_visits) or is_model_requested(method_names, settings):
        return dataset
    subject = "Each assemblage" if len(surveys) > 1 else "The survey"
    if surveys[0].total_units:
        raise InputError(
            f"{dataset.source}: {subject.lower()} has one site, and {format_option('total_units')} "
            "needs a sample of several. If its visits are the area's units, name their column "
            f"with {format_option('site')}."
        )
    choice = (
        f"{subject} has one site, so each visit is counted as a site of its own "
        f"({format_option('method', 'occupancy')} keeps them as repeat visits)."
    )
    assemblages = tuple(map(_convert_visits_to_sites, surveys))
    return replace(dataset, assemblages=assemblages, choices=(*dataset.choices, choice))


def _convert_visits_to_sites(survey: Survey) -> Survey:
    records = survey.records
    assert records is not None
    if records.measure == "visits_detected":
        counts, visit_count = records.site_detections.value, int(records.repeats.sum())
        return replace(survey, data=Frequencies("incidence", counts, visit_count))
    labels = records.visit_labels
    converted = replace(
        records,
        sites=labels,
        visit_site=np.arange(len(labels)),
        visit_labels=np.full_like(labels, "1"),
    )
    return replace(survey, data=converted)
