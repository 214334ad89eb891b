"""Reading of one sheet of an xlsx, xls or ods workbook into a grid."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hillside.arguments import validate_size
from hillside.errors import InputError
from hillside.io.column_aliases import get_column_role, is_taxon_like
from hillside.io.options import MAX_BYTES, MAX_SHEET_CELLS, ReadContext, split_names
from hillside.io.tables.delimited import HEAD_ROWS
from hillside.io.tables.frames import format_cell
from hillside.io.tables.sources import (
    XLS_MAGIC,
    ZIP_MAGIC,
    Content,
    open_zip,
    translate_archive_errors,
)
from hillside.io.tables.table import Grid, build_grid
from hillside.messages import format_names, format_option, quote_value

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_MULTI_LETTER_COLUMN = re.compile(rb' r="([A-Z]{2,7})\d+"[^<>/]{0,200}><[^/]')
_ROW_NUMBER = re.compile(rb' r="[A-Z]+(\d{1,12})"')
_ODS_ELEMENT = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)((?:\s[^>]*)?)/?>")
_ODS_REPEAT_COUNT = re.compile(rb'-repeated="(\d{1,12})"')
_STRAY_CELL_HINT = "Delete stray cells far from the table, or save it as CSV."


def is_workbook(content: Content) -> bool:
    if content.data.startswith(ZIP_MAGIC):
        return not _WORKBOOK_PARTS.isdisjoint(open_zip(content).namelist())
    return content.data.startswith(XLS_MAGIC)


def read_sheet_grid(
    content: Content, sheet: str | int | None, sheet_option: str, context: ReadContext
) -> Grid:
    is_ods = False
    if content.data.startswith(ZIP_MAGIC):
        archive = open_zip(content)
        is_ods = "content.xml" in archive.namelist()
        _validate_sheet_sizes(content.source, archive)
    with _translate_workbook_errors(content.source):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content.data))
        candidate_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.typ == SheetTypeEnum.WorkSheet
            and metadata.visible == SheetVisibleEnum.Visible
        ]
        if sheet is not None:
            candidate_names = [
                find_sheet(content.source, workbook.sheet_names, sheet, sheet_option)
            ]
        sheets = {
            n: workbook.get_sheet_by_name(n, load_merged_cells=not is_ods) for n in candidate_names
        }
        name = _select_sheet(content.source, sheets, sheet_option, context)
        source = content.source + (
            f", sheet {quote_value(name)}" if len(workbook.sheet_names) > 1 else ""
        )
        last_row, last_column = sheets[name].end or (0, 0)
        validate_size(
            source, (last_row + 1) * (last_column + 1), MAX_SHEET_CELLS, "cells", _STRAY_CELL_HINT
        )
        rows = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
        _fill_merged_cells(rows, [] if is_ods else sheets[name].merged_cell_ranges, context)
        _restore_midnights(rows)
        return build_grid(source, (list(map(_format_sheet_cell, row)) for row in rows))


def _restore_midnights(rows: list[list[Any]]) -> None:
    """In a column with times of day, format midnight as a time, not as a date without one."""
    for index, column in enumerate(zip(*rows, strict=True)):
        has_times = datetime.datetime in set(map(type, column)) and any(
            isinstance(cell, datetime.datetime) and cell.time() != datetime.time.min
            for cell in column
        )
        for row in rows if has_times else ():
            if isinstance(row[index], datetime.date):
                row[index] = row[index].strftime("%Y-%m-%d %H:%M:%S")


def _format_sheet_cell(cell: Any) -> str:
    return cell.value if type(cell).__name__ == "CellError" else format_cell(cell)


@contextmanager
def _translate_workbook_errors(source: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in calamine's Rust code has no class that can be imported.
        error_types = (CalamineError, OSError, OverflowError)
        if not isinstance(error, error_types) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"{source} cannot be read as a workbook ({quote_value(error)}). "
            "Save it again without a password, or as CSV."
        ) from None


def _validate_sheet_sizes(source: str, archive: zipfile.ZipFile) -> None:
    """Check sizes first: calamine allocates a sheet's bounding box, and aborts if that fails."""
    validate_size(source, sum(i.file_size for i in archive.infolist()), MAX_BYTES, "unpacked bytes")
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            with translate_archive_errors(source):
                xml = archive.read(name)
            last_value = max(xml.rfind(b"v>"), xml.rfind(b"is>"))
            row = _ROW_NUMBER.match(xml, max(xml.rfind(b' r="', 0, last_value), 0))
            widths = (
                reduce(lambda width, letter: 26 * width + letter - 64, letters, 0)
                for letters in set(_MULTI_LETTER_COLUMN.findall(xml))
            )
            cell_count = max(widths, default=26) * (int(row[1]) if row else 1)
            validate_size(source, cell_count, MAX_SHEET_CELLS, "cells in a sheet", _STRAY_CELL_HINT)
        elif name == "content.xml":
            with translate_archive_errors(source):
                cell_count = _count_ods_cells(archive.read(name))
            validate_size(source, cell_count, MAX_SHEET_CELLS, "cells in a sheet", _STRAY_CELL_HINT)


def _count_ods_cells(xml: bytes) -> int:
    """Return the largest bounding box of any sheet's values, with repeats expanded."""
    cell_count = row_count = column_count = width = 0
    for element in _ODS_ELEMENT.finditer(xml):
        kind, attributes = element.groups()
        repeat_count = int(match[1]) if (match := _ODS_REPEAT_COUNT.search(attributes)) else 1
        if kind == b"-row":
            row_count, column_count = row_count + repeat_count, 0
        elif kind == b"-cell":
            column_count += repeat_count
            if b"value-type=" in attributes:
                width = max(width, column_count)
                cell_count = max(cell_count, row_count * width)
        else:
            row_count = width = 0
    return cell_count


def find_sheet(source: str, sheet_names: list[str], sheet: str | int, sheet_option: str) -> str:
    requested = str(sheet).strip().casefold()
    matches = [
        name
        for name in sheet_names
        if isinstance(sheet, str) and name.strip().casefold() == requested
    ]
    matches += [name for number, name in enumerate(sheet_names, 1) if str(number) == requested]
    if not matches:
        raise InputError(
            f"{source} has no sheet {quote_value(sheet)}. Set {format_option(sheet_option)} to one "
            f"of {format_names(sheet_names, 20)}, or to its number from 1."
        )
    return matches[0]


def _select_sheet(
    source: str, sheets: dict[str, Any], sheet_option: str, context: ReadContext
) -> str:
    """Select the only non-empty sheet, or the only one with the highest `_score_sheet`."""
    non_empty_names = [name for name, sheet in sheets.items() if sheet.start is not None]
    if not non_empty_names:
        raise InputError(f"{source} has no cells to read. Check that it was saved completely.")
    if len(non_empty_names) == 1:
        return non_empty_names[0]
    scores = {
        name: _score_sheet(sheets[name].to_python(nrows=HEAD_ROWS)) for name in non_empty_names
    }
    best_names = [name for name in non_empty_names if scores[name] == max(scores.values())]
    if len(best_names) > 1 or sheet_option != "sheet":
        raise InputError(
            f"{source} has the sheets {format_names(non_empty_names, 20)}. Choose one with "
            f"{format_option(sheet_option)}."
        )
    other_names = [name for name in non_empty_names if name != best_names[0]]
    context.record_choice(
        f"Of the sheets, {quote_value(best_names[0])} holds species, not "
        f"{format_names(other_names)} ({format_option('sheet')})."
    )
    return best_names[0]


def _score_sheet(rows: list[list[Any]]) -> int:
    """Score `rows`: 2 for records or a count matrix, 1 for a species column only, otherwise 0."""
    roles = {get_column_role(cell) for row in rows for cell in row[:300] if isinstance(cell, str)}
    count_columns = [
        column
        for column in zip(*rows[len(rows) // 2 :], strict=True)
        if all(cell == "" or (isinstance(cell, float | int) and cell % 1 == 0) for cell in column)
        and any(column) and not all(column)
    ]  # fmt: skip
    has_records = "species" in roles and roles & {"site", "sample", "count", "incidence", "x"}
    return 2 if has_records or len(count_columns) >= 2 else int("species" in roles)


def _fill_merged_cells(
    rows: list[list[Any]],
    ranges: list[tuple[tuple[int, int], tuple[int, int]]],
    context: ReadContext,
) -> None:
    """Copy the value of each vertically merged range to its rows, counting a merged count once."""
    ranges = [
        (start, end)
        for start, end in ranges
        if start[0] < len(rows) and start[1] == end[1] < len(rows[0])
    ]
    if not ranges:
        return
    for (top, index), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[index] = rows[top][index]
    specified_roles = {
        name.casefold(): role
        for role in ("site", "visit", "species", "count")
        for name in split_names(context.options.get(role) or "")
    }
    roles = [
        _find_header_role(cells, specified_roles) for cells in zip(*rows[:HEAD_ROWS], strict=True)
    ]
    key_indices = [
        n for n, role in enumerate(roles) if role in ("site", "visit", "date", "species")
    ]
    for (top, index), (bottom, _) in ranges:
        if roles[index] in ("count", "reads") and isinstance(rows[top][index], int | float):
            counted_keys = set()
            for row in rows[top : bottom + 1]:
                key = tuple(str(row[n]) for n in key_indices)
                row[index] = 0 if key in counted_keys else row[index]
                counted_keys.add(key)


def _find_header_role(cells: tuple[Any, ...], specified_roles: dict[str, str]) -> str | None:
    """Return the first role that one of `cells` names. A taxon heads a column of counts."""
    labels = [cell.strip() for cell in cells if isinstance(cell, str)]
    roles = (specified_roles.get(label.casefold()) or get_column_role(label) for label in labels)
    return next(filter(None, roles), "count" if any(map(is_taxon_like, labels)) else None)
