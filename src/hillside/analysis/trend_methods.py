"""The methods of `trend`. Each gives one treatment's series, and its tables by species."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import logit

from hillside.analysis.attribute_measures import build_measure
from hillside.analysis.method import AnalysisContext
from hillside.analysis.trend_tables import Row, name_interval
from hillside.array_types import BoolArray, FloatArray, IntArray
from hillside.data.survey import Records, SeasonAxis
from hillside.diversity.measure import DiversityMeasure, TaxonomicDiversity
from hillside.errors import NotEstimableError
from hillside.estimators.asymptotic import estimate_sample_coverage
from hillside.estimators.seasons import MIN_SITES, SeasonSamples, standardize_by_coverage
from hillside.estimators.site_turnover import compute_site_turnover_p_value
from hillside.posterior.trends import (
    TURNOVER_QUANTITIES,
    average_period,
    compute_probability_positive,
    compute_slope_weights,
    compute_turnover,
    list_period_pairs,
    summarize_draws,
)
from hillside.results.season_draws import SeasonDraws
from hillside.results.trend import SITE_RICHNESS, UNSEEN_SPECIES, Period, SeasonSeries
lazy from hillside.estimators.season_attributes import SeasonAttributes

MAX_BATCH_CELLS = 2_000_000
SHARE_DRAW_STEP = 10
MAX_SITE_TURNOVER_P_VALUE = 0.05


@dataclass(frozen=True, eq=False)
class SiteSet:
    """The sites of one assemblage that have one treatment, or all of them."""

    name: str
    context: AnalysisContext
    is_selected: BoolArray
    """A mask of `SeasonAxis.sites`."""
    samples: SeasonSamples
    periods: Sequence[Period]
    has_site_turnover: bool = False
    """Whether the sites that joined or left differ from the others. See `attach_panel`."""
    panel: SiteSet | None = None
    """If they do: the sites of both the first and the last season, where those suffice."""

    @property
    def records(self) -> Records:
        assert self.context.survey.records is not None
        return self.context.survey.records

    @property
    def axis(self) -> SeasonAxis:
        assert self.records.seasons is not None
        return self.records.seasons

    @property
    def level(self) -> float:
        return self.context.settings.level

    def build_series(
        self, method: str, kind: str, draws: FloatArray, values: FloatArray | None = None
    ) -> SeasonSeries:
        """Label `draws`, whose last axis holds the orders and then optionally site richness."""
        names = (*(f"hill_{q:g}" for q in self.context.settings.orders), SITE_RICHNESS)
        labels, times = self.axis.labels, self.axis.times
        quantities = names[: draws.shape[-1]]
        return SeasonSeries(self.name, method, kind, labels, times, quantities, draws, values)

    def build_resampled_series(self, method: str, kind: str, values: FloatArray) -> SeasonSeries:
        """Build a series from `values` for each row of `samples`."""
        draws = self.samples.sample_series(values)
        return self.build_series(method, kind, draws, values[0])

    @cached_property
    def attributes(self) -> dict[str, SeasonAttributes]:
        """By kind of diversity, other than taxonomic."""
        survey, settings = self.context.survey, self.context.settings
        return {
            kind: SeasonAttributes(self.samples, survey, kind, settings.tau)
            for kind in settings.attribute_kinds
        }

    def describe_effort(self) -> Row:
        axis, season_count = self.axis, len(self.axis.times)
        visit_counts = self.records.visits_per_site * self.is_selected[axis.site_index]
        return {
            "season": axis.labels,
            "time": axis.times,
            "sites": self.samples.sizes[0],
            "visits": np.bincount(axis.season_index, visit_counts, season_count).astype(np.int64),
        }


@dataclass(frozen=True, eq=False)
class TrendOutput:
    series: list[SeasonSeries]
    """By kind of diversity."""
    tables: dict[str, pd.DataFrame]
    """Without the columns assemblage and method."""


def _compute_quantities(
    measure: DiversityMeasure, weights: FloatArray, multiplicity: FloatArray, species: IntArray
) -> FloatArray:
    """Replace the slots of draw × season × slot by the orders and, if taxonomic, site richness."""
    batch_count = weights.size // MAX_BATCH_CELLS + 1
    # Other measures draw the positions of unseen species, and so batch the draws themselves.
    is_taxonomic = isinstance(measure, TaxonomicDiversity)
    batch_count = min(batch_count, len(weights)) if is_taxonomic else 1
    batches = [np.array_split(values, batch_count) for values in (weights, multiplicity[:, None])]
    hill = np.concatenate(
        [measure.compute_diversity(w, m, species) for w, m in zip(*batches, strict=True)]
    ).astype(float)
    if not is_taxonomic:
        return hill
    return np.dstack([hill, np.vecdot(weights, multiplicity[:, None], dtype=float)])


def _build_turnover_table(
    sites: SiteSet, occupancy: FloatArray, multiplicity: FloatArray, is_estimated: BoolArray
) -> pd.DataFrame:
    """Summarize draw × season × slot. A single draw holds observed values, with no interval."""
    axis, frames = sites.axis, []
    labels, times = axis.labels[is_estimated], axis.times[is_estimated]
    occupancy = occupancy if is_estimated.all() else occupancy[:, is_estimated]
    for pair in list_period_pairs(labels, times, sites.periods):
        before, after = (average_period(occupancy, times, period) for period in pair)
        columns = summarize_draws(compute_turnover(before, after, multiplicity), None, sites.level)
        keys = {"from": pair[0].name, "to": pair[1].name, "quantity": TURNOVER_QUANTITIES}
        frames.append(pd.DataFrame(keys | columns))
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return table if len(occupancy) > 1 else table.assign(lower=np.nan, upper=np.nan)


def _build_species_table(
    names: Sequence[str],
    trends: tuple[FloatArray, FloatArray | None],
    contributions: tuple[FloatArray, FloatArray],
    end_presence: BoolArray,
    level: float,
) -> pd.DataFrame:
    """Each tuple is draws and point values. `end_presence` is draw × (first, last) × species."""
    first, last = end_presence[:, 0], end_presence[:, 1]
    columns = {
        **name_interval("trend", summarize_draws(*trends, level)),
        "probability_positive": compute_probability_positive(trends[0]),
        **name_interval("contribution", summarize_draws(*contributions, level)),
        "probability_gained": (last & ~first).mean(axis=0),
        "probability_lost": (first & ~last).mean(axis=0),
    }
    return pd.DataFrame({"species": names} | {key: pd.Series(v) for key, v in columns.items()})


def _build_species_season_table(sites: SiteSet, columns: Row) -> pd.DataFrame:
    """Tabulate `columns`, each of season × species."""
    species, seasons = sites.context.survey.species, sites.axis.labels
    keys = {"species": species.repeat(len(seasons)), "season": np.tile(seasons, len(species))}
    return pd.DataFrame(keys | {name: values.T.ravel() for name, values in columns.items()})


def _build_model_series(sites: SiteSet, fit: SeasonDraws, group: int, kind: str) -> SeasonSeries:
    survey, settings = sites.context.survey, sites.context.settings
    measure, occupancy = build_measure(kind, survey, settings), fit.occupancy[:, group]
    draws = _compute_quantities(measure, occupancy, fit.multiplicity, fit.species_index)
    series = sites.build_series("occupancy", kind, draws)
    if not settings.attribute_kinds:
        return series
    thinned, seen = slice(None, None, SHARE_DRAW_STEP), slice(len(survey.species))
    seen_draws = _compute_quantities(
        measure,
        occupancy[thinned, :, seen],
        fit.multiplicity[thinned, seen],
        fit.species_index[seen],
    )
    ratios = np.divide(
        seen_draws, draws[thinned], np.ones_like(seen_draws), where=draws[thinned] > 0
    )
    return replace(series, unseen_shares=np.median(1 - ratios, axis=0))


def summarize_season_model(sites: SiteSet, fit: SeasonDraws, group: int) -> TrendOutput:
    """Summarize the sites of index `group` in a fit of the multi-season occupancy model."""
    occupancy, multiplicity, level = fit.occupancy[:, group], fit.multiplicity, sites.level
    species, times = sites.context.survey.species, sites.axis.times
    kinds = sites.context.settings.diversity_kinds
    series = [_build_model_series(sites, fit, group, kind) for kind in kinds]
    seen = occupancy[..., : len(species)]
    changes = np.ptp(times) * compute_slope_weights(times) @ occupancy * multiplicity
    names, contributions = list(species), changes[:, : len(species)]
    if sites.context.settings.unseen:
        names.append(UNSEEN_SPECIES)
        contributions = np.column_stack([contributions, changes[:, len(species) :].sum(axis=1)])
    # Weights that are constant over the seasons keep the species' mix out of mean detection.
    weights = seen.mean(axis=(0, 1), dtype=float)
    mean_detection = summarize_draws(fit.detection @ (weights / weights.sum()), None, level)
    site_richness = np.vecdot(occupancy, multiplicity[:, None], dtype=float)
    tables = {
        "seasons": pd.DataFrame(
            sites.describe_effort()
            | name_interval(SITE_RICHNESS, summarize_draws(site_richness, None, level))
            | name_interval("detection", mean_detection)
        ),
        "turnover": _build_turnover_table(sites, occupancy, multiplicity, np.isfinite(times)),
        "species": _build_species_table(
            names,
            (fit.species_trends[:, group], None),
            (contributions, contributions.mean(axis=0)),
            seen[:, [0, -1]] > 0,
            level,
        ),
        "species-seasons": _build_species_season_table(
            sites,
            name_interval("occupancy", summarize_draws(seen, None, level))
            | name_interval("detection", summarize_draws(fit.detection, None, level)),
        ),
    }
    return TrendOutput(series, tables)


def summarize_observed(sites: SiteSet) -> TrendOutput:
    """Summarize the detections at the sites that were surveyed in each season."""
    samples, species = sites.samples, sites.context.survey.species
    frequencies, is_surveyed = samples.frequencies, samples.sizes[0] > 0
    weights, multiplicity = np.nan_to_num(frequencies), np.ones((len(frequencies), len(species)))
    series, orders = [], sites.context.settings.orders
    for kind in sites.context.settings.diversity_kinds:
        if kind == "taxonomic":
            measure = TaxonomicDiversity(orders)
            values = _compute_quantities(measure, weights, multiplicity, np.arange(len(species)))
        else:
            values = sites.attributes[kind].compute_observed_diversity(orders)
        values[samples.sizes == 0] = np.nan
        series.append(sites.build_resampled_series("observed", kind, values))
    site_richness = frequencies.sum(axis=-1)
    richness_draws = samples.sample_series(site_richness[..., None])[..., 0]
    coverages = np.full(len(is_surveyed), np.nan)
    for season in samples.list_estimable_seasons():
        coverages[season] = estimate_sample_coverage(samples.build_spectrum(season))[0]
    tables = {
        "seasons": pd.DataFrame(
            sites.describe_effort()
            | name_interval(
                SITE_RICHNESS, summarize_draws(richness_draws, site_richness[0], sites.level)
            )
            | {"coverage": coverages}
        ),
        "turnover": _build_turnover_table(sites, weights[:1], multiplicity[:1], is_surveyed),
        "species-seasons": _build_species_season_table(
            sites, {"occupancy": np.where(samples.is_recorded, frequencies[0], np.nan)}
        ),
    }
    if is_surveyed.sum() > 1:
        tables["species"] = _summarize_observed_species(sites, is_surveyed)
    return TrendOutput(series, tables)


def _summarize_observed_species(sites: SiteSet, is_surveyed: BoolArray) -> pd.DataFrame:
    samples, times = sites.samples, sites.axis.times[is_surveyed]
    frequencies, slope_weights = samples.frequencies[:, is_surveyed], compute_slope_weights(times)
    frequencies = np.where(np.isnan(frequencies), frequencies[0], frequencies)
    # The empirical logit adds a half to both outcomes. One size keeps effort out of the slope.
    size = samples.sizes[0, is_surveyed].mean()
    trends = slope_weights @ logit((frequencies * size + 0.5) / (size + 1))
    contributions = np.ptp(times) * slope_weights @ frequencies
    table = _build_species_table(
        list(sites.context.survey.species),
        (samples.sample_statistic(trends), trends[0]),
        (samples.sample_statistic(contributions), contributions[0]),
        frequencies[:1, [0, -1]] > 0,
        sites.level,
    )
    return table[samples.is_recorded.all(axis=0)]


def attach_panel(sites: SiteSet) -> SiteSet:
    """Set `has_site_turnover` and `panel`, so that a change of sites is not read as a trend."""
    seasons, species_count = (
        sites.samples.list_estimable_seasons(),
        len(sites.context.survey.species),
    )
    rng = sites.context.create_rng(f"trend panel {sites.name}")
    p_value = compute_site_turnover_p_value(sites.records, species_count, sites.is_selected, rng)
    if len(seasons) < 2 or p_value > MAX_SITE_TURNOVER_P_VALUE:
        return sites
    ends, panel = [seasons[0], seasons[-1]], None
    is_selected = sites.is_selected & sites.axis.is_surveyed[:, ends].all(axis=1)
    if is_selected.sum() >= MIN_SITES:
        samples = SeasonSamples.from_records(sites.records, species_count, is_selected, rng)
        if set(ends) <= set(samples.list_estimable_seasons()):
            panel = replace(sites, is_selected=is_selected, samples=samples)
    return replace(sites, has_site_turnover=True, panel=panel)


def summarize_at_coverage(sites: SiteSet, coverage: float | None) -> TrendOutput:
    """Rarefy or extrapolate each season's sites to one sample coverage (Chao & Jost 2012)."""
    has_panel, sites = sites.panel is not None, sites.panel or sites
    if coverage is None or len(sites.samples.list_estimable_seasons()) < 2:
        raise NotEstimableError(
            f"needs two seasons, each with at least {MIN_SITES} sites and a species found at two"
        )
    series, settings = [], sites.context.settings
    for kind in settings.diversity_kinds:
        build = None if kind == "taxonomic" else sites.attributes[kind].build_spectrum
        values, sizes = standardize_by_coverage(sites.samples, coverage, settings.orders, build)
        series.append(sites.build_resampled_series("coverage", kind, values))
    seasons = sites.describe_effort() | {"coverage": coverage, "standardized_sites": sizes}
    tables = {"seasons": pd.DataFrame(seasons)}
    if has_panel:
        tables["species"] = _summarize_observed_species(sites, sites.samples.sizes[0] > 0)
    return TrendOutput(series, tables)
