"""Automatic identifications: the options `min_confidence` and `site_pattern`."""

import re

import numpy as np

from hillside.array_types import BoolArray
from hillside.errors import InputError, ParameterError
from hillside.io.column_roles import ColumnRoles, describe_columns
from hillside.io.formats.specification import (
    RowFilter,
    find_filled_columns,
    find_first_alternative,
)
from hillside.io.parsers.labels import join_columns
from hillside.io.parsers.numbers import parse_numbers
from hillside.io.tables.editing import map_strings, set_column
from hillside.io.tables.table import Table
from hillside.messages import format_count, format_option

CONFIDENCE_COLUMNS = "confidence|cv_confidence|classificationProbability|score|probability|TOP1DIST"
PATH_COLUMNS = "recording|filepath|Begin Path|File|Begin File|IN FILE|input|path|filename"

# A person's identification stands, whatever score the classifier gave the image.
_HUMAN_IDENTIFICATIONS = (
    RowFilter("classificationMethod", "human", ""),
    RowFilter("identified_by", "(?!computer vision$).+", ""),
)


def find_low_confidence_rows(table: Table) -> BoolArray:
    """Return a mask of the rows whose score is below the option `min_confidence`."""
    threshold = table.context.options.get("min_confidence")
    if threshold is None:
        return np.zeros(len(table), dtype=bool)
    indices = find_first_alternative(table, CONFIDENCE_COLUMNS)
    if not indices:
        raise InputError(
            f"{format_option('min_confidence')} needs a column 'confidence', which {table.source} "
            f"lacks. {describe_columns(table)}"
        )
    column = table.get_column(indices[0])
    scores = parse_numbers(column)
    column.reject_strings(
        ~((scores >= 0) & (scores <= 1)) & ~column.missing_mask, "is not a score in [0, 1]."
    )
    rows = (scores < threshold)[column.codes]
    for row_filter in _HUMAN_IDENTIFICATIONS:
        rows &= ~row_filter.match_rows(table)
    table.context.record_choice(
        f"Left out {format_count(int(rows.sum()), 'identification')} below "
        f"{format_option('min_confidence', threshold)}."
    )
    return rows


def add_site_from_path(table: Table, pattern_text: str) -> Table:
    """Set the column `site` to the group "site" of `pattern_text`, its first group, or its match.

    The pattern is searched in the columns of the option `site`, or else in the file paths.
    """
    try:
        pattern = re.compile(pattern_text)
    except (re.PatternError, OverflowError) as error:
        raise ParameterError(
            "site_pattern", pattern_text, f"a regular expression ({error})"
        ) from None
    indices = ColumnRoles(table, strict=False).specified.get("site")
    if not (indices := indices or find_filled_columns(table, PATH_COLUMNS)):
        raise InputError(
            f"{format_option('site_pattern')} needs a column of file names. Name it with "
            f"{format_option('site')}. {describe_columns(table)}"
        )
    paths = join_columns([table.get_column(index) for index in indices], "/")
    group = "site" if "site" in pattern.groupindex else min(pattern.groups, 1)

    def extract_site(path: str) -> str:
        # A pattern may be anchored to the base name, and may use either directory separator.
        posix_path = path.replace("\\", "/")
        base_name = posix_path.rpartition("/")[2]
        matches = map(pattern.search, (base_name, posix_path, path))
        return next((match[group] or "" for match in matches if match), "")

    sites = map_strings(paths, extract_site)
    paths.reject_strings(
        sites.blank_mask, f"does not match {format_option('site_pattern', pattern_text)}."
    )
    return set_column(table, "site", sites)
