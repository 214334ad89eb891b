"""Reading of a table as its entry in the catalog of exports describes it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, IntArray
from hillside.data.survey import Measure
from hillside.errors import InputError
from hillside.io.assembly.observations import Observations, SurveyColumns
from hillside.io.column_roles import ColumnRoles, describe_columns
from hillside.io.formats.cameras import read_camera_records
from hillside.io.formats.catalog import MATRIX_METADATA_COLUMNS
from hillside.io.formats.identifications import add_site_from_path, find_low_confidence_rows
from hillside.io.formats.occurrences import (
    find_location_columns,
    parse_occurrence_values,
    parse_quantities,
    reduce_to_distinct_surveys,
)
from hillside.io.formats.specification import (
    ExportFormat,
    RowFilter,
    find_filled_columns,
    find_first_alternative,
    iterate_alternatives,
)
from hillside.io.formats.stem_map import read_stem_map
from hillside.io.layouts.key_columns import encode_keys, read_survey_table
from hillside.io.layouts.read import ReadResult, assemble_layout
from hillside.io.layouts.records import build_unit_counts, infer_measure
from hillside.io.layouts.wide import read_wide
from hillside.io.options import ReadContext, ReadOptions
from hillside.io.parsers.counts import (
    describe_non_amount,
    get_blank_value,
    is_amount_column,
    sum_count_columns,
)
from hillside.io.parsers.dates import is_date_column
from hillside.io.parsers.labels import (
    has_within_group_variation,
    join_columns,
    normalize_date_labels,
    read_key_column,
)
from hillside.io.species_names import build_species_names, drop_species_rows
from hillside.io.tables.table import Column, Table
from hillside.messages import format_count, format_option, quote_value

_MAX_COVARIATE_LEVELS = 1000  # A visit column with more labels is an identifier.


@contextmanager
def override_options(context: ReadContext, overrides: Mapping[str, Any]) -> Iterator[None]:
    original = context.options
    context.options = cast(ReadOptions, {**original, **overrides})
    try:
        yield
    finally:
        context.options = original


def read_export(export: ExportFormat, table: Table, survey_table: Table | None) -> ReadResult:
    context, overrides = table.context, {}
    if export.prepare:
        table, survey_table = export.prepare(table), survey_table and export.prepare(survey_table)
    if pattern := context.options.get("site_pattern"):
        table, overrides = add_site_from_path(table, pattern), {"site": ["site"]}
    with override_options(context, overrides):
        defaults = _resolve_default_roles(export, table, survey_table)
        _log_default_roles(export, context, defaults)
        if export.reader.endswith("-rows"):
            return _read_matrix(export, table, survey_table, defaults)
        if export.name == "birdnet":
            _log_classifier_caveats(context, defaults)
        if export.caveat and survey_table is None:
            context.record_note(export.caveat)
        policy = {"missing_visits": "skipped"} if export.lists_surveys else {}
        with override_options(context, {**policy, **defaults, **context.options}):
            if export.reader == "cameras":
                is_detection = ~_match_filters(export.non_detections, table)
                roles = ColumnRoles(table, strict=False)
                return assemble_layout(*read_camera_records(roles, survey_table, is_detection))
            if "quadrat_size" in context.options and "coordinates" in export.roles:
                return _read_census(export, table)
            return assemble_layout(*_read_records(export, table, survey_table))


def _resolve_default_roles(
    export: ExportFormat, table: Table, survey_table: Table | None
) -> dict[str, list[str]]:
    """Return the column names for each role of `export` that the options do not specify."""
    defaults = {}
    for role, specification in export.roles.items():
        # The deployments, not the images, may have a camera's site and dates.
        can_be_listed = export.reader == "cameras" and role in ("site", "deployment_dates")
        for source in (survey_table, table) if can_be_listed and survey_table else (table,):
            indices = find_filled_columns(source, specification)
            if role == "deployment_dates":  # Every end may be missing.
                indices = find_first_alternative(source, specification)
            if indices and (role != "by" or _has_several_labels(source.get_column(indices[0]))):
                defaults[role] = [source.column_names[index] for index in indices]
                break
    if export.reader == "occurrences":
        indices = find_filled_columns(table, "site|siteID|plot|plotID|station")
        indices = indices or find_location_columns(table, allow_missing=True)
        defaults |= {"site": [table.column_names[index] for index in indices]} if indices else {}
    if (
        export.reader == "records"
        and "site" in defaults
        and (region := find_filled_columns(table, export.region))
    ):
        site_columns = [table.get_column(table.column_names.index(n)) for n in defaults["site"]]
        regions = encode_keys(*map(table.get_column, region))
        if has_within_group_variation(regions, encode_keys(*site_columns)):
            defaults["site"][:0] = [table.column_names[index] for index in region]
    if "quadrat_size" in table.context.options:
        defaults.pop("site", None)
    return {role: names for role, names in defaults.items() if role not in table.context.options}


def _has_several_labels(column: Column) -> bool:
    return len(set(column.strings[~column.missing_mask])) > 1


def _log_default_roles(
    export: ExportFormat, context: ReadContext, defaults: Mapping[str, list[str]]
) -> None:
    assignments = [
        f"{quote_value(','.join(names))} as {format_option(role)}"
        for role, names in defaults.items()
        if role in ("site", "visit", "species", "by")
    ]
    if export.title:
        context.record_choice(
            f"Recognized {export.title}{', with ' if assignments else ''}{', '.join(assignments)}."
        )


def _log_classifier_caveats(context: ReadContext, defaults: Mapping[str, list[str]]) -> None:
    if defaults.get("site", []) == defaults.get("visit"):
        context.record_note(
            f"Each recording is a site. {format_option('site_pattern')} takes the site from its "
            f"path, as {format_option('site_pattern', '^([^_]+)_')} for a file name's prefix; the "
            "recordings are then visits."
        )
    if "min_confidence" not in context.options:
        context.record_note(
            "Every automatic identification counts, and false ones inflate richness. Set "
            f"{format_option('min_confidence')}."
        )


def _match_filters(filters: Sequence[RowFilter], table: Table) -> BoolArray:
    """Return a mask of the rows that any of `filters` matches, and log their numbers."""
    matched = np.zeros(len(table), dtype=bool)
    row_counts: dict[str, int] = {}
    for row_filter in filters:
        rows = row_filter.match_rows(table) & ~matched
        if rows.sum() > row_filter.max_share * (~matched).sum():
            table.context.record_note(f"Most rows are {row_filter.description}, and are retained.")
            continue
        matched |= rows
        if rows.any():
            description = row_filter.description
            row_counts[description] = row_counts.get(description, 0) + int(rows.sum())
    summary = "; ".join(f"{format_count(n, 'row')} {text}" for text, n in row_counts.items())
    if matched.all():
        raise InputError(f"{table.source} has no usable row: {summary}.")
    if summary:
        table.context.record_choice(f"Left out of {table.source}: {summary}.")
    return matched


def _read_matrix(
    export: ExportFormat, table: Table, survey_table: Table | None, defaults: dict[str, list[str]]
) -> ReadResult:
    label_names = [name for names in defaults.values() for name in names]
    metadata = [indices[0] for indices in iterate_alternatives(table, MATRIX_METADATA_COLUMNS)]
    used_indices = {*metadata, *ColumnRoles(table, strict=False).get_recognized_columns(())}
    names = [
        name
        for index in table.find_other_columns(used_indices)
        if (name := table.column_names[index]) not in label_names
        and _has_numbers(table.get_column(index))
    ]
    if survey_table is not None:
        identifiers = survey_table.get_column(0)
        survey_table = survey_table.take_rows(
            (identifiers.strings != "#q2:types")[identifiers.codes]
        )
    option = "site_columns" if export.reader == "species-rows" else "species_columns"
    options = {"measure": export.measure, option: names, **defaults, **table.context.options}
    with override_options(table.context, options):
        observations = read_wide(table, export.reader, options)
        keys = observations.survey_columns
        listed_surveys = None if survey_table is None else read_survey_table(survey_table, keys)
        return assemble_layout(observations, listed_surveys)


def _has_numbers(column: Column) -> bool:
    return any(text[:1].isdigit() for text in column.strings[:20])


def _find_repeated_individuals(
    export: ExportFormat, table: Table, *keys: Column | None
) -> BoolArray:
    indices = find_filled_columns(table, export.individual_id)
    if not indices:
        return np.zeros(len(table), dtype=bool)
    identifiers = table.get_column(indices[0])
    rows = pd.Index(encode_keys(identifiers, *keys)).duplicated()
    rows &= ~identifiers.missing_mask[identifiers.codes]
    if rows.any():
        table.context.record_choice(f"Each {quote_value(identifiers.name)} counts once.")
    return rows


def _read_census(export: ExportFormat, table: Table) -> ReadResult:
    """Divide a census by its coordinates, instead of using its own quadrats."""
    roles = ColumnRoles(table)
    keys = [*roles.find_columns("by"), *find_filled_columns(table, export.region)]
    table = table.take_rows(
        ~_find_repeated_individuals(export, table, *map(table.get_column, keys))
    )
    return assemble_layout(*read_stem_map(ColumnRoles(table)))


def _find_key_columns(table: Table) -> SurveyColumns:
    specified = ColumnRoles(table, strict=False).specified
    site, visit, group = (
        read_key_column(table, specified[role]) if specified.get(role) else None
        for role in ("site", "visit", "by")
    )
    if site is None:
        raise InputError(
            f"{table.source} has no site. Give {format_option('site')}. {describe_columns(table)}"
        )
    used_indices = {i for role in ("site", "species", "count") for i in specified.get(role, [])}
    if visit and len(visit.raw_strings) > _MAX_COVARIATE_LEVELS and not is_date_column(visit):
        used_indices.update(specified["visit"])
    covariate_indices = tuple(table.find_other_columns(used_indices))
    return SurveyColumns(
        table, site, visit and normalize_date_labels(visit), group, covariate_indices
    )


def _format_row_keys(table: Table, indices: Sequence[int]) -> pd.Index:
    """Return the text of each row's key, for comparison with another table."""
    column = join_columns([table.get_column(index) for index in indices], " / ")
    return pd.Index(column.folded_strings[column.codes])


def _select_recorded_regions(export: ExportFormat, table: Table, survey_table: Table) -> Table:
    """Return the rows of `survey_table` in the regions that have records."""
    recorded, listed = (find_filled_columns(t, export.region) for t in (table, survey_table))
    if not len(recorded) == len(listed) > 0:
        return survey_table
    is_recorded = _format_row_keys(survey_table, listed).isin(_format_row_keys(table, recorded))
    return survey_table.take_rows(is_recorded | ~is_recorded.any())


def _filter_listed_surveys(
    export: ExportFormat, table: Table, survey_table: Table
) -> tuple[Table, SurveyColumns | None]:
    """Apply the filters to the export's own table of surveys, and drop the filtered surveys' rows.

    The second value is None if `survey_table` lacks the export's key columns.
    """
    specified, listed = (ColumnRoles(t, strict=False).specified for t in (table, survey_table))
    key_roles = [role for role in ("site", "visit") if specified.get(role)]
    if not all(role in listed for role in key_roles):
        return table, None
    is_invalid = _match_filters(export.invalid_surveys, survey_table)
    if is_invalid.any():
        record_keys, listed_keys = (
            _format_row_keys(source, [index for role in key_roles for index in indices[role]])
            for source, indices in ((table, specified), (survey_table, listed))
        )
        invalid_keys = listed_keys[is_invalid].difference(listed_keys[~is_invalid])
        table = table.take_rows(~record_keys.isin(invalid_keys))
        if not len(table):
            raise InputError(f"{table.source} has records only of surveys that were left out.")
    return table, reduce_to_distinct_surveys(_find_key_columns(survey_table.take_rows(~is_invalid)))


def _read_records(
    export: ExportFormat, table: Table, survey_table: Table | None
) -> tuple[Observations, SurveyColumns | None]:
    listed_surveys = None
    table = table.take_rows(~_match_filters(export.invalid_surveys, table))
    if export.reader == "occurrences":
        names = [table.column_names[i] for i in ColumnRoles(table).specified.get("site", [])]
        filters = [RowFilter(name, "", "without a location") for name in names]
        table = table.take_rows(~_match_filters(filters, table))
    if survey_table is not None:
        survey_table = _select_recorded_regions(export, table, survey_table)
        table, listed_surveys = _filter_listed_surveys(export, table, survey_table)
    roles, keys = ColumnRoles(table), _find_key_columns(table)
    if survey_table is not None and listed_surveys is None:
        listed_surveys = read_survey_table(survey_table, keys)
    roles.require_columns("by", others=[survey_table])
    if not roles.specified.get("species"):
        raise InputError(
            f"{table.source} has no species. Give {format_option('species')}. "
            f"{describe_columns(table)}"
        )
    species = build_species_names(table, roles.specified["species"])
    is_ignored = _match_filters(export.non_detections, table)
    if (is_unnamed := species.missing_mask[species.codes] & ~is_ignored).any():
        row_count = format_count(int(is_unnamed.sum()), "row")
        table.context.record_choice(f"No species is named on {row_count}, whose surveys count.")
    is_ignored |= is_unnamed
    is_ignored |= find_low_confidence_rows(table)
    is_ignored |= _find_repeated_individuals(
        export, table, keys.site, keys.visit, keys.group, species
    )
    if is_ignored.all():
        raise InputError(f"{table.source} has no detection of a species that is not left out.")
    values, measure = _parse_values(export, ColumnRoles(table.take_rows(~is_ignored), strict=False))
    rows, species = np.flatnonzero(~is_ignored), drop_species_rows(species, is_ignored)
    return Observations("records", keys, rows, species, values, measure), listed_surveys


def _parse_values(export: ExportFormat, roles: ColumnRoles) -> tuple[IntArray, Measure]:
    table = roles.table
    if export.reader == "occurrences":
        return parse_occurrence_values(roles, is_list=False)
    quantity = sum_count_columns(table, roles.specified.get("count", []))
    if quantity is None:
        measure = infer_measure(table.context, None, export.measure)
        return build_unit_counts(table), measure
    values, is_uncounted = parse_quantities(quantity)
    if "blanks" in table.context.options:
        is_blank = quantity.blank_mask[quantity.codes]
        values[is_blank] = get_blank_value(quantity, 0)
        is_uncounted &= values > 0
    if is_amount_column(quantity):
        quantity.reject_rows(is_uncounted, describe_non_amount())
    is_counted = not is_uncounted.any() and "cover" not in quantity.name.lower()
    if is_uncounted.any():
        table.context.record_choice(
            f"No integer count is given for {format_count(int(is_uncounted.sum()), 'record')}, so "
            "all are presences."
        )
    return values, infer_measure(table.context, None, "individuals" if is_counted else "presence")
