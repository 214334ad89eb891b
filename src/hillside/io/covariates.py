"""Covariates: numeric where a column holds numbers, and categorical otherwise."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, FloatArray, IntArray
from hillside.data.survey import InputFile
from hillside.errors import InputError
from hillside.io.assembly.observations import SurveyColumns
from hillside.io.column_aliases import normalize_column_name
from hillside.io.options import ReadContext, ReadOptions
from hillside.io.parsers.dates import is_date_column, parse_time_of_day, parse_timestamps
from hillside.io.parsers.labels import encode_folded, encode_labels, find_first_rows
from hillside.io.parsers.numbers import parse_numbers
from hillside.io.tables.frames import R_INTEGER_NA, to_pandas
from hillside.io.tables.load import open_table
from hillside.io.tables.table import Column, Table, is_spreadsheet_error, match_strings
from hillside.messages import quote_value

_MISSING_TOKENS = frozenset({"-", "–", "—", ".", "inf", "-inf", "infinity", "-infinity"})
_SENTINEL = re.compile(
    r"-?(?:9{2,}(?:\.9+)?|8{4,}|7{4,})|-9(?:\.9+)?|-3276[78]|32767|65535|-214748364[78]|"
    r"-?[\d.]+e\+(?:[2-9]\d|\d{3})"
)
VARIES_WITHIN_SURVEY = "differs from another row of the same survey, so this is not a covariate."


@dataclass(eq=False)
class Covariates:
    """Each covariate's values by survey, and the error message of each unusable column."""

    values: dict[str, Any] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)

    def add_columns(
        self, survey_columns: SurveyColumns, survey_of_row: IntArray, survey_indices: IntArray
    ) -> None:
        """Add the columns that are constant within surveys. -1 in `survey_indices` gives NaN."""
        table = survey_columns.table
        used_names = {normalize_column_name(name) for name in self.values}
        rows = find_first_rows(survey_of_row)
        for index in survey_columns.covariate_indices:
            name = table.column_names[index]
            if normalize_column_name(name) in used_names:
                continue
            try:
                column = _reduce_to_surveys(table, index, survey_of_row, rows)
                self.values[name] = _take_with_fill(parse_covariate(column), survey_indices)
            except InputError as error:
                self.unusable[name] = str(error)
            used_names.add(normalize_column_name(name) or name)
        derived = survey_columns.derived_covariates
        for label, values in () if derived is None else derived.items():
            self.values.setdefault(
                str(label), _take_with_fill(values.to_numpy()[rows], survey_indices)
            )


def _take_with_fill(values: Any, indices: IntArray) -> Any:
    return pd.api.extensions.take(values, indices, allow_fill=True)


def _reduce_to_surveys(table: Table, index: int, survey_of_row: IntArray, rows: IntArray) -> Column:
    """Reduce a column to one row per survey, whose other rows must be equal or blank."""
    column = table.get_column(index)
    if (column.codes != column.codes[rows][survey_of_row]).any():
        problem = VARIES_WITHIN_SURVEY
        if len(column.raw_strings) > 2 * len(rows) + 10:
            column.reject_rows(column.codes != column.codes[rows][survey_of_row], problem)
        filled_rows = np.flatnonzero(~column.missing_mask[column.codes])
        rows = rows.copy()
        rows[survey_of_row[filled_rows]] = filled_rows
        values = encode_folded(column)
        differs = np.zeros(len(values), dtype=bool)
        differs[filled_rows] = values[filled_rows] != values[rows][survey_of_row[filled_rows]]
        column.reject_rows(differs, problem)
    is_identity = len(rows) == len(table) and (np.diff(rows) > 0).all()
    return column if is_identity else column.take_rows(rows)


def parse_covariate(column: Column) -> Any:
    """Parse one value per row. Dates become days since 1970, as in R, and times become hours."""
    if column.name in column.table.categorical_names:
        return _parse_levels(column, column.missing_mask)
    if is_date_column(column):
        (timestamps,) = parse_timestamps([column])
        return timestamps.day + np.nan_to_num(timestamps.time)
    values = parse_numbers(column)
    is_unparsed = np.isnan(values)
    if not is_unparsed.any():
        return values[column.codes]
    unparsed_column = replace(column, raw_strings=column.raw_strings[is_unparsed])
    is_missing = np.zeros_like(is_unparsed)
    is_missing[is_unparsed] = unparsed_column.missing_mask | match_strings(
        unparsed_column.folded_strings, lambda t: t in _MISSING_TOKENS or is_spreadsheet_error(t)
    )
    if is_unparsed.all():
        values = _parse_hours(column)
    is_word = np.isnan(values) & ~is_missing
    # A few words among numbers are typing errors, and must not make the column categorical.
    if (
        4 * is_word.sum() <= (~is_missing).sum()
        or 5 * is_word[column.codes].sum() <= (~is_missing)[column.codes].sum()
    ):
        column.reject_strings(is_word, "is not a number, as the rest of its column is. Correct it.")
        return values[column.codes]
    return _parse_levels(column, is_missing)


def _parse_hours(column: Column) -> FloatArray:
    if ":" not in "".join(column.raw_strings[:20]):
        return np.full(len(column.raw_strings), np.nan)
    return np.array([24 * parse_time_of_day(text)[0] for text in column.strings])


def _parse_levels(column: Column, is_missing: Any) -> Any:
    levels = encode_labels([column], f"value of {quote_value(column.name)}")
    labels = levels.labels
    if {text.lower() for text in column.strings[~is_missing]} <= {"true", "false"}:
        labels = np.array([label.lower() for label in labels], dtype=object)
    return np.where(is_missing[column.codes], np.nan, labels[levels.codes[0]])


def find_sentinel(values: pd.Series) -> tuple[str, BoolArray] | None:
    """Find a conventional code for a missing value, such as -9999, and the mask of its rows.

    It must be an extreme of `values`. The shorter the code, the farther it must be from the rest.
    """
    if not pd.api.types.is_numeric_dtype(values):
        codes = values[values.isin(["-99", "-999", "-9999", "-99999"])]
        return (codes.iloc[0], (values == codes.iloc[0]).to_numpy()) if len(codes) else None
    distinct = np.unique(values.dropna().to_numpy(dtype=float))
    extremes = {*distinct[:2].tolist(), *distinct[-2:].tolist()}
    candidates = sorted(value for value in extremes if _SENTINEL.fullmatch(f"{value:.10g}"))
    for value in candidates:
        others = distinct[~np.isin(distinct, candidates)]
        if not len(others):
            continue
        gap, spread = max(others[0] - value, value - others[-1]), np.ptp(others) or abs(value) / 2
        is_only_negative = value <= -99 and others[0] >= 0
        spreads = 0.05 if abs(value) > 1000 else 1 if value < 0 or value > 100 else 4
        if is_only_negative or gap > spreads * spread:
            return f"{value:.10g}", (values == value).to_numpy()
    return None


_LOCALE_OPTIONS = ("decimal", "date_order")
"""The survey's options that also apply to its new sites, whose file format may differ."""


def read_covariates(
    source: Any, options: ReadOptions | None = None
) -> tuple[pd.DataFrame, InputFile | None]:
    """Read a table of new sites, parsed in the same way as a survey's covariates.

    The index holds the row numbers that messages cite. A column that cannot be parsed is omitted,
    with its error message in `attrs["unusable"]`.
    """
    locale_options = {
        name: value for name, value in (options or {}).items() if name in _LOCALE_OPTIONS
    }
    context = ReadContext(cast(ReadOptions, locale_options))
    frame = to_pandas(source)
    numeric_values: dict[str, Any] = {}
    if frame is not None and len(frame):
        # Numeric columns bypass the conversion to strings.
        numeric = frame.select_dtypes("number", exclude=["timedelta", "complex"])
        for name, values in numeric.items():
            floats = values.to_numpy(dtype=float, na_value=np.nan)
            is_present = np.isfinite(floats) & (floats != R_INTEGER_NA)
            numeric_values[str(name).strip()] = np.where(is_present, floats, np.nan)
        # An unnamed, non-blank column retains the rows whose other cells are all missing.
        source = frame.drop(columns=numeric.columns).assign(**{"Unnamed: 0": True})
    table = open_table(source, "the data frame of new sites", context)
    retained_rows = table.row_numbers - 1
    covariates = Covariates(
        {name: values[retained_rows] for name, values in numeric_values.items()}
    )
    for index in table.find_other_columns(()):
        try:
            covariates.values[table.column_names[index]] = parse_covariate(table.get_column(index))
        except InputError as error:
            covariates.unusable[table.column_names[index]] = str(error)
    result = pd.DataFrame(covariates.values, index=table.row_numbers)
    if frame is not None:
        order = {str(name).strip(): n for n, name in enumerate(frame.columns)}
        result = result[sorted(result.columns, key=lambda name: order.get(name, -1))]
    result.attrs["unusable"] = covariates.unusable
    return result, next(iter(context.files), None)
