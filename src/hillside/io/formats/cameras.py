"""Camera-trap records and deployments, aggregated by station and occasion."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, IntArray
from hillside.errors import InputError
from hillside.io.assembly.observations import Observations, SurveyColumns
from hillside.io.column_aliases import normalize_column_name
from hillside.io.column_roles import (
    ColumnRoles,
    describe_columns,
    find_column,
)
from hillside.io.formats.camera_columns import find_interval_columns, find_timestamp_column
from hillside.io.formats.camera_deployments import (
    SECONDS_PER_DAY,
    build_active_intervals,
    find_containing_intervals,
    find_problem_columns,
    split_into_occasions,
)
from hillside.io.formats.camtrap_dp import find_covered_media_rows
from hillside.io.formats.identifications import find_low_confidence_rows
from hillside.io.formats.occurrences import parse_quantities
from hillside.io.formats.specification import RowFilter
from hillside.io.layouts.key_columns import encode_keys, find_assemblage_column, match_site_columns
from hillside.io.layouts.records import build_unit_counts, infer_measure
from hillside.io.parsers.counts import sum_count_columns
from hillside.io.parsers.labels import (
    encode_folded,
    encode_labels,
    find_first_rows,
    has_within_group_variation,
    join_columns,
    read_key_column,
)
from hillside.io.questions import (
    AmbiguityError,
    handle_unlisted_records,
    list_grouping_suggestions,
)
from hillside.io.seasons import format_trend_hint
from hillside.io.species_names import (
    find_species_columns,
    is_no_detection_marker,
    read_species_column,
)
from hillside.io.tables.table import BLANKS, Column, Table, match_strings, to_label_array
from hillside.messages import format_count, format_list, format_names, format_option, quote_value

DEFAULT_OCCASION_DAYS = 7

# Upper-case CAR is not matched: it may be the species code of a caracal or a caribou.
_NON_WILDLIFE_PATTERN = re.compile(
    r"blanks?|ghost|no ?animals?|false[ _-]?triggers?|misfire|(?:camera[ _-]?)?(?:(?:set[ _-]?up|"
    r"pick[ _-]?up|take[ _-]?down|retrieval|check|test|service|maintenance)[ _/-]?){1,2}|"
    r"humans?|homo sapiens|people|person|researchers?|vehicles?|(?-i:[Cc]ar)|unknown|unclassified|"
    r"unidentified|unidentifiable",
    re.IGNORECASE,
)


_NON_ANIMAL_TYPE = RowFilter("observationType", "(?!animal$).*", "")


def _is_non_wildlife_label(label: str) -> bool:
    """No-detection markers of up to 3 characters, such as NIL, are treated as species codes."""
    return bool(_NON_WILDLIFE_PATTERN.fullmatch(label)) or (
        len(label) > 3 and is_no_detection_marker(label)
    )


def _select_wildlife_rows(table: Table, species: Column, is_candidate: BoolArray) -> BoolArray:
    """Return a mask of the animal records among the rows `is_candidate`."""
    is_excluded = match_strings(species.strings, _is_non_wildlife_label) | species.missing_mask
    is_retained = ~is_excluded[species.codes] & ~_NON_ANIMAL_TYPE.match_rows(table)
    if (is_dropped := is_candidate & ~is_retained).any():
        excluded_labels = sorted(
            set(species.strings[np.unique(species.codes[is_dropped])]) - BLANKS
        )
        table.context.record_choice(
            f"Left out {format_count(int(is_dropped.sum()), 'record')} of nothing, people, "
            "vehicles or the unknown"
            f"{f' ({format_names(excluded_labels)})' if excluded_labels else ''}."
        )
    is_confident = ~find_low_confidence_rows(table)
    is_retained &= is_candidate & is_confident
    if (is_redundant := is_retained & find_covered_media_rows(table, species, is_confident)).any():
        table.context.record_choice(
            f"Read events, not the {is_redundant.sum():,} media rows within them."
        )
    if not (is_retained & ~is_redundant).any():
        raise InputError(
            f"{table.source} has no records of animals. "
            f"Check the {format_option('species')} column."
        )
    return is_retained & ~is_redundant


def read_camera_records(
    roles: ColumnRoles, surveys: Table | None, is_candidate: BoolArray
) -> tuple[Observations, SurveyColumns]:
    """Return the records by station and occasion, and the table of all occasions.

    Rows outside the mask `is_candidate` are no detections, but show that a camera was active.
    """
    table, context = roles.table, roles.table.context
    species_indices, date_column = _find_record_columns(roles)
    deployment_roles = _find_deployments(roles, surveys)
    date_indices = [
        *find_interval_columns(deployment_roles),
        *find_problem_columns(deployment_roles.table),
    ]
    species = join_columns(list(map(table.get_column, species_indices)))
    is_wildlife = _select_wildlife_rows(table, species, is_candidate)
    date_columns = [deployment_roles.table.get_column(index) for index in date_indices]
    # Only a deployment with no end needs the times of the other images.
    is_used = is_wildlife | (
        date_columns[1].missing_mask.any() & ~date_column.missing_mask[date_column.codes]
    )
    records = table.take_rows(is_used)
    date_column, is_wildlife = date_column.take_rows(is_used, records), is_wildlife[is_used]
    site, group, deployment_keys, record_keys = _link_deployments(
        ColumnRoles(records, strict=False), deployment_roles
    )
    stations = encode_keys(site, group)
    intervals, times = build_active_intervals(
        date_columns, stations, deployment_keys, date_column, record_keys
    )
    if intervals.empty:
        raise InputError(
            f"No camera in {deployment_roles.table.source} was ever active. Check its dates."
        )
    interval_index = find_containing_intervals(
        intervals, deployment_keys[intervals["deployment"]], record_keys, times
    )
    is_listed = np.isin(record_keys, deployment_keys)
    _validate_unmatched_records(date_column, is_wildlife, interval_index >= 0, is_listed)
    interval_index[~is_wildlife] = -1

    occasion_days = context.options.get("occasion_days") or DEFAULT_OCCASION_DAYS
    occasion_seconds = SECONDS_PER_DAY * occasion_days
    origins = np.full(stations.max() + 1, np.iinfo(np.int64).max)
    start_midnights = intervals["start"].to_numpy() // SECONDS_PER_DAY * SECONDS_PER_DAY
    np.minimum.at(origins, stations[intervals["deployment"]], start_midnights)
    occasions = split_into_occasions(
        intervals, stations, origins, occasion_seconds, deployment_roles.table.source
    )
    occasion_table = _build_occasion_table(
        deployment_roles, site, group, occasions, origins, occasion_seconds, date_indices
    )

    record_intervals = intervals.iloc[interval_index[interval_index >= 0]]
    station = stations[record_intervals["deployment"]]
    clipped_times = (
        times.nominal[interval_index >= 0]
        .astype(np.int64)
        .clip(record_intervals["start"].to_numpy(), record_intervals["end"].to_numpy() - 1)
    )
    pairs = pd.MultiIndex.from_arrays(
        [station, (clipped_times - origins[station]) // occasion_seconds]
    )
    rows = pd.MultiIndex.from_frame(occasions[["station", "occasion"]]).get_indexer(pairs)
    _log_occasions(site, stations, occasions, occasion_seconds)
    record_roles = ColumnRoles(records.take_rows(interval_index >= 0), strict=False)
    return _build_observations(record_roles, species_indices, occasion_table, rows), occasion_table


def _find_record_columns(roles: ColumnRoles) -> tuple[list[int], Column]:
    table = roles.table
    roles.require_columns("species", "count")
    if not (species_indices := find_species_columns(roles)):
        raise InputError(
            f"Camera records need a species column, and {table.source} lacks one. Name it with "
            f"{format_option('species')}. {describe_columns(table)}"
        )
    return species_indices, find_timestamp_column(roles)


def _find_deployments(roles: ColumnRoles, surveys: Table | None) -> ColumnRoles:
    """Return the roles of `surveys`, or else of the distinct deployments in the records' rows."""
    table = roles.table
    if surveys is None and "deployment_dates" in table.context.options:
        key_indices = [
            *roles.find_columns("site"),
            *roles.find_columns("by"),
            *find_interval_columns(roles),
        ]
        codes = encode_keys(*map(table.get_column, key_indices))
        names = tuple(
            ""
            if has_within_group_variation(table.get_column(index).codes, codes)
            and index not in key_indices
            else name
            for index, name in enumerate(table.column_names)
        )
        surveys = replace(table.take_rows(np.sort(find_first_rows(codes))), column_names=names)
        table.context.record_choice(
            f"The deployments are those in {table.source}, so a camera with no row is not a site."
        )
    if surveys is None:
        raise InputError(
            f"Occasions require the active period of each camera in {table.source}. Give the "
            f"deployments (station, start, end) with {format_option('surveys')}."
        )
    deployment_roles = ColumnRoles(surveys, strict=False)
    roles.require_columns("site", others=[surveys])
    deployment_roles.require_columns("by")
    return deployment_roles


def _find_shared_key_column(table: Table, surveys: Table) -> list[int]:
    """Return the only column whose name and values all occur in `surveys`, in a list, or []."""
    indices = [
        index
        for index in table.find_other_columns(())
        if (listed := find_column(surveys, table.column_names[index]))
        and len(labels := set(table.get_column(index).folded_strings)) > 1
        and labels <= set(listed.folded_strings)
    ]
    return indices if len(indices) == 1 else []


def _find_join_columns(
    roles: ColumnRoles, deployment_roles: ColumnRoles
) -> tuple[Column, list[Column]]:
    """Return the deployments' site column, and the join columns of deployments and records."""
    table, surveys = roles.table, deployment_roles.table
    record_indices = roles.find_columns("site") or roles.find_by_column("site")
    deployment_ids, record_ids = (find_column(t, "deploymentID") for t in (surveys, table))
    if deployment_ids and record_ids:
        location_indices = [
            index
            for index in deployment_roles.list_candidates("site")
            if not surveys.get_column(index).blank_mask.any()
            and not normalize_column_name(surveys.column_names[index]).startswith("camera")
        ]
        site_indices = deployment_roles.specified.get("site") or location_indices[:1]
        site = read_key_column(surveys, site_indices) if site_indices else deployment_ids
        # Deployments may be numbered within each station, as in the WildCo standard.
        is_nested = has_within_group_variation(encode_folded(site), encode_folded(deployment_ids))
        if not (is_nested and record_indices):
            return site, [deployment_ids, record_ids]
    if not (record_indices := record_indices or _find_shared_key_column(table, surveys)):
        raise InputError(
            f"{table.source} has no station. Give {format_option('site')}. "
            f"{describe_columns(table)}"
        )
    record_sites = read_key_column(table, record_indices)
    site = read_key_column(surveys, match_site_columns(deployment_roles, record_sites))
    return site, [site, record_sites]


def _link_deployments(
    roles: ColumnRoles, deployment_roles: ColumnRoles
) -> tuple[Column, Column | None, IntArray, IntArray]:
    """Return the deployments' site and assemblage columns, and the join keys of both tables."""
    table, surveys = roles.table, deployment_roles.table
    site, key_columns = _find_join_columns(roles, deployment_roles)
    deployment_keys, record_keys = encode_labels(key_columns, "station").codes
    group = find_assemblage_column(deployment_roles)
    if not table.context.options.keys() & {"by", "season"}:
        for index in deployment_roles.list_candidates("visit", "period"):
            column = surveys.get_column(index)
            if has_within_group_variation(encode_folded(column), encode_keys(site, group)):
                raise AmbiguityError(
                    f"{surveys.source} has stations in more than one {quote_value(column.name)}. "
                    + format_trend_hint(column.name),
                    list_grouping_suggestions(column.name),
                )
    return site, group, deployment_keys, record_keys


def _validate_unmatched_records(
    date_column: Column, is_wildlife: BoolArray, is_matched: BoolArray, is_listed: BoolArray
) -> None:
    table, unmatched = date_column.table, np.flatnonzero(is_wildlife & ~is_matched)
    reasons = np.where(
        is_listed[unmatched], "no camera was working then", "its station is not listed"
    )
    cases = (
        f"row {table.row_numbers[index]} ({date_column.get_string(index)}: {reason})"
        for index, reason in zip(unmatched, reasons, strict=True)
    )
    if len(unmatched):
        handle_unlisted_records(
            table.context,
            f"{table.source} has {format_count(len(unmatched), 'record')} outside the "
            f"deployments: {format_list(cases, len(unmatched), 5)}.",
            "Correct the stations, dates or camera clocks.",
            can_drop=len(unmatched) < int(is_wildlife.sum()),
        )


def _build_occasion_table(
    deployment_roles: ColumnRoles,
    site: Column,
    group: Column | None,
    occasions: pd.DataFrame,
    origins: IntArray,
    occasion_seconds: int,
    date_indices: list[int],
) -> SurveyColumns:
    rows, number = occasions["deployment"].to_numpy(), occasions["occasion"].to_numpy()
    table = deployment_roles.table.take_rows(rows)
    codes, numbers = pd.factorize(number + 1)
    visit = Column(table, "occasion", codes, to_label_array(map(str, numbers)))
    effort = occasions["seconds"].to_numpy() / occasion_seconds
    middle = pd.to_datetime(
        origins[occasions["station"]] + number * occasion_seconds + occasion_seconds // 2, unit="s"
    )
    derived = {"effort": effort, "day_of_year": middle.day_of_year.to_numpy(dtype=float)}
    covariate_indices = [
        index
        for index in table.find_other_columns(date_indices)
        if table.column_names[index] != site.name
    ]
    return SurveyColumns(
        table,
        site.take_rows(rows),
        visit,
        group and group.take_rows(rows),
        tuple(covariate_indices),
        effort=effort,
        derived_covariates=pd.DataFrame(derived),
        days=middle.to_numpy("datetime64[D]").astype(float),
    )


def _build_observations(
    roles: ColumnRoles, species_indices: list[int], occasion_table: SurveyColumns, rows: IntArray
) -> Observations:
    """Build observations, by default as presences, since one animal yields many images."""
    table, count = roles.table, sum_count_columns(roles.table, roles.find_columns("count"))
    values = parse_quantities(count)[0] if count else build_unit_counts(table)
    survey_columns = occasion_table.take_rows(table, rows)
    species = read_species_column(roles, species_indices)
    measure = infer_measure(table.context, None)
    return Observations(
        "camera records", survey_columns, np.arange(len(table)), species, values, measure
    )


def _log_occasions(
    site: Column, stations: IntArray, occasions: pd.DataFrame, occasion_seconds: int
) -> None:
    context = site.table.context
    context.record_choice(
        f"Visits are occasions of {format_count(occasion_seconds // SECONDS_PER_DAY, 'day')} "
        f"from each station's first day ({format_option('occasion_days')}), with "
        f"{occasions['seconds'].sum() / SECONDS_PER_DAY:,.1f} camera days in all."
    )
    inactive_stations = np.setdiff1d(stations, occasions["station"])
    if len(inactive_stations):
        labels = [site.get_string(row) for row in find_first_rows(stations)[inactive_stations]]
        context.record_note(
            f"Stations with no active camera were left out: {format_names(labels)}."
        )
