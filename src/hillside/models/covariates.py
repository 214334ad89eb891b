"""Extraction and validation of a formula's covariates. Errors identify rows by frame index."""

import re

import numpy as np
import pandas as pd

from hillside.data.survey import Records
from hillside.errors import InputError
from hillside.io.covariates import find_sentinel
from hillside.io.tables.frames import format_cell
from hillside.messages import format_list, format_option
from hillside.models.formula_parser import Formula, find_column

_IDENTIFIER_NAME = re.compile(
    r"""(?i: (?:observer|obs|recorder|surveyor|volunteer|operator|team|crew|block|plot|subplot
              |site|station|transect|route|grid|camera|device|region|farm|cluster|batch|plate)
             (?:[ ._-]*(?:id|code|no\.?|nr|num|number))?
           | (?:.*[ ._-])? (?:id|identifier|code) | id[ ._-].* )
        | .*[a-z](?:ID|Id|Code)""",
    re.VERBOSE,
)


def extract_visit_covariates(records: Records, formula: Formula) -> pd.DataFrame:
    for column_name in formula.variables.values():
        if column_name in records.unusable_columns:
            raise formula.build_error(records.unusable_columns[column_name])
    table = records.covariates.rename(columns=str)
    if "visit" not in table:
        table = table.assign(visit=records.visit_labels)
        formula.as_factors.add("visit")
    if "site" not in table:
        table = table.assign(site=records.sites[records.visit_site])
    visit_keys = zip(records.sites[records.visit_site], records.visit_labels, strict=True)
    values = table[list(formula.variables.values())].set_axis(
        [f"site {site} (visit {visit})" for site, visit in visit_keys]
    )
    for name, column in values.items():
        if column.isna().any():
            raise formula.build_error(
                f"{name} is missing at {format_list(column.index[column.isna()])}. "
                "Supply the values, remove it from the formula, or delete those rows of "
                f"{format_option('surveys')} and give {format_option('unlisted', 'drop')}."
            )
        validate_column(formula, column)
    return values


def validate_column(formula: Formula, column: pd.Series) -> None:
    """Raise if the values, none of them missing, would be fitted as something that they are not."""
    if sentinel := find_sentinel(column):
        raise formula.build_error(
            f"{column.name} is {sentinel[0]}, probably a code for a missing value, at "
            f"{format_list(column.index[sentinel[1]])}. Supply the values, or remove it from "
            "the formula. If the value is a measurement, change it slightly."
        )
    if column.name not in formula.as_factors:
        is_numeric = pd.api.types.is_numeric_dtype(column)
        (_validate_numeric_column if is_numeric else _validate_text_column)(formula, column)


def _validate_numeric_column(formula: Formula, column: pd.Series[float]) -> None:
    """Raise if integer codes would be fitted as a slope. With two codes, a slope is a factor."""
    name = str(column.name)
    if name in formula.in_arithmetic or not _IDENTIFIER_NAME.fullmatch(name):
        return
    if column.nunique() > 2 and (column % 1 == 0).all():
        raise formula.build_error(
            f"{name} is probably an identifier, but its {column.nunique():,} values would be "
            f"fitted as a slope. Write (1|{name}) for a random intercept, factor({name}) for "
            f"categories, or I({name}) if it is a quantity."
        )


def _validate_text_column(formula: Formula, column: pd.Series[str]) -> None:
    """Raise if a column is mostly numeric, so that a typo does not turn it into a factor."""
    is_text = pd.to_numeric(column, errors="coerce").isna()
    if 0 < is_text.mean() < 0.5:
        raise formula.build_error(
            f"{column.name} is mostly numbers, but is {column[is_text].iloc[0]!r} at "
            f"{format_list(column.index[is_text])}. Correct it, or write factor({column.name})."
        )


def extract_site_covariates(records: Records, formula: Formula) -> pd.DataFrame:
    values = extract_visit_covariates(records, formula)
    first_visit = np.searchsorted(records.visit_site, np.arange(len(records.sites)))
    for name, column in values.items():
        cells = column.to_numpy()
        differs = cells != cells[first_visit][records.visit_site]
        if differs.any():
            sites = records.sites[np.unique(records.visit_site[differs])]
            raise formula.build_error(
                f"{name} varies among the visits to site {format_list(sites)}. A site covariate "
                f"has one value per site; use visit covariates in {format_option('detection')}."
            )
    return values.iloc[first_visit].set_axis(list(records.sites))


def extract_new_site_covariates(
    frame: pd.DataFrame, formula: Formula, numeric: frozenset[str]
) -> pd.DataFrame:
    """Extract new sites' covariates, converted to the types that the model was fitted with."""
    frame = frame.rename(columns=str)
    values = {}
    for name in formula.variables.values():
        column_name = find_column(name, list(frame.columns))
        if column_name is None:
            option = format_option(formula.option)
            raise InputError(f"The new sites have no column {name!r}, which {option} uses.")
        raw = frame[column_name]
        column = pd.to_numeric(raw, errors="coerce") if name in numeric else _format_levels(raw)
        if column.isna().any():
            problem = "missing or not a number" if name in numeric else "missing"
            rows = format_list(frame.index[column.isna()])
            raise InputError(f"The new sites' {name} is {problem} in row {rows}.")
        values[name] = column.astype(float) if name in numeric else column.str.strip()
    return pd.DataFrame(values)


def validate_new_site_values(frame: pd.DataFrame, surveyed: pd.DataFrame) -> None:
    """Raise `InputError` if a numeric covariate has a sentinel that `surveyed` lacks."""
    frame = frame.rename(columns=str)
    for name, surveyed_values in surveyed.items():
        values = pd.to_numeric(frame[find_column(str(name), list(frame.columns))])
        sentinel = find_sentinel(pd.concat([values, surveyed_values]))
        if sentinel and not sentinel[1][len(frame) :].any():
            rows = format_list(frame.index[sentinel[1][: len(frame)]])
            raise InputError(
                f"The new sites' {name} is {sentinel[0]}, probably a code for a missing value, in "
                f"row {rows}. Supply the values, or remove the rows."
            )


def _format_levels(values: pd.Series) -> pd.Series[str]:
    """Convert levels to strings, with 2.0 formatted as "2"."""
    strings = {value: format_cell(value) for value in values.dropna().unique()}
    return values.map(strings).astype("str")
