"""Stem maps, divided into square quadrats. Plot edges are inferred unless `extent` is set."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hillside.arguments import validate_size
from hillside.array_types import BoolArray, FloatArray, IntArray
from hillside.errors import InputError, ParameterError
from hillside.io.assembly.observations import Observations, SurveyColumns
from hillside.io.column_aliases import get_column_role, normalize_without_unit
from hillside.io.column_roles import (
    ColumnRoles,
    describe_columns,
    find_column,
)
from hillside.io.layouts.key_columns import find_assemblage_column
from hillside.io.layouts.records import find_count_columns, infer_measure, parse_species_counts
from hillside.io.options import MAX_VISITS, split_names
from hillside.io.parsers.counts import sum_count_columns
from hillside.io.parsers.labels import encode_folded, find_first_rows
from hillside.io.parsers.numbers import parse_numbers
from hillside.io.questions import AmbiguityError, list_grouping_suggestions
from hillside.io.species_names import drop_species_rows, find_species_columns, read_species_column
from hillside.io.tables.table import (
    Column,
    Table,
    create_empty_table,
    match_strings,
    to_label_array,
)
from hillside.messages import format_count, format_names, format_option, quote_value

_ROUND_STEPS = (1000, 100, 50, 10, 5, 1)
_TOLERANCE = 1e-9
_NON_LIVING_STATUS = re.compile(r"[dgmp]|d[cnst]|(?:.*[ _])?(?:dead|gone)(?:[ _].*)?|prior|missing")
_LIVING_STATUS = re.compile(r"a[rb]?|l|a?live|living|(?:alive.+)|broken below")
_VITAL_STATUS = re.compile(r"d|d[cs]|alive|.*dead.*")


@dataclass(frozen=True)
class QuadratAxis:
    """The complete quadrats along one axis of the plot."""

    origin: float
    count: int
    size: float
    edge_tolerance: float
    """The maximum distance outside an edge at which a stem belongs to the edge quadrat."""
    has_remainder: bool
    """Whether a strip narrower than `size` remains after `end`."""

    @property
    def end(self) -> float:
        return self.origin + self.count * self.size

    def find_quadrat_indices(self, positions: FloatArray) -> IntArray:
        """Return the quadrat index of each of `positions`, or -1 outside the quadrats."""
        index = np.floor((positions - self.origin) / self.size + _TOLERANCE)
        is_inside = positions >= self.origin - self.edge_tolerance - _TOLERANCE
        near_end = positions <= self.end + self.edge_tolerance + _TOLERANCE
        is_inside &= index < self.count if self.has_remainder else near_end
        return np.where(is_inside, np.clip(index, 0, self.count - 1), -1).astype(np.int64)


def _build_axis(low: float, high: float, size: float, edge_tolerance: float = 0.0) -> QuadratAxis:
    exact_count = min((high - low) / size, 1e18)
    count = math.floor(exact_count + 1e-6)
    return QuadratAxis(low, count, size, edge_tolerance, has_remainder=exact_count - count > 1e-6)


def _is_sparse_strip(positions: FloatArray, is_in_strip: BoolArray, strip_width: float) -> bool:
    """Return whether a strip has at most 2 stems, or under a third of the plot's density."""
    stem_count = int(is_in_strip.sum())
    return (
        stem_count <= 2 or stem_count < len(positions) * strip_width / float(np.ptp(positions)) / 3
    )


def _infer_axis(positions: FloatArray, size: float) -> QuadratAxis:
    """Infer an axis whose origin is the roundest number near the minimum of `positions`."""
    low, high = float(positions.min()), float(positions.max())
    span = high - low
    edge_tolerance = min(size / 10, span / 50)
    # For uniform positions, a margin of 7 mean gaps is empty with probability 0.001.
    margin = min(max(7 * span / len(positions), edge_tolerance), size) if span else size
    steps = (*_ROUND_STEPS, size)
    starts = [
        math.floor((low + shift) / step) * step for step in steps for shift in (edge_tolerance, 0)
    ]

    def is_plausible_origin(start: float) -> bool:
        if start <= low:
            return start > low - margin
        is_round = start % 5 == 0 or start % size == 0
        return is_round and _is_sparse_strip(positions, positions < start, start - low)

    candidates = list(filter(is_plausible_origin, dict.fromkeys(starts)))
    aligned = [start for start in candidates if abs(math.remainder(start, size)) < _TOLERANCE]
    origin = float((aligned if len(positions) < 100 and aligned else candidates or [low])[0])
    count = max(math.ceil(min((high - edge_tolerance - origin) / size, 1e18) - _TOLERANCE), 1)
    end = origin + count * size
    count += not _is_sparse_strip(positions, positions > end + _TOLERANCE, high - end)
    has_remainder = origin + count * size > high + margin + _TOLERANCE
    return QuadratAxis(origin, count - has_remainder, size, edge_tolerance, has_remainder)


def _detect_cell_size(x: FloatArray, y: FloatArray, *, has_counts: bool) -> float | None:
    """Return the cell size if the coordinates are a regular grid of tallies, or None."""
    xs, ys = np.sort(pd.unique(x)), np.sort(pd.unique(y))
    steps = np.concatenate([np.diff(xs), np.diff(ys)])
    if len(steps) < 2 or not np.allclose(steps / steps.min(), np.round(steps / steps.min())):
        return None
    cell_size = float(steps.min())
    is_centered = np.allclose(np.array([xs[0], ys[0]]) / cell_size % 1, 0.5) and cell_size >= 2
    cell_count = (np.ptp(xs) / cell_size + 1) * (np.ptp(ys) / cell_size + 1)
    if not (is_centered or has_counts) or cell_count > 2 * len(x):
        return None
    return cell_size if 2 * len(np.unique(x + 1j * y)) >= cell_count else None


def _find_outlier(positions: FloatArray) -> int | None:
    """Return the index of a position that would extend the plot by over 50%, or None."""
    if len(positions) < 50:
        return None
    low, high = np.quantile(positions[:: len(positions) // 20_000 + 1], [0.02, 0.98])
    distance = np.maximum(low - positions, positions - high)
    return int(distance.argmax()) if distance.max() > (high - low) / 2 > 0 else None


def find_coordinate_columns(roles: ColumnRoles) -> list[int]:
    indices = roles.specified.get("coordinates") or [
        *roles.find_columns("x"),
        *roles.find_columns("y"),
    ]
    return indices if len(indices) == 2 else []


def drop_non_living_stems(table: Table) -> Table:
    """Drop the stems whose status, as in ForestGEO censuses, is dead, gone, missing or prior."""
    status = find_column(table, "status") or find_column(table, "DFstatus")
    if status is None or table.context.options.get("keep_dead"):
        return table
    is_dead = match_strings(status.folded_strings, _NON_LIVING_STATUS.fullmatch)
    # P can also mean present, and M male, so they count only beside alive or dead.
    is_vital_status = any(map(_VITAL_STATUS.fullmatch, status.folded_strings))
    if is_dead.all() or not is_vital_status:
        return table
    is_known = (
        is_dead
        | status.missing_mask
        | match_strings(status.folded_strings, _LIVING_STATUS.fullmatch)
    )
    if not is_known.all():
        table.context.record_note(
            f"Stems with an unknown {quote_value(status.name)} count as alive: "
            f"{format_names(sorted(set(status.strings[~is_known])))}."
        )
    if is_dead.any():
        table.context.record_choice(
            f"Left out {format_count(int(is_dead[status.codes].sum()), 'stem')} not alive "
            f"({format_option('keep_dead')})."
        )
    return table.take_rows(~is_dead[status.codes])


def read_stem_map(roles: ColumnRoles) -> tuple[Observations, SurveyColumns]:
    """Return the stems by quadrat of side `quadrat_size`, and the table of all quadrats."""
    table, context = roles.table, roles.table.context
    species_indices, size = find_species_columns(roles), context.options.get("quadrat_size")
    if size is None:
        raise InputError(f"A stem map needs {format_option('quadrat_size')}.")
    roles.require_columns("by")
    if not (species_indices and find_coordinate_columns(roles)):
        raise InputError(
            f"{format_option('quadrat_size')} needs a stem map with species, x and y, which "
            f"{table.source} lacks. Name them with {format_option('species')} and "
            f"{format_option('coordinates')}. {describe_columns(table)}"
        )
    columns = [table.get_column(index) for index in find_coordinate_columns(roles)]
    x, y = map(_parse_coordinates, columns)
    count_indices = find_count_columns(roles)
    roles.log_inferred_roles(count=count_indices)
    count = sum_count_columns(table, count_indices)
    species = read_species_column(roles, species_indices)
    is_unnamed, values = parse_species_counts(species, count)
    is_mapped = ~np.isnan(x + y)
    columns[0].reject_rows(
        ~is_mapped & ~is_mapped.any(), "is not a coordinate, and no stem has both."
    )
    if not is_mapped.all():
        context.record_note(
            f"Left out {format_count(int((~is_mapped).sum()), 'row')} with no coordinates."
        )
        columns = [column.take_rows(is_mapped) for column in columns]
    x_axis, y_axis = _build_axes(
        columns, x[is_mapped], y[is_mapped], size, has_counts=count is not None
    )
    i, j = x_axis.find_quadrat_indices(x), y_axis.find_quadrat_indices(y)
    is_inside = (i >= 0) & (j >= 0)
    _log_quadrat_grid(
        table, x_axis, y_axis, int(values[is_mapped & ~is_inside & ~is_unnamed].clip(0).sum())
    )
    columns[0].reject_rows(
        np.full(is_mapped.sum(), not is_inside.any()), f"is outside the {format_option('extent')}."
    )
    quadrat, retained = (i * y_axis.count + j)[is_inside], table.take_rows(is_inside)
    quadrats, group = _build_quadrat_table(table, x_axis, y_axis), find_assemblage_column(roles)
    survey_columns = quadrats.take_rows(retained, quadrat)
    if group:
        group = group.take_rows(is_inside, retained)
        survey_columns = replace(survey_columns, group=group)
        quadrats = _repeat_quadrats_by_assemblage(
            quadrats, group, i[is_inside], j[is_inside], y_axis.count
        )
    elif "by" not in context.options:
        _reject_overlapping_censuses(roles, is_inside, quadrat)
    rows = np.flatnonzero(~is_unnamed[is_inside])
    measure = infer_measure(context, count, "individuals")
    species = drop_species_rows(species, is_unnamed | ~is_inside)
    observations = Observations(
        "stem map", survey_columns, rows, species, values[is_inside][rows], measure
    )
    return observations, quadrats


def _reject_overlapping_censuses(
    roles: ColumnRoles, is_inside: BoolArray, quadrat: IntArray
) -> None:
    """Raise `InputError` if several plots or censuses in the table share the same quadrats."""
    codes = pd.factorize(quadrat)[0]
    plots = [
        index
        for index in roles.list_candidates("site")
        if normalize_without_unit(roles.join_names([index])).startswith(("plot", "site"))
    ]
    for index in (*plots, *roles.list_candidates("period")):
        column = roles.table.get_column(index)
        labels = encode_folded(column)[is_inside]
        differs = labels != labels[find_first_rows(codes)][codes]
        if 4 * len(np.unique(codes[differs])) > codes.max() + 1 and labels.max() < codes.max():
            raise AmbiguityError(
                f"{roles.table.source} has stems of more than one {quote_value(column.name)} "
                "in the same quadrats.",
                list_grouping_suggestions(column.name),
            )


def _repeat_quadrats_by_assemblage(
    quadrats: SurveyColumns, group: Column, i: IntArray, j: IntArray, y_count: int
) -> SurveyColumns:
    """Repeat `quadrats` for each assemblage. A plot gets only its stems' bounding box."""
    codes, group_quadrats = encode_folded(group), []
    grid = np.arange(len(quadrats.table)).reshape(-1, y_count)
    validate_size(
        format_option("by"),
        (codes.max() + 1) * grid.size,
        MAX_VISITS,
        "quadrats",
        f"Increase {format_option('quadrat_size')}.",
    )
    spans = pd.DataFrame({"i": i, "j": j}).groupby(codes).agg(["min", "max"]).to_numpy()
    for west, east, south, north in spans:
        selected = (
            grid[west : east + 1, south : north + 1]
            if get_column_role(group.name) == "site"
            else grid
        )
        group_quadrats.append(selected.ravel())
    rows = np.concatenate(group_quadrats)
    table, group_rows = (
        quadrats.table.take_rows(rows),
        np.repeat(find_first_rows(codes), list(map(len, group_quadrats))),
    )
    assert quadrats.derived_covariates is not None
    return replace(
        quadrats.take_rows(table, rows),
        group=group.take_rows(group_rows, table),
        derived_covariates=quadrats.derived_covariates.iloc[rows],
    )


def _parse_coordinates(column: Column) -> FloatArray:
    values = parse_numbers(column)
    if np.isnan(values).any():
        column.reject_strings(
            np.isnan(values) & ~column.missing_mask, "is not a coordinate. Correct it."
        )
    column.reject_strings(abs(values) > 1e9, "is too large for a coordinate in metres. Correct it.")
    return values[column.codes]


def _parse_extent(extent: object) -> list[float]:
    try:
        corners = [float(token) for token in split_names(extent)]
        west, south, east, north = corners
        if west < east and south < north and all(map(math.isfinite, corners)):
            return corners
    except ValueError:
        pass
    raise ParameterError("extent", extent, "xmin,ymin,xmax,ymax, such as 0,0,1000,500")


def _build_axes(
    columns: list[Column], x: FloatArray, y: FloatArray, size: float, *, has_counts: bool
) -> tuple[QuadratAxis, QuadratAxis]:
    table = columns[0].table
    cell_size = _detect_cell_size(x, y, has_counts=has_counts)
    if cell_size is not None and (
        size < cell_size * 0.999 or abs(math.remainder(size, cell_size)) > 1e-6
    ):
        raise InputError(
            f"{table.source} is tallied in cells of {cell_size:g} m, which cannot be divided into "
            f"quadrats of {size:g} m. Give a {format_option('quadrat_size')} that is "
            f"a multiple of {cell_size:g}."
        )
    if (extent := table.context.options.get("extent")) is not None:
        west, south, east, north = _parse_extent(extent)
        axes = [_build_axis(west, east, size), _build_axis(south, north, size)]
    elif cell_size is not None:
        bounds = [(float(positions.min()), float(positions.max())) for positions in (x, y)]
        axes = [
            _build_axis(low - cell_size / 2, high + cell_size / 2, size) for low, high in bounds
        ]
    else:
        for column, positions in zip(columns, (x, y), strict=True):
            if (row := _find_outlier(positions)) is not None:
                raise column.build_error(
                    row,
                    "is far from the other stems. Correct it, or give the plot's "
                    f"{format_option('extent')}.",
                )
        axes = [_infer_axis(x, size), _infer_axis(y, size)]
    if not (axes[0].count and axes[1].count):
        raise InputError(
            f"No quadrat of {size:g} m fits in the plot. Decrease {format_option('quadrat_size')}."
        )
    quadrat_count = axes[0].count * axes[1].count
    validate_size(
        table.source,
        quadrat_count,
        MAX_VISITS,
        "quadrats",
        f"Increase {format_option('quadrat_size')}.",
    )
    return axes[0], axes[1]


def _log_quadrat_grid(
    table: Table, x_axis: QuadratAxis, y_axis: QuadratAxis, excluded_count: int
) -> None:
    table.context.record_choice(
        f"{x_axis.count} × {y_axis.count} quadrats of {x_axis.size:g} m cover "
        f"x {x_axis.origin:.10g} to {x_axis.end:.10g} and "
        f"y {y_axis.origin:.10g} to {y_axis.end:.10g} ({format_option('extent')})."
    )
    if excluded_count:
        table.context.record_note(
            f"Left out {format_count(excluded_count, 'stem')} beyond the last whole quadrat."
        )


def _build_quadrat_table(table: Table, x_axis: QuadratAxis, y_axis: QuadratAxis) -> SurveyColumns:
    i, j = np.divmod(np.arange(x_axis.count * y_axis.count), y_axis.count)
    labels = to_label_array(
        f"x{column}y{row}"
        for column in range(1, x_axis.count + 1)
        for row in range(1, y_axis.count + 1)
    )
    quadrat_table = create_empty_table(table.context, table.source, len(labels), "quadrat")
    centers = {
        "x": x_axis.origin + (i + 0.5) * x_axis.size,
        "y": y_axis.origin + (j + 0.5) * y_axis.size,
    }
    site = Column(quadrat_table, "quadrat", np.arange(len(labels)), labels)
    return SurveyColumns(quadrat_table, site, derived_covariates=pd.DataFrame(centers))
