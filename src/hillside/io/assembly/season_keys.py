"""Seasons in the keys of surveys: the code of a site becomes that of a site in one season."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from hillside.arguments import validate_size
from hillside.array_types import FloatArray, IntArray, LabelArray
from hillside.data.survey import SeasonAxis
from hillside.errors import InputError
from hillside.io.assembly.observations import Observations, SurveyColumns
from hillside.io.column_aliases import get_column_role, normalize_column_name
from hillside.io.column_roles import build_missing_column_error, find_column
from hillside.io.options import MAX_VISITS
from hillside.io.parsers.dates import is_date_column
from hillside.io.parsers.labels import encode_folded, encode_labels
from hillside.io.questions import AmbiguityError, Suggestion
from hillside.io.seasons import (
    MAX_SEASONS,
    YEAR,
    compute_season_times,
    cut_dates,
    format_trend_hint,
    read_season_column,
)
from hillside.io.tables.table import Column, fold_label
from hillside.messages import format_count, format_list, format_option, quote_value

MIN_DAYS_OF_TWO_SEASONS = 400
MAX_RECORDS_OF_SPARSE_SITE = 2
"""If a site has at most this many records in a season, a season with none is plausible."""


@dataclass(frozen=True, eq=False)
class SeasonKeys:
    """The code of site i in season t is i × the number of seasons + t."""

    sites: LabelArray
    labels: LabelArray
    times: FloatArray
    time_unit: Literal["year", "season"]
    is_listed: bool
    """Whether the survey table says in which seasons each site was surveyed."""

    def build_pair_labels(self) -> LabelArray:
        return np.add.outer(self.sites + " / ", self.labels).ravel()

    def build_axis(self, codes: IntArray) -> SeasonAxis:
        """Build the axis of the sorted, distinct `codes`."""
        (sites, site_index), (seasons, season_index) = (
            np.unique(part, return_inverse=True) for part in np.divmod(codes, len(self.labels))
        )
        return SeasonAxis(
            self.sites[sites],
            self.labels[seasons],
            self.times[seasons],
            site_index,
            season_index,
            self.time_unit,
        )


def note_multiple_years(surveys: SurveyColumns, covariates: pd.DataFrame) -> None:
    """Refer to `trend` if data that are read without seasons span several years."""
    table, spans = surveys.table, {}
    for name, values in covariates.select_dtypes("number").items():
        if get_column_role(str(name)) == "date":
            spans[str(name)] = values.max() - values.min()
    if surveys.days is not None:
        spans[YEAR] = np.ptp(surveys.days)
    names = [name for name, days in spans.items() if days >= MIN_DAYS_OF_TWO_SEASONS]
    for index, name in enumerate(table.column_names):
        if normalize_column_name(name) == YEAR and encode_folded(table.get_column(index)).any():
            names.insert(0, name)
    for name in names[:1]:
        table.context.record_note(f"The surveys span several years. {format_trend_hint(name)}")


def split_sites_by_season(
    tables: list[SurveyColumns], codes: list[dict[str, IntArray]], sites: LabelArray
) -> SeasonKeys:
    """Replace the site `codes` of the records and of the optional survey table, in place."""
    options = tables[0].table.context.options
    if "units" in options:
        raise InputError(
            f"{format_option('units')} adds unnamed sites, which cannot be followed over seasons. "
            f"List the surveys with {format_option('surveys')}."
        )
    columns = _read_season_columns(tables)
    encoded = encode_labels(list(columns.values()), "season")
    count, hint = len(encoded.labels), "Choose a column of years or dates."
    validate_size(format_option("season"), count, MAX_SEASONS, "seasons", hint)
    validate_size(format_option("season"), count * len(sites), MAX_VISITS, "sites × seasons", hint)
    times, time_unit = compute_season_times(encoded.labels.tolist(), options)
    order = np.argsort(times)
    seasons: dict[int, IntArray] = {
        n: np.argsort(order)[part] for n, part in zip(columns, encoded.codes, strict=True)
    }
    if 0 not in seasons:
        seasons[0] = _look_up_seasons(tables, codes, seasons[1], columns[1].name)
    if len(tables) > len(seasons):
        _repeat_listed_sites(tables, codes, seasons[0], count, columns[0].name)
    for n, season in seasons.items():
        codes[n]["site"] = codes[n]["site"] * count + season
    return SeasonKeys(sites, encoded.labels[order], times[order], time_unit, 1 in seasons)


def _read_season_columns(tables: list[SurveyColumns]) -> dict[int, Column]:
    """Return the season column of each table that has one, by the index of the table."""
    context, listed = tables[0].table.context, tables[-1]
    name = str(context.options["season"])
    columns: dict[int, Column | None]
    if listed.days is None:
        columns = {n: read_season_column(part.table) for n, part in enumerate(tables)}
    elif find_column(listed.table, name):
        columns = {1: read_season_column(listed.table)}
    else:
        # A camera's occasion has one season, even if its records straddle the start of another.
        named = find_column(tables[0].table, name)
        is_dated = is_date_column(named) if named else False
        dates = Column(listed.table, "occasion", listed.site.codes, listed.site.raw_strings)
        columns = {1: cut_dates(dates, listed.days)} if is_dated or fold_label(name) == YEAR else {}
    if not (found := {n: column for n, column in columns.items() if column}):
        error = build_missing_column_error(tables[0].table, "season", name)
        raise InputError(
            f"{error} Set {format_option('season')} to a column of years, dates or seasons, in the "
            f"records or in {format_option('surveys')}."
        )
    return found


def _look_up_seasons(
    tables: list[SurveyColumns], codes: list[dict[str, IntArray]], seasons: IntArray, name: str
) -> IntArray:
    """Return the season that the survey table gives each record, or 0 for an unlisted survey."""
    keys = [key for key in codes[0] if key in codes[1]]
    listed = pd.DataFrame(codes[1])[keys].assign(season=seasons).drop_duplicates()
    for row in listed.index[listed.duplicated(keys)][:1]:
        raise InputError(
            f"{tables[1].table.format_location(row)} repeats a {' and '.join(keys[-2:])} in "
            f"another season. Add the column {quote_value(name)} to {tables[0].table.source}, or "
            f"name the columns that identify a visit with {format_option('visit')}."
        )
    joined = pd.DataFrame(codes[0])[keys].merge(listed, on=keys, how="left")
    return joined["season"].fillna(0).to_numpy(dtype=np.int64)


def _repeat_listed_sites(
    tables: list[SurveyColumns],
    codes: list[dict[str, IntArray]],
    record_seasons: IntArray,
    season_count: int,
    name: str,
) -> None:
    """Repeat each row of a table of sites for each season in which that site has records."""
    if "visit" in codes[1]:
        raise InputError(
            f"{tables[1].table.source} lists visits, but not their seasons. Add the column "
            f"{quote_value(name)} to it."
        )
    pairs = pd.DataFrame({"site": codes[0]["site"], "season": record_seasons}).drop_duplicates()
    rows = pd.DataFrame(codes[1]).reset_index(names="listed").merge(pairs, on="site", how="left")
    rows["site"] = rows["site"] * season_count + rows.pop("season").fillna(0).astype(np.int64)
    codes[1] = {str(key): values.to_numpy() for key, values in rows.items()}


def add_empty_seasons(
    seasons: SeasonKeys,
    listed: pd.DataFrame,
    recorded: pd.DataFrame,
    record_counts: IntArray,
    observations: Observations,
) -> pd.DataFrame:
    """Return the surveyed sites and seasons, where no table lists them.

    `record_counts` is the number of records of each distinct survey of the records.
    """
    table, count, keys = observations.table, len(seasons.labels), ["group", "site"]
    sites = listed.assign(site=listed["site"] // count).drop_duplicates(keys)
    surveyed = recorded[["group"]].assign(season=recorded["site"] % count).drop_duplicates()
    pairs = sites.merge(surveyed, on="group")
    pairs["site"] = pairs["site"] * count + pairs.pop("season")
    sizes = recorded[keys].assign(size=record_counts[recorded["recorded"]]).groupby(keys).sum()
    is_gap = ~pd.MultiIndex.from_frame(pairs[keys]).isin(sizes.index)
    policy = table.context.options.get("missing_seasons")
    if policy == "empty" or not is_gap.any():
        return pairs
    gaps = f"{format_count(int(is_gap.sum()), 'pair')} of site and season"
    is_sparse = sizes["size"].min() <= MAX_RECORDS_OF_SPARSE_SITE
    lists_surveys = table.context.options.get("missing_visits") == "skipped"
    if policy is None and is_sparse and not (observations.lists_empty_surveys or lists_surveys):
        examples = seasons.build_pair_labels()[pairs["site"][is_gap]]
        raise AmbiguityError(
            f"{table.source} has no row for {gaps} (at {format_list(examples, len(examples), 3)}). "
            f"List every survey made with {format_option('surveys')}, or choose one meaning.",
            [
                Suggestion("these sites were not surveyed then", {"missing_seasons": "skipped"}),
                Suggestion("nothing was found", {"missing_seasons": "empty"}),
            ],
        )
    table.context.record_choice(
        f"No row for {gaps}: read as not surveyed ({format_option('missing_seasons')})."
    )
    return pairs[~is_gap]
