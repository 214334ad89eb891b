"""Recognition of camera records, and of the time columns of records and deployments."""

from itertools import combinations

import pandas as pd

from hillside.errors import InputError, ParameterError
from hillside.io.column_aliases import normalize_column_name
from hillside.io.column_roles import (
    ColumnRoles,
    build_missing_column_error,
    describe_columns,
    find_column,
    find_column_index,
)
from hillside.io.formats.camera_deployments import find_problem_columns
from hillside.io.options import split_names
from hillside.io.parsers.dates import is_date, is_date_column, parse_timestamps
from hillside.io.parsers.labels import join_columns
from hillside.io.questions import AmbiguityError, Suggestion
from hillside.io.tables.table import Column, Table
from hillside.messages import format_option, quote_value

CAMERA_OPTIONS = frozenset({"occasion_days", "timestamp", "deployment_dates"})


def _find_specified_columns(table: Table, option: str) -> list[int]:
    value = table.context.options.get(option)
    if value is None:
        return []
    is_one_name = isinstance(value, str) and value in table.column_names
    indices = []
    for name in [str(value)] if is_one_name else split_names(value):
        if (index := find_column_index(table, name)) is None:
            raise build_missing_column_error(table, option, name)
        indices.append(index)
    if option == "deployment_dates" and len(indices) != 2:
        raise ParameterError(option, value, "two columns, as start,end")
    if len(indices) not in (1, 2):
        raise ParameterError(option, value, "one column, or two, as date,time")
    return indices


def _find_date_columns(table: Table) -> list[int]:
    indices = table.find_other_columns(find_problem_columns(table))
    return [index for index in indices if is_date_column(table.get_column(index))]


def _find_named_interval_columns(roles: ColumnRoles) -> list[int]:
    indices = [*roles.find_columns("start"), *roles.find_columns("end")]
    return indices if len(indices) == 2 else []


def is_deployment_table(roles: ColumnRoles) -> bool:
    indices = _find_named_interval_columns(roles)
    columns = map(roles.table.get_column, indices)
    return any(is_date(text, allow_serial=True) for c in columns for text in c.strings[:20])


def _has_distinct_times(table: Table, date_index: int) -> bool:
    """Return whether most records have a distinct time, as images do and visits do not."""
    return any(
        column and ":" in column.get_string(0) and 2 * len(column.raw_strings) > len(column.codes)
        for column in (table.get_column(date_index), find_column(table, "time"))
    )


def is_camera_survey(roles: ColumnRoles, surveys: Table | None) -> bool:
    table = roles.table
    if table.context.options.keys() & CAMERA_OPTIONS:
        return True
    visits = [
        index
        for index in roles.find_columns("visit")
        if not normalize_column_name(roles.join_names([index])).startswith(("sess", "surv"))
    ]
    if surveys is None or visits or "visit" in roles.specified:
        return False
    deployment_roles = ColumnRoles(surveys, strict=False)
    is_named = is_deployment_table(deployment_roles)
    if not is_named and (
        deployment_roles.find_columns("visit", "date") or len(_find_date_columns(surveys)) < 2
    ):
        return False
    if is_named and roles.find_columns("date"):
        return True
    date_indices = roles.find_columns("date") or _find_date_columns(table)
    return any(_has_distinct_times(table, index) for index in date_indices)


def find_timestamp_column(roles: ColumnRoles) -> Column:
    """Return the specified column, or else the one named as a time, or else the only dates."""
    table = roles.table
    indices = _find_specified_columns(table, "timestamp") or roles.find_columns("date")
    if not indices:
        interval_names = split_names(table.context.options.get("deployment_dates") or "")
        indices = [
            n for n in _find_date_columns(table) if table.column_names[n] not in interval_names
        ]
        names = [table.column_names[index] for index in indices]
        if not indices:
            raise InputError(
                f"Camera records need a timestamp, and {table.source} has no column of dates. Name "
                f"it with {format_option('timestamp')}. {describe_columns(table)}"
            )
        if len(indices) > 1:
            raise AmbiguityError(
                f"{table.source} has several columns that could be the records' times.",
                [
                    Suggestion(
                        f"as {quote_value(table.get_column(index).get_string(0))}",
                        {"timestamp": name},
                    )
                    for index, name in zip(indices, names, strict=True)
                ],
            )
        table.context.record_choice(
            f"Read {quote_value(names[0])} as {format_option('timestamp')}."
        )
    return join_columns([table.get_column(index) for index in indices])


def find_interval_columns(deployment_roles: ColumnRoles) -> list[int]:
    """Return the indices of the deployments' start and end."""
    table = deployment_roles.table
    indices = _find_specified_columns(table, "deployment_dates")
    if indices := indices or _find_named_interval_columns(deployment_roles):
        return indices
    indices = _find_date_columns(table)
    if len(indices) < 2:
        raise InputError(
            f"{table.source} needs a start and an end column. Name them with "
            f"{format_option('deployment_dates')}. {describe_columns(table)}"
        )
    timestamps = parse_timestamps([table.get_column(index) for index in indices])
    days = pd.DataFrame({i: t.day for i, t in zip(indices, timestamps, strict=True)})
    # Relative to each row's earliest date, so that missing dates do not shift a mean.
    mean_days = days.sub(days.min(axis=1), axis=0).mean().fillna(0).to_dict()
    pairs = sorted(
        combinations(sorted(indices, key=mean_days.__getitem__), 2),
        key=lambda pair: mean_days[pair[0]] - mean_days[pair[1]],
    )
    if len(pairs) > 1:
        raise AmbiguityError(
            f"{table.source} has several columns that could be the deployments' start and end.",
            [
                Suggestion("", {"deployment_dates": deployment_roles.join_names(list(pair))})
                for pair in pairs
            ],
        )
    start, end = (quote_value(table.column_names[index]) for index in pairs[0])
    table.context.record_choice(
        f"Cameras worked from {start} to {end} ({format_option('deployment_dates')})."
    )
    return list(pairs[0])
