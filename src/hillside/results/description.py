"""Sample sizes of a dataset, and the description of it that results store."""

from hillside.data.survey import Dataset, Frequencies, Survey
from hillside.messages import format_count, format_count_range, format_range
from hillside.results.stored import DatasetTotals, SurveyTotals

MAX_DESCRIBED_ASSEMBLAGES = 6


def compute_sample_sizes(survey: Survey) -> dict[str, int]:
    """Count the sites, visits, empty visits, units, individuals and species, where defined."""
    if isinstance(survey, SurveyTotals):
        return dict(survey.sample_sizes)
    data, richness = survey.data, {"species": len(survey.species)}
    if isinstance(data, Frequencies):
        return {"units" if data.datatype == "incidence" else "individuals": data.size} | richness
    sizes = {"sites": len(data.sites), "visits": int(data.repeats.sum())}
    if data.seasons is not None:
        sizes |= {"sites": len(data.seasons.sites), "seasons": len(data.seasons.labels)}
    if data.measure != "visits_detected":
        sizes["empty"] = len(data.counts.find_empty_columns(len(data.repeats)))
    return sizes | richness


def _describe_survey(survey: Survey) -> str:
    sizes, records = compute_sample_sizes(survey), survey.records
    empty = f"{sizes['empty']:,} empty" if sizes.get("empty") else ""
    if records is None:
        noun = "unit" if "units" in sizes else "individual"
        effort = format_count(sizes[noun + "s"], noun)
    elif (axis := records.seasons) is not None:
        per_site = f"{format_range(records.visits_per_site.tolist())} a site and season"
        span = " to ".join(dict.fromkeys(axis.labels[[0, -1]]))
        effort = (
            f"{format_count(sizes['sites'], 'site')}, {format_count(sizes['seasons'], 'season')} "
            f"({span}), {format_count(sizes['visits'], 'visit')} "
            f"({', '.join(filter(None, [per_site, empty]))})"
        )
    elif survey.has_repeat_visits:
        per_site = f"{format_range(records.visits_per_site.tolist())} a site"
        details = ", ".join(filter(None, [per_site, empty]))
        visits = format_count(sizes["visits"], "visit")
        effort = f"{format_count(sizes['sites'], 'site')}, {visits} ({details})"
    else:
        effort = f"{format_count(sizes['sites'], 'site')} visited once" + (empty and f" ({empty})")
    return f"{effort}, {sizes['species']:,} species"


def describe_dataset(dataset: Dataset) -> tuple[str, ...]:
    """Return lines that give the layout and sample sizes, followed by `dataset.choices`."""
    if isinstance(dataset, DatasetTotals):
        return dataset.description
    surveys, prefix = dataset.assemblages, f"Read {dataset.source} ({dataset.layout}): "
    if len(surveys) == 1:
        lines = [f"{prefix}{_describe_survey(surveys[0])}."]
    elif len(surveys) <= MAX_DESCRIBED_ASSEMBLAGES:
        lines = [f"{prefix}{len(surveys)} assemblages."]
        lines += [f"{survey.name}: {_describe_survey(survey)}." for survey in surveys]
    else:
        all_sizes = [compute_sample_sizes(survey) for survey in surveys]
        ranges = [
            format_count_range([sizes[noun] for sizes in all_sizes], noun)
            for noun in all_sizes[0]
            if noun != "empty"
        ]
        lines = [f"{prefix}{len(surveys):,} assemblages, each of {', '.join(ranges)}."]
    return (*lines, *dataset.choices)
