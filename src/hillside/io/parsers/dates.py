"""Parsing of dates and times of day.

`pandas.to_datetime` parses ISO 8601 dates. Regular expressions parse the rest, because `strptime`
formats reject "13 Sept 2021", "May 13th, 2021", "6:15 p.m." and "24:00".
"""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, FloatArray, LabelArray
from hillside.io.column_aliases import get_column_role
from hillside.io.questions import AmbiguityError, Suggestion
from hillside.io.tables.table import Column, to_label_array
from hillside.messages import format_option

_MONTH_NAMES = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
MONTH_ABBREVIATIONS = [name[:3] for name in _MONTH_NAMES]
_DATE_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_SEPARATOR = r"(?:[-/]|[.,]? |\.)"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_DATE_FIELD}{_SEPARATOR}{_DATE_FIELD}{_SEPARATOR}{_DATE_FIELD}"
    r"|((?:19|20)\d\d):?(\d\d):?(\d\d)"  # Colons separate only the fields of an EXIF date.
)
_TIME_OF_DAY = re.compile(
    r"(\d{1,2})[:h](\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?"
    r"(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_TIMESTAMP = re.compile(r"(.{5,32}?)(?:(?:t|,? )(\d{1,2}[:h]\d\d.{0,24}))?")
# An ISO 8601 interval, whose end may omit leading fields, as in 2024-05-01/03.
_INTERVAL = re.compile(r"(\d{4}-\d\d-\d\d[^/]{0,24}?) ?/ ?\d[\d:.tz +-]{1,34}", re.IGNORECASE)
_HOUR_ONLY = re.compile(r"\d\dZ")
_EXCEL_SERIAL = re.compile(r"([2-7]\d{4})([.,]\d+)?")
_MIN_YEAR, _MAX_YEAR = 1600, 2200
_EXCEL_1970 = 25569
_ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}
_ORDER_DESCRIPTIONS = {
    "dmy": "day, month, year",
    "mdy": "month, day, year",
    "ymd": "year, month, day",
}
_EPOCH = datetime.date(1970, 1, 1)


@dataclass(frozen=True, eq=False)
class Timestamps:
    """One timestamp per row. All fields are NaN for an empty cell."""

    day: FloatArray
    """Days since 1970-01-01."""
    time: FloatArray
    """The elapsed fraction of the day; NaN for a date without a time."""
    offset: FloatArray
    """Days ahead of UTC; NaN for a time without a zone."""


def _get_interval_start(text: str) -> str:
    interval = _INTERVAL.fullmatch(text) if "/" in text else None
    return interval[1] if interval else text


def _split_timestamps(column: Column) -> tuple[list[str], list[str]]:
    """Split each of `column.strings` into its date and its time of day."""
    date_strings, time_strings = [], []
    for text in map(_get_interval_start, column.strings):
        if len(text) >= 14 and text[4] == "-" == text[7] and text[10] in " T":
            date_string, time_string = text[:10], text[11:]
            if len(text) == 14 and _HOUR_ONLY.fullmatch(time_string):
                time_string = f"{time_string[:2]}:00Z"
        else:
            match = _TIMESTAMP.fullmatch(text.lower())
            date_string, time_string = match.groups("") if match else (text, "")
        date_strings.append(date_string)
        time_strings.append(time_string)
    return date_strings, time_strings


def remove_times_of_day(column: Column) -> Column:
    """Reduce each timestamp to its date. Other text, such as a month, is retained."""
    dates = (
        str(np.datetime64(int(serial[1]) - _EXCEL_1970, "D"))
        if (serial := _EXCEL_SERIAL.fullmatch(text))
        else text
        for text in _split_timestamps(column)[0]
    )
    return replace(column, raw_strings=to_label_array(dates))


def _parse_date(text: str, order: str) -> float:
    """Return days since 1970, or NaN. `order` applies only if `text` does not determine it."""
    if serial := _EXCEL_SERIAL.fullmatch(text):
        return float(serial[0].replace(",", ".")) - _EXCEL_1970
    match = _DATE.fullmatch(text)
    if not match:
        return np.nan
    parts = [part for part in match.groups() if part]
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha() and order == "mdy":
        order = "dmy"
    year, month, day = (parts[index] for index in _ORDERS[order])
    try:
        month_number = MONTH_ABBREVIATIONS.index(month[:3]) + 1 if month.isalpha() else int(month)
        full_year = int(year) + (len(year) == 2) * (2000 if int(year) < 69 else 1900)
        if not _MIN_YEAR <= full_year <= _MAX_YEAR or not 1 <= int(day) <= 31:
            return np.nan
        return float((datetime.date(full_year, month_number, int(day)) - _EPOCH).days)
    except ValueError:
        return np.nan


def _parse_dates(strings: Sequence[str] | LabelArray, order: str) -> FloatArray:
    """Apply `_parse_date` to `strings`, with a vectorized path for ISO 8601 dates."""
    # Even with an explicit format, pandas accepts "today" and a space-padded day.
    candidates = [text if text[4:5] == "-" and " " not in text else "" for text in strings]
    dates = pd.to_datetime(candidates, format="%Y-%m-%d", errors="coerce")
    is_iso = (dates.year >= _MIN_YEAR) & (dates.year <= _MAX_YEAR)
    days = dates.to_numpy("datetime64[D]").astype(float)
    days[~is_iso] = [_parse_date(text, order) for text in compress(strings, ~is_iso)]
    return days


def parse_time_of_day(text: str) -> tuple[float, float]:
    """Return the time of day and the UTC offset, both in days and NaN if absent."""
    match = _TIME_OF_DAY.fullmatch(text.lower())
    if not match:
        return np.nan, np.nan
    hours, minutes, seconds, meridiem, zone = match.groups("")
    hour = int(hours) % 12 + 12 * (meridiem == "p") if meridiem else int(hours)
    time = (3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0)) / 86400
    offset = 0.0 if zone else np.nan
    if zone[1:2].isdigit():
        offset = int(zone[0] + "1") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)) / 1440
    return (time, offset) if time <= 1 and int(minutes) < 60 else (np.nan, np.nan)


def is_date(text: str, *, allow_serial: bool = False) -> bool:
    """Test whether `text` is a date. A plain number qualifies only if `allow_serial`."""
    text = _get_interval_start(text.strip()).lower()
    if _EXCEL_SERIAL.fullmatch(text) or text.isdigit():
        return allow_serial and not np.isnan(_parse_date(text, "ymd"))
    match = _TIMESTAMP.fullmatch(text[:10] if _HOUR_ONLY.fullmatch(text[11:].upper()) else text)
    return bool(
        match and not np.isnan([_parse_date(match[1], "dmy"), _parse_date(match[1], "mdy")]).all()
    )


def is_month_name(text: str) -> bool:
    return len(text) >= 3 and any(month.startswith(text.lower()) for month in _MONTH_NAMES)


def is_date_column(column: Column) -> bool:
    """Test whether most of the first 20 strings are dates, or serial numbers in a date column."""
    strings = [text for text in column.raw_strings[:20] if len(text.strip()) > 4]
    allow_serial = get_column_role(column.name) == "date"
    return 2 * sum(is_date(text, allow_serial=allow_serial) for text in strings) > len(strings)


def parse_timestamps(columns: Sequence[Column]) -> list[Timestamps]:
    """Parse `columns` of one table, inferring one day-month order from all of them."""
    splits = [_split_timestamps(column) for column in columns]
    order = _infer_date_order(columns, [date_strings for date_strings, _ in splits])
    return [
        _parse_column(column, *split, order) for column, split in zip(columns, splits, strict=True)
    ]


def _infer_date_order(columns: Sequence[Column], date_strings: list[list[str]]) -> str:
    table = columns[0].table
    if specified_order := table.context.options.get("date_order"):
        return specified_order
    unique_dates = list(set().union(*date_strings))
    days_by_order = {order: _parse_dates(unique_dates, order) for order in ("dmy", "mdy")}
    if np.array_equal(days_by_order["dmy"], days_by_order["mdy"], equal_nan=True):
        return "dmy"
    failure_counts = {order: int(np.isnan(values).sum()) for order, values in days_by_order.items()}
    if failure_counts["dmy"] == failure_counts["mdy"]:
        ambiguous = {
            unique_dates[n]
            for n in np.flatnonzero(abs(days_by_order["dmy"] - days_by_order["mdy"]) > 0)
        }
        for column, strings in zip(columns, date_strings, strict=True):
            rows = np.array([text in ambiguous for text in strings])[column.codes]
            if rows.any():
                problem = "could have the day or the month first, and no other date determines it."
                raise AmbiguityError(
                    str(column.build_error(int(rows.argmax()), problem)),
                    [Suggestion(_ORDER_DESCRIPTIONS[o], {"date_order": o}) for o in days_by_order],
                )
    order = min(failure_counts, key=failure_counts.__getitem__)
    table.context.record_choice(
        f"Dates in {table.source} are {_ORDER_DESCRIPTIONS[order]} ({format_option('date_order')})."
    )
    return order


def _parse_column(
    column: Column, date_strings: list[str], time_strings: list[str], order: str
) -> Timestamps:
    date_codes, unique_dates = pd.factorize(np.array(date_strings, dtype=object))
    time_codes, unique_times = pd.factorize(np.array(time_strings, dtype=object))
    day = _parse_dates(unique_dates, order)[date_codes]
    time, offset = np.array([parse_time_of_day(text) for text in unique_times])[time_codes].T
    is_unparsed: BoolArray = np.isnan(day) | (np.isnan(time) & (unique_times != "")[time_codes])
    column.reject_strings(
        is_unparsed & ~column.missing_mask, "is not a date. Write it as 2024-01-31 14:30."
    )
    time = np.where(day % 1 > 0, np.round(day % 1 * 86400) / 86400, time)
    return Timestamps(np.floor(day)[column.codes], time[column.codes], offset[column.codes])


def format_iso_dates(days: FloatArray) -> list[str]:
    return np.datetime_as_string(days.astype("datetime64[D]")).tolist()
