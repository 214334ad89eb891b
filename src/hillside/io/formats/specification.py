"""The declarative description of a standard export, and its matching against a table.

A column specification lists alternatives separated by `|`, each of one or more column names joined
by `+`. Letter case and punctuation are ignored. `Stop#` denotes Stop1, Stop2 and so on, and `=name`
a column with exactly that punctuation.
"""

import re
import string
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from hillside.array_types import BoolArray
from hillside.data.survey import Measure
from hillside.io.column_aliases import normalize_column_name
from hillside.io.parsers.labels import join_columns
from hillside.io.tables.table import Column, Table, match_strings


@dataclass(frozen=True)
class RowFilter:
    """Matches the rows whose `column` equals the regular expression `pattern`, once folded.

    A missing value is matched as the empty string. An absent column matches no row.
    """

    column: str
    pattern: str
    description: str
    max_share: float = 1
    """The filter is not applied if it matches a greater share of the remaining rows."""

    def match_rows(self, table: Table) -> BoolArray:
        indices = find_first_alternative(table, self.column)
        if not indices:
            return np.zeros(len(table), dtype=bool)
        column, pattern = table.get_column(indices[0]), re.compile(self.pattern, re.IGNORECASE)
        strings = np.where(column.missing_mask, "", column.folded_strings)
        matches = match_strings(strings, lambda text: pattern.fullmatch(text.removesuffix(".0")))
        return matches[column.codes]


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    name: str
    """The layout's name in a schema."""
    title: str
    reader: Literal["records", "occurrences", "cameras", "site-rows", "species-rows"] = "records"
    signature: tuple[str, ...]
    """The column specifications that the header must satisfy."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The column specification of each read option that the user has not specified."""
    measure: Measure = "presence"
    """The measure if the table has no count column."""
    prepare: Callable[[Table], Table] | None = None
    """Derives columns, in both the records and the surveys table."""
    invalid_surveys: tuple[RowFilter, ...] = ()
    """Rows that are dropped, and so list no survey."""
    non_detections: tuple[RowFilter, ...] = ()
    """Rows that list a survey, but no species."""
    individual_id: str = ""
    """Of the rows with the same survey, species and value in this column, only the first counts."""
    region: str = ""
    """The column within which site labels are unique. Regions without records are ignored."""
    lists_surveys: bool = True
    """Whether a site and visit with no row was not surveyed."""
    caveat: str = ""
    """A note for data without a surveys table."""

    def matches_header(self, table: Table) -> bool:
        return all(find_first_alternative(table, columns) for columns in self.signature)


@lru_cache(maxsize=4)
def _index_column_names(names: tuple[str, ...]) -> dict[str, list[int]]:
    """Map each form of column name in a specification to the indices of its columns."""
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        key = normalize_column_name(name)
        indices.setdefault(key, [index])
        indices.setdefault(f"={name.casefold()}", [index])
        if key[-1:].isdigit():
            indices.setdefault(f"{key.rstrip(string.digits)}#", []).append(index)
    return indices


def iterate_alternatives(table: Table, specification: str) -> Iterator[list[int]]:
    """Yield the column indices of each alternative of `specification` that `table` has."""
    indices = _index_column_names(table.column_names)
    for alternative in filter(None, specification.split("|")):
        keys = [
            part.casefold()
            if part.startswith("=")
            else normalize_column_name(part) + "#" * part.endswith("#")
            for part in alternative.split("+")
        ]
        if all(key in indices for key in keys):
            yield [index for key in keys for index in indices[key]]


def find_first_alternative(table: Table, specification: str) -> list[int]:
    """Return the columns of the first alternative of `specification` that `table` has, or []."""
    return next(iterate_alternatives(table, specification), [])


def find_filled_columns(table: Table, specification: str) -> list[int]:
    """Return the first alternative of `specification` with no empty column, or []."""
    for indices in iterate_alternatives(table, specification):
        if not any(table.get_column(index).missing_mask.all() for index in indices):
            return indices
    return []


def find_filled_column(table: Table, specification: str) -> Column | None:
    """Return the columns of `find_filled_columns`, joined with "/", or None."""
    indices = find_filled_columns(table, specification)
    return join_columns([table.get_column(index) for index in indices], "/") if indices else None
