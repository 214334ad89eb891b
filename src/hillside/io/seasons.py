"""The season of each row of a table, and the order and times of season labels."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from hillside.array_types import FloatArray
from hillside.errors import InputError
from hillside.io.column_roles import ColumnRoles, find_column, find_column_index
from hillside.io.options import ReadOptions, split_names
from hillside.io.parsers.dates import MONTH_ABBREVIATIONS, is_date, is_date_column, parse_timestamps
from hillside.io.parsers.labels import join_columns, read_key_column
from hillside.io.tables.table import Column, Table, fold_label, match_strings, to_label_array
from hillside.messages import format_names, format_option, quote_value

MAX_SEASONS = 500
YEAR = "year"
"""As the value of `season`, this also stands for a column of dates, or of numbered seasons."""

_YEAR = re.compile(r"(?<!\d)(?:1[6-9]|2[01])\d\d(?!\d)")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_NUMERIC_DATE = re.compile(r"[3-5]\d{4}(?:\.\d+)?|\d{8}")
"""An Excel serial from 1982, which excludes codes such as 20191; or a date such as 20190501."""
_NUMBERED_LABEL = re.compile(r"(\D*)(\d+)(\D*)")
_PHASES = {"before": 0, "pre": 0, "during": 1, "after": 2, "post": 2}


def format_trend_hint(column_name: str) -> str:
    return f"For the change over time, use trend with {format_option('season', column_name)}."


def read_season_column(table: Table) -> Column | None:
    """Return each row's season, or None if `season` is unset or `table` lacks its columns."""
    options = table.context.options
    if "season" not in options:
        return None
    roles = ColumnRoles(table, strict=False)
    indices = [find_column_index(table, name) for name in split_names(options["season"])]
    if fold_label(str(options["season"])) == YEAR:
        dates = roles.list_candidates("date")[:1]
        if dates and (indices == [None] or "season_start" in options):
            indices = [*dates]
        elif indices == [None] and (season := find_column(table, "season")):
            is_numbered = all(map(_YEAR.search, season.strings)) or _parse_numbers(
                [*season.strings]
            )
            indices = [find_column_index(table, "season") if is_numbered else None]
    if not indices or None in indices:
        return None
    columns = [read_key_column(table, [index]) for index in indices if index is not None]
    if len(columns) > 1 or not _holds_dates(columns[0]):
        if "season_start" in options:
            raise InputError(
                f"{format_option('season_start')} cuts dates, and {quote_value(columns[0].name)} "
                f"in {table.source} has none. Name their column with {format_option('season')}."
            )
        return _validate_years(join_columns(columns))
    days = parse_timestamps(columns)[0].day
    columns[0].reject_rows(np.isnan(days), "is not a date, so its season is unknown.")
    return cut_dates(columns[0], days)


def _holds_dates(column: Column) -> bool:
    """Include numeric dates under any heading. As numbered seasons they would give daily slopes."""
    return is_date_column(column) or all(
        _NUMERIC_DATE.fullmatch(text) and is_date(text, allow_serial=True)
        for text in column.strings
    )


def _validate_years(column: Column) -> Column:
    """Reject a mistyped year, such as 201, which would otherwise dominate the slopes."""
    is_year = match_strings(column.strings, _YEAR.fullmatch)
    if is_year[column.codes].mean() > 0.5:
        column.reject_strings(~is_year, "is not a year, as the rest of its column is. Correct it.")
    return column


def cut_dates(column: Column, days: FloatArray) -> Column:
    """Replace each row of `column` by the year, from the month `season_start`, of its day."""
    start = column.table.context.options.get("season_start") or 1
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    years, codes = np.unique((months - start + 1) // 12 + 1970, return_inverse=True)
    labels = (f"{year}" if start == 1 else f"{year}/{(year + 1) % 100:02}" for year in years)
    column.table.context.record_choice(
        f"Seasons are the years of {quote_value(column.name)}, from 1 "
        f"{calendar.month_name[start]} ({format_option('season_start')})."
    )
    return replace(column, codes=codes, raw_strings=to_label_array(labels))


def compute_season_times(
    labels: Sequence[str], options: ReadOptions
) -> tuple[FloatArray, Literal["year", "season"]]:
    """Return the time of each of the distinct `labels`, and the unit of those times."""
    folded = list(map(fold_label, labels))
    if "season_order" in options:
        order = [fold_label(name) for name in split_names(options["season_order"])]
        unlisted = [label for label in labels if fold_label(label) not in order]
        if unlisted or len(set(order)) < len(order):
            raise InputError(
                f"{format_option('season_order')} must list each season once. The seasons are "
                f"{format_names(labels, 20)}."
            )
        return np.array(list(map(order.index, folded)), dtype=float), "season"
    for parse_times in (_parse_numbers, _parse_years, _parse_months, _parse_ordinals):
        times = parse_times(folded)
        if len(set(times)) == len(labels):
            is_year = all(_YEAR.fullmatch(f"{time // 1:.0f}") for time in times)
            return np.array(times, dtype=float), "year" if is_year else "season"
    if len(labels) == 1:
        return np.zeros(1), "season"
    raise InputError(
        f"The order of the seasons {format_names(labels)} is unknown. List them in order of time, "
        f"as {format_option('season_order', ','.join(labels[:8]))}, or use years or numbers."
    )


def _parse_numbers(labels: list[str]) -> list[float]:
    return [float(label) for label in labels if _NUMBER.fullmatch(label)]


def _parse_years(labels: list[str]) -> list[float]:
    """Parse labels such as "2019/20" and "winter 2019"."""
    return [float(match[0]) for match in map(_YEAR.search, labels) if match]


def _parse_months(labels: list[str]) -> list[float]:
    """Parse labels such as "2019-05" and "May 2019", as fractional years."""
    times = []
    for label in labels:
        month = _YEAR.sub("", label, count=1).strip(" -/._")
        number = MONTH_ABBREVIATIONS.index(month[:3]) + 1 if month[:3] in MONTH_ABBREVIATIONS else 0
        number = int(month) if month.isdecimal() else number
        if (year := _YEAR.search(label)) and 1 <= number <= 12:
            times.append(int(year[0]) + (number - 1) / 12)
    return times


def _parse_ordinals(labels: list[str]) -> list[float]:
    """Parse labels that differ only in a number, such as "round 2", or before and after."""
    if set(labels) <= _PHASES.keys():
        phases = [_PHASES[label] for label in labels]
        return [float(sorted(phases).index(phase)) for phase in phases]
    matches = [match for match in map(_NUMBERED_LABEL.fullmatch, labels) if match]
    is_one_series = len({(match[1], match[3]) for match in matches}) == 1
    return [float(match[2]) for match in matches if is_one_series]
