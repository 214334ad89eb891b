"""Runs the methods of `trend` on each assemblage and treatment, and collects their tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from hillside.analysis.method import AnalysisContext
from hillside.analysis.settings import Settings, parse_method_names
from hillside.analysis.trend_methods import (
    SiteSet,
    TrendOutput,
    attach_panel,
    summarize_at_coverage,
    summarize_observed,
    summarize_season_model,
)
from hillside.analysis.trend_tables import (
    MAX_COMPARED_ASSEMBLAGES,
    build_series_tables,
    list_season_times,
    parse_periods,
)
from hillside.arguments import validate_choice, validate_size
from hillside.array_types import IntArray
from hillside.data.survey import Dataset, Records, SeasonAxis, Survey
from hillside.errors import ConvergenceError, InputError, NotEstimableError
from hillside.estimators.seasons import MAX_SITE_GROUPS, SeasonSamples, select_coverage
from hillside.io.column_aliases import normalize_column_name
from hillside.io.tables.frames import format_cell
from hillside.messages import format_list, format_names, format_option, quote_value
from hillside.parallel.tasks import WorkerConfig, run_tasks
from hillside.results.trend import MethodFailure, Period, SeasonSeries, TrendData
lazy from hillside.analysis.season_fit import fit_season_model

TREND_METHODS = ("occupancy", "coverage", "observed")
MAX_TREATMENTS = 20
MAX_SAMPLE_CELLS = 100_000_000


@dataclass(frozen=True, eq=False)
class _Task:
    site_sets: list[SiteSet]
    group_of_site: IntArray | None
    methods: tuple[str, ...]
    coverage: float | None = None


@dataclass(eq=False)
class _Outputs:
    series: list[SeasonSeries] = field(default_factory=list)
    tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    failures: list[MethodFailure] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)

    def add_output(self, assemblage: str, method: str, output: TrendOutput) -> None:
        self.series += output.series
        for name, table in output.tables.items():
            keys = pd.DataFrame({"assemblage": assemblage, "method": method}, index=table.index)
            self.tables.append((name, pd.concat([keys, table], axis=1)))


def estimate_trends(
    dataset: Dataset,
    settings: Settings,
    method: str | Sequence[str] | None = None,
    *,
    treatment: str | None = None,
    periods: object = None,
    coverage: float | None = None,
    scheduler: str | None = None,
) -> TrendData:
    """Apply the methods to `dataset`, with the arguments of `hillside.trend`."""
    axes = _get_season_axes(dataset)
    methods = select_trend_methods(
        method, [s.has_repeat_visits for s in dataset.assemblages], settings
    )
    season_times = list_season_times((axis.labels, axis.times) for axis in axes)
    parsed_periods = parse_periods(periods, season_times)
    workers = WorkerConfig(settings.threads, scheduler)
    if len(axes) >= workers.core_count:
        settings = replace(settings, threads=1)
    tasks = [
        _Task(*_split_sites(survey, settings, treatment, parsed_periods, len(axes) > 1), methods)
        for survey in dataset.assemblages
    ]
    if "coverage" in methods:
        tasks = [replace(task, site_sets=list(map(attach_panel, task.site_sets))) for task in tasks]
    site_sets = [sites for task in tasks for sites in task.site_sets]
    if "coverage" in methods:
        coverage = coverage or select_coverage([(s.panel or s).samples for s in site_sets])
        tasks = [replace(task, coverage=coverage) for task in tasks]
    elif coverage is not None:
        option = format_option("method", "coverage")
        raise InputError(f"{format_option('coverage')} has no effect without {option}.")
    outputs = run_tasks(_run_task, tasks, workers, "Assemblages")

    names = {sites.name: index for index, sites in enumerate(site_sets)}
    series = sorted((s for part in outputs for s in part.series), key=lambda s: names[s.assemblage])
    tables = build_series_tables(series, parsed_periods, settings)
    if not settings.diversity:
        tables = {k: v.drop(columns="diversity", errors="ignore") for k, v in tables.items()}
    frames = defaultdict(list)
    for name, table in (item for part in outputs for item in part.tables):
        frames[name].append(table)
    tables |= {name: pd.concat(parts, ignore_index=True) for name, parts in frames.items()}
    return TrendData(
        dataset=dataset,
        level=settings.level,
        time_unit=axes[0].time_unit,
        series=tuple(series),
        tables={name: table for name, table in tables.items() if len(table)},
        failures=tuple(failure for part in outputs for failure in part.failures),
        model_descriptions=tuple(dict.fromkeys(t for part in outputs for t in part.descriptions)),
        coverage=coverage,
        notes=tuple(_iterate_notes(site_sets, list(season_times.values()), methods)),
        options={"method": methods},
    )


def _get_season_axes(dataset: Dataset) -> list[SeasonAxis]:
    axes = [s.records.seasons for s in dataset.assemblages if s.records and s.records.seasons]
    if len(axes) < len(dataset.assemblages):
        raise InputError(
            f"A trend needs records by site and season, and {dataset.source} was read without "
            f"them. Name their columns with {format_option('site')} and {format_option('season')}."
        )
    if all(len(axis.times) == 1 for axis in axes):
        labels = dict.fromkeys(axis.labels[0] for axis in axes)
        subject = dataset.source if len(axes) == 1 else f"Each assemblage of {dataset.source}"
        raise InputError(
            f"{subject} has one season ({format_names(labels)}), and a trend needs at least two. "
            f"Check {format_option('season')}, or use estimate for a single season."
        )
    if not any(len(survey.species) for survey in dataset.assemblages):
        raise InputError(f"{dataset.source} has no detection of any species.")
    return axes


def select_trend_methods(
    method: str | Sequence[str] | None, has_repeats: Sequence[bool], settings: Settings
) -> tuple[str, ...]:
    """Return the methods by priority, given which surveys have repeat visits."""
    names = parse_method_names(method)
    for name in names:
        validate_choice("method", name, (*TREND_METHODS, "all"))
    if not names or "all" in names:
        use_coverage = bool(names) or not all(has_repeats)
        names = ["occupancy"] * any(has_repeats) + ["coverage"] * use_coverage
    if "occupancy" in names and not any(has_repeats):
        raise InputError(
            f"{format_option('method', 'occupancy')} needs repeat visits within a season, and each "
            f"site has one. Check {format_option('visit')}, or leave the method out."
        )
    for option in ("occupancy", "detection"):
        if getattr(settings, option) and "occupancy" not in names:
            raise InputError(
                f"{format_option(option)} is for the occupancy model, which needs repeat visits "
                "within a season and is not among the methods. Leave it out."
            )
    return tuple(name for name in TREND_METHODS if name in (*names, "observed"))


def _split_sites(
    survey: Survey,
    settings: Settings,
    treatment: str | None,
    periods: Sequence[Period],
    is_grouped: bool,
) -> tuple[list[SiteSet], IntArray | None]:
    """Return the sites of each level of `treatment`, and each site's index among those levels."""
    survey = survey.extend_species(survey.complete_species)
    context, records = AnalysisContext(survey, settings), survey.records
    assert records is not None and records.seasons is not None
    names = [survey.name]
    groups: IntArray = np.zeros(len(records.seasons.sites), dtype=np.int64)
    if treatment is not None:
        levels, groups = _encode_treatment(records, treatment)
        names = [f"{survey.name} / {level}" if is_grouped else level for level in levels]
    cell_count = 2 * MAX_SITE_GROUPS * len(records.seasons.times) * len(survey.species)
    validate_size("The trend", cell_count, MAX_SAMPLE_CELLS, "resampled species × season cells")
    site_sets = []
    for index, name in enumerate(names):
        rng = context.create_rng(f"trend sites {index}")
        samples = SeasonSamples.from_records(records, len(survey.species), groups == index, rng)
        site_sets.append(SiteSet(name, context, groups == index, samples, periods))
    return site_sets, groups if len(names) > 1 else None


def _encode_treatment(records: Records, treatment: str) -> tuple[list[str], IntArray]:
    """Return the sorted levels of the covariate `treatment`, and each site's index among them."""
    axis, option = records.seasons, format_option("treatment")
    assert axis is not None
    key, columns = normalize_column_name(str(treatment)), list(records.covariates.columns)
    name = next((name for name in columns if normalize_column_name(name) == key), None)
    if name is None:
        reason = records.unusable_columns.get(treatment)
        raise InputError(
            f"{option}: {reason}"
            if reason
            else f"There is no covariate {quote_value(treatment)} for {option}. The covariates are "
            f"{format_names(columns, 12) or 'none'}."
        )
    by_site = records.covariates[name].groupby(axis.site_index[records.visit_site])
    value_counts = by_site.nunique().to_numpy()
    if (value_counts == 0).any():
        sites = format_names(axis.sites[value_counts == 0])
        raise InputError(f"{option}: {name} is missing at the sites {sites}. Supply the values.")
    if (value_counts > 1).any():
        raise InputError(
            f"{option}: {name} changes at the sites {format_names(axis.sites[value_counts > 1])}. "
            f"Give each site one treatment, or analyze each with {format_option('by', name)}."
        )
    groups, levels = pd.factorize(by_site.first(), sort=True)
    validate_size(option, len(levels), MAX_TREATMENTS, "levels", "Choose a column of categories.")
    return list(map(format_cell, levels)), groups


def _run_task(task: _Task) -> _Outputs:
    outputs, context = _Outputs(), task.site_sets[0].context
    name = context.survey.name
    if "occupancy" in task.methods:
        try:
            fit = fit_season_model(context, task.group_of_site)
        except (NotEstimableError, ConvergenceError) as error:
            converged = isinstance(error, NotEstimableError)
            outputs.failures.append(MethodFailure(name, "occupancy", str(error), converged))
        else:
            for group, sites in enumerate(task.site_sets):
                outputs.add_output(
                    sites.name, "occupancy", summarize_season_model(sites, fit, group)
                )
            tables = {**fit.tables, "diagnostics": fit.diagnostics}
            outputs.add_output(name, "occupancy", TrendOutput([], tables))
            outputs.descriptions.append(fit.description)
    for sites in task.site_sets:
        if "coverage" in task.methods:
            try:
                output = summarize_at_coverage(sites, task.coverage)
                outputs.add_output(sites.name, "coverage", output)
            except NotEstimableError as error:
                outputs.failures.append(MethodFailure(sites.name, "coverage", str(error)))
        outputs.add_output(sites.name, "observed", summarize_observed(sites))
    return outputs


def _iterate_notes(
    site_sets: Sequence[SiteSet], times: Sequence[float], methods: Sequence[str]
) -> Iterator[str]:
    """Describe the gaps in the design that affect how the results are read."""
    if site_sets[0].axis.time_unit == "year" and all(time % 1 == 0 for time in times):
        years = sorted(set(range(int(times[0]), int(times[-1]))) - set(times))
        if 0 < len(years) < len(times):
            yield f"No survey was made in {format_list(years)}; the slopes allow for the gap."
    if len(site_sets) > MAX_COMPARED_ASSEMBLAGES:
        yield f"Differences are computed for up to {MAX_COMPARED_ASSEMBLAGES} assemblages."
    surveyed = np.concatenate([s.axis.is_surveyed[s.is_selected].ravel() for s in site_sets])
    if surveyed.mean() < 0.75 and "occupancy" in methods:
        yield (
            f"Only {surveyed.mean():.0%} of the pairs of site and season were surveyed. The model "
            "predicts the others, so it assumes that unsurveyed sites changed like surveyed ones."
        )
    if "coverage" not in methods:
        return
    for sites in site_sets:
        if sites.has_site_turnover:
            yield f"{sites.name}: " * (len(site_sets) > 1) + _describe_site_turnover(sites)
    site_sets = [sites.panel or sites for sites in site_sets]
    unrecorded = {
        name
        for sites in site_sets
        for name in sites.context.survey.species[~sites.samples.is_recorded.all(axis=0)]
    }
    if unrecorded:
        yield (
            "Not looked for in every season, so left out of the values at equal coverage: "
            f"{format_names(sorted(unrecorded))}."
        )
    omitted = [
        label if len(site_sets) == 1 else f"{sites.name} in {label}"
        for sites in site_sets
        for label in np.delete(sites.axis.labels, sites.samples.list_estimable_seasons())
    ]
    if omitted:
        yield f"Too few sites or detections to estimate coverage: {format_list(omitted)}."


def _describe_site_turnover(sites: SiteSet) -> str:
    finding = "The sites that joined or left the study differ from the others"
    if sites.panel is None:
        return (
            f"{finding}, and too few were surveyed in both the first and the last season to use "
            "alone. A slope at equal coverage may show only that change of sites."
        )
    return (
        f"{finding}, so the method coverage uses the {sites.panel.is_selected.sum():,} of "
        f"{sites.is_selected.sum():,} that were surveyed in both the first and the last season. "
        "Observed values are of all sites."
    )
